"""What a cross-validation would take, before any fit."""

import dataclasses
import math
from typing import Any

import jax

from jaxclass.core.model import Model
from jaxclass.edge.cross_validate import runnable
from jaxclass.edge.jobs import set_up
from jaxclass.edge.memory import stored_bytes
from jaxclass.selection.families import families
from jaxclass.selection.grid import Grid, as_grid
from jaxclass.selection.programs import score_shape
from jaxclass.selection.tiles import Tiles


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """What `plan` returns. Memory is in bytes.

    Attributes:
        fits: Candidates times folds. Those inside `tuned` and its kin are not counted.
        compiles: The programs that fit and score: two for each family of candidates of one shape.
        tiles: The parts in which the fits run, which are the steps of progress and of a checkpoint.
        devices: How many share the work.
        data_bytes: X, on each device.
        tile_bytes: The most working memory on a device, by XLA's count; 0 for an X on disk.
        result_bytes: The parameters and held-out scores that the host keeps.
        max_bytes: The bound on the last two, as given or by default.
    """

    fits: int
    compiles: int
    tiles: int
    devices: int
    data_bytes: int
    tile_bytes: int
    result_bytes: int
    max_bytes: int

    def __repr__(self) -> str:
        X, tile, results, most = (
            f"{size / 1e6:,.{0 if size >= 1e8 else 3}f} MB"
            for size in (self.data_bytes, self.tile_bytes, self.result_bytes, self.max_bytes)
        )
        counts = ", ".join(
            f"{name} {getattr(self, name):,}" for name in ("fits", "compiles", "tiles", "devices")
        )
        return f"<Plan: {counts}; on a device, X {X} and tiles {tile}; results {results}; max_bytes {most}>"


def plan(
    model: Model | Grid,
    X: Any,
    y: Any,
    folds: Any = 5,
    seed: int = 0,
    *,
    weights: Any = None,
    class_weight: Any = None,
    metric: Any = "error",
    per_target: bool = False,
    progress: bool | None = None,
    checkpoint: Any = None,
    **options: Any,
) -> Plan:
    """Count the fits, compiles, tiles and memory of `cross_validate` with the same arguments.

    It compiles the programs, which that call then reuses, and refuses a job that cannot fit. It fits nothing
    and does not look at the checkpoint, but it does run a frozen network that begins every chain.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> made = jc.plan(jc.grid(jc.logistic, l2=[10.0, 0.01]), *load_iris(return_X_y=True))
    >>> made.fits, made.compiles, made.tiles
    (10, 2, 1)
    """
    options |= {"weights": weights, "class_weight": class_weight, "metric": metric}
    setup = set_up(as_grid(model, "plan()"), X, y, folds, seed, **options)
    models = runnable(setup, per_target)
    with setup.job.in_float64_if(setup.job.needs_float64) as job:
        every = [Tiles(job, family) for family in families(models)]
    scores = len(models) * job.held_out.weight.nbytes * math.prod(score_shape(job.data))
    whole = scores + sum(map(_parameter_bytes, every))
    return Plan(
        fits=len(models) * len(job.folds),
        compiles=sum(2 + (tiles.programs.anchor is not None) for tiles in every),
        tiles=sum(map(len, every)),
        devices=max(len(job.placement.devices), 1),
        data_bytes=stored_bytes(job.placed[0].X) // job.placement.parts,
        tile_bytes=max(tiles.programs.bytes * tiles.workers for tiles in every),
        result_bytes=min(whole if whole <= job.max_bytes else scores, job.max_bytes),
        max_bytes=job.max_bytes,
    )


def _parameter_bytes(tiles: Tiles) -> int:
    forms = jax.tree.leaves(tiles.programs.forms()[0])
    return len(tiles) * sum(form.size * form.dtype.itemsize for form in forms)
