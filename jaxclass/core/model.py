"""A Model is a frozen pytree of hyper-parameters with a pure `fit` and `apply`."""

import dataclasses
import inspect
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from jaxclass.core.data import Data
from jaxclass.core.folds import is_concrete
from jaxclass.core.user_code import following_users_code, is_users, watch

T = TypeVar("T")

_ROOM_OF_TRACER: dict[int, int] = {}  # By id, as tracers have no hash. An entry dies with its tracer.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Info:
    """What happened in one fit. Inside `jit` a failure is data, not an exception.

    Attributes:
        converged: The fit passed its test of convergence, on its own rows.
        failed: The fit is not finite, or otherwise useless. It is never chosen.
        separable: With no penalty, the training loss fell to nothing, so there is no unique optimum.
        iterations: Steps taken.
        objective: The training objective at the end, or NaN for a model that has none.
        gap: An SVM's duality gap, as a share of the objective: it is at most this far from the optimum.
        inseparable: No hyperplane separates the classes, so a hard margin failed.
        diverged: A network's loss blew up, so it failed.
        rejected: `tuned` could not score some of its candidates, so it chose among the rest.
        imprecise: The quick solver, or float32, could not prove the optimum. `jaxclass.fit` and
            `cross_validate` then fit again in float64.
    """

    converged: ArrayLike = True
    failed: ArrayLike = False
    separable: ArrayLike = False
    iterations: ArrayLike = 0
    objective: ArrayLike = float("nan")
    gap: ArrayLike = float("nan")
    inseparable: ArrayLike = False
    diverged: ArrayLike = False
    rejected: ArrayLike = False
    imprecise: ArrayLike = False


def summary(each: Info) -> Info:
    """One Info for the fits along the leading axis."""
    return Info(
        converged=jnp.all(each.converged, 0),
        failed=jnp.any(each.failed, 0),
        separable=jnp.any(each.separable, 0),
        iterations=jnp.max(each.iterations, 0),
        objective=jnp.sum(each.objective, 0),
        gap=jnp.max(each.gap, 0),
        inseparable=jnp.any(each.inseparable, 0),
        diverged=jnp.any(each.diverged, 0),
        rejected=jnp.any(each.rejected, 0),
        imprecise=jnp.any(each.imprecise, 0),
    )


class Tiling(NamedTuple):
    """What a model's optional `_tiling(data)` asks of its tiles."""

    lanes: int
    shared_bytes: int = 0  # Needed once for a tile however small, and allowed beyond the default budget.
    whole_fits: bool = False  # `lanes` counts fits, not stages; folds share no work, and join last.


class Model(Protocol):
    """What `cross_validate` needs. Write one with the `model` decorator."""

    def fit(self, data: Data, key: Array, /) -> tuple[Any, Info]: ...

    def apply(self, params: Any, X: Any, /) -> Any: ...


def static(default: Any = dataclasses.MISSING) -> Any:
    """Mark a field that changes shapes or control flow. Each of its values compiles once."""
    return dataclasses.field(default=default, metadata={"role": "static"})


def path(default: Any = dataclasses.MISSING) -> Any:
    """Mark a traced field that acts as a penalty: the larger, the simpler the model.

    Its values are visited from large to small, and ties go to the larger. If `fit` takes a keyword
    `start`, it receives a guess at its parameters, made from the same fold's earlier fits.
    """
    return dataclasses.field(default=default, metadata={"role": "path"})


def stages(default: Any = dataclasses.MISSING) -> Any:
    """Mark a traced count of levels or rounds: the smaller, the simpler the model.

    `fit` runs to `most(self, name)`, which is static, and only records the count for `apply` to stop at.
    So one fit serves all the lanes that differ in it alone.
    """
    return dataclasses.field(default=default, metadata={"role": "stages"})


def most(instance: Any, name: str) -> int:
    """The largest value that a `stages` field has had on the host. A fit has room for that many."""
    room = _room(instance, name)
    if room > 0:
        return room
    field = f"{type(instance).__name__}.{name}"
    value = getattr(instance, name)
    if is_concrete(value):
        raise ValueError(f"{field} must be a whole number, above 0, but is {value!r}")
    raise TypeError(
        f"{field} sets shapes, but is a traced value whose largest is not known; keep the model's own "
        f"{name} as it is, or give a Python number, such as a field declared with `= jc.static(...)`"
    )


def _room(instance: Any, name: str) -> int:
    """`most`, or 0 if that is not known, as for the placeholders that JAX puts in pytrees."""
    value = getattr(instance, name)
    rebuilt_with = dict(vars(instance).get("_most", ()))
    known = rebuilt_with.get(name, _ROOM_OF_TRACER.get(id(value), 0))
    if not isinstance(value, int | float | np.number | np.ndarray | Array) or not is_concrete(value):
        return known
    counts = np.asarray(value)
    whole = counts.dtype.kind in "iuf" and np.isfinite(counts).all() and not np.any(counts % 1)
    return max(known, int(counts.max())) if whole else known


def _remember_room(count: Any, room: int) -> None:
    """Tie the room to a traced count itself, so that it follows the count into a model made anew."""
    if isinstance(count, Tracer) and room > 0 and id(count) not in _ROOM_OF_TRACER:
        _ROOM_OF_TRACER[id(count)] = room
        weakref.finalize(count, _ROOM_OF_TRACER.pop, id(count), None)


def _marked(tree: Any, role: str) -> list[str]:
    fields = dataclasses.fields(tree) if dataclasses.is_dataclass(tree) else ()
    return [field.name for field in fields if field.metadata.get("role") == role]


def cannot_be_traced(value: Any) -> bool:
    """Whether a hyper-parameter is static by nature: a string, a flag or a function."""
    if isinstance(value, tuple):
        return any(map(cannot_be_traced, value))
    return isinstance(value, str | bool) or (callable(value) and jax.tree_util.all_leaves([value]))


def call_traced(function: Callable[..., Any], /, *args: Any, **settings: Any) -> Any:
    """Call a user's function on traced values, and say so if it is not written for them."""
    try:
        result = function(*args, **settings)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as problem:
        raise TypeError(
            f"{getattr(function, '__name__', 'the function')} must be written with jax.numpy, as it is "
            "compiled: not with NumPy or math, and with jnp.where and jnp.maximum for Python's if and max"
        ) from problem
    if is_users(function):
        watch(function, function, *args, **settings)
    return result


def _static_names(instance: Any) -> tuple[str, ...]:
    # JAX rebuilds pytrees around placeholder leaves, so a rebuilt model remembers instead of looking.
    if "_static_names" in vars(instance):
        return instance._static_names
    return tuple(
        field.name
        for field in dataclasses.fields(instance)
        if field.metadata.get("role") == "static" or cannot_be_traced(getattr(instance, field.name))
    )


@dataclass_transform(frozen_default=True)
def model(cls: type[T]) -> type[T]:
    """Make a class with `fit` and `apply` into a frozen dataclass that is a pytree.

    Numeric fields are traced, so a grid over them is vmapped. Strings, flags, functions and fields
    marked with `static` are part of the structure.

    >>> import jax, jaxclass as jc
    >>> @jc.model
    ... class Prior:
    ...     smoothing: float = 1.0
    ...     def fit(self, data, key):
    ...         return jax.numpy.log(data.class_totals() + self.smoothing), jc.Info()
    ...     def apply(self, params, X):
    ...         return jax.numpy.tile(params, (X.shape[0], 1))
    >>> jax.tree.leaves(Prior(smoothing=0.5))
    [0.5]
    """
    for method in ("fit", "apply"):
        if not callable(getattr(cls, method, None)):
            raise TypeError(f"{cls.__name__} has no `{method}` method; a Model needs `fit` and `apply`")
        setattr(cls, method, following_users_code(getattr(cls, method)))
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    names, counts = [field.name for field in dataclasses.fields(frozen)], _marked(frozen, "stages")

    def flatten(instance: Any) -> tuple[list[tuple[Any, Any]], tuple[tuple[str, Any], ...]]:
        fixed = _static_names(instance)
        children = [(jax.tree_util.GetAttrKey(n), getattr(instance, n)) for n in names if n not in fixed]
        limits = [("_most", tuple((name, _room(instance, name)) for name in counts))] if counts else []
        return children, (*((name, getattr(instance, name)) for name in fixed), *limits)

    def unflatten(fixed: tuple[tuple[str, Any], ...], children: Any) -> Any:
        values = dict(fixed)
        instance = object.__new__(frozen)
        traced = zip([name for name in names if name not in values], children, strict=True)
        vars(instance).update(traced, _static_names=tuple(name for name in names if name in values), **values)
        for name, room in values.get("_most", ()):
            _remember_room(getattr(instance, name), room)
        return instance

    jax.tree_util.register_pytree_with_keys(frozen, flatten, unflatten)
    return frozen


def is_model(value: Any) -> bool:
    """Whether `value` is a pytree with `fit` and `apply`."""
    has_methods = all(callable(getattr(value, name, None)) for name in ("fit", "apply"))
    return has_methods and not jax.tree_util.all_leaves([value])


def inner_models(tree: Any) -> list[Any]:
    """The Models that `tree` holds directly."""
    nodes = jax.tree.leaves(tree, lambda node: node is not tree and is_model(node))
    return [node for node in nodes if is_model(node)]


def all_models(tree: Any) -> list[Any]:
    """`tree` and every Model inside it, outermost first."""
    return [tree, *(model for inner in inner_models(tree) for model in all_models(inner))]


def require_model(value: Any, where: str) -> None:
    """Refuse anything but a Model, saying how to make one."""
    if is_model(value):
        return
    if isinstance(value, Callable):
        name = getattr(value, "__name__", "function")
        raise TypeError(f"{where} needs a Model, but got `{name}` itself; call it: {name}()")
    raise TypeError(
        f"{where} needs a Model, but got {type(value).__name__}; "
        "use one such as jc.logistic(), or decorate your class with @jc.model"
    )


def leaf_roles(tree: Any, staged: bool = False) -> list[str | None]:
    """For each leaf of a model: "path", "stages", "inner stages" (within other stages) or None."""
    if tree is None:
        return []
    if jax.tree_util.all_leaves([tree]):
        return [None]
    counts = _marked(tree, "stages")
    own = dict.fromkeys(_marked(tree, "path"), "path")
    own |= dict.fromkeys(counts, "inner stages" if staged else "stages")
    children, _ = jax.tree_util.tree_flatten_with_path(tree, is_leaf=lambda node: node is not tree)
    return [
        own.get(getattr(key, "name", ""), role)
        for (key,), child in children
        for role in leaf_roles(child, staged or bool(counts))
    ]


def takes_missing(tree: Any) -> bool:
    """Whether X may hold NaN. A wrapper that does not say leaves it to the first model that sees X."""
    inner = inner_models(tree)
    return getattr(tree, "takes_missing", bool(inner) and takes_missing(inner[0]))


def draws_batches(model: Model) -> bool:
    """Whether it only takes rows of X and casts them itself, so that X may stay uint8, or on disk."""
    return getattr(model, "draws_batches", False)


def takes_start(model: Model) -> bool:
    """Whether `fit` accepts a guess at its parameters."""
    return "start" in inspect.signature(model.fit).parameters


def can_warm_start(tree: Any) -> bool:
    """Whether some model in `tree` that wraps no other takes a start."""
    inner = inner_models(tree)
    return takes_start(tree) and (not inner or any(map(can_warm_start, inner)))


def fit_from(model: Any, data: Data, key: Array, start: Any) -> tuple[Any, Info]:
    """Fit, from `start` if there is one and the model can use it."""
    if start is not None and takes_start(model):
        return model.fit(data, key, start=start)
    return model.fit(data, key)
