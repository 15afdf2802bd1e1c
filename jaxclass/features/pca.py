"""Project onto the directions in which the training rows vary most."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.checks import require_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, model, static
from jaxclass.core.params import LinearForm
from jaxclass.core.views import Affine, as_view, is_sparse, moments, multiply, sum_over_blocks

_MAX_COVARIANCE_WIDTH = 1024  # Each fold holds its own covariance, of 4 MB at this width.
_MAX_ITERATIONS = 500


class Components(NamedTuple):
    origin: Float[Array, " d"]  # With `offset`, the mean, kept in two parts as by `standardize`.
    offset: Float[Array, " d"]
    directions: Float[Array, "d k"]
    variances: Float[Array, " k"]

    def linear_form_before(self, form: LinearForm) -> LinearForm:
        mean = np.asarray(self.origin, float) + self.offset
        return LinearForm(self.directions @ form.w, form.b + form.origin @ form.w, mean)


@model
class Pca:
    k: int = static(2)

    def fit(self, data: Data, key: Array) -> tuple[Components, Info]:
        X = as_view(data.X)
        if min(X.shape) < self.k:
            raise ValueError(f"pca(k={self.k}) needs {self.k} rows and features, but X has shape {X.shape}")
        share = (data.weight / data.weight.sum()).astype(X.dtype)
        mean, variance = moments(X, data.weight)
        centred = Affine(X.base, X.scale, -mean * X.scale)
        if is_sparse(X) or X.shape[1] > _MAX_COVARIANCE_WIDTH:
            variances, directions, info = _iterate(centred, share, self.k)
        else:

            def scatter(rows: Array, share: Array) -> Array:
                rows = (rows - mean) * X.scale
                return multiply(rows.T * share, rows)

            variances, directions = _leading(sum_over_blocks(X.base, share, scatter, 2048), self.k)
            info = Info()
        # A direction with no variance is arbitrary, so it is dropped. The rest get a definite sign.
        eps = jnp.finfo(X.dtype).eps
        columns = variance * X.scale**2
        real = variances > 100 * eps * multiply(columns, directions**2)
        # Rounding moves every eigenvalue by about eps times the largest, so a smaller one lacks three digits.
        resolved = 1e3 * eps * variances[0]
        at_stake = jnp.where(real, variances, jnp.min(columns, where=columns > 0, initial=jnp.inf))
        converged = info.converged & jnp.all(at_stake >= resolved)
        info = dataclasses.replace(info, converged=converged, imprecise=variances[-1] < resolved)
        sign = jnp.sign(directions[jnp.abs(directions).argmax(0), jnp.arange(self.k)])
        return Components(X.shift, mean * X.scale, directions * sign * real, variances * real), info

    def apply(self, params: Components, X: Matrix) -> Float[Array, "n k"]:
        return (as_view(X) - params.origin - params.offset) @ params.directions


def _leading(covariance: Array, k: int) -> tuple[Array, Array]:
    variances, directions = jnp.linalg.eigh(covariance)
    return variances[::-1][:k], directions[:, ::-1][:, :k]


class _Subspace(NamedTuple):
    image: Float[Array, "d size"]  # The covariance times the last basis.
    variances: Float[Array, " k"]
    directions: Float[Array, "d k"]
    close: Array
    iterations: Array


def _iterate(X: Affine, share: Array, k: int) -> tuple[Array, Array, Info]:
    """Subspace iteration, with spare directions to speed it. It only multiplies by X."""
    size = min(2 * k + 10, X.shape[1])
    eps = jnp.finfo(X.dtype).eps

    def improve(state: _Subspace) -> _Subspace:
        basis, _ = jnp.linalg.qr(state.image)
        image = ((share[:, None] * (X @ basis)).T @ X).T
        variances, turn = _leading(multiply(basis.T, image), size)
        directions = multiply(basis, turn[:, :k])
        image = multiply(image, turn)
        miss = jnp.linalg.norm(image[:, :k] - directions * variances[:k], axis=0)
        close = jnp.all(miss <= eps ** (2 / 3) * variances[:k] + 20 * eps * variances[0])
        return _Subspace(image, variances[:k], directions, close, state.iterations + 1)

    def unfinished(state: _Subspace) -> Array:
        return ~state.close & (state.iterations < _MAX_ITERATIONS) & jnp.isfinite(state.variances).all()

    guess = jax.random.normal(jax.random.key(0), (X.shape[1], size), X.dtype)
    start = _Subspace(guess, jnp.zeros(k, X.dtype), guess[:, :k], jnp.array(False), jnp.int32(0))
    end = jax.lax.while_loop(unfinished, improve, start)
    return end.variances, end.directions, Info(converged=end.close, iterations=end.iterations)


def pca(k: int = 2) -> Pca:
    """x -> its coordinates, about the mean, along the k leading principal components of the training rows.

    >>> import jax, jaxclass as jc
    >>> params, _ = jc.pca(1).fit(jc.data([[0, 0], [3, 4], [6, 8]], [0, 1, 1]), jax.random.key(0))
    >>> [round(float(value), 3) for value in params.directions[:, 0]]
    [0.6, 0.8]
    """
    require_count("k", k, 1)
    return Pca(int(k))
