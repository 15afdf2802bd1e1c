"""From a SciPy matrix to the chunks of `Sparse`, holding little more than the result at any time."""

from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.data import rows_at_a_time
from jaxclass.core.joined import Compressed, Joined
from jaxclass.core.params import Ladder
from jaxclass.core.sparse import Chunks, Sparse

_BLOCK_CHUNKS = 2**18  # A product copies each block, unless there is only one.
_FEW_CHUNKS = 2**16  # Products with so few take less time than compiling them.
_MOST_PADDING = 1.5  # Of a transpose that takes its size from the rows.
_ENTRIES_FOR_A_COLUMN = 64  # An empty column that is stored beside so many entries costs next to nothing.


class _Room(NamedTuple):
    chunks: int
    width: int


def pack(matrix: Any, dtype: np.dtype, for_training: bool) -> Sparse:
    """`matrix` is CSR. Shapes are rounded up, for prediction the most, so that few are ever compiled."""
    row_lengths = np.diff(matrix.indptr)
    for_rows = _room_for(row_lengths, for_training)
    columns = matrix.tocsc()
    lengths = np.diff(columns.indptr)
    is_stored = _stored_columns(lengths) if for_training else np.ones(len(lengths), bool)
    for_columns = _room_for(lengths[is_stored], for_training, transpose=for_rows)
    by_column = _chunks(columns, lengths[is_stored], for_columns, None, dtype)
    del columns
    renumber = None if is_stored.all() else np.maximum(np.cumsum(is_stored) - 1, 0)
    by_row = _chunks(matrix, row_lengths, for_rows, renumber, dtype)
    if renumber is None:
        return Sparse(by_row, by_column, len(lengths))
    used = np.flatnonzero(is_stored).astype(np.int32)
    place = np.where(is_stored, renumber, len(used)).astype(np.int32)
    return Sparse(by_row, by_column, len(lengths), *jax.device_put((used, place)))


def _stored_columns(lengths: np.ndarray) -> np.ndarray:
    """Those that have entries, and enough empty ones to make a round number."""
    is_stored = lengths > 0
    count = max(int(is_stored.sum()), 1)
    affordable = max(int(lengths.sum()) // _ENTRIES_FOR_A_COLUMN, 1)
    rungs = Ladder(1).above(-(-count // (2 * affordable)))
    spare = Ladder(rungs).above(count) - is_stored.sum()
    is_stored[np.flatnonzero(~is_stored)[:spare]] = True
    return is_stored


def _room_for(lengths: np.ndarray, for_training: bool, transpose: _Room | None = None) -> _Room:
    """For rows of these lengths. A size that follows from the `transpose` is one less to miss the cache."""
    width = _chunk_width(lengths) if for_training else 8
    chunks = int(np.sum(-(-lengths // width)))
    if not for_training:
        return _Room(max(4 ** ((chunks.bit_length() + 1) // 2), 1024), width)
    if transpose is not None:
        enough = transpose.chunks * transpose.width // width + len(lengths)
        if enough <= min(_MOST_PADDING * chunks, _FEW_CHUNKS):
            return _Room(enough, width)
    return _Room(Ladder(4 if chunks <= _BLOCK_CHUNKS else 32).above(chunks), width)


def _chunk_width(lengths: np.ndarray) -> int:
    """Narrow where rows are short, as each is padded to whole chunks."""
    mean_length = lengths.sum() / max(np.count_nonzero(lengths), 1)
    if mean_length > 12:
        return 16
    return 8 if mean_length > 5 else 4


def _chunks(matrix: Any, lengths: np.ndarray, room: _Room, renumber: np.ndarray | None, dtype: Any) -> Chunks:
    total, width = room
    counts = -(-lengths // width)
    first = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    size = rows_at_a_time(_BLOCK_CHUNKS // 8, total)  # On a CPU, copies should stay in cache.
    blocks = 1 if total <= _BLOCK_CHUNKS else -(-total // size)
    shape = blocks, -(-total // blocks)

    row = np.full(shape, len(lengths) - 1, np.int32)
    fill = np.zeros(shape, np.int8)
    row.reshape(-1)[: first[-1]] = np.arange(len(lengths), dtype=np.int32).repeat(counts)
    fill.reshape(-1)[: first[-1]] = width
    fill.reshape(-1)[first[1:][counts > 0] - 1] = (lengths[counts > 0] - 1) % width + 1
    real = np.arange(width, dtype=np.int8) < fill[..., None]

    def padded(entries: np.ndarray, dtype: Any, table: np.ndarray | None = None) -> jax.Array:
        array = np.zeros(real.shape, dtype)
        array[real] = entries[: matrix.nnz]
        if table is not None:
            for block in array:
                block[:] = table[block]
        return jax.block_until_ready(jax.device_put(array))

    index = padded(matrix.indices, np.int32, renumber)
    value = padded(matrix.data, dtype)
    return Chunks(index, value, *jax.device_put((row, first)))


def unpack(X: Compressed) -> Any:
    """The SciPy CSR matrix that X stands for."""
    from scipy.sparse import coo_array, hstack

    if isinstance(X, Joined):
        return hstack([coo_array(np.asarray(X.numbers)), *map(unpack, X.texts)], "csr")
    index, value, row = map(np.asarray, X.by_row[:3])
    real = value != 0
    entries = value[real]
    for function in X.entrywise:
        entries = np.asarray(function(entries))
    columns = index[real] if X.used is None else np.asarray(X.used)[index[real]]
    places = np.broadcast_to(row[..., None], real.shape)[real], columns
    matrix: Any = coo_array((entries, places), (len(X.by_row.first) - 1, X.width)).tocsr()
    matrix = matrix if X.selected is None else matrix[np.asarray(X.selected)]
    return matrix if X.row_scale is None else matrix.multiply(np.asarray(X.row_scale)[:, None]).tocsr()
