"""What the command does with no file."""

import numpy as np

from jaxclass.core.chain import chain
from jaxclass.core.model import Model
from jaxclass.engine.grid import grid
from jaxclass.features.standardize import standardize
from jaxclass.models.linear.logistic import logistic
from jaxclass.studies.cross_validate import cross_validate


def demo() -> None:
    """Choose a classifier of handwritten digits, and test it on rows that took no part in the choice."""
    from sklearn.datasets import load_digits

    X, y = map(np.asarray, load_digits(return_X_y=True))
    test = np.random.default_rng(0).permutation(len(y)) < len(y) // 4
    print(f"Handwritten digits: {(~test).sum()} rows to choose with, {test.sum()} kept for the test.")

    def scaled_softmax(l2: float) -> Model:
        return chain(standardize(), logistic(l2=l2))

    cv = cross_validate(grid(scaled_softmax, l2=np.logspace(0, -5, 11)), X[~test], y[~test], folds=5)
    print("\n" + cv.table().to_string(index=False, float_format="{:.3g}".format))
    wrong = cv.refit().predict(X[test]) != y[test]
    print(f"\nChosen: l2 = {cv.best['l2']:.3g}")
    print(f"Test error: {wrong.mean():.2%} ({wrong.sum()} of {len(wrong)} rows)")
