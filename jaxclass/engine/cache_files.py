"""The folder in which compiled programs outlive their process. Any trouble with it only costs a compile.

Loading a program runs it, so nothing is read that anyone but its owner could have written.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import platform
import stat
import sys
import tempfile
from pathlib import Path
from typing import Any

import jax

MOST_BYTES = 2**30
_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "numpy", "optax", "flax")
_ENTRY = ".jaxclass-program"
_UNFINISHED = f".unfinished{_ENTRY}"  # What a killed writer leaves is evicted like any entry.
_SEAL_BYTES = hashlib.sha256().digest_size


def folder() -> Path | None:
    """JAXCLASS_CACHE, or by default the user's cache folder. An empty value means none."""
    chosen = os.environ.get("JAXCLASS_CACHE")
    if chosen is None:
        import platformdirs

        return platformdirs.user_cache_path("jaxclass")
    return Path(os.path.expanduser(chosen)) if chosen else None


def read(name: str) -> bytes | None:
    """What was written under this name, if it is there and whole."""
    place = folder()
    if place is None:
        return None
    path = place / f"{name}{_ENTRY}"
    try:
        if not _is_private(place.stat()):
            return None
        with path.open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    content = stored[_SEAL_BYTES:]
    if stored[:_SEAL_BYTES] != _seal(name, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The least recently used go first.
    return content


def write(name: str, content: bytes) -> None:
    """A reader sees all of it or none, as it gets its name last."""
    place = folder()
    # After an edit, a reloaded module would put new code under the name of the old.
    if place is None or _SOURCE is None or _source_digest() != _SOURCE:
        return
    with contextlib.suppress(OSError):
        place.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
        if not _is_private(place.stat()):
            return
        descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=place)
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(name, content) + content)
            os.replace(unfinished, place / f"{name}{_ENTRY}")
        finally:
            Path(unfinished).unlink(missing_ok=True)
        _evict(place)


def _seal(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    if os.name == "nt":  # Windows has no such modes; its access lists make the default folder private.
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _evict(place: Path) -> None:
    """Delete the oldest entries past `MOST_BYTES`. Other processes may be doing the same."""
    entries = []
    for entry in os.scandir(place):
        if entry.name.endswith(_ENTRY):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                entries.append((status.st_mtime, status.st_size, entry.path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > MOST_BYTES:
            Path(path).unlink(missing_ok=True)


def name_for(*parts: str) -> str:
    """Of the program that these describe, as this installation would compile it."""
    return hashlib.sha256(repr((parts, _environment())).encode()).hexdigest()


@functools.cache
def _environment() -> tuple[Any, ...]:
    """What a compile depends on beside the program. Home folders travel between machines."""
    device = jax.local_devices()[0]
    versions = [importlib.metadata.version(library) for library in _LIBRARIES]
    backend = device.client.platform_version, device.device_kind, device.id
    return _SOURCE, sys.version, jax.__version__, versions, backend, _processor(), os.environ.get("XLA_FLAGS")


def _processor() -> tuple[Any, ...]:
    """Its instruction set, and the cores among which XLA divides a loop."""
    if sys.platform != "linux":
        return platform.machine(), platform.processor(), os.cpu_count()
    with open("/proc/cpuinfo") as lines:
        flags = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return platform.machine(), flags, len(os.sched_getaffinity(0))


def _source_digest() -> str | None:
    """None where the package is installed without its source files. The kernels' own files count too."""
    source = b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("[a-z_]*.py")))
    kernels = b"".join(path.read_bytes() for path in sorted(_PACKAGE.glob("native/[a-z_]*.*")))
    return hashlib.sha256(source + kernels).hexdigest() if source else None


_SOURCE = _source_digest()  # As it was imported.
