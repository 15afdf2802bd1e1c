"""What can be known of a GPU and a TPU without one: each model's tile programs, as lowered for them."""

import re

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jaxclass as jc
from jaxclass.core import packing
from jaxclass.engine.grid import as_grid, families
from jaxclass.engine.programs import anchor_tile, fit_tile, score_tile
from jaxclass.engine.tiles import fill, share_of_a_device, wished
from jaxclass.inputs.task import read_task
from jaxclass.native import library
from jaxclass.solvers import decomposition
from tests.support import SmallNet, bars, blobs, counts, focal, messy, reviews, scaled_logistic

DENSE = blobs(classes=3)
MAPS = jc.select_best(3), jc.pca(2), jc.polynomial(), jc.nystroem(8), jc.fourier(8)
EXACT = {
    "softmax": (jc.grid(scaled_logistic, l2=[0.1, 0.01]), blobs(3000, classes=3)),
    "wide": (jc.linear(focal, gamma=1.0), blobs(20, 60)),
    "lasso": (jc.logistic(l1=0.01), blobs(20, 600)),
    "frame": (jc.one_vs_rest(jc.svm(0.1)), messy()),
    "hard": (jc.hard_margin_svm(), blobs()),
    "kernel": (jc.kernel_svm(0.1), DENSE),
    "no gram": (jc.kernel_svm(0.1, kernel="polynomial", gram_bytes=0), blobs(600)),
    "sparse": (jc.chain(jc.tfidf(), jc.logistic()), counts()),
    "prose": (scaled_logistic(0.1), reviews()),
    "maps": (jc.chain(*MAPS, jc.feature_penalties(jc.logistic(), [0.1] * 8)), DENSE),
    "calibrated": (jc.calibrated(jc.logistic()), DENSE),
    "tuned": (jc.tuned(jc.grid(jc.logistic, l2=[0.1, 0.01]), 3), DENSE),
    "trees": (jc.grid(jc.tree, depth=[1, 3]) + jc.tree(2, split="oblique") + jc.forest(3), DENSE),
    "gradient": (jc.grid(jc.gradient_boosting, rounds=[1, 3], depth=[2, 4]), messy()),
    "boosting": (jc.grid(jc.adaboost, rounds=[1, 3]) + jc.adaboost(3, variant="real"), blobs()),
}
NETWORKS = {
    "mlp": (jc.ensemble(jc.mlp(4, epochs=2), 2), DENSE),
    "net": (jc.net(SmallNet, epochs=2, augment=jc.images.shift_and_flip), bars()),
}


def tile_texts(model, rows, folds=3):
    """Each family's programs, in the shape that an accelerator gets."""
    grid = as_grid(model, "")
    task, resources = read_task(grid.models, *rows, folds)
    for family in families(list(map(task.rewritten, grid.models))):
        whole = share_of_a_device(task, resources.placement, family)
        shape = fill(whole, wished(task, resources, family), family.staged)
        leaves = family.stacked(np.full((shape.runs, shape.steps), family.first))
        numbers, static = np.arange(shape.folds), {"layout": family.layout, "shape": shape}

        def tile(data, folds_, leaves, numbers, held_out, static=static):
            start = anchor_tile.function(leaves, data, most=99, **static) if folds == "loo" else None
            fitted = fit_tile.function((data, folds_), leaves, numbers, 0, start, **static)
            scoring = data.X, leaves, fitted[0], held_out, None
            return jax.tree.leaves(
                (fitted, score_tile.function(*scoring, row_shape=data.score_shape, **static))
            )

        inputs, structure = jax.tree.flatten(
            (task.data, task.folds, leaves, numbers, task.held_out.rows[numbers])
        )
        flat = jax.jit(
            lambda *inputs, tile=tile, structure=structure: tile(*jax.tree.unflatten(structure, inputs))
        )
        exported = jax.export.export(flat, platforms=["cuda", "tpu"])(*inputs)
        yield exported.mlir_module()


@pytest.fixture(autouse=True)
def as_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


def check(text, exact):
    assert not re.search(r"callback|infeed|outfeed|stablehlo\.(send|recv)|lapack|@jaxclass_", text)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f32>.*", text)
    assert not exact or not [line for line in products if "HIGHEST, HIGHEST" not in line]


@pytest.mark.parametrize("name", EXACT | NETWORKS)
@pytest.mark.slow
def test_tiles_lower_with_no_host_calls_and_in_full_precision(name):
    for text in tile_texts(*(EXACT | NETWORKS)[name]):
        check(text, name in EXACT)


def test_so_do_those_of_leave_one_out():
    check(next(tile_texts(scaled_logistic(0.1), blobs(), "loo")), True)


def test_a_careless_product_would_be_caught():
    from tests.support import NearestMean

    with pytest.raises(AssertionError):
        check(next(tile_texts(NearestMean(), DENSE)), True)


def test_sparse_products_for_accelerators_are_right():
    from jaxclass.core import sparse

    X, right = counts()[0], np.random.default_rng(0).normal(size=(1500, 600)).astype(np.float32)
    stored = jc.data(X, np.arange(120) % 2).X.base
    product = sparse._run(
        right[stored.used], *stored.by_row, entrywise=(), row_bytes=sparse._ROW_BYTES_ELSEWHERE
    )
    np.testing.assert_allclose(product, X @ right, atol=1e-4)


def dynamic_trips(function, *arguments):
    """Of every loop whose count XLA does not know, through any loops around it."""
    trips = []
    while_loop, fori_loop = jax.lax.while_loop, jax.lax.fori_loop

    def counted(body):
        return lambda *state: jax.debug.callback(lambda: trips.append(1)) or body(*state)

    def counting_while(goes_on, body, start):
        return while_loop(goes_on, counted(body), start)

    def counting_fori(low, high, body, start):
        return fori_loop(low, high, counted(body) if isinstance(high, jax.core.Tracer) else body, start)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "while_loop", counting_while)
        patch.setattr(jax.lax, "fori_loop", counting_fori)
        jax.block_until_ready(jax.jit(function)(*arguments))
        jax.effects_barrier()
    return len(trips)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [jc.forest(3, 10, features=None), jc.gradient_boosting(1, depth=10, min_leaf=0.0)]
)
def test_a_tile_of_trees_makes_few_dynamic_loop_trips_a_level(model):
    random = np.random.default_rng(0)
    data = jc.data(random.normal(size=(701, 13)), random.integers(3, size=701))

    def lane(weight):
        params, _ = model.fit(data.replace(weight=weight), jax.random.key(0))
        return model.apply(params, data.X)

    assert 10 <= dynamic_trips(jax.vmap(lane), np.float32(random.random((4, 701)) < 0.8)) <= 100


def counted_trips(jaxpr):
    """Of the loops whose count is known when they are traced, with each `while` taken once."""
    total = 0
    for equation in jaxpr.eqns:
        inner = sum(map(counted_trips, jaxprs_in_params(equation.params)))
        total += equation.params["length"] * (1 + inner) if equation.primitive.name == "scan" else inner
    return total


def fit_and_apply(model, n):
    """On copies of the same 300 rows, so that only their number changes."""
    X, y = blobs(300, 24)
    data = jc.data(np.resize(X, (n, 24)), np.resize(y, n))

    def lane(weight):
        params, _ = model.fit(data.replace(weight=weight), jax.random.key(0))
        return model.apply(params, data.X)

    return jax.vmap(lane), np.float32(np.arange(n) % 3 != np.arange(3)[:, None])


FAMILIES = {
    "logistic": scaled_logistic(0.01),
    "lasso": jc.logistic(l1=0.01),
    "svm": jc.svm(0.01),
    "maps": jc.chain(jc.pca(3), jc.nystroem(8), jc.logistic(0.01)),
    "tree": jc.tree(4),
    "forest": jc.forest(2, 4),
    "adaboost": jc.adaboost(3),
    "gradient": jc.gradient_boosting(3, depth=3),
}


@pytest.mark.parametrize("name", [*FAMILIES, "kernel"])
@pytest.mark.slow
def test_no_loop_over_blocks_grows_with_the_rows(name):
    model = FAMILIES.get(name, jc.kernel_svm(0.01))
    jobs = (fit_and_apply(model, n) for n in (36_000, 72_000))
    few, many = (counted_trips(jax.make_jaxpr(lane)(weights).jaxpr) for lane, weights in jobs)
    assert many <= few


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_the_host_is_waited_for_no_more_often_with_more_rows(name):
    rows = 2400 if name == "svm" else 600  # From 600 to 2,400 its trips do rise, from 220 to 390.
    few, many = (dynamic_trips(*fit_and_apply(FAMILIES[name], n)) for n in (rows, 4 * rows))
    assert many <= 1.2 * few + 5


@pytest.mark.slow
def test_a_kernel_fit_waits_for_the_host_once_in_many_steps():
    assert dynamic_trips(*fit_and_apply(jc.kernel_svm(1e-3), 600)) < 60


@pytest.mark.slow
def test_nor_is_it_by_a_kernel_fit(monkeypatch):
    monkeypatch.setattr(decomposition, "_WORKING_SET", 64)  # So that few rows are many working sets.
    few, many = (dynamic_trips(*fit_and_apply(jc.kernel_svm(1e-3), n)) for n in (1100, 2200))
    assert 0 < many <= few < 200


def test_nor_by_a_network():
    few, many = (dynamic_trips(*fit_and_apply(jc.mlp(4, epochs=2, batch=8), n)) for n in (600, 2400))
    assert 0 < few <= 16 and 0 < many <= 16  # Eight an epoch.


def test_nor_by_a_sparse_product(monkeypatch):
    monkeypatch.setattr(packing, "_BLOCK_CHUNKS", 8)
    for n in 120, 480:
        X = jc.data(*counts(n)).X
        assert 0 < dynamic_trips(lambda w, X=X: X @ w, np.ones(X.shape[1], np.float32)) <= 16


def test_a_network_takes_the_same_steps_in_few_trips(monkeypatch):
    lane, weights = fit_and_apply(jc.mlp(4, epochs=2, batch=8), 300)
    weights[0, 200:] = 0  # The lanes differ in their number of steps.
    found = jax.jit(lane)(weights)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    np.testing.assert_allclose(found, jax.jit(lambda weights: lane(weights))(weights), atol=1e-4)


@pytest.mark.skipif(library.loaded() is None, reason="the CPU kernels were not built")
@pytest.mark.parametrize("by_context", [False, True], ids=["devices", "default_device"])
def test_a_job_on_the_cpu_of_an_accelerators_host_gets_the_cpus_forms(by_context, monkeypatch):
    asked = []
    in_use = library.in_use
    monkeypatch.setattr(library, "in_use", lambda: asked.append(in_use()) or asked[-1])
    monkeypatch.setenv("JAXCLASS_CACHE", "")
    cpu = jax.devices("cpu")
    model = jc.tree(3, bins=17 + by_context)  # No other test has traced it.
    with jax.default_device(cpu[0] if by_context else None):
        jc.cross_validate(model, *blobs(), devices=None if by_context else cpu).refit()
    assert asked and all(asked)
    assert not in_use()
