import types

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array

import jaxclass as jc
from jaxclass.engine import resources
from jaxclass.engine.resources import Placement
from jaxclass.engine.tiles import TilePrograms
from jaxclass.inputs import task
from tests.support import NearestMean, blobs, compilations

X, Y = blobs(4000, 4)


@pytest.fixture
def no_fits(monkeypatch):
    monkeypatch.setattr(TilePrograms, "__call__", lambda *_: pytest.fail("a tile ran"))


def free(monkeypatch, size):
    for module in resources, task:
        monkeypatch.setattr(module, "free_on_device", lambda placement: size)


@pytest.mark.slow
def test_the_plan_is_what_then_happens(tmp_path):
    grid = jc.grid(jc.logistic, l2=np.logspace(0, -3, 7)) + jc.tree(1)
    plan = jc.plan(grid, X, Y, max_lanes=10, checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())
    with compilations() as events:
        cv = jc.cross_validate(grid, X, Y, max_lanes=10, checkpoint=tmp_path)
    assert not [name for _, name in events if "_tile" in str(name)]
    assert (plan.fits, plan.compiles, plan.tiles) == (40, 4, len(list(tmp_path.iterdir())))
    assert plan.data_bytes == X.size * 4 < plan.tile_bytes < plan.max_bytes
    kept = sum(leaf.nbytes for k in range(8) for leaf in jax.tree.leaves(cv._outcomes.whole(k)[1::2]))
    assert plan.result_bytes == pytest.approx(kept, rel=0.01)
    assert "fits 40, compiles 4, tiles 5" in repr(plan)


@pytest.mark.parametrize(
    "grid",
    [
        jc.grid(jc.svm, l2=[0.1, 0.01], loss="squared_hinge"),
        jc.grid(jc.tree, depth=[1, 3]),
        jc.grid(jc.mlp, hidden=64, learning_rate=[0.1, 0.01, 0.001]),
    ],
)
@pytest.mark.slow
def test_tiles_shrink_to_what_is_free(grid, monkeypatch, no_fits):
    roomy = jc.plan(grid, X, Y)
    free(monkeypatch, int(0.9 * roomy.tile_bytes))
    tight = jc.plan(grid, X, Y)
    assert tight.max_bytes == int(0.9 * roomy.tile_bytes) // 2
    assert tight.tile_bytes < 0.9 * roomy.tile_bytes


@pytest.mark.slow
def test_tiles_stay_wide_past_the_default_when_their_lanes_share_the_memory(monkeypatch, no_fits):
    monkeypatch.setattr(resources, "_ENOUGH_FOR_A_CPU", 1)
    X, y = blobs(2500, 1200)
    grid = jc.grid(jc.logistic, l2=[0.1, 0.01])
    plan = jc.plan(grid, X, y)
    assert plan.tiles == 1
    assert jax.default_backend() != "cpu" or plan.tile_bytes > plan.max_bytes


def test_a_job_too_large_for_the_device_is_refused_before_any_family_runs(monkeypatch, no_fits):
    free(monkeypatch, 10**7)
    with pytest.raises(
        MemoryError, match=r"candidate 1 needs [\d,]+ bytes.*only 10,000,000 free; set gram_bytes=0"
    ):
        jc.cross_validate(jc.grid(NearestMean) + jc.kernel_svm(), X, Y, max_lanes=1)
    for huge in np.broadcast_to(np.float32(1), (4000, 10**9)), csr_array((4000, 2**30)):
        with pytest.raises(MemoryError, match="X needs"):
            jc.plan(jc.logistic(), huge, Y)
    free(monkeypatch, 1000)
    with pytest.raises(MemoryError, match=r'X needs 64,000 bytes.*1,000 free.*shard="rows"'):
        jc.cross_validate(jc.logistic(), X, Y)


def test_an_accelerator_gives_half_of_its_free_memory(monkeypatch):
    card = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 9 * 10**9, "bytes_in_use": 10**9})
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [card])
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(resources, "free_on_host", lambda: 10**11)

    def budget():
        found = resources.resources_beside(X, Placement(), None, None)
        return found.max_bytes, found.free_bytes

    assert budget() == (4 * 10**9, 8 * 10**9)
    monkeypatch.setattr(resources, "free_on_host", lambda: 3 * 10**9)
    assert budget() == (10**9, 8 * 10**9)
