"""The user's arguments, kept so that they can be read again for more candidates."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxclass.core.model import Model
from jaxclass.engine.resources import Resources
from jaxclass.engine.task import Task
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.features import Features
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.splits import Split
from jaxclass.inputs.task import read_task


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """Nothing is copied. `options` are the keywords of `read_task`."""

    X: UserRows
    y: UserColumn
    folds: Any
    seed: int
    options: dict[str, Any]
    checkpoint: str | os.PathLike[str] | None = None

    def read_again(
        self, models: Sequence[Model], earlier: Task[Features]
    ) -> tuple[Task[Features], Resources]:
        """On the folds of `earlier`, as a splitter may give others each time."""
        folds = self.folds if isinstance(self.folds, Split) else earlier.folds
        options: dict[str, Any] = self.options | {"repeats": 1}
        task, resources = read_task(models, self.X, self.y, folds, self.seed, **options)
        old = earlier.as_read
        new = task.as_read
        are_same = {
            "X": has_same_X(new, old) or self._still_gives_the_X_of(old),
            "y": are_equal((new.data.y, new.classes), (old.data.y, old.classes)),
            "weights": are_equal((new.data.weight, new.class_factors), (old.data.weight, old.class_factors)),
            "groups": are_equal(new.data.group, old.data.group),
        }
        if changed := [name for name, is_same in are_same.items() if not is_same]:
            raise ValueError(f"{changed[0]} was changed in place after the cross-validation; run that anew")
        return task, resources

    def _still_gives_the_X_of(self, task: Task[Features]) -> bool:
        values, _ = task.features.read(self.X)
        return are_equal(task.features.encode(values), task.data.X)


def has_same_X(one: Task[Features], other: Task[Features]) -> bool:
    """Whether parameters that were fitted to one apply to the other."""
    return one.features.schema == other.features.schema and are_equal(one.data.X, other.data.X)


def are_equal(one: Any, other: Any) -> bool:
    """Of pytrees of arrays."""
    ones = list(map(np.asarray, jax.tree.leaves(one)))
    others = list(map(np.asarray, jax.tree.leaves(other)))
    pairs = zip(ones, others, strict=False)
    return len(ones) == len(others) and all(np.array_equal(a, b, a.dtype.kind == "f") for a, b in pairs)
