"""Readers for the file formats that classification data comes in."""

import bz2
import gzip
import math
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from jaxclass.core.checks import require_count

_IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_LABELS = 100_000
_MAX_INDEX = 2**31 - 1  # scikit-learn's parser holds an index in a C int.


def read_idx(path: str | os.PathLike[str]) -> np.ndarray:
    """The array in an IDX file, the format of MNIST. A name that ends in .gz is decompressed."""
    try:
        with (gzip.open if Path(path).suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read()
    except (EOFError, gzip.BadGzipFile, zlib.error) as problem:
        raise ValueError(f"{path} is not a whole gzip file: {problem}") from None
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES:
        raise ValueError(f"{path} is not an IDX file: it begins with {content[:4]!r}")
    dtype = np.dtype(_IDX_TYPES[content[2]])
    header = 4 + 4 * content[3]
    shape = [int.from_bytes(content[first : first + 4], "big") for first in range(4, header, 4)]
    expected = header + math.prod(shape) * dtype.itemsize
    if len(content) != expected:
        raise ValueError(
            f"{path} has {len(content)} bytes, but its shape {tuple(shape)} calls for {expected}"
        )
    return np.frombuffer(content, dtype, offset=header).reshape(shape).astype(dtype.newbyteorder("="))


def read_cifar(*paths: str | os.PathLike[str], n_classes: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """The images, uint8 `[n, 32, 32, 3]`, and the labels of CIFAR's binary files, joined.

    For CIFAR-100, `n_classes` is 100, or 20 for its coarse labels.
    """
    if n_classes not in (10, 20, 100) or not paths:
        raise ValueError("read_cifar needs at least one path, and n_classes of 10, 20 or 100")
    length = 3073 if n_classes == 10 else 3074
    column = int(n_classes == 100)
    parts = []
    for path in paths:
        content = np.fromfile(path, np.uint8)
        if not len(content) or len(content) % length:
            raise ValueError(
                f"{path} has {len(content):,} bytes, which is no whole number of {length}-byte records; "
                f"it is cut short, not binary, or needs n_classes={100 if n_classes == 10 else 10}"
            )
        parts.append(content.reshape(-1, length))
        most = parts[-1][:, column].max()
        if most >= n_classes:
            raise ValueError(f"{path} has the label {most}, so it is no CIFAR file of {n_classes} classes")
    records = np.concatenate(parts)
    planes = records[:, -3072:].reshape(-1, 3, 32, 32)
    return np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), records[:, column].astype(int)


def read_libsvm(
    *paths: str | os.PathLike[str],
    n_features: int | None = None,
    zero_based: bool = False,
    multilabel: bool = False,
) -> tuple[Any, ...]:
    """X (SciPy CSR) and y of each LIBSVM file, in one flat tuple: `X, y, X_test, y_test`.

    Files read together get the same width: `n_features`, or that of the widest. Indices past
    `n_features` are ignored, as a model has no weight for them. Indices start at 1 unless `zero_based`
    says otherwise; this is never guessed. .gz and .bz2 files are decompressed.
    With `multilabel`, y is a 0/1 matrix whose column k is label k.
    """
    from sklearn.datasets import load_svmlight_file

    if not paths:
        raise ValueError("read_libsvm needs at least one path")
    if n_features is not None:
        require_count("n_features", n_features, 1)
    pairs: list[Any] = []
    options: Any = {"zero_based": zero_based, "multilabel": multilabel}
    for path in paths:
        try:
            pairs.append(load_svmlight_file(os.fspath(path), **options))
        except OverflowError:
            raise ValueError(
                f"{path} has {_huge_index(path)}, past the limit of {_MAX_INDEX:,}; number the features "
                "from 1, or hash them to fewer bits"
            ) from None
        except (ValueError, EOFError) as problem:
            hint = "; if its indices start at 0, pass zero_based=True" if "index 0" in str(problem) else ""
            if "," in str(problem) and not multilabel:
                hint += "; for several labels a row, pass multilabel=True"
            raise ValueError(f"{path} cannot be read as a LIBSVM file: {problem}{hint}") from None
        if not len(pairs[-1][1]):
            raise ValueError(f"{path} has no rows")
    width = n_features or max(X.shape[1] for X, _ in pairs)
    for X, _ in pairs:
        X.resize(X.shape[0], width)
    if multilabel:
        pairs = list(zip([X for X, _ in pairs], _label_matrices([y for _, y in pairs]), strict=True))
    return tuple(part for pair in pairs for part in pair)


def _huge_index(path: str | os.PathLike[str]) -> str:
    """The first index that overflows, and where it is."""
    opener = {".gz": gzip.open, ".bz2": bz2.open}.get(Path(path).suffix, open)
    if Path(path).is_file():  # A pipe cannot be read again.
        with opener(path, "rb") as file:
            for number, line in enumerate(file, 1):
                for index in map(int, re.findall(rb"\s([-+]?\d+):", line.partition(b"#")[0])):
                    if abs(index) > _MAX_INDEX:
                        return f"the index {index} in line {number}"
    return "an index"


def _label_matrices(files: list[list[tuple[float, ...]]]) -> list[np.ndarray]:
    """Label k is column k, in every file."""
    labels = np.array([label for rows in files for row in rows for label in row] or [0])
    stray = (labels < 0) | (labels % 1 != 0) | (labels >= _MAX_LABELS)
    if stray.any():
        raise ValueError(
            f"with multilabel=True, labels must be 0 to {_MAX_LABELS - 1:,}, but one is {labels[stray][0]:g}"
        )
    matrices = [np.zeros((len(rows), int(labels.max()) + 1), np.int8) for rows in files]
    for matrix, rows in zip(matrices, files, strict=True):
        for number, row in enumerate(rows):
            matrix[number, list(map(int, row))] = 1
    return matrices
