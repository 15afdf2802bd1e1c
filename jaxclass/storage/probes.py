"""What the user's code gives for seeded, made-up inputs, by which `load` knows it again.

A trace would differ between versions of JAX, and real inputs would put the user's rows in the file.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxclass.core import user_code
from jaxclass.core.user_code import call_traced
from jaxclass.inputs.features import Features
from jaxclass.storage.encoding import Encoder, Foreign

_DRAWS = 8
# Small inputs are also drawn at each of these sizes, a tenth apart, so that a threshold lies between two.
_SIZES = np.geomspace(1e-2, 1e10, 290)
_SMALL = 2**12  # Entries.
_KEPT = 64  # Numbers of each result.
_ROUNDING = 1e-5  # As a share of the inputs: what another device or compiler may do to them.
_SAME_VALUES = 1e-4
_SAME_SCORES = 2e-2  # A network may compute in bfloat16.


class _Probe(NamedTuple):
    name: str
    place: int  # Among the functions of that name.
    arguments: Any  # `(args, keywords)`, with each array as its shape and type in a text.
    values: np.ndarray  # NaN where rounding would decide.


def probe_functions(foreign: Foreign) -> list[tuple[Any, ...]]:
    """For each of the user's functions that was called with plain arrays and settings."""
    probes = []
    for name, alike in foreign.items():
        for place, function in enumerate(alike):
            calls = (call for call in user_code.calls_of(function) if call.function == function)
            arguments = next(filter(None, map(_arguments, calls)), None)
            if arguments:
                probes.append(tuple(_Probe(name, place, arguments, _steady_values(function, arguments))))
    return probes


def changed_functions(probes: list[tuple[Any, ...]], foreign: Foreign) -> list[str]:
    return [
        probe.name
        for probe in map(_Probe._make, probes)
        if not _agree(_values(foreign[probe.name][probe.place], probe.arguments), probe.values, _SAME_VALUES)
    ]


def probe_scores(features: Features, score: Callable[[Any], np.ndarray], size: int) -> np.ndarray:
    """What a classifier's `score` gives, `size` numbers a row. It covers classes and modules too."""
    rows = _made_up(np.random.RandomState(0), features.shape, np.dtype(float), np.zeros(0))
    if features.offset is not None and features.unit is not None:
        dense = slice(len(features.unit))
        rows[:, dense] = rows[:, dense] * features.unit + features.offset
    scores = []
    for row in rows[::2]:
        try:
            scores.append(score(features.as_in_training(row[None])).ravel())
        except FloatingPointError:  # Such a row may lie outside what the code is for.
            scores.append(np.full(size, np.nan))
    return np.concatenate(scores)


def same_scores(probed: Callable[[], np.ndarray], before: np.ndarray) -> bool:
    try:
        return _agree(probed(), before, _SAME_SCORES)
    except (TypeError, ValueError, IndexError, KeyError):  # It does not even fit the parameters.
        return False


def _arguments(call: user_code.Call) -> Any:
    """Those of a call, as a file can hold them; or None."""
    if any(form.dtype not in (np.float32, np.float64, np.int32, np.int64, np.bool_) for form in call.forms):
        return None
    forms = [{"shape": form.shape, "dtype": form.dtype.name} for form in call.forms]
    arguments = call._replace(function=lambda *args, **keywords: (args, keywords)).on(*forms)
    encode = Encoder()
    encode(arguments)
    return None if encode.foreign or not forms else arguments


def _is_form(node: Any) -> bool:
    return isinstance(node, dict) and node.keys() == {"shape", "dtype"}


def _steady_values(function: Any, arguments: Any) -> np.ndarray:
    values = _values(function, arguments)
    moved = _values(function, arguments, 1 + _ROUNDING)
    return np.where(np.isclose(moved, values, _SAME_VALUES, 0), values, np.nan).astype(np.float32)


def _values(function: Any, arguments: Any, factor: float = 1.0) -> np.ndarray:
    random = np.random.RandomState(0)  # NumPy promises never to change its stream.
    leaves, structure = jax.tree.flatten(arguments, _is_form)
    forms = {place: leaf for place, leaf in enumerate(leaves) if _is_form(leaf)}
    is_small = sum(math.prod(form["shape"]) for form in forms.values()) <= _SMALL
    sizes = _SIZES if is_small else np.zeros(0)
    draws = {
        place: _made_up(random, form["shape"], np.dtype(form["dtype"]), sizes, factor)
        for place, form in forms.items()
    }

    def one(arrays: dict[int, jax.Array]) -> Any:
        args, keywords = structure.unflatten([arrays.get(place, leaf) for place, leaf in enumerate(leaves)])
        return call_traced(function, *args, **keywords)

    try:
        with jax.enable_x64(any(array.dtype == np.float64 for array in draws.values())):
            results = np.asarray(jax.vmap(one)(jax.device_put(draws)), float).reshape(_DRAWS + len(sizes), -1)
    except (TypeError, ValueError, IndexError):  # Another function may take other arguments.
        return np.zeros(0)
    # Taking arcsinh keeps small results from being lost beside large ones.
    return np.arcsinh(results)[:, :: -(-results.shape[1] // _KEPT)]


def _made_up(
    random: np.random.RandomState,
    shape: tuple[int, ...],
    dtype: np.dtype,
    sizes: np.ndarray,
    factor: float = 1.0,
) -> np.ndarray:
    """Draws of which half are positive, for logarithms, and half are short, for kernels; then those sizes."""
    if dtype.kind != "f":
        return random.randint(2, size=(_DRAWS + len(sizes), *shape)).astype(dtype)
    draws = random.standard_normal((_DRAWS, *shape))
    draws[: _DRAWS // 2] = np.abs(draws[: _DRAWS // 2])
    draws[_DRAWS // 4 : -_DRAWS // 4] /= np.sqrt(shape[-1] if shape else 1)
    sized = (sizes * random.uniform(0.9, 1.1, (*shape, len(sizes)))).T.reshape(-1, *shape)
    sized[1::3] *= -1
    return (factor * np.concatenate([draws, sized])).astype(dtype)


def _agree(now: np.ndarray, before: np.ndarray, tolerance: float) -> bool:
    """Wherever `before` is a number."""
    if now.shape != before.shape:
        return False
    known = np.isfinite(before)
    sizes = np.abs(before[known & (before != 0)])
    typical = np.median(sizes) if sizes.size else 1.0
    return np.allclose(now[known], before[known], tolerance, tolerance * typical)
