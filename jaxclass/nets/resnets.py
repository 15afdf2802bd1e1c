"""Residual networks (He, Zhang, Ren and Sun 2016). Layers have the names that published weights use."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxclass.nets.layers import Architecture, batch_norm, conv, dense, max_pool

# By depth: the blocks of each stage, and whether they are bottlenecks.
DEPTHS = {
    18: ((2, 2, 2, 2), False),
    34: ((3, 4, 6, 3), False),
    50: ((3, 4, 6, 3), True),
    101: ((3, 4, 23, 3), True),
    152: ((3, 8, 36, 3), True),
}


class Block(nnx.Module):
    """relu(F(x) + x). A bottleneck strides in its 3x3 convolution, as published weights expect."""

    def __init__(
        self, inputs: int, width: int, stride: int, bottleneck: bool, project: bool, rngs: nnx.Rngs
    ) -> None:
        self.outputs = width * (4 if bottleneck else 1)
        self.stride = stride
        self.bottleneck = bottleneck
        first, second = ((1, 1), (3, stride)) if bottleneck else ((3, stride), (3, 1))
        self.conv1 = conv(inputs, width, first[0], rngs, first[1], bias=False)
        self.bn1 = batch_norm(width, rngs)
        self.conv2 = conv(width, width, second[0], rngs, second[1], bias=False)
        self.bn2 = batch_norm(width, rngs)
        if bottleneck:
            self.conv3 = conv(width, self.outputs, 1, rngs, bias=False)
            self.bn3 = batch_norm(self.outputs, rngs)
        self.downsample = nnx.List()
        if project and (stride > 1 or inputs != self.outputs):
            self.downsample.append(conv(inputs, self.outputs, 1, rngs, stride, bias=False))
            self.downsample.append(batch_norm(self.outputs, rngs))

    def __call__(self, x: Array) -> Array:
        residual = self.bn2(self.conv2(nnx.relu(self.bn1(self.conv1(x)))))
        if self.bottleneck:
            residual = self.bn3(self.conv3(nnx.relu(residual)))
        for layer in self.downsample:
            x = layer(x)
        if x.shape != residual.shape:  # The paper's shortcut without weights.
            x = jnp.pad(x[:, :: self.stride, :: self.stride], [(0, 0)] * 3 + [(0, self.outputs - x.shape[3])])
        return nnx.relu(residual + x)


class ResNet(Architecture):
    def __init__(self, depth: int, n_classes: int, channels: int, rngs: nnx.Rngs) -> None:
        self._builder = f"resnet{depth}"
        self.small = depth not in DEPTHS
        counts, bottleneck = DEPTHS.get(depth, (((depth - 2) // 6,) * 3, False))
        side, base, size, stride = (32, 16, 3, 1) if self.small else (224, 64, 7, 2)
        self.input_shape = (side, side, channels)
        self.stages = len(counts)
        self.conv1 = conv(channels, base, size, rngs, stride, bias=False)
        self.bn1 = batch_norm(base, rngs)
        width = base
        for stage, count in enumerate(counts):
            blocks = nnx.List()
            for index in range(count):
                stride = 2 if stage and not index else 1
                blocks.append(Block(width, base << stage, stride, bottleneck, not self.small, rngs))
                width = blocks[-1].outputs
            setattr(self, f"layer{stage + 1}", blocks)
        self.fc = dense(width, n_classes, rngs, last=True)

    def features(self, x: Array) -> Float[Array, "n features"]:
        x = nnx.relu(self.bn1(self.conv1(self.images(x))))
        x = x if self.small else max_pool(x, 3, 2, (1, 1))
        for stage in range(self.stages):
            for block in getattr(self, f"layer{stage + 1}"):
                x = block(x)
        return x.mean((1, 2))


def resnet18(n_classes: int = 1000, *, rngs: nnx.Rngs, channels: int = 3) -> ResNet:
    """Eight blocks of two 3x3 convolutions."""
    return ResNet(18, n_classes, channels, rngs)


def resnet34(n_classes: int = 1000, *, rngs: nnx.Rngs, channels: int = 3) -> ResNet:
    """Sixteen blocks of two 3x3 convolutions."""
    return ResNet(34, n_classes, channels, rngs)


def resnet50(n_classes: int = 1000, *, rngs: nnx.Rngs, channels: int = 3) -> ResNet:
    """Sixteen bottlenecks."""
    return ResNet(50, n_classes, channels, rngs)


def resnet101(n_classes: int = 1000, *, rngs: nnx.Rngs, channels: int = 3) -> ResNet:
    """Thirty-three bottlenecks."""
    return ResNet(101, n_classes, channels, rngs)


def resnet152(n_classes: int = 1000, *, rngs: nnx.Rngs, channels: int = 3) -> ResNet:
    """Fifty bottlenecks."""
    return ResNet(152, n_classes, channels, rngs)


def resnet20(n_classes: int = 10, *, rngs: nnx.Rngs, channels: int = 3) -> ResNet:
    """For small images, such as CIFAR's: nine blocks of 16, 32 and 64 channels."""
    return ResNet(20, n_classes, channels, rngs)
