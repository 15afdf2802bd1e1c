"""LeNet-5, AlexNet and GoogLeNet. Images are `[n, height, width, channels]`."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxclass.nets.layers import Architecture, conv, dense, max_pool, normalize_locally


class LeNet5(Architecture):
    def __init__(self, n_classes: int, channels: int, rngs: nnx.Rngs) -> None:
        self._builder = "lenet5"
        self.input_shape = (28, 28, channels)
        self.conv1 = conv(channels, 6, 5, rngs, padding=0)
        self.conv2 = conv(6, 16, 5, rngs, padding=0)
        self.fc1 = dense(400, 120, rngs)
        self.fc2 = dense(120, 84, rngs)
        self.fc = dense(84, n_classes, rngs, last=True)

    def features(self, x: Array) -> Float[Array, "n 84"]:
        x = self.images(x, (28, 32))
        x = jnp.pad(x, [(0, 0), *[((32 - x.shape[1]) // 2,) * 2] * 2, (0, 0)])
        for layer in (self.conv1, self.conv2):
            x = nnx.relu(max_pool(layer(x), 2, 2))
        return nnx.relu(self.fc2(nnx.relu(self.fc1(x.reshape(len(x), -1)))))


class _Towers(nnx.Module):
    """A convolution in two halves that do not see one another's channels."""

    def __init__(self, inputs: int, outputs: int, size: int, rngs: nnx.Rngs) -> None:
        self.first, self.second = (conv(inputs // 2, outputs // 2, size, rngs) for _ in range(2))

    def __call__(self, x: Array) -> Array:
        first, second = jnp.split(x, 2, -1)
        return jnp.concatenate([self.first(first), self.second(second)], -1)


class AlexNet(Architecture):
    def __init__(self, n_classes: int, channels: int, dropout: float, rngs: nnx.Rngs) -> None:
        self._builder = "alexnet"
        self._settings = (("dropout", dropout),)
        self.input_shape = (224, 224, channels)
        self.conv1 = conv(channels, 96, 11, rngs, stride=4, padding=2)
        self.conv2 = _Towers(96, 256, 5, rngs)
        self.conv3 = conv(256, 384, 3, rngs)
        self.conv4 = _Towers(384, 384, 3, rngs)
        self.conv5 = _Towers(384, 256, 3, rngs)
        self.fc1 = dense(256 * 6 * 6, 4096, rngs)
        self.fc2 = dense(4096, 4096, rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.fc = dense(4096, n_classes, rngs, last=True)

    def features(self, x: Array) -> Float[Array, "n 4096"]:
        x = self.images(x, (224, 227))
        for layer in (self.conv1, self.conv2):
            x = max_pool(normalize_locally(nnx.relu(layer(x))), 3, 2)
        for layer in (self.conv3, self.conv4, self.conv5):
            x = nnx.relu(layer(x))
        x = max_pool(x, 3, 2).reshape(len(x), -1)
        for layer in (self.fc1, self.fc2):
            x = self.dropout(nnx.relu(layer(x)))
        return x


# Each stage's blocks, by their channels: 1x1; before and after the 3x3; likewise the 5x5; after pooling.
_INCEPTIONS = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


class Inception(nnx.Module):
    def __init__(self, inputs: int, widths: tuple[int, ...], rngs: nnx.Rngs) -> None:
        one, before_three, three, before_five, five, pooled = widths
        self.one = conv(inputs, one, 1, rngs)
        self.pooled = conv(inputs, pooled, 1, rngs)
        self.before_three = conv(inputs, before_three, 1, rngs)
        self.three = conv(before_three, three, 3, rngs)
        self.before_five = conv(inputs, before_five, 1, rngs)
        self.five = conv(before_five, five, 5, rngs)
        self.outputs = one + three + five + pooled

    def __call__(self, x: Array) -> Array:
        branches = [
            self.one(x),
            self.three(nnx.relu(self.before_three(x))),
            self.five(nnx.relu(self.before_five(x))),
            self.pooled(max_pool(x, 3, 1, (1, 1))),
        ]
        return nnx.relu(jnp.concatenate(branches, -1))


class _AuxiliaryHead(nnx.Module):
    def __init__(self, inputs: int, n_classes: int, rngs: nnx.Rngs) -> None:
        self.conv = conv(inputs, 128, 1, rngs)
        self.fc1 = dense(128 * 4 * 4, 1024, rngs)
        self.dropout = nnx.Dropout(0.7, rngs=rngs)
        self.fc = dense(1024, n_classes, rngs, last=True)

    def __call__(self, x: Array) -> Array:
        if x.shape[1:3] == (14, 14):
            x = nnx.avg_pool(x, (5, 5), (3, 3))
        else:  # Images that are not of the paper's size.
            x = jax.image.resize(x, (len(x), 4, 4, x.shape[3]), "linear")
        return self.fc(self.dropout(nnx.relu(self.fc1(nnx.relu(self.conv(x)).reshape(len(x), -1)))))


class GoogLeNet(Architecture):
    def __init__(
        self, n_classes: int, channels: int, dropout: float, auxiliary: bool, rngs: nnx.Rngs
    ) -> None:
        self._builder = "googlenet"
        self._settings = (("dropout", dropout), ("auxiliary", auxiliary))
        self.input_shape = (224, 224, channels)
        self.deterministic = False
        self.conv1 = conv(channels, 64, 7, rngs, stride=2)
        self.conv2 = conv(64, 64, 1, rngs)
        self.conv3 = conv(64, 192, 3, rngs)
        self.blocks = nnx.List()
        width = 192
        for widths in (block for stage in _INCEPTIONS for block in stage):
            self.blocks.append(Inception(width, widths, rngs))
            width = self.blocks[-1].outputs
        heads = (_AuxiliaryHead(self.blocks[after].outputs, n_classes, rngs) for after in (2, 5) if auxiliary)
        self.auxiliary = nnx.List(heads)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.fc = dense(width, n_classes, rngs, last=True)

    def _maps(self, x: Array) -> list[Array]:
        """Each inception block's output."""
        x = normalize_locally(max_pool(nnx.relu(self.conv1(self.images(x))), 3, 2, (0, 1)))
        x = normalize_locally(nnx.relu(self.conv3(nnx.relu(self.conv2(x)))))
        maps = []
        for stage in _INCEPTIONS:
            x = max_pool(x, 3, 2, (0, 1))
            for _ in stage:
                x = self.blocks[len(maps)](x)
                maps.append(x)
        return maps

    def features(self, x: Array) -> Float[Array, "n 1024"]:
        return self._maps(x)[-1].mean((1, 2))

    def __call__(self, x: Array) -> Any:
        maps = self._maps(x)
        scores = self.fc(self.dropout(maps[-1].mean((1, 2))))
        if self.deterministic or not self.auxiliary:
            return scores
        return scores, self.auxiliary[0](maps[2]), self.auxiliary[1](maps[5])


def lenet5(n_classes: int = 10, *, rngs: nnx.Rngs, channels: int = 1) -> LeNet5:
    """The layers of LeCun and others (1998), with ReLU and max pooling, for images of side 28 or 32.

    >>> lenet5(rngs=nnx.Rngs(0))(jnp.zeros((3, 784))).shape
    (3, 10)
    """
    return LeNet5(n_classes, channels, rngs)


def alexnet(n_classes: int = 1000, *, rngs: nnx.Rngs, channels: int = 3, dropout: float = 0.5) -> AlexNet:
    """Five convolutions in two towers, and three dense layers (Krizhevsky, Sutskever and Hinton 2012)."""
    return AlexNet(n_classes, channels, dropout, rngs)


def googlenet(
    n_classes: int = 1000, *, rngs: nnx.Rngs, channels: int = 3, dropout: float = 0.4, auxiliary: bool = True
) -> GoogLeNet:
    """Nine inception blocks (Szegedy and others 2015).

    In training mode, with `auxiliary`, it gives a tuple: its scores and those of two earlier heads.
    """
    return GoogLeNet(n_classes, channels, dropout, auxiliary, rngs)
