"""Public data sets, read from a folder that the user fills. Nothing is downloaded."""

import functools
import os
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxclass.datasets.readers import read_cifar, read_idx, read_libsvm

__all__ = ["Dataset", "load"]

_ADULT = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income"
)


class Dataset(NamedTuple):
    """Training rows, and the official test rows of a set that has them."""

    X: Any
    y: np.ndarray
    X_test: Any = None
    y_test: np.ndarray | None = None


def _mnist(*paths: Path) -> Dataset:
    images, labels, test_images, test_labels = map(read_idx, paths)
    X, X_test = (part.reshape(len(part), -1) / np.float32(255) for part in (images, test_images))
    return Dataset(X, labels, X_test, test_labels)


def _cifar10(first: Path, test: Path) -> Dataset:
    return Dataset(*read_cifar(*sorted(first.parent.glob("data_batch_?.bin"))), *read_cifar(test))


def _libsvm(*paths: Path) -> Dataset:
    return Dataset(*read_libsvm(*paths))


def _rcv1(*paths: Path, multilabel: bool = False) -> Dataset:
    return Dataset(*read_libsvm(*paths, n_features=47_236, multilabel=multilabel))


def _newsgroups(path: Path) -> Dataset:
    posts: dict[str, list[tuple[str, str]]] = {"train": [], "test": []}
    with tarfile.open(path) as archive:
        for member in archive:
            if file := archive.extractfile(member):
                part, group, _ = member.name.split("/")[-3:]
                posts[part.rpartition("-")[2]].append((file.read().decode("latin-1"), group))
    (X, y), (X_test, y_test) = (zip(*part, strict=True) for part in posts.values())
    return Dataset(list(X), np.array(y), list(X_test), np.array(y_test))


def _adult(training: Path, testing: Path) -> Dataset:
    import pandas

    def read(path: Path) -> tuple[Any, np.ndarray]:
        X = pandas.read_csv(path, names=_ADULT.split(), skipinitialspace=True, na_values="?", comment="|")
        return X, X.pop("income").str.rstrip(".").to_numpy(str)

    return Dataset(*read(training), *read(testing))


def _spambase(path: Path) -> Dataset:
    table = np.loadtxt(path, delimiter=",")
    return Dataset(table[:, :-1], table[:, -1].astype(int))


def _letter(path: Path) -> Dataset:
    table = np.loadtxt(path, str, delimiter=",")
    X = table[:, 1:].astype(float)
    y = table[:, 0]
    return Dataset(X[:16_000], y[:16_000], X[16_000:], y[16_000:])


def _golub(training: Path, testing: Path, diagnoses: Path) -> Dataset:
    import pandas

    cancer = pandas.read_csv(diagnoses, index_col="patient")["cancer"]
    parts = []
    for path in (training, testing):
        genes = pandas.read_csv(path)
        patients = sorted(int(name) for name in genes.columns if name.isdigit())
        parts += [np.asarray(genes[list(map(str, patients))], float).T, np.asarray(cancer.loc[patients], str)]
    return Dataset(*parts)


_SETS: dict[str, tuple[Callable[..., Dataset], list[str]]] = {
    "mnist": (
        _mnist,
        [
            f"mnist/{part}-{kind}-ubyte.gz"
            for part in ("train", "t10k")
            for kind in ("images-idx3", "labels-idx1")
        ],
    ),
    "cifar10": (_cifar10, ["cifar10/data_batch_1.bin", "cifar10/test_batch.bin"]),
    "a9a": (_libsvm, ["libsvm/a9a", "libsvm/a9a.t"]),
    "w8a": (_libsvm, ["libsvm/w8a"]),
    "svmguide1": (_libsvm, ["libsvm/svmguide1", "libsvm/svmguide1.t"]),
    "rcv1": (_rcv1, [f"text/rcv1/rcv1_sample_{part}.binary.bz2" for part in ("train", "test")]),
    "rcv1_topics": (
        functools.partial(_rcv1, multilabel=True),
        [f"text/rcv1/rcv1_sample_topics_{part}.svm.bz2" for part in ("train", "test")],
    ),
    "newsgroups": (_newsgroups, ["text/20news-bydate.tar.gz"]),
    "adult": (_adult, ["tabular/adult/adult.data", "tabular/adult/adult.test"]),
    "letter": (_letter, ["tabular/letter-recognition.data"]),
    "spambase": (_spambase, ["tabular/spambase/spambase.data"]),
    "golub": (
        _golub,
        [
            f"tabular/golub/{name}.csv"
            for name in ("data_set_ALL_AML_train", "data_set_ALL_AML_independent", "actual")
        ],
    ),
}


def load(name: str, folder: str | os.PathLike[str] | None = None) -> Dataset:
    """Read a public set from `folder`, or from the folder that the variable JAXCLASS_DATA names.

    docs/data.md lists the sets, their files and their sources. MNIST's pixels are divided by 255;
    nothing else is scaled.
    """
    if name not in _SETS:
        raise ValueError(f"there is no data set {name!r}; there are {', '.join(_SETS)}")
    read, files = _SETS[name]
    root = folder or os.environ.get("JAXCLASS_DATA")
    if not root:
        raise FileNotFoundError(f"set JAXCLASS_DATA to a folder that holds {files[0]}; see docs/data.md")
    paths = [Path(root).expanduser() / file for file in files]
    if missing := [str(path) for path in paths if not path.is_file()]:
        raise FileNotFoundError(f"{name} lacks {', '.join(missing)}; docs/data.md says where to get it")
    return read(*paths)
