"""Linear support-vector machines: the soft margin and the hard one."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import number
from jaxclass.core.data import (
    Data,
    Matrix,
    against_the_rest,
    count_of_outputs,
    positive_classes,
    require_one_label,
    signs,
)
from jaxclass.core.fitting import map_labels
from jaxclass.core.model import Info, Tiling, Traits, model, path, static, summary
from jaxclass.core.params import with_length
from jaxclass.core.views import as_view, multiply, total_variance
from jaxclass.functional import losses
from jaxclass.models.linear.any_loss import Linear
from jaxclass.models.linear.hyperplanes import (
    PROVEN_TOLERANCE,
    TOLERANCE,
    Hyperplanes,
    Posed,
    for_a_bound,
    pose,
)
from jaxclass.solvers import dual_ascent, fallback
from jaxclass.solvers.duality import balanced, reported
from jaxclass.solvers.lanes import without_derivative
from jaxclass.solvers.losses import Hinge, SquaredHinge
from jaxclass.solvers.multipliers import Certified, minimize_hinge, uncertified
from jaxclass.solvers.problem import may_suit_the_dual, needs_fallback, suits_the_dual, with_patience
from jaxclass.solvers.smooth import solve_lane


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Margins(Hyperplanes):
    """Hyperplanes with each row's multiplier, `[n]` or `[n, classes]`, which is 0 beyond the margin."""

    multipliers: Float[Array, "n *classes"]

    def with_rows(self, count: int) -> "Margins":
        return dataclasses.replace(
            self, multipliers=with_length(self.multipliers, count, self.origin.ndim - 1)
        )

    @property
    def margin(self) -> Float[Array, "*classes"]:
        """1 / |w|: the distance from the hyperplane to where y h = 1."""
        return 1 / jnp.linalg.norm(self.w, axis=self.origin.ndim - 1)

    @property
    def support(self) -> np.ndarray:
        """The numbers of the rows that hold some hyperplane in place. It is not for use under `jit`."""
        held = np.moveaxis(np.asarray(self.multipliers) > 0, self.origin.ndim - 1, 0)
        return np.flatnonzero(held.reshape(len(held), -1).any(1))


def _for_each_class(
    fit_two: Callable[[Data, Margins | None], tuple[Margins, Info]], data: Data, start: Margins | None
) -> tuple[Margins, Info]:
    require_one_label(data, "an SVM")
    if data.n_classes == 2:
        return fit_two(data, start)

    if start is not None:  # Only a guess's w, bias and multipliers are read.
        start = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), dataclasses.replace(start, origin=None))
    each, infos = map_labels(fit_two, against_the_rest(data, positive_classes(data)), start)
    origin = as_view(data.X).shift
    return Margins(each.w.T, each.bias, origin, each.present[:, 1], each.multipliers.T), summary(infos)


def _pose(model: "Svm", data: Data, start: Margins | None) -> Posed:
    posed = pose(model, signs(data).astype(as_view(data.X).dtype), data, start)
    X, problem = without_derivative("a fit of the hinge loss or the hard margin", (posed.X, posed.problem))
    return posed._replace(X=X, problem=problem)


@jax.jit
def _fit_dual(model: "Svm", data: Data, start: Margins | None) -> tuple[Margins, Info]:
    posed = _pose(model, data, None)
    problem = for_a_bound(posed.problem) if model.squared else posed.problem
    found = dual_ascent.ascend(SquaredHinge() if model.squared else Hinge(), posed.X, problem)
    return _report(posed, found, _is_unproven(posed, found))


@functools.partial(jax.jit, static_argnames="hard")
def _fit_hinge(model: "Svm", data: Data, start: Margins | None, hard: bool) -> tuple[Margins, Info]:
    posed = _pose(model, data, start)
    X = posed.X
    multipliers = jnp.zeros(len(X), X.dtype) if start is None else start.multipliers.astype(X.dtype)
    quick = with_patience(X, posed.problem)
    found = solve_lane(minimize_hinge, hard, X, quick, uncertified(posed.guess, multipliers))
    # The quick solver takes a margin that is tiny beside the features for none, so that too is checked.
    unproven = _is_unproven(posed, found)
    if not data.provisional and fallback.is_possible(X, 1):
        found = fallback.hinge(hard, X, posed.problem, found, unproven)
        unproven &= ~(found.converged | found.inseparable)
    return _report(posed, found, unproven)


def _is_unproven(posed: Posed, found: Certified) -> Array:
    return needs_fallback(posed.X, posed.problem, found.converged, found.iterations) & (posed.problem.l2 > 0)


def _report(posed: Posed, found: Certified, unproven: Array) -> tuple[Margins, Info]:
    sound = jnp.isfinite(found.theta).all() & (posed.problem.l2 > 0) & posed.present.any()
    failed = found.inseparable | ~sound
    return Margins(**vars(posed.hyperplanes(found.theta)), multipliers=found.multipliers), Info(
        converged=(found.converged | ~posed.contested) & ~failed,
        failed=failed,
        iterations=found.iterations,
        objective=jnp.where(posed.contested, found.objective, 0),
        gap=jnp.where(posed.contested, found.gap, 0),
        inseparable=found.inseparable,
        imprecise=unproven,
    )


@jax.jit
def _fit_squared(model: "Svm", data: Data, start: Margins | None) -> tuple[Margins, Info]:
    smooth = Linear(losses.squared_hinge, (), {}, model.l2, None, model.tolerance, model.max_iterations)
    planes, info = smooth.fit(data, jax.random.key(0), start)
    y = signs(data)
    share = data.weight / data.weight.sum()
    multipliers = jnp.where(share > 0, 2 * losses.hinge(planes.scores(data.X)[:, 1], y), 0)
    mass = jnp.abs(balanced((y * share * multipliers)[None])[0])
    pull = multiply(y * mass, as_view(data.X) - planes.origin)
    dual = jnp.sum(mass - mass**2 / jnp.where(share > 0, 4 * share, 1)) - jnp.sum(pull**2) / (2 * model.l2)
    gap = jnp.where(planes.present.all(), reported(1 - dual / info.objective), 0)
    return Margins(**vars(planes), multipliers=multipliers), dataclasses.replace(info, gap=gap)


def _tiling(data: Data) -> Tiling | None:
    return dual_ascent.tiling(data, count_of_outputs(data.n_classes)) if may_suit_the_dual(data) else None


@model
class Svm:
    l2: ArrayLike = path(1e-4)
    squared: bool = static(False)
    tolerance: ArrayLike = PROVEN_TOLERANCE
    max_iterations: ArrayLike = 5000

    traits = Traits(
        takes_start=True,
        sums_over_rows=True,
        rotation_invariant=True,
        has_margins=True,
        padded_rows=True,
        padded_columns=True,
        tiling=_tiling,
    )

    def fit(self, data: Data, key: Array, start: Margins | None = None) -> tuple[Margins, Info]:
        if suits_the_dual(data):
            fit_two = _fit_dual
        else:
            fit_two = _fit_squared if self.squared else functools.partial(_fit_hinge, hard=False)
        return _for_each_class(functools.partial(fit_two, self), data, start)

    def apply(self, params: Margins, X: Matrix) -> Float[Array, "n classes"]:
        return params.scores(X)


@model
class HardMarginSvm:
    tolerance: ArrayLike = 1e-4
    max_iterations: ArrayLike = 5000

    traits = Traits(has_margins=True, padded_rows=True, padded_columns=True)

    def fit(self, data: Data, key: Array) -> tuple[Margins, Info]:
        # A row either binds the hyperplane or does not exist. This l2 only sets the solver's units.
        data = data.replace(weight=(data.weight > 0).astype(data.weight.dtype))
        l2 = 1e-2 * total_variance(as_view(data.X), data.weight) / data.weight.sum()
        settings = Svm(l2, False, self.tolerance, self.max_iterations)
        return _for_each_class(functools.partial(_fit_hinge, settings, hard=True), data, None)

    def apply(self, params: Margins, X: Matrix) -> Float[Array, "n classes"]:
        return params.scores(X)


def svm(
    l2: ArrayLike = 1e-4,
    *,
    loss: Any = "hinge",
    tolerance: ArrayLike | None = None,
    max_iterations: ArrayLike = 5000,
) -> Svm:
    """Minimize the mean of max(0, 1 - y h) + l2/2 |w|^2. More classes go one against the rest.

    `info.gap` is the duality gap. The parameters have `w`, `b`, `margin` and `support`.

    Args:
        l2: The penalty, above 0; LIBSVM's C is 1 / (l2 * n).
        loss: "hinge" or "squared_hinge".
        tolerance: For the hinge, the duality gap to stop at, by default 5e-4. Otherwise as for `logistic`.
        max_iterations: Stop here in any case, flagged as not converged.

    >>> import jaxclass as jc
    >>> round(float(jc.fit(jc.svm(l2=4.0), [[-1.0], [1.0]], [0, 1]).params.w[0]), 2)
    0.25
    """
    squared = loss in ("squared_hinge", losses.squared_hinge)
    if not squared and loss not in ("hinge", losses.hinge):
        raise ValueError(
            f'loss must be "hinge" or "squared_hinge", but is {loss!r}; jc.linear takes any smooth one'
        )
    default = TOLERANCE if squared else PROVEN_TOLERANCE
    return Svm(
        number("l2", l2, positive=True),
        squared,
        number("tolerance", default if tolerance is None else tolerance),
        number("max_iterations", max_iterations, whole=True),
    )


def hard_margin_svm(*, tolerance: ArrayLike = 1e-4, max_iterations: ArrayLike = 5000) -> HardMarginSvm:
    """Minimize |w|^2 / 2 subject to y (w.x - b) >= 1. More classes go one against the rest.

    The parameters have `w`, `b`, `margin` and `support`. If the classes are not separable, `jaxclass.fit`
    raises a ValueError, and a lane is flagged as `failed` and `inseparable`.

    >>> import jaxclass as jc
    >>> params = jc.fit(jc.hard_margin_svm(), [[0.0], [4.0], [9.0]], [0, 1, 1]).params
    >>> round(float(params.margin), 3), params.support.tolist()
    (2.0, [0, 1])
    """
    return HardMarginSvm(number("tolerance", tolerance), number("max_iterations", max_iterations, whole=True))
