"""A grid of L1 penalties, laid out from the data."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.chain import chain
from jaxclass.core.checks import number, require_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.model import Info, Model, Traits, model
from jaxclass.core.views import as_view, moments, multiply
from jaxclass.engine.grid import MAX_CANDIDATES, Candidate, Grid
from jaxclass.features.standardize import Standardize
from jaxclass.inputs.arrays import UserRows
from jaxclass.inputs.labels import UserColumn
from jaxclass.inputs.task import ALL_ROWS, read_task
from jaxclass.models.linear.logistic import logistic
from jaxclass.results.classifier import fit_classifier

_ROUNDING = 1e-5  # The share by which the first l1 is raised, so that float32 leaves no coefficient at 1e-8.


def largest_l1(data: Data) -> Float[Array, ""]:
    """The least l1 at which w = 0 is optimal: the largest slope of the log-loss in any coefficient there.

    The best intercepts make p the classes' shares, and the slope for class c is the mean of (p_c - y_c) x.
    """
    X = as_view(data.X)
    share = data.weight / data.weight.sum()
    y = jax.nn.one_hot(data.y, data.n_classes, axis=0)
    p = data.class_totals() / data.weight.sum()
    residual = share * (p[:, None] - y)
    mean, variance = moments(X, data.weight)
    # Residuals sum to 0 but for rounding, which a column's mean would magnify.
    centred = multiply(residual, X.base) - residual.sum(1, keepdims=True) * mean
    slope = jnp.where(variance > 0, centred * X.scale, 0)
    return jnp.abs(slope).max()


class NullFit(NamedTuple):
    class_totals: Float[Array, " classes"]
    largest_l1: Float[Array, ""]


@model
class InterceptOnly:
    """The top of the path. As a Model, it gets X encoded, filled in and scaled just as the candidates do."""

    traits = Traits(padded_rows=True, padded_columns=True)

    def fit(self, data: Data, key: Array) -> tuple[NullFit, Info]:
        return NullFit(data.class_totals(), largest_l1(data)), Info()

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
    """A grid of `logistic`, with `l1` log-spaced down from the least that makes every coefficient 0.

    Args:
        X, y, weights, class_weight: Those that `cross_validate` will be given.
        count: How many candidates.
        mix: The elastic net's share of L1, glmnet's alpha: l1 = mix * lambda and l2 = (1 - mix) * lambda.
        lowest: The last `l1`, as a share of the first. By default 0.01 if there are fewer rows than
            features, and otherwise 1e-4, as in glmnet.
        standardize: Begin each candidate with `standardize()`, so that the penalty treats features alike
            whatever their units. It is fitted inside each fold, and coefficients are in the units of X.
        settings: Passed on to `logistic`.

    >>> import jaxclass as jc
    >>> path = jc.lasso_path([[0.0], [0.0], [7.0], [7.0]], [0, 0, 1, 1], count=3, lowest=0.01)
    >>> [round(each["l1"], 3) for each in path.settings]
    [0.5, 0.05, 0.005]
    """
    _require_options(count, mix, lowest, standardize, settings)
    null = chain(Standardize(), InterceptOnly()) if standardize else chain(InterceptOnly())
    task, resources = read_task([null], X, y, ALL_ROWS, weights=weights, class_weight=class_weight)
    fitted, _ = fit_classifier(null, task, resources)
    largest = float(np.max(fitted.params[-1].largest_l1))  # A matrix of labels has one for each target.
    if not largest > 0:
        raise ValueError(
            "no feature's mean differs between the classes, so every l1 makes all coefficients 0; "
            "check X and y, or try a model that is not linear"
        )
    if lowest is None:
        is_wide = np.count_nonzero(task.data.weight) < math.prod(task.features.shape)
        lowest = 0.01 if is_wide else 1e-4

    fixed = {"mix": float(mix), "standardize": standardize, **settings}
    values = (1 + _ROUNDING) * largest * np.geomspace(1, lowest, count)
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
