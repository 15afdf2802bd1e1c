"""The command's input files."""

import argparse
from typing import Any

import numpy as np

from jaxclass.edge.frames import spelled_alike
from jaxclass.edge.readers import read_libsvm
from jaxclass.edge.wording import listed

_HINT = "check --sep, --skip-rows and --encoding"


def read_csv(options: argparse.Namespace) -> Any:
    import pandas

    passed: Any = {
        "sep": options.sep.replace("\\t", "\t"),
        "decimal": options.decimal,
        "encoding": options.encoding,
    }
    passed |= {"skiprows": options.skip_rows, "na_values": options.missing}
    try:
        frame = pandas.read_csv(options.file, skipinitialspace=True, low_memory=False, **passed)
    except (ValueError, LookupError) as problem:
        raise ValueError(f"{options.file} cannot be read as CSV: {str(problem).strip()}; {_HINT}") from None
    if not isinstance(frame.index, pandas.RangeIndex):
        raise ValueError(
            f"the rows of {options.file} have more cells than its header, {_names(frame)}; {_HINT}"
        )
    if frame.shape[1] == 1 and options.load is None:
        raise ValueError(f"{options.file} has only one column, {_names(frame)}; {_HINT}")
    empty = [name for name in frame if name.startswith("Unnamed: ") and frame[name].isna().all()]
    return frame.drop(columns=empty).rename(columns=str.strip)


def column(frame: Any, name: str) -> str:
    """The column of this name, in any letter case if only one matches."""
    alike = [each for each in frame.columns if each.casefold() == name.strip().casefold()]
    if name in alike or len(alike) == 1:
        return name if name in alike else alike[0]
    if alike:
        raise ValueError(f"{name!r} could be any of the columns {alike}")
    raise ValueError(f"there is no column {name!r} among {_names(frame)}; {_HINT}")


def _names(frame: Any) -> str:
    return listed(f"{name!r:.60}" for name in frame.columns)


def training_table(options: argparse.Namespace) -> tuple[Any, Any, Any]:
    """X, y and the groups."""
    frame = read_csv(options).dropna(how="all").reset_index(drop=True)
    target, group = (name and column(frame, name) for name in (options.target, options.groups))
    if f"{target}.1" in frame:  # As pandas renames the second.
        raise ValueError(f"{options.file} seems to have two columns named {target!r}; rename one")
    y, groups = _labels(frame[target]), _labels(frame[group]) if group else None
    if alike := spelled_alike(y.drop_duplicates().astype(str)):
        raise ValueError(f"column {target!r} has labels that differ only in case or spelling, {alike}")
    frame = frame.astype({column(frame, name): "category" for name in options.categories})
    unused = {target, group, *(column(frame, name) for name in options.drop)}
    return frame[[name for name in frame.columns if name not in unused]], y, groups


def _labels(series: Any) -> Any:
    if series.isna().any():
        raise ValueError(
            f"column {series.name!r} is empty in row {series.isna().argmax()}; fill it in or drop the row"
        )
    return series.convert_dtypes() if series.dtype.kind in "biuf" else series.astype(str).str.strip()


def libsvm(path: str, n_features: int | None = None) -> tuple[Any, np.ndarray]:
    X, y = read_libsvm(path, n_features=n_features)
    return X, y if (y % 1).any() else y.astype(int)
