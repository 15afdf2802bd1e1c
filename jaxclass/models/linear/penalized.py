"""A problem's penalty beyond the elastic net: a factor for each feature, groups, or the user's own."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxclass.core.user_code import call_traced
from jaxclass.functional.penalties import Penalty
from jaxclass.models.linear.per_feature import factor_of_each, group_of_each
from jaxclass.solvers.problem import Groups, Problem

# The solver holds a feature of scale 0 at 0, which the user's penalty may not allow. This scale frees it.
_NEGLIGIBLE_SCALE = 2.0**-40


def with_penalty(
    problem: Problem, model: Any, scale: Float[Array, " d"], used: Int[Array, " stored"] | slice
) -> Problem:
    """With the `penalty`, or the `factors` and `groups`, of `model`. The problem has the `used` features."""
    if getattr(model, "penalty", None) is not None:
        return _with_own(problem, _OnOutputs(model.penalty))
    d = len(scale)
    dtype = problem.scale.dtype
    factors = jnp.ones(d, dtype) if model.factors is None else factor_of_each(model.factors, d).astype(dtype)
    left_out = factors == jnp.inf
    scale = jnp.where(left_out, 0, scale.astype(dtype))
    problem = problem._replace(scale=scale[used], factors=jnp.where(left_out, 1, factors)[used])
    if model.groups is None:
        return problem
    member, count = group_of_each(model.groups, d)
    size = jax.ops.segment_sum((scale != 0).astype(dtype), member, count)
    return problem._replace(groups=Groups(member[used], size))


def _with_own(problem: Problem, penalty: "_OnOutputs") -> Problem:
    # The solver is traced only when it is compiled, which is too late to report a mistake plainly.
    w = jnp.zeros((len(problem.free), len(problem.scale)), problem.scale.dtype)
    jax.eval_shape(lambda: (penalty.value(w), penalty.prox(w, problem.l1)))
    scale = jnp.where(problem.scale == 0, _NEGLIGIBLE_SCALE, problem.scale)
    return problem._replace(scale=scale, own_penalty=penalty)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _OnOutputs:
    """The user's penalty, which takes w in the shape of `params.w`, on the solvers' `[outputs, d]`."""

    penalty: Penalty

    def value(self, w: Float[Array, "outputs d"]) -> Float[Array, ""]:
        value = jnp.asarray(call_traced(self.penalty.value, _as_in_params(w)))
        if value.shape:
            raise ValueError(f"a Penalty's value(w) must give one number, but gave shape {value.shape}")
        return value.astype(w.dtype)

    def prox(self, w: Float[Array, "outputs d"], step: Float[Array, ""]) -> Float[Array, "outputs d"]:
        given = _as_in_params(w)
        moved = jnp.asarray(call_traced(self.penalty.prox, given, step))
        if moved.shape != given.shape:
            raise ValueError(
                f"a Penalty's prox(w, step) must give the shape of w, {given.shape}, but gave {moved.shape}"
            )
        return moved.T.reshape(w.shape).astype(w.dtype)


def _as_in_params(w: Float[Array, "outputs d"]) -> Float[Array, "d *classes"]:
    return w[0] if len(w) == 1 else w.T
