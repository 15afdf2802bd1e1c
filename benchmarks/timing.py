"""Time a call, here or in a process of its own."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

import jaxclass as jc

T = TypeVar("T")


def timed(function: Callable[[], T]) -> tuple[float, T]:
    begun = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        result = function()
    return time.perf_counter() - begun, result


def _use_only(cache: str) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JAXCLASS_CACHE"] = cache


def afresh(function: Callable[..., T], *arguments: Any, cache: str = "", seconds: float | None = None) -> T:
    """In a new process, which has no programs but those in the folder `cache`, and is ended in time."""
    with multiprocessing.get_context("spawn").Pool(1, _use_only, [cache]) as pool:
        return pool.apply_async(function, arguments).get(seconds)


def matrix_rate() -> float:
    """Operations a second, for float32 products in full precision."""
    size = 2048 if jax.devices()[0].platform == "cpu" else 8192
    A = jnp.ones((size, size))
    square = jax.jit(lambda A: jnp.matmul(A, A, precision="highest"))
    return 2 * size**3 / min(timed(lambda: square(A).block_until_ready())[0] for _ in range(6))
