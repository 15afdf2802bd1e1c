"""A linear model's weights, carried back through its feature maps to the user's own units."""

import operator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Float

from jaxclass.core.chain import steps_of
from jaxclass.core.model import Model, Params, Traits
from jaxclass.core.params import HasLinearForm, LinearForm, LinearMap, NamesFeatures
from jaxclass.features.columns import ColumnFits, Columns, branches_of
from jaxclass.features.parallel import Parallel
from jaxclass.models.wrappers.class_weighted import ClassWeighted
from jaxclass.selection.tuned import Tuned

if TYPE_CHECKING:
    import pandas

INTERCEPT = "(intercept)"

Steps = list[tuple[Model, Params]]


def coefficients(model: Model, params: Params, through_maps: bool = True) -> np.ndarray:
    """`[features + 1, outputs]`. The last row is the intercept, -b."""
    forms = _linear_forms(model, params, through_maps)
    return np.hstack([np.vstack([form.w, -form.b - form.origin @ form.w]) for form in forms])


def _linear_forms(model: Model, params: Params, through_maps: bool) -> list[LinearForm]:
    """One for each class or target that has a model of its own."""
    *maps, (last, fitted) = steps_of(model, params)
    base = Traits.of(last).each_label
    if isinstance(last, Tuned):  # Of one target, which has its own winner.
        forms = _linear_forms(*last.winner(fitted), through_maps)
    elif isinstance(last, ClassWeighted):
        forms = _linear_forms(last.base, fitted, through_maps)
    elif base is not None:
        leaves, structure = jax.tree.flatten(jax.tree.map(np.asarray, fitted))
        each = (structure.unflatten(one) for one in zip(*leaves, strict=True))
        forms = [form for one in each for form in _linear_forms(base, one, through_maps)]
    elif isinstance(fitted, HasLinearForm):
        forms = [_with_every_axis(fitted.linear_form())]
    else:
        raise ValueError(f"only a linear model has coefficients, but this is a {type(last).__name__}")

    return [_before(maps, form) for form in forms] if through_maps else forms


def _own_steps(steps: Steps) -> Steps:
    """Without a table's default encodings, which keep each feature in its place and lend it their units."""
    return [
        (step, fitted) for step, fitted in steps if not (isinstance(step, Parallel) and step.keeps_columns)
    ]


def _before(maps: Steps, form: LinearForm) -> LinearForm:
    """The same prediction from the input of these maps, or the output of a first one that is not linear."""
    for place, (step, fitted) in reversed(list(enumerate(_own_steps(maps)))):
        fitted = jax.tree.map(np.asarray, fitted)
        if isinstance(step, Columns):
            form = _before_columns(step, fitted, form)
        elif isinstance(fitted, LinearMap):
            form = _with_every_axis(fitted.linear_form_before(form))
        elif place > 0 or not (Traits.of(step).keeps_columns or isinstance(fitted, NamesFeatures)):
            raise ValueError(
                f"{type(step).__name__} is not linear, so there are no coefficients on the columns of X"
            )
    return form


def _before_columns(columns: Columns, fitted: ColumnFits, form: LinearForm) -> LinearForm:
    no_bias = np.zeros_like(form.b)
    each = [
        _before(branch.steps, LinearForm(form.w[branch.outputs], no_bias, form.origin[branch.outputs]))
        for branch in branches_of(columns, fitted)
    ]
    w, b, origin = zip(*each, strict=True)
    return LinearForm(np.concatenate(w), form.b + sum(b), np.concatenate(origin))


def coefficient_names(model: Model, params: Params, names: list[Any]) -> list[Any]:
    """Of the rows of `coefficients`, from the names of the features of X."""
    steps = _own_steps(steps_of(model, params))
    if not steps:
        return names
    first, fitted = steps[0]
    if isinstance(first, Tuned):
        return coefficient_names(*first.winner(fitted), names)
    if isinstance(first, ClassWeighted):
        return coefficient_names(first.base, fitted, names)
    base = Traits.of(first).each_label
    if base is not None:
        return coefficient_names(base, jax.tree.map(operator.itemgetter(0), fitted), names)
    if not isinstance(first, Columns):
        return fitted.names_after(names) if isinstance(fitted, NamesFeatures) else names
    return [
        name
        for branch in branches_of(first, fitted)
        for name in coefficient_names(branch.model, branch.params, [names[place] for place in branch.inputs])
    ]


def _with_every_axis(form: LinearForm) -> LinearForm:
    w = np.asarray(form.w, float).reshape(len(form.w), -1)
    b = np.broadcast_to(np.asarray(form.b, float), w.shape[1])
    return LinearForm(w, b, np.broadcast_to(np.asarray(form.origin, float), len(w)))


def named(table: np.ndarray, features: list[Any], outputs: list[Any]) -> "pandas.Series | pandas.DataFrame":
    import pandas

    frame = pandas.DataFrame(table, pandas.Index([*features, INTERCEPT]), outputs[-table.shape[1] :])
    return frame.iloc[:, 0] if table.shape[1] == 1 else frame


def named_by_fold(
    tables: Float[np.ndarray, "folds features+1 outputs"], features: list[Any], outputs: list[Any]
) -> "pandas.DataFrame":
    import pandas

    folds, rows, count = tables.shape
    columns = pandas.RangeIndex(folds, name="fold")
    if count > 1:
        columns = pandas.MultiIndex.from_product([outputs, range(folds)], names=["label", "fold"])
    values = tables.transpose(1, 2, 0).reshape(rows, -1)
    return pandas.DataFrame(values, pandas.Index([*features, INTERCEPT]), columns)


def top_words(
    model: Model, params: Params, words: np.ndarray, labels: list[Any], count: int
) -> dict[Any, list[str]]:
    """For each label, the words with the largest positive weights in a linear model."""
    refusal = "top_words needs a linear model on the words themselves, such as chain(tfidf(), svm())"
    try:
        w = coefficients(model, params, through_maps=False)[:-1].T
    except ValueError:
        raise ValueError(refusal) from None
    if w.shape[1] != len(words):
        raise ValueError(refusal)
    w = np.concatenate([-w, w]) if len(w) == 1 else w
    order = np.argsort(-w, axis=1, kind="stable")[:, :count]
    return {
        label: words[top[row[top] > 0]].tolist() for label, row, top in zip(labels, w, order, strict=True)
    }
