"""A Parquet file, whose columns have their types already."""

import argparse
from pathlib import Path
from typing import Any

import pandas

from jaxclass.cli.cells import column
from jaxclass.cli.files import Training
from jaxclass.inputs.features import Features

_SUFFIXES = (".parquet", ".pq")


def is_parquet(path: str) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES


def _read(path: str) -> pandas.DataFrame:
    try:
        frame = pandas.read_parquet(path)
    except ValueError as problem:
        raise ValueError(f"{path} cannot be read as Parquet: {problem}") from None
    return frame.rename(columns=str)


def _column(frame: pandas.DataFrame, name: Any) -> str:
    return column(frame.columns, str(name), "an index that pandas saved is not read")


def training_table(options: argparse.Namespace) -> Training:
    frame = _read(options.file)
    target = _column(frame, options.target)
    group = options.groups and _column(frame, options.groups)
    unused = {target, group, *(_column(frame, name) for name in options.drop)}
    frame = frame.astype({_column(frame, name): "category" for name in options.categories})
    X = frame.drop(columns=[name for name in frame if name in unused])
    if not X.shape[1]:
        raise ValueError(f"{options.file} has no features beside {target!r}")
    return Training(X, frame[target], frame[group] if group else None)


def new_rows(path: str, features: Features) -> pandas.DataFrame:
    """The columns that a model was trained on, under the names that they had. Without names, all in order."""
    frame = _read(path)
    names = features.columns
    if features.schema is not None:
        names = [each.name for each in features.schema if each.is_used]
    return frame if names is None else pandas.DataFrame({name: frame[_column(frame, name)] for name in names})
