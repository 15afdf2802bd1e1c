"""What all linear classifiers share: their parameters, and how their problem is put to a solver."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxclass.core.checks import is_concrete, number
from jaxclass.core.data import Data, Matrix, count_of_outputs
from jaxclass.core.fitting import ABSENT_LOG_ODDS
from jaxclass.core.model import Info
from jaxclass.core.params import LinearForm, with_length
from jaxclass.core.sparse import Sparse
from jaxclass.core.views import Affine, as_view
from jaxclass.functional import predictions
from jaxclass.models.linear.penalized import with_penalty
from jaxclass.models.linear.per_feature import PerFeature, read_factors, read_groups
from jaxclass.native import library
from jaxclass.solvers import direct, dual_ascent
from jaxclass.solvers.lanes import as_lane
from jaxclass.solvers.nearby import Anchor, minimize_nearby
from jaxclass.solvers.problem import (
    ModelLoss,
    Problem,
    Solution,
    is_factored,
    is_many_class,
    proven_tolerance,
    starting_at,
    suits_the_dual,
    suits_the_span,
)
from jaxclass.solvers.smooth import is_unproven, minimize, needs_proximal, settle

TOLERANCE = 2e-5  # Of an estimate of the gap.
PROVEN_TOLERANCE = 5e-4  # Of a bound on it, which is looser than the gap itself.
PROXIMAL_ITERATIONS = 20_000  # That solver takes many more steps than the others.
_A_TILE = 25  # Lanes.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Hyperplanes:
    """The `w` and `b` of h = w.x - b: shapes `[d]` and `[]`, or `[d, classes]` and `[classes]`.

    It is stored as h = w.(x - origin) - bias, which keeps its digits when the features are far from 0.
    """

    w: Float[Array, "d *classes"]
    bias: Float[Array, "*classes"]
    origin: Float[Array, " d"]
    present: Bool[Array, " classes"]

    @property
    def b(self) -> Float[Array | np.ndarray, "*classes"]:
        """Outside `jit` it is in float64, as beside a column of Unix times it needs all those digits."""
        parts: Any = self.w, self.bias, self.origin
        w, bias, origin = (np.asarray(part, float) for part in parts) if is_concrete(parts) else parts
        if w.ndim == origin.ndim:
            return bias + (origin * w).sum(-1)
        return bias + (origin[..., None] * w).sum(-2)

    def linear_form(self) -> LinearForm:
        return LinearForm(self.w, self.bias, self.origin)

    def with_columns(self, count: int) -> Self:
        w = with_length(self.w, count, self.origin.ndim - 1)
        return dataclasses.replace(self, w=w, origin=with_length(self.origin, count))

    def scores(self, X: Matrix) -> Float[Array, "n classes"]:
        h = predictions.linear(as_view(X) - self.origin, self.w, self.bias)
        return predictions.class_scores(h) if h.ndim == 1 else predictions.floor_absent(h, self.present)


class Posed(NamedTuple):
    """A model's problem, over the part of X that all lanes share. Empty sparse columns are left out."""

    X: Matrix
    problem: Problem
    guess: Float[Array, "outputs stored+1"]
    view: Affine
    present: Bool[Array, " classes"]

    @property
    def contested(self) -> Array:
        """With one class alone there is nothing to solve: b would go to infinity."""
        return self.present.sum() > 1

    def hyperplanes(self, theta: Array) -> Hyperplanes:
        w = theta[:, :-1].T
        bias = -theta[:, -1]
        w = self.view.base.widen(w) if len(w) < self.view.shape[1] else w
        if len(theta) == 1:
            lone_class = jnp.where(self.present[1], 1, -1) * ABSENT_LOG_ODDS
            w = w[:, 0]
            bias = jnp.where(self.contested, bias[0], lone_class)
        else:
            bias = jnp.where(self.present, bias, -ABSENT_LOG_ODDS)
        return Hyperplanes(w, bias, self.view.shift, self.present)


def treats_features_alike(model: Any) -> bool:
    """Whether its penalty is the plain elastic net."""
    return all(getattr(model, name, None) is None for name in ("factors", "groups", "penalty"))


def pose(model: Any, args: Any, data: Data, start: Hyperplanes | None) -> Posed:
    """The problem with the `l2`, `tolerance`, `max_iterations` and any other penalties of `model`."""
    view = as_view(data.X)
    outputs = count_of_outputs(data.n_classes)
    X = view.base
    used = slice(None)
    row_scale = None
    l1 = getattr(model, "l1", None)
    if isinstance(X, Sparse):
        row_scale = X.row_scale
        X = dataclasses.replace(X, row_scale=None)
        if X.used is not None and getattr(model, "penalty", None) is None:  # The user's needs all of w.
            used = X.used
            X = X.narrowed()
    present = data.class_totals() > 0
    weight = jnp.asarray(data.weight, X.dtype)
    problem = Problem(
        args=args,
        weight=weight / weight.sum(),
        l2=jnp.asarray(model.l2, X.dtype),
        scale=view.scale[used].astype(X.dtype),
        free=present[:outputs] & (present.sum() > 1),
        tolerance=jnp.asarray(model.tolerance, X.dtype),
        max_iterations=jnp.asarray(model.max_iterations, jnp.int32),
        row_scale=row_scale,
        l1=None if l1 is None else jnp.asarray(l1, X.dtype),
    )
    if not treats_features_alike(model):
        problem = with_penalty(problem, model, view.scale, used)
    guess = jnp.zeros((outputs, X.shape[1] + 1), X.dtype)
    if start is not None:
        guess = jnp.column_stack([start.w.reshape(-1, outputs)[used].T, -start.bias.reshape(outputs)])
    return Posed(X, problem, guess.astype(X.dtype), view, present)


@functools.partial(library.compiled, static=[1])
def fit_hyperplanes(
    model: Any, loss: ModelLoss, args: Any, data: Data, start: Hyperplanes | Anchor | None
) -> tuple[Hyperplanes, Info]:
    """Minimize the mean of a smooth loss, plus the penalties of `model`."""
    sturdy = not data.provisional
    if isinstance(start, Anchor):
        posed = pose(model, args, data, None)
        inputs = (posed.X, start), posed.problem, starting_at(posed.guess)
        nearby = as_lane(minimize_nearby, loss, *inputs)
        return report(posed, settle(loss, posed.X, posed.problem, nearby) if sturdy else nearby)
    posed = pose(model, args, data, start)
    problem = posed.problem
    guess = posed.guess
    if is_many_class(loss, len(guess)):  # It cannot be told to skip a class that has no rows.
        problem = problem._replace(free=jnp.broadcast_to(posed.contested, len(guess)))
    is_smooth = not needs_proximal(loss, problem)
    if is_smooth and not (is_factored(posed.X, problem) or suits_the_span(posed.X)):
        problem = for_a_bound(problem)
    elif is_smooth and (sturdy or not direct.suits(loss, posed.X, _A_TILE)):
        guess = _or_priors(posed, data)
    by_the_dual = loss in dual_ascent.LOSSES and suits_the_dual(data)
    return report(posed, minimize(loss, posed.X, problem, guess, sturdy, by_the_dual))


def for_a_bound(problem: Problem) -> Problem:
    """For a solver that stops by a bound on the gap, which is looser than an estimate."""
    looser = problem.tolerance * (PROVEN_TOLERANCE / TOLERANCE)
    return problem._replace(tolerance=looser, gap_to_prove=proven_tolerance(problem))


def _or_priors(posed: Posed, data: Data) -> Float[Array, "outputs stored+1"]:
    """The guess, or else the classes' log-odds, where a factor of the Hessian stays fresh for longer."""
    logs = jnp.log(jnp.where(posed.present, data.class_totals(), 1)).astype(posed.guess.dtype)
    priors = logs[1:] - logs[:1] if len(logs) == 2 else logs
    return jnp.where(posed.guess.any(), posed.guess, posed.guess.at[:, -1].set(jax.lax.stop_gradient(priors)))


def report(posed: Posed, solution: Solution) -> tuple[Hyperplanes, Info]:
    problem = posed.problem
    sound = jnp.isfinite(solution.objective) & jnp.isfinite(solution.theta).all() & (problem.l2 >= 0)
    sound &= posed.present.any()
    sound = sound if problem.l1 is None else sound & (problem.l1 >= 0)
    sound = sound if problem.factors is None else sound & jnp.all(problem.factors >= 0)
    return posed.hyperplanes(solution.theta), Info(
        converged=(solution.converged | ~posed.contested) & sound,
        failed=~sound,
        separable=solution.vanished & posed.contested,
        iterations=solution.iterations,
        objective=solution.objective,
        imprecise=is_unproven(posed.X, problem, solution),
    )


def solver_settings(
    l2: Any, l1: Any, factors: PerFeature, groups: PerFeature, tolerance: Any, max_iterations: Any
) -> dict[str, Any]:
    """As plain numbers, with the defaults that depend on the penalty."""
    if groups is not None and l1 is None:
        raise ValueError(
            "groups= is for the group lasso, so it needs an l1; "
            "for groups of rows, pass groups= to jc.cross_validate or jc.fit"
        )
    default_l2 = 1e-4 if l1 is None else 0.0
    default_iterations = 1000 if l1 is None and factors is None else PROXIMAL_ITERATIONS
    return {
        "l2": number("l2", default_l2 if l2 is None else l2),
        "l1": number("l1", l1, optional=True),
        "tolerance": number("tolerance", tolerance),
        "max_iterations": number(
            "max_iterations", default_iterations if max_iterations is None else max_iterations, whole=True
        ),
        "factors": None if factors is None else read_factors(factors),
        "groups": None if groups is None else read_groups(groups),
    }
