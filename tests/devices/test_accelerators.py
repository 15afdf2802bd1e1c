"""What can be known of a GPU and a TPU without one: each model's tile programs, as lowered for them."""

import re

import jax
import numpy as np
import pytest

import jaxclass as jc
from jaxclass.engine.grid import as_grid, families
from jaxclass.engine.programs import anchor_tile, fit_tile, score_tile
from jaxclass.engine.tiles import fill, share_of_a_device, wished
from jaxclass.inputs.task import read_task
from tests.support import SmallNet, bars, blobs, counts, focal, messy, scaled_logistic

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
    """Of every `while` that a run makes, through any loops around it. Others have a count that XLA knows."""
    trips = []
    while_loop = jax.lax.while_loop

    def counting(goes_on, body, start):
        def counted(state):
            jax.debug.callback(lambda: trips.append(1))
            return body(state)

        return while_loop(goes_on, counted, start)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "while_loop", counting)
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
