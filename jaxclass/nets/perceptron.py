"""The multi-layer perceptron."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxclass.core.checks import one_of, stage_count
from jaxclass.core.data import Data, backend, count_of_outputs
from jaxclass.core.model import Params, Tiling, model, static
from jaxclass.core.user_code import call_traced
from jaxclass.functional import predictions
from jaxclass.nets.loss import read_loss
from jaxclass.nets.training import Network, training

_ACTIVATIONS = {"relu": jax.nn.relu, "sigmoid": jax.nn.sigmoid, "tanh": jnp.tanh}
_TILE_WEIGHTS = 2**19  # On a CPU, lanes gain from running together only while they stay in its caches.


class Layer(NamedTuple):
    W: Float[Array, "outputs inputs"]
    b: Float[Array, " outputs"]


@model
class MLP(Network):
    """Its parameters are a tuple of Layers. With two classes the last has one output, h."""

    hidden: tuple[int, ...] = static()
    activation: str | Callable[[Array], Array] = static()

    def _shapes(self, row: tuple[int, ...], n_classes: int) -> list[tuple[int, int]]:
        widths = [math.prod(row), *self.hidden, count_of_outputs(n_classes)]
        return [(outputs, inputs) for inputs, outputs in itertools.pairwise(widths)]

    def _start(self, x: Array, n_classes: int, key: Array) -> tuple[Layer, ...]:
        shapes = self._shapes(x.shape[1:], n_classes)
        sizes = [math.prod(shape) for shape in shapes]
        draws = jnp.split(jax.random.uniform(key, (sum(sizes),), minval=-1), np.cumsum(sizes[:-1]))
        # The variance 2 / (inputs + outputs) of Glorot and Bengio (2010).
        return tuple(
            Layer(each.reshape(shape) * math.sqrt(6 / sum(shape)), jnp.zeros(shape[0]))
            for each, shape in zip(draws, shapes, strict=True)
        )

    def _scores(self, params: Params, x: Array, key: Array | None) -> tuple[list[tuple[float, Array]], Any]:
        dtype = jnp.bfloat16 if self.bfloat16 else x.dtype
        x, layers = jax.tree.map(lambda a: a.astype(dtype), (x.reshape(len(x), -1), params))
        s = _ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation
        scores = predictions.mlp(x, layers, lambda z: call_traced(s, z)).astype(float)
        return [(1.0, predictions.class_scores(scores[:, 0]) if scores.shape[1] == 1 else scores)], params

    def _tiling(self, data: Data) -> Tiling:
        weights = sum(map(math.prod, self._shapes(data.X.shape[1:], data.n_classes)))
        room = _TILE_WEIGHTS if backend() == "cpu" else 2**24
        return Tiling(lanes=min(max(room // weights, 1), 100), whole_fits=True)


def mlp(
    hidden: int | Sequence[int] = 128,
    activation: str | Callable[[Array], Array] = "relu",
    learning_rate: Any = None,
    l2: float = 1e-4,
    epochs: int = 20,
    batch: int = 128,
    *,
    seed: int = 0,
    optimizer: Any = optax.adam,
    schedule: Callable[[Array], Any] | None = None,
    preprocess: Callable[[Array], Array] | None = None,
    augment: Callable[[Array, Array], Array] | None = None,
    bfloat16: bool = False,
    loss: Callable[..., Array] | None = None,
    **loss_hyperparameters: Any,
) -> MLP:
    """Layers x_j = s(W_j x_(j-1) + b_j), then a linear one, trained by minibatches.

    Args:
        hidden: The width of the hidden layer, or a tuple of widths. Each value compiles once.
        activation: s, as "relu", "sigmoid", "tanh" or a JAX function.
        loss_hyperparameters: Passed to `loss`. Numbers are traced, so a grid over them compiles once.

    The rest are as in `net`. The fitted parameters go straight into `jaxclass.predictions.mlp`.

    >>> import jaxclass as jc
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> jc.fit(jc.mlp(hidden=16, learning_rate=0.05, epochs=100), X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """
    if not callable(activation):
        one_of("activation", activation, tuple(_ACTIVATIONS))
    widths = hidden if isinstance(hidden, tuple | list) else [hidden]
    functions = {"schedule": schedule, "preprocess": preprocess, "augment": augment}
    return MLP(
        tuple(stage_count("hidden", width) for width in widths),
        activation,
        loss=read_loss("mlp()", loss, loss_hyperparameters),
        **training(learning_rate, l2, epochs, batch, seed, optimizer, bfloat16, **functions),
    )
