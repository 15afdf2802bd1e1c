"""Fit again in float64, with the sturdy solver at hand, whatever a first try reports as imprecise.

The first try compiles no fallback, so well-behaved data pays nothing for it.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import numpy as np

from jaxclass.core.model import Info
from jaxclass.core.precision import narrowed_scores
from jaxclass.selection.families import Family
from jaxclass.selection.job import Job, Outcome, Store

T = TypeVar("T")

# The outcomes of a family, or only those on the way to one candidate.
Runner = Callable[[Job, Family, int | None, Store | None], Iterator[Outcome]]


def precisely(attempt: Callable[[bool], tuple[T, Info]], needs_float64: bool) -> tuple[T, Info]:
    """`attempt(False)`, or if that will not do, `attempt(True)` with float64 enabled."""
    if not needs_float64:
        result, info = attempt(False)
        if not np.any(info.imprecise):
            return result, info
        with contextlib.suppress(MemoryError), jax.enable_x64(True):
            return attempt(True)
        return result, info  # It is flagged as not converged.
    with jax.enable_x64(True):
        return attempt(True)


def with_retries(
    runner: Runner, job: Job, family: Family, containing: int | None = None, store: Store | None = None
) -> Iterator[Outcome]:
    """The outcomes of `runner`. Those that had to be run again come last."""

    def again(family: Family) -> Iterator[Outcome]:
        with job.in_float64_if(True) as precise:
            outcomes = runner(precise, family, containing, store and store.for_retries)
        return _in_float64(outcomes, job.data.weight.dtype)

    def after(first_try: Iterator[Outcome]) -> Iterator[Outcome]:
        imprecise = set()
        for outcome in first_try:
            if np.any(outcome.info.imprecise):
                imprecise.add(outcome.candidate)
            else:
                yield outcome
        if not imprecise:
            return
        try:
            outcomes = again(family.only(imprecise))
        except MemoryError:  # They stay flagged as not converged.
            outcomes = runner(job, family.only(imprecise), containing, store)
        yield from outcomes

    return again(family) if job.needs_float64 else after(runner(job, family, containing, store))


def _in_float64(outcomes: Iterator[Outcome], scores_dtype: np.dtype) -> Iterator[Outcome]:
    """Float64 is enabled while an outcome is made, and not while the caller has it."""
    while True:
        with jax.enable_x64(True):
            outcome = next(outcomes, None)
        if outcome is None:
            return
        yield outcome._replace(scores=narrowed_scores(outcome.scores, scores_dtype))
