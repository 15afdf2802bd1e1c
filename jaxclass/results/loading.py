"""From a file to the Classifier or CrossValidation that was saved."""

import operator
import os
from typing import Any

import jax
import numpy as np

from jaxclass.core.data import Data, float_dtype
from jaxclass.core.model import is_model
from jaxclass.engine.grid import Grid, families
from jaxclass.engine.resources import Resources
from jaxclass.engine.running import Outcome
from jaxclass.engine.task import Task, held_out
from jaxclass.inputs.features import Features
from jaxclass.inputs.task import told
from jaxclass.models.wrappers.each_target import lift
from jaxclass.results.blend import restored
from jaxclass.results.classifier import Classifier
from jaxclass.results.cross_validation import CrossValidation
from jaxclass.results.scores import Outcomes, Scores
from jaxclass.selection.scoring import METRICS, Criterion, as_metric
from jaxclass.storage import archive
from jaxclass.storage.encoding import Encoder, Foreign, decode
from jaxclass.storage.probes import changed_functions, same_scores


def load(path: str | os.PathLike[str], model: Any = None, *, check: bool = True) -> Any:
    """The Classifier or CrossValidation that `save` wrote. No code in or named by the file is run.

    Args:
        model: Needed if yours had a function or class of your own: that Model or grid, or a list of it and
            your metric. Only the code is taken from it, by name; settings come from the file.
        check: Refuse that code unless it gives what it gave, on made-up inputs, when the file was saved.

    >>> import tempfile, jaxclass as jc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     jc.fit(jc.tree(1), [[0.0], [1.0]], ["no", "yes"]).save(f"{folder}/stump.jaxclass")
    ...     jc.load(f"{folder}/stump.jaxclass").predict([[0.8]]).tolist()
    ['yes']
    """
    index, arrays = archive.read(path)
    try:
        content = index["content"]
        needs = dict(index["needs"])
        build = _BUILDERS[index["kind"]]
        about = decode([content[name] for name in ("features", "classes", "targets")], arrays, {})
    except (KeyError, IndexError, TypeError, ValueError) as problem:
        raise _unreadable(path, problem) from None
    foreign = _users_code(model, needs, *about)
    if lacking := [name for name in needs if len(foreign.get(name, ())) != needs[name]]:
        given = "" if model is None else "what you passed does not have just these; "
        raise ValueError(
            f"{path} needs your own {', '.join(lacking)}, as a file holds no code; {given}pass the Model "
            "or grid that has it, as in jc.load(path, model), or a list of all, such as [grid, metric]"
        )
    try:
        loaded = build(
            **{name: decode(node, arrays, foreign, index["version"]) for name, node in content.items()}
        )
        probes = decode(index.get("probes"), arrays, {})
    except (KeyError, IndexError, TypeError, ValueError) as problem:
        raise _unreadable(path, problem) from None
    if check and probes:
        changed = changed_functions(probes["functions"], foreign)
        if changed or (
            probes["scores"] is not None and not same_scores(loaded._probed_scores, probes["scores"])
        ):
            raise ValueError(
                f"your {', '.join(changed or needs)} does not compute what it did when {path} was saved; "
                "pass the code that was fitted, or check=False if the change is meant"
            )
    return loaded


def _unreadable(path: Any, problem: Exception) -> ValueError:
    cause = f"it lacks {problem}" if isinstance(problem, KeyError) else problem
    return ValueError(f"{path} cannot be loaded: {cause}")


def _users_code(given: Any, needs: dict[str, int], features: Features, classes: Any, targets: Any) -> Foreign:
    """What `given` holds; and if that is not enough, the classes of the parameters that it would fit."""
    encode = Encoder()
    encode(given)
    if needs.keys() <= encode.foreign.keys():
        return encode.foreign
    n = 4096
    like = jax.ShapeDtypeStruct
    y = like((n,) if targets is None else (n, len(targets)), np.int32)
    X: Any = like((n, *features.shape), float_dtype())
    if features.texts:
        X = features.encode(features.as_in_training(np.zeros((1, *features.shape))))[np.zeros(n, int)]
    rows: Any = X, y, like((n,), float_dtype()), like((n,), np.int32)
    for each in given if isinstance(given, list) else [given]:
        models = each.models if isinstance(each, Grid) else [each] if is_model(each) else []
        models = told(models, features, classes)
        for family in families(models):
            model = models[family.first]
            model = model if targets is None else lift(model)
            encode(jax.eval_shape(model.fit, Data(*rows, n_classes=len(classes)), jax.random.key(0))[0])
    return encode.foreign


def _classifier(
    features: Features, present: Any, cut: float | None = None, encoding: Any = None, **public: Any
) -> Classifier:
    return Classifier(**public, _features=features, _present=present, _cut=cut, _encoding=encoding)


def _results(model: Grid, **saved: Any) -> CrossValidation:
    rows = saved["rows"]
    classes = saved["classes"]
    # A flag that the file lacks has its default, once for all fits.
    info = jax.tree.map(lambda flag: np.broadcast_to(flag, saved["info"].failed.shape), saved["info"])
    data = Data(np.zeros((len(rows["y"]), 1)), **rows, n_classes=len(classes))
    table = held_out(data, saved["folds"])
    metric = as_metric(saved["metric"], data.score_shape)
    if metric.name not in METRICS:  # The direction by which it chose.
        metric = metric._replace(sign=saved.get("sign", 1))
    task = Task(
        data=data,
        folds=saved["folds"],
        held_out=table,
        seed=saved["seed"],
        classes=classes,
        features=saved["features"],
        targets=saved["targets"],
        class_factors=saved.get("class_factors"),
        balanced=saved.get("balanced", False),
        notes=saved["remarks"],
    )

    def outcome(candidate: int, scores: np.ndarray) -> Outcome:
        padded = np.zeros(table.real.shape + scores.shape[1:], scores.dtype)
        padded[table.real] = scores
        params = saved["params"] and saved["params"][candidate]
        return Outcome(candidate, params, jax.tree.map(operator.itemgetter(candidate), info), padded)

    outcomes = Outcomes(task, Resources(max_bytes=0), model.models, kind=None)
    outcomes.levels = saved.get("levels", {})
    for candidate, held_out_scores in enumerate(saved["held_out"]):
        outcomes.keep(outcome(candidate, held_out_scores))
    per_target = np.ndim(saved["best_index"]) > 0
    scores = Scores(outcomes, Criterion(metric, saved["rule"], saved["pooled"], per_target))
    scores.known = saved["scores"]
    if metric.name not in scores.known:  # The user's own, whose name a built-in one has since taken.
        scores.known[metric.name] = scores.known.pop(metric.name.removeprefix("my_"))
    return CrossValidation(model, metric.name, scores, info, saved["best_index"], saved["notes"])


_BUILDERS = {"Blend": restored, "Classifier": _classifier, "CrossValidation": _results}
