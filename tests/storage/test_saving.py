import dataclasses
import importlib
import json
import pkgutil
import subprocess
import sys
import zipfile
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx

import jaxclass as jc
from jaxclass.core.model import inner_models, with_inner_models
from jaxclass.models.trees.tree import Tree
from jaxclass.nets.published import _USUAL, Pretrained
from jaxclass.storage import archive, names
from jaxclass.storage.encoding import Encoder, decode
from tests.saved.make import FOLDER, cases
from tests.support import NearestMean, blobs, messy

CASES = cases()
X, Y = blobs()
TABLE = FOLDER / "1" / "table.jaxclass"


def posteriors(loaded, X):
    return loaded.out_of_fold() if isinstance(loaded, jc.CrossValidation) else loaded.predict_proba(X)


def with_64_bins(model):
    """As trees had by default in format 1's release."""
    if isinstance(model, Tree):
        return dataclasses.replace(model, bins=64)
    return with_inner_models(model, map(with_64_bins, inner_models(model)))


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*/*.jaxclass")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_files_of_every_version_open_and_survive_another_saving(path, tmp_path):
    model, X, y = CASES[path.stem]
    loaded = jc.load(path)
    found = posteriors(loaded, X)
    np.testing.assert_allclose(found, np.load(path.with_name("posteriors.npz"))[path.stem], atol=1e-4)
    if np.ndim(y) == 1:
        assert loaded.classes.tolist() == sorted(set(y))
    if type(loaded) is jc.Classifier and np.ndim(y) == 1:
        model = with_64_bins(model) if path.parent.name == "1" else model
        assert jax.tree.structure(loaded.model) == jax.tree.structure(model)
    loaded.save(tmp_path / "again")
    np.testing.assert_array_equal(posteriors(jc.load(tmp_path / "again"), X), found)


def test_this_version_has_files_and_every_built_in_model_has_a_name():
    assert {path.stem for path in (FOLDER / str(archive.VERSION)).glob("*.jaxclass")} == set(CASES)
    unseen = {"EachLabeling", "InSpan", "InterceptOnly", "NullModel", "SeenCategories", "Stored"}
    for module in pkgutil.walk_packages(jc.__path__, "jaxclass."):
        members = {} if module.name.endswith("__main__") else vars(importlib.import_module(module.name))
        for name, kind in members.items():
            if dataclasses.is_dataclass(kind) and hasattr(kind, "fit") and name not in {*unseen, "Network"}:
                assert names.find(name) is kind


@pytest.mark.slow
def test_a_new_process_gives_the_same_posteriors(tmp_path):
    frame, y = messy()
    fitted = jc.fit(CASES["table"][0], frame, y)
    fitted.save(tmp_path / "model")
    frame.to_csv(tmp_path / "rows.csv")
    script = "import jaxclass as jc, numpy, pandas\n"
    script += "numpy.save('p', jc.load('model').predict_proba(pandas.read_csv('rows.csv')))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "p.npy"), fitted.predict_proba(frame))


class Centres(NamedTuple):
    means: jax.Array

    def scores(self, X):
        return NearestMean().apply(self.means, X)


@jc.model
class Own:
    sharpness: float = 1.0
    note: str = ""

    def fit(self, data, key):
        return Centres(NearestMean().fit(data, key)[0]), jc.Info()

    def apply(self, params, X):
        return self.sharpness * params.scores(X)


def bent(z, rate):
    return jnp.tanh(rate * z)


def own(rate, sharpness=1.0, note=""):
    return jc.chain(jc.feature_map(bent, rate=rate), Own(sharpness, note))


def squared(scores, y, weight):
    return jc.metrics.brier(scores, y, weight)


def test_a_users_code_comes_from_the_user_and_its_settings_from_the_file(tmp_path):
    fitted, path = jc.fit(own(0.5, 3.0, "kept"), X, Y), tmp_path / "own"
    fitted.save(path)
    loaded = jc.load(path, own(9.0))
    assert loaded.model == fitted.model
    np.testing.assert_array_equal(loaded.predict_proba(X), fitted.predict_proba(X))
    with pytest.raises(ValueError, match=r"needs your own bent, Own, Centres.*jc.load\(path, model\)"):
        jc.load(path)
    with pytest.raises(ValueError, match="needs your own bent,"):
        jc.load(path, jc.chain(jc.feature_map(jnp.sin), Own()))


@pytest.mark.parametrize("max_bytes", [None, 1e4])
@pytest.mark.slow
def test_results_answer_everything_that_needs_no_X(tmp_path, max_bytes):
    grid = jc.grid(own, rate=[0.1, 1.0], sharpness=np.arange(1.0, 10))
    cv = jc.cross_validate(grid, X, Y, metric=squared, groups=np.arange(103) // 2, max_bytes=max_bytes)
    cv.save(tmp_path / "results")
    loaded = jc.load(tmp_path / "results", [grid, squared])
    assert str(loaded) == str(cv) and loaded.best_model == cv.best_model
    np.testing.assert_array_equal(loaded.scores["auc"], cv.scores["auc"])
    pd.testing.assert_frame_equal(loaded.compare(), cv.compare())
    if max_bytes:
        with pytest.raises(ValueError, match="without their parameters"):
            loaded.params(0, 0)
    else:
        np.testing.assert_array_equal(loaded.params(3, 1)[1].means, cv.params(3, 1)[1].means)
    for call in loaded.refit, loaded.training_scores, loaded.test, loaded.conformal:
        with pytest.raises(ValueError, match="hold no X"):
            call()


def test_nested_results_keep_their_winners():
    assert {each["model"] for each in jc.load(FOLDER / "1" / "results.jaxclass").winners(2)} <= {
        "tree",
        "logistic",
    }


def test_a_pretrained_network_needs_no_code_unless_it_was_changed():
    module = nnx.eval_shape(lambda: Pretrained(jc.nets.resnet20(3, rngs=nnx.Rngs(0)), _USUAL))
    source, encode = jc.nets.frozen(module).source, Encoder()
    assert decode(json.loads(json.dumps(encode(source))), [], {}) == source and not encode.foreign
    module.network.bn1.momentum = 0.5
    assert encode(jc.nets.frozen(module).source) == {"given": ["Pretrained", 0]}


def rewritten(path, old, new):
    with zipfile.ZipFile(TABLE) as source, zipfile.ZipFile(path, "w") as target:
        assert old in source.read("jaxclass.json")
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return path


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b'"version": 1', b'"version": 99', "format version 99.*upgrade"),
        (b'"Standardize"', b'"builtins.print"', "names 'builtins.print', which this jaxclass does not have"),
        (b'"present"', b'"absent"', "cannot be loaded"),
        (b'"classes"', b'"labels"', "lacks 'classes'"),
    ],
)
def test_a_file_of_something_else_is_refused(tmp_path, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        jc.load(rewritten(tmp_path / "other", old, new))


def test_a_cut_or_damaged_file_is_named_or_unharmed(tmp_path):
    whole, path, random = TABLE.read_bytes(), tmp_path / "damaged", np.random.default_rng(0)
    for length in range(0, len(whole), 97):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short"):
            jc.load(path)
    expected = jc.load(TABLE).coefficients()
    for place in random.integers(len(whole), size=200):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 255]) + whole[place + 1 :])
        try:
            pd.testing.assert_series_equal(jc.load(path).coefficients(), expected, check_exact=True)
        except ValueError as problem:
            assert "damaged" in str(problem)


def test_a_failed_saving_keeps_the_old_file(tmp_path, monkeypatch):
    def full(*args, **options):
        raise OSError("no space left")

    (path := tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="no space"):
        jc.load(TABLE).save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"old"


@pytest.mark.slow
def test_a_tuned_grid_of_trees_from_format_1_can_be_fitted_again():
    (*_, loaded), (*_, fresh) = (
        jc.load(FOLDER / "1" / "results.jaxclass").grid.models,
        CASES["results"][0].models,
    )
    assert [stack.roles for stack in loaded.stacks] == [stack.roles for stack in fresh.stacks]
    X = np.arange(40.0)[:, None]
    assert jc.fit(loaded, X, X[:, 0] > 19).predict([[0], [39]]).tolist() == [False, True]
