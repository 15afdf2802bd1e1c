import gc
from pathlib import Path

import jax
import pytest
from threadpoolctl import threadpool_limits

# JAX's caches grow to millions of objects, which each full collection would walk.
gc.set_threshold(50_000, 20, 20)


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Parallel test workers would otherwise spin against one another's BLAS threads."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def room_for_programs():
    """Each compiled kernel holds a few memory maps, and Linux allows a process about 65,000."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def quick_compilation(request):
    """Most tests compile many programs for a few rows, so optimizing them costs more than it saves."""
    jax.config.update("jax_disable_most_optimizations", "real_data" not in request.keywords)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
