"""A bracketed secant search for a zero of the slope, for all lanes at once."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_FLAT = 0.15  # A step is good once the slope has fallen to this share of the first.
_MAX_TRIALS = 30


class Point(NamedTuple):
    step: Float[Array, " lanes"]
    value: Float[Array, " lanes"]
    slope: Float[Array, " lanes"]
    residual: Array  # The loss's gradient in the margins, which the next iteration needs.


class _Search(NamedTuple):
    point: Point
    trial: Array
    low: Array  # Rows of (step, slope): the longest step known to be too short,
    high: Array  # and the shortest known to be too long.
    done: Array
    trials: Array


def line_search(
    evaluate: Callable[[Array], Point], origin: Point, guess: Array, running: Bool[Array, " lanes"]
) -> Point:
    """A point near the minimum along each lane's line; its step is 0 where none was found.

    It steers by slopes, which stay accurate long after differences of float32 values are noise.
    """
    ceiling = origin.value + 100 * jnp.finfo(guess.dtype).eps * jnp.abs(origin.value)

    def try_once(search: _Search) -> _Search:
        point = evaluate(search.trial)
        sound = (point.value <= ceiling) & jnp.isfinite(point.slope)
        flat = sound & (jnp.abs(point.slope) <= -_FLAT * origin.slope)
        done = search.done | flat | (search.trial == search.low[0])
        short = sound & (point.slope < 0)
        here = jnp.stack([point.step, point.slope])
        low, high = jnp.where(short, here, search.low), jnp.where(short, search.high, here)
        give_up = (search.trials >= _MAX_TRIALS) | (low[0] >= 0.999 * high[0])
        trial = jnp.where(give_up, low[0], _next_trial(low, high, origin.slope))
        return _Search(point, jnp.where(done, search.trial, trial), low, high, done, search.trials + 1)

    first = jnp.where(running & (origin.slope < 0), guess, 0)
    low = jnp.stack([jnp.zeros_like(guess), origin.slope])
    start = _Search(origin, first, low, jnp.full_like(low, jnp.inf), jnp.zeros_like(running), jnp.int32(0))
    return jax.lax.while_loop(lambda search: ~search.done.all(), try_once, start).point


def _next_trial(low: Array, high: Array, first_slope: Array) -> Array:
    (short, falling), (long, rising) = low, high
    beyond = short / jnp.clip(1 - falling / first_slope, 0.1, 0.9)
    share = jnp.where((rising > 0) & (rising < jnp.inf), falling / (falling - rising), 0.1)
    between = short + (long - short) * jnp.clip(share, jnp.where(short > 0, 0.1, 1e-3), 0.9)
    wide = (short > 0) & (long > 10 * short)
    return jnp.where(long == jnp.inf, beyond, jnp.where(wide, jnp.sqrt(short) * jnp.sqrt(long), between))
