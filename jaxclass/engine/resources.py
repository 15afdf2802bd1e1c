"""What a job may use: devices, memory and cores, within any limits of a container or batch scheduler."""

import dataclasses
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from jaxclass.core.data import Data, Matrix, backend, default_device
from jaxclass.core.folds import Folds
from jaxclass.core.model import Model
from jaxclass.core.views import is_sparse
from jaxclass.engine.cache import HostProgram, Program, Request, is_streamed

_ENOUGH_FOR_A_CPU = 512 * 2**20  # Larger tiles are no faster there.
_SMALL_FOR_LAPACK = 1024
_NO_LIMIT = 2**62  # Version 1 of the control groups writes a larger number where there is none.
_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where tiles run. This is JAX's default device, and `placements.py` has the others.

    A tile's program takes what all tiles share, and then the tile's own arrays.
    """

    devices: tuple[Any, ...] = ()

    @property
    def width(self) -> int:
        """How many tiles one call runs."""
        return 1

    @property
    def parts(self) -> int:
        """Among how many devices X is divided."""
        return 1

    @property
    def has_other_hosts(self) -> bool:
        return any(device.process_index != jax.process_index() for device in self.devices)

    @property
    def for_one_fit(self) -> "Placement":
        """Where a fit runs that has no other beside it."""
        return Placement()

    def as_default(self) -> AbstractContextManager[object]:
        """Inside it, arrays are made and programs traced for this kind of device."""
        if not self.devices or self.devices[0].platform == backend():
            return nullcontext()
        return jax.default_device(self.local_devices[0])

    @property
    def local_devices(self) -> list[Any]:
        own = [device for device in self.devices if device.process_index == jax.process_index()]
        return own or [default_device()]

    def on_every_host(self, value: np.ndarray) -> np.ndarray:
        """Each host's `value`, along a first axis. It waits for them all."""
        return value[None]

    def bytes_to_come(self, X: Matrix) -> int:
        """What placing X will add to each device. It refuses an X that it cannot place."""
        return 0

    def place(self, data: Data, folds: Folds) -> tuple[Data, Folds]:
        return data, folds

    def request(self, program: HostProgram, shared: Any, *own: Any, **static: Any) -> Request:
        return program.on(shared, *own, **static)

    def of_one_tile(self, forms: Any) -> Any:
        """From the shapes of a call's results."""
        return forms

    def pack(self, each: Sequence[Any]) -> Any:
        """The arrays of up to `width` tiles, as one call takes them."""
        return each[0]

    def unpack(self, results: Any) -> list[Any]:
        """Each tile's results, on every host."""
        return [jax.tree.map(np.asarray, jax.block_until_ready(results))]  # Only that wait hears Ctrl-C.

    def prepare(self, program: HostProgram, model: Model, shared: Any, *own: Any, **static: Any) -> "Call":
        """Compile one call of any program."""
        if is_streamed(shared):
            return Call(functools.partial(program, shared, *own, **static), 0)
        compiled = self.request(program, shared, *own, **static).suited_to(model).compile()
        return Call(functools.partial(compiled, shared, *self.pack([own])), compiled.bytes, compiled)


class Call(NamedTuple):
    run: Callable[[], Any]
    bytes: int
    program: Program | None = None


@dataclasses.dataclass(frozen=True)
class Resources:
    """The devices and memory of one job.

    Attributes:
        max_bytes: The working memory of a tile, and again of the results that the host keeps.
        strict: The user set `max_bytes`, so a tile of one lane is refused rather than exceed it.
        free_bytes: On a device, beside X. No tile may exceed it.
    """

    max_bytes: int
    strict: bool = False
    free_bytes: float = math.inf
    max_lanes: int | None = None
    placement: Placement = dataclasses.field(default_factory=Placement)


def resources_beside(
    X: Matrix, placement: Placement, max_bytes: float | None, max_lanes: int | None
) -> Resources:
    """What is left once each device holds its part of X. By default, tiles may take half of that."""
    free = max(free_on_device(placement) - placement.bytes_to_come(X), 1)
    wanted = free // 2
    if backend() == "cpu":
        stored = stored_bytes(X)  # A sparse X is stored twice.
        wanted = min(wanted, max(_ENOUGH_FOR_A_CPU, stored // 2 if is_sparse(X) else 2 * stored))
    for_results = _least(placement, free_on_host()) // 3
    return Resources(
        max_bytes=int(max_bytes or max(min(wanted, for_results), 1)),
        strict=max_bytes is not None,
        free_bytes=free,
        max_lanes=max_lanes,
        placement=placement,
    )


def stored_bytes(X: Matrix) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(X))


def free_on_host() -> int:
    import psutil

    return int(min(psutil.virtual_memory().available, free_in_cgroup()))


def free_on_device(placement: Placement) -> int:
    """The least on any of its devices. Those that report nothing, as CPUs do, share their host's."""
    own = placement.local_devices

    def free(stats: dict[str, int]) -> int:
        return (
            stats["bytes_limit"] - stats["bytes_in_use"]
            if "bytes_limit" in stats
            else free_on_host() // len(own)
        )

    return _least(placement, min(free(each.memory_stats() or {}) for each in own))


def _least(placement: Placement, size: int) -> int:
    """All hosts must choose the same tiles."""
    return int(placement.on_every_host(np.array(size, np.int64)).min())


def _visible_cores() -> int:
    """XLA's pool has a thread for each, whatever a container's quota."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores() -> int:
    """How many this process can keep busy."""
    return math.ceil(min(_visible_cores(), cpu_quota()))


def _needs_a_spare_thread(program: Program) -> bool:
    """In an older JAX, a batched LAPACK call waits in XLA's pool for other threads of that pool."""
    return jax.__version_info__ < (0, 11, 2) and program.calls_lapack


def most_at_once(program: Program) -> int:
    """How many runs of a program may be under way together."""
    if backend() != "cpu":
        return 1
    usable_threads = _visible_cores() - _needs_a_spare_thread(program)
    return max(min(cores(), usable_threads), 1)


class _OneBlasThread:
    """A context for any number of threads at once. The last to leave restores the setting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._limit: Any = None

    @functools.cached_property
    def _libraries(self) -> ThreadpoolController:
        """Finding them takes milliseconds. JAX's LAPACK is loaded by the time a program calls it."""
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = self._libraries.limit(limits=1, user_api="blas")
            self._inside += 1

    def __exit__(self, *problem: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


_ONE_BLAS_THREAD = _OneBlasThread()


def blas_threads_for(program: Program | None, X: Matrix) -> AbstractContextManager[None]:
    """On small matrices, LAPACK's own threads would only spin against XLA's."""
    if program is None or not program.calls_lapack:
        return nullcontext()
    return _ONE_BLAS_THREAD if min(X.shape) <= _SMALL_FOR_LAPACK else nullcontext()


def require_threads(program: Program, devices: int) -> None:
    """Refuse to run on so many CPU devices of this host that they would wait for one another for ever."""
    if (
        devices > 1
        and devices >= int(os.environ.get("PJRT_NPROC", _visible_cores()))
        and _needs_a_spare_thread(program)
    ):
        raise RuntimeError(
            f"jax {jax.__version__} can hang on {devices} CPU devices, with no thread to spare; upgrade "
            f"to 0.11.2, or set PJRT_NPROC={devices + 1} before Python starts"
        )


def free_in_cgroup() -> float:
    """The bytes that Linux's control groups, v1 or v2, still allow this process; or infinity."""
    free = math.inf
    for group in _groups("memory", _MEMBERSHIP, _MOUNT):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if not limit or limit == ["max"] or int(limit[0]) > _NO_LIMIT:
            continue
        usage = _words(group / "memory.current") or _words(group / "memory.usage_in_bytes")
        if usage:
            free = min(free, int(limit[0]) - int(usage[0]) + _cached_bytes(group))
    return max(free, 0)


def cpu_quota() -> float:
    """How many cores' worth of time this process may use, or infinity."""
    cores = math.inf
    for group in _groups("cpu", _MEMBERSHIP, _MOUNT):
        setting = _words(group / "cpu.max")
        setting = setting or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(setting) == 2 and setting[0] not in ("max", "-1"):
            quota, period = map(int, setting)
            cores = min(cores, quota / period)
    return cores


@functools.cache
def _groups(controller: str, membership: Path, mount: Path) -> list[Path]:
    """The folders of this process's group and of those above it, whose limits hold for it too."""
    folders = []
    for line in _text(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        if not controllers:  # v2 has one tree for all controllers.
            folders += [mount / each for each in (group, *group.parents)]
        elif controller in controllers.split(","):
            folders += [mount / controller / each for each in (group, *group.parents)]
    return [folder for folder in folders if folder.is_dir()]


def _cached_bytes(group: Path) -> int:
    """Pages of files count as used, but the kernel drops them before it kills a process."""
    words = _words(group / "memory.stat")
    counts = dict(zip(words[::2], words[1::2], strict=True))
    # In v1, only the totals cover the groups below this one.
    return sum(
        int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file")
    )


def _words(file: Path) -> list[str]:
    return _text(file).split()


def _text(file: Path) -> str:
    """Empty if there is no such file: each version has its own, and a container shows only some groups."""
    try:
        return file.read_text()
    except OSError:
        return ""
