"""A Model is a frozen pytree of hyper-parameters with a pure `fit` and `apply`, and Traits."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast, dataclass_transform

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxclass.core.data import Data, Matrix
from jaxclass.core.folds import Folds
from jaxclass.core.stages import as_field, as_stages, require_stages
from jaxclass.core.user_code import cannot_be_traced, following_users_code

T = TypeVar("T")

Params: TypeAlias = Any  # The pytree of arrays that a model's `fit` returns.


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


def summary_of(infos: Iterable[Info]) -> Info:
    """One Info for separate fits."""
    return summary(jax.tree.map(lambda *flags: jnp.array(flags), *infos))


class Model(Protocol):
    """What `cross_validate` needs. Write one with the `model` decorator."""

    def fit(self, data: Data, key: Array, /) -> tuple[Params, Info]: ...

    def apply(self, params: Params, X: Matrix, /) -> Any: ...


class Tiling(NamedTuple):
    """What a model wishes of its tiles. `max_lanes` and the memory at hand overrule it.

    Attributes:
        lanes: How many fits to run together, or 0 for the usual number. A tile has at least one for each
            fold, and takes a run of stages whole.
        shared_bytes: Memory that a path needs once, however few its lanes, as for a Gram matrix.
        whole_fits: Folds share no work, so a tile takes candidates first, and may have a single fit.
        walks_paths: A CPU kernel takes a tile's lanes down their paths itself. The tile gets no `start`, and
            all its paths have the one `shared_bytes`, which XLA does not count.
        fold_by_fold: Each fold makes a matrix of its own, so a tile takes the candidates of one fold.
    """

    lanes: int
    shared_bytes: int = 0
    whole_fits: bool = False
    walks_paths: bool = False
    fold_by_fold: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """All that a Model tells the engine beyond `fit` and `apply`, as its class attribute or method `traits`.

    Attributes:
        takes_missing: X may hold NaN.
        takes_start: `fit` takes `start=`, a guess at its parameters from earlier fits along a path.
        random: It draws rows or numbers, so a fold need not equal a fit on that fold's rows.
        counts_rows: A row of weight k is not k copies.
        tiling: A function of the Data that gives a `Tiling`, or None for the usual one.
        bulky: Its parameters are large beside the time that a fit takes. New rows are scored in few calls,
            and if a search's parameters would not all fit in memory, not even the winner's are kept.
        draws_batches: It only takes rows of X and casts them itself, so X may stay uint8, or on disk.
        seeds: The settings that change which batches it draws. Fits that differ in them share no tile.
        precomputed: Its first step learns nothing and is costly, so it is applied once for all fits.
        sums_over_rows: It reads X only in sums over the rows, so `shard="rows"` may divide them.
        padded_rows: More rows of weight 0 change nothing, so one program serves tables of about one length.
            Parameters that have an entry for each row need a method `with_rows(count)`.
        padded_columns: Nor do more columns of zeros, which a feature map passes on. Parameters that have
            an entry for each need `with_columns(count)`.
        rotation_invariant: Rotating the features leaves its scores as they are.
        reads_every_digit: It may use the last digits of a large value, as `time % 60` does.
        keeps_columns: Each feature that it gives stands for the same column of its input.
        has_margins: The predictions h = +1 and -1 are margins, which `plot_boundary` draws.
        elastic_net: Pairs of its L1 and L2 penalties, by which the sparser of two candidates is told.
        inner_folds: For each cross-validation inside its fit, the count of folds or the given Folds.
        only_applies: It fits and applies the models inside it, and never reads their parameters.
        each_label: Its parameters are those of this model, with a leading axis of classes or targets.
        anchor: A function of all the Data and a limit on coefficients. It gives a `start` for folds that
            lack only a few rows, or None.
        leave_one_out: A function of the Data that gives the parameters, the Info, and roughly each row's
            scores from a fit without it.
        with_categories: A function of how many neighbouring features each column of a DataFrame became:
            1 for a number, or else the indicators of its categories. It gives the model that knows so.
        cross_fitted: For a feature map that reads the labels: a function of its parameters, the Data and the
            key. It gives the features on which the next step trains, where no row has seen its own label.
        digest: A function that gives a hash of all that its static fields make it compute, or None. Though
            they hold the user's functions, its programs are then found on disk with no tracing.
    """

    takes_missing: bool = False
    takes_start: bool = False
    random: bool = False
    counts_rows: bool = False
    tiling: Callable[[Data], Tiling | None] | None = None
    bulky: bool = False
    draws_batches: bool = False
    seeds: tuple[ArrayLike, ...] = ()
    precomputed: bool = False
    sums_over_rows: bool = False
    padded_rows: bool = False
    padded_columns: bool = False
    rotation_invariant: bool = False
    reads_every_digit: bool = False
    keeps_columns: bool = False
    has_margins: bool = False
    elastic_net: tuple[tuple[ArrayLike, ArrayLike], ...] = ()
    inner_folds: tuple[int | Folds, ...] = ()
    only_applies: bool = False
    each_label: Model | None = None
    anchor: Callable[[Data, int], Any] | None = None
    leave_one_out: Callable[[Data], tuple[Params, Info, Array]] | None = None
    with_categories: Callable[[tuple[int, ...]], Model] | None = None
    cross_fitted: Callable[[Params, Data, Array], Matrix] | None = None
    digest: Callable[[], str | None] | None = None

    def tiles_for(self, data: Data) -> Tiling | None:
        if self.tiling is None:
            return None
        wish = self.tiling(data) if callable(self.tiling) else self.tiling
        if not (callable(self.tiling) and isinstance(wish, Tiling | None)):
            raise TypeError("the trait `tiling` must be a function of the Data that gives jc.Tiling(...)")
        return wish

    @staticmethod
    def of(model: Model) -> "Traits":
        """What a model declares, with its short forms. A wrapper that has no `traits` gets `around`."""
        declared: Any = cast(Any, model).traits if hasattr(type(model), "traits") else None
        declared = declared() if callable(declared) else declared
        if not isinstance(declared, Traits | None):
            raise TypeError(f"{type(model).__name__}.traits must give jc.Traits(...), but gives {declared!r}")
        traits = declared or Traits.around(*map(Traits.of, inner_models(model)))
        short = {name: getattr(model, name, None) for name in ("takes_missing", "counts_rows", "random")}
        short = {name: value for name, value in short.items() if isinstance(value, bool)}
        if not traits.takes_start and _fit_has_start(type(model)):
            inner = [Traits.of(each).takes_start for each in inner_models(model)]
            short["takes_start"] = not inner or any(inner)
        return dataclasses.replace(traits, **short) if short else traits

    @staticmethod
    def around(*inner: "Traits", **own: Any) -> "Traits":
        """Those of a wrapper: its `own`, and what holds through any wrapper of the `inner` ones.

        The first of them is taken to see X first, and so decides `takes_missing`. Padding needs the consent
        of all, the wrapper included.
        """
        if not all(isinstance(each, Traits) for each in inner):
            raise TypeError("Traits.around() takes the Traits of the inner models: jc.Traits.of(model)")
        every = [Traits(**own), *inner]
        tilings = [each.tiles_for for each in every if each.tiling is not None]
        return dataclasses.replace(
            every[0],
            takes_missing=own.get("takes_missing", bool(inner) and inner[0].takes_missing),
            random=any(each.random for each in every),
            counts_rows=any(each.counts_rows for each in every),
            padded_rows=all(each.padded_rows for each in every),
            padded_columns=all(each.padded_columns for each in every),
            reads_every_digit=any(each.reads_every_digit for each in every),
            tiling=functools.partial(_joint_tiling, tilings) if tilings else None,
            bulky=any(each.bulky for each in every) and not any(each.draws_batches for each in every),
            seeds=sum((each.seeds for each in every), ()),
            elastic_net=sum((each.elastic_net for each in every), ()),
            inner_folds=sum((each.inner_folds for each in every), ()),
        )


@functools.lru_cache(256)
def _fit_has_start(kind: type[Model]) -> bool:
    return "start" in inspect.signature(kind.fit).parameters


def _joint_tiling(tilings: list[Callable[[Data], Any]], data: Data) -> Tiling | None:
    """The narrowest wish for whole fits, or else the outermost wish."""
    wishes = list(filter(None, (tiling(data) for tiling in tilings)))
    if not wishes:
        return None
    shared_bytes = sum(wish.shared_bytes for wish in wishes)
    whole = [wish.lanes for wish in wishes if wish.whole_fits]
    walks_paths = not whole and any(wish.walks_paths for wish in wishes)
    outermost = next((wish.lanes for wish in wishes if wish.lanes), 0)
    return Tiling(
        lanes=min(whole, default=outermost),
        shared_bytes=shared_bytes,
        whole_fits=bool(whole),
        walks_paths=walks_paths,
        fold_by_fold=any(wish.fold_by_fold for wish in wishes),
    )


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
    """Mark a count of levels, rounds or epochs: the smaller, the simpler the model.

    Inside `fit` and `apply` it is `Stages`. Work up to its `most`, and use its `count` only to pick the
    result. One fit then serves all the candidates that differ in that count alone.
    """
    return dataclasses.field(default=default, metadata={"role": "stages"})


def number_or_name(default: Any, numbers: dict[str | None, float]) -> Any:
    """Mark a traced field that may also hold a name or None. Once traced, those are these numbers."""
    return dataclasses.field(default=default, metadata={"role": "named", "numbers": numbers})


def _as_number(value: Any, numbers: dict[str | None, float]) -> Any:
    return numbers[value] if value is None or isinstance(value, str) else value


def _as_name(value: Any, numbers: dict[str | None, float]) -> Any:
    if type(value) is not float:
        return value
    return next((name for name, number in numbers.items() if number == value), value)


def _marked(tree: object, role: str) -> list[str]:
    fields = dataclasses.fields(tree) if dataclasses.is_dataclass(tree) else ()
    return [field.name for field in fields if field.metadata.get("role") == role]


def _static_names(instance: Any) -> tuple[str, ...]:
    # JAX rebuilds pytrees around placeholder leaves, so a model remembers instead of looking again.
    if "_static_names" not in vars(instance):
        vars(instance)["_static_names"] = tuple(
            field.name
            for field in dataclasses.fields(instance)
            if field.metadata.get("role") == "static"
            or (field.metadata.get("role") != "named" and cannot_be_traced(getattr(instance, field.name)))
        )
    return instance._static_names


def _with_stages(method: Callable[..., T], counts: list[str]) -> Callable[..., T]:
    """`method`, in which these fields are Stages whether or not the model is traced."""

    @functools.wraps(method)
    def call(self: object, *args: Any, **keywords: Any) -> T:
        ready = copy.copy(self)
        for name in counts:
            vars(ready)[name] = require_stages(f"{type(self).__name__}.{name}", getattr(self, name))
        return method(ready, *args, **keywords)

    return call


def _needing_data(fit: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(fit)
    def call(self: object, *args: Any, **keywords: Any) -> T:
        if args and not isinstance(args[0], Data):
            raise TypeError(
                "to fit X and y, use jc.fit(model, X, y), which gives a Classifier; model.fit(data, key) is "
                f"the pure function of jc.data(X, y) and a JAX key, but got {type(args[0]).__name__}"
            )
        return fit(self, *args, **keywords)

    return call


def _checking_counts(initialize: Callable[..., None], counts: list[str]) -> Callable[..., None]:
    @functools.wraps(initialize)
    def check(self: object, *args: Any, **keywords: Any) -> None:
        initialize(self, *args, **keywords)
        for name in counts:
            if getattr(self, name) is not None:
                require_stages(f"{type(self).__name__}.{name}", getattr(self, name))

    return check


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
    frozen: Any = hyperparameters(cls)
    counts = _marked(frozen, "stages")
    if any(field.name == "traits" for field in dataclasses.fields(frozen)):
        raise TypeError(f"{cls.__name__}.traits must be a class attribute or a method; drop its annotation")
    for name in ("fit", "apply"):
        method = getattr(frozen, name, None)
        if not callable(method):
            raise TypeError(f"{cls.__name__} has no `{name}` method; a Model needs `fit` and `apply`")
        setattr(frozen, name, following_users_code(_with_stages(method, counts) if counts else method))
    frozen.fit = _needing_data(frozen.fit)
    return frozen


@dataclass_transform(frozen_default=True)
def hyperparameters(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that is a pytree, with fields as in `model`."""
    frozen: Any = dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(frozen)
    names = [field.name for field in fields]
    keys = {name: jax.tree_util.GetAttrKey(name) for name in names}
    named = {field.name: field.metadata["numbers"] for field in fields if "numbers" in field.metadata}
    counts = _marked(frozen, "stages")
    if counts:
        frozen.__init__ = _checking_counts(frozen.__init__, counts)

    def traced(instance: object) -> dict[str, Any]:
        fixed = _static_names(instance)
        values = {name: getattr(instance, name) for name in names if name not in fixed}
        for name in counts:
            if values.get(name) is not None:
                values[name] = as_stages(values[name])
        for name, numbers in named.items():
            values[name] = _as_number(values[name], numbers)
        return values

    def settings(instance: object) -> tuple[tuple[str, Any], ...]:
        return tuple([(name, getattr(instance, name)) for name in _static_names(instance)])

    def flatten(instance: object) -> tuple[Iterable[Any], Any]:
        return traced(instance).values(), settings(instance)

    def flatten_with_keys(instance: object) -> tuple[list[tuple[Any, Any]], Any]:
        return [(keys[name], value) for name, value in traced(instance).items()], settings(instance)

    def unflatten(fixed: tuple[tuple[str, Any], ...], children: Iterable[Any]) -> T:
        values = dict(fixed)
        static_names = tuple(values)
        values.update(zip([name for name in names if name not in values], children, strict=True))
        values |= {name: as_field(values[name]) for name in counts}
        values |= {name: _as_name(values[name], numbers) for name, numbers in named.items()}
        instance = object.__new__(frozen)
        vars(instance).update(values, _static_names=static_names)
        return instance

    jax.tree_util.register_pytree_with_keys(frozen, flatten_with_keys, unflatten, flatten)
    return frozen


def is_model(value: object) -> bool:
    """Whether `value` is a pytree with `fit` and `apply`."""
    has_methods = callable(getattr(value, "fit", None)) and callable(getattr(value, "apply", None))
    return has_methods and not jax.tree_util.all_leaves([value])


def inner_models(tree: object) -> list[Model]:
    """The Models that `tree` holds directly."""
    nodes = jax.tree.leaves(tree, lambda node: node is not tree and is_model(node))
    return [node for node in nodes if is_model(node)]


def with_inner_models(tree: T, models: Iterable[Model]) -> T:
    """`tree` with these in the places of its `inner_models`."""
    nodes, structure = jax.tree.flatten(tree, lambda node: node is not tree and is_model(node))
    rest = iter(models)
    return jax.tree.unflatten(structure, [next(rest) if is_model(node) else node for node in nodes])


def all_models(tree: Model) -> list[Model]:
    """`tree` and every Model inside it, outermost first."""
    return [tree, *(model for inner in inner_models(tree) for model in all_models(inner))]


def require_model(value: Any, where: str) -> None:
    """Refuse anything but a Model, saying how to make one."""
    if is_model(value):
        return
    if isinstance(value, Callable):
        name = getattr(value, "__name__", "function")
        raise TypeError(f"{where} needs a Model, but got `{name}` itself; call it: {name}()")
    remedy = "use one such as jc.logistic(), or decorate your class with @jc.model"
    if isinstance(value, dict):
        remedy = "to try several values, pass jc.grid(jc.logistic, l2=[...]) or the like"
    elif type(value).__module__.startswith("sklearn."):
        remedy = "use ours, such as jc.logistic() or jc.standardize(); docs/migrating.md has their names"
    raise TypeError(f"{where} needs a Model, but got {type(value).__name__}; {remedy}")


def leaf_roles(model: Model) -> list[str | None]:
    """For each leaf: "path", "stages", "inner stages" (within other stages) or None."""
    return list(_roles_in(jax.tree.structure(model)))


@functools.lru_cache(64)
def _roles_in(structure: Any) -> tuple[str | None, ...]:
    """A grid has many models of few structures."""
    return tuple(_roles(jax.tree.unflatten(structure, [1] * structure.num_leaves), staged=False))


def _roles(tree: Any, staged: bool) -> list[str | None]:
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
        for role in _roles(child, staged or bool(counts))
    ]
