"""Settings that have a value for each feature, given in order or by name: `factors` and `groups`."""

import dataclasses
import numbers
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxclass.core.checks import is_concrete, listed

Places = tuple[int, ...]  # The positions of the features that a name stands for.
PerFeature: TypeAlias = (
    Any  # A sequence, or a dict or Series by position or name. In a model: array, or ByName.
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ByName:
    """Values for some features. Until it is `placed` among the names of X, its keys must be positions."""

    setting: str = dataclasses.field(metadata={"static": True}, repr=False)
    keys: tuple[Hashable, ...] = dataclasses.field(metadata={"static": True})
    values: Any
    places: tuple[Places, ...] | None = dataclasses.field(default=None, metadata={"static": True}, repr=False)

    def placed(self, known: Mapping[Hashable, Places]) -> "ByName":
        if unknown := [repr(key) for key in self.keys if key not in known]:
            raise ValueError(
                f"{self.setting} names {listed(unknown)}, which X does not have as features; "
                f"it has {listed(map(repr, known))}"
            )
        return dataclasses.replace(self, places=tuple(known[key] for key in self.keys))

    def sources(self, d: int) -> Int[np.ndarray, " d"]:
        """Each feature's place in `values`. The features that have none are numbered on from their end."""
        places = self._positions(d) if self.places is None else self.places
        sources = np.full(d, -1)
        # A single indicator's own name overrules that of its column.
        for source in sorted(range(len(places)), key=lambda source: -len(places[source])):
            sources[list(places[source])] = source
        unnamed = sources < 0
        sources[unnamed] = len(places) + np.arange(unnamed.sum())
        return sources

    def _positions(self, d: int) -> list[Places]:
        if names := [repr(key) for key in self.keys if not isinstance(key, int)]:
            raise ValueError(
                f"{self.setting} names {listed(names)}, but the features that this model gets have no names. "
                "Names hold in jc.fit and the studies, after maps that keep each column, as standardize "
                "does; elsewhere, give positions"
            )
        if outside := [repr(key) for key in self.keys if key not in range(d)]:
            raise ValueError(
                f"{self.setting} has the positions {listed(outside)}, but there are {d} features"
            )
        return [(position,) for position in self.keys if isinstance(position, int)]


def read_factors(factors: PerFeature) -> PerFeature:
    keys, values = _keys_and_values("factors", factors)
    if not is_concrete(values):
        return _keyed("factors", keys, jnp.asarray(values))
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.ndim != 1:
        raise ValueError(f"factors must hold one number for each feature, but is {factors!r:.200}")
    wrong = np.flatnonzero(~(array >= 0))
    if len(wrong):
        feature = int(wrong[0]) if keys is None else keys[wrong[0]]
        raise ValueError(f"factors must be 0 or more, but that of feature {feature!r} is {array[wrong[0]]}")
    overflows = array > np.finfo(np.float32).max
    return _keyed("factors", keys, np.where(overflows, np.inf, array.astype(float)))


def read_groups(groups: PerFeature) -> PerFeature:
    """With the groups numbered in the order of their first features."""
    keys, values = _keys_and_values("groups", groups)
    labels = values.tolist() if hasattr(values, "tolist") else values
    numbered: dict[object, int] = {}
    for feature, label in zip(keys or range(len(labels)), labels, strict=True):
        if not isinstance(label, str | numbers.Real) or label != label:
            raise ValueError(
                f"groups must give each feature's group, as a number or a text, but has {label!r} "
                f"for feature {feature!r}"
            )
        numbered.setdefault(label, len(numbered))
    return _keyed("groups", keys, np.array([numbered[label] for label in labels], np.int32))


def _keys_and_values(setting: str, given: PerFeature) -> tuple[tuple[Hashable, ...] | None, Any]:
    if not hasattr(given, "items"):
        if not isinstance(given, list | tuple | range) and np.ndim(given) == 0:
            raise ValueError(
                f"{setting} must have a value for each feature, but is {given!r}. jc.grid takes a list, "
                f"an array or a Series as an axis, so write {setting}=[{setting}] there"
            )
        return None, given
    keys = tuple(key.item() if isinstance(key, np.generic) else key for key, _ in given.items())
    if len(set(keys)) < len(keys):
        repeated = next(key for key in keys if keys.count(key) > 1)
        raise ValueError(f"{setting} names {repeated!r} more than once")
    return keys, [value for _, value in given.items()]


def _keyed(setting: str, keys: tuple[Hashable, ...] | None, values: Any) -> PerFeature:
    return values if keys is None else ByName(setting, keys, values)


def factor_of_each(factors: PerFeature, d: int) -> Float[Array, " d"]:
    """1 for a feature that is not named."""
    if not isinstance(factors, ByName):
        return _in_order("factors", factors, d)
    return jnp.append(factors.values, jnp.ones(d))[factors.sources(d)]


def group_of_each(groups: PerFeature, d: int) -> tuple[Int[Array, " d"], int]:
    """Their numbers, and a bound on those. A feature that is not named is a group by itself."""
    if not isinstance(groups, ByName):
        return _in_order("groups", groups, d), d
    sources = groups.sources(d)
    count = max(int(sources.max()) + 1, len(groups.keys))
    return jnp.append(groups.values, jnp.arange(len(groups.keys), count))[sources], count


def _in_order(setting: str, values: Any, d: int) -> Array:
    values = jnp.asarray(values)
    if values.shape != (d,):
        raise ValueError(
            f"{setting} has {values.size} values, but the model gets {d} features. A DataFrame's category "
            "is a feature for each of its values; a dict names the columns instead"
        )
    return values
