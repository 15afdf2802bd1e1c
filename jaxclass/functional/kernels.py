"""Kernels k(a, b) = phi(a).phi(b), between all rows of A `[n, d]` and of B `[m, d]`, as `[n, m]`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import require_count
from jaxclass.core.user_code import call_traced, split_keywords
from jaxclass.core.views import Affine, as_array, as_view, multiply, squared_lengths, total_variance
from jaxclass.functional import distances

__all__ = ["linear", "polynomial", "rbf"]


def linear(A: Any, B: Any) -> Float[Array, "n m"]:
    """a.b

    >>> linear(jnp.array([[1.0, 2.0]]), jnp.array([[3.0, 1.0]])).tolist()
    [[5.0]]
    """
    if isinstance(B, Affine):
        return distances.inner_products(A, B)
    return multiply(A if isinstance(A, Affine) else jnp.asarray(A), jnp.asarray(B).T)


def polynomial(A: Any, B: Any, gamma: ArrayLike = 1.0, degree: int = 3, constant: ArrayLike = 1.0) -> Array:
    """(gamma a.b + constant)^degree

    >>> polynomial(jnp.array([[2.0]]), jnp.array([[1.0]]), degree=2).tolist()
    [[9.0]]
    """
    return (jnp.multiply(gamma, linear(A, B)) + constant) ** degree


def rbf(A: Any, B: Any, gamma: ArrayLike = 1.0) -> Float[Array, "n m"]:
    """exp(-gamma |a - b|^2)

    >>> round(float(rbf(jnp.array([[0.0]]), jnp.array([[2.0]]), 0.25)[0, 0]), 4)
    0.3679
    """
    gamma = jnp.asarray(gamma)
    return jnp.exp(-gamma * distances.squared_distances(as_view(A), as_view(B), gamma.max() / 1.0))


_BY_NAME: dict[str, Callable[..., Array]] = {"rbf": rbf, "polynomial": polynomial, "linear": linear}


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The static part of a model's kernel: its function, and the settings that cannot be traced."""

    function: Callable[..., Array]
    fixed: tuple[tuple[str, Any], ...] = ()

    @property
    def takes_gamma(self) -> bool:
        return "gamma" in inspect.signature(self.function).parameters

    @property
    def is_built_in(self) -> bool:
        return self.function in _BY_NAME.values()

    def with_defaults(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Every setting that the function is called with."""
        call = inspect.signature(self.function).bind_partial(**dict(self.fixed), **settings)
        call.apply_defaults()
        return call.arguments

    def gamma(self, given: Any, X: Affine, weight: Array) -> Array:
        """`given`, or by default 1 over the total variance of the training rows."""
        if given is None:
            given = 1 / total_variance(X, weight) if self.takes_gamma else 1
        return jnp.asarray(given, X.dtype)

    def settings(self, traced: dict[str, Any], gamma: Array) -> dict[str, Any]:
        return traced | {"gamma": gamma} if self.takes_gamma else traced

    def about(self, X: Affine, training: Affine) -> Affine:
        """X less any large offset of the training rows, if the kernel depends only on differences."""
        return X - training.shift if self.function is rbf else X

    def is_imprecise(self, X: Affine, weight: Array, gamma: Array) -> Array:
        """Whether distances between these training rows, from `about`, lose their digits."""
        if self.function is not rbf or distances.takes_differences(X):
            return jnp.array(False)
        return distances.cancels(jnp.where(weight > 0, squared_lengths(X), 0), gamma)

    def finite(self, A: Array, B: Any, settings: dict[str, Any]) -> Float[Array, "n m"]:
        """With overflow clipped: a row of weight 0 may be wild, and is only ever multiplied by 0."""
        return jnp.clip(self(A, B, settings), -1e30, 1e30)

    def __call__(self, A: Array, B: Any, settings: dict[str, Any]) -> Float[Array, "n m"]:
        def with_settings(A: Any, B: Any) -> Array:
            with jax.default_matmul_precision("highest"):
                return call_traced(self.function, A, B, **dict(self.fixed), **settings)

        if self.is_built_in:
            return with_settings(A, B)
        if _is_of_matrices(with_settings, A.shape[1], A.dtype):
            result = with_settings(A, as_array(B))
        else:
            for_all_pairs = jax.vmap(jax.vmap(with_settings, (None, 0)), (0, None))
            result = for_all_pairs(A, as_array(B))
        if jnp.shape(result) != (len(A), len(B)):
            raise ValueError("a kernel must give one number for two rows, or [n, m] for [n, d] and [m, d]")
        return result.astype(A.dtype)


def _is_of_matrices(function: Callable[[Any, Any], Array], d: int, dtype: Any) -> bool:
    """One of two rows may give a table for matrices too, by `a @ b.T`, but with sums over all rows."""

    def shape_for(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
        try:
            return jax.eval_shape(function, *(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)).shape
        except (TypeError, ValueError, IndexError, AssertionError):
            return None  # Its own errors come up in the real call.

    return shape_for((d + 1, d), (d + 2, d)) == (d + 1, d + 2) and shape_for((d,), (d,)) != ()


def resolve(kernel: Any, gamma: Any, settings: dict[str, Any]) -> tuple[Kernel, dict[str, Any]]:
    """A kernel by name or function, with its settings checked and split into the fixed and the traced."""
    function: Any = kernel
    if isinstance(kernel, str):
        function = _BY_NAME.get("polynomial" if kernel == "poly" else kernel)
    if not isinstance(function, Callable):
        raise ValueError(f"kernel must be one of {', '.join(_BY_NAME)}, or a function, but is {kernel!r}")
    with_gamma = {"gamma": 1.0} if Kernel(function).takes_gamma else {}
    fixed, traced = split_keywords(
        "the kernel model", function, ["A", "B"], settings | with_gamma, static=["degree"]
    )
    made = Kernel(function, fixed)
    if gamma is not None and not made.takes_gamma:
        raise ValueError(
            f"gamma was given, but the kernel {getattr(function, '__name__', '')} has no such setting"
        )
    if function is polynomial:
        require_count("degree", settings.get("degree", 3), 1)
    return made, {name: value for name, value in traced.items() if name in settings}
