"""A tree, as boxes and lines."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.results.trees import Branch

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LEAVES = 64


def draw(shown: list[Branch], ax: Any) -> "Axes":
    """Each box has the test that leads to it, and its class, whose colour deepens with its posterior."""
    from matplotlib import colormaps, pyplot

    ends = np.array([branch.ends for branch in shown])
    if ends.sum() > _MOST_LEAVES:
        raise ValueError(
            f"a picture holds {_MOST_LEAVES} leaves, but this one has {ends.sum()}; lower depth="
        )
    x = np.where(ends, np.cumsum(ends) - 1.0, 0)
    levels = max(branch.level for branch in shown) + 1
    for place in range(len(shown) - 1, 0, -1):
        x[shown[place].parent] += x[place] / 2
    labels = [
        "\n".join(textwrap.fill(line, 24) for line in (branch.condition, branch.verdict) if line)
        for branch in shown
    ]
    height = 0.17 * max(label.count("\n") + 1 for label in labels) + 0.5
    if ax is None:
        ax = pyplot.subplots(figsize=(1.8 * ends.sum(), height * levels), layout="constrained")[1]
    for place, (branch, label) in enumerate(zip(shown, labels, strict=True)):
        if place:
            ax.plot([x[branch.parent], x[place]], [branch.level - 1, branch.level], color="0.6", linewidth=1)
        colour = 1 - 0.55 * branch.certainty**2 * (1 - np.array(colormaps["tab10"](branch.winner % 10)))
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "0.4"}
        ax.text(
            x[place],
            branch.level,
            label,
            ha="center",
            va="center",
            size=8,
            bbox=box,
            parse_math=False,
            usetex=False,
        )
    ax.set(xlim=(-0.5, ends.sum() - 0.5), ylim=(levels - 0.5, -0.5))
    ax.set_axis_off()
    return ax
