"""The CPU kernels of the kernel SVM and of coordinate descent, against the wide forms that define them."""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
import scipy.special

import jaxclass as jc
from jaxclass.core.views import Affine
from jaxclass.native import library
from tests.support import KEY

pytestmark = pytest.mark.skipif(
    not library.in_use(), reason="the CPU kernels are not built, or are turned off"
)


def draw(seed, n=150, d=12, classes=2, density=None):
    """Correlated features of unlike scales, a constant, a repeated row, and rows of weight 0."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) + random.normal(size=(n, 1))
    if density:
        X *= random.random(X.shape) < density
    signal = X @ (random.normal(size=d) * (random.random(d) < 0.5)) + random.normal(size=n)
    y = np.searchsorted(np.quantile(signal, np.arange(1, classes) / classes), signal)
    X *= random.uniform(0.3, 3, d)
    X[:, 1] = 0 if density else 2
    X[1] = X[0]
    weights = random.uniform(0.5, 2, n) * (random.random(n) < 0.8)
    return jc.data(scipy.sparse.csr_array(X) if density else X, y, weights, n_classes=classes)


@functools.partial(jax.jit, static_argnums=0)
def _path(native, models, data):
    def one(model):
        params, info = model.fit(data, KEY)
        return params, info, model.apply(params, data.X)

    return jax.vmap(one)(models)


def run(native, models, data):
    """All models as lanes of one call. The kernels get no second try, which would hide their failures."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *models)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXCLASS_NATIVE", str(int(native)))
        return _path(native, stacked, data.replace(provisional=native))


def assert_same_optima(models, data, gap=1e-3, posteriors=0.03):
    params, info, scores = run(True, models, data)
    wide_params, wide_info, wide_scores = run(False, models, data)
    assert info.converged.all()
    assert wide_info.converged.all()
    np.testing.assert_allclose(info.objective, wide_info.objective, rtol=gap)
    live = np.asarray(data.weight) > 0
    np.testing.assert_allclose(
        jax.nn.softmax(scores)[:, live], jax.nn.softmax(wide_scores)[:, live], atol=posteriors
    )
    return params, wide_params


@pytest.mark.parametrize("classes", [2, 3])
def test_a_large_lasso_is_optimal_although_its_steps_see_rounded_columns(classes):
    data = draw(0, n=1700, d=900, classes=classes)
    X = np.array(data.X, float)
    X[5, 2] = 1000  # An outlier, beside which rounding would blur the column.
    X[:, 3] = X[:, 4] + 1e-3 * X[:, 3]
    data = data.replace(X=jnp.asarray(X))
    penalties = (0.03, 0.01, 0.003)
    params, info, scores = run(True, [jc.logistic(l1=l1) for l1 in penalties], data)
    assert info.converged.all()
    share = np.asarray(data.weight, float) / np.sum(data.weight)
    for l1, w, lane in zip(penalties, np.asarray(params.w), np.asarray(scores, float), strict=True):
        residual = scipy.special.softmax(lane, axis=1) - np.eye(classes)[data.y]
        slope = ((share[:, None] * residual).T @ X)[-1 if classes == 2 else slice(None)].T
        assert np.abs(slope).max() < 1.01 * l1
        np.testing.assert_allclose(slope[w != 0], -l1 * np.sign(w[w != 0]), rtol=0.05)


def smooth_hinge(h, y):
    return jnp.logaddexp(0, 2 * (1 - y * h)) / 2


L1 = (0.003, 0.1, 0.02, 0.02)  # In no order, and with a repeat.
FACTORS = np.r_[0, 1, np.linspace(0.5, 2, 10)]
LASSOS = {
    "dense": (jc.logistic, {}),
    "wide": (jc.logistic, {"n": 40, "d": 100}),
    "sparse": (jc.logistic, {"d": 60, "density": 0.15}),
    "softmax": (jc.logistic, {"classes": 3}),
    "sparse softmax": (jc.logistic, {"classes": 4, "d": 60, "density": 0.15}),
    "elastic net": (functools.partial(jc.logistic, l2=0.05), {}),
    "factors": (functools.partial(jc.logistic, factors=FACTORS), {}),
    "own loss": (functools.partial(jc.linear, smooth_hinge), {}),
    "sparse own loss": (functools.partial(jc.linear, smooth_hinge), {"d": 60, "density": 0.15}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LASSOS)
def test_both_forms_find_the_same_lasso_path(name):
    model, shape = LASSOS[name]
    for seed in range(1 if "density" in shape else 4):  # Another count of entries is another program.
        models = [model(l1=l1, tolerance=2e-6) for l1 in L1]
        kernel, wide = assert_same_optima(models, draw(seed, **shape), gap=1e-4, posteriors=0.01)
        if "classes" not in shape:  # Shifting a softmax's coefficients may leave their L1 norm as it was.
            assert np.abs(wide.w[kernel.w == 0]).max() < 0.01
            assert np.abs(kernel.w[wide.w == 0]).max() < 0.01


@pytest.mark.parametrize("lanes", [3, 18])
@pytest.mark.parametrize(
    "model",
    [jc.svm, functools.partial(jc.svm, loss="squared_hinge"), jc.logistic],
    ids=["hinge", "squared hinge", "log-loss"],
)
def test_the_dual_finds_the_optimum_of_a_wide_sparse_X(model, lanes):
    data = draw(0, n=120, d=1500, density=0.02)
    assert_same_optima([model(l2=l2) for l2 in np.geomspace(1, 0.01, lanes)], data, posteriors=0.05)


KERNEL_SVMS = {
    "rbf": (jc.kernel_svm, {}),
    "working sets": (jc.kernel_svm, {"n": 900}),
    "no cache": (functools.partial(jc.kernel_svm, gram_bytes=0), {"n": 700}),
    "some cache": (functools.partial(jc.kernel_svm, gram_bytes=200_000), {"n": 700}),
    "polynomial": (lambda l2, gamma: jc.kernel_svm(l2, gamma / 10, "polynomial"), {}),
    "classes": (jc.kernel_svm, {"classes": 3}),
    "sparse": (jc.kernel_svm, {"d": 60, "density": 0.15}),
}


@pytest.mark.parametrize("name", KERNEL_SVMS)
def test_both_forms_find_the_same_kernel_svm(name):
    model, shape = KERNEL_SVMS[name]
    for seed in range(1 if shape.keys() & {"n", "density"} else 4):
        models = [model(l2=l2, gamma=gamma) for gamma in (0.01, 0.05) for l2 in (0.003, 0.03)]
        assert_same_optima(models, draw(seed, **shape), gap=2e-3, posteriors=0.05)


ODD = {
    "one live row": lambda X, y, weights: (X, y, np.eye(len(X))[3]),
    "one class": lambda X, y, weights: (X, 0 * y, weights),
    "no weight": lambda X, y, weights: (X, y, 0 * weights),
    "constant": lambda X, y, weights: (0 * X + 5, y, weights),
    "all zeros": lambda X, y, weights: (0 * X, y, weights),
    "all missing": lambda X, y, weights: (np.nan * X, y, weights),
    "infinite": lambda X, y, weights: (np.where(X > 0.9, np.inf, X), y, weights),
    "extreme": lambda X, y, weights: (X * 1e37, y, weights * 1e-30),
}


@pytest.mark.parametrize(
    ("model", "is_sparse"),
    [
        (jc.logistic(l1=0.01), False),
        (jc.linear(smooth_hinge, l1=0.01), False),
        (jc.kernel_svm(), False),
        (jc.svm(), True),
    ],
    ids=["lasso", "own loss", "kernel", "dual"],
)
def test_odd_inputs_are_solved_or_flagged(model, is_sparse):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (20, 1100 if is_sparse else 3))
    y = (np.arange(20) % 4 > 0).astype(np.int32)
    for name, change in ODD.items():
        rows, labels, weights = change(X, y, np.ones(20))
        stored = np.float32(rows)
        if is_sparse:
            ones = jc.data(scipy.sparse.csr_array(np.ones_like(X)), y).X
            stored = Affine(
                ones.base.map(lambda v, rows=stored: np.resize(rows, v.shape)), ones.scale, ones.shift
            )
        _, info, scores = run(True, [model], jc.Data(stored, labels, np.float32(weights)))
        if name in ("no weight", "all missing", "infinite"):
            assert info.failed.all() or not info.converged.any(), name
        elif name != "extreme" and (info.converged.all() or not info.imprecise.all()):
            assert info.converged.all(), name
            assert (scores.argmax(-1) == (name != "one class")).all(), name


_LARGE_FITS = """
import hashlib, numpy as np, scipy.sparse, jaxclass as jc
random = np.random.default_rng(0)
X = random.normal(size=(9000, 10))
y = X[:, 0] * X[:, 1] + X[:, 2] > 0
words = scipy.sparse.random_array((9000, 2000), density=0.005, rng=random, format="csr")
for grid, rows in (
    (jc.grid(jc.kernel_svm, l2=[1e-2, 1e-3], gamma=0.1), X),
    (jc.grid(jc.logistic, l1=[1e-2, 1e-3]), X),
    (jc.grid(jc.svm, l2=np.geomspace(1, 1e-2, 10)), words),
):
    cv = jc.cross_validate(grid, rows, y, folds=2)
    print(hashlib.sha256(cv.info.iterations.tobytes() + cv.info.objective.tobytes()).hexdigest())
"""


@pytest.mark.slow
def test_the_number_of_threads_changes_no_bit():
    def digests(threads):
        environment = os.environ | {"PJRT_NPROC": str(threads), "NPROC": str(threads)}
        return subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", _LARGE_FITS], env=environment
        ).split()

    alone = digests(1)
    assert len(alone) == 3
    assert digests(7) == alone
