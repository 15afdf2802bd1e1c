"""Run compiled programs side by side, for those that cannot keep all of a CPU's cores busy alone."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]], workers: int) -> Iterator[Any]:
    """`function(*task)` for each task, in order, working only a little ahead of the reader."""
    x64 = jax.config.read("jax_enable_x64")

    def call(task: tuple[Any, ...]) -> Any:
        with jax.enable_x64(x64):  # As a context, it is set for one thread.
            return function(*task)

    pool, pending = ThreadPoolExecutor(workers), collections.deque[Future[Any]]()
    try:
        for task in tasks:
            pending.append(pool.submit(call, task))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
