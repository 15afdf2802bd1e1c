"""Choose a classifier by cross-validation, or predict with a saved one. With no FILE, run a demonstration."""

import argparse
import functools
import operator
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import pandas

from jaxclass.cli import files, parquet
from jaxclass.cli.choice import ties_to_log_loss
from jaxclass.cli.demo import demo
from jaxclass.cli.labels import positive_label
from jaxclass.core.checks import FitWarning
from jaxclass.inputs.columns import UnreadCell, as_numbers
from jaxclass.results.classifier import Classifier
from jaxclass.results.confidence import posteriors
from jaxclass.results.cross_validation import CrossValidation
from jaxclass.results.estimates import Estimate
from jaxclass.results.loading import load
from jaxclass.selection.scoring import METRICS
from jaxclass.selection.thresholds import MEASURES, RATES
from jaxclass.storage.archive import replacing
from jaxclass.studies.cross_validate import cross_validate
from jaxclass.studies.portfolio import NAMES, default_grid, outline_of, portfolio_for

_FOR_TRAINING = (
    "target",
    "model",
    "positive",
    "groups",
    "drop",
    "categories",
    "save",
    "folds",
    "seed",
    "metric",
    "threshold",
)
_FOR_CSV = (
    "sep",
    "decimal",
    "thousands",
    "date_format",
    "encoding",
    "skip_rows",
    "no_header",
    "no_quotes",
    "missing",
    "keep",
)
_FOR_A_BLEND = ("error", "log_loss", "brier", "top5_error", "auc")  # The metrics that its log-loss serves.
_REMEDIES = {
    "number": "check --decimal, --thousands and --missing, or train with it in --categories or --drop",
    "date": "check --missing, or give the spelling of dates, as in --date-format %d/%m/%Y",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jaxclass: {' '.join(message.split())}\n")


def _character(text: str) -> str:
    if len(text) != 1:
        raise argparse.ArgumentTypeError(f"it must be one character, but is {text!r}")
    return text


def _threshold(text: str) -> float | dict[str, Any]:
    """A posterior, or the keywords of `CrossValidation.threshold`."""
    name, _, wanted = (part.strip() for part in text.lower().partition("="))
    if name in MEASURES and not wanted:
        return {"metric": name}
    (share,) = as_numbers([wanted if name in RATES else text])
    if not 0 < share <= 1:
        raise argparse.ArgumentTypeError(
            f"it must be {', '.join(MEASURES)}, a rate such as recall=0.9, or a posterior such as 0.3, "
            f"but is {text!r}"
        )
    return {name: float(share)} if name in RATES else float(share)


def _parser() -> _Parser:
    parser = _Parser(prog="jaxclass", description=__doc__, allow_abbrev=False)
    several: Any = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument("file", nargs="?", metavar="FILE", help="CSV or Parquet; without --target, LIBSVM")
    add = parser.add_argument_group("choosing").add_argument
    add("--target", metavar="COLUMN", help="the labels")
    add(
        "--model",
        **several,
        type=str.lower,
        choices=(*NAMES, "auto"),
        metavar="NAME",
        help=f"{', '.join(NAMES)}; or auto, to blend those that suit the data (default: logistic)",
    )
    add("--folds", type=int, default=5, metavar="N", help="default: 5")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add(
        "--metric",
        choices=METRICS,
        default="error",
        metavar="NAME",
        help=f"{', '.join(METRICS)} (default: error)",
    )
    add("--positive", metavar="LABEL", help="the class of interest, of two")
    add(
        "--threshold",
        type=_threshold,
        metavar="GOAL",
        help=f"when to predict that class: the best {', '.join(MEASURES)}; recall=0.9, and likewise "
        "precision or specificity; or a posterior, such as 0.3",
    )
    add("--groups", metavar="COLUMN", help="keep rows with the same value in one fold")
    add("--drop", **several, metavar="COLUMN", help="leave these out")
    add(
        "--categories", **several, metavar="COLUMN", help="take these as categories, though they hold numbers"
    )
    add("--save", metavar="MODEL", help="fit the winner to all rows, and write it here")
    add = parser.add_argument_group("predicting").add_argument
    add("--load", metavar="MODEL", help="give each row's label and posteriors, as CSV")
    add("--output", metavar="CSV", help="default: standard output")
    add = parser.add_argument_group("reading CSV").add_argument
    add("--sep", help="the separator; \\t for a tab (default: found from the header)")
    add("--decimal", type=_character, metavar="MARK", help="default: a point, unless the file shows a comma")
    add("--thousands", metavar="MARK", help='the mark between thousands; "" for none')
    add("--date-format", **several, metavar="FORMAT", help="such as %%d/%%m/%%Y")
    add("--encoding", default="utf-8-sig", help="default: utf-8")
    add("--skip-rows", type=int, default=0, metavar="N", help="lines above the header")
    add("--no-header", action="store_true", help="the first line is a row; columns are V1, V2... or 1, 2...")
    add("--no-quotes", action="store_true", help="quotation marks are plain characters")
    add("--missing", **several, metavar="TEXT", help="further marks of a missing value")
    add("--keep", **several, metavar="TEXT", help="marks such as NA that are values in this file")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    given = [name for name, value in vars(options).items() if value != parser.get_default(name)]
    if options.file is None and given:
        parser.error("name a FILE, before any flag that takes several values, such as --model")
    if options.decimal is not None and options.decimal == options.thousands:
        parser.error("--decimal and --thousands must differ")
    if stray := [name for name in given if name in (_FOR_TRAINING if options.load else ("output",))]:
        parser.error(f"--{stray[0]} {'does not go with' if options.load else 'needs'} --load")
    for_csv = [name for name in given if name in _FOR_CSV]
    if options.file and for_csv and parquet.is_parquet(options.file):
        parser.error(f"--{for_csv[0].replace('_', '-')} is for CSV, and {options.file} is Parquet")
    try:
        for path in filter(None, (options.save, options.output)):
            _require_writable(Path(path), options)
        with warnings.catch_warnings(action="always", category=FitWarning):
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            if options.file is None:
                demo()
            else:
                (_predict if options.load else _choose)(options)
    except UnreadCell as problem:
        parser.error(
            f"{problem.finding}; {_REMEDIES[problem.kind]}. If the row holds totals or units, delete it"
        )
    except (OSError, ValueError, TypeError, FloatingPointError, MemoryError) as problem:
        parser.error(str(problem))


def _require_writable(path: Path, options: argparse.Namespace) -> None:
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"{path} cannot be written: it must be a file in a folder that exists")
    if path.is_file() and any(path.samefile(read) for read in filter(None, (options.file, options.load))):
        raise ValueError(f"{path} is an input, and would be overwritten")


def _choose(options: argparse.Namespace) -> None:
    is_parquet = parquet.is_parquet(options.file)
    names_columns = options.groups or options.drop or options.categories
    if options.target:
        X, y, groups = (parquet if is_parquet else files).training_table(options)
    elif is_parquet or names_columns or Path(options.file).suffix.lower() in (".csv", ".tsv"):
        raise ValueError("name the column of labels with --target")
    else:
        X, y, groups = files.libsvm(options.file)
    outline = outline_of(X, y)
    asked = dict.fromkeys(options.model or ["logistic"])
    grids = [portfolio_for(outline) if name == "auto" else default_grid(name, outline) for name in asked]
    positive = positive_label(y, options.positive)
    classes = pandas.Series(y).nunique()
    if options.threshold is not None and classes > 2:
        raise ValueError(f"--threshold needs two classes, but there are {classes}")
    settings = {"groups": groups, "metric": options.metric, "positive": positive}
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # The summary has them.
        cv = cross_validate(
            functools.reduce(operator.add, grids), X, y, options.folds, options.seed, **settings
        )
    cv = ties_to_log_loss(cv)
    print(f"{len(y):,} rows, {len(cv._task.features.names):,} features, {len(cv.classes)} classes")
    print(cv)
    threshold = options.threshold
    if isinstance(threshold, dict):
        threshold = cv.threshold(**threshold)
    if threshold is not None:
        _print_threshold(cv, threshold)
    blends = "auto" in asked and threshold is None and options.metric in _FOR_A_BLEND
    fitted = _print_blend(cv) if blends else None
    if options.save:
        (fitted or cv.refit(threshold=threshold)).save(options.save)
        print(f"Saved the blend as {options.save}" if blends else f"Saved {options.save}")


def _print_blend(cv: CrossValidation) -> Classifier:
    blend = cv.blend()
    print(f"\n{blend}")
    try:
        found = cv.estimate(metric=cv.metric, blend=True)
    except ValueError as problem:
        print(f"There is no estimate for the blend, as {problem}.")
    else:
        print(f"Honest estimate of the blend's {cv.metric}: {_with_interval(found)}.")
    return blend


def _with_interval(found: Estimate) -> str:
    return f"{found.value:.4g} (90% interval {found.low:.4g} to {found.high:.4g})"


def _print_threshold(cv: CrossValidation, threshold: float) -> None:
    print(f"\nThreshold: {cv.classes.tolist()[1]!r} is predicted above a posterior of {threshold:.4g}.")
    for metric in ("error", "f1", *RATES):
        try:
            found = cv.estimate(metric=metric, threshold=threshold)
        except ValueError as problem:
            print(f"No estimate of {metric} there: {problem}.")
        else:
            print(f"Honest estimate of {metric} there: {_with_interval(found)}.")


def _predict(options: argparse.Namespace) -> None:
    fitted = load(options.load)
    if not isinstance(fitted, Classifier) or fitted.targets is not None or fitted._features.words is not None:
        raise ValueError(f"{options.load} must hold a classifier of a table, with one label a row")
    if parquet.is_parquet(options.file):
        X = parquet.new_rows(options.file, fitted._features)
    elif fitted._features.sparse:
        X = files.libsvm(options.file, fitted._features.shape[0]).X
    else:
        X = files.new_rows(options, fitted._features)
    scores = fitted._class_scores(X)
    predicted = fitted.classes[fitted._deciding(scores).argmax(1)]
    table = pandas.DataFrame(posteriors(scores), columns=[f"p({label})" for label in fitted.classes.tolist()])
    table.insert(0, "prediction", [_as_text(label) for label in predicted.tolist()])
    if options.output is None:
        table.to_csv(sys.stdout, index=False, float_format="%.6g")
        return
    with replacing(options.output) as file:
        table.to_csv(file, index=False, float_format="%.6g")


def _as_text(label: Any) -> Any:
    """A spreadsheet would run a text that begins like a formula."""
    return f"'{label}" if isinstance(label, str) and re.match(r"[=@\t\r]|[-+](?![\d.]*$)", label) else label
