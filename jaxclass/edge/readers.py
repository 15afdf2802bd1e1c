"""Readers for the file formats that classification data comes in."""

import gzip
import math
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: str | os.PathLike[str]) -> np.ndarray:
    """The array in an IDX file, the format of MNIST. A name that ends in .gz is decompressed."""
    try:
        with (gzip.open if Path(path).suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read()
    except (EOFError, gzip.BadGzipFile, zlib.error) as problem:
        raise ValueError(f"{path} is not a whole gzip file: {problem}") from None
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise ValueError(f"{path} is not an IDX file: it begins with {content[:4]!r}")
    dtype, header = np.dtype(_IDX_TYPES[content[2]]), 4 + 4 * content[3]
    shape = [int.from_bytes(content[first : first + 4], "big") for first in range(4, header, 4)]
    if len(content) != (expected := header + math.prod(shape) * dtype.itemsize):
        raise ValueError(
            f"{path} has {len(content)} bytes, but its shape {tuple(shape)} calls for {expected}"
        )
    return np.frombuffer(content, dtype, offset=header).reshape(shape).astype(dtype.newbyteorder("="))


def read_libsvm(
    *paths: str | os.PathLike[str], n_features: int | None = None, zero_based: bool = False
) -> tuple[Any, ...]:
    """X (SciPy CSR) and y of each LIBSVM file, in one flat tuple: `X, y, X_test, y_test`.

    Files read together get the same width: `n_features`, or that of the widest. Indices start at 1
    unless `zero_based` says otherwise; this is never guessed. .gz and .bz2 files are decompressed.
    """
    from sklearn.datasets import load_svmlight_file

    if not paths:
        raise ValueError("read_libsvm needs at least one path")
    pairs: list[Any] = []
    for path in paths:
        try:
            pairs.append(load_svmlight_file(os.fspath(path), n_features=n_features, zero_based=zero_based))  # pyright: ignore[reportArgumentType]
        except (ValueError, EOFError) as problem:
            hint = "; if its indices start at 0, pass zero_based=True" if "index 0" in str(problem) else ""
            raise ValueError(f"{path} cannot be read as a LIBSVM file: {problem}{hint}") from None
        if not len(pairs[-1][1]):
            raise ValueError(f"{path} has no rows")
    width = max(X.shape[1] for X, _ in pairs)
    for X, _ in pairs:
        X.resize(X.shape[0], width)
    return tuple(part for pair in pairs for part in pair)
