"""Tables with prose and many categories: `python -m benchmarks.mixed_tables [posts | codes]`.

`posts` sets two newsgroups beside scikit-learn's ColumnTransformer, and `codes` measures a million rows.
Ours runs in a new process, with an empty cache.
"""

import email
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import jaxclass as jc
from benchmarks.ours import peak_bytes
from benchmarks.timing import afresh

PAIRS = [
    ("comp.sys.ibm.pc.hardware", "comp.sys.mac.hardware"),
    ("alt.atheism", "talk.religion.misc"),
    ("rec.autos", "rec.motorcycles"),
]
PENALTIES = np.logspace(-2, -6, 9)
_NUMBERS = ["lines", "length"]


def _row(post: str) -> dict[str, Any]:
    headers, _, body = post.partition("\n\n")
    message = email.message_from_string(headers)
    sender = str(message["From"]).partition("@")[2].split(maxsplit=1)
    domain = sender[0].strip(">").rpartition(".")[2].lower() if sender else None
    lines = str(message["Lines"]).strip()
    count = int(lines) if lines.isdigit() else None
    return {"body": body, "domain": domain, "lines": count, "length": len(body)}


def posts(pair: tuple[str, str]) -> jc.datasets.Dataset:
    """Each post's body, its sender's top-level domain, and two numbers."""
    X, y, X_test, y_test = jc.datasets.load("newsgroups")
    parts = []
    for texts, groups in ((X, y), (X_test, np.asarray(y_test))):
        rows = np.flatnonzero(np.isin(groups, pair))
        parts += [pd.DataFrame([_row(texts[row]) for row in rows]), groups[rows]]
    return jc.datasets.Dataset(*parts)


def _model(l2: float) -> jc.Model:
    return jc.chain(jc.standardize(), jc.logistic(l2))


def ours(data: jc.datasets.Dataset) -> tuple[float, float, float]:
    """Seconds to tune and refit, the cross-validated error, and that of the saved model on the test rows."""
    begun = time.perf_counter()
    cv = jc.cross_validate(jc.grid(_model, l2=PENALTIES), data.X, data.y)
    fitted = cv.refit()
    seconds = time.perf_counter() - begun
    with tempfile.TemporaryDirectory() as folder:
        fitted.save(Path(folder) / "model")
        predicted = jc.load(Path(folder) / "model").predict(data.X_test)
    return seconds, cv.scores["error"][cv.best_index].mean(), np.mean(predicted != data.y_test)


def theirs(data: jc.datasets.Dataset, ids: np.ndarray) -> tuple[float, float, float]:
    """On all cores. `memory` lets the candidates of a fold share its fitted transformers."""
    columns = [
        ("body", TfidfVectorizer(sublinear_tf=True), "body"),
        ("domain", OneHotEncoder(handle_unknown="ignore"), ["domain"]),
        ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), _NUMBERS),
    ]
    folds = [(np.flatnonzero(ids != fold), np.flatnonzero(ids == fold)) for fold in range(5)]
    strengths = PENALTIES * len(data.y) * 4 / 5
    has_alpha = "alpha" in LogisticRegression().get_params()  # It takes the place of C from version 1.10.
    axes = {"head__alpha": strengths} if has_alpha else {"head__C": 1 / strengths}
    with tempfile.TemporaryDirectory() as folder:
        steps = [("columns", ColumnTransformer(columns)), ("head", LogisticRegression(max_iter=1000))]
        begun = time.perf_counter()
        search = GridSearchCV(Pipeline(steps, memory=folder), axes, cv=folds, n_jobs=-1).fit(data.X, data.y)
        seconds = time.perf_counter() - begun
    return seconds, 1 - search.best_score_, np.mean(search.predict(data.X_test) != data.y_test)


def codes(n: int = 1_000_000) -> str:
    """A column of 50,000 random codes beside ten numbers with gaps, and a random label."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.standard_normal((n, 10), np.float32)).add_prefix("x")
    X.loc[::10, "x0"] = np.nan
    X["code"] = np.array([f"c{each}" for each in range(50_000)], object)[random.integers(50_000, size=n)]
    y = random.integers(2, size=n)
    begun = time.perf_counter()
    cv = jc.cross_validate(jc.grid(_model, l2=PENALTIES), X, y)
    seconds = time.perf_counter() - begun
    results = len(PENALTIES) * n * 2 * 4
    sizes = {"X": X.memory_usage(deep=True).sum(), "results": results, "peak": peak_bytes()}
    memory = ", ".join(f"{name} {size / 1e6:.0f} MB" for name, size in sizes.items())
    return f"error {cv.scores['error'].mean():.4f} in {seconds:.1f} s; {memory}"


def main(names: list[str]) -> None:
    if "posts" in names:
        for pair in PAIRS:
            data = posts(pair)
            ids = np.asarray(jc.kfold(jc.data(np.zeros((len(data.y), 1)), data.y)).ids[0])
            sides = {"jaxclass": afresh(ours, data), "scikit-learn": theirs(data, ids)}
            for side, (seconds, error, test_error) in sides.items():
                print(f"{pair[0]}, {side}: {seconds:.1f} s, error {error:.2%}, on test rows {test_error:.2%}")
    if "codes" in names:
        print(afresh(codes))


if __name__ == "__main__":
    main(sys.argv[1:] or ["posts", "codes"])
