import gc
import os
import time
from pathlib import Path

import jax
import pytest
from threadpoolctl import threadpool_limits

from jaxclass.engine.tiles import TilePrograms

# JAX's caches grow to millions of objects, which each full collection would walk.
gc.set_threshold(50_000, 20, 20)

if jax.__version_info__ < (
    0,
    11,
):  # Its earlier code generator, which our own programs use, is twice as quick.
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_use_fusion_emitters=false"


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Parallel test workers would otherwise spin against one another's BLAS threads."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True, scope="session")
def an_empty_cache(tmp_path_factory, worker_id):
    """All workers of a run share one, which is not the user's."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXCLASS_CACHE", str((base if worker_id == "master" else base.parent) / "programs"))
        yield


@pytest.fixture(autouse=True)
def room_for_programs():
    """Each compiled kernel holds a few memory maps, and Linux allows a process about 65,000."""
    begun = time.monotonic()
    yield
    may_have_compiled = time.monotonic() - begun > 0.3  # Counting them takes longer than most tests.
    maps = Path("/proc/self/maps")
    if may_have_compiled and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def quick_compilation(request, monkeypatch):
    """Most tests compile many programs for a few rows, so optimizing them costs more than it saves."""
    is_quick = not {"real_data", "optimized"} & set(request.keywords)
    jax.config.update("jax_disable_most_optimizations", is_quick)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(is_quick))  # For the processes that it starts.


@pytest.fixture
def ran(monkeypatch):
    """The tiles that were fitted."""
    tiles, call = [], TilePrograms.__call__
    monkeypatch.setattr(
        TilePrograms, "__call__", lambda self, *inputs: tiles.extend(inputs[0]) or call(self, *inputs)
    )
    return tiles


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
