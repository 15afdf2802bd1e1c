"""What all plots share."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.core.checks import on_one_line

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CELLS = 150  # That get their number written in them.
_MOST_TICKS = 30
MOST_IN_LEGEND = 12


def axes(ax: Any, height: float = 3.6, width: float = 5.6) -> "Axes":
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def panels(count: int) -> list["Axes"]:
    """In rows of up to three, on one vertical scale."""
    from matplotlib import pyplot

    columns = min(count, 3)
    rows = -(-count // columns)
    size = 2.4 + 3.2 * columns, 0.4 + 3.2 * rows
    _, every = pyplot.subplots(rows, columns, sharey=True, squeeze=False, figsize=size, layout="constrained")
    for spare in every.flat[count:]:
        spare.remove()
    return list(every.flat[:count])


def literal(value: Any) -> str:
    """A user's value, with nothing that matplotlib would take for mathematics."""
    text = f"{value:.3g}" if isinstance(value, float) else str(getattr(value, "__name__", value))
    return "\n".join(map(on_one_line, text.split("\n"))).replace("$", r"\$")


def legend(ax: "Axes", entries: list[tuple[Any, str]]) -> None:
    if entries:
        ax.legend(*zip(*entries, strict=True), fontsize="small")


def cells(
    ax: "Axes", values: np.ndarray, rows: list[Any], columns: list[Any], colours: str, form: str
) -> Any:
    """A heat map, with its labels."""
    image = ax.imshow(values, cmap=colours, aspect="auto")
    for axis, labels in (ax.xaxis, columns), (ax.yaxis, rows):
        step = -(-len(labels) // _MOST_TICKS)
        axis.set_ticks(range(0, len(labels), step), list(map(literal, labels[::step])))
    if sum(len(literal(label)) + 2 for label in columns) > 50:
        ax.tick_params("x", labelrotation=90)
    brightness = np.asarray(image.to_rgba(values))[..., :3] @ (0.3, 0.6, 0.1)
    size = np.clip(48 / max(values.shape), 7, 16)  # Points.
    for (row, column), value in np.ndenumerate(values if values.size <= _MOST_CELLS else np.zeros((0, 0))):
        if not np.isnan(value):
            ink = "white" if brightness[row, column] < 0.5 else "black"
            ax.text(column, row, format(value, form), ha="center", va="center", color=ink, size=size)
    return image
