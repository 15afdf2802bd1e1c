"""Scores and coefficients against the settings of a grid."""

import numbers
import textwrap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxclass.engine.grid import Grid, written
from jaxclass.results.plots.canvas import MOST_IN_LEGEND, axes, cells, legend, literal, panels
from jaxclass.selection.choice import choose, simplicity, standard_error
from jaxclass.selection.scoring import Metric

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RANKED = 20
_LABEL_WIDTH = 45  # Characters.
_FEW_CURVES = 4
_MOST_MARKED = 30
_MOST_UNNAMED = 200  # Coefficients, drawn in grey.

Settings = list[dict[str, Any]]  # Of each candidate.


class GridScores(NamedTuple):
    """One metric, for each candidate."""

    metric: str
    sign: int  # Times the value, lower is better.
    mean: np.ndarray
    spread: np.ndarray
    training: np.ndarray | None
    best: int
    simplest: int  # Within one standard error of the best.

    @staticmethod
    def of(
        grid: Grid, metric: Metric, held_out: np.ndarray, training: np.ndarray | None, repeats: int
    ) -> "GridScores":
        """From scores `[candidates, folds]`."""
        simple = simplicity(grid.models)
        return GridScores(
            metric=metric.name,
            sign=metric.sign,
            mean=held_out.mean(1),
            spread=standard_error(held_out, repeats),
            training=None if training is None else training.mean(1),
            best=choose(metric.sign * held_out, simple, "best", repeats),
            simplest=choose(metric.sign * held_out, simple, "one_se", repeats),
        )

    def marks(self) -> dict[str, tuple[int, dict[str, Any]]]:
        style = {"color": "black", "linestyle": "", "markersize": 11, "zorder": 3}
        return {
            "best": (self.best, style | {"marker": "*"}),
            "simplest within one standard error": (
                self.simplest,
                style | {"marker": "o", "fillstyle": "none"},
            ),
        }


class Curve(NamedTuple):
    """Candidates that differ only in the setting `x`, in its order."""

    settings: Settings
    x: str
    members: list[int]
    winner: int


def _values(settings: Settings) -> dict[str, list[Any]]:
    """The distinct values of each setting that has several."""
    found: dict[str, dict[str, Any]] = {}
    for each in settings:
        for name, value in each.items():
            found.setdefault(name, {})[repr(value)] = value
    return {name: list(values.values()) for name, values in found.items() if len(values) > 1}


def _is_numeric(values: list[Any]) -> bool:
    return all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)


def _require_axis(name: str, values: dict[str, list[Any]]) -> None:
    if name not in values:
        raise ValueError(f"{name!r} does not vary in this grid; the settings that do are {list(values)}")


def _longest_numeric(values: dict[str, list[Any]]) -> str | None:
    numeric = [name for name in values if _is_numeric(values[name])]
    return max(numeric, key=lambda name: len(values[name]), default=None)


def _curves(settings: Settings, x: str) -> dict[str, list[int]]:
    """The candidates along `x`, for each combination of the other settings."""
    values = _values(settings)
    _require_axis(x, values)
    having = [index for index, each in enumerate(settings) if x in each]
    if _is_numeric(values[x]):
        having.sort(key=lambda index: settings[index][x])
    curves: dict[str, list[int]] = {}
    for index in having:
        others = {name: value for name, value in settings[index].items() if name != x and name in values}
        curves.setdefault(", ".join(written(others)), []).append(index)
    return curves


def curve_through(settings: Settings, x: str | None, winner: int) -> Curve:
    """The winner's curve, or else the first. By default `x` is the setting of most numbers."""
    x = x or _longest_numeric(_values(settings))
    if x is None:
        raise ValueError("this plot needs a grid in which a number varies")
    curves = list(_curves(settings, x).values())
    return Curve(settings, x, next((members for members in curves if winner in members), curves[0]), winner)


def _positions(ax: "Axes", settings: Settings, x: str) -> list[Any]:
    """Each candidate's place on the horizontal axis, which this sets up."""
    values = _values(settings)[x]
    ax.set_xlabel(literal(x))
    if not _is_numeric(values):
        return [literal(each.get(x)) for each in settings]
    low, middle, high = np.quantile(values, [0, 0.5, 1])
    if low > 0 and high > 8 * low and (len(values) == 2 or middle - low < 0.35 * (high - low)):
        ax.set_xscale("log")
    elif all(isinstance(value, numbers.Integral) for value in values):
        ax.locator_params("x", integer=True)
    return [each.get(x) for each in settings]


def scores(settings: Settings, names: list[str], found: GridScores, x: str | None, ax: Any) -> "Axes":
    """Curves along a setting if every candidate has it, and otherwise the ranking."""
    shared = {
        name: values for name, values in _values(settings).items() if all(name in each for each in settings)
    }
    longest = x or _longest_numeric(shared)
    if longest is None:
        return _ranking(settings, names, found, ax)
    curves = _curves(settings, longest)
    if len(curves) > max(len(settings) / 2, _FEW_CURVES):  # As in a random search.
        return _scatter(settings, found, list(shared) if x is None and ax is None else [longest], ax)
    x = longest
    low = found.mean - found.spread
    high = found.mean + found.spread
    ax = axes(ax)
    place = _positions(ax, settings, x)
    entries = []
    for name, members in curves.items():
        at = [place[index] for index in members]
        (line,) = ax.plot(at, found.mean[members], marker="." if len(members) <= _MOST_MARKED else "")
        ax.fill_between(at, low[members], high[members], color=line.get_color(), alpha=0.15, linewidth=0)
        if len(curves) <= MOST_IN_LEGEND:
            entries.append((line, literal(name or "held out")))
        if found.training is not None:
            ax.plot(at, found.training[members], color=line.get_color(), linestyle="--")
    if found.training is not None:
        entries.append((ax.plot([], [], "--", color="0.4")[0], "training"))
    for name, (index, style) in found.marks().items():
        if x in settings[index]:
            entries.append((ax.plot([place[index]], [found.mean[index]], **style)[0], name))
    ax.set_ylabel(literal(found.metric))
    legend(ax, entries)
    return ax


def _scatter(settings: Settings, found: GridScores, names: list[str], ax: Any) -> "Axes":
    """Every candidate's score against each of these settings."""
    every = panels(len(names)) if ax is None else [ax]
    for panel, name in zip(every, names, strict=True):
        place = _positions(panel, settings, name)
        having = [index for index, each in enumerate(settings) if name in each]
        at = [place[index] for index in having]
        entries = [(panel.plot(at, found.mean[having], "o", alpha=0.6, markersize=4)[0], "held out")]
        if found.training is not None:
            entries.append((panel.plot(at, found.training[having], "x", alpha=0.6)[0], "training"))
        for mark, (index, style) in found.marks().items():
            if index in having:
                entries.append((panel.plot([place[index]], [found.mean[index]], **style)[0], mark))
        if panel is every[0]:
            panel.set_ylabel(literal(found.metric))
            legend(panel, entries)
    return every[0]


def _ranking(settings: Settings, names: list[str], found: GridScores, ax: Any) -> "Axes":
    order = np.argsort(found.sign * found.mean, kind="stable").tolist()
    leaders = {names[index]: index for index in order[::-1]}
    kept = {*order[:_MOST_RANKED], *leaders.values(), found.best, found.simplest}
    order = [index for index in order if index in kept]
    rows = range(len(order))
    labels = [_label(settings, names, index) for index in order]
    lines = 1 + max(label.count("\n") for label in labels)
    ax = axes(ax, 1.4 + (0.06 + 0.16 * lines) * len(order), width=7.5)
    entries = [(ax.errorbar(found.mean[order], rows, xerr=found.spread[order], fmt="."), "held out")]
    if found.training is not None:
        entries.append((ax.plot(found.training[order], rows, "x")[0], "training"))
    for name, (index, style) in found.marks().items():
        entries.append((ax.plot(found.mean[index], order.index(index), **style)[0], name))
    ax.set_yticks(rows, list(map(literal, labels)), size="small")
    ax.set(xlabel=literal(found.metric), ylim=(len(order) - 0.5, -0.5))
    legend(ax, entries)
    return ax


def _label(settings: Settings, names: list[str], index: int) -> str:
    """Without the settings that all of its own grid share."""
    varying = _values([each for each, name in zip(settings, names, strict=True) if name == names[index]])
    own = {name: value for name, value in settings[index].items() if name in varying or name == "model"}
    return textwrap.fill(", ".join(written(own)) or names[index], _LABEL_WIDTH, max_lines=3)


def heat_map(settings: Settings, found: GridScores, x: str | None, y: str | None, ax: Any) -> "Axes":
    values = _values(settings)
    free = [name for name in values if name not in (x, y)]
    if len(free) < [x, y].count(None):
        raise ValueError(f"a heat map needs two settings that vary, but there are only {list(values)}")
    x = x or free.pop()
    y = y or free.pop()
    if x == y:
        raise ValueError(f"a heat map needs two different settings, but both are {x!r}")
    for name in x, y:
        _require_axis(name, values)
    rows, columns = (sorted(values[name]) if _is_numeric(values[name]) else values[name] for name in (y, x))
    losses = np.full((len(rows), len(columns)), np.nan)
    for each, loss in zip(settings, found.sign * found.mean, strict=True):
        if x in each and y in each:
            cell = rows.index(each[y]), columns.index(each[x])
            losses[cell] = np.fmin(losses[cell], loss)
    ax = axes(ax)
    image = cells(ax, found.sign * losses, rows, columns, "viridis" if found.sign < 0 else "viridis_r", ".3g")
    best = settings[found.best]
    if x in best and y in best:
        corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)]) * 0.48
        ax.plot(*(corners + np.array([columns.index(best[x]), rows.index(best[y])])).T, color="red")
    ax.figure.colorbar(image, ax=ax, label=literal(found.metric))
    ax.set(xlabel=literal(x), ylabel=literal(y))
    return ax


def coefficient_paths(
    curve: Curve,
    paths: Float[np.ndarray, "members features outputs"],
    names: list[Any],
    labels: list[Any],
    label: Any,
    top: int,
    ax: Any,
) -> "Axes":
    outputs = labels[-paths.shape[2] :]
    if label is not None and label not in outputs:
        raise ValueError(f"label is {label!r}, but there are coefficients for {outputs[:20]}")
    label = outputs[-1] if label is None else label
    paths = paths[..., outputs.index(label)]
    order = np.argsort(-np.nanmax(np.abs(paths), 0), kind="stable")
    ax = axes(ax)
    place = _positions(ax, curve.settings, curve.x)
    at = [place[index] for index in curve.members]
    ax.plot(at, paths[:, order[top : top + _MOST_UNNAMED]], color="0.8", linewidth=0.6)
    legend(ax, [(ax.plot(at, paths[:, feature])[0], literal(names[feature])) for feature in order[:top]])
    if curve.winner in curve.members:
        ax.axvline(place[curve.winner], color="0.4", linestyle=":")
    ax.set_ylabel(f"coefficient for {literal(label)}")
    return ax
