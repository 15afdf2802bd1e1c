import errno
import os
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxclass as jc
from benchmarks import killing
from jaxclass.engine.tiles import TilePrograms
from jaxclass.storage import archive
from tests.saved.make import FOLDER, checkpointed, with_an_outlier, with_mixed_groups
from tests.support import blobs, counts

pytestmark = pytest.mark.filterwarnings("ignore:The best")
X, Y = blobs()
PATH = jc.grid(jc.logistic, l2=np.logspace(0, -3, 7))
THREE = jc.grid(jc.logistic, l2=[1.0, 0.1, 0.01])


def assert_same(one, other):
    np.testing.assert_array_equal(one.scores["log_loss"], other.scores["log_loss"])
    np.testing.assert_array_equal(one.info.iterations, other.info.iterations)


def test_ctrl_c_keeps_what_is_finished_and_a_rerun_does_only_the_rest(tmp_path, ran):
    whole, call = jc.cross_validate(PATH, X, Y, max_lanes=4), TilePrograms.__call__
    total = len(ran)

    def interrupted(self, *inputs):
        if len(ran) == total + 5:
            raise KeyboardInterrupt
        return call(self, *inputs)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TilePrograms, "__call__", interrupted)
        jc.cross_validate(PATH, X, Y, max_lanes=4, checkpoint=tmp_path)
    assert len(list(tmp_path.iterdir())) == 5
    for lanes in (4, 4, 15, 1):  # Tiles of another shape find their lanes too.
        resumed = jc.cross_validate(PATH, X, Y, max_lanes=lanes, checkpoint=tmp_path)
        assert len(ran) == 2 * total
        assert_same(resumed, whole)
        np.testing.assert_array_equal(resumed.params(6, 4).w, whole.params(6, 4).w)


@pytest.mark.parametrize(
    ("function", "name", "first", "larger"),
    [(jc.logistic, "l2", [1.0, 0.01], [3.0, 0.01, 0.1, 1.0]), (jc.adaboost, "rounds", [2, 4], [6, 4, 3, 2])],
)
def test_a_larger_grid_fits_only_its_new_candidates(tmp_path, ran, function, name, first, larger):
    grid = jc.grid(function, **{name: larger})
    whole = jc.cross_validate(grid, X, Y)
    jc.cross_validate(jc.grid(function, **{name: first}), X, Y, checkpoint=tmp_path)
    for fitted in ({0, 2}, set()):
        ran.clear()
        resumed = jc.cross_validate(grid, X, Y, checkpoint=tmp_path)
        assert {candidate for tile in ran for candidate in tile.candidates.ravel()} == fitted
        np.testing.assert_allclose(resumed.scores["log_loss"], whole.scores["log_loss"], atol=1e-3)
        np.testing.assert_allclose(
            resumed.training_scores("brier"), whole.training_scores("brier"), atol=1e-3
        )


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_resumes(tmp_path):
    assert killing.trial(tmp_path, kills=2, rows=2000)["kills"] == 2


@pytest.mark.filterwarnings("ignore:.*did not converge")  # So few steps may not beat a guess.
@pytest.mark.slow
def test_sparse_streamed_and_threaded_fits_resume(tmp_path, ran):
    np.save(tmp_path / "X.npy", X)
    network = jc.grid(jc.mlp, hidden=4, epochs=[1, 2])
    jobs = (
        (jc.kernel_svm(0.1), *counts()),
        (network, X, Y),
        (network, np.load(tmp_path / "X.npy", mmap_mode="r"), Y),
    )
    for number, job in enumerate(jobs):
        first = jc.cross_validate(*job, 2, checkpoint=tmp_path / str(number))
        ran.clear()
        assert_same(jc.cross_validate(*job, 2, checkpoint=tmp_path / str(number)), first)
        assert not ran


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"X": np.where(np.arange(103)[:, None] == 77, 1, X)}, "X"),
        ({"y": 1 - Y, "folds": jc.kfold(jc.data(X, Y))}, "y"),
        ({"folds": 4}, "folds"),
        ({"seed": 1}, "folds, seed"),
        ({"weights": 1 + Y}, "weights"),
        ({"class_weight": "balanced"}, "weights"),
        ({"model": PATH, "weights": 1 + Y}, "weights, grid"),
    ],
)
def test_a_checkpoint_of_another_job_is_refused_and_left_alone(tmp_path, change, named):
    job = {"model": THREE, "X": X, "y": Y, "checkpoint": tmp_path}
    jc.cross_validate(**job)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"differs in {named};"):
        jc.cross_validate(**job | change)
    assert jc.cross_validate(**job, metric="auc").metric == "auc"
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.slow
def test_code_that_reads_a_changed_constant_is_refused_and_never_stale(tmp_path, ran):
    settings = {"table": np.ones(5000, np.float32)}

    def loss(h, y):
        return jax.nn.softplus(-jnp.asarray(settings["table"])[(h > 0) + 2500] * y * h)

    first = jc.cross_validate(jc.linear(loss, 0.1), X, Y, checkpoint=tmp_path / "old")
    assert_same(jc.cross_validate(jc.linear(loss, 0.1), X, Y, checkpoint=tmp_path / "old"), first)
    assert len(ran) == 1
    settings["table"] = np.where(abs(np.arange(5000) - 2500) < 2, 3, settings["table"])
    second = jc.cross_validate(jc.linear(loss, 0.1), X, Y, checkpoint=tmp_path / "new")
    assert abs(second.scores["log_loss"] - first.scores["log_loss"]).mean() > 0.01
    with pytest.raises(ValueError, match="differs in your own code;"):
        jc.cross_validate(jc.linear(loss, 0.1), X, Y, checkpoint=tmp_path / "old")


def test_half_written_and_damaged_files_cost_only_their_own_tiles(tmp_path, ran):
    whole = jc.cross_validate(THREE, X, Y, max_lanes=5, checkpoint=tmp_path)
    cut, flipped, _ = files = sorted(tmp_path.iterdir())
    (tmp_path / f".{cut.name}.0.part").write_bytes(cut.read_bytes()[:99])
    cut.write_bytes(cut.read_bytes()[:-99])
    content = bytearray(flipped.read_bytes())
    content[len(content) * 2 // 3] ^= 255
    flipped.write_bytes(content)
    ran.clear()
    with pytest.warns(jc.FitWarning, match="damaged.*run again"):
        assert_same(jc.cross_validate(THREE, X, Y, max_lanes=5, checkpoint=tmp_path), whole)
    assert (len(ran), sorted(tmp_path.iterdir())) == (2, files)
    assert_same(jc.cross_validate(THREE, X, Y, max_lanes=5, checkpoint=tmp_path), whole)


def test_a_full_disk_warns_once_and_loses_nothing(tmp_path, ran):
    def sync(descriptor):
        if len(ran) > 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch, pytest.warns(jc.FitWarning, match="No space left") as caught:
        patch.setattr(os, "fsync", sync)
        whole = jc.cross_validate(THREE, X, Y, max_lanes=5, checkpoint=tmp_path)
    assert sum("No space" in str(each.message) for each in caught) == len(list(tmp_path.iterdir())) == 1
    assert_same(jc.cross_validate(THREE, X, Y, max_lanes=5, checkpoint=tmp_path), whole)
    assert len(ran) == 3 + 2


def test_other_paths_and_newer_files_are_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 99)
        jc.cross_validate(THREE, X, Y, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="upgrade jaxclass"):
        jc.cross_validate(THREE, X, Y, checkpoint=tmp_path)
    with pytest.raises(NotADirectoryError, match="is a file"):
        jc.cross_validate(THREE, X, Y, checkpoint=next(tmp_path.iterdir()))
    with pytest.raises(TypeError, match="path of a folder"):
        jc.cross_validate(THREE, X, Y, checkpoint=True)


@pytest.mark.parametrize("version", range(1, archive.VERSION + 1))
@pytest.mark.filterwarnings("ignore:.*model=MLP.*did not converge")  # One step does not beat a guess.
@pytest.mark.slow
def test_checkpoints_of_every_format_version_resume(tmp_path, ran, version):
    cv = checkpointed(shutil.copytree(FOLDER / str(version) / "checkpoint", tmp_path / "copy"))
    assert not ran
    np.testing.assert_allclose(cv.scores["log_loss"], np.load(tmp_path / "copy" / "log_loss.npy"), rtol=1e-5)


@pytest.mark.parametrize(("name", "run"), [("outlier", with_an_outlier), ("groups", with_mixed_groups)])
@pytest.mark.slow
def test_fits_of_format_1_that_a_correction_changes_are_run_again_with_a_note(tmp_path, ran, name, run):
    folder = shutil.copytree(FOLDER / "1" / f"{name}_checkpoint", tmp_path / "copy")
    with pytest.warns(jc.FitWarning, match="were run again"):
        cv = run(folder)
    assert_same(cv, run(None))
    ran.clear()
    assert_same(run(folder), cv)
    assert not ran
