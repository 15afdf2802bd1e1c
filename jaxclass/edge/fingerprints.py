"""Digests that tell whether two runs, or two hosts, have the same job."""

import functools
import hashlib
import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxclass.core.data import Data
from jaxclass.core.folds import Folds
from jaxclass.core.model import Model, all_models
from jaxclass.core.rows import Streamed
from jaxclass.core.user_code import digest_with_constants
from jaxclass.edge.jobs import Setup
from jaxclass.edge.saving.corrections import may_be_read_otherwise, may_be_wrong
from jaxclass.edge.saving.encoding import Encoder
from jaxclass.edge.tables import is_scipy
from jaxclass.edge.targets import lift
from jaxclass.selection.choice import Simplicity
from jaxclass.selection.families import families
from jaxclass.selection.job import Job
from jaxclass.selection.programs import class_scores, fit_checked, score_shape
from jaxclass.selection.tuned import Tuned

_BLOCK_ENTRIES = 2**22
# The fields that tell grids apart. Times have a digest of their own, and the rest follows from the models.
_IDENTIFYING = {Folds: ("ids", "repeat"), Simplicity: ("kind", "rank")}


class Fingerprint:
    """`digests` has one for each thing that decides a lane's result. `values` is X before it is encoded."""

    def __init__(self, values: Any, setup: Setup) -> None:
        self.digests = _digests(values, setup)
        self._setup = setup

    def against(self, saved: dict[str, str], format_version: int) -> tuple[list[str], set[int]]:
        """What differs from a saved job, and the candidates whose saved results cannot be trusted."""
        other = [name for name, digest in saved.items() if self.digests.get(name, digest) != digest]
        doubted = set() if saved.keys() <= self.digests.keys() else self._with_users_code
        if format_version == 1:
            doubted = doubted | self._corrected
            if other and set(other) <= may_be_read_otherwise(self._setup.grid.models, self._setup.prepared):
                return [], set(range(len(self._setup.grid)))
        return [name.partition("@")[0] for name in other], doubted

    @functools.cached_property
    def _with_users_code(self) -> set[int]:
        return {index for index, model in enumerate(self._setup.grid.models) if _encoded(model)[1].foreign}

    @functools.cached_property
    def _corrected(self) -> set[int]:
        return may_be_wrong(self._setup.grid.models, self._setup.prepared)


def _digests(values: Any, setup: Setup) -> dict[str, str]:
    job, (grid, encode) = setup.job, _encoded(setup.grid.models)
    parts = (values.indptr, values.indices, values.data) if is_scipy(values) else (values,)
    weights = job.data.weight, job.class_factors, job.balanced
    return {
        "X": _digest(values.shape, *parts),
        "y": _digest(job.data.y, job.data.n_classes),
        "weights": _digest(*weights),
        "groups": _digest(job.data.group),
        "folds": _digest(job.folds.ids, job.folds.repeat),
        "times": _times_digest(job.data, setup.grid.models),
        "seed": _digest(job.seed),
        "grid": _digest(grid, *encode.arrays),
        "precision": _digest(job.data.weight.dtype.name),
    } | _users_code(setup.grid.models, setup.prepared.data)


def require_same_on_every_host(job: Job, digests: dict[str, str]) -> None:
    names = [name for name in digests if "@" not in name]  # As many on every host.
    values = [
        *(digests[name] for name in names),
        _digest(*(digests[name] for name in digests if "@" in name)),
    ]
    each = job.placement.on_every_host(np.array(values, "S"))
    if other := np.array([*names, "your own code"])[(each != each[0]).any(0)].tolist():
        raise ValueError(f"the hosts differ in {', '.join(other)}; each must be given the same, whole job")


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
    tuners = [inner for model in models for inner in all_models(model) if isinstance(inner, Tuned)]
    times = [data.time, *(tuner.folds.time for tuner in tuners if tuner.folds is not None)]
    return _digest(*(part for time in times if time is not None for part in (time.rank, time.gap)))


def _users_code(models: Sequence[Model], data: Data) -> dict[str, str]:
    """A digest of what it computes, with every constant that it reads: its lowered program.

    Other versions of the libraries lower it otherwise, so the key names these. Under another key, the fits
    that use it are run again.
    """
    own = [
        model for family in families(models) if _encoded(model := family.model(family.runs[0][0]))[1].foreign
    ]
    if not own:
        return {}
    if isinstance(data.X, Streamed):
        data = data.replace(X=data.X.form)

    def fit_and_score(model: Model, data: Data) -> Any:
        model = model if data.y.ndim == 1 else lift(model, None, False)
        params, info = fit_checked(model, data, jax.random.key(0))
        return jax.tree.leaves((params, info, class_scores(model, params, data.X, score_shape(data), None)))

    forms = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), data)
    traces = [jax.jit(fit_and_score).trace(model, forms) for model in own]
    programs = [digest_with_constants(traced.lower().as_text(), traced.jaxpr) for traced in traces]
    sources = [file.read_text("utf-8") for file in sorted(Path(__file__).parents[1].rglob("*.py"))]
    libraries = _digest(jax.default_backend(), *map(version, ("jax", "jaxlib", "flax", "optax")), *sources)
    return {f"your own code@{libraries}": _digest(*programs)}


class _GridEncoder(Encoder):
    def _object(self, value: Any) -> Any:
        if type(value) not in _IDENTIFYING:
            return super()._object(value)
        fields = {name: self(getattr(value, name)) for name in _IDENTIFYING[type(value)]}
        return {"class": self(type(value)), "fields": fields}


def _encoded(value: Any) -> tuple[str, Encoder]:
    """What a saved file would hold of it, where the user's code is only named."""
    encode = _GridEncoder()
    return json.dumps(encode(value)), encode
