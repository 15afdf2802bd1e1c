"""How many lanes a tile should have, and along which axes."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax

from jaxclass.core.model import Tiling, all_models
from jaxclass.core.rows import Streamed
from jaxclass.core.views import is_sparse
from jaxclass.selection.families import Family
from jaxclass.selection.job import Job
from jaxclass.selection.programs import score_shape

_MAX_FOLDS = 256


class Shape(NamedTuple):
    runs: int
    folds: int
    steps: int


def _even(total: int, most: int) -> int:
    """The part size, at most `most`, that splits `total` with the least padding."""
    return math.ceil(total / math.ceil(total / max(most, 1)))


def cut_for(width: int, family: Family) -> Family:
    """With few paths for `width` devices, each is cut into pieces that start afresh."""
    if family.staged or len(family.runs) >= 4 * width:
        return family
    size = math.ceil(len(family.runs[0]) / (width // math.gcd(width, len(family.runs))))
    pieces = [run[first : first + size] for run in family.runs for first in range(0, len(run), size)]
    return dataclasses.replace(family, runs=sorted(pieces, key=len, reverse=True))


def fill(job: Job, family: Family, lanes: int, folds_last: bool) -> Shape:
    """Fill a tile with stages, which are free; then folds, neighbours on a path, and more paths.

    It takes no more than one device's share.
    """
    width, length = job.placement.width, len(family.runs[0])
    runs = math.ceil(len(family.runs) / width)
    n_folds = math.ceil(len(job.folds) / max(width // len(family.runs), 1))
    free = _even(length, lanes) if family.staged else 1
    folds = _even(n_folds, min(lanes // (runs * length if folds_last else free), _MAX_FOLDS))
    steps = _even(length, lanes // folds)
    return Shape(_even(runs, lanes // (folds * steps)), folds, steps)


def wished(job: Job, family: Family, model: Any) -> Tiling:
    """Enough columns for fast matrix products, but few enough that most lanes get a warm start."""
    wishes = [inner._tiling(job.data) for inner in all_models(model) if hasattr(inner, "_tiling")]
    shared_bytes = sum(wish.shared_bytes for wish in wishes)
    if whole := [wish.lanes for wish in wishes if wish.whole_fits]:
        fits = min(whole)
        if jax.default_backend() == "cpu":  # Only fits that draw the same batches gain from a tile.
            candidates = len(family.runs) * (1 if family.staged else len(family.runs[0]))
            fits = 1 if _varies(family, model, "seed") else min(fits, candidates)
        fits = 1 if isinstance(job.data.X, Streamed) else job.max_lanes or fits
        return Tiling(fits * (len(family.runs[0]) if family.staged else 1), shared_bytes, True)
    lanes = 5 if is_sparse(job.data.X) else 25  # Sparse products gain less from width than from good starts.
    lanes = wishes[0].lanes if wishes else min(lanes, 4 * lanes // job.data.n_classes)
    lanes = max(lanes if jax.default_backend() == "cpu" else 4 * lanes, len(job.folds))
    if family.staged:  # A whole run, if its held-out scores fit.
        scores = job.held_out.weight.nbytes * math.prod(score_shape(job.data))
        lanes = min(len(family.runs[0]), max(job.max_bytes // scores, 1)) * len(job.folds)
    return Tiling(job.max_lanes or lanes, shared_bytes)


def _varies(family: Family, model: Any, name: str) -> bool:
    fields = [getattr(path[-1], "name", None) for path, _ in jax.tree.leaves_with_path(model)]
    return any(
        field == name and role != "constant" for field, role in zip(fields, family.layout.roles, strict=True)
    )
