"""Rules on a weighted sum of columns."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxclass.models.trees.bins import distinct_values
from jaxclass.models.trees.cuts import Level, best_cuts, tally
from jaxclass.models.trees.nodes import project
from jaxclass.models.trees.rules import Rules, Search, between
from jaxclass.models.trees.targets import WEIGHT_ROUNDING, beats, first_best

_RIDGE = 1e-2  # Added to the columns' correlations.
_MEANS_ROUNDING = 1e-12  # A column whose spread is a smaller share of its mean is constant.


def oblique_where_better(
    search: Search, axis: Rules, order: Int[Array, "nodes columns"], gains: Float[Array, "nodes columns"]
) -> Rules:
    """Regress, on the best single columns, the share of a row's class that the `axis` rule sends right.

    For two classes this is Fisher's discriminant.
    """
    table, level, _ = search
    nodes = jnp.arange(level.width)

    def next_best(gains: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        place = first_best(gains, level.noise)
        return gains.at[nodes, place].set(-jnp.inf), (order[nodes, place], gains.max(1) > -jnp.inf)

    of_numbers = jnp.where(table.is_set[order], -jnp.inf, gains)
    _, (column, usable) = jax.lax.scan(next_best, of_numbers, length=axis.column.shape[1])
    column = jnp.where(usable, column, 0).T
    x = jnp.where(usable.T[level.node], table.values(column[level.node]), 0)
    sent_right = 1 - axis.cuts.left / jnp.maximum(level.total, 1)
    wanted = sent_right[level.node[:, None], level.target.channel]
    coefficient, credit = _regression(_covariance(level, jnp.concatenate([x, wanted], axis=1)))
    coefficient = coefficient.astype(x.dtype)

    value = project(coefficient[level.node], x)
    distinct, code = distinct_values(value, jnp.nan)
    cells = tally(level, jnp.where(jnp.isnan(value), len(value), code), len(distinct))
    cuts = best_cuts(level, cells, len(value))
    threshold, nudge = between(distinct[cells.code[cuts.low]], distinct[cells.code[cuts.high]])
    oblique = Rules(
        cuts, column, coefficient, credit.astype(x.dtype), threshold, nudge, jnp.zeros_like(axis.listed)
    )

    is_better = usable[1] & beats(cuts.gain, axis.cuts.gain, level.noise)
    return jax.tree.map(lambda one, other: jnp.where(is_better, one.T, other.T).T, oblique, axis)


def _covariance(level: Level, x: Float[Array, "n terms"]) -> Float[Array, "nodes terms terms"]:
    """In each node, over its rows that miss no term."""
    target = level.target
    is_whole = ~jnp.isnan(x).any(1)
    x = jnp.where(is_whole[:, None], x, 0)
    weight = is_whole * target.amount[:, 0] * target.unit[target.channel[:, 0]]
    size = jax.ops.segment_sum(weight, level.node, level.width)
    share = weight / jnp.where(size > 0, size, 1)[level.node]
    mean = jax.ops.segment_sum(share[:, None] * x, level.node, level.width)
    x = x - mean[level.node]
    covariance = jax.ops.segment_sum((share[:, None] * x)[..., None] * x[:, None], level.node, level.width)
    varies = jnp.sqrt(jnp.diagonal(covariance, axis1=1, axis2=2)) > _MEANS_ROUNDING * jnp.abs(mean)
    return covariance * varies[:, None] * varies[..., None]


def _regression(covariance: Float[Array, "nodes terms+1 terms+1"]) -> tuple[Array, Array]:
    """Of the last on the others: coefficients that give the variance 1, or else zeros, and their credit."""
    variance = jnp.diagonal(covariance, axis1=1, axis2=2)
    unit = jnp.where(variance[:, :-1] > 0, 1 / jnp.sqrt(variance[:, :-1]), 0)
    correlation = covariance[:, :-1, :-1] * unit[:, None] * unit[..., None]
    ridged = correlation + _RIDGE * jnp.eye(unit.shape[1], dtype=unit.dtype)
    direction = _solve(ridged, covariance[:, :-1, -1] * unit)
    explained = jnp.sum(direction[:, None] * correlation * direction[..., None], (1, 2))[:, None]
    coefficient = direction * unit / jnp.sqrt(explained)
    credit = jnp.abs(direction) / jnp.abs(direction).sum(1, keepdims=True)
    return jnp.where(explained > WEIGHT_ROUNDING**2 * variance[:, -1:], coefficient, 0), credit


def _solve(matrix: Float[Array, "nodes terms terms"], vector: Float[Array, "nodes terms"]) -> Array:
    """By Gauss-Jordan elimination, as a TPU has no factorization in float64. It is positive definite."""

    def eliminate(pivot: Array, rows: Array) -> Array:
        own = rows[:, pivot] / rows[:, pivot, pivot, None]
        return (rows - rows[:, :, pivot, None] * own[:, None]).at[:, pivot].set(own)

    augmented = jnp.concatenate([matrix, vector[..., None]], axis=2)
    return jax.lax.fori_loop(0, vector.shape[1], eliminate, augmented)[..., -1]
