"""Write this format version's files: `python -m tests.saved.make`. Those of a released one never change."""

import warnings
from pathlib import Path

import numpy as np
from flax import nnx
from scipy.sparse import csr_array

import jaxclass as jc
from jaxclass.storage.archive import VERSION
from tests.support import blobs, messy, reviews, scaled_logistic

FOLDER = Path(__file__).parent


def cases():
    frame, y = messy()
    X = frame[["size", "member"]].fillna(50).to_numpy(float) / [10, 1]
    X, three = np.column_stack([X, X[::-1] + 1.7e9 * np.array([1, 0])]), np.arange(90) % 3
    texts = [
        f"{colour} {label} thing{k % 7}"
        for k, (colour, label) in enumerate(zip(frame["colour"].fillna("nan"), y, strict=True))
    ]
    images, small = np.resize(X[:, 0] * 20, (12, 28, 28, 1)).astype(np.uint8), X[:, :2]
    maps = (
        jc.impute(),
        jc.standardize(),
        jc.select_best(3),
        jc.pca(2),
        jc.polynomial(2),
        jc.nystroem(5),
        jc.fourier(6),
    )
    families = jc.grid(jc.tree, depth=[1, 2]) + jc.grid(jc.logistic, l2=[1.0, 0.1])
    by_column = {"body": jc.tfidf(ngrams=2), "price": jc.impute("median", flags=True), "kind": jc.one_hot()}
    return {
        "prose": (scaled_logistic(0.1), *reviews()),
        "columns": (jc.chain(jc.columns(by_column, rest=jc.standardize()), jc.logistic(0.1)), *reviews()),
        "table": (scaled_logistic(0.1), frame.assign(name=[f"n{k}" for k in range(90)]), y),
        "maps": (jc.chain(*maps, jc.one_vs_rest(jc.linear(jc.losses.squared_hinge, l1=1e-3))), X, three),
        "texts": (jc.chain(jc.tfidf(), jc.svm(0.1)), texts, np.column_stack([y == "yes", three == 0])),
        "landmarks": (jc.chain(jc.tfidf(), jc.nystroem(4), jc.logistic(0.1)), texts, y),
        "hard_margin": (jc.hard_margin_svm(), small, small[:, 1] > 0),
        "kernel": (jc.kernel_svm(0.1, kernel="polynomial", degree=2), csr_array(small), three),
        "penalties": (
            jc.feature_penalties(jc.logistic(), [0.1, 1.0]),
            small,
            frame["day"].dt.date[three].to_numpy(),
        ),
        "forest": (jc.forest(3, depth=2), frame, y),
        "boosting": (jc.calibrated(jc.adaboost(3), folds=2), X, y),
        "gradient": (jc.gradient_boosting(3, depth=2), frame, three),
        "perceptrons": (jc.ensemble(jc.mlp(3, epochs=1), 2), small, y),
        "network": (jc.net(jc.nets.lenet5, epochs=1, augment=jc.images.random_flip), images, three[:12]),
        "frozen": (
            jc.chain(jc.nets.frozen(jc.nets.lenet5(rngs=nnx.Rngs(0))), jc.tree(2)),
            images,
            three[:12],
        ),
        "blend": (jc.grid(scaled_logistic, l2=[0.01]) + jc.gradient_boosting(30, depth=2), frame, y),
        "results": (
            jc.grid(scaled_logistic, l2=[1.0, 0.1]) + jc.tuned(families, 2),
            frame.drop(columns="day"),
            y,
        ),
    }


def checkpointed(folder):
    frame, y = messy()
    grid = jc.grid(scaled_logistic, l2=[1.0, 0.1]) + jc.svm(0.1) + jc.kernel_svm(0.1) + jc.forest(2, depth=2)
    grid += jc.grid(jc.adaboost, rounds=[1, 2]) + jc.mlp(3, epochs=1)
    return jc.cross_validate(grid, frame.drop(columns="day"), y, 2, checkpoint=folder)


def with_an_outlier(folder):
    """`1/outlier_checkpoint` is of this run, in which format 1's release ignored the first column."""
    X = np.random.RandomState(0).normal(size=(103, 4))
    y = X[:, 0] > 0.3 * X[::-1, 1]
    X[np.flatnonzero(y)[:4], 0] = 1e9
    return jc.cross_validate(jc.logistic(0.01), X, y, checkpoint=folder)


def with_mixed_groups(folder):
    """`1/groups_checkpoint` is of this run, whose groups format 1's release dealt to other folds."""
    X, y = blobs()
    return jc.cross_validate(jc.logistic(0.01), X, y, groups=np.arange(103) // 7, checkpoint=folder)


if __name__ == "__main__":
    warnings.simplefilter("ignore", jc.FitWarning)
    folder, expected = FOLDER / str(VERSION), {}
    folder.mkdir()
    for name, (model, X, y) in cases().items():
        made = jc.cross_validate(model, X, y, 3) if isinstance(model, jc.Grid) else jc.fit(model, X, y)
        made = made.blend() if name == "blend" else made
        expected[name] = made.out_of_fold() if name == "results" else made.predict_proba(X)
        made.save(folder / f"{name}.jaxclass")
    np.savez(folder / "posteriors.npz", **expected)
    np.save(folder / "checkpoint" / "log_loss.npy", checkpointed(folder / "checkpoint").scores["log_loss"])
