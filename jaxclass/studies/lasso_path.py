"""A grid of L1 penalties, laid out from the data."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.chain import chain
from jaxclass.core.checks import number, require_count, warn
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Model, Traits, model
from jaxclass.core.views import as_view, moments, multiply
from jaxclass.engine.grid import MAX_CANDIDATES, Candidate, Grid
from jaxclass.features.standardize import Standardize
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.task import ALL_ROWS, read_task
from jaxclass.models.linear.hyperplanes import PROXIMAL_ITERATIONS, pose, treats_features_alike
from jaxclass.models.linear.logistic import Logistic, logistic
from jaxclass.models.linear.penalized import with_penalty
from jaxclass.models.linear.per_feature import PerFeature, factor_of_each
from jaxclass.results.classifier import fit_classifier
from jaxclass.solvers.duality import steepness

_ROUNDING = 1e-5  # The share by which the first l1 is raised, so that float32 leaves no coefficient at 1e-8.
_TOLERANCE = 1e-8  # Of the unpenalized features' fit, whose slopes are only as exact as its root.
_INEXACT = 1e-3  # In place of _ROUNDING with factors, as candidates fit unpenalized features less exactly.


def slopes(data: Data, p: Float[Array, "classes 1_or_n"]) -> Float[Array, "outputs d"]:
    """The log-loss's slope in each coefficient, the mean of (p_c - y_c) x, given the best intercepts."""
    X = as_view(data.X)
    share = data.weight / data.weight.sum()
    y = jax.nn.one_hot(data.y, data.n_classes, axis=0)
    residual = jnp.where(share > 0, share * (p - y), 0)
    residual = residual[1:] if data.n_classes == 2 else residual
    mean, variance = moments(X, data.weight)
    # Residuals sum to 0 but for rounding, which a column's mean would magnify.
    centred = multiply(residual, X.base) - residual.sum(1, keepdims=True) * mean
    return jnp.where(variance > 0, centred * X.scale, 0)


class NullFit(NamedTuple):
    class_totals: Float[Array, " classes"]
    largest_l1: Float[Array, ""]  # The least at which every penalized coefficient is 0.


@model
class NullModel:
    """The top of the path. As a Model, it gets X encoded, filled in and scaled just as the candidates do."""

    factors: PerFeature
    groups: PerFeature

    def traits(self) -> Traits:
        return Traits(padded_rows=True, padded_columns=treats_features_alike(self))

    def fit(self, data: Data, key: Array) -> tuple[NullFit, Info]:
        p, info = self._posteriors(data, key)
        size = jnp.abs(slopes(data, p))
        if not treats_features_alike(self):
            lasso = pose(Logistic(l2=0.0, l1=1.0), None, data, None).problem
            lasso = with_penalty(lasso, self, as_view(data.X).scale, slice(None))
            size = steepness(lasso, jnp.where((lasso.scale != 0) & (lasso.factors != 0), size, 0))
        return NullFit(data.class_totals(), size.max()), info

    def _posteriors(self, data: Data, key: Array) -> tuple[Float[Array, "classes 1_or_n"], Info]:
        """From the intercepts and the unpenalized features alone."""
        if self.factors is None:
            return data.class_totals()[:, None] / data.weight.sum(), Info()
        factors = factor_of_each(self.factors, as_view(data.X).shape[1])
        unpenalized = Logistic(
            l2=0.0,
            tolerance=_TOLERANCE,
            max_iterations=PROXIMAL_ITERATIONS,
            factors=jnp.where(factors == 0, 0, jnp.inf),
        )
        params, info = unpenalized.fit(data, key)
        return jax.nn.softmax(params.scores(data.X)).T, info

    def apply(self, params: NullFit, X: Matrix) -> Float[Array, "n classes"]:
        return jnp.tile(jnp.log(params.class_totals), (X.shape[0], 1))


def lasso_path(
    X: UserRows,
    y: UserColumn,
    count: int = 50,
    mix: float = 1.0,
    *,
    lowest: float | None = None,
    standardize: bool = True,
    weights: UserColumn = None,
    class_weight: Any = None,
    **settings: Any,
) -> Grid:
    """A grid of `logistic`, with `l1` log-spaced down from the least that zeroes all penalized coefficients.

    Args:
        X, y, weights, class_weight: Those that `cross_validate` will be given.
        count: How many candidates.
        mix: The elastic net's share of L1, glmnet's alpha: l1 = mix * lambda and l2 = (1 - mix) * lambda.
        lowest: The last `l1`, as a share of the first. By default 0.01 if there are fewer rows than
            features, and otherwise 1e-4, as in glmnet.
        standardize: Begin each candidate with `standardize()`, so that the penalty treats features alike
            whatever their units. It is fitted inside each fold, and coefficients are in the units of X.
        settings: Passed on to `logistic`, such as `factors` and `groups`.

    >>> import jaxclass as jc
    >>> path = jc.lasso_path([[0.0], [0.0], [7.0], [7.0]], [0, 0, 1, 1], count=3, lowest=0.01)
    >>> [round(each["l1"], 3) for each in path.settings]
    [0.5, 0.05, 0.005]
    """
    _require_options(count, mix, lowest, standardize, settings)
    lasso = logistic(l1=1.0, **settings)
    top = NullModel(lasso.factors, lasso.groups)
    null = chain(Standardize(), top) if standardize else chain(top)
    task, resources = read_task([null], X, y, ALL_ROWS, weights=weights, class_weight=class_weight)
    fitted, notes = fit_classifier(null, task, resources)
    if fitted.info.separable:
        raise ValueError("the unpenalized features alone separate the classes; give them factors above 0")
    if not fitted.info.converged:
        warn(notes)
    largest = float(np.max(fitted.params[-1].largest_l1))  # A matrix of labels has one for each target.
    if not largest > 0:
        raise ValueError(
            "no feature's mean differs between the classes, or none that does is penalized, so every l1 "
            "gives the same fit; check X and y, or try a model that is not linear"
        )
    if lowest is None:
        is_wide = np.count_nonzero(task.data.weight) < math.prod(task.features.shape)
        lowest = 0.01 if is_wide else 1e-4

    fixed = {"mix": float(mix), "standardize": standardize, **settings}
    margin = _ROUNDING if lasso.factors is None else _INEXACT
    values = (1 + margin) * largest * np.geomspace(1, lowest, count)
    candidates = []
    for step, l1 in enumerate(values.tolist()):
        is_at_limit = {"l1": step == 0, "mix": mix == 1}
        candidate = Candidate(
            model=_elastic_net(l1, **fixed),
            settings={"l1": l1, **fixed},
            name="lasso_path",
            fixed=frozenset(fixed),
            at_limit=frozenset(name for name, holds in is_at_limit.items() if holds),
        )
        candidates.append(candidate)
    return Grid(tuple(candidates))


def _elastic_net(l1: float, mix: float, standardize: bool, **settings: Any) -> Model:
    classifier = logistic(l1=l1, l2=l1 * (1 - mix) / mix, **settings)
    return chain(Standardize(), classifier) if standardize else classifier


def _require_options(
    count: int, mix: float, lowest: float | None, standardize: bool, settings: dict[str, Any]
) -> None:
    require_count("count", count, 1)
    if count > MAX_CANDIDATES:
        raise ValueError(f"a grid may have {MAX_CANDIDATES:,} candidates, but count is {count:,}")
    if np.ndim(mix):
        raise ValueError(f"mix must be one number, but is {mix!r}; to try several, add their paths with +")
    if not 0 < number("mix", mix) <= 1:
        raise ValueError(
            f"mix is the share of L1 in the penalty, above 0 and up to 1, but is {mix!r}; "
            "for L2 alone, use jc.grid(jc.logistic, l2=[...])"
        )
    if lowest is not None and not 0 < number("lowest", lowest) < 1:
        raise ValueError(f"lowest is a share of the largest l1, between 0 and 1, but is {lowest!r}")
    if not isinstance(standardize, bool):
        raise TypeError(f"standardize must be True or False, but is {standardize!r}")
    if "l1" in settings or "l2" in settings:
        raise TypeError("lasso_path() sets l1 and l2 itself; steer them with count, lowest and mix")
