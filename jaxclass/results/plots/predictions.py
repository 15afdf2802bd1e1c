"""How scores on held-out rows meet their labels. Each takes scores, class numbers, weights and classes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.core.checks import require_count
from jaxclass.results.plots.canvas import MOST_IN_LEGEND, axes, cells, legend, literal
from jaxclass.selection.thresholds import Counts, Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def confusion(scores: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: np.ndarray, ax: Any) -> "Axes":
    matrix = np.zeros((len(classes),) * 2)
    labels = classes.tolist()
    ax = axes(ax)
    np.add.at(matrix, (y, scores.argmax(1)), weight)
    cells(ax, matrix, labels, labels, "Blues", ".3g" if (matrix % 1).any() else ".0f")
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def _curves(scores: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: np.ndarray) -> dict[Any, Counts]:
    """Each class against the rest, as the threshold falls from above all scores."""
    from scipy.special import logsumexp

    if len(np.unique(y)) < 2:
        raise ValueError("a ROC or precision-recall curve needs rows of two or more classes")
    curves = {}
    for number in [1] if len(classes) == 2 else np.unique(y).tolist():
        rest = np.asarray(logsumexp(np.delete(scores, number, 1).astype(float), 1))
        ranking = Ranking(np.column_stack([rest, scores[:, number]]), y == number)
        curves[classes.tolist()[number]] = ranking.counts(weight)
    return curves


def roc(scores: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: np.ndarray, ax: Any) -> "Axes":
    curves = _curves(scores, y, weight, classes)
    entries = []
    ax = axes(ax)
    for label, counts in curves.items():
        false = 1 - counts.rate("specificity")
        true = counts.rate("recall")
        entries.append((ax.plot(false, true)[0], f"{literal(label)}: AUC {np.trapezoid(true, false):.3f}"))
    ax.plot([0, 1], [0, 1], ":", color="0.6")
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    legend(ax, entries if len(entries) <= MOST_IN_LEGEND else [])
    return ax


def precision_recall(
    scores: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: np.ndarray, ax: Any
) -> "Axes":
    curves = _curves(scores, y, weight, classes)
    entries = []
    ax = axes(ax)
    for label, counts in curves.items():
        recall = counts.rate("recall")
        precision = counts.rate("precision")[1:]
        (line,) = ax.step(recall, np.concatenate([precision[:1], precision]), where="pre")
        entries.append((line, f"{literal(label)}: average precision {np.diff(recall) @ precision:.3f}"))
        ax.axhline(precision[-1], linestyle=":", color=line.get_color(), alpha=0.6)
    ax.set(xlabel="recall", ylabel="precision", ylim=(0, 1.02))
    legend(ax, entries if len(entries) <= MOST_IN_LEGEND else [])
    return ax


def reliability(
    scores: np.ndarray, y: np.ndarray, weight: np.ndarray, classes: np.ndarray, bins: int, ax: Any
) -> "Axes":
    from scipy.special import softmax

    require_count("bins", bins, 1)
    claim = np.ones_like(y) if len(classes) == 2 else scores.argmax(1)
    chance = softmax(scores.astype(float), 1)[np.arange(len(y)), claim]
    place = np.minimum(chance * bins, bins - 1).astype(int)
    total, said, right = (np.bincount(place, weight * each) for each in (1, chance, claim == y))
    said = said[total > 0]
    right = right[total > 0]
    total = total[total > 0]
    ax = axes(ax)
    (line,) = ax.plot(said / total, right / total)
    ax.scatter(said / total, right / total, 8 + 300 * total / total.sum(), color=line.get_color())
    ax.plot([0, 1], [0, 1], ":", color="0.6")
    name = literal(classes.tolist()[1]) if len(classes) == 2 else "the predicted class"
    ax.set(xlabel=f"predicted probability of {name}", ylabel="share of rows that have it")
    return ax
