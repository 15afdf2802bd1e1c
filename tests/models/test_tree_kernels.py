"""The CPU kernels against the wide forms that define them."""

import dataclasses
import functools
import os
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxclass as jc
from jaxclass.core.views import as_view
from jaxclass.native import library
from tests.support import KEY

pytestmark = pytest.mark.skipif(
    not library.in_use(), reason="the CPU kernels are not built, or are turned off"
)

CATEGORIES = (1, 1, 5, 1, 1, 40, 1)


def draw(seed, n=300, classes=3, kind="numbers"):
    """Many values and few, gaps, zeros, a constant, and rows of weight 0. The weights let few gains tie."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 7))
    X[:, 1] = random.integers(-2, 3, n)
    X[:, 3] *= random.random(n) < 0.3
    X[:, 4] = 2
    codes = {2: random.integers(5, size=n), 5: random.integers(40, size=n)}
    signal = X[:, 0] + X[:, 1] * X[:, 3] + codes[2] % 2 + (codes[5] % 3 == 0) + random.normal(size=n) / 2
    y = np.searchsorted(np.quantile(signal, np.arange(1, classes) / classes), signal)
    weights = random.uniform(0.5, 2, n) * (random.random(n) < 0.8)
    if kind in ("sparse", "zeros"):
        X *= random.random(X.shape) < 0.25
    else:
        X[:, [0, 6]] = np.where(random.random((n, 2)) < 0.1, np.nan, X[:, [0, 6]])
    if kind == "categories":
        columns = [np.eye(size)[codes[j]] if size > 1 else X[:, [j]] for j, size in enumerate(CATEGORIES)]
        X = np.hstack(columns)
    return jc.data(scipy.sparse.csr_array(X) if kind == "sparse" else X, y, weights, n_classes=classes)


def told(model):
    if hasattr(model, "base"):
        return dataclasses.replace(model, base=told(model.base))
    return dataclasses.replace(model, categories=CATEGORIES)


@functools.partial(jax.jit, static_argnums=0)
def _run(native, model, data):
    params, info = model.fit(data, KEY)
    return params, info, model.apply(params, data.X)


def run(native, model, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXCLASS_NATIVE", str(int(native)))
        return _run(native, model, data)


def assert_same_in_both_forms(model, data):
    kernel, wide = run(True, model, data), run(False, model, data)
    for (path, one), other in zip(jax.tree.leaves_with_path(kernel), jax.tree.leaves(wide), strict=True):
        assert one.dtype == other.dtype
        np.testing.assert_allclose(one, other, rtol=2e-4, atol=1e-5, err_msg=jax.tree_util.keystr(path))
    return kernel


CASES = {
    "tree": (jc.tree(), 3, "numbers"),
    "boosting": (jc.gradient_boosting(4, 0.5, 4, rows=0.7, features=0.5, bins=32), 2, "categories"),
    "entropy": (jc.tree(6, "entropy", min_leaf=0.02, bins=16), 4, "numbers"),
    "cramped": (jc.tree(max_nodes=20), 2, "categories"),
    "oblique": (jc.tree(3, split="oblique", terms=3), 3, "categories"),
    "forest": (jc.forest(3, features=2), 3, "categories"),
    "sparse forest": (jc.forest(3, features=2), 3, "sparse"),
    "listed": (jc.adaboost(4, 3, learning_rate=0.5), 3, "zeros"),
    "real": (jc.adaboost(8, 2, variant="real", learning_rate=0.7), 2, "categories"),
    "sparse tree": (jc.tree(), 3, "sparse"),
    "softmax": (jc.gradient_boosting(3, 0.5, 5, l2=0.0, bins=None), 3, "numbers"),
    "sparse boosting": (jc.gradient_boosting(3, 0.5, 5, min_leaf=0.02, bins=8), 2, "sparse"),
}


@pytest.mark.parametrize(
    "name",
    [name if place < 2 else pytest.param(name, marks=pytest.mark.slow) for place, name in enumerate(CASES)],
)
def test_both_forms_grow_the_same_trees(name):
    model, classes, kind = CASES[name]
    for seed in range(
        2 if kind == "sparse" else 12
    ):  # Each sparse X has a shape, and so programs, of its own.
        data = draw(seed, classes=classes, kind=kind)
        params, info, _ = assert_same_in_both_forms(told(model) if kind == "categories" else model, data)
        assert not info.failed
        assert np.max(getattr(params, "members", params).left) > 3


@pytest.mark.slow
def test_they_do_so_in_float64_and_on_scaled_columns(float64):
    for seed in range(4):
        data = draw(seed)
        scaled = data.replace(X=as_view(data.X) * np.array([-3, 0.1, 0, 1, 1, -1, 1e6]) + 7.0)
        assert assert_same_in_both_forms(jc.tree(8), scaled)[0].threshold.dtype == np.float64


@pytest.mark.slow
@pytest.mark.parametrize("model", [jc.tree(3), jc.gradient_boosting(2, depth=2)], ids=["tree", "boosting"])
def test_so_do_the_hosts_programs_which_are_called_in_32_bits(model, monkeypatch):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(60, 300)), random.uniform(1, 2, 60)
    y = X[:, -1] + random.normal(size=60) > 0
    expected = jc.fit(model, X, y, weights).predict_proba(X)
    monkeypatch.setenv("JAXCLASS_NATIVE", "0")
    np.testing.assert_allclose(jc.fit(model, X, y, weights).predict_proba(X), expected, atol=1e-5)


ODD = {
    "no weight": lambda X, weights: (X, 0 * weights),
    "one live row": lambda X, weights: (X, np.eye(len(X))[3]),
    "constant": lambda X, weights: (0 * X + 5, weights),
    "all zeros": lambda X, weights: (0 * X, weights),
    "all missing": lambda X, weights: (np.nan * X, weights),
    "one present": lambda X, weights: (np.where(np.arange(len(X))[:, None] == 3, X, np.nan), weights),
    "extreme": lambda X, weights: (X * 1e37, weights * 1e-30),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [jc.forest(2, split="oblique"), jc.gradient_boosting(2)], ids=["forest", "boosting"]
)
def test_odd_inputs_give_the_same_in_both_forms(model):
    random = np.random.default_rng(0)
    X, y = random.uniform(-1, 1, (20, 3)), np.arange(20) % 2
    for name, change in ODD.items():
        rows, weights = (np.float32(part) for part in change(X, random.uniform(1, 2, 20)))
        data = jc.Data(rows, np.int32(y), weights)
        if name == "no weight":
            assert run(True, model, data)[1].failed
            assert run(False, model, data)[1].failed
        else:
            assert np.isfinite(assert_same_in_both_forms(model, data)[2]).all(), name


@pytest.mark.parametrize(
    "model", [jc.forest(2, split="oblique"), jc.gradient_boosting(2)], ids=["forest", "boosting"]
)
def test_the_kernels_take_one_row_no_rows_and_no_entries(model):
    one = jc.Data(np.ones((1, 1), np.float32), np.ones(1, np.int32), np.ones(1, np.float32))
    params, _, scores = run(True, model, one)
    assert scores.argmax() == 1
    assert model.apply(params, as_view(one.X)[:0]).shape == (0, 2)
    empty = jc.data(scipy.sparse.csr_array((6, 4)), [0, 1, 1, 1, 1, 1])
    assert (run(True, model, empty)[2].argmax(1) == 1).all()


@pytest.mark.parametrize(("field", "value"), [("left", 10**6), ("left", -1), ("feature", 7), ("feature", -1)])
def test_a_damaged_tree_is_an_error_and_no_crash(field, value):
    data = draw(0)
    nodes, *_ = run(True, jc.tree(), data)
    damaged = dataclasses.replace(nodes, **{field: getattr(nodes, field).at[0].set(value)})
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"lies? outside"):
        jax.block_until_ready(jc.tree().apply(damaged, data.X))


_LARGE_FITS = """
import hashlib, jax, numpy as np, jaxclass as jc
random = np.random.default_rng(0)
X = random.normal(size=(40_000, 30))
y = X[:, 0] * X[:, 1] + random.normal(size=len(X)) > 0
for model in jc.tree(), jc.forest(5, 8), jc.adaboost(3, 3), jc.gradient_boosting(3):
    fitted = jc.fit(model, X, y, random.uniform(1, 2, len(X)))
    arrays = *jax.tree.leaves(getattr(fitted.params, "members", fitted.params)), fitted.scores(X)
    print(hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest())
"""


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit():
    def digests(threads):
        environment = os.environ | {"PJRT_NPROC": str(threads), "NPROC": str(threads)}
        return subprocess.check_output([sys.executable, "-c", _LARGE_FITS], env=environment).split()

    alone = digests(1)
    assert len(alone) == 4
    assert digests(7) == alone


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "fit(jc.forest(3000, 12, features=None)",
        "cross_validate(jc.gradient_boosting(30_000)",
        "cross_validate(jc.kernel_svm(1e-7, gram_bytes=0)",
        "cross_validate(jc.mlp(epochs=20_000)",
    ],
)
def test_ctrl_c_ends_the_kernels_and_later_fits_work(call):
    script = f"""
import signal, numpy as np, jaxclass as jc
from jaxclass.engine import cache
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(30_000, 200))
run = cache.Program.__call__
cache.Program.__call__ = lambda *arguments: print(flush=True) or run(*arguments)
try:
    jc.{call}, X, np.arange(len(X)) % 2)
except KeyboardInterrupt:
    print(jc.fit(jc.tree(), [[0], [1]], ["stopped", "other"]).predict([[0]])[0])
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            time.sleep(4)
            child.send_signal(signal.SIGINT)
            printed, _ = child.communicate(timeout=60)  # The whole job takes many minutes.
        finally:
            child.kill()
    assert printed.split() == ["stopped"]
