"""The models that docs/own-models.md writes, from public names alone, get all that a built-in one does."""

import dataclasses
import re
import types
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge as ScikitRidge

import jaxclass as jc
from jaxclass.native import library
from tests.support import NearestMean, blobs

X, Y = blobs()
GAPS = np.where(np.arange(X.size).reshape(X.shape) % 9 == 0, np.nan, X)


@pytest.fixture(scope="module")
def page():
    scope = {"__name__": __name__}
    text = (Path(__file__).parents[1] / "docs" / "own-models.md").read_text()
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(re.sub(r"(?m)^(cv =|print|jc\.testing).*", "", code), scope)
    return types.SimpleNamespace(**scope)


def stagewise(X, y, rounds):
    """The coefficients, in NumPy."""
    centred = np.nan_to_num(X - np.nanmean(X, 0))
    w = np.zeros(X.shape[1])
    for _ in range(rounds):
        slope = (2 * y - 1 - centred @ w) @ centred / np.sum(centred**2, 0)
        column = np.argmax(slope**2 * np.sum(centred**2, 0))
        w[column] += 0.5 * slope[column]
    return w


def test_they_keep_the_laws(page):
    jc.testing.check_model(page.Ridge(0.1), X, Y)
    jc.testing.check_model(page.Stagewise(6), X, Y)


def test_all_stages_come_from_one_fit_with_missing_values(page):
    grid = jc.grid(page.Stagewise, rounds=range(1, 13))
    assert jc.plan(grid, GAPS, Y).tiles == 1
    cv = jc.cross_validate(grid, GAPS, Y)
    assert np.shares_memory(*(cv._outcomes.whole(index).params.size for index in (0, 11)))
    rows = np.asarray(cv.folds.training(2))
    for rounds in (1, 5, 12):
        steps = cv.params(rounds - 1, 2)
        assert steps.size.shape == (rounds,)  # Compacted.
        np.testing.assert_allclose(steps.linear_form().w, stagewise(GAPS[rows], Y[rows], rounds), atol=1e-5)


def test_stages_work_inside_tuned_and_survive_saving(page, tmp_path):
    fitted = jc.fit(jc.tuned(jc.grid(page.Stagewise, rounds=[2, 3, 9])), GAPS, Y)
    assert fitted.params.size.shape == (fitted.model.rounds,)
    np.testing.assert_allclose(fitted.coefficients()[:-1], stagewise(GAPS, Y, fitted.model.rounds), atol=1e-5)
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(
        jc.load(tmp_path / "model", page.Stagewise()).scores(GAPS), fitted.scores(GAPS)
    )


def test_coefficients_reach_the_users_units_for_each_class(page):
    X, y = blobs(classes=3)
    X = X * [1, 10, 100, 0.1] + 50
    table = jc.fit(jc.chain(jc.standardize(), jc.one_vs_rest(page.Ridge(0.1))), X, y).coefficients()
    peer = ScikitRidge(0.1 * len(y)).fit((X - X.mean(0)) / X.std(0), 2 * np.eye(3)[y] - 1)
    w = peer.coef_.T / X.std(0)[:, None]
    np.testing.assert_allclose(table, np.vstack([w, peer.intercept_ - X.mean(0) @ w]), rtol=2e-3)


@jc.model
class Logarithm:
    """It fits log(l2), which the line through two earlier fits gives exactly, and reports the miss."""

    l2: float = jc.path(1.0)

    traits = jc.Traits(takes_start=True, tiling=lambda data: jc.Tiling(lanes=10))

    def fit(self, data, key, **given):
        miss = jnp.abs(given.get("start", 0.0) - jnp.log(self.l2))
        return jnp.log(self.l2), jc.Info(objective=miss, converged=(miss < 1e-4) | (self.l2 > 2))

    def apply(self, params, X):
        return jc.predictions.class_scores(X[:, 0])


PATH = jc.grid(Logarithm, l2=np.geomspace(10, 1e-3, 8))


def test_tile_wishes_and_warm_starts_are_met():
    assert jc.plan(PATH, X, Y).tiles == 4
    assert (
        jc.plan(
            jc.grid(lambda l2: jc.chain(jc.standardize(), Logarithm(l2)), l2=np.geomspace(10, 1e-3, 8)), X, Y
        ).tiles
        == 4
    )
    miss = jc.cross_validate(PATH, X, Y).info.objective
    assert (miss[:2] > 0.5).all()
    assert (miss[2:] < 1e-4).all()


def test_tuned_starts_its_inner_fits_in_the_same_way():
    data = jc.data(X, Y)
    assert jc.tuned(PATH).fit(data, jax.random.key(0))[1].converged
    assert not jc.tuned(jc.grid(Logarithm, l2=[10.0, 1.0])).fit(data, jax.random.key(0))[1].converged


def test_importances_are_named_and_add_up_to_one():
    class Means(NamedTuple):
        means: jax.Array

        def importances(self, model):
            return np.ptp(self.means, axis=0)

    @jc.model
    class Spread:
        def fit(self, data, key):
            return Means(NearestMean().fit(data, key)[0]), jc.Info()

        def apply(self, params, X):
            return NearestMean().apply(params.means, X)

    apart = np.abs(X[Y == 0].mean(0) - X[Y == 1].mean(0))
    found = jc.fit(Spread(), X, Y).importances(list("abcd"))
    assert found.to_dict() == pytest.approx(dict(zip("abcd", apart / apart.sum(), strict=True)), abs=1e-5)


def test_a_wrapper_composes_traits_and_short_forms_still_count():
    @jc.model
    class Wrapper:
        base: jc.Model
        counts_rows = True

        def fit(self, data, key, start=None):
            return self.base.fit(data, key)

        def apply(self, params, X):
            return self.base.apply(params, X)

    around_forest = jc.Traits.of(Wrapper(jc.forest()))
    assert around_forest == jc.Traits(
        takes_missing=True, random=True, counts_rows=True, bulky=True, tiling=around_forest.tiling
    )
    assert around_forest.tiling(jc.data(X, Y)) == jc.Tiling(1, whole_fits=True)
    around_logistic = jc.Traits.of(Wrapper(jc.logistic()))
    assert around_logistic == jc.Traits(takes_start=True, counts_rows=True, tiling=around_logistic.tiling)
    assert around_logistic.tiling(jc.data(X, Y)) is None
    wish = jc.Traits.of(Wrapper(jc.each_target(jc.kernel_svm()))).tiling(jc.data(X, np.c_[Y, 1 - Y]))
    lanes = 128 if library.in_use() else 15
    assert wish == jc.Tiling(lanes, shared_bytes=4 * len(Y) ** 2, walks_paths=library.in_use())


def test_a_wrapper_may_ask_more_than_its_first_model(page):
    assert not jc.Traits.of(page.Mean(page.Stagewise(), page.Ridge())).takes_missing
    assert jc.Traits.of(page.Mean(page.Stagewise(), jc.forest())).random


@pytest.mark.parametrize("rounds", [0, 5.5, -1])
def test_a_count_of_stages_must_be_whole(page, rounds):
    with pytest.raises(
        ValueError, match=f"Stagewise.rounds must be a whole number, above 0, but is {rounds}"
    ):
        jc.grid(page.Stagewise, rounds=[1, rounds])


def test_traits_of_another_form_are_refused():
    methods = {"fit": NearestMean.fit, "apply": NearestMean.apply}
    with pytest.raises(TypeError, match="class attribute or a method"):
        jc.model(type("Annotated", (), methods | {"__annotations__": {"traits": jc.Traits}}))
    with pytest.raises(TypeError, match=r"Loose.traits must give jc.Traits"):
        jc.fit(jc.model(type("Loose", (), methods | {"traits": {"random": True}}))(), X, Y)
    for tiling in (jc.Tiling(8), lambda data: 8):
        with pytest.raises(TypeError, match="function of the Data that gives"):
            jc.plan(jc.model(type("Wish", (), methods | {"traits": jc.Traits(tiling=tiling)}))(), X, Y)
    with pytest.raises(AttributeError, match="typo"):
        jc.Traits.of(jc.model(type("Typo", (), methods | {"traits": property(lambda self: self.typo)}))())


def test_stages_stand_for_their_count_in_arithmetic():
    def sums(tree):
        return jnp.arange(4) < tree.depth, 10 - tree.depth, jnp.minimum(tree.depth, 9), tree.depth.most

    lanes = dataclasses.replace(jc.tree(), depth=np.array([1, 3]), min_leaf=np.zeros(2), features=np.ones(2))
    below, rest, count, most = jax.vmap(sums)(lanes)
    assert below.sum(1).tolist() == count.tolist() == [1, 3]
    assert (rest.tolist(), most.tolist()) == ([9, 7], [3, 3])
