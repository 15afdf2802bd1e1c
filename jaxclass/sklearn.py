"""Any Model as a scikit-learn estimator."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted, column_or_1d, validate_data

from jaxclass.core.chain import Chain
from jaxclass.core.model import Traits, is_model
from jaxclass.inputs.arrays import as_pandas, is_frame, is_text
from jaxclass.inputs.labels import is_categorical, require_same_order
from jaxclass.models.linear.logistic import logistic
from jaxclass.studies.fit import fit

__all__ = ["Classifier"]


class Classifier(ClassifierMixin, BaseEstimator):
    """`jaxclass.fit` for `Pipeline`, `cross_val_score` and `GridSearchCV`. X may also be a frame or texts.

    A search can vary `model` itself, or its fields: `model__l2`, or `model__1__l2` for a chain's second
    step. It fits one candidate and fold at a time, so `jaxclass.cross_validate` is far quicker.

    Args:
        model: By default `logistic()`.
        class_weight, seed: As in `jaxclass.fit`.

    Attributes:
        classifier_: The fitted `jaxclass.Classifier`.

    >>> import jaxclass as jc
    >>> Classifier(jc.tree(1)).fit([[0.0], [1.0]], ["no", "yes"]).predict([[0.8]]).tolist()
    ['yes']
    """

    def __init__(self, model: Any = None, *, class_weight: Any = None, seed: int = 0) -> None:
        self.model = model
        self.class_weight = class_weight
        self.seed = seed

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = is_model(self.model) and Traits.of(self.model).takes_missing
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | (_nested("model", self.model) if deep else {})

    def set_params(self, **params: Any) -> Self:
        inner = {name: params.pop(name) for name in sorted(params) if name.startswith("model__")}
        super().set_params(**params)
        for name, value in inner.items():
            known = _nested("model", self.model)
            if name not in known:
                raise ValueError(f"the model has no {name}; it has {list(known)}")
            self.model = _with(self.model, name.split("__")[1:], value)
        return self

    def _checked(self, X: Any, reset: bool) -> Any:
        X = as_pandas(X)
        if is_text(X) or (is_frame(X) and not reset and hasattr(self, "feature_names_in_")):
            return X
        finite = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        options: Any = {"accept_sparse": "csr", "allow_nd": True, "ensure_all_finite": finite}
        return validate_data(self, X, reset=reset, skip_check_array=is_frame(X), **options)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        require_same_order(X=X, y=y, sample_weight=sample_weight)
        X = self._checked(X, True)
        y = as_pandas(y)
        categorical = is_categorical(y) and np.ndim(y) == 1
        y = y if categorical else column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        model = logistic() if self.model is None else self.model
        self.classifier_ = fit(model, X, y, sample_weight, self.seed, class_weight=self.class_weight)
        self.classes_ = self.classifier_.classes
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """The scores `[n, classes]`; with two classes, h `[n]`."""
        check_is_fitted(self)
        scores = self.classifier_.scores(self._checked(X, False))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.classifier_.predict_proba(self._checked(X, False))

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.classifier_.predict(self._checked(X, False))


def _parts(model: Any) -> dict[str, Any]:
    if isinstance(model, Chain):
        return {str(place): step for place, step in enumerate(model.steps)}
    fields = dataclasses.fields(model) if is_model(model) and dataclasses.is_dataclass(model) else ()
    return {field.name: getattr(model, field.name) for field in fields}


def _nested(prefix: str, model: Any) -> dict[str, Any]:
    found = {f"{prefix}__{name}": part for name, part in _parts(model).items()}
    return found | {key: each for name, part in found.items() for key, each in _nested(name, part).items()}


def _with(model: Any, path: list[str], value: Any) -> Any:
    parts = _parts(model)
    parts[path[0]] = _with(parts[path[0]], path[1:], value) if path[1:] else value
    return Chain(tuple(parts.values())) if isinstance(model, Chain) else type(model)(**parts)
