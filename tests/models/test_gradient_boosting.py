import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.tree import DecisionTreeRegressor

import jaxclass as jc
from jaxclass.engine.grid import families
from tests.support import blobs


def newton_boosting(X, weights, start, derivatives, rounds, rate=0.3, depth=2):
    """Each round regresses -g / h on X, under the weights h."""
    scores = np.tile(start, (len(X), 1))
    for _ in range(rounds):
        for output, (g, h) in enumerate(zip(*(part.T for part in derivatives(scores)), strict=True)):
            scores[:, output] += rate * DecisionTreeRegressor(max_depth=depth).fit(
                X, -g / h, weights * h
            ).predict(X)
    return scores


def plain(rounds=5, **settings):
    return jc.gradient_boosting(rounds, 0.3, 2, l2=0.0, min_leaf=0.0, **settings)


@pytest.mark.parametrize("classes", [2, 3])
def test_rounds_are_newton_steps_on_the_log_loss(classes):
    X, y = blobs(classes=classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    prior = np.log(np.bincount(y, weights))

    def derivatives(scores):
        p = expit(scores) if classes == 2 else softmax(scores, 1)
        return p - np.eye(classes)[y][:, -p.shape[1] :], p * (1 - p) * (1 if classes == 2 else 3 / 2)

    scores = newton_boosting(X, weights, prior[1:] - prior[0] if classes == 2 else prior, derivatives, 5)
    expected = expit(scores) if classes == 2 else softmax(scores, 1)
    found = jc.fit(plain(), X, y, weights).predict_proba(X)
    np.testing.assert_allclose(found[:, -expected.shape[1] :], expected, atol=1e-4)


def test_the_penalty_matches_scikit_learns():
    X, y = blobs(200)
    settings = {"max_depth": 2, "max_iter": 8, "min_samples_leaf": 1, "l2_regularization": 4.0}
    peer = HistGradientBoostingClassifier(learning_rate=0.3, **settings).fit(X, y)
    fitted = jc.fit(jc.gradient_boosting(8, 0.3, 2, l2=4 / 200, min_leaf=0.0), X, y)
    np.testing.assert_allclose(fitted.predict_proba(X), peer.predict_proba(X), atol=1e-4)


def test_a_loss_of_the_users_is_differentiated():
    def squared(h, y, target):
        return (h - target * y) ** 2 / 2

    X, y = blobs()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    goal = 3 * (2 * y[:, None] - 1.0)
    start = np.average(goal, 0, weights)
    expected = newton_boosting(X, weights, start, lambda scores: (scores - goal, np.ones_like(scores)), 5)
    fitted = jc.fit(plain(loss=squared, target=3.0), X, y, weights)
    np.testing.assert_allclose(fitted.scores(X)[:, 1:], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "loss"),
    [(2, lambda h, y: jnp.logaddexp(0, -y * h)), (3, lambda scores, y: -jax.nn.log_softmax(scores)[y])],
)
def test_the_log_loss_written_by_the_user_gives_the_built_in_model(classes, loss):
    X, y = blobs(classes=classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) * np.where(y == 0, 0.01, 1)
    own, built_in = (jc.fit(plain(loss=each, rows=0.8), X, y, weights) for each in (loss, None))
    np.testing.assert_allclose(own.predict_proba(X), built_in.predict_proba(X), atol=1e-3)


def test_min_leaf_and_rows_are_shares():
    X, y = blobs(1000)
    trees = jc.fit(jc.gradient_boosting(1, min_leaf=0.2), X, y).params.trees()
    _, counts = np.unique(jax.tree.map(lambda part: part[0], trees).leaves(X), return_counts=True)
    assert len(counts) > 2
    assert counts.min() >= 200

    distinct = np.arange(1000.0)[:, None]
    for groups, units in ((None, 1000), (np.arange(1000) // 2, 500)):
        model = jc.gradient_boosting(1, depth=None, l2=0.0, min_leaf=0.0, rows=0.3, bins=None)
        drawn = jc.fit(model, distinct, np.arange(1000) % 2, groups=groups).params.members
        leaves = np.sum(drawn.left > 0) + 1  # One for each stretch of drawn rows that have the same label.
        assert leaves == pytest.approx(300 if units == 500 else 300 / 1.7, rel=0.2)


def test_a_search_is_one_program_and_rounds_are_a_path():
    X, y = blobs()
    axes = {"depth": [1, 3], "features": [None, 0.5], "rows": [0.6, 1], "l2": [None, 0.1], "rounds": [2, 6]}
    grid = jc.grid(jc.gradient_boosting, **axes)
    (family,) = families(grid.models)
    assert len(family.runs) == 16
    cv = jc.cross_validate(grid, X, y, 3)
    alone = jc.cross_validate(grid.models[10], X, y, 3)
    np.testing.assert_allclose(cv.out_of_fold(10), alone.out_of_fold(), atol=1e-6)
    assert len({cv.out_of_fold(candidate).tobytes() for candidate in range(32)}) == 32


def shops(seed):
    random = np.random.default_rng(seed)
    shop = random.choice([*"abcdefg", None], 400)
    X = pd.DataFrame({"size": random.normal(size=400), "shop": shop})
    return X, X["shop"].isin(["a", "d", "f"]).to_numpy() ^ (random.random(400) < 0.1)


def test_categories_are_split_as_sets_and_read_by_the_users_names():
    X, y = shops(0)
    fitted = jc.fit(jc.gradient_boosting(20, 0.3, depth=1), X, y)
    rules = {line.partition(":")[0] for line in fitted.tree_text(member=0).splitlines()}
    assert rules == {"shop in {'a', 'd', 'f'}", "shop not in {'a', 'd', 'f'}"}
    assert list(fitted.importances().index) == ["size", "shop"]
    assert fitted.importances(["one", "other"])["other"] > 0.95
    new = pd.DataFrame({"size": 0.0, "shop": ["a", "b", None, "new"]})
    with pytest.warns(jc.FitWarning, match="training did not see"):
        assert fitted.predict(new).tolist() == [True, False, False, False]


def test_a_trees_set_is_the_best_of_all_sets():
    for seed in range(5):
        X, _ = shops(seed)
        random = np.random.default_rng(seed)
        y, weights = random.random(400) < 0.4, random.uniform(0.5, 2, 400)
        shop = X["shop"].fillna("none").to_numpy()

        def impurity(rows, y=y, weights=weights):
            return 2 * weights[rows & y].sum() * weights[rows & ~y].sum() / weights[rows].sum()

        sets = [each for size in range(1, 5) for each in itertools.combinations(set(shop), size)]
        least = min(impurity(np.isin(shop, each)) + impurity(~np.isin(shop, each)) for each in sets)
        nodes = jc.fit(jc.tree(1), X[["shop"]], y, weights).params
        assert nodes.gain[0, 0] * weights.sum() == pytest.approx(impurity(y | ~y) - least, rel=1e-4)


@pytest.mark.slow
def test_sets_reach_trees_inside_wrappers_but_not_past_a_step_that_mixes_columns():
    X, y = shops(0)
    wrapped = jc.chain(jc.standardize(), jc.calibrated(jc.tuned(jc.grid(jc.tree, depth=[1]), 2), folds=2))
    assert jc.cross_validate(wrapped, X, y).scores["error"].mean() < 0.14
    assert jc.fit(jc.chain(jc.pca(3), jc.tree(1)), X, y).params[-1].category is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.gradient_boosting(rows=2), "rows is a share"),
        (lambda: jc.gradient_boosting(min_leaf=20), "share of the weight"),
        (lambda: jc.gradient_boosting(learning_rate=-1), "learning_rate must be"),
        (lambda: jc.gradient_boosting(n_estimators=5), "no setting 'n_estimators'"),
        (lambda: jc.gradient_boosting(loss="huber"), "must be a function"),
        (lambda: jc.gradient_boosting(loss=jc.losses.hinge), "smooth"),
        (lambda: jc.fit(jc.gradient_boosting(loss=jc.losses.exponential), *blobs(classes=3)), "one_vs_rest"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_share_that_draws_no_row_gets_one_and_not_all():
    fitted = jc.fit(jc.gradient_boosting(3, rows=1e-9), *blobs())
    assert not np.any(fitted.params.members.left)


def test_the_pure_layer_takes_traced_shares_and_refuses_what_it_cannot_do():
    data = jc.data(*blobs())

    def scores(features=None, rate=0.1, X=data.X):
        model = jc.gradient_boosting(2, rate, 2, features=features)
        return model.apply(model.fit(data, jax.random.key(0))[0], X)

    np.testing.assert_allclose(jax.vmap(scores)(jnp.array([0.5, 1.0])), [scores(0.5), scores()], atol=1e-6)
    with pytest.raises(TypeError, match="derivative"):
        jax.grad(lambda rate: scores(rate=rate).sum())(0.1)
    with pytest.raises(ValueError, match="take rows of"):
        scores(X=data.X[0])
