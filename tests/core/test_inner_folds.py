"""What reaches the folds inside `tuned` and `calibrated`: two weights, groups and the order of time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

import jaxclass as jc
from jaxclass.core.data import against_the_rest, weigh_classes
from jaxclass.core.inner_folds import inner_folds
from tests.support import KEY, Threshold, blobs

pytestmark = pytest.mark.filterwarnings("ignore:The best")
N = 60
Y = np.arange(N) % 2
TIMES = np.random.default_rng(0).permutation(N)


@jc.model
class Historian:
    """The first feature is the row's time. It gives the second as h only for rows after all that it saw."""

    slope: float = 1.0

    def fit(self, data, key):
        return jnp.where(data.weight > 0, data.X[:, 0], -1).max(), jc.Info()

    def apply(self, latest, X):
        h = self.slope * jnp.where(X[:, 0] > latest, 1, -3) * X[:, 1]
        return jc.predictions.class_scores(h)


def history(times, y=Y):
    """Shuffled folds would find the slope -1 better, and time folds find +1."""
    return np.column_stack([times, y - 0.5])


SLOPES = jc.grid(Historian, slope=[-1.0, 1.0])
TUNED = jc.tuned(SLOPES, 3)


def by_time(pairs):
    order = np.argsort(TIMES)
    return [(order[past], order[now]) for past, now in pairs]


def test_the_users_weight_follows_masks_and_new_labels():
    weight = np.random.default_rng(0).uniform(1, 2, N)
    y = np.minimum(np.arange(N) % 7, 2)
    mask = TIMES < 40
    data = weigh_classes(jc.data(np.eye(N), y, weight), None, True)
    masked = against_the_rest(data.replace(weight=data.weight * mask), jnp.array(1))
    np.testing.assert_allclose(masked.user_weight, weight * mask, rtol=1e-6)

    fold = against_the_rest(data, jnp.array(1)).restricted_to(mask)
    totals = np.bincount(y, fold.weight)
    np.testing.assert_allclose(totals, totals[0], rtol=1e-6)
    np.testing.assert_allclose(fold.user_weight, weight * mask, rtol=1e-6)


@jc.model
class Prior:
    lean: float = 0.0

    def fit(self, data, key):
        return jnp.log(data.class_totals()), jc.Info()

    def apply(self, logs, X):
        return logs + jc.predictions.class_scores(X[:, 0] + self.lean)


@pytest.mark.parametrize("class_weight", ["balanced", {1: 7.0}])
def test_tuned_trains_by_class_weight_and_scores_without_it(class_weight):
    X, _ = blobs()
    y = (X[:, 0] + X[:, 1] > 1.5).astype(int)
    weight = np.random.default_rng(0).uniform(size=103)
    grid = jc.grid(Prior, lean=[-2.0, -1.0, 0.0])
    cv = jc.cross_validate(grid, X, y, weights=weight, class_weight=class_weight, metric="log_loss")
    factors, balanced = (None, True) if class_weight == "balanced" else (np.array([1, 7.0]), False)
    data = weigh_classes(jc.data(X, y, weight), factors, balanced)
    choice, _ = jc.tuned(grid, metric="log_loss").fit(data, KEY)
    np.testing.assert_allclose(choice.scores, cv.scores["log_loss"].mean(1), rtol=1e-5)


def test_calibration_ignores_class_weight_for_each_target_too():
    X, _ = blobs()
    noise = np.random.default_rng(0).normal(size=(103, 2))
    y = X[:, :1] + noise > [1.5, 0]
    fitted = jc.fit(jc.calibrated(Prior()), X, y, class_weight="balanced")
    np.testing.assert_allclose(fitted.predict_proba(X).mean(0), y.mean(0), atol=0.02)


@pytest.mark.parametrize("gap", [0, 2])
def test_inner_folds_are_time_folds_of_the_training_rows(gap):
    outer = jc.time_folds(TIMES // 2, 2, gap=gap)
    past = np.asarray(outer.training(1))
    data = jc.data(np.eye(N), Y, past).replace(time=outer.time)
    inner = jax.jit(inner_folds, static_argnums=1)(data, 3, KEY)
    days = np.unique(TIMES[past] // 2)
    for fold, (before, now) in enumerate(TimeSeriesSplit(3, gap=gap).split(days)):
        np.testing.assert_array_equal(inner.training(fold) & past, np.isin(TIMES // 2, days[before]))
        np.testing.assert_array_equal(inner.held_out(fold) & past, np.isin(TIMES // 2, days[now]))


def test_inner_time_folds_keep_groups_whole():
    groups = TIMES // 7
    data = jc.data(np.eye(N), Y, groups=groups).replace(time=jc.time_folds(TIMES).time)
    inner = inner_folds(data, 3, KEY)
    for fold in range(3):
        past, now = np.asarray(inner.training(fold)), np.asarray(inner.held_out(fold))
        assert TIMES[past].max() < TIMES[now].min()
        assert not set(groups[now]) & set(groups[~now])


def test_few_times_give_few_folds_and_one_time_is_shuffled():
    years = TIMES // 20
    time = jc.time_folds(years, 2).time
    two = inner_folds(jc.data(np.eye(N), Y, years < 2).replace(time=time), 3, KEY)
    assert [bool(two.held_out(fold)[years < 2].any()) for fold in range(3)] == [False, False, True]
    np.testing.assert_array_equal(two.training(2), years == 0)

    data = jc.data(np.eye(N), Y, years < 1)
    one = inner_folds(data.replace(time=time), 3, KEY)
    np.testing.assert_array_equal(one.ids.max(0), jc.kfold(data, 3).ids[0])


@pytest.mark.parametrize(
    ("times", "folds"),
    [
        (TIMES, jc.time_folds(TIMES, 2)),
        (np.arange(N), TimeSeriesSplit(2)),
        (np.arange(N)[::-1], [(range(40, N), range(20, 40)), (range(20, N), range(20))]),
    ],
    ids=["time_folds", "TimeSeriesSplit", "newest first"],
)
def test_tuned_follows_time_in_every_fold_and_in_the_refit(times, folds):
    cv = jc.cross_validate(TUNED, history(times), Y, folds)
    assert cv.winners() == [{"slope": 1.0}] * 2
    assert cv.refit().model.slope == 1


def test_pairs_give_the_order_of_their_stretches_and_other_folds_give_none():
    pairs = by_time(TimeSeriesSplit(4, gap=2, max_train_size=20).split(TIMES))
    for given in (pairs, pairs[::-1]):
        rank = jc.cross_validate(Threshold(), history(TIMES), Y, given).folds.time.rank
        assert rank.max() > 4
        assert (np.diff(rank[np.argsort(TIMES)]) >= 0).all()
    for given in (4, pairs[:1], [pairs[0], pairs[0][::-1]]):
        assert jc.cross_validate(Threshold(), history(TIMES), Y, given).folds.time is None
    assert jc.fit(TUNED, history(TIMES), Y).model.slope == -1


@pytest.mark.slow
def test_time_passes_through_wrappers_curves_and_cv_loss():
    X, folds = history(TIMES), jc.time_folds(TIMES, 2)
    nested = jc.one_vs_rest(jc.tuned(jc.calibrated(TUNED, folds=2), 2))
    assert jc.cross_validate(nested, X, np.column_stack([Y, Y]), folds).scores["auc"].min() == 1
    assert jc.cross_validate(jc.calibrated(Historian(), folds=3), X, Y, folds).scores["brier"].max() < 0.05
    assert not jc.learning_curve(TUNED, X, Y, [0.6, 1.0], folds)["error"].any()
    assert jc.cv_loss(TUNED, jc.data(X, Y), folds) == pytest.approx(np.logaddexp(0, -0.5))


@jc.model
class Unsure:
    """Imprecise whenever some row is held out."""

    def fit(self, data, key):
        return (), jc.Info(imprecise=(data.weight == 0).any())

    def apply(self, params, X):
        return Threshold().apply(params, X)


@pytest.mark.parametrize("wrapper", [jc.one_vs_rest, jc.ensemble])
def test_wrappers_pass_on_that_a_fit_is_imprecise(wrapper):
    data = jc.data(*blobs(), weights=np.arange(103) > 0)
    assert wrapper(Unsure()).fit(data, KEY)[1].imprecise


@pytest.mark.parametrize("wrapper", [jc.tuned, jc.calibrated])
@pytest.mark.slow
def test_an_imprecise_inner_fit_is_reported(wrapper):
    data = jc.data(*blobs())
    assert wrapper(Unsure()).fit(data, KEY)[1].imprecise
    assert not wrapper(Threshold()).fit(data, KEY)[1].imprecise
