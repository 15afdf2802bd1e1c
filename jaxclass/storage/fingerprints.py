"""Digests that tell whether two runs, or two hosts, have the same job."""

import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxclass.core.data import Data, backend
from jaxclass.core.fitting import class_scores, fit_checked
from jaxclass.core.folds import Folds
from jaxclass.core.joined import Joined
from jaxclass.core.model import Model
from jaxclass.core.rows import Streamed
from jaxclass.core.user_code import digest_with_constants
from jaxclass.engine.grid import Grid, families
from jaxclass.engine.resources import Placement, Resources
from jaxclass.engine.task import Task
from jaxclass.inputs.arrays import UserRows, is_scipy
from jaxclass.inputs.features import Features
from jaxclass.inputs.task import given_inner_folds, read_table, told
from jaxclass.models.wrappers.each_target import lift
from jaxclass.selection.choice import Simplicity
from jaxclass.selection.scoring import METRICS, Criterion
from jaxclass.storage import format_1
from jaxclass.storage.corrections import may_be_read_otherwise, may_be_wrong
from jaxclass.storage.encoding import Encoder

_BLOCK_ENTRIES = 2**22  # Hashed at a time, as 32 MB of float64.
# The fields that tell grids apart. Times have a digest of their own, and the rest follows from the models.
_IDENTIFYING = {Folds: ("ids", "repeat"), Simplicity: ("kind", "rank")}
# Fields that older checkpoints lack, with their encoded defaults, at which they stay out of a digest.
_OPTIONAL: dict[str, dict[str, Any]] = {
    "Candidate": {"at_limit": {"set": []}},
    "Impute": {"strategy": "mean", "flags": False},
    "Linear": {"factors": None, "groups": None, "penalty": None},
    "Logistic": {"factors": None, "groups": None},
    "MLP": {"loss": None},
    "Net": {"loss": None},
    "Tfidf": {"ngrams": {"tuple": [1, 1]}, "analyzer": "word", "terms": None, "may_be_empty": False},
}


class Fingerprint:
    """`digests` has one for each thing that decides a lane's result.

    The `criterion` is among them where only its values are kept, and not the scores.
    """

    def __init__(
        self, X: UserRows, grid: Grid, task: Task[Features], criterion: Criterion | None = None
    ) -> None:
        self._models = grid.models
        self._task = task.as_read
        self._users_metric = None
        self.digests = _digests(_values(X, self._models, task), self._models, self._task)
        if criterion is not None:
            self.digests["metric"] = _digest(criterion.metric.name, criterion.pools(task.held_out))
            self._users_metric = None if criterion.metric.name in METRICS else criterion.metric.function
        placed = told(self._models, task.features, task.classes)
        self._code = _users_code(placed, self._users_metric, self._task.data)
        if self._code.programs:
            self.digests[f"your own code@{self._code.libraries}"] = _digest(*self._code.programs)

    @functools.cached_property
    def candidates(self) -> list[str]:
        """A digest of each, by which it is found in a checkpoint of another grid."""
        digests = []
        for index, model in enumerate(self._models):
            text, encode = _encoded(jax.tree.map(_rounded, model))
            digests.append(_digest(text, self._code.by_candidate.get(index), *encode.arrays)[:24])
        return digests

    def differs_only_in_grid(self, saved: dict[str, str]) -> bool:
        """The user's code goes with the grid."""
        other = [name for name, digest in saved.items() if self.digests.get(name, digest) != digest]
        return [name for name in other if "@" not in name] == ["grid"]

    def against(self, saved: dict[str, str], format_version: int) -> tuple[list[str], set[int]]:
        """What differs from a saved job, and the candidates whose saved results cannot be trusted."""
        digests = self.digests | ({"grid": self._grid_in_format_1} if format_version == 1 else {})
        other = [name for name, digest in saved.items() if digests.get(name, digest) != digest]
        doubted = set() if saved.keys() <= self.digests.keys() else self._with_users_code
        if format_version == 1:
            doubted = doubted | self._corrected
            if other and set(other) <= may_be_read_otherwise(self._models, self._task):
                return [], set(range(len(self._models)))
        return [name.partition("@")[0] for name in other], doubted

    def require_same_on_every_host(self, placement: Placement) -> None:
        names = [name for name in self.digests if "@" not in name]  # As many on every host.
        of_code = _digest(*(digest for name, digest in self.digests.items() if "@" in name))
        each = placement.on_every_host(np.array([*map(self.digests.get, names), of_code], "S"))
        other = np.array([*names, "your own code"])[(each != each[0]).any(0)].tolist()
        if other:
            raise ValueError(
                f"the hosts differ in {', '.join(other)}; each must be given the same, whole job"
            )

    @functools.cached_property
    def _with_users_code(self) -> set[int]:
        return {
            index for index, model in enumerate(self._models) if self._users_metric or _has_users_code(model)
        }

    @functools.cached_property
    def _grid_in_format_1(self) -> str:
        grid, encode = _encoded(self._models)
        return _digest(json.dumps(json.loads(grid, object_hook=format_1.as_it_was_written)), *encode.arrays)

    @functools.cached_property
    def _corrected(self) -> set[int]:
        return may_be_wrong(self._models, self._task)


def fingerprint_if_needed(
    checkpoint: object,
    X: UserRows,
    grid: Grid,
    task: Task[Features],
    resources: Resources,
    criterion: Criterion | None = None,
) -> Fingerprint | None:
    """It takes a pass over X, so only a checkpoint or other hosts call for one. Those must have the same."""
    if checkpoint is None and not resources.placement.has_other_hosts:
        return None
    fingerprint = Fingerprint(X, grid, task, criterion)
    fingerprint.require_same_on_every_host(resources.placement)
    return fingerprint


def _rounded(leaf: Any) -> Any:
    """`logspace` gives one penalty with other last digits in a longer grid."""
    return float(f"{leaf:.12g}") if isinstance(leaf, float) else leaf


def _values(X: UserRows, models: list[Model], task: Task[Features]) -> Any:
    if task.features.schema is not None:
        return task.features.read(X)[0]
    return read_table(X, task.data.weight, models).values


def _arrays(values: Any) -> list[Any]:
    if isinstance(values, Joined):
        return [array for part in values.parts for array in _arrays(part)]
    return [values.indptr, values.indices, values.data] if is_scipy(values) else [values]


def _digests(values: Any, models: list[Model], task: Task) -> dict[str, str]:
    """`values` is X before it is encoded."""
    grid, encode = _encoded(models)
    return {
        "X": _digest(values.shape, *_arrays(values)),
        "y": _digest(task.data.y, task.data.n_classes),
        "weights": _digest(task.data.weight, task.class_factors, task.balanced),
        "groups": _digest(task.data.group),
        "folds": _digest(task.folds.ids, task.folds.repeat),
        "times": _times_digest(task.data, models),
        "seed": _digest(task.seed),
        "grid": _digest(grid, *encode.arrays),
        "precision": _digest(task.data.weight.dtype.name),
    }


def _digest(*items: Any) -> str:
    digest = hashlib.sha256()
    for item in items:
        if item is None or isinstance(item, str):
            digest.update(json.dumps(item).encode())
            continue
        array = np.atleast_1d(np.asarray(item))
        digest.update(str(array.shape).encode())
        rows = max(_BLOCK_ENTRIES * len(array) // max(array.size, 1), 1)
        for first in range(0, len(array), rows):
            digest.update(np.ascontiguousarray(array[first : first + rows], "<f8"))
    return digest.hexdigest()


def _times_digest(data: Data, models: Sequence[Model]) -> str:
    times = [data.time, *(folds.time for folds in given_inner_folds(models))]
    return _digest(*(part for time in times if time is not None for part in (time.rank, time.gap)))


def _has_users_code(model: Model) -> bool:
    _, encode = _encoded(model)
    return bool(encode.foreign)


class _Code(NamedTuple):
    libraries: str
    programs: list[str]
    by_candidate: dict[int, str]


def _users_code(models: Sequence[Model], metric: Callable[..., Array] | None, data: Data) -> _Code:
    """A digest of what it computes, with every constant that it reads: its lowered program.

    Other versions of the libraries lower it otherwise, so these have a digest too. Under others, the fits
    that use it are run again.
    """

    def fit_and_score(model: Model, data: Data) -> list[Array]:
        model = model if data.y.ndim == 1 else lift(model)
        params, info = fit_checked(model, data, jax.random.key(0))
        return jax.tree.leaves((params, info, class_scores(model, params, data.X, data.score_shape, None)))

    if isinstance(data.X, Streamed):
        data = data.replace(X=data.X.form)
    forms = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), data)
    with_code = [family for family in families(models) if _has_users_code(family.model(family.first))]
    traces = [jax.jit(fit_and_score).trace(family.model(family.first), forms) for family in with_code]
    if metric is not None:
        scores = jax.ShapeDtypeStruct((len(data.y), *data.score_shape), data.weight.dtype)
        traces.append(jax.jit(lambda *rows: metric(*rows)).trace(scores, forms.y, forms.weight))
    if not traces:
        return _Code("", [], {})
    programs = [digest_with_constants(traced.lower().as_text(), traced.jaxpr) for traced in traces]
    sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    libraries = _digest(backend(), *map(version, ("jax", "jaxlib", "flax", "optax")), *sources)
    pairs = zip(with_code, programs, strict=False)
    by_candidate = {
        index: _digest(libraries, program) for family, program in pairs for index in family.leaves
    }
    return _Code(libraries, programs, by_candidate)


class _GridEncoder(Encoder):
    def _object(self, value: Any) -> Any:
        if type(value) not in _IDENTIFYING:
            return _without_defaults(super()._object(value))
        fields = {name: self(getattr(value, name)) for name in _IDENTIFYING[type(value)]}
        return {"class": self(type(value)), "fields": fields}


def _without_defaults(node: dict[str, Any]) -> dict[str, Any]:
    defaults = _OPTIONAL.get(node.get("class", {}).get("name"))
    if defaults is None:
        return node
    fields = {name: value for name, value in node["fields"].items() if (name, value) not in defaults.items()}
    return node | {"fields": fields}


def _encoded(value: Any) -> tuple[str, Encoder]:
    """What a saved file would hold of it, where the user's code is only named."""
    encode = _GridEncoder()
    return json.dumps(encode(value)), encode
