import jax
import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Parallel test workers would otherwise spin against one another's BLAS threads."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
