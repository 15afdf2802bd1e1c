"""From `devices=` and `shard=` to a Placement."""

import numbers
from collections.abc import Sequence
from typing import Any

import jax

from jaxclass.core.chain import Chain
from jaxclass.core.folds import require_count
from jaxclass.core.model import Model, all_models
from jaxclass.core.rows import Streamed
from jaxclass.core.targets import EachTarget
from jaxclass.core.views import is_sparse
from jaxclass.features.impute import Impute
from jaxclass.features.standardize import Standardize
from jaxclass.models.linear import Linear
from jaxclass.models.logistic import Logistic
from jaxclass.models.one_vs_rest import OneVsRest
from jaxclass.models.svm import Svm
from jaxclass.selection.placements import ByLanes, ByRows, Placement

# Any other would be right too, but XLA would gather all of X on every device for it.
_SUM_OVER_ROWS = Chain, EachTarget, Impute, Linear, Logistic, OneVsRest, Standardize, Svm


def placement(devices: Any, shard: Any, models: Sequence[Model]) -> Placement:
    if shard not in ("lanes", "rows"):
        raise ValueError(f'shard must be "lanes" or "rows", but is {shard!r}')
    if devices is None:
        if shard == "rows":
            raise ValueError('shard="rows" needs devices to divide them among, such as devices="all"')
        return Placement()
    if shard == "lanes":
        return ByLanes(_chosen(devices))
    for inner in (inner for model in models for inner in all_models(model)):
        if not isinstance(inner, _SUM_OVER_ROWS):
            raise ValueError(
                'shard="rows" is for logistic, linear and svm, after standardize or impute, but the model '
                f'has {type(inner).__name__}; use shard="lanes"'
            )
    return ByRows(_chosen(devices))


def _chosen(devices: Any) -> tuple[Any, ...]:
    known, local = jax.devices(), jax.local_devices()
    if isinstance(devices, numbers.Integral) and not isinstance(devices, bool):
        require_count("devices", devices, 1)
        if int(devices) > len(local):
            raise ValueError(f"devices is {devices}, but JAX finds {len(local)} on this host: {local}")
        return tuple(local[: int(devices)])
    chosen = known if isinstance(devices, str) and devices == "all" else devices
    chosen = [chosen] if isinstance(chosen, type(known[0])) else chosen
    if not isinstance(chosen, list | tuple) or not chosen or any(each not in known for each in chosen):
        raise ValueError(f'devices must be "all", a count, or a list from jax.devices(), but is {devices!r}')
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"devices names one twice: {devices!r}")
    if not set(chosen) <= set(local) and set(chosen) != set(known):
        raise ValueError('devices must be those of all hosts, "all", or of this host alone')
    return tuple(chosen)


def require_placeable(X: Any, where: Placement) -> None:
    if where.devices and isinstance(X, Streamed):
        raise ValueError("one host loop reads a memory-mapped X, so it cannot take devices; pass np.array(X)")
    if isinstance(where, ByRows) and is_sparse(X):
        raise ValueError('shard="rows" needs a dense X; for a sparse one, use shard="lanes"')
