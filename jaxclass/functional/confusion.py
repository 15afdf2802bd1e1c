"""Measures of a confusion matrix `[true, predicted]`.

With two classes each speaks of the second, and with more it is the mean over the classes. It is NaN where the
rows cannot give it. All are differentiable in the counts.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Confusion = Float[Array, "true predicted"]


class _Counts(NamedTuple):
    """Of each class against the rest."""

    true_positive: Float[Array, " classes"]
    false_positive: Float[Array, " classes"]
    false_negative: Float[Array, " classes"]
    true_negative: Float[Array, " classes"]

    @property
    def positive(self) -> Float[Array, " classes"]:
        return self.true_positive + self.false_negative

    @property
    def negative(self) -> Float[Array, " classes"]:
        return self.true_negative + self.false_positive

    @property
    def predicted(self) -> Float[Array, " classes"]:
        return self.true_positive + self.false_positive


def _counts(matrix: Confusion) -> _Counts:
    """With no subtraction, which would lose a rare class beside a common one."""
    others = 1 - jnp.eye(len(matrix), dtype=matrix.dtype)
    shares = matrix / matrix.sum()
    wrong = shares * others
    not_predicted = jnp.matmul(shares, others, precision="highest")
    return _Counts(jnp.diag(shares), wrong.sum(0), wrong.sum(1), jnp.sum(not_predicted * others, 0))


def _share(part: Array, whole: Array) -> Array:
    return part / jnp.where(whole > 0, whole, 1)


def _over_classes(values: Float[Array, " classes"], defined: Bool[Array, " classes"]) -> Float[Array, ""]:
    counted = defined & jnp.array([False, True]) if len(values) == 2 else defined
    return jnp.where(counted.any(), _share(jnp.sum(values * counted), counted.sum()), jnp.nan)


def precision(matrix: Confusion) -> Float[Array, ""]:
    counts = _counts(matrix)
    return _over_classes(
        _share(counts.true_positive, counts.predicted), counts.positive + counts.predicted > 0
    )


def recall(matrix: Confusion) -> Float[Array, ""]:
    counts = _counts(matrix)
    return _over_classes(_share(counts.true_positive, counts.positive), counts.positive > 0)


def specificity(matrix: Confusion) -> Float[Array, ""]:
    counts = _counts(matrix)
    occurs = (counts.positive + counts.predicted > 0) | (len(matrix) == 2)
    return _over_classes(_share(counts.true_negative, counts.negative), occurs & (counts.negative > 0))


def mcc(matrix: Confusion) -> Float[Array, ""]:
    """The correlation of the true and the predicted indicators, of all classes together (Gorodkin 2004)."""
    counts = _counts(matrix)
    covariance = jnp.sum(
        counts.true_positive * counts.true_negative - counts.false_positive * counts.false_negative
    )
    of_truth = jnp.sum(counts.positive * counts.negative)
    of_predictions = jnp.sum(counts.predicted * (counts.true_negative + counts.false_negative))
    variances = of_truth * of_predictions
    return jnp.where(of_truth > 0, covariance / jnp.sqrt(jnp.where(variances > 0, variances, 1)), jnp.nan)
