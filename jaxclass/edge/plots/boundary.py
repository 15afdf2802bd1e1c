"""A classifier's regions in the plane."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.core.chain import steps_of
from jaxclass.edge.labels import known_labels
from jaxclass.edge.plots.canvas import MOST_IN_LEGEND, axes, legend, literal
from jaxclass.edge.tables import is_scipy
from jaxclass.models.kernel_svm import KernelSvm
from jaxclass.models.svm import HardMarginSvm, Svm

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxclass.edge.classifier import Classifier

_SIDE = 256


def boundary(fitted: "Classifier", X: Any, y: Any, ax: Any) -> "Axes":
    from matplotlib import colormaps

    features = fitted._features
    if features.shape != (2,) or any(column.kind == "category" for column in features.schema or ()):
        raise ValueError(
            f"plot_boundary() needs a model of two numbers a row, but it has {features.names[:10]}"
        )
    points = features.read(X)[0]
    points = np.asarray(points.toarray() if is_scipy(points) else points, float)
    y, low, high = (
        known_labels(y, len(points), fitted.classes, None),
        np.nanmin(points, 0),
        np.nanmax(points, 0),
    )
    pad = 0.08 * np.where(high > low, high - low, 1)
    mesh = np.meshgrid(*np.linspace(low - pad, high + pad, _SIDE).T)
    scores = fitted._scores_of_values(features.as_in_training(np.stack(mesh, -1).reshape(-1, 2)))
    scores, ax = scores.reshape(_SIDE, _SIDE, -1), axes(ax)
    colours = colormaps["tab10"](np.arange(len(fitted.classes)) % 10)
    extent: Any = np.column_stack([low - pad, high + pad]).ravel()
    ax.imshow(colours[scores.argmax(-1)], extent=extent, origin="lower", aspect="auto", alpha=0.15)
    if len(fitted.classes) == 2:
        h, margins = (
            scores[..., 1] - scores[..., 0],
            isinstance(steps_of(fitted.model)[-1][0], Svm | HardMarginSvm | KernelSvm),
        )
        for level in (0, -1, 1) if margins else (0,):
            if h.min() < level < h.max():
                ax.contour(*mesh, h, [level], colors="black", linewidths=1, linestyles="--" if level else "-")
    entries = [
        (ax.scatter(*points[y == number].T, s=12, color=colours[number]), literal(label))
        for number, label in enumerate(fitted.classes.tolist())
    ]
    legend(ax, entries if len(entries) <= MOST_IN_LEGEND else [])
    ax.set(xlabel=literal(features.names[0]), ylabel=literal(features.names[1]))
    return ax
