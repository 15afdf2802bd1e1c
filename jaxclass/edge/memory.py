"""How much memory is free, and how much of it a job may use."""

from typing import Any

import jax
import numpy as np

from jaxclass.core.views import is_sparse
from jaxclass.edge.tables import is_scipy
from jaxclass.selection import cgroups
from jaxclass.selection.placements import ByLanes, Placement

_ENOUGH_FOR_A_CPU = 512 * 2**20  # Larger tiles are no faster there.


def stored_bytes(X: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(X))


def free_on_host() -> int:
    import psutil

    return int(min(psutil.virtual_memory().available, cgroups.free_memory()))


def free_on_device(where: Placement) -> int:
    """The least on any of its devices. Those that report nothing, as CPUs do, share their host's."""
    own = [each for each in jax.local_devices() if each in (where.devices or jax.local_devices()[:1])]
    free = (
        stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else free_on_host() // len(own)
        for stats in (each.memory_stats() or {} for each in own)
    )
    return _least(where, min(free))


def _least(where: Placement, size: int) -> int:
    """All hosts must choose the same tiles."""
    return int(where.on_every_host(np.array(size, np.int64)).min())


def require_room(values: Any, itemsize: int, where: Placement) -> None:
    """Refuse, by its shape alone, an X whose part cannot go on a device."""
    if is_scipy(values):  # It is stored twice, and each column has a place, a scale and so on.
        size = 2 * (4 + itemsize) * values.nnz + 32 * values.shape[1]
    else:
        size = values.size * itemsize // where.parts
    if size > (free := free_on_device(where)):
        more = "use more devices" if where.parts > 1 else 'for a linear model, pass devices and shard="rows"'
        remedy = "use fewer rows or features" + ("" if is_scipy(values) else f", or {more}")
        raise MemoryError(f"X needs {size:,} bytes on a device, which has only {free:,} free; {remedy}")


def require_room_to_fit(needed: int) -> None:
    """Refuse one fit, by XLA's count of its working memory."""
    free = free_on_device(Placement())
    if needed > free:
        raise MemoryError(
            f"the fit needs {needed:,} bytes beside X, but the device has only {free:,} free; "
            "use a smaller model, or fewer rows or features"
        )


def budget(max_bytes: float | None, X: Any, where: Placement) -> tuple[int, int]:
    """`max_bytes` or its default, and the bytes that a device has free once it holds its part of X."""
    stored = stored_bytes(X)
    to_come = stored // where.parts if where.devices and where != ByLanes(where.devices[:1]) else 0
    free = max(free_on_device(where) - to_come, 1)
    wanted = free // 2
    if jax.default_backend() == "cpu":  # A sparse X is stored twice.
        wanted = min(wanted, max(_ENOUGH_FOR_A_CPU, stored // 2 if is_sparse(X) else 2 * stored))
    # As much again is kept of the results, on the host.
    return int(max_bytes or max(min(wanted, _least(where, free_on_host()) // 3), 1)), free
