"""A flax module as a Model: trained, or frozen as a feature map."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float

from jaxclass.core import user_code
from jaxclass.core.checks import number
from jaxclass.core.data import Data, Matrix, backend
from jaxclass.core.model import Info, Params, Traits, model, static
from jaxclass.core.user_code import call_traced
from jaxclass.core.views import as_array
from jaxclass.functional import predictions
from jaxclass.nets.convolutions import fast_on_cpu
from jaxclass.nets.loss import read_loss, setting_names
from jaxclass.nets.skeleton import Arrays, Skeleton, arrays, skeleton
from jaxclass.nets.training import Network, in_batches, training


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Weights:
    """A module's arrays by their dotted paths: the learned ones, and the rest, such as batch statistics."""

    learned: Arrays
    statistics: Arrays
    n_classes: int = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True, repr=False)
class Builder:
    """A class or function that makes a module, with its own keywords."""

    function: Callable[..., Any]
    settings: tuple[tuple[str, Any], ...]

    def __repr__(self) -> str:
        written = ", ".join(f"{name}={value!r}" for name, value in self.settings)
        return f"{getattr(self.function, '__name__', 'module')}({written})"

    def build(self, n_classes: int, key: Array) -> nnx.Module:
        module = self.function(n_classes=n_classes, rngs=nnx.Rngs(key), **dict(self.settings))
        if not isinstance(module, nnx.Module):
            raise TypeError(f"{self!r} must make a flax.nnx.Module, but made {type(module).__name__}")
        return module


@functools.lru_cache(64)
def _skeleton(source: Builder | Skeleton, n_classes: int, version: int) -> Skeleton:
    """`version`, that of the user's code, only keys the cache."""
    if isinstance(source, Skeleton):
        return source
    return skeleton(nnx.eval_shape(lambda: source.build(n_classes, jax.random.key(0))))


def _watch(source: Builder | Skeleton, params: Weights, x: Array, key: Array | None) -> None:
    if isinstance(source, Builder) and user_code.is_users(source.function):
        user_code.watch(source, _build_and_run, source, params.n_classes, x, key)
    elif isinstance(source, Skeleton) and not source.recipe:
        user_code.watch(source, _run, source, params.learned | params.statistics, x, key)


def _build_and_run(builder: Builder, n_classes: int, x: Array, key: Array | None) -> Any:
    module = builder.build(n_classes, jax.random.key(0))
    module.eval() if key is None else module.train()
    return module(x)


def _run(source: Skeleton, values: Arrays, x: Array, key: Array | None) -> Any:
    return source.module(values, key)(x)


@model
class Net(Network):
    auxiliary: float
    source: Builder | Skeleton = static()
    initial: tuple[Arrays, Arrays] | None = dataclasses.field(repr=False)

    def module(self, params: Weights) -> Any:
        """The fitted flax module, in evaluation mode. It takes what `preprocess` gives."""
        return self._module(params, None)

    def _module(self, params: Weights, key: Array | None) -> Any:
        parts = _skeleton(self.source, params.n_classes, user_code.version.value)
        module = parts.module(params.learned | params.statistics, key)
        if self.bfloat16:
            module.set_attributes(dtype=jnp.bfloat16, raise_if_not_found=False)
        return module

    def _start(self, x: Array, n_classes: int, key: Array) -> Weights:
        built = (
            arrays(self.source.build(n_classes, key)) if isinstance(self.source, Builder) else self.initial
        )
        if not built or not built[0]:
            raise ValueError(f"{self.source!r} has no nnx.Param, so there is nothing to train")
        return Weights(*built, n_classes)

    def _scores(self, params: Weights, x: Array, key: Array | None) -> tuple[list[tuple[float, Array]], Any]:
        module = self._module(params, key)
        output = module(x)
        _watch(self.source, params, x, key)
        main, *others = output if isinstance(output, tuple | list) else [output]
        heads = [(1.0, main), *((self.auxiliary, scores) for scores in others)]
        now = arrays(module)[1]
        statistics = {path: jnp.asarray(now[path], old.dtype) for path, old in params.statistics.items()}
        heads = [(factor, self._checked(scores, len(x), params.n_classes)) for factor, scores in heads]
        return heads, dataclasses.replace(params, statistics=statistics)

    def _checked(self, scores: Array, n: int, n_classes: int) -> Array:
        if n_classes == 2 and jnp.shape(scores) in ((n,), (n, 1), (n, 2)):
            scores = scores.astype(float).reshape(n, -1)
            return predictions.class_scores(scores[:, -1] - scores[:, :-1].sum(1))
        if jnp.shape(scores) != (n, n_classes):
            raise ValueError(
                f"y has {n_classes} classes, but {self.source!r} gives scores of shape {jnp.shape(scores)} "
                f"for {n} rows; build it with n_classes={n_classes}"
            )
        return scores.astype(float)

    def _learned(self, params: Weights) -> Arrays:
        return params.learned

    def _with_learned(self, params: Weights, learned: Arrays) -> Weights:
        return dataclasses.replace(params, learned=learned)

    def _for_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return fast_on_cpu(function) if backend() == "cpu" else function


def net(
    module: Any,
    *,
    learning_rate: Any = None,
    l2: float = 1e-4,
    epochs: int = 20,
    batch: int = 128,
    seed: int = 0,
    optimizer: Any = optax.adam,
    schedule: Callable[[Array], Any] | None = None,
    preprocess: Callable[[Array], Array] | None = None,
    augment: Callable[[Array, Array], Array] | None = None,
    bfloat16: bool = False,
    auxiliary: float = 0.3,
    loss: Callable[..., Array] | None = None,
    **settings: Any,
) -> Net:
    """Train a flax NNX module that maps a batch of rows to scores, by minibatches.

    Args:
        module: A class or function, called as `module(n_classes=, rngs=, **settings)` for each fit.
            Or a built module, from whose weights every fit starts; it is not changed.
        learning_rate: A number, by default 0.001, or an optax schedule, which counts steps.
        l2: l2 / 2 times the squares of all matrices and kernels is added to the loss.
        epochs: Passes over the training rows. One fit gives all smaller numbers.
        batch: Rows in a step.
        seed: Mixed into the fit's key, so that a grid can vary the start and the order of rows.
        optimizer: A function of the rate, such as `optax.sgd`, or an optimizer that has its own rate.
        schedule: A factor on each step, as a function of the epochs so far, a fraction.
        preprocess: A JAX function of one row as floats, used in training and prediction.
        augment: A JAX function of `(key, row)`, used before that, in training only.
        bfloat16: Have the layers compute in bfloat16. Weights and the loss stay in float32.
        auxiliary: The weight in the loss of further heads, if the module gives a tuple of scores.
        loss: By default the log-loss. Or a JAX function `loss(h, y)` of one example's scores `h[classes]`
            and class number, as `jaxclass.losses.softmax` is.
        settings: Those that `loss` names go to it, and their numbers are traced, so a grid over them
            compiles once. The rest go to `module`.

    >>> import jaxclass as jc
    >>> from flax import nnx
    >>> def line(n_classes, rngs):
    ...     return nnx.Linear(1, n_classes, rngs=rngs)
    >>> jc.fit(jc.net(line, learning_rate=0.3), [[-1.0], [1.0]], ["low", "high"]).predict([[2.0]]).tolist()
    ['high']
    """
    functions = {"schedule": schedule, "preprocess": preprocess, "augment": augment}
    common = training(learning_rate, l2, epochs, batch, seed, optimizer, bfloat16, **functions)
    auxiliary = number("auxiliary", auxiliary)
    of_loss = {name: value for name, value in settings.items() if name in setting_names(loss)}
    of_module = {name: value for name, value in settings.items() if name not in of_loss}
    common["loss"] = read_loss("net()", loss, of_loss)
    if not isinstance(module, nnx.Module):
        _require_unshared(module, of_loss)
        return Net(auxiliary, _builder(module, of_module), None, **common)
    if of_module:
        raise TypeError(f"net() has no setting {', '.join(of_module)}, and the module is built already")
    return Net(auxiliary, skeleton(module), arrays(module), **common)


def _require_unshared(function: Any, of_loss: dict[str, Any]) -> None:
    if not of_loss or not callable(function):
        return
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    shared = [name for name in of_loss if name in signature.parameters]
    if shared:
        raise TypeError(f"both the module and the loss take {', '.join(shared)}; rename it in one of them")


def _builder(function: Any, settings: dict[str, Any]) -> Builder:
    if not callable(function) or hasattr(function, "init"):
        raise TypeError(f"net() needs a flax.nnx module or a function that makes one, but got {function!r}")
    builder = Builder(function, tuple(sorted(settings.items())))
    try:
        inspect.signature(function.__init__ if inspect.isclass(function) else function).bind(
            *[None] * inspect.isclass(function), n_classes=2, rngs=None, **settings
        )
        hash(builder)
    except TypeError as mismatch:
        raise TypeError(
            f"net() cannot call {builder!r} with n_classes= and rngs=: {mismatch}; or pass a built module"
        ) from None
    return builder


@model
class Frozen:
    source: Skeleton = static()
    values: Arrays = dataclasses.field(repr=False)
    preprocess: Callable[[Array], Array] | None = static()

    traits = Traits(draws_batches=True, precomputed=True)

    def fit(self, data: Data, key: Array) -> tuple[tuple[()], Info]:
        return (), Info()

    def apply(self, params: Params, X: Matrix) -> Float[Array, "n features"]:
        return in_batches(functools.partial(_features, self), X)


@jax.jit
def _features(frozen: Frozen, rows: Any) -> Array:
    x = as_array(rows).astype(float)
    if frozen.preprocess is not None:
        x = jax.vmap(functools.partial(call_traced, frozen.preprocess))(x)
    if not frozen.source.recipe:
        user_code.watch(frozen.source, _run_features, frozen.source, frozen.values, x)
    return _run_features(frozen.source, frozen.values, x).reshape(len(x), -1).astype(float)


def _run_features(source: Skeleton, values: Arrays, x: Array) -> Array:
    module = source.module(values)
    return getattr(module, "features", module)(x)


def frozen(module: nnx.Module, preprocess: Callable[[Array], Array] | None = None) -> Frozen:
    """A feature map: `module.features(x)`, or `module(x)` if it has no such method, in evaluation mode.

    It learns nothing, so at the head of a chain it is run once, for all folds and candidates.

    >>> import numpy as np, jaxclass as jc
    >>> from flax import nnx
    >>> jc.nets.frozen(nnx.Linear(2, 5, rngs=nnx.Rngs(0))).apply((), np.eye(2)).shape
    (2, 5)
    """
    if not isinstance(module, nnx.Module):
        raise TypeError(
            f"frozen() needs a built flax.nnx module, such as pretrained(...), but got {module!r}"
        )
    learned, statistics = arrays(module)
    return Frozen(skeleton(module), learned | statistics, preprocess)
