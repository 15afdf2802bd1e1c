"""Digests that tell whether two runs, or two hosts, have the same job."""

import contextlib
import dis
import hashlib
import inspect
import json
import numbers
import sysconfig
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxclass.core.model import Model
from jaxclass.edge.saving.encoding import Encoder
from jaxclass.edge.tables import is_scipy
from jaxclass.selection.job import Job

_BLOCK_ENTRIES = 2**22


def fingerprint(values: Any, job: Job, models: Sequence[Model]) -> dict[str, str]:
    """A digest for each thing that decides a lane's result. `values` is X before it is encoded."""
    parts = (values.indptr, values.indices, values.data) if is_scipy(values) else (values,)
    weights = job.data.weight, job.class_factors, job.balanced
    return {
        "X": _digest(values.shape, *parts),
        "y": _digest(job.data.y, job.data.n_classes),
        "weights": _digest(*weights),
        "groups": _digest(job.data.group),
        "folds": _digest(job.folds.ids, job.folds.repeat),
        "seed": _digest(job.seed),
        "grid": _digest(*_described(list(models), set())),
        "precision": _digest(job.data.weight.dtype.name),
    }


def require_same_on_every_host(job: Job, digests: dict[str, str]) -> None:
    each = job.placement.on_every_host(np.array(list(digests.values()), "S"))
    if other := [name for name, same in zip(digests, (each == each[0]).all(0), strict=True) if not same]:
        raise ValueError(f"the hosts differ in {', '.join(other)}; each must be given the same, whole job")


def _digest(*items: Any) -> str:
    digest = hashlib.sha256()
    for item in items:
        if item is None or isinstance(item, str):
            digest.update(json.dumps(item).encode())
            continue
        array = np.atleast_1d(np.asarray(item))
        digest.update(str(array.shape).encode())
        rows = max(_BLOCK_ENTRIES * len(array) // max(array.size, 1), 1)
        for first in range(0, len(array), rows):
            digest.update(np.ascontiguousarray(array[first : first + rows], "<f8"))
    return digest.hexdigest()


def _described(value: Any, seen: set[int]) -> Iterator[Any]:
    """What a saved file would hold of `value`, and then what the user's code in it is made of."""
    encode = Encoder()
    yield json.dumps(encode(value))
    yield from (array if array.dtype.kind in "biufV" else str(array.tolist()) for array in encode.arrays)
    for code in (code for alike in encode.foreign.values() for code in alike):
        members = vars(code if inspect.isclass(code) else type(code)).values()
        for function in filter(inspect.isfunction, map(inspect.unwrap, [code, *members])):
            if id(function) not in seen:
                seen.add(id(function))
                yield from _made_of(function, seen)


def _made_of(function: Any, seen: set[int]) -> Iterator[Any]:
    """The numbers and functions that it encloses. Unless it is installed, also its text and its globals."""
    file = function.__code__.co_filename
    if file == "<string>" and function.__name__.startswith("__"):  # A dataclass's, which Python writes.
        return
    used = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # Not yet assigned.
            used.append(cell.cell_contents)
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    if not file.startswith((*libraries, "<frozen")) and not str(function.__module__).startswith("jaxclass."):
        with contextlib.suppress(OSError):  # Typed at a prompt.
            yield inspect.getsource(function)
        used += map(function.__globals__.get, sorted(set(_globals(function.__code__))))
    plain = numbers.Real, str, tuple
    yield from _described(
        [v for v in used if isinstance(v, plain) or hasattr(v, "dtype") or callable(v)], seen
    )


def _globals(code: Any) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _globals(inner)
