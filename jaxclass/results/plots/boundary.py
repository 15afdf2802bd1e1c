"""A classifier's regions in the plane."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from jaxclass.results.plots.canvas import MOST_IN_LEGEND, axes, legend, literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 256


def mesh_around(points: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "side side 2"]:
    low = np.nanmin(points, 0)
    high = np.nanmax(points, 0)
    pad = 0.08 * np.where(high > low, high - low, 1)
    return np.stack(np.meshgrid(*np.linspace(low - pad, high + pad, _SIDE).T), axis=-1)


def regions(
    mesh: Float[np.ndarray, "side side 2"],
    scores: Float[np.ndarray, "side side classes"],
    points: Float[np.ndarray, "n 2"],
    y: np.ndarray,
    classes: list[Any],
    names: list[Any],
    margins: bool,
    ax: Any,
) -> "Axes":
    from matplotlib import colormaps

    ax = axes(ax)
    colours = colormaps["tab10"](np.arange(len(classes)) % 10)
    extent: Any = np.column_stack([mesh[0, 0], mesh[-1, -1]]).ravel()
    ax.imshow(colours[scores.argmax(-1)], extent=extent, origin="lower", aspect="auto", alpha=0.15)
    if len(classes) == 2:
        h = scores[..., 1] - scores[..., 0]
        for level in (0, -1, 1) if margins else (0,):
            if h.min() < level < h.max():
                style = "--" if level else "-"
                ax.contour(
                    mesh[..., 0], mesh[..., 1], h, [level], colors="black", linewidths=1, linestyles=style
                )
    entries = [
        (ax.scatter(*points[y == number].T, s=12, color=colours[number]), literal(label))
        for number, label in enumerate(classes)
    ]
    legend(ax, entries if len(entries) <= MOST_IN_LEGEND else [])
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    return ax
