"""What a cross-validation would take, before any fit."""

import dataclasses
import math
import os
import time
from typing import Any

import jax

from jaxclass.core.model import Model
from jaxclass.engine.grid import Grid, as_grid, families
from jaxclass.engine.padding import Padding
from jaxclass.engine.resources import stored_bytes
from jaxclass.engine.running import Tiles, plan_families
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.task import read_task
from jaxclass.selection.scoring import read_criterion, require_choosable


@dataclasses.dataclass(frozen=True, repr=False)
class Plan:
    """What `plan` returns. Memory is in bytes.

    Attributes:
        fits: Candidates times folds. Those inside `tuned` and its kin are not counted.
        compiles: The programs that fit and score: two for each family of candidates of one shape.
        cached: How many of those were there already, in memory or on disk.
        tiles: The parts in which the fits run, which are the steps of progress and of a checkpoint.
        devices: How many share the work.
        data_bytes: X, on each device.
        tile_bytes: The most working memory on a device, by XLA's count; 0 for an X on disk.
        result_bytes: The parameters and held-out scores that the host keeps.
        max_bytes: The bound on the last two, as given or by default.
    """

    fits: int
    compiles: int
    cached: int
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
            f"{name} {getattr(self, name):,}" for name in ("fits", "compiles", "tiles", "devices", "cached")
        )
        return f"<Plan: {counts}; on a device, X {X} and tiles {tile}; results {results}; max_bytes {most}>"


def plan(
    model: Model | Grid,
    X: UserRows,
    y: UserColumn,
    folds: Any = 5,
    seed: int = 0,
    *,
    metric: Any = "error",
    pooled: bool | None = None,
    rule: str = "best",
    per_target: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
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
    grid = as_grid(model, "plan()")
    task, resources = read_task(grid.models, X, y, folds, seed, **options)
    models = list(map(task.rewritten, grid.models))
    require_choosable(read_criterion(task, metric, rule, pooled, per_target), models)
    begun = time.monotonic()
    plans = plan_families(task, resources, families(models))
    programs = [program for tiles in plans for program in tiles.programs.compiled]

    data, _ = plans[0].task.placed(resources.placement, Padding())
    score_bytes = len(grid) * task.held_out.weight.nbytes * math.prod(data.score_shape)
    result_bytes = score_bytes + sum(map(_parameter_bytes, plans))
    if result_bytes > resources.max_bytes:  # The parameters are then dropped.
        result_bytes = min(score_bytes, resources.max_bytes)
    return Plan(
        fits=len(grid) * len(task.folds),
        compiles=sum(2 + (tiles.programs.anchor is not None) for tiles in plans),
        cached=sum(program.compiled_at < begun for program in programs),
        tiles=sum(map(len, plans)),
        devices=max(len(resources.placement.devices), 1),
        data_bytes=stored_bytes(data.X) // resources.placement.parts,
        tile_bytes=max(tiles.programs.bytes * tiles.workers for tiles in plans),
        result_bytes=result_bytes,
        max_bytes=resources.max_bytes,
    )


def _parameter_bytes(tiles: Tiles) -> int:
    params, _ = tiles.programs.forms()
    return len(tiles) * sum(form.size * form.dtype.itemsize for form in jax.tree.leaves(params))
