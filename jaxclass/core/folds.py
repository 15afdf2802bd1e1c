"""Folds as O(n) ids, and the stratified and grouped ways to deal them."""

import dataclasses
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int

from jaxclass.core.checks import is_concrete, require_count, require_seed
from jaxclass.core.data import Data, Timeline
from jaxclass.core.group_balance import balanced_on_host, balanced_under_jit

ALWAYS_TRAINS = -1
UNUSED = -2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Folds:
    """Which rows each fold holds out. `len(folds)` counts the folds of all repeats.

    Attributes:
        ids: Layers that give, for each row, the number of the fold that holds it out. A row marked -1 always
            trains, and one marked -2 is left out of that layer. A repeat of `kfold` is one layer; a time
            fold has a layer to itself.
        repeat: For each fold, its layer of `ids`.
        time: The order of the rows, if every fold trains on its past. Inner folds then follow it too.
    """

    ids: Int[Array, "layers n"]
    repeat: Int[Array, " folds"]
    time: Timeline | None = None

    def __len__(self) -> int:
        return len(self.repeat)

    def _ids_beside(self, fold: ArrayLike) -> Int[Array, " n"]:
        return jnp.asarray(self.ids)[jnp.asarray(self.repeat)[fold]]

    def held_out(self, fold: ArrayLike) -> Bool[Array, " n"]:
        """The rows that score `fold`, which may be traced."""
        return self._ids_beside(fold) == fold

    def training(self, fold: ArrayLike) -> Bool[Array, " n"]:
        """The rows that train `fold`; multiply the row weights by it."""
        ids = self._ids_beside(fold)
        return (ids != fold) & (ids != UNUSED)

    def split(self, X: Any = None, y: Any = None, groups: Any = None) -> Iterator[tuple[Any, Any]]:
        """The numbers of each fold's training and held-out rows, as scikit-learn's `cv=` needs them."""
        ids = np.asarray(self.ids)
        rows = ids.shape[1] if X is None else (getattr(X, "shape", None) or [len(X)])[0]
        if rows != ids.shape[1]:
            raise ValueError(f"the folds are for {ids.shape[1]} rows, but X has {rows}")
        for fold, layer in enumerate(np.asarray(self.repeat)):
            held_out = ids[layer] == fold
            yield np.flatnonzero(~held_out & (ids[layer] != UNUSED)), np.flatnonzero(held_out)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """`len(folds)`, by scikit-learn's name."""
        return len(self)

    def with_all_rows(self) -> "Folds":
        """One more fold, which trains on every row."""
        ids = jnp.pad(self.ids, ((0, 1), (0, 0)), constant_values=ALWAYS_TRAINS)
        return Folds(ids, jnp.append(self.repeat, len(self.ids)), self.time)


def as_folds(ids: Sequence[np.ndarray], repeat: Sequence[int]) -> Folds:
    """From the host's layers, and each fold's layer."""
    arrays: Any = np.array(ids, np.int32), np.array(repeat, np.int32)
    return Folds(*arrays)


def repeat_numbers(xp: ModuleType, ids: Int[ArrayLike, "layers n"]) -> Any:
    """The repeat that each layer belongs to. A new one begins where a row is held out again."""
    layers = xp.asarray(ids) >= 0
    scored = xp.zeros_like(layers[0])
    begins = []
    for held_out in layers:
        again = (scored & held_out).any()
        scored = held_out | (scored & ~again)
        begins.append(again)
    return xp.cumsum(xp.stack(begins))


def with_time_of(folds: Folds, data: Data) -> Data:
    """`data` with the order of time that these folds follow, if they follow one."""
    return data if folds.time is None else data.replace(time=folds.time)


def forward_ids(xp: ModuleType, first: Any, last: Any, start: Any, length: Any, count: int, gap: Any) -> Any:
    """The `ids` of folds that hold out `count` stretches of time in turn, each `length` long, from `start`.

    `first` and `last` are the times of each row's group. It is held out in the stretch in which it begins,
    and trains the folds that begin more than `gap` after it has ended.
    """
    fold = xp.arange(count)[:, None]
    begin = start + fold * length
    held_out = (begin <= first) & (first < begin + length)
    others = xp.where(last < begin - gap, ALWAYS_TRAINS, UNUSED)
    return xp.where(held_out, fold, others).astype("int32")


def is_count(folds: object) -> bool:
    """Whether the user's `folds=` asks for `kfold`."""
    return np.isscalar(folds) and not isinstance(folds, str)


def kfold(data: Data, count: int = 5, seed: ArrayLike = 0, *, repeats: int = 1) -> Folds:
    """Shuffled folds with the classes spread evenly. Rows of one group stay together.

    With several labels a row, its rarest counts as its class. Rows of weight 0 are dealt last, so they do
    not move the others. It also works under `jit`.

    >>> import numpy as np, jaxclass as jc
    >>> data = jc.data(np.eye(6), [0, 0, 0, 1, 1, 1])
    >>> data.y[jc.kfold(data, 3).held_out(0)].tolist()
    [0, 1]
    """
    if not isinstance(data, Data):
        raise TypeError(f"kfold needs Data, but got {type(data).__name__}; make it with jc.data(X, y)")
    require_count("the number of folds", count, 2)
    require_count("repeats", repeats, 1)
    require_seed(seed)
    # NumPy gives the same ids as JAX, with nothing to compile.
    xp: Any = np if is_concrete((data.y, data.weight, data.group, seed)) else jnp
    live = xp.asarray(data.weight) > 0
    unit = xp.arange(len(live)) if data.group is None else xp.asarray(data.group)
    available = len(np.unique(unit[live])) if xp is np else count
    if available < count:
        noun = "rows" if data.group is None else "groups"
        raise ValueError(f"{count} folds need {count} {noun} of positive weight, but there are {available}")
    own_class, classes = row_classes(xp, xp.asarray(data.y), live, data.n_classes)
    if data.group is None:
        y = own_class
        size = xp.ones(len(y))
    else:
        y, size = _describe_groups(xp, unit, own_class, live, classes)
    dealt = live if data.group is None else size > 0
    mixed = (live & (y != own_class)).any()

    ids = []
    for repeat in range(repeats):
        salt = _scramble(_scramble(xp.asarray(seed, dtype="uint32").reshape(1)) + np.uint32(repeat))
        luck = _scramble(_scramble(unit.astype("uint32")) + salt)
        # Dealing large groups first evens out the folds; the noise lets the seed matter.
        rough_size = size.astype("float32") * (256 + (luck >> 24)).astype("float32")
        order = xp.lexsort((luck, -rough_size, y, ~dealt))
        rank = xp.cumsum(xp.diff(unit[order], prepend=unit[order][:1]) != 0)
        fold = rank[xp.argsort(order)] % count
        if xp is np and mixed:
            fold = balanced_on_host(unit, own_class, live, luck, count)
        elif xp is jnp and data.group is not None:
            balanced = balanced_under_jit(unit, own_class, live & mixed, luck, count, classes)
            fold = jnp.where(mixed, balanced, fold)
        ids.append(repeat * count + fold)
    return jax.device_put(
        Folds(xp.stack(ids).astype("int32"), xp.arange(repeats, dtype="int32").repeat(count))
    )


def seed_of(key: Array) -> Array:
    """A seed for the folds that a model deals inside its fit. For `jax.random.key(seed)`, it is that seed."""
    return jax.random.key_data(key).sum(dtype=jnp.uint32)


def row_classes(xp: ModuleType, y: Any, live: Any, n_classes: int) -> tuple[Any, int]:
    """The class by which each row is spread, and how many such classes there are."""
    return (y, n_classes) if y.ndim == 1 else (_rarest_target(xp, y > 0, live), y.shape[1] + 1)


def _rarest_target(xp: ModuleType, y: Any, live: Any) -> Any:
    """Each row's rarest label, by its rank in rarity. Rows with none come last."""
    ranked = y[:, xp.argsort((y & live[:, None]).sum(0), stable=True)]
    return xp.where(ranked.any(1), ranked.argmax(1), y.shape[1])


def _describe_groups(xp: ModuleType, group: Any, y: Any, live: Any, n_classes: int) -> tuple[Any, Any]:
    """For each row: the rarest class in its group, and the group's number of rows of positive weight."""
    frequency = ((y == xp.arange(n_classes)[:, None]) & live).sum(1)
    order = xp.lexsort((y, frequency[y], ~live, group))
    first, after = (xp.searchsorted(group[order], group, side=side) for side in ("left", "right"))
    live_before = xp.concatenate([xp.zeros(1, "int32"), xp.cumsum(live[order])])
    return y[order][first], live_before[after] - live_before[first]


def _scramble(x: Any) -> Any:
    """A one-to-one hash of 32-bit integers, by xor-shifts and odd multipliers."""
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        x = (x ^ (x >> 16)) * np.uint32(multiplier)
    return (x ^ (x >> 16)) + np.uint32(0x9E3779B9)
