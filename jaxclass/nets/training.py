"""Minibatch training, for any network."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.checks import number, stage_count
from jaxclass.core.data import Data, Matrix, backend, require_one_label
from jaxclass.core.model import Info, Params, Tiling, Traits, path, stages, static
from jaxclass.core.rows import loop_over, loop_up_to, on_rows
from jaxclass.core.stages import Count
from jaxclass.core.user_code import call_traced, is_users, watch
from jaxclass.core.views import as_array
from jaxclass.functional import penalties
from jaxclass.native.library import unless_interrupted
from jaxclass.nets.batches import draws
from jaxclass.nets.loss import Baselines, UserLoss, baselines, row_losses

_DIVERGED = 20  # Times the first loss.
_NOISE = 0.1  # The share by which minibatches may keep a loss above its optimum.
_BLOCK_ENTRIES = 2**20  # Of X in one prediction: 4 MB of float32.
_ACCELERATOR_ENTRIES = 2**24  # About a hundred images of ImageNet's size.


class _State(NamedTuple):
    params: Params
    optimizer: Any
    loss: Array  # Summed over this epoch's steps.
    first_loss: Array


@dataclasses.dataclass(frozen=True, kw_only=True)
class Network:
    """The settings, `fit` and `apply` that `mlp` and `net` share. Each says what its network computes."""

    learning_rate: Any
    l2: ArrayLike = path()
    epochs: Count = stages()
    batch: int = static()
    seed: Any
    optimizer: Any = static()
    schedule: Callable[[Array], Any] | None = static()
    preprocess: Callable[[Array], Array] | None = static()
    augment: Callable[[Array, Array], Array] | None = static()
    bfloat16: bool = static()
    loss: UserLoss | None = None  # None for the log-loss.

    def traits(self) -> Traits:
        return Traits(random=True, draws_batches=True, seeds=(self.seed,), tiling=self._tiling)

    def _tiling(self, data: Data) -> Tiling:
        return Tiling(lanes=1, whole_fits=True)

    def _start(self, x: Array, n_classes: int, key: Array) -> Any:
        """Parameters, for batches like x."""
        raise NotImplementedError

    def _scores(self, params: Params, x: Array, key: Array | None) -> tuple[list[tuple[float, Array]], Any]:
        """Each head's share of the loss and its scores; and new parameters. A key means training."""
        raise NotImplementedError

    def _learned(self, params: Params) -> Any:
        return params

    def _with_learned(self, params: Params, learned: Any) -> Any:
        return learned

    def _for_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, in whatever form runs fastest here."""
        return function

    def _inputs(self, rows: Any, key: Array | None) -> Array:
        x = as_array(rows).astype(float)
        if self.augment is not None and key is not None:
            x = jax.vmap(functools.partial(call_traced, self.augment))(jax.random.split(key, len(x)), x)
        return x if self.preprocess is None else jax.vmap(functools.partial(call_traced, self.preprocess))(x)

    def _transformation(self) -> optax.GradientTransformationExtraArgs:
        rate = self.learning_rate
        if is_users(self.optimizer) or isinstance(self.optimizer, optax.GradientTransformation):
            watch(self.optimizer, _first_update, self.optimizer, jnp.ones((2, 2)))
        return _with_rate(self.optimizer, functools.partial(call_traced, rate) if callable(rate) else rate)

    def _recipe(self) -> "Network":
        """Without the settings that a step does not read, so that lanes which differ in them share it."""
        return dataclasses.replace(self, epochs=None, seed=None)

    def fit(self, data: Data, key: Array) -> tuple[Params, Info]:
        require_one_label(data, "a network")
        X, y = jax.tree.map(jnp.asarray, (data.X, data.y))
        keys = jax.random.split(jax.random.fold_in(key, self.seed), 2 + self.epochs.most)
        recipe = self._recipe()
        size = min(self.batch, len(y))
        count = jnp.sum(data.weight > 0)
        steps = -(-count // size)
        for_steps = keys[1]
        baseline = baselines(self.loss, data)
        # With fewer rows than a batch, the repeats that fill it are left out of the loss.
        share = (jnp.arange(size) < count) / jnp.minimum(size, count)

        def epoch(number: Any, carried: tuple[_State, Any, Any]) -> tuple[_State, Any, Any]:
            state, diverged, kept = carried
            order = draws(data.weight, keys[2 + number])

            def step(index: Any, state: _State) -> _State:
                rows = order[(index * size + jnp.arange(size)) % count]
                clock = unless_interrupted(number * steps + index, X)
                return _step(recipe, state, X[rows], y[rows], share, for_steps, clock, steps)

            state = state._replace(loss=jnp.zeros_like(state.loss))
            state = loop_up_to(X, steps, math.ceil(len(y) / size), step, state)
            diverged |= _blown_up(state, steps, baseline)
            kept = _choose(number < self.epochs.count, (state.params, state.loss, diverged), kept)
            return state, diverged, kept

        state = _begin(recipe, X[jnp.zeros(size, int)], data.n_classes, keys[0])
        start = state, jnp.array(False), (state.params, state.loss, jnp.array(False))
        _, _, (params, loss, diverged) = loop_over(X, self.epochs.most, epoch, start)
        objective = loss / steps
        converged = ~diverged & beats_class_shares(objective, baseline, data)
        return params, Info(
            converged, diverged, iterations=self.epochs.count * steps, objective=objective, diverged=diverged
        )

    def apply(self, params: Params, X: Matrix) -> Float[Array, "n classes"]:
        return in_batches(lambda rows: _predict(self._recipe(), params, rows), X)


def _with_rate(optimizer: Any, rate: Any) -> optax.GradientTransformationExtraArgs:
    ready = isinstance(optimizer, optax.GradientTransformation)
    return optax.with_extra_args_support(optimizer if ready else optimizer(rate))


def _first_update(optimizer: Any, w: Array) -> Any:
    """A step on a toy problem, whose trace shows any change in the optimizer."""
    transformation = _with_rate(optimizer, 1.0)
    return transformation.update(w, transformation.init(w), w, value=w.sum(), grad=w, value_fn=jnp.sum)


def beats_class_shares(loss: Array, baseline: Baselines, data: Data) -> Array:
    """Whether a loss is no worse than that of always giving the classes' shares, but for noise."""
    allowed = (1 + _NOISE) * (baseline.guess - baseline.perfect)
    # Predictions drop a class that has no rows, but the loss pays for its share, and so says nothing.
    return (loss - baseline.perfect <= allowed) | jnp.any(data.class_totals() == 0)


def in_batches(function: Callable[[Any], Array], X: Matrix) -> Array:
    """`function(X)`, a few megabytes of rows at a time, or more on an accelerator."""
    entries = _BLOCK_ENTRIES if backend() == "cpu" else _ACCELERATOR_ENTRIES
    return on_rows(function, X, max(entries // math.prod(X.shape[1:]), 8))


@jax.jit(static_argnums=2)
def _begin(network: Network, rows: Any, n_classes: int, key: Array) -> _State:
    params = network._start(network._inputs(rows, key), n_classes, key)
    return _State(
        params, network._transformation().init(network._learned(params)), jnp.zeros(()), jnp.zeros(())
    )


@jax.jit
def _step(network: Network, *arguments: Any) -> _State:
    return network._for_device(_descend)(network, *arguments)


def _descend(
    network: Network, state: _State, rows: Any, y: Array, share: Array, key: Array, clock: Array, steps: Array
) -> _State:
    for_inputs, for_dropout = jax.random.split(jax.random.fold_in(key, clock))
    x = network._inputs(rows, for_inputs)
    learned = network._learned(state.params)

    def objective(learned: Any) -> tuple[Any, tuple[Array, Any]]:
        heads, params = network._scores(network._with_learned(state.params, learned), x, for_dropout)
        each = [jnp.sum(share * row_losses(network.loss, scores, y)) for _, scores in heads]
        penalty = sum(penalties.l2(w) for w in jax.tree.leaves(learned) if w.ndim > 1)
        risk = sum(factor * loss for (factor, _), loss in zip(heads, each, strict=True))
        return risk + network.l2 * penalty, (each[0], params)

    (value, (loss, params)), gradient = jax.value_and_grad(objective, has_aux=True)(learned)
    for_line_searches = {"value": value, "grad": gradient, "value_fn": lambda w: objective(w)[0]}
    updates, optimizer = network._transformation().update(
        gradient, state.optimizer, learned, **for_line_searches
    )
    if network.schedule is not None:
        updates = optax.tree.scale(call_traced(network.schedule, clock / steps), updates)
    params = network._with_learned(params, optax.apply_updates(learned, updates))
    return _State(params, optimizer, state.loss + loss, jnp.where(clock == 0, loss, state.first_loss))


@jax.jit
def _blown_up(state: _State, steps: Array, baseline: Baselines) -> Array:
    """Asked after every epoch, as dead units can later bring the loss back down to a guess's."""
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params)]).all()
    allowed = _DIVERGED * (jnp.maximum(state.first_loss, baseline.blind) - baseline.perfect)
    return ~finite | ~(state.loss / steps - baseline.perfect <= allowed)


@jax.jit
def _choose(first: Array, one: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(first, a, b), one, other)


@jax.jit
def _predict(network: Network, params: Params, rows: Any) -> Array:
    def scores(network: Network, params: Params, rows: Any) -> Array:
        heads, _ = network._scores(params, network._inputs(rows, None), None)
        _, main = heads[0]
        return main

    return network._for_device(scores)(network, params, rows)


def training(
    learning_rate: Any,
    l2: Any,
    epochs: int,
    batch: int,
    seed: Any,
    optimizer: Any,
    bfloat16: bool,
    **functions: Any,
) -> dict[str, Any]:
    """The fields of a Network, checked."""
    if isinstance(optimizer, optax.GradientTransformation):
        if learning_rate is not None:
            raise ValueError(
                "the optimizer has a rate already, so learning_rate would do nothing; "
                "drop it, or pass the optimizer uncalled, as in optimizer=optax.sgd"
            )
    elif not callable(optimizer):
        raise TypeError(f"optimizer must come from optax, as optax.adam does, but is {optimizer!r}")
    elif not callable(learning_rate):
        learning_rate = number(
            "learning_rate", 1e-3 if learning_rate is None else learning_rate, positive=True
        )
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be a function or None, but is {function!r}")
    if not isinstance(bfloat16, bool):
        raise TypeError(f"bfloat16 must be True or False, but is {bfloat16!r}")
    return functions | {
        "learning_rate": learning_rate,
        "l2": number("l2", l2),
        "epochs": stage_count("epochs", epochs),
        "batch": stage_count("batch", batch),
        "seed": number("seed", seed, whole=True),
        "optimizer": optimizer,
        "bfloat16": bfloat16,
    }
