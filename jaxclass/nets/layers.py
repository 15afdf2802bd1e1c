"""What the architectures are made of."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxclass.core.checks import require_count

# The variance 2 / inputs of He and others (2015). Uniform draws compile far sooner than normal ones.
_FOR_RELU = nnx.initializers.variance_scaling(2.0, "fan_in", "uniform")
_SMALL = nnx.initializers.variance_scaling(0.1, "fan_in", "uniform")


class Architecture(nnx.Module):
    """A network whose last layer, `fc`, takes its `features`."""

    input_shape: tuple[int, int, int]
    fc: nnx.Linear
    _builder: str
    _settings: tuple[tuple[str, Any], ...] = ()

    @property
    def _recipe(self) -> dict[str, Any]:
        sizes = {"n_classes": self.fc.out_features, "channels": self.input_shape[2]}
        return {"builder": self._builder, "settings": sizes | dict(self._settings)}

    def features(self, x: Array) -> Float[Array, "n features"]:
        raise NotImplementedError

    def __call__(self, x: Array) -> Any:
        return self.fc(self.features(x))

    def images(self, x: Array, sides: tuple[int, ...] = ()) -> Float[Array, "n height width channels"]:
        """x as a batch of images, of one of these sides if any are given. Flat rows of the usual size do."""
        x = jnp.asarray(x)
        channels = self.input_shape[2]
        if x.shape[1:] == (math.prod(self.input_shape),):
            x = x.reshape(len(x), *self.input_shape)
        x = x[..., None] if x.ndim == 3 and channels == 1 else x
        if (
            x.ndim != 4
            or x.shape[3] != channels
            or (sides and x.shape[1:3] not in [(side, side) for side in sides])
        ):
            size = f" of side {' or '.join(map(str, sides))}" if sides else ""
            raise ValueError(
                f"this {type(self).__name__} takes images [n, height, width, {channels}]{size}, "
                f"but got shape {x.shape}"
            )
        return x


def conv(
    inputs: int,
    outputs: int,
    size: int,
    rngs: nnx.Rngs,
    stride: int = 1,
    padding: int | None = None,
    bias: bool = True,
) -> nnx.Conv:
    require_count("channels", inputs, 1)
    padding = size // 2 if padding is None else padding
    return nnx.Conv(
        inputs,
        outputs,
        (size, size),
        stride,
        padding=padding,
        use_bias=bias,
        kernel_init=_FOR_RELU,
        rngs=rngs,
    )


def dense(inputs: int, outputs: int, rngs: nnx.Rngs, last: bool = False) -> nnx.Linear:
    require_count("n_classes", outputs, 1)
    return nnx.Linear(inputs, outputs, kernel_init=_SMALL if last else _FOR_RELU, rngs=rngs)


def batch_norm(channels: int, rngs: nnx.Rngs) -> nnx.BatchNorm:
    return nnx.BatchNorm(channels, momentum=0.9, epsilon=1e-5, rngs=rngs)


def max_pool(x: Array, size: int, stride: int, padding: tuple[int, int] = (0, 0)) -> Array:
    if min(x.shape[1:3]) + sum(padding) < size:
        raise ValueError("the images are too small for this network: its pooling leaves nothing of them")
    return nnx.max_pool(x, (size, size), (stride, stride), (padding, padding))  # pyright: ignore[reportArgumentType]


def normalize_locally(x: Array) -> Array:
    """Local response normalization over five channels: x / (1 + 2e-5 sum of squares)^(3/4)."""
    squares = jnp.pad(x * x, [(0, 0)] * 3 + [(2, 2)])
    root = jax.lax.rsqrt(1 + 2e-5 * sum(squares[..., first : first + x.shape[3]] for first in range(5)))
    return x * root * jnp.sqrt(root)
