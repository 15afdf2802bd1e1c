"""A table and a grid that are edited again and again, as in a notebook, each time with a refit."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import jaxclass as jc
from benchmarks.workloads import Workload


class Edit(NamedTuple):
    workload: Workload
    X: np.ndarray
    y: np.ndarray


def edits(workload: Workload, X: np.ndarray, y: np.ndarray) -> Iterator[Edit]:
    """Each has a few rows, a column or a grid value more or fewer than the original. They take turns."""
    random = np.random.default_rng(0)
    n, d = X.shape
    for number in range(workload.edits):
        kind = number % 6
        rows = np.arange(n)
        table = X
        values = workload.values
        if kind == 0:
            rows = np.sort(random.permutation(n)[1 + number :])
        elif kind == 1:
            rows = np.append(rows, random.integers(n, size=1 + number))
        elif kind == 2:
            table = np.delete(X, random.integers(d), 1)
        elif kind == 3:
            table = np.column_stack([X, X[:, random.choice(d, 2, replace=False)].prod(1)])
        else:
            values += -1 if kind == 4 else 1
        yield Edit(dataclasses.replace(workload, values=values), table[rows], y[rows])


def run(workload: Workload, X: np.ndarray, y: np.ndarray) -> tuple[float, list[jc.CrossValidation]]:
    """The seconds of all the edits, after the original job, and their results."""
    workload.run(X, y)
    every = list(edits(workload, X, y))
    results: list[Any] = []
    begun = time.perf_counter()
    for edit in every:
        results.append(edit.workload.run(edit.X, edit.y))
        results[-1].refit()
    return time.perf_counter() - begun, results
