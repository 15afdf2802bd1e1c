"""Scores and coefficients against the settings of a grid."""

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxclass.edge.plots.canvas import MOST_IN_LEGEND, axes, cells, legend, literal
from jaxclass.edge.wording import written
from jaxclass.selection.choice import choose, simplicity, standard_error

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from jaxclass.edge.results import CrossValidation

_MOST_RANKED = 20
_MOST_MARKED = 30


def _values(cv: "CrossValidation") -> dict[str, list[Any]]:
    """The distinct values of each setting that has several."""
    found: dict[str, dict[str, Any]] = {}
    for settings in cv.grid.settings:
        for name, value in settings.items():
            found.setdefault(name, {})[repr(value)] = value
    return {name: list(values.values()) for name, values in found.items() if len(values) > 1}


def _is_numeric(values: list[Any]) -> bool:
    return all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)


def _require_axis(name: str, values: dict[str, list[Any]]) -> None:
    if name not in values:
        raise ValueError(f"{name!r} does not vary in this grid; the settings that do are {list(values)}")


def _along(cv: "CrossValidation", x: str | None) -> tuple[str, dict[str, list[int]]]:
    """A setting, by default the one of most numbers, and the candidates of each curve along it."""
    values, settings = _values(cv), cv.grid.settings
    if x is None:
        if not (numeric := [name for name in values if _is_numeric(values[name])]):
            raise ValueError("this plot needs a grid in which a number varies")
        x = max(numeric, key=lambda name: len(values[name]))
    _require_axis(x, values)
    curves: dict[str, list[int]] = {}
    having = [index for index, each in enumerate(settings) if x in each]
    for index in sorted(having, key=lambda i: settings[i][x]) if _is_numeric(values[x]) else having:
        others = {name: value for name, value in settings[index].items() if name != x and name in values}
        curves.setdefault(", ".join(written(others)), []).append(index)
    return x, curves


def _positions(ax: "Axes", cv: "CrossValidation", x: str) -> list[Any]:
    """Each candidate's place on the horizontal axis, which this sets up."""
    values = _values(cv)[x]
    ax.set_xlabel(literal(x))
    if not _is_numeric(values):
        return [literal(each.get(x)) for each in cv.grid.settings]
    steps = np.diff(sorted(values))
    if min(values) > 0 and max(values) > 8 * min(values) and (len(steps) == 1 or steps[-1] > 2 * steps[0]):
        ax.set_xscale("log")
    elif all(isinstance(value, numbers.Integral) for value in values):
        ax.locator_params("x", integer=True)
    return [each.get(x) for each in cv.grid.settings]


def _marks(cv: "CrossValidation", metric: str) -> dict[str, tuple[int, dict[str, Any]]]:
    """The best candidate, and the simplest within one standard error of it."""
    losses, simple = cv._metric(metric).sign * cv.scores[metric], simplicity(cv.grid.models)
    if np.isnan(losses).any(1).all():
        raise ValueError(f"no candidate has {metric} in every fold; cross-validate with pooled=True")
    best, simplest = (choose(losses, simple, rule, cv._repeats) for rule in ("best", "one_se"))
    style = {"color": "black", "linestyle": "", "markersize": 11, "zorder": 3}
    return {
        "best": (best, style | {"marker": "*"}),
        "simplest within one standard error": (simplest, style | {"marker": "o", "fillstyle": "none"}),
    }


def scores(cv: "CrossValidation", x: str | None, metric: str, training: bool, ax: Any) -> "Axes":
    """Curves along a setting if every candidate has it, and otherwise the ranking."""
    values = _values(cv)
    shared = [name for name in values if all(name in each for each in cv.grid.settings)]
    if x is None and not (numeric := [name for name in shared if _is_numeric(values[name])]):
        return _ranking(cv, metric, training, ax)
    x, curves = _along(cv, x or max(numeric, key=lambda name: len(values[name])))  # pyright: ignore[reportPossiblyUnboundVariable]
    marks, each = _marks(cv, metric), cv.scores[metric]
    mean, spread, entries = each.mean(1), standard_error(each, cv._repeats), []
    fitted = cv.training_scores(metric).mean(1) if training else None
    ax = axes(ax)
    place = _positions(ax, cv, x)
    for name, members in curves.items():
        at = [place[index] for index in members]
        (line,) = ax.plot(at, mean[members], marker="." if len(members) <= _MOST_MARKED else "")
        ax.fill_between(
            at,
            (mean - spread)[members],
            (mean + spread)[members],
            color=line.get_color(),
            alpha=0.15,
            linewidth=0,
        )
        entries += [(line, literal(name or "held out"))] if len(curves) <= MOST_IN_LEGEND else []
        if fitted is not None:
            ax.plot(at, fitted[members], color=line.get_color(), linestyle="--")
    entries += [(ax.plot([], [], "--", color="0.4")[0], "training")] if training else []
    for name, (index, style) in marks.items():
        if x in cv.grid.settings[index]:
            entries.append((ax.plot([place[index]], [mean[index]], **style)[0], name))
    ax.set_ylabel(literal(metric))
    legend(ax, entries)
    return ax


def _ranking(cv: "CrossValidation", metric: str, training: bool, ax: Any) -> "Axes":
    each, marks = cv.scores[metric], _marks(cv, metric)
    mean, spread = each.mean(1), standard_error(each, cv._repeats)
    order = np.argsort(cv._metric(metric).sign * mean, kind="stable").tolist()
    leaders = {cv.grid.candidates[index].name: index for index in order[::-1]}
    kept = {*order[:_MOST_RANKED], *leaders.values(), *(index for index, _ in marks.values())}
    order = [index for index in order if index in kept]
    ax, settings = axes(ax, 1.4 + 0.22 * len(order)), cv.grid.settings
    entries = [(ax.errorbar(mean[order], range(len(order)), xerr=spread[order], fmt="."), "held out")]
    if training:
        entries.append(
            (ax.plot(cv.training_scores(metric).mean(1)[order], range(len(order)), "x")[0], "training")
        )
    entries += [(ax.plot(mean[i], order.index(i), **style)[0], name) for name, (i, style) in marks.items()]
    names = [", ".join(written(settings[i])) or cv.grid.candidates[i].name for i in order]
    ax.set_yticks(range(len(order)), list(map(literal, names)), size="small")
    ax.set(xlabel=literal(metric), ylim=(len(order) - 0.5, -0.5))
    legend(ax, entries)
    return ax


def heat_map(cv: "CrossValidation", x: str | None, y: str | None, metric: str, ax: Any) -> "Axes":
    values, sign = _values(cv), cv._metric(metric).sign
    free = [name for name in values if name not in (x, y)]
    if len(free) < [x, y].count(None):
        raise ValueError(f"a heat map needs two settings that vary, but there are only {list(values)}")
    x, y = x or free.pop(), y or free.pop()
    for name in x, y:
        _require_axis(name, values)
    rows, columns = (sorted(values[name]) if _is_numeric(values[name]) else values[name] for name in (y, x))
    losses = np.full((len(rows), len(columns)), np.nan)
    for settings, loss in zip(cv.grid.settings, sign * cv.scores[metric].mean(1), strict=True):
        if x in settings and y in settings:
            cell = rows.index(settings[y]), columns.index(settings[x])
            losses[cell] = np.fmin(losses[cell], loss)
    ax, best = axes(ax), cv.grid.settings[_marks(cv, metric)["best"][0]]
    image = cells(ax, sign * losses, rows, columns, "viridis" if sign < 0 else "viridis_r", ".3g")
    if x in best and y in best:
        corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)]) * 0.48
        ax.plot(*(corners + np.array([columns.index(best[x]), rows.index(best[y])])).T, color="red")
    ax.figure.colorbar(image, ax=ax, label=literal(metric))
    ax.set(xlabel=literal(x), ylabel=literal(y))
    return ax


def coefficient_paths(cv: "CrossValidation", x: str | None, label: Any, top: int, ax: Any) -> "Axes":
    x, curves = _along(cv, x)
    winner = cv._one_winner("plot_coefficients")
    members = next((each for each in curves.values() if winner in each), next(iter(curves.values())))
    paths = np.stack([cv._coefficients(index)[:-1] for index in members])
    targets = cv._setup.prepared.targets
    outputs = (cv.classes if targets is None else targets).tolist()[-paths.shape[2] :]
    if label is not None and label not in outputs:
        raise ValueError(f"label is {label!r}, but there are coefficients for {outputs[:20]}")
    label = outputs[-1] if label is None else label
    paths, names, ax = paths[..., outputs.index(label)], cv._setup.prepared.features.names, axes(ax)
    place = _positions(ax, cv, x)
    at, order = [place[index] for index in members], np.argsort(-np.nanmax(np.abs(paths), 0), kind="stable")
    ax.plot(at, paths[:, order[top : top + 200]], color="0.8", linewidth=0.6)
    legend(ax, [(ax.plot(at, paths[:, feature])[0], literal(names[feature])) for feature in order[:top]])
    if winner in members:
        ax.axvline(place[winner], color="0.4", linestyle=":")
    ax.set_ylabel(f"coefficient for {literal(label)}")
    return ax
