"""Pure functions of one image, `[height, width]` or `[height, width, channels]`.

Those that take a key suit a network's `augment`, and the others its `preprocess`.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxclass.core.checks import sides

__all__ = ["center_crop", "normalize", "random_crop", "random_flip", "random_shift", "shift_and_flip"]


def normalize(
    image: ArrayLike, mean: float | tuple[float, ...] = 0.0, std: float | tuple[float, ...] = 1.0
) -> Array:
    """(image / 255 - mean) / std, where those are numbers or have a value for each channel.

    >>> normalize(jnp.array([0, 255]), 0.5, 0.25).tolist()
    [-2.0, 2.0]
    """
    return (jnp.asarray(image) / 255 - jnp.asarray(mean)) / jnp.asarray(std)


def _as_image(image: ArrayLike) -> Array:
    image = jnp.asarray(image)
    if image.ndim not in (2, 3):
        raise ValueError(
            f"an image is [height, width] or [height, width, channels], but this is {image.shape}"
        )
    return image


def _slack(image: Array, size: int | tuple[int, int]) -> tuple[int, int]:
    height, width = sides("size", size)
    if height > image.shape[0] or width > image.shape[1]:
        raise ValueError(f"a crop of {height} x {width} does not fit an image of shape {image.shape}")
    return image.shape[0] - height, image.shape[1] - width


def _cut(image: Array, corner: Array, slack: tuple[int, int]) -> Array:
    for axis in (0, 1):
        image = jax.lax.dynamic_slice_in_dim(image, corner[axis], image.shape[axis] - slack[axis], axis)
    return image


def center_crop(image: ArrayLike, size: int | tuple[int, int]) -> Array:
    """The middle of the image.

    >>> center_crop(jnp.arange(9).reshape(3, 3), 1).tolist()
    [[4]]
    """
    image = _as_image(image)
    slack = _slack(image, size)
    return _cut(image, jnp.array(slack) // 2, slack)


def random_crop(key: Array, image: ArrayLike, size: int | tuple[int, int]) -> Array:
    """A part of the image, with all places equally likely.

    >>> random_crop(jax.random.key(0), jnp.zeros((8, 8, 3)), (4, 6)).shape
    (4, 6, 3)
    """
    image = _as_image(image)
    slack = _slack(image, size)
    return _cut(image, jax.random.randint(key, (2,), 0, jnp.array(slack) + 1), slack)


def random_shift(key: Array, image: ArrayLike, most: int = 4) -> Array:
    """The image moved by up to `most` pixels along each axis, with zeros at the edge.

    >>> int(random_shift(jax.random.key(0), jnp.pad(jnp.ones((1, 1)), 2), 2).sum())
    1
    """
    image = _as_image(image)
    padded = jnp.pad(image, [(most, most)] * 2 + [(0, 0)] * (image.ndim - 2))
    return random_crop(key, padded, (image.shape[0], image.shape[1]))


def random_flip(key: Array, image: ArrayLike) -> Array:
    """The image or its mirror image, each half of the time.

    >>> sorted(random_flip(jax.random.key(0), jnp.array([[1, 2]]))[0].tolist())
    [1, 2]
    """
    image = _as_image(image)
    return jnp.where(jax.random.bernoulli(key), image[:, ::-1], image)


def shift_and_flip(key: Array, image: ArrayLike, most: int = 4) -> Array:
    """`random_shift` and `random_flip`, the usual augmentation for CIFAR."""
    for_shift, for_flip = jax.random.split(key)
    return random_flip(for_flip, random_shift(for_shift, image, most))
