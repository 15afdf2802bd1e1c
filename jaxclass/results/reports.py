"""What results say of themselves: notes for the warning, tables, and summaries as text and as HTML."""

import html
import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxclass.core.checks import label, listed, on_one_line
from jaxclass.core.model import Info, Model
from jaxclass.engine.grid import Candidate, Grid, written
from jaxclass.engine.task import Task
from jaxclass.inputs.features import Features
from jaxclass.results.estimates import Estimate
from jaxclass.results.fates import about_columns
from jaxclass.selection.choice import beats, standard_error
from jaxclass.selection.scoring import METRICS, Metric

if TYPE_CHECKING:
    import pandas

_SHARES = ("mix", "l1_ratio", "rows", "features", "max_share", "learning_rate")  # Settings that end at 1.
# In standard errors of the best score: what the last quarter of an axis must gain, for more to be wanted.
_WORTHWHILE = 0.5
_NEGLIGIBLE = 1e-3  # Of the best score. Fits that only guess have next to no standard error.


def about_fits(info: Info, grid: Grid | None = None) -> list[str]:
    """The fields of `info` are `[candidates, folds]` over a grid, or scalars for one fit."""
    converged, failed, separable = map(np.asarray, (info.converged, info.failed, info.separable))
    inseparable = np.asarray(info.inseparable)
    diverged = np.asarray(info.diverged)
    kinds = (
        (inseparable, "found the classes not separable. Such a candidate cannot be chosen"),
        (diverged, "diverged. Such a candidate cannot be chosen; lower learning_rate, or scale X"),
        (
            failed & ~inseparable & ~diverged,
            "failed, with no finite result. Such a candidate cannot be chosen",
        ),
        (
            np.asarray(info.rejected),
            "had candidates in `tuned` that could not be scored: their inner fits failed, or the inner folds "
            "lack the rows or groups that the metric needs",
        ),
        (separable & ~failed, "found the classes separable, so that there is no one optimum. Use l2 > 0"),
        (
            ~(converged | failed | separable),
            "did not converge. Raise max_iterations or the penalty, or make your loss smooth; for a network, "
            "standardize, or change learning_rate or epochs; for trees, raise max_nodes",
        ),
    )
    notes = []
    for flags, text in kinds:
        if flags.any() and grid is None:
            notes.append(f"The fit {text}.")
        elif flags.any() and grid is not None:
            candidate, fold = np.argwhere(flags)[0]
            where = ", ".join([f"candidate {candidate}", *written(grid.settings[candidate]), f"fold {fold}"])
            notes.append(f"{flags.sum()} of {flags.size} fits (first: {where}) {text}.")
    return notes


def about_absent_classes(training_counts: np.ndarray, classes: np.ndarray) -> list[str]:
    if training_counts.all():
        return []
    pairs = listed(
        f"class {label(classes, c)} in fold {fold}" for fold, c in np.argwhere(training_counts == 0)
    )
    return [f"Missing from the training rows: {pairs}. There its rows count as errors."]


def about_constant_targets(counts: np.ndarray, targets: np.ndarray, by_fold: bool) -> list[str]:
    """`counts` are the training rows, `[folds, targets, 2]`."""
    names = listed(label(targets, number) for number in np.flatnonzero((counts == 0).any((0, 2))))
    where = "some fold's training rows, where they are" if by_fold else "the training rows, and are"
    return [f"These targets have one class in {where} predicted as constant: {names}."] if names else []


def about_one_fit(
    info: Info, present: np.ndarray, classes: np.ndarray, targets: np.ndarray | None
) -> list[str]:
    if targets is not None:
        return about_fits(info) + about_constant_targets(present[None], targets, by_fold=False)
    absent = [
        f"Class {label(classes, number)} has no weight, so is never predicted."
        for number in np.flatnonzero(~present)
    ]
    return about_fits(info) + absent


def require_success(model: Model, info: Info) -> None:
    if info.inseparable:
        raise ValueError("the classes are not separable, so there is no hard margin; use jc.svm(l2=...)")
    if info.diverged:
        raise FloatingPointError("training diverged; lower learning_rate, or scale X")
    if info.failed:
        causes = about_fits(Info(rejected=info.rejected))
        raise FloatingPointError("\n".join([f"the fit failed, with no finite result: {model!r}", *causes]))


def about_edges(grid: Grid, losses: np.ndarray, best: int, metric: str, repeats: int) -> list[str]:
    """The axes that are worth extending. `losses` are `[candidates, folds]`."""
    winner = grid.candidates[best]
    means = losses.mean(1)
    spread = np.nan_to_num(standard_error(losses[best], repeats))
    noise = max(_WORTHWHILE * spread, _NEGLIGIBLE * abs(means[best]))
    notes = []
    for name, value in winner.settings.items():
        if not isinstance(value, numbers.Real) or value == 0:
            continue
        lowest = _along_axis(grid, means, winner, name)
        if len(lowest) < 3:
            continue
        for axis, direction in (sorted(lowest), "smaller"), (sorted(lowest, reverse=True), "larger"):
            if value != axis[0] or _is_at_limit(grid, winner, name, direction):
                continue
            neighbour = lowest[axis[1]]
            a_quarter_back = lowest[axis[max(len(axis) // 4, 1)]]
            if beats(means[best], neighbour) and beats(means[best] + noise, a_quarter_back):
                notes.append(
                    f"The best {name}, {axis[0]:.4g}, is on the edge of the grid, where {metric} is still "
                    f"improving. Extend the grid to {direction} values of {name}."
                )
    return notes


def _along_axis(grid: Grid, means: np.ndarray, winner: Candidate, name: str) -> dict[float, float]:
    """The lowest loss at each value of a setting, in the winner's own grid; or nothing, if it is no axis.

    A setting is an axis if it varies alone, or all others follow it. Those of a random search are none.
    """
    value = winner.settings[name]
    pairs = zip(grid.candidates, means, strict=True)
    alike = [(candidate.settings, mean) for candidate, mean in pairs if candidate.name == winner.name]
    lowest: dict[float, float] = {}
    varies_alone = False
    for settings, mean in alike:
        setting = settings.get(name)
        if isinstance(setting, numbers.Real):
            lowest[float(setting)] = float(np.fmin(mean, lowest.get(float(setting), np.nan)))
            varies_alone |= setting != value and _are_same(settings | {name: value}, winner.settings)
    return lowest if varies_alone or _move_in_step([settings for settings, _ in alike], name) else {}


def _is_at_limit(grid: Grid, winner: Candidate, name: str, direction: str) -> bool:
    value = winner.settings[name]
    if direction == "smaller":
        return isinstance(value, numbers.Integral) and value == 1 and _is_a_count(grid, winner, name)
    return name in winner.at_limit or (name in _SHARES and value == 1)


def _is_a_count(grid: Grid, winner: Candidate, name: str) -> bool:
    """Whether its other values change more of the Model than floats, as l2=[1, 10] does not."""

    def without_floats(model: Model) -> Any:
        leaves, structure = jax.tree.flatten(model)
        return structure, [np.asarray(leaf).tolist() for leaf in leaves if np.asarray(leaf).dtype.kind != "f"]

    own = without_floats(winner.model)
    others = (
        each for each in grid.candidates if each.name == winner.name and each.settings.get(name, 1) != 1
    )
    return all(without_floats(each.model) != own for each in others)


def _move_in_step(rows: list[dict[str, Any]], name: str) -> bool:
    """Whether every number only rises, or only falls, along this setting."""
    numeric = [key for key in rows[0] if all(isinstance(row.get(key), numbers.Real) for row in rows)]
    if name not in numeric:
        return False
    ordered = sorted(rows, key=operator.itemgetter(name))
    steps = np.diff(np.array([[row[key] for key in numeric] for row in ordered], float), axis=0)
    return bool(np.all((steps >= 0).all(0) | (steps <= 0).all(0)))


def _are_same(settings: dict[str, Any], others: dict[str, Any]) -> bool:
    plain = numbers.Number | str | None
    pairs = ((value, others.get(name)) for name, value in settings.items())
    return all(a is b or (isinstance(a, plain) and isinstance(b, plain) and a == b) for a, b in pairs)


def with_settings(grid: Grid, candidates: np.ndarray, results: dict[str, Any]) -> "pandas.DataFrame":
    """The columns of `results` after those of these candidates' settings. The candidate -1 has none."""
    import pandas

    rows = [{name: getattr(value, "__name__", value) for name, value in row.items()} for row in grid.settings]
    fixed = frozenset.intersection(*(candidate.fixed for candidate in grid.candidates))
    uniform = {name for name in fixed if len({repr(row[name]) for row in rows}) == 1}
    rows = [{name: value for name, value in row.items() if name not in uniform} for row in rows]
    settings = pandas.DataFrame(
        [rows[index] if index >= 0 else {} for index in candidates], range(len(candidates))
    )
    return settings.rename(columns={name: f"{name}_setting" for name in results}).assign(**results)


class Summary(NamedTuple):
    title: str
    table: Any
    lines: list[str]
    warnings: list[str]

    def _rows(self) -> Any:
        return self.table.map(_cell).rename(columns=_cell, index=_cell)

    def text(self) -> str:
        lines = [*self.lines, *(f"Warning: {each}" for each in self.warnings)]
        return "\n".join(
            [
                self.title,
                *([] if self.table is None else ["", self._rows().to_string(), ""]),
                *map(_cell, lines),
            ]
        )

    def html(self) -> str:
        parts = [f"<p><b>{html.escape(self.title)}</b></p>"]
        parts += [] if self.table is None else [self._rows().to_html(escape=True)]
        parts += [f"<p>{html.escape(line)}</p>" for line in self.lines]
        parts += [f"<p><b>Warning:</b> {html.escape(each)}</p>" for each in self.warnings]
        # Notebooks would otherwise set the text between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.4g}"
    return on_one_line(value)


def of_results(
    table: "pandas.DataFrame", metric: Metric, folds: int, top: int, verdict: list[str], notes: list[str]
) -> Summary:
    """The `top` rows of `CrossValidation.table`, and any other that was chosen."""
    chosen = table["chosen"].to_numpy()
    losses = metric.sign * table[metric.name].to_numpy()
    order = np.lexsort((~chosen, losses.round(7)))
    shown = table.iloc[order[(np.arange(len(order)) < top) | chosen[order]]]
    usual = {"converged": True, "failed": False}
    shown = shown.drop(columns=[name for name, value in usual.items() if np.all(table[name] == value)])
    shown = shown.dropna(axis=1, how="all").assign(chosen=np.where(shown["chosen"], "*", ""))
    title = f"Cross-validation of {_counted(len(table), 'candidate')} x {_counted(folds, 'fold')}"
    title += f": the best {top} by {metric.name}" if len(shown) < len(table) else ""
    return Summary(title, shown, verdict, notes)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def about_direction(metric: Metric) -> list[str]:
    if metric.name in METRICS:
        return []
    return [f"{'Smaller' if metric.sign > 0 else 'Larger'} {metric.name} is better."]


def about_estimate(estimate: Callable[[], Estimate], task: Task) -> list[str]:
    try:
        honest = estimate()
    except ValueError as problem:
        return [f"There is no honest estimate, as {problem}."]
    lines = [
        f"Honest estimate of {honest.metric} on new rows: {honest.value:.4g} "
        f"(90% interval {honest.low:.4g} to {honest.high:.4g})."
    ]
    if honest.metric == "error" and task.targets is None:
        lines.append(f"Always guessing the commonest class gives {error_of_guessing(task):.4g}.")
    return lines


def error_of_guessing(task: Task) -> float:
    totals = np.bincount(task.held_out.y.ravel(), task.held_out.weight.ravel())
    return 1 - totals.max() / totals.sum()


def of_classifier(
    model: Model, info: Info, features: Features, classes: np.ndarray, targets: np.ndarray | None
) -> Summary:
    labels = classes if targets is None else targets
    lines = [
        f"Model: {model!r}",
        f"{'Classes' if targets is None else 'Targets'}: {listed(map(repr, labels.tolist()))}",
    ]
    lines += about_columns(model, features.schema or ())
    return Summary(f"Classifier on {len(features.names):,} features", None, lines, about_fits(info))
