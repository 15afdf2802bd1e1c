"""Results that explain themselves, as text and as HTML."""

import html
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxclass.edge import notes
from jaxclass.edge.wording import listed, written
from jaxclass.selection.scoring import METRICS

if TYPE_CHECKING:
    from jaxclass.edge.classifier import Classifier
    from jaxclass.edge.results import CrossValidation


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
    return str(value) if str(value).isprintable() else repr(str(value))


def of_results(cv: "CrossValidation", top: int) -> Summary:
    table, means = cv.table(), cv._setup.metric.sign * cv.scores[cv.metric].mean(1)
    order = np.lexsort((~table["chosen"], means.round(7)))
    shown = table.iloc[order[(np.arange(len(order)) < top) | table["chosen"].to_numpy()[order]]]
    usual = {"converged": True, "failed": False}
    shown = shown.drop(columns=[name for name, value in usual.items() if np.all(table[name] == value)])
    shown = shown.dropna(axis=1, how="all").assign(chosen=np.where(shown["chosen"], "*", ""))
    title = f"Cross-validation of {len(table)} candidate{'s' * (len(table) > 1)} x {len(cv.folds)} fold"
    title += "s" * (len(cv.folds) > 1)
    title += f": the best {top} by {cv.metric}" if len(shown) < len(table) else ""
    return Summary(title, shown, cv._verdict, cv.notes)


def verdict(cv: "CrossValidation") -> list[str]:
    lines = []
    if cv.metric not in METRICS:
        lines.append(f"{'Smaller' if cv._setup.metric.sign > 0 else 'Larger'} {cv.metric} is better.")
    if np.ndim(cv.best_index):
        lines.append(
            "Each target has its own choice, in .best. The scores are optimistic; jc.tuned gives honest ones."
        )
        return lines
    if len(cv.grid) > 1:
        score = cv.scores[cv.metric][cv.best_index].mean()
        chosen = ", ".join(written(cv.best))
        lines.append(f"Chosen: {chosen}. Its {cv.metric}, {score:.4g}, is optimistic, as it won.")
    try:
        honest = cv.estimate(metric=cv.metric)
    except ValueError as problem:
        return [*lines, f"There is no honest estimate, as {problem}."]
    lines.append(
        f"Honest estimate of {cv.metric} on new rows: {honest.value:.4g} "
        f"(90% interval {honest.low:.4g} to {honest.high:.4g})."
    )
    if cv.metric == "error" and cv._setup.prepared.targets is None:
        table = cv._outcomes.job.held_out
        totals = np.bincount(table.y.ravel(), table.weight.ravel())
        lines.append(f"Always guessing the commonest class gives {1 - totals.max() / totals.sum():.4g}.")
    return lines


def of_classifier(fitted: "Classifier") -> Summary:
    schema, labels = fitted._features.schema, fitted.classes if fitted.targets is None else fitted.targets
    lines = [f"{'Classes' if fitted.targets is None else 'Targets'}: {listed(map(repr, labels.tolist()))}"]
    for kind, heading in (
        ("number", "Numbers"),
        ("date", "Dates"),
        ("category", "Categories"),
        ("identifier", "Left out"),
    ):
        if names := [str(column.name) for column in schema or () if column.kind == kind]:
            lines.append(f"{heading}: {listed(names)}")
    title = f"Classifier on {len(fitted._features.names):,} features"
    return Summary(title, None, [f"Model: {fitted.model!r}", *lines], notes.about_fits(fitted.info))
