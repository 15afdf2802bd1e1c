"""The outcomes of all candidates: kept while they fit in memory, and run again on demand past that."""

import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxclass.core.model import Model
from jaxclass.selection.families import Family, families
from jaxclass.selection.job import Job, Outcome, Store
from jaxclass.selection.retries import Runner, with_retries


def _refuse(job: Job, family: Family, containing: int | None, store: Store | None) -> Iterator[Outcome]:
    raise ValueError("these results were saved without their parameters, which did not fit in max_bytes")


class Outcomes:
    def __init__(self, job: Job, models: list[Model], runner: Runner) -> None:
        self.job, self._count, self._runner = job, len(models), runner
        self._families = families(models)
        self._kept: dict[int, Outcome] = {}  # Without their parameters.
        self._params: dict[int, Any] = {}
        self._spare: Outcome | None = None

    @classmethod
    def restored(cls, job: Job, models: list[Model], outcomes: list[Outcome]) -> "Outcomes":
        """From a file, so they cannot be run again."""
        made = cls(job, models, _refuse)
        made._kept = {each.candidate: each._replace(params=None) for each in outcomes}
        made._params = {each.candidate: each.params for each in outcomes if each.params is not None}
        return made

    @property
    def has_all_params(self) -> bool:
        return len(self._params) == self._count

    def run(self, progress: bool | None, store: Store | None = None) -> Iterator[Outcome]:
        """Fit every lane, giving each candidate's outcome as it is ready."""
        folds, for_scores, for_params = len(self.job.folds), 0, 0
        counted: set[int] = set()  # Addresses, as lanes may share an array.

        def size(tree: Any) -> int:
            fresh = {
                leaf.ctypes.data: leaf for leaf in jax.tree.leaves(tree) if leaf.ctypes.data not in counted
            }
            counted.update(fresh)
            return sum(leaf.nbytes // (1 if leaf.strides[0] else folds) for leaf in fresh.values())

        # All are compiled first, so that one too large is refused before any has run.
        runs = [with_retries(self._runner, self.job, family, None, store) for family in self._families]
        with progress_bar(self._count * folds, progress) as bar:
            while runs:
                for outcome in runs.pop(0):
                    for_scores += outcome.scores.nbytes
                    if for_scores <= self.job.max_bytes:
                        self._kept[outcome.candidate] = outcome._replace(params=None)
                    if for_scores + for_params <= self.job.max_bytes:
                        for_params += size(outcome.params)
                        self._params[outcome.candidate] = outcome.params
                    if for_scores + for_params > self.job.max_bytes:  # Scores are asked for more often.
                        self._params.clear()
                    bar.update(folds)
                    yield outcome

    def _again(self, family: Family, containing: int | None = None) -> Iterator[Outcome]:
        return with_retries(self._runner, self.job, family, containing)

    def favour(self, outcome: Outcome) -> None:
        """Keep this one whether or not there is room, in place of the last one so kept."""
        if outcome.params is not None:
            self._spare = outcome

    def __iter__(self) -> Iterator[Outcome]:
        for family in self._families:
            if all(candidate in self._kept for candidate in family.leaves):
                yield from (self._kept[candidate] for candidate in family.leaves)
            else:
                yield from self._again(family)

    def fits(self) -> Iterator[tuple[Model, Outcome]]:
        """Every candidate's Model and whole outcome."""
        for family in self._families:
            kept = all(candidate in self._params for candidate in family.leaves)
            for outcome in map(self.whole, family.leaves) if kept else self._again(family):
                yield family.model(outcome.candidate), outcome

    def scores(self, candidate: int) -> np.ndarray:
        return (self._kept.get(candidate) or self.whole(candidate)).scores

    def whole(self, candidate: int) -> Outcome:
        if candidate in self._params:
            return self._kept[candidate]._replace(params=self._params[candidate])
        if self._spare is None or self._spare.candidate != candidate:
            family = next(family for family in self._families if candidate in family.leaves)
            again = self._again(family, candidate)
            self._spare = next(outcome for outcome in again if outcome.candidate == candidate)
        return self._spare


def progress_bar(total: int, progress: bool | None) -> Any:
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or sys.stderr.isatty()
    shown = watched if progress is None else progress
    return tqdm(total=total, unit="fit", disable=not shown, delay=0 if progress else 3, leave=bool(progress))
