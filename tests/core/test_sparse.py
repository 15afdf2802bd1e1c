import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import jaxclass as jc
from jaxclass.core import packing
from tests.support import TIGHT, NearestMean, compilations, counts, gap, scaled_logistic

X, Y = counts()


@pytest.mark.parametrize(("n", "d", "density"), [(30, 200, 0.02), (300, 20, 0.9), (9, 9, 0), (900, 500, 0.2)])
@pytest.mark.parametrize("for_training", [True, False])
def test_products_rows_and_derivatives_match_scipy(n, d, density, for_training, monkeypatch):
    monkeypatch.setattr(packing, "_BLOCK_CHUNKS", 4096)
    random = np.random.default_rng(0)
    matrix = scipy.sparse.random(n, d, density, "csr", random_state=0)
    right, left, rows = random.normal(size=(3, d, 2)), random.normal(size=(2, n)), random.integers(0, n, 7)

    @jax.jit
    def results(view):
        slope = jax.vmap(jax.grad(lambda w: jnp.sum((view @ w) ** 2) / 2))(right)
        some = view[rows][1:]
        return jax.vmap(view.__matmul__)(right), left @ view, slope, some.dense(), left[0, :6] @ some

    sparse, dense = packing.pack(matrix, np.dtype("float32"), for_training), matrix.toarray()
    assert (len(sparse.by_row.row) > 1) == (n == 900)  # Only the largest is cut into blocks.
    expected = (
        dense @ right,
        left @ dense,
        dense.T @ (dense @ right),
        dense[rows[1:]],
        left[0, :6] @ dense[rows[1:]],
    )
    for ours, theirs in zip(results(sparse), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * (1 + np.abs(theirs).max()))
    np.testing.assert_allclose(packing.unpack(sparse).toarray(), dense, rtol=1e-6)


def test_temporaries_stay_far_below_entries_times_lanes():
    data = jc.data(
        scipy.sparse.random(20_000, 5000, 0.01, "csr", random_state=np.random.default_rng(0)),
        np.arange(20_000) % 2,
    )

    def fit(data, l2):
        return scaled_logistic(l2).fit(data, jax.random.key(0))[0][1].w

    program = jax.jit(jax.vmap(fit, (None, 0))).lower(data, np.ones(200, np.float32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 1e6 * 200 * 4 / 4


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("container", ["matrix", "array"])
def test_every_scipy_format(kind, container):
    dense = X[:20, :12].toarray().astype(int)
    fitted = jc.fit(NearestMean(), getattr(scipy.sparse, f"{kind}_{container}")(dense), Y[:20])
    np.testing.assert_allclose(fitted.params[1], dense[Y[:20] == 1].mean(0), rtol=1e-5)


def test_repeated_entries_are_summed_and_the_users_matrix_is_left_alone():
    matrix = scipy.sparse.csr_matrix((np.array([100, 100, 5], np.int8), [1, 1, 0], [0, 2, 3]))
    assert np.asarray(jc.data(matrix, [0, 1]).X).tolist() == [[0, 200], [5, 0]]
    assert matrix.nnz == 3


def test_a_bad_entry_is_placed():
    bad = X.tolil()
    bad[17, 40] = np.inf
    with compilations() as events, pytest.raises(ValueError, match="inf at row 17, column 40"):
        jc.fit(jc.logistic(), bad, Y)
    assert not events


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(("n", "d", "classes"), [(120, 1500, 2), (120, 1500, 3), (3000, 40, 2)])
@pytest.mark.slow
def test_every_sparse_lane_reaches_the_optimum(n, d, classes):
    X, y = counts(n, d, classes)
    X = X if d < 100 else X + scipy.sparse.random(n, d, 0.02, random_state=0)
    l2 = np.logspace(-1, -4, 4)
    cv = jc.cross_validate(jc.grid(jc.logistic, l2=l2), X, y)
    rows = np.asarray(cv.folds.training(2))
    assert cv.converged.all()
    assert max(gap(cv.params(i, 2), X[rows].toarray(), y[rows], l2[i]) for i in range(4)) < (
        1e-4 if d < 100 else 1e-3
    )


@pytest.mark.parametrize(
    "model",
    [
        scaled_logistic(0.1, tolerance=TIGHT),
        jc.logistic(l1=0.02, tolerance=TIGHT),
        jc.svm(0.1, tolerance=1e-6),
        jc.kernel_svm(0.01, tolerance=1e-6),
        jc.chain(jc.select_best(5), jc.logistic(0.1, tolerance=TIGHT)),
    ],
    ids=range(5),
)
@pytest.mark.slow
def test_sparse_and_dense_give_the_same_model(model):
    sparse, dense = jc.fit(model, X, Y), jc.fit(model, X.toarray(), Y)
    expected = dense.predict_proba(X.toarray())
    for posterior in (sparse.predict_proba(X), sparse.predict_proba(X.toarray()), dense.predict_proba(X)):
        np.testing.assert_allclose(posterior, expected, atol=2e-3)


@pytest.mark.slow
def test_unix_times_in_a_sparse_column():
    tame, wild = (
        scipy.sparse.hstack([X[:, :9], start + 1.0 + np.arange(120)[:, None] * Y[:, None]])
        for start in (0, 1.7e9)
    )
    model = scaled_logistic(0.1, tolerance=TIGHT)
    np.testing.assert_allclose(
        jc.fit(model, wild, Y).predict_proba(wild), jc.fit(model, tame, Y).predict_proba(tame), atol=1e-3
    )


@pytest.mark.slow
def test_the_gradient_of_cv_loss_is_that_of_the_dense_matrix():
    def slope(X):
        data = jc.data(X, Y)
        model = lambda l2: jc.chain(jc.tfidf(), jc.logistic(l2, tolerance=TIGHT))  # noqa: E731
        return jax.grad(lambda l2: jc.cv_loss(model(l2), data, jc.kfold(data, 3)))(0.01)

    assert slope(X) == pytest.approx(float(slope(X.toarray())), rel=1e-2)


def test_sparse_tables_of_about_one_size_have_one_shape():
    random = np.random.default_rng(0)
    shapes = set()
    for entries in (104_000, 107_000):
        places = random.integers(2000, size=entries), 7 * random.integers(entries // 90, size=entries)
        matrix = scipy.sparse.csr_array((np.ones(entries), places), (2000, 9000))
        sparse = packing.pack(matrix, np.dtype("float32"), for_training=True)
        shapes.add(tuple(leaf.shape for leaf in jax.tree.leaves(sparse)))
        np.testing.assert_allclose(np.ones(2000) @ sparse, matrix.sum(0))
        assert len(sparse.used) < 3000
    assert len(shapes) == 1


def test_fewer_words_in_as_many_entries_change_no_shape():
    random = np.random.default_rng(0)
    packed = []
    for words in (12_500, 16_350):
        mostly_rare = np.append(np.arange(words), random.integers(1000, size=230_000 - words))
        places = np.arange(230_000) % 3000, 2 * mostly_rare
        matrix = scipy.sparse.csr_array((np.ones(230_000), places), (3000, 40_000))
        packed.append(packing.pack(matrix, np.dtype("float32"), for_training=True))
        np.testing.assert_allclose(np.ones(3000) @ packed[-1], matrix.sum(0))
    fewer, more = ([leaf.shape for leaf in jax.tree.leaves(each)] for each in packed)
    assert fewer == more
