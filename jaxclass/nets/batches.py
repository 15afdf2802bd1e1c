"""The order in which an epoch visits the training rows."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


@jax.jit
def draws(weight: Float[Array, " n"], key: Array) -> Int[Array, " n"]:
    """As many row numbers as there are rows of positive weight, shuffled, and then padding.

    They are drawn in proportion to weight, by systematic resampling: equal weights give each row once.
    All is done by a row's rank among those rows, so that the others cannot be drawn or change the order.
    """
    bits = jax.random.bits(key, (len(weight) + 1,), "uint32") >> 1
    live = jnp.flatnonzero(weight > 0, size=len(weight))
    count = jnp.sum(weight > 0)
    ranks = jnp.arange(len(weight))
    relative = jnp.where(ranks < count, weight[live] / weight.max(), 0)
    with jax.enable_x64(True):  # Past a million rows, float32 has few bits left for a count's fraction.
        running = jnp.cumsum(jax.lax.stop_gradient(relative).astype(jnp.float64))
        expected = running * (count / running[-1])
        ends = (jnp.floor(expected) + (expected % 1 > bits[0] / 2.0**31)).astype(jnp.int32)
    # A draw goes to the first row whose end is past it.
    drawn = jnp.cumsum(jnp.zeros_like(ranks).at[ends].add(1, mode="drop"))
    order = jnp.argsort(jnp.where(ranks < count, bits[1:], ~jnp.uint32(0)))
    return live[jnp.minimum(drawn, count - 1)[order]]
