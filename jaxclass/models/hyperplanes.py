"""What all smooth linear classifiers share: their parameters, and the call to the solver."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxclass.core.data import Data
from jaxclass.core.folds import is_concrete
from jaxclass.core.model import Info
from jaxclass.core.views import as_view
from jaxclass.functional import predictions
from jaxclass.solvers.problem import Loss, Problem
from jaxclass.solvers.smooth import minimize

TOLERANCE = 2e-5
MAX_ITERATIONS = 1000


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
    def b(self) -> Float[Array, "*classes"]:
        if self.w.ndim == self.origin.ndim:
            return self.bias + (self.origin * self.w).sum(-1)
        return self.bias + (self.origin[..., None] * self.w).sum(-2)

    def scores(self, X: Any) -> Float[Array, "n classes"]:
        h = predictions.linear(as_view(X) - self.origin, self.w, self.bias)
        return predictions.class_scores(h) if h.ndim == 1 else predictions.floor_absent(h, self.present)


@functools.partial(jax.jit, static_argnames="loss")
def fit_hyperplanes(
    model: Any, loss: Loss, args: Any, data: Data, start: Hyperplanes | None
) -> tuple[Hyperplanes, Info]:
    """Minimize the mean loss + l2/2 |w|^2, with the `l2`, `tolerance` and `max_iterations` of `model`."""
    X = as_view(data.X)
    d, outputs = X.shape[1], 1 if data.n_classes == 2 else data.n_classes
    present = data.class_totals() > 0
    contested = present.sum() > 1  # One class alone would send b to infinity.
    weight = jnp.asarray(data.weight, X.dtype)
    problem = Problem(
        args=args,
        weight=weight / weight.sum(),
        l2=jnp.asarray(model.l2, X.dtype),
        scale=X.scale.astype(X.dtype),
        free=present[:outputs] & contested,
        tolerance=jnp.asarray(model.tolerance, X.dtype),
        max_iterations=jnp.asarray(model.max_iterations, jnp.int32),
    )
    if start is None:
        guess = jnp.zeros((outputs, d + 1), X.dtype)
    else:
        guess = jnp.column_stack([start.w.reshape(d, outputs).T, -start.bias.reshape(outputs)]).astype(
            X.dtype
        )
    solution = minimize(loss, X.base, problem, guess)

    w, bias = solution.theta[:, :-1].T, -solution.theta[:, -1]
    if outputs == 1:
        lone_class = jnp.where(present[1], 1, -1) * predictions.ABSENT_LOG_ODDS
        w, bias = w[:, 0], jnp.where(contested, bias[0], lone_class)
    else:
        bias = jnp.where(present, bias, -predictions.ABSENT_LOG_ODDS)
    failed = ~(jnp.isfinite(solution.objective) & jnp.isfinite(solution.theta).all() & (problem.l2 >= 0))
    return Hyperplanes(w, bias, X.shift, present), Info(
        converged=(solution.converged | ~contested) & ~failed,
        failed=failed,
        separable=solution.vanished & contested,
        iterations=solution.iterations,
        objective=solution.objective,
    )


def solver_settings(l2: Any, tolerance: Any, max_iterations: Any) -> tuple[Any, Any, Any]:
    """The three as plain numbers, refusing bad ones. Traced values pass unchecked."""

    def checked(name: str, value: Any, kind: type) -> Any:
        if not is_concrete(value):
            return value
        number = np.asarray(value)
        if number.ndim:
            raise ValueError(
                f"{name} must be one number, but has shape {number.shape}; "
                f"to try several, pass a list to jc.grid(..., {name}=[...])"
            )
        if number.dtype.kind not in "iuf" or not 0 <= number < np.inf or kind(number) != number:
            noun = "whole" if kind is int else "finite"
            raise ValueError(f"{name} must be a {noun} number, 0 or more, but is {value!r}")
        return kind(number)

    limit = checked("max_iterations", max_iterations, int)
    limit = min(limit, 2**31 - 1) if isinstance(limit, int) else limit
    return checked("l2", l2, float), checked("tolerance", tolerance, float), limit
