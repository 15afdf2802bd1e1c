"""Random features whose inner products approximate a kernel."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import number, require_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Traits, model, static
from jaxclass.core.views import Affine, as_array, as_view, multiply
from jaxclass.functional.kernels import Kernel, rbf, resolve


class Waves(NamedTuple):
    origin: Float[Array, " d"]
    frequencies: Float[Array, "d features"]
    phases: Float[Array, " features"]


@model
class Fourier:
    features: int = static(1000)
    gamma: ArrayLike | None = None

    traits = Traits(padded_rows=True)

    def fit(self, data: Data, key: Array) -> tuple[Waves, Info]:
        X = as_view(data.X)
        for_frequency, for_phase = jax.random.split(key)
        gamma = Kernel(rbf).gamma(self.gamma, X, data.weight)
        frequencies = jnp.sqrt(2 * gamma) * jax.random.normal(
            for_frequency, (X.shape[1], self.features), X.dtype
        )
        phases = jax.random.uniform(for_phase, (self.features,), X.dtype, 0, 2 * jnp.pi)
        return Waves(X.shift, frequencies, phases), Info()

    def apply(self, params: Waves, X: Matrix) -> Float[Array, "n features"]:
        angles = (as_view(X) - params.origin) @ params.frequencies + params.phases
        return (2 / self.features) ** 0.5 * jnp.cos(angles)


class Landmarks(NamedTuple):
    rows: Affine
    whitener: Float[Array, "landmarks landmarks"]
    gamma: Float[Array, ""]


@model
class Nystroem:
    kernel: Kernel = static()
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    landmarks: int = static(300)
    gamma: ArrayLike | None = None

    traits = Traits(random=True)

    def fit(self, data: Data, key: Array) -> tuple[Landmarks, Info]:
        X = as_view(data.X)
        gamma = self.kernel.gamma(self.gamma, X, data.weight)
        luck = jnp.log(data.weight / data.weight.max()) + jax.random.gumbel(key, (len(X),), X.dtype)
        luck, drawn = jax.lax.top_k(luck, min(self.landmarks, len(X)))
        # With too few training rows, the first is repeated, which adds nothing.
        drawn = jnp.where(luck > -jnp.inf, drawn, drawn[0])
        rows = Affine(as_array(X.base[drawn]), X.scale, X.shift)
        about = self.kernel.about(rows, rows)
        values, vectors = jnp.linalg.eigh(
            self.kernel(as_array(about), about, self.kernel.settings(self.settings, gamma))
        )
        floor = 10 * jnp.finfo(X.dtype).eps * values[-1]
        # Directions at the level of rounding fade out, not blow up.
        root = jnp.sqrt(jnp.maximum(values, 0)) / (jnp.abs(values) + floor)
        imprecise = self.kernel.is_imprecise(self.kernel.about(X, X), data.weight, gamma)
        info = Info(converged=~imprecise, imprecise=imprecise)
        return Landmarks(rows, multiply(vectors * root, vectors.T), gamma), info

    def apply(self, params: Landmarks, X: Matrix) -> Float[Array, "n landmarks"]:
        X, rows = (self.kernel.about(as_view(part), params.rows) for part in (X, params.rows))
        settings = self.kernel.settings(self.settings, params.gamma)
        rows = as_array(rows)
        return multiply(self.kernel.finite(rows, X, settings).T, params.whitener)


def fourier(features: int = 1000, gamma: ArrayLike | None = None) -> Fourier:
    """x -> sqrt(2 / features) cos(W x + phases), whose inner products approach the RBF kernel's.

    W is normal with variance 2 gamma. `gamma` has the default of `kernel_svm`.

    >>> import jaxclass as jc
    >>> model = jc.chain(jc.fourier(200), jc.logistic())
    >>> jc.fit(model, [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]).predict([[0.9, 0.1]]).tolist()
    [1]
    """
    require_count("features", features, 1)
    return Fourier(int(features), number("gamma", gamma, positive=True, optional=True))


def nystroem(
    landmarks: int = 300, gamma: ArrayLike | None = None, kernel: Any = "rbf", **settings: Any
) -> Nystroem:
    """x -> k(x, L) k(L, L)^(-1/2), for landmarks L drawn from the training rows by weight.

    `gamma`, `kernel` and `settings` are as for `kernel_svm`.

    >>> import jaxclass as jc
    >>> model = jc.chain(jc.nystroem(4), jc.logistic())
    >>> jc.fit(model, [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]).predict([[0.9, 0.1]]).tolist()
    [1]
    """
    require_count("landmarks", landmarks, 1)
    return Nystroem(
        *resolve(kernel, gamma, settings),
        int(landmarks),
        number("gamma", gamma, positive=True, optional=True),
    )
