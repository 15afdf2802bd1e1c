"""Choose hyper-parameters by following the gradient of the cross-validated log-loss."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxclass.core.chain import Chain
from jaxclass.core.data import Data
from jaxclass.core.folds import Folds, require_count
from jaxclass.core.model import Info, Model
from jaxclass.core.settings import number
from jaxclass.edge import notes
from jaxclass.edge.classifier import Classifier
from jaxclass.edge.fitting import fit_prepared
from jaxclass.edge.jobs import Setup, set_up
from jaxclass.edge.outcomes import progress_bar
from jaxclass.edge.targets import lift
from jaxclass.edge.tidying import steps_before
from jaxclass.edge.wording import written
from jaxclass.selection.cv_loss import cv_loss
from jaxclass.selection.grid import candidates
from jaxclass.selection.job import widened
from jaxclass.selection.retries import precisely

_MOST_ENTRIES = 2**26  # Folds x rows, as all folds run at once.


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
    _setup: Setup

    def __repr__(self) -> str:
        change = f"log_loss {self.losses[0]:.4g} to {self.loss:.4g} (optimistic)"
        return f"<Descent of {len(self.losses)} steps: {', '.join(written(self.best))}, {change}>"

    def refit(self) -> Classifier:
        """Fit the best model to all rows."""
        fitted, remarks = fit_prepared(
            self.best_model, self._setup.prepared, self._setup.job.seed, None, False
        )
        notes.warn(remarks)
        return fitted


def tune_by_gradient(
    function: Callable[..., Model],
    start: Mapping[str, Any],
    X: Any,
    y: Any,
    folds: Any = 5,
    seed: int = 0,
    *,
    steps: int = 40,
    optimizer: Any = None,
    spread: float | None = 1.0,
    weights: Any = None,
    positive: Any = None,
    groups: Any = None,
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
    grid = candidates(function, [start])
    rows_and_labels: Any = {"weights": weights, "positive": positive, "groups": groups}
    setup = set_up(grid, X, y, folds, seed, **rows_and_labels, class_weight=None, metric="log_loss")
    data, folds = setup.prepared.data, setup.job.folds
    if len(folds) * data.y.size > _MOST_ENTRIES:
        raise ValueError(f"all folds run at once, and {len(folds):,} of {len(data.y):,} rows are too many")
    optimizer = optimizer or optax.adam(optax.cosine_decay_schedule(0.5, steps))
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must come from optax, as optax.adam(0.3) does, but is {optimizer!r}")

    rows, front = np.count_nonzero(data.weight), steps_before(grid.models[0], setup.prepared.features)
    stiffness = 0.0 if spread is None else 1 / (int(rows) * spread**2)
    state, update, trail, remarks = (
        optimizer.init(point),
        jax.jit(optimizer.update),
        [],
        list(setup.prepared.remarks),
    )
    loss_and_slope = jax.jit(functools.partial(_loss_and_slope, function))

    def attempt(point: dict[str, np.ndarray], in_float64: bool) -> tuple[tuple[Any, Any], Info]:
        rows = widened(data, setup.prepared.float64_X) if in_float64 else data
        (loss, info), slope = jax.device_get(loss_and_slope(point, front, rows, folds, np.uint32(seed)))
        return (loss, slope), info

    with progress_bar(steps * len(folds), progress) as bar:
        for step in range(steps):
            (loss, slope), info = precisely(functools.partial(attempt, point), setup.job.needs_float64)
            if not np.isfinite(loss) or not all(np.isfinite(each).all() for each in slope.values()):
                if not step:
                    raise FloatingPointError("the loss or its gradient is not finite at the start")
                remarks.append(f"The descent stopped at step {step}, where a fit or its gradient failed.")
                break
            if not step and (flat := [name for name, each in slope.items() if not each.any()]):
                raise ValueError(f"the loss has no slope in {', '.join(flat)}; choose it with jc.grid")
            apart = {name: each - each.mean() for name, each in point.items()}
            prior = stiffness * sum(np.sum(each**2) for each in apart.values()) / 2
            trail.append((float(loss), loss + prior, point, info))
            slope = {name: each + stiffness * apart[name] for name, each in slope.items()}
            change, state = update(slope, state, point)
            point = jax.tree.map(np.add, point, jax.device_get(change))
            bar.update(len(folds))

    losses = np.array([loss for loss, *_ in trail])
    loss, _, point, info = min(trail, key=lambda entry: entry[1])
    best = candidates(function, [{name: np.exp(point[name], dtype=float) for name in start}])
    notes.warn(remarks + notes.about_fits(jax.tree.map(lambda leaf: leaf[None], info), best))
    return Descent(best.settings[0], best.models[0], loss, losses, setup)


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


def _loss_and_slope(
    function: Any, point: Any, front: list[Model], data: Data, folds: Folds, seed: Any
) -> Any:
    def loss(point: dict[str, jax.Array]) -> tuple[jax.Array, Info]:
        model = function(**jax.tree.map(jnp.exp, point))
        model = model if data.y.ndim == 1 else lift(model, None, False)
        return cv_loss(Chain((*front, model)) if front else model, data, folds, seed, with_info=True)

    return jax.value_and_grad(loss, has_aux=True)(point)
