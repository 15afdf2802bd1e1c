"""From a SciPy matrix to the chunks of `Sparse`, holding little more than the result at any time."""

from typing import Any

import jax
import numpy as np

from jaxclass.core.data import rows_at_a_time
from jaxclass.core.joined import Compressed, Joined
from jaxclass.core.params import Ladder
from jaxclass.core.sparse import Chunks, Sparse

_BLOCK_CHUNKS = 2**18  # A product copies each block, unless there is only one.
_ENTRIES_FOR_A_COLUMN = 64  # An empty column that is stored beside so many entries costs next to nothing.


def pack(matrix: Any, dtype: np.dtype, for_training: bool) -> Sparse:
    """`matrix` is CSR. Shapes are rounded up, for prediction the most, so that few are ever compiled."""
    columns = matrix.tocsc()
    lengths = np.diff(columns.indptr)
    is_stored = _stored_columns(lengths) if for_training else np.ones(len(lengths), bool)
    by_column = _chunks(columns, lengths[is_stored], None, dtype, for_training)
    del columns
    renumber = None if is_stored.all() else np.maximum(np.cumsum(is_stored) - 1, 0)
    by_row = _chunks(matrix, np.diff(matrix.indptr), renumber, dtype, for_training)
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


def _room_for(chunks: int, for_training: bool) -> int:
    if not for_training:
        return max(4 ** ((chunks.bit_length() + 1) // 2), 1024)
    return Ladder(4 if chunks <= _BLOCK_CHUNKS else 32).above(chunks)


def _chunk_width(lengths: np.ndarray) -> int:
    """Narrow where rows are short, as each is padded to whole chunks."""
    mean_length = lengths.sum() / max(np.count_nonzero(lengths), 1)
    if mean_length > 12:
        return 16
    return 8 if mean_length > 5 else 4


def _chunks(
    matrix: Any, lengths: np.ndarray, renumber: np.ndarray | None, dtype: Any, for_training: bool
) -> Chunks:
    width = _chunk_width(lengths) if for_training else 8
    counts = -(-lengths // width)
    first = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    total = _room_for(int(first[-1]), for_training)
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
