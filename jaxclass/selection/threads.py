"""Run compiled programs side by side, for those that cannot keep all of a CPU's cores busy alone."""

import collections
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from jaxclass.selection import cgroups


def _visible_cores() -> int:
    """XLA's pool has a thread for each, whatever a container's quota."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    """How many this process can keep busy."""
    return math.ceil(min(_visible_cores(), cgroups.cpu_quota()))


def _needs_a_spare_thread(lowered: Any) -> bool:
    """In an older JAX, a batched LAPACK call waits in XLA's pool for other threads of that pool."""
    return jax.__version_info__ < (0, 11, 2) and "lapack_" in lowered.as_text()


def most_at_once(lowered: Any) -> int:
    """How many runs of a program may be under way together."""
    if jax.default_backend() != "cpu":
        return 1
    usable_threads = _visible_cores() - _needs_a_spare_thread(lowered)
    return max(min(cores(), usable_threads), 1)


def require_threads(lowered: Any, devices: int) -> None:
    """Refuse to run on so many CPU devices of this host that they would wait for one another for ever."""
    if (
        devices > 1
        and devices >= int(os.environ.get("PJRT_NPROC", _visible_cores()))
        and _needs_a_spare_thread(lowered)
    ):
        raise RuntimeError(
            f"jax {jax.__version__} can hang on {devices} CPU devices, with no thread to spare; upgrade "
            f"to 0.11.2, or set PJRT_NPROC={devices + 1} before Python starts"
        )


def in_threads(function: Callable[..., Any], tasks: Iterable[tuple[Any, ...]], workers: int) -> Iterator[Any]:
    """`function(*task)` for each task, in order, working only a little ahead of the reader."""
    if workers == 1:
        yield from itertools.starmap(function, tasks)
        return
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
