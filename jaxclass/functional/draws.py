"""Random numbers as hashes of a seed and a counter, which a C++ kernel can draw just as JAX does."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, UInt32

_GOLDEN = np.uint32(0x9E3779B9)  # 2^32 over the golden ratio.
_SWAPS = 6


def mix(value: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """The finalizer of MurmurHash3 (Appleby 2011): each bit of the result depends on all of the value."""
    value = (value ^ (value >> 16)) * np.uint32(0x85EBCA6B)
    value = (value ^ (value >> 13)) * np.uint32(0xC2B2AE35)
    return value ^ (value >> 16)


def derived_seed(seed: ArrayLike, number: ArrayLike) -> UInt32[Array, "*n"]:
    """A new seed for each number."""
    return mix(jnp.asarray(seed, jnp.uint32) + (jnp.asarray(number).astype(jnp.uint32) + 1) * _GOLDEN)


def seed_of(key: Array) -> UInt32[Array, ""]:
    words = jax.random.key_data(key)
    return derived_seed(mix(words[0]), words[-1])


def uniform(seed: ArrayLike, number: ArrayLike) -> Float[Array, "*n"]:
    """From 0 up to 1. It is float32 under any setting, so that a seed means one sample."""
    return (derived_seed(seed, number) >> 8).astype(jnp.float32) * 2.0**-24


def shuffled(seed: UInt32[Array, "*n"], place: Int[Array, "*n"], count: int) -> Int[Array, "*n"]:
    """What stands at `place` in a random order of the numbers below `count`.

    A rotation, and then the swap-or-not shuffle (Hoang, Morris and Rogaway 2012), which needs no table.

    >>> sorted(shuffled(jnp.uint32(7), jnp.arange(5), 5).tolist())
    [0, 1, 2, 3, 4]
    """
    size = np.uint32(count)
    number = (place.astype(jnp.uint32) + seed % size) % size
    for swap in range(_SWAPS):
        own_seed = derived_seed(seed, swap + 2)  # The first two are those of a node's children.
        partner = (own_seed % size + size - number) % size
        swaps = derived_seed(own_seed, jnp.maximum(number, partner)) & 1
        number = jnp.where(swaps, partner, number)
    return number.astype(jnp.int32)
