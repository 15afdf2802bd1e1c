"""The scores by which the held-out rows of different folds are ranked together."""

from collections.abc import Callable, Iterator

import numpy as np

from jaxclass.core.model import Model
from jaxclass.edge.outcomes import Outcomes
from jaxclass.selection.job import Job, Outcome
from jaxclass.selection.pooling import at_one_level

Leveller = Callable[[Job, Model, Outcome], np.ndarray]


class Rankings:
    """Each candidate's `levels` are worked out when first needed, from its fits and X.

    Results from a file have no X and so no `leveller`. They rank by the levels that were saved.
    """

    def __init__(self, outcomes: Outcomes, leveller: Leveller | None, levels: dict[int, np.ndarray]) -> None:
        self._outcomes = outcomes
        self._leveller = leveller
        self.levels = levels

    def __iter__(self) -> Iterator[Outcome]:
        """Every outcome, with its parameters if they are needed, so that none is fitted twice."""
        if self._leveller is None or len(self.levels) == self._outcomes._count:
            return iter(self._outcomes)
        return (outcome for _, outcome in self._outcomes.fits())

    def levels_of(self, candidate: int, whole: Outcome | None = None) -> np.ndarray | None:
        """`whole` is its outcome with the parameters, if that is at hand."""
        if self._leveller is not None and candidate not in self.levels:
            family = next(family for family in self._outcomes._families if candidate in family.leaves)
            whole = whole or self._outcomes.whole(candidate)
            self.levels[candidate] = self._leveller(self._outcomes.job, family.model(candidate), whole)
        return self.levels.get(candidate)

    def scores(self, outcome: Outcome) -> np.ndarray:
        levels = self.levels_of(outcome.candidate, None if outcome.params is None else outcome)
        return at_one_level(outcome.scores, levels)
