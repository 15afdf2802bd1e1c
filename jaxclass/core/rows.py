"""Rows of X, a few at a time: in a compiled loop, or from the host for an X that stays on disk."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching

from jaxclass.core.data import Matrix, backend, rows_at_a_time

_TRIPS = 8  # Of a loop whose count only the run knows. An accelerator waits for the host at each.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Streamed:
    """An array on the host. Only the rows that are asked for go to the device, and never under `jit`."""

    values: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def form(self) -> jax.ShapeDtypeStruct:
        """What stands in for it where a fit is only traced."""
        return jax.ShapeDtypeStruct(self.shape, jax.dtypes.canonicalize_dtype(self.values.dtype))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Array:
        return _fetch.bind(jnp.asarray(rows), source=self)


def _never_compiled(rows: Any, *, source: Streamed) -> Any:
    raise TypeError("the host reads a memory-mapped X, so a compiled loop cannot; pass np.array(X)")


# A primitive, so that lanes under `vmap` can each ask for their own rows.
_fetch = Primitive("fetch_rows")
_fetch.def_impl(lambda rows, *, source: jnp.asarray(source.values[np.asarray(rows)]))
_fetch.def_abstract_eval(_never_compiled)
batching.primitive_batchers[_fetch] = lambda args, axes, *, source: (source[args[0]], axes[0])


def loop_over(X: Matrix, count: Any, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """`fori_loop` from 0, for a body that reads rows of X."""
    if not isinstance(X, Streamed):
        return jax.lax.fori_loop(0, count, body, state)
    for index in range(int(count)):
        # Waiting for the step before last keeps the host one batch ahead of the device, and no more.
        before = state
        state = body(index, state)
        jax.block_until_ready(before)
    return state


def loop_up_to(X: Matrix, count: Array, most: int, body: Callable[[Any, Any], Any], state: Any) -> Any:
    """`loop_over` for a traced count of at most `most`. An accelerator takes it in a few long trips."""
    if backend() == "cpu" or isinstance(X, Streamed):
        return loop_over(X, count, body, state)
    length = -(-most // _TRIPS)

    def trip(number: Array, state: Any) -> Any:
        def step(offset: Array, state: Any) -> Any:
            index = number * length + offset
            return jax.tree.map(functools.partial(jnp.where, index < count), body(index, state), state)

        return jax.lax.fori_loop(0, length, step, state)

    return jax.lax.fori_loop(0, -(-count // length), trip, state)


def blocks(n: int, most: int) -> Array:
    """The numbers below n in equal blocks of at most `most`. The last number fills up the last block."""
    count = -(-n // most)
    return jnp.minimum(jnp.arange(count * -(-n // count)), n - 1).reshape(count, -1)


def in_blocks(function: Callable[[Array], Array], n: int, most: int) -> Array:
    """`function(row numbers)` over blocks of rows, joined. The last row fills up the last block."""
    rows = blocks(n, rows_at_a_time(most, n))
    return function(rows[0]) if len(rows) == 1 else jax.lax.collapse(jax.lax.map(function, rows), 0, 2)


def on_rows(function: Callable[[Any], Array], X: Matrix, most: int) -> Array:
    """`function(X)`, on at most `most` rows at a time."""
    if isinstance(X, Streamed):
        parts = [jax.block_until_ready(function(X[rows])) for rows in blocks(len(X), most)]
        return jnp.concatenate(parts)[: len(X)]
    if len(X) <= most:
        return function(X)
    X = jax.tree.map(jnp.asarray, X)
    parts = jax.lax.map(lambda rows: function(X[rows]), blocks(len(X), most))
    return jax.lax.collapse(parts, 0, 2)[: len(X)]
