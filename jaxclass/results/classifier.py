"""One model fitted to all rows, taking the user's X and giving the user's labels."""

import dataclasses
import functools
import math
import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxclass.core.chain import Chain
from jaxclass.core.checks import number, require_count, warn
from jaxclass.core.data import Matrix, float64_if, float_dtype, holds_float64, narrowed_scores
from jaxclass.core.fitting import class_scores
from jaxclass.core.joined import Joined
from jaxclass.core.model import Info, Model, Params, Traits
from jaxclass.core.params import compacted, resized
from jaxclass.core.user_code import as_it_is_now
from jaxclass.core.views import is_sparse
from jaxclass.engine.cache import HostProgram
from jaxclass.engine.padding import block_of_rows, columns_to_predict, rows_of, with_columns
from jaxclass.engine.resources import Resources
from jaxclass.engine.running import fit_once
from jaxclass.engine.task import Task
from jaxclass.features.impute import Impute
from jaxclass.inputs.arrays import UserRows, is_scipy
from jaxclass.inputs.features import Features
from jaxclass.inputs.labels import (
    UserColumn,
    count_rows,
    known_labels,
    ranks,
    require_same_order,
    row_weights,
)
from jaxclass.inputs.rewrites import encoder_for
from jaxclass.models.wrappers.class_weighted import ClassWeighted
from jaxclass.models.wrappers.each_target import lift
from jaxclass.results import confidence, fates, reports, trees
from jaxclass.results.coefficients import coefficient_names, coefficients, named, top_words
from jaxclass.results.confidence import Conformal
from jaxclass.results.estimates import Estimate, on_test_rows, require_options
from jaxclass.results.plots import boundary, predictions
from jaxclass.results.plots.trees import draw
from jaxclass.selection.bootstrap import scored
from jaxclass.selection.scoring import Metric, as_metric
from jaxclass.selection.thresholds import Threshold, about_cut, reads_only_classes
from jaxclass.selection.tuned import Tuned
from jaxclass.storage.files import save_parts
from jaxclass.storage.probes import probe_scores

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_BLOCK_ENTRIES = 2**22  # Of X in one prediction: 16 to 32 MB.
_FEW_CALLS = 512  # So many rows take at most two.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """A fitted model, from `jaxclass.fit` or `CrossValidation.refit`.

    Attributes:
        model: The Model, with its hyper-parameters. For `tuned`, it is the winner.
        params: What its `fit` returned.
        info: How the fit went, as Python scalars.
        classes: The labels in the order of the columns of scores: sorted, or with `positive` last.
        targets: The columns of a matrix of labels, or None. Results then have a column for each.
    """

    model: Model
    params: Params
    info: Info
    classes: np.ndarray
    targets: np.ndarray | None
    _features: Features
    _present: np.ndarray | None
    _cut: float | None = None
    _encoding: tuple[Model, Params] | None = None  # The step that a table with texts or codes gets first.

    def __repr__(self) -> str:
        at = "" if self.threshold is None else f", at a threshold of {self.threshold:.4g}"
        return f"<Classifier of {len(self.classes)} classes{at}: {self.model!r}>"

    def _repr_html_(self) -> str:
        return reports.of_classifier(self.model, self.info, self._features, self.classes, self.targets).html()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `jaxclass.load`, with the model, its preprocessing, columns and labels."""
        plain = {
            "info": self.info,
            "classes": self.classes,
            "targets": self.targets,
            "features": self._features,
            "present": self._present,
            "cut": self._cut,
            "encoding": self._encoding,
        }
        save_parts(
            path, "Classifier", plain, {"model": self.model, "params": self.params}, self._probed_scores
        )

    def _probed_scores(self) -> np.ndarray:
        return probe_scores(self._features, self._scores_of_values, math.prod(self._shape))

    @property
    def columns(self) -> dict[Any, str] | None:
        """Each column's kind: "number", "date", "category", "code", "text", "identifier" or "dropped"."""
        schema = self._features.schema
        return None if schema is None else fates.kinds(self.model, schema)

    @property
    def threshold(self) -> float | None:
        """The posterior above which the positive class is predicted, if `refit` was given one."""
        return None if self._cut is None else Threshold(self._cut)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (len(self.classes),) if self.targets is None else (len(self.targets), 2)

    @property
    def _pipeline(self) -> tuple[Model, Params]:
        if self._encoding is None:
            return self.model, self.params
        encoder, encoding = self._encoding
        return Chain((encoder, self.model)), (encoding, self.params)

    def _class_scores(self, X: UserRows) -> np.ndarray:
        values, remarks = self._features.read(X)
        warn(remarks)
        return self._scores_of_values(values)

    def _deciding(self, scores: np.ndarray) -> np.ndarray:
        """Scores whose most probable class is the one to predict."""
        return scores if self._cut is None else about_cut(scores, self._cut)

    def _scores_of_values(self, values: Any) -> np.ndarray:
        n = values.shape[0]
        if is_scipy(values) or isinstance(values, Joined):
            parts = values.parts if isinstance(values, Joined) else [values]
            return self._in_blocks(
                lambda rows: self._features.encode(values[rows], for_training=False),
                np.arange(n),
                sum(part.size for part in parts) // n + 1,
            )
        with float64_if(holds_float64(self.params)):
            encoded = self._features.encode(values)
        return self._scores_of(encoded, np.arange(n))

    def _scores_of(self, encoded: Any, rows: np.ndarray) -> np.ndarray:
        width = 1 if is_sparse(encoded) else int(np.prod(encoded.shape[1:]))
        return self._in_blocks(functools.partial(rows_of, encoded), rows, width)

    def _in_blocks(self, take: Callable[[np.ndarray], Any], rows: np.ndarray, width: int) -> np.ndarray:
        n = len(rows)
        blocks = []
        is_compressed = self._features.sparse or bool(self._features.texts)
        model, params = self._pipeline
        at_once = is_compressed or (Traits.of(self.model).bulky and n > _FEW_CALLS)
        size = block_of_rows(n, width, _BLOCK_ENTRIES, at_once)
        with float64_if(holds_float64(self.params)), as_it_is_now(self.model):
            for first in range(0, n, size):
                block = self._features.filled(take(rows[np.minimum(np.arange(first, first + size), n - 1)]))
                columns = columns_to_predict(Traits.of(model), block)
                own = model, resized(params, None, columns), with_columns(block, columns)
                blocks.append(np.asarray(scores_of_block(*own, self._present, shape=self._shape)))
        scores = narrowed_scores(np.concatenate(blocks)[:n], float_dtype())
        finite = np.isfinite(scores.max(-1)).reshape(n, -1).all(1)
        if not finite.all():
            raise FloatingPointError(
                f"the model's scores for row {rows[finite.argmin()]} of X are not finite"
            )
        return scores

    def scores(self, X: UserRows) -> np.ndarray:
        """The model's scores, `[n, classes]`, or each target's prediction h, `[n, targets]`."""
        scores = self._class_scores(X)
        return scores if self.targets is None else scores[..., 1] - scores[..., 0]

    def predict_proba(self, X: UserRows) -> np.ndarray:
        """The posteriors `[n, classes]`, the softmax of the scores; or each target's chance of being 1."""
        posterior = confidence.posteriors(self._class_scores(X))
        return posterior if self.targets is None else posterior[..., 1]

    def predict(self, X: UserRows, *, cost: Any = None, abstain_below: float | None = None) -> np.ndarray:
        """The most probable label of each row, or a 0/1 matrix. Ties go to the first class.

        With a `threshold`, it is the positive class wherever its posterior is above that.

        Args:
            cost: Take the label of the least expected cost instead. It is a matrix `[true, predicted]`, or
                a dict by `(true, predicted)` labels of the costs that differ from the usual 0 and 1.
            abstain_below: Give a masked array, in which rows of a lower `confidence` are masked.
        """
        if abstain_below is not None and number("abstain_below", abstain_below) > 1:
            raise ValueError(f"abstain_below is a confidence, from 0 to 1, but is {abstain_below!r}")
        scores = self._class_scores(X)
        deciding = self._deciding(scores)
        if cost is None:
            labels = self.classes[deciding.argmax(-1)]
        else:
            matrix = confidence.cost_matrix(cost, self.classes)
            labels = self.classes[confidence.cheapest(scores, matrix)]
        if abstain_below is None:
            return labels
        return np.ma.masked_array(labels, confidence.gaps(deciding) < abstain_below)

    def confidence(self, X: UserRows) -> np.ndarray:
        """The gap between each row's two largest posteriors. With a `threshold`, it is 0 at that."""
        return confidence.gaps(self._deciding(self._class_scores(X)))

    def _labelled(
        self, X: UserRows, y: UserColumn, weights: UserColumn
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The scores, class numbers, weights and row numbers of the rows of positive weight."""
        require_same_order(X=X, y=y, weights=weights)
        scores = self._class_scores(X)
        y = known_labels(y, len(scores), self.classes, self.targets)
        weight = row_weights(weights, len(scores))
        live = np.flatnonzero(weight)
        return scores[live], y[live], weight[live], live

    def evaluate(
        self,
        X: UserRows,
        y: UserColumn,
        level: float = 0.9,
        *,
        metric: Any = "error",
        weights: UserColumn = None,
        groups: UserColumn = None,
        resamples: int = 1000,
        seed: int = 0,
    ) -> Estimate:
        """The error, or another metric, on rows that took no part in fitting or choosing, with an interval.

        For a count of errors it is Clopper and Pearson's. Otherwise rows, or `groups`, are resampled.
        """
        require_options(level, resamples, seed)
        require_same_order(X=X, y=y, groups=groups)
        measure = as_metric(metric, self._shape)
        scores, *labelled = self._labelled(X, y, weights)
        group = None if groups is None else ranks("groups", groups, count_rows(y))[1]
        rows = scored(*labelled, group=group)
        return on_test_rows(measure, self._as_measured(measure, scores), rows, level, resamples, seed)

    def _as_measured(self, metric: Metric, scores: np.ndarray) -> np.ndarray:
        """A threshold changes the predicted classes, and no posterior."""
        return self._deciding(scores) if self._cut is not None and reads_only_classes(metric) else scores

    def _require_one_label(self, name: str) -> None:
        if self.targets is not None:
            raise ValueError(f"{name}() needs one label a row")

    def error_coverage(self, X: UserRows, y: UserColumn, weights: UserColumn = None) -> "pandas.DataFrame":
        """For each value of `abstain_below`: the share of these rows that get an answer, and their error."""
        self._require_one_label("error_coverage")
        scores, y, weight, _ = self._labelled(X, y, weights)
        return confidence.error_coverage(self._deciding(scores), y, weight)

    def conformal(self, X: UserRows, y: UserColumn, level: float = 0.9) -> Conformal:
        """Prediction sets, calibrated on rows that took no part in fitting or choosing."""
        self._require_one_label("conformal")
        *held_out, rows = self._labelled(X, y, None)
        return confidence.conformal(self.scores, self.classes, *held_out, rows=len(rows), level=level)

    def coefficients(self) -> "pandas.Series | pandas.DataFrame":
        """A linear model's weights by feature, in the units of X, and last "(intercept)", which is -b.

        With two classes it is a Series; otherwise it has a column for each class or target. After `tfidf`,
        the units are those of its output.
        """
        labels = self.classes if self.targets is None else self.targets
        names = coefficient_names(self.model, self.params, self._features.names)
        return named(coefficients(self.model, self.params), names, labels.tolist())

    def _to_plot(
        self, name: str, X: UserRows, y: UserColumn, weights: UserColumn
    ) -> tuple[Any, Any, Any, np.ndarray]:
        self._require_one_label(name)
        return *self._labelled(X, y, weights)[:3], self.classes

    def plot_confusion(
        self, X: UserRows, y: UserColumn, weights: UserColumn = None, *, ax: Any = None
    ) -> "Axes":
        """The weight of these rows for each true and predicted class."""
        scores, y, weight, classes = self._to_plot("plot_confusion", X, y, weights)
        return predictions.confusion(self._deciding(scores), y, weight, classes, ax)

    def plot_roc(self, X: UserRows, y: UserColumn, weights: UserColumn = None, *, ax: Any = None) -> "Axes":
        """The ROC curve of the positive class, or of each class against the rest."""
        return predictions.roc(*self._to_plot("plot_roc", X, y, weights), ax)

    def plot_precision_recall(
        self, X: UserRows, y: UserColumn, weights: UserColumn = None, *, ax: Any = None
    ) -> "Axes":
        """Precision against recall of the positive class, or of each class against the rest."""
        return predictions.precision_recall(*self._to_plot("plot_precision_recall", X, y, weights), ax)

    def plot_reliability(
        self, X: UserRows, y: UserColumn, weights: UserColumn = None, *, bins: int = 10, ax: Any = None
    ) -> "Axes":
        """How often the positive class, or else the predicted one, is true, against its posterior."""
        return predictions.reliability(*self._to_plot("plot_reliability", X, y, weights), bins, ax)

    def plot_boundary(self, X: UserRows, y: UserColumn, *, ax: Any = None) -> "Axes":
        """For two features: these rows on each class's region, and a two-class SVM's margins, h = +-1."""
        self._require_one_label("plot_boundary")
        require_same_order(X=X, y=y)
        features = self._features
        if features.shape != (2,) or any(slot.kind != "number" for slot in features.slots):
            raise ValueError(
                f"plot_boundary() needs a model of two numbers a row, but it has {features.names[:10]}"
            )
        points, _ = features.read(X)
        points = np.asarray(points.toarray() if is_scipy(points) else points, float)
        y = known_labels(y, len(points), self.classes, None)
        mesh = boundary.mesh_around(points)
        scores = self._scores_of_values(features.as_in_training(mesh.reshape(-1, 2)))
        scores = self._deciding(scores).reshape(*mesh.shape[:2], -1)
        margins = Traits.of(self.model).has_margins and self._cut is None
        return boundary.regions(mesh, scores, points, y, self.classes.tolist(), features.names, margins, ax)

    def top_words(self, count: int = 10) -> dict[Any, list[str]]:
        """For a linear model trained on texts: each class's or target's words of the largest weight."""
        require_count("count", count, 1)
        if self._features.words is None:
            raise ValueError("top_words needs a model of a list of texts; for a table, use coefficients()")
        labels = self.classes if self.targets is None else self.targets
        return top_words(self.model, self.params, self._features.words, labels.tolist(), count)

    def margins(self, X: UserRows, y: UserColumn) -> np.ndarray:
        """For AdaBoost: the true class's share of the vote, less the largest other one's, from -1 to 1."""
        require_same_order(X=X, y=y)
        scores = self._class_scores(X)
        return trees.margins(self.model, self.params, scores, y, self.classes, self._present)

    def importances(self, feature_names: Any = None) -> "pandas.Series":
        """For trees and their ensembles: each column's share of the fall in impurity or loss."""
        return trees.importances(self.model, self.params, self._features, feature_names)

    def tree_text(
        self, feature_names: Any = None, *, depth: int | None = None, member: int | None = None
    ) -> str:
        """A tree's rules and leaves, down to `depth`. `member` picks one tree of an ensemble."""
        return trees.text(self._branches(feature_names, depth, member))

    def plot_tree(
        self, feature_names: Any = None, *, depth: int | None = 3, member: int | None = None, ax: Any = None
    ) -> "Axes":
        """Draw what `tree_text` writes, on `ax` or on a new figure."""
        return draw(self._branches(feature_names, depth, member), ax)

    def _branches(self, feature_names: Any, depth: int | None, member: int | None) -> list[trees.Branch]:
        nodes = trees.one_tree(self.model, self.params, member)
        classes = self.classes.tolist()
        return trees.branches(self.model, self.params, nodes, self._features, feature_names, classes, depth)


@HostProgram
def scores_of_block(
    model: Model, params: Params, X: Matrix, present: Array | None, *, shape: tuple[int, ...]
) -> Array:
    return class_scores(model, params, X, shape, present)


def fit_classifier(model: Model, task: Task[Features], resources: Resources) -> tuple[Classifier, list[str]]:
    """Fit all rows, and say what the user should know about that fit."""
    if task.targets is not None:
        model = lift(model, task.class_factors, task.balanced)
    traits = Traits.of(model)
    # New rows of a table may have gaps even if these have none.
    encoder = None if task.features.schema is None else encoder_for(model, task.features, gaps=True)
    if encoder is not None or not traits.precomputed:
        task = task.as_read
    y = np.asarray(task.data.y)[np.asarray(task.data.weight) > 0]
    present = np.stack([(y == each).any(0) for each in range(len(task.classes))], axis=-1)
    mask = None if present.all() else present

    fitted = fit_once(task, resources, task.rewritten(model, in_folds=False), encoder, mask)
    info = jax.tree.map(lambda leaf: np.asarray(leaf).item(), fitted.info)
    reports.require_success(model, info)
    features = dataclasses.replace(task.features, missing=encoder is not None or traits.takes_missing)
    encoding = None
    if isinstance(encoder, Impute):
        unit = 1 if features.unit is None else features.unit.astype(fitted.encoding.offset.dtype)
        features = dataclasses.replace(features, fill=np.asarray(fitted.encoding.offset) / unit)
    elif encoder is not None:
        features = dataclasses.replace(features, imputed=not traits.takes_missing)
        encoding = encoder, compact(fitted.encoding)
    model, params = with_winners(model, fitted.params)
    public = model, compact(params), info, task.classes, task.targets
    classifier = Classifier(*public, _features=features, _present=mask, _encoding=encoding)
    return classifier, reports.about_one_fit(info, present, task.classes, task.targets)


def with_winners(model: Model, params: Params) -> tuple[Model, Params]:
    """The same classifier, with the winner in place of a `tuned` that is the model or a step of its chain.

    Class weights are left out too, as they count only in training.
    """
    if isinstance(model, ClassWeighted):
        return with_winners(model.base, params)
    if isinstance(model, Tuned):
        return with_winners(*model.winner(params))
    if not isinstance(model, Chain):
        return model, params
    steps, fits = zip(*map(with_winners, model.steps, params), strict=True)
    return model if all(map(operator.is_, steps, model.steps)) else Chain(steps), fits


def compact(params: Params) -> Params:
    """`compacted`. Float64 stays on the host unless the user has enabled it, as JAX would cut it short."""
    retried = holds_float64(params) and float_dtype() != np.float64
    with float64_if(retried):
        params = compacted(params)
    return jax.device_get(params) if retried else params
