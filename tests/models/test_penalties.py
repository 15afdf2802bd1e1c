"""Factors, groups, and the user's own penalty and many-class loss, against a plain solver in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from scipy.special import expit, softmax

import jaxclass as jc
from jaxclass.inputs.task import read_task
from jaxclass.models.linear.hyperplanes import pose
from jaxclass.models.linear.per_feature import factor_of_each
from jaxclass.solvers import fallback, group_lasso
from jaxclass.solvers.diagonal import diagonal
from jaxclass.solvers.duality import balanced, duality_gap
from jaxclass.solvers.problem import Groups, batch, starting_at
from jaxclass.solvers.unpenalized import orthogonal
from tests.support import KEY, TIGHT, blobs, log_objective, newton

FACTORS = np.array([0, 1, 0.5, 2, 0, 3, 1, 1.5])
GROUPS = np.array([0, 0, 1, 1, 1, 2, 3, 3])
ONES = np.ones(8)
ALONE = np.arange(8)


def rows(classes=2, n=103, d=8):
    """The first four features tell the classes apart."""
    X, y = blobs(n, d, classes)
    X[:, 4:] = np.random.default_rng(1).normal(size=(n, d - 4)) + X[:, :1] / 2
    return X + 1, y


def log_slopes(h, y):
    return expit(h) - y[:, None] if h.shape[1] == 1 else softmax(h, 1) - np.eye(h.shape[1])[y]


def descend(X, y, prox, ridge=0.0):
    """(w, b), by proximal gradients with a fixed step. `ridge` is each feature's L2 penalty."""
    A = np.column_stack([X, -np.ones(len(X))])
    ridge = np.append(np.broadcast_to(ridge, X.shape[1]), 0)[:, None]
    step = 1 / (np.linalg.norm(A, 2) ** 2 / len(A) + ridge.max())
    theta = ahead = np.zeros((A.shape[1], 1 if y.max() == 1 else y.max() + 1))
    for age in range(1500):
        new = ahead - step * (A.T @ log_slopes(A @ ahead, y) / len(A) + ridge * ahead)
        new[:-1] = prox(new[:-1], step)
        ahead = new + age / (age + 10) * (new - theta)
        theta = new
    return np.squeeze(theta[:-1]), np.squeeze(theta[-1])


def optimum(X, y, l1, l2, factors=ONES, groups=None):
    """In the variables factors * w, a group's proximal map has a closed form."""
    unit = np.where(factors > 0, factors, 1)

    def prox(v, step):
        if groups is None:
            return v - np.clip(v, -step * l1, step * l1) * (factors > 0)[:, None]
        for group in set(groups):
            members = (groups == group) & (factors > 0)
            length = max(np.linalg.norm(v[members]), 1e-300)
            v[members] *= max(1 - step * l1 * np.sum(groups == group) ** 0.5 / length, 0)
        return v

    v, b = descend(X / unit, y, prox, l2 * factors / unit**2)
    return (v.T / unit).T, b


def objective(w, b, X, y, l1, l2, factors=ONES, groups=None):
    weighted = (factors * np.asarray(w, float).T).T
    norm = np.abs(weighted).sum()
    if groups is not None:
        norm = sum(np.sum(groups == g) ** 0.5 * np.linalg.norm(weighted[groups == g]) for g in set(groups))
    return log_objective(w, b, X, y, 0) + l1 * norm + l2 / 2 * np.sum(weighted * w)


def assert_optimal(params, X, y, *penalty):
    w, b = optimum(X, y, *penalty)
    lowest = objective(w, b, X, y, *penalty)
    assert objective(params.w, params.b, X, y, *penalty) == pytest.approx(lowest, rel=5e-5)
    np.testing.assert_array_equal(params.w == 0, w == 0)
    return lowest


@pytest.mark.parametrize(("classes", "groups"), [(2, None), (3, GROUPS)], ids=["lasso", "softmax in groups"])
def test_factors_and_groups_reach_the_minimum_with_its_zeros(classes, groups):
    X, y = rows(classes)
    for l1, l2 in [(0.03, 0.0), (0.025, 0.1), (0.0, 0.1), (10.0, 0.0)]:
        fitted = jc.fit(jc.logistic(l2, l1, factors=FACTORS, groups=groups), X, y)
        lowest = assert_optimal(fitted.params, X, y, l1, l2, FACTORS, groups)
        assert fitted.info.objective == pytest.approx(lowest, rel=5e-5)
        assert fitted.params.w.dtype == np.float32  # The quick solver proved it.
        if classes > 2:
            np.testing.assert_allclose(fitted.params.w[FACTORS == 0].sum(1), 0, atol=1e-5)


@pytest.mark.parametrize(("classes", "groups"), [(2, GROUPS), (3, None)], ids=["groups", "softmax"])
def test_the_duality_gap_bounds_the_excess_and_closes_at_the_optimum(classes, groups):
    X, y = rows(classes)
    data = jc.data(X, y)

    @jax.jit
    def gap(model, theta):
        loss, args = model.loss_on(data)
        posed = pose(model, args, data, None)
        lanes = batch(loss, posed.X, jax.tree.map(lambda leaf: leaf[None], posed.problem))
        z = lanes.margins(theta)
        curvature = diagonal(lanes, lanes.curvature(z))
        slopes = jax.vmap(balanced)(lanes.risk_and_residual(z)[1])
        dual = orthogonal(lanes, slopes, lanes.pull_back(slopes), curvature, jnp.array([True]))
        return duality_gap(loss, lanes, theta, z, dual.slopes, dual.pull, curvature.magnitude), dual.feasible

    for l2 in (0.0, 0.1):
        penalty = 0.03, l2, FACTORS, groups
        best, b = optimum(X, y, *penalty)
        for size in (0, 0.03, 0.2):
            w = best + size * np.random.default_rng(0).normal(size=best.shape) * (best.T * (FACTORS == 0)).T
            theta = np.column_stack([np.atleast_2d(w.T), -np.atleast_1d(b)])
            bound, feasible = gap(jc.logistic(l2, 0.03, factors=FACTORS, groups=groups), theta[None])
            excess = objective(w, b, X, y, *penalty) - objective(best, b, X, y, *penalty)
            assert feasible
            assert excess - 1e-6 <= bound <= 1e-4 + size


@pytest.mark.slow
def test_an_outlier_in_an_unpenalized_feature_fools_no_proof():
    X, y = rows()
    X[3, 0] = 1e9
    X[4, 4] = -1e9
    others = np.delete(np.arange(len(y)), [3, 4])
    penalty = 0.03 * len(y) / len(others), 0, FACTORS
    w, b = optimum(X[others], y[others], *penalty)
    assert np.all((X[3:5] @ w > 0) == y[3:5])  # So their loss is 0 there.
    lowest = objective(w, b, X[others], y[others], *penalty) * len(others) / len(y)
    fitted = jc.fit(jc.logistic(l1=0.03, factors=FACTORS), X, y)
    assert fitted.info.objective == pytest.approx(lowest, rel=1e-4)


def test_factors_with_l2_alone_and_an_infinite_one():
    X, y = rows()
    factors = np.array([0.5, 1, np.inf, 2, 4, np.inf, 1, 9])
    kept = factors < np.inf
    w, _ = newton(X[:, kept] / np.sqrt(factors[kept]), y, 0.05)
    found = jc.fit(jc.logistic(0.05, factors=factors, tolerance=TIGHT), X, y).params.w
    np.testing.assert_allclose(found[kept], w / np.sqrt(factors[kept]), atol=1e-3)
    assert not found[~kept].any()


def test_a_feature_that_is_left_out_or_empty_counts_as_in_a_dense_fit():
    X, y = rows()
    X[:, 3] = 0
    factors = np.where(ALONE == 1, np.inf, FACTORS)
    model = jc.logistic(l1=0.02, factors=factors, groups=GROUPS, tolerance=TIGHT)
    found = jc.fit(model, scipy.sparse.csr_array(X), y).params.w
    kept = ALONE != 1
    w, _ = optimum(X[:, kept], y, 0.02, 0, FACTORS[kept], GROUPS[kept])
    np.testing.assert_allclose(found, np.insert(w, 1, 0), atol=2e-3)


@pytest.mark.usefixtures("float64")
def test_the_sturdy_solver_honours_factors():
    X, y = rows(2, 30, 64)
    factors = np.append(FACTORS, np.ones(56))
    data = jc.data(X, y)
    model = jc.logistic(0.01, 0.03, factors=factors)
    loss, args = model.loss_on(data)
    posed = pose(model, args, data, None)
    solution = fallback.smooth(loss, posed.X, posed.problem, starting_at(posed.guess), jnp.array(True))
    assert solution.converged
    assert_optimal(posed.hyperplanes(solution.theta), X, y, 0.03, 0.01, factors)


@pytest.mark.usefixtures("float64")
@pytest.mark.slow
def test_the_gradient_in_a_factor_matches_finite_differences():
    X, y = rows()
    data = jc.data(X, y).replace(provisional=True)

    def total(factor):
        return jc.logistic(0.05, 0.02, factors={0: 0, 1: factor}, tolerance=1e-18).fit(data, KEY)[0].w.sum()

    less, more = (optimum(X, y, 0.02, 0.05, np.r_[0, factor, ONES[2:]])[0].sum() for factor in (0.499, 0.501))
    assert jax.jit(jax.grad(total))(0.5) == pytest.approx((more - less) / 0.002, rel=1e-3)


def test_the_groups_proximal_map_is_exact_in_any_diagonal_metric():
    random = np.random.default_rng(0)
    w = random.normal(size=(2, 8))
    step = 10 ** random.uniform(-2, 2, (2, 8))
    step[:, 5] = 10
    threshold = np.array([[0, 0.3, 0.1, 2, 0.5, 1, np.inf, 0.01]])
    groups = Groups(GROUPS, np.bincount(GROUPS))
    x = np.asarray(jax.jit(group_lasso.shrink)(groups, w, step, threshold), float)
    assert not x[:, [5, 6]].any()
    for members in ([0, 1], [2, 3, 4], [7]):
        weighted = threshold[:, members] * x[:, members]
        gradient = threshold[:, members] * weighted / np.linalg.norm(weighted)
        np.testing.assert_allclose(x[:, members] + step[:, members] * gradient, w[:, members], rtol=1e-4)


def table():
    X, y = rows()
    frame = pd.DataFrame(X[:, :5], columns=["age", "a", "b", "c", "d"])
    frame.insert(1, "site", np.array(["north", "south", "west"])[np.arange(len(y)) // 2 % 3])
    return frame, y


def scaled(**settings):
    return jc.chain(jc.standardize(), jc.logistic(**settings))


@pytest.mark.slow
def test_names_stand_for_their_features_in_grids_refits_and_files(tmp_path):
    frame, y = table()
    factors = pd.Series({"site=west": 0.1, "d": np.inf, "site": 0.2, "age": 0})
    groups = {"site": "place", "a": "genes", "b": "genes"}
    grid = jc.grid(scaled, l1=[0.1, 0.03, 0.01], factors=[factors], groups=groups)
    cv = jc.cross_validate(grid, frame, y, folds=3, metric="log_loss")
    assert cv.converged.all()
    assert "l1=0.03" in str(cv)
    cv.save(tmp_path / "cv")
    cv.refit().save(tmp_path / "model")
    assert jc.load(tmp_path / "cv").best["factors"].equals(factors)

    loaded = jc.load(tmp_path / "model")
    X = pd.get_dummies(frame)[loaded.coefficients().index[:-2].str.replace("=", "_")].to_numpy(float)
    in_order = np.array([0, 0.2, 0.2, 0.1, 1, 1, 1]), np.array([0, 1, 1, 1, 2, 2, 3])
    w, _ = optimum((X - X.mean(0)) / X.std(0), y, cv.best["l1"], 0, *in_order)
    expected = np.append(w / X.std(0), 0)
    np.testing.assert_allclose(loaded.coefficients()[:-1], expected, atol=3e-3)
    np.testing.assert_allclose(jc.fit(loaded.model, frame, y).coefficients()[:-1], expected, atol=3e-3)


def test_names_reach_inner_models_and_may_be_whole_numbers():
    X, y = rows()
    tuned = jc.tuned(jc.grid(scaled, l1=[0.1, 0.2], factors=[{7: 0}, {7: 2}]))
    task, _ = read_task([tuned], pd.DataFrame(X, columns=ALONE[::-1]), y, 3)
    (stack,) = task.rewritten(tuned).stacks
    _, last = stack.find(3)
    assert factor_of_each(last.steps[-1].factors, 8).tolist() == [2, 1, 1, 1, 1, 1, 1, 1]


def soft_threshold(w, step):
    return w - jnp.clip(w, -step, step)


def absolute(w):
    return jnp.abs(w).sum()


LASSO = jc.Penalty(absolute, soft_threshold)


def test_a_penalty_of_ones_own_is_a_path():
    X, y = rows()
    cv = jc.cross_validate(jc.grid(jc.linear, l1=[0.5, 0.05, 0.01], penalty=LASSO), X, y, folds=3)
    assert cv.converged.all()
    training = np.asarray(cv.folds.training(1))
    for index, settings in enumerate(cv.grid.settings):
        assert_optimal(cv.params(index, 1), X[training], y[training], settings["l1"], 0)
    assert jc.linear(penalty=LASSO).l1 == 1


def test_a_penalty_gets_w_as_in_the_parameters_with_empty_columns_too():
    X, y = rows(3)
    X[:, 5] = 0

    def nuclear_about_one(xp):
        def prox(w, step):
            left, values, right = xp.linalg.svd(w - (ALONE > 4)[:, None], full_matrices=False)
            return left * xp.maximum(values - step, 0) @ right + (ALONE > 4)[:, None]

        return jc.Penalty(lambda w: xp.linalg.norm(w - (ALONE > 4)[:, None], "nuc"), prox)

    w, _ = descend(X, y, lambda w, step: nuclear_about_one(np).prox(w, 0.1 * step))
    model = jc.linear(jc.losses.softmax, l1=0.1, penalty=nuclear_about_one(jnp))
    np.testing.assert_allclose(jc.fit(model, scipy.sparse.csr_array(X), y).params.w, w, atol=3e-3)


def test_a_constraint_follows_the_users_code_and_is_saved(tmp_path):
    X, y = rows()
    limit = [0.0]
    box = jc.Penalty(lambda w: 0, lambda w, step: jnp.clip(w, -limit[0], limit[0]))
    model = jc.linear(penalty=box)
    for limit[0] in (0.1, 0.3):
        fitted = jc.fit(model, X, y)
        bounds = [(-limit[0], limit[0])] * 8 + [(None, None)]
        best = scipy.optimize.minimize(
            lambda t: log_objective(t[:8], t[8], X, y, 0), np.zeros(9), bounds=bounds
        )
        assert fitted.info.objective == pytest.approx(best.fun, rel=1e-5)
    fitted.save(tmp_path / "model")
    np.testing.assert_array_equal(jc.load(tmp_path / "model", model).predict(X), fitted.predict(X))
    limit[0] = 0.5
    with pytest.raises(ValueError, match="does not compute"):
        jc.load(tmp_path / "model", model)


def cross_entropy(h, y):
    return jax.nn.logsumexp(h) - h[y]


def least_squares(h, y, target=1.0):
    """It changes when all scores shift alike."""
    return jnp.sum((h - target * jax.nn.one_hot(y, len(h))) ** 2) / 2


def test_a_loss_of_class_scores_takes_two_classes_too():
    X, y = rows()
    params = jc.fit(jc.linear(cross_entropy, 0.01), X, y).params
    lowest = log_objective(*newton(X, y, 0.01), X, y, 0.01)
    assert log_objective(params.w, params.b, X, y, 0.01) == pytest.approx(lowest, rel=5e-5)


def test_a_loss_that_changes_with_a_shift_keeps_its_own_optimum():
    X, y = rows(3)
    centred = X - X.mean(0)
    targets = 2 * np.eye(3)[y]
    w = np.linalg.solve(centred.T @ centred / len(y) + 0.1 * np.diag(FACTORS), centred.T @ targets / len(y))
    model = jc.linear(least_squares, 0.1, factors=FACTORS, target=2.0, tolerance=TIGHT)
    np.testing.assert_allclose(jc.fit(model, X, y).scores(X), centred @ w + targets.mean(0), atol=1e-3)


@pytest.mark.usefixtures("float64")
def test_the_sturdy_solver_takes_a_loss_of_class_scores():
    X, y = rows(3)
    data = jc.data(X, y)
    model = jc.linear(cross_entropy, 0.01)
    loss, args = model.loss_on(data)
    posed = pose(model, args, data, None)
    solution = fallback.smooth(loss, posed.X, posed.problem, starting_at(posed.guess), jnp.array(True))
    assert solution.converged
    assert solution.objective == pytest.approx(log_objective(*newton(X, y, 0.01), X, y, 0.01), rel=1e-7)


def test_a_class_with_no_rows_changes_nothing():
    X, y = rows(4)
    kept = y < 3
    data = jc.data(X, y, kept * 1.0, n_classes=4)
    params, info = jc.linear(cross_entropy, 0.01).fit(data.replace(provisional=True), KEY)
    assert info.converged
    w, b = newton(X[kept], y[kept], 0.01)
    np.testing.assert_allclose(softmax(params.scores(X), 1)[:, :3], softmax(X @ w - b, 1), atol=3e-3)


@pytest.mark.slow
def test_the_laws_hold():
    model = jc.logistic(l1=0.02, factors=[0, 1, 2, np.inf, 0.5], groups={1: "a", 2: "a"})
    jc.testing.check_model(model, *rows(2, 90, 5))


def fit(model, classes=2):
    return jc.fit(model, *rows(classes))


def slope_in_l2(classes=2, **settings):
    data = jc.data(*rows(classes))
    return jax.grad(lambda l2: jc.linear(l2=l2, **settings).fit(data, KEY)[0].w.sum())(0.1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jc.logistic(factors=[1, -1]), "feature 1 is -1"),
        (lambda: jc.logistic(factors={"age": np.nan}), "feature 'age' is nan"),
        (lambda: jc.logistic(factors=["age"]), "one number for each feature"),
        (lambda: jc.logistic(factors=pd.Series([1, 2], ["a", "a"])), "'a' more than once"),
        (lambda: jc.grid(jc.logistic, factors=FACTORS), r"factors=\[factors\]"),
        (lambda: fit(jc.logistic(factors=[1] * 7)), "7 values, but the model gets 8"),
        (lambda: jc.fit(jc.logistic(factors=ONES), *rows(d=7)), "8 values, but the model gets 7"),
        (lambda: fit(jc.logistic(factors={8: 0})), "factors names 8"),
        (lambda: jc.fit(scaled(factors={"Age": 0}), *table()), "names 'Age', which X does not have"),
        (lambda: jc.fit(jc.chain(jc.pca(2), jc.logistic(factors={"age": 0})), *table()), "'age'.*no names"),
        (lambda: fit(jc.chain(jc.pca(2), jc.logistic(factors={2: 0}))), "positions 2, but there are 2"),
        (lambda: jc.approximate_loo(jc.logistic(factors=FACTORS), *rows()), "with factors"),
        (lambda: jc.logistic(groups=GROUPS), "needs an l1"),
        (lambda: jc.logistic(l1=1, groups={"genes": ["a", "b"]}), "each feature's group"),
        (lambda: jc.logistic(l1=1, groups=[0, np.nan]), "nan for feature 1"),
        (lambda: fit(jc.logistic(l1=1, groups=[0, 0])), "groups has 2 values"),
        (lambda: jc.linear(penalty="l1"), r"jc.Penalty\(value, prox\)"),
        (lambda: jc.linear(penalty=jc.Penalty(absolute, None)), "prox must be a function"),
        (lambda: jc.linear(penalty=jc.Penalty(soft_threshold, absolute)), "as its value"),
        (lambda: jc.linear(penalty=LASSO, factors=FACTORS), "inside your Penalty"),
        (lambda: fit(jc.linear(penalty=jc.Penalty(jnp.abs, soft_threshold))), "one number"),
        (lambda: fit(jc.linear(penalty=jc.Penalty(absolute, lambda w, step: step))), "shape of w"),
        (lambda: fit(jc.linear(penalty=jc.Penalty(np.linalg.norm, soft_threshold))), "jax.numpy"),
        (lambda: fit(jc.linear(lambda h, y: jnp.sum((h - y) ** 2))), "not clear whether"),
        (lambda: fit(jc.linear(lambda h, y: (h - y) ** 2), 3), "one_vs_rest"),
        (lambda: fit(jc.linear(lambda h, y: h - h[y]), 3), "one number"),
        (lambda: jc.approximate_loo(jc.linear(cross_entropy), *rows(3)), "for two classes"),
        (lambda: slope_in_l2(l1=0.1, groups=GROUPS), "no derivative"),
        (lambda: slope_in_l2(penalty=LASSO), "no derivative"),
        (lambda: slope_in_l2(3, loss=cross_entropy), "no derivative"),
    ],
)
def test_misuse_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
