import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import expit, softmax

import jaxclass as jc
from jaxclass.engine.tiles import TilePrograms
from jaxclass.nets.batches import draws
from tests.support import KEY, blobs, compilations, gap

X, Y = blobs(classes=3)


def test_the_pure_function_is_the_formula():
    random = np.random.default_rng(0)
    (V, a), (W, b) = layers = [(random.normal(size=s), random.normal(size=s[0])) for s in ((5, 4), (3, 5))]
    expected = [W @ expit(V @ x + a) + b for x in X]
    np.testing.assert_allclose(jc.predictions.mlp(X, layers, jax.nn.sigmoid), expected, atol=1e-5)
    np.testing.assert_allclose(jc.predictions.mlp(X[0], layers, jax.nn.sigmoid), expected[0], atol=1e-5)


@pytest.mark.slow
def test_an_epoch_is_a_step_of_backpropagation_with_its_schedule():
    settings = {"optimizer": optax.sgd, "schedule": lambda epochs: 1 / (1 + epochs)}
    first, second = (
        jc.fit(jc.mlp(5, "sigmoid", 0.5, 0.1, count, **settings), X, Y).params for count in (1, 2)
    )
    (V, a), (W, b) = first
    hidden = expit(X @ V.T + a)
    outer = (softmax(hidden @ W.T + b, 1) - np.eye(3)[Y]) / len(Y)
    inner = outer @ W * hidden * (1 - hidden)
    slopes = [inner.T @ X + 0.1 * V, inner.sum(0), outer.T @ hidden + 0.1 * W, outer.sum(0)]
    for old, new, slope in zip((V, a, W, b), jax.tree.leaves(second), slopes, strict=True):
        np.testing.assert_allclose(new, old - 0.25 * slope, atol=1e-5)


def test_with_no_hidden_layer_it_reaches_the_optimum_of_logistic_regression():
    X, y = blobs()
    ((W, b),) = jc.fit(jc.mlp((), learning_rate=1.0, l2=0.05, epochs=200, optimizer=optax.sgd), X, y).params
    assert gap(SimpleNamespace(w=W[0], bias=-b[0], origin=np.zeros(4)), X, y, 0.05) < 1e-5


def test_validation_stops_overfitting():
    X, y = blobs(200, 30)
    y = np.where(np.arange(200) % 4, y, 1 - y)
    grid = jc.grid(jc.mlp, hidden=64, learning_rate=3e-3, batch=32, epochs=range(1, 61))
    with pytest.warns(jc.FitWarning, match="did not converge"):  # The first epochs do not beat a guess.
        cv = jc.cross_validate(grid, X, y, metric="log_loss")
    assert cv.converged[10:].all()
    training, held_out = cv.info.objective.mean(1), cv.scores["log_loss"].mean(1)
    assert training[-1] < 0.1 * training[0]
    assert cv.best["epochs"] < 20
    assert held_out[-1] > 1.3 * held_out.min()
    assert cv.info.iterations[[0, -1], 0].tolist() == [5, 300]


@pytest.mark.slow
def test_rates_penalties_and_seeds_share_a_program_and_a_diverged_lane_cannot_win():
    def run(rates, l2, seeds):
        return jc.cross_validate(jc.grid(jc.mlp, hidden=8, learning_rate=rates, l2=l2, seed=seeds), X, Y, 3)

    with pytest.warns(jc.FitWarning, match="12 of 24 fits .* diverged"):
        cv = run([1e4, 0.03], [1e-2, 1e-3], [0, 1])
    assert cv.info.diverged.all(1).tolist() == cv.failed.any(1).tolist() == [True] * 4 + [False] * 4
    assert cv.best["learning_rate"] == 0.03
    assert len(set(cv.scores["log_loss"][4:, 0])) == 4
    with compilations() as events:
        run([0.01, 0.02], [0.1, 0.2], [5, 6])
    assert not events
    with pytest.raises(FloatingPointError, match="diverged; lower learning_rate"):
        jc.fit(jc.mlp(8, learning_rate=1e4), X, Y)


def test_only_fits_that_share_batches_share_a_tile_on_a_cpu(monkeypatch):
    if jax.default_backend() != "cpu":
        pytest.skip("accelerators gain from any lanes")
    shapes = []
    monkeypatch.setattr(TilePrograms, "_compile", lambda tiles: shapes.append(tuple(tiles.shape)) or 1 / 0)
    for axes in (
        {"learning_rate": [0.1, 0.2], "epochs": [1, 2, 3]},
        {"seed": [0, 1]},
        {"learning_rate": [0.1, 0.2], "hidden": (1000, 1000)},
    ):
        with pytest.raises(ZeroDivisionError):
            jc.cross_validate(jc.grid(jc.mlp, **axes), X, Y)
    assert shapes == [(2, 1, 3), (1, 1, 1), (1, 1, 1)]


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_drawn_in_proportion_to_weight(seed):
    weight = np.random.default_rng(seed).integers(0, 4, 40).astype(float)
    live = np.flatnonzero(weight)
    assert sorted(np.asarray(draws(1.0 * (weight > 0), KEY))[: len(live)]) == live.tolist()
    drawn = jax.vmap(functools.partial(draws, weight))(jax.random.split(jax.random.key(seed), 2000))
    counts = np.bincount(np.ravel(drawn[:, : len(live)]), minlength=40) / 2000
    np.testing.assert_allclose(counts, weight / weight.sum() * len(live), atol=0.05)
    assert not counts[weight == 0].any()


def test_a_million_rows_are_each_drawn_as_their_weight_asks():
    """Systematic resampling rounds the running count, so that is never a whole draw off."""
    weight = np.random.default_rng(0).uniform(0.1, 1, 1_000_000).astype(np.float32)
    running = np.cumsum(np.bincount(draws(weight, KEY), minlength=len(weight)))
    behind = running - np.cumsum(weight, dtype=float) / weight.mean(dtype=float)
    assert np.ptp(behind) < 1.01


@pytest.mark.slow
def test_bytes_stay_bytes_and_a_memory_map_gives_the_same_model(tmp_path):
    pixels = np.clip(128 + 30 * X, 0, 255).astype(np.uint8).reshape(-1, 2, 2)
    np.save(tmp_path / "X.npy", pixels)
    model = jc.mlp(8, epochs=3, batch=32, preprocess=jc.images.normalize, augment=jc.images.random_flip)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    whole, streamed = (jc.cross_validate(model, rows, Y, 2) for rows in (pixels, mapped))
    assert whole._task.data.X.dtype == np.uint8
    assert not jax.tree.leaves(streamed._task.data.X)
    np.testing.assert_allclose(streamed.out_of_fold(), whole.out_of_fold(), atol=1e-5)
    np.testing.assert_allclose(
        streamed.refit().predict_proba(mapped), whole.refit().predict_proba(pixels), atol=1e-5
    )


@pytest.mark.filterwarnings("ignore:.*did not converge")  # So few steps may not beat a guess.
def test_an_ensemble_averages_the_posteriors_of_different_members():
    fitted = jc.fit(jc.ensemble(jc.mlp(8, jnp.tanh, epochs=3), members=3), X, Y)
    members = [jax.tree.map(lambda leaf, k=k: leaf[k], fitted.params.members) for k in range(3)]
    each = [softmax(jc.predictions.mlp(X, layers, jnp.tanh), 1) for layers in members]
    np.testing.assert_allclose(fitted.predict_proba(X), np.mean(each, 0), atol=1e-5)
    assert np.abs(each[0] - each[1]).max() > 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": 0}, "hidden must be a whole number, above 0"),
        ({"activation": "swish"}, "activation must be"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"optimizer": optax.sgd(0.1), "learning_rate": 0.1}, "has a rate already"),
        ({"optimizer": "adam"}, "must come from optax"),
        ({"augment": True}, "augment must be a function"),
        ({"preprocess": np.log}, "log must be written with jax.numpy"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.fit(jc.mlp(**settings), X, Y)
