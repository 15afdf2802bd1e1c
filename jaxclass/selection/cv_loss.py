"""Cross-validation as one pure, differentiable function."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxclass.core.data import Data
from jaxclass.core.fitting import fit_fold
from jaxclass.core.folds import Folds, with_time_of
from jaxclass.core.model import Info, Model, require_model
from jaxclass.core.user_code import as_it_is_now
from jaxclass.functional.metrics import log_loss


def cv_loss(model: Model, data: Data, folds: Folds, seed: ArrayLike = 0, *, with_info: bool = False) -> Any:
    """The mean over folds of the held-out log-loss, or NaN if a fit failed.

    `jit`, `vmap` and `grad` apply; linear models are differentiated through their optimum. All folds run
    at once, so memory grows as folds x rows. With `with_info`, it returns `(loss, Info of each fold)`.

    >>> import jax, numpy as np, jaxclass as jc
    >>> data = jc.data(np.linspace(-1, 1, 12)[:, None], np.arange(12) // 6)
    >>> folds = jc.kfold(data, 3)
    >>> bool(jax.grad(lambda l2: jc.cv_loss(jc.logistic(l2=l2), data, folds))(0.1) > 0)
    True
    """
    require_model(model, "cv_loss()")
    if not isinstance(data, Data) or not isinstance(folds, Folds):
        raise TypeError("cv_loss needs Data and Folds: cv_loss(model, jc.data(X, y), jc.kfold(data, 5))")
    if folds.ids.shape[1] != len(data.y):
        raise ValueError(f"the folds are for {folds.ids.shape[1]} rows, but the data has {len(data.y)}")
    with as_it_is_now(model):
        loss, info = _cv_loss(model, with_time_of(folds, data), folds, jnp.asarray(seed, jnp.uint32))
    return (loss, info) if with_info else loss


@jax.jit
def _cv_loss(model: Model, data: Data, folds: Folds, seed: Array) -> tuple[Array, Info]:
    def one_fold(fold: Array) -> tuple[Array, Info]:
        fitted = fit_fold(model, data, folds, fold, jax.random.key(seed))
        loss = log_loss(fitted.scores(), data.y, data.user_weight * folds.held_out(fold))
        return loss * jnp.where(fitted.info.failed, jnp.nan, 1), fitted.info  # So its gradient is NaN too.

    losses, info = jax.vmap(one_fold)(jnp.arange(len(folds)))
    return losses.mean(), info
