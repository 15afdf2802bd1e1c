"""The user's loss of one example as the solvers' loss of all rows, for two classes or for many."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxclass.core.user_code import call_traced
from jaxclass.solvers.losses import Margins, PerRow, usable_curvature
from jaxclass.solvers.problem import Derivatives

_REACHES = (1e-2, 1e-3, 1e-4, 1e-5, 1e-6)  # In the margin.
_ABRUPT = 100  # The ratio of curvatures that tells a corner from a bend.


def gives_one_number(function: Callable[..., Array], settings: dict[str, Any], classes: int | None) -> bool:
    """Whether it does for scores `[classes]` and a class number; or with None, for one h and a sign."""
    h = jax.ShapeDtypeStruct(() if classes is None else (classes,), jnp.result_type(float))
    y = h if classes is None else jax.ShapeDtypeStruct((), jnp.int32)
    try:
        return jax.eval_shape(lambda h, y: jnp.asarray(function(h, y, **settings)), h, y).shape == ()
    except Exception:  # If it suits neither form, the error comes up again in the fit.
        return False


@dataclasses.dataclass(frozen=True)
class _ExampleLoss:
    """Its `args` are the labels and the function's traced settings."""

    function: Callable[..., Array]
    fixed: tuple[tuple[str, Any], ...]

    has_corner = False
    is_softmax = False

    def value(self, z: Margins, args: Any) -> PerRow:
        y, traced = args
        return jax.vmap(functools.partial(self._of_one, traced))(self._predictions(z), y)

    def curvature(self, z: Margins, args: Any) -> Margins:
        if len(z) == 1:
            return self._curvature_along(z, args, jnp.ones_like(z))[None]

        def of_output(unit: Float[Array, " outputs"]) -> PerRow:
            return self._curvature_along(z, args, jnp.broadcast_to(unit[:, None], z.shape))

        return jax.lax.map(of_output, jnp.eye(len(z), dtype=z.dtype))

    def derivatives(self, z: Margins, args: Any, barrier: Array, least: Array) -> Derivatives:
        slope = self._slope(z, args)
        curvature = self.curvature(z, args)
        counts = jnp.maximum(jnp.abs(slope), curvature) > least
        if len(z) == 1:
            curvature = jnp.maximum(curvature, self._curvature_of_corners(z, args))
            counts |= curvature > least
            return Derivatives.of_one_output((slope * counts)[0], (curvature * counts)[0])
        return Derivatives(slope * counts, self._root(z, args, curvature) * counts.T[:, None])

    def fenchel_gap(self, z: Margins, slope: Margins, args: Any) -> PerRow:
        """That of the loss's quadratic model in each output, as its conjugate is not known.

        The model fails where it has the slope change sign, while the loss in fact goes flat; and where it
        has a slope at all, while the loss is flat.
        """
        own = self._slope(z, args)
        curvature = self.curvature(z, args)
        move = (slope - own) / jnp.where(curvature > 0, curvature, 1)
        flattens = (jnp.sign(slope) * jnp.sign(own) < 0) & (self.curvature(z + move, args) < curvature / 4)
        invented = (curvature == 0) & (own == 0) & (slope != 0)
        gaps = jnp.where(flattens | invented, jnp.inf, curvature * move**2 / 2)
        return gaps[0] if len(z) == 1 else gaps.sum(0)

    def _predictions(self, z: Margins) -> Float[Array, "n *classes"]:
        """Each row's h, as the function takes it."""
        raise NotImplementedError

    def _of_one(self, traced: dict[str, Any], h: Array, y: Array) -> Array:
        value = jnp.asarray(call_traced(self.function, h, y, **traced, **dict(self.fixed)))
        if value.shape:
            raise ValueError(f"a loss must give one number for one example, but gave shape {value.shape}")
        return value.astype(h.dtype)

    def _slope(self, z: Margins, args: Any) -> Margins:
        return jax.grad(lambda z: self.value(z, args).sum())(z)

    def _curvature_along(self, z: Margins, args: Any, direction: Margins) -> PerRow:
        def with_slope(z: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda z: self.value(z, args), (z,), (direction,))

        (value, slope), (_, second) = jax.jvp(with_slope, (z,), (direction,))
        return usable_curvature(value, slope, second)

    def _curvature_of_corners(self, z: Margins, args: Any) -> Margins:
        """A jump in the slope over its distance, so that Newton's steps go along a corner and do not jam."""

        def within(reach: Array) -> Margins:
            ends = z - reach, z + reach
            low, high = (self._slope(end, args) for end in ends)
            secant = (high - low) / (2 * reach)
            at_ends = jnp.maximum(*(self.curvature(end, args) for end in ends))
            return jnp.where(secant > _ABRUPT * at_ends, secant, 0)

        return jax.lax.map(within, jnp.array(_REACHES, z.dtype)).max(0)

    def _root(self, z: Margins, args: Any, curvature: Margins) -> Float[Array, "n outputs outputs"]:
        """Of each row's Hessian, with `curvature` on its diagonal and any negative eigenvalue reflected."""
        y, traced = args
        hessians = jax.vmap(jax.hessian(functools.partial(self._of_one, traced)))(z.T, y)
        hessians = jnp.where(jnp.eye(len(z), dtype=bool), curvature.T[:, None], jnp.nan_to_num(hessians))
        values, vectors = jnp.linalg.eigh(hessians)
        return jnp.sqrt(jnp.abs(values))[..., None] * vectors.mT


class TwoClassLoss(_ExampleLoss):
    """Of one prediction h, and a label that is +1 or -1."""

    def _predictions(self, z: Margins) -> PerRow:
        return z[0]


class ManyClassLoss(_ExampleLoss):
    """Of a score for each class, and a class number. Two classes share one h, as the scores (-h/2, h/2)."""

    def _predictions(self, z: Margins) -> Float[Array, "n classes"]:
        return jnp.column_stack([-z[0], z[0]]) / 2 if len(z) == 1 else z.T
