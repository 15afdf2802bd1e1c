"""Choose hyper-parameters by following the gradient of the cross-validated log-loss."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxclass.core.checks import number, require_count, warn
from jaxclass.core.data import Data
from jaxclass.core.folds import Folds
from jaxclass.core.model import Info, Model
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.grid import candidates, written
from jaxclass.engine.resources import Resources
from jaxclass.engine.running import precisely
from jaxclass.engine.task import Task
from jaxclass.engine.tiles import require_room_for
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.features import Features
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.task import read_task
from jaxclass.results.classifier import Classifier, fit_classifier
from jaxclass.results.reports import about_fits
from jaxclass.results.scores import progress_bar
from jaxclass.selection.cv_loss import cv_loss

_MOST_ENTRIES = 2**26  # Folds x rows, as all folds run at once.

Point = dict[str, np.ndarray]  # The logarithm of each setting.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Descent:
    """What `tune_by_gradient` returns.

    Attributes:
        best: The best keywords on the way.
        best_model: Their Model, not yet fitted.
        loss: Their cross-validated log-loss. The more settings were tuned, the more optimistic it is.
        losses: That of each step.
    """

    best: dict[str, Any]
    best_model: Model
    loss: float
    losses: np.ndarray
    _task: Task[Features]
    _resources: Resources

    def __repr__(self) -> str:
        change = f"log_loss {self.losses[0]:.4g} to {self.loss:.4g} (optimistic)"
        return f"<Descent of {len(self.losses)} steps: {', '.join(written(self.best))}, {change}>"

    def refit(self) -> Classifier:
        """Fit the best model to all rows."""
        fitted, notes = fit_classifier(self.best_model, self._task, self._resources)
        warn(notes)
        return fitted


class _Visit(NamedTuple):
    point: Point
    loss: float
    with_prior: float
    info: Info


def tune_by_gradient(
    function: Callable[..., Model],
    start: Mapping[str, Any],
    X: UserRows,
    y: UserColumn,
    folds: Any = 5,
    seed: int = 0,
    *,
    steps: int = 40,
    optimizer: Any = None,
    spread: float | None = 1.0,
    weights: UserColumn = None,
    class_weight: Any = None,
    positive: Any = None,
    groups: UserColumn = None,
    repeats: int = 1,
    max_bytes: float | None = None,
    progress: bool | None = None,
) -> Descent:
    """Descend `cv_loss(function(**settings))` in the logarithms of the settings.

    Args:
        function: Makes a Model that is differentiable in its keywords, as smooth linear models are.
        start: Each keyword's first value: a positive number, or an array of them.
        optimizer: From optax. By default Adam, at a rate that falls from 0.5 to 0.
        spread: Many settings can overfit the folds, so the logarithms in an array have a normal prior about
            their mean, with this standard deviation. None removes it.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> jc.tune_by_gradient(jc.logistic, {"l2": 1.0}, *load_iris(return_X_y=True), steps=5).best["l2"] < 0.5
    True
    """
    import optax

    require_count("steps", steps, 1)
    spread = number("spread", spread, positive=True, optional=True)
    point = _logarithms(start)
    task, resources = read_task(
        candidates(function, [start]).models,
        X,
        y,
        folds,
        seed,
        weights=weights,
        class_weight=class_weight,
        positive=positive,
        groups=groups,
        repeats=repeats,
        max_bytes=max_bytes,
    )
    task = task.as_read  # The settings may reach into a frozen map.
    if len(task.folds) * task.data.y.size > _MOST_ENTRIES:
        raise ValueError(
            f"all folds run at once, and {len(task.folds):,} of {len(task.data.y):,} rows are too many"
        )
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.5, steps))
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must come from optax, as optax.adam(0.3) does, but is {optimizer!r}")

    # The loss is a mean over the rows, so the prior's precision is divided by their number.
    stiffness = 0.0 if spread is None else 1 / (int(np.count_nonzero(task.data.weight)) * spread**2)
    update = jax.jit(optimizer.update)
    state = optimizer.init(point)
    visits: list[_Visit] = []
    notes = list(task.notes)
    with progress_bar(steps * len(task.folds), progress) as bar:
        for step in range(steps):
            (loss, slope), info = precisely(functools.partial(_evaluate, function, point, resources), task)
            if not all(np.isfinite(each).all() for each in (loss, *slope.values())):
                if not step:
                    raise FloatingPointError("the loss or its gradient is not finite at the start")
                notes.append(f"The descent stopped at step {step}, where a fit or its gradient failed.")
                break
            flat = [name for name, each in slope.items() if not each.any()]
            if flat and not step:
                raise ValueError(f"the loss has no slope in {', '.join(flat)}; choose it with jc.grid")
            apart = {name: each - each.mean() for name, each in point.items()}
            prior = stiffness * sum(np.sum(each**2) for each in apart.values()) / 2
            visits.append(_Visit(point, float(loss), loss + prior, info))
            slope = {name: each + stiffness * apart[name] for name, each in slope.items()}
            change, state = update(slope, state, point)
            point = jax.tree.map(np.add, point, jax.device_get(change))
            bar.update(len(task.folds))

    lowest = min(visits, key=lambda visit: visit.with_prior)
    best = candidates(function, [{name: np.exp(lowest.point[name], dtype=float) for name in start}])
    warn(notes + about_fits(jax.tree.map(lambda leaf: leaf[None], lowest.info), best))
    losses = np.array([visit.loss for visit in visits])
    return Descent(best.settings[0], best.models[0], lowest.loss, losses, task, resources)


def _logarithms(start: Any) -> dict[str, np.ndarray]:
    if not isinstance(start, Mapping) or not start:
        raise TypeError(f'start must be a dict of keywords, such as {{"l2": 0.01}}, but is {start!r}')
    for name, value in start.items():
        array = np.asarray(value)
        if array.dtype.kind not in "iuf" or not np.all((array > 0) & (array < np.inf)):
            raise ValueError(
                f"{name} is tuned in its logarithm, so it must start above 0, but is {value!r}; "
                "fix other settings inside the function"
            )
    return {name: np.log(np.asarray(value, np.float32)) for name, value in start.items()}


def _evaluate(
    function: Callable[..., Model], point: Point, resources: Resources, task: Task
) -> tuple[tuple[float, Point], Info]:
    """The loss and its slope. `function` is not compiled, so it runs as it is now."""

    def split_model(point: Point) -> tuple[dict[int, Array], Model]:
        """The leaves that follow the point, by their places; and the model, with zeros there."""
        leaves, structure = jax.tree.flatten(task.rewritten(function(**jax.tree.map(jnp.exp, point))))
        moving: dict[int, Array] = {
            place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, Tracer)
        }
        fixed = [0.0 if place in moving else leaf for place, leaf in enumerate(leaves)]
        return moving, jax.tree.unflatten(structure, fixed)

    moving, pull_back, model = jax.vjp(split_model, point, has_aux=True)
    inputs = moving, model, task.training_data, task.folds, np.uint32(task.seed)
    compiled = _loss_and_slopes.on(*inputs).compile()
    require_room_for("a step, with all its folds,", compiled.bytes, resources)
    (loss, info), slopes = compiled(*inputs)
    (slope,) = pull_back(slopes)
    return jax.device_get(((loss, slope), info))


@HostProgram
def _loss_and_slopes(moving: dict[int, Array], model: Model, data: Data, folds: Folds, seed: Array) -> Any:
    leaves, structure = jax.tree.flatten(model)

    def loss(moving: dict[int, Array]) -> Any:
        moved = jax.tree.unflatten(structure, [moving.get(place, leaf) for place, leaf in enumerate(leaves)])
        return cv_loss(moved, data, folds, seed, with_info=True)

    return jax.value_and_grad(loss, has_aux=True)(moving)
