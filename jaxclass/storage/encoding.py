"""Models, parameters and labels as JSON and a list of arrays, and back. A user's code is only ever named."""

import dataclasses
import datetime
import functools
import math
import sys
from typing import Any

import jax
import numpy as np

from jaxclass.storage import format_1, names
from jaxclass.storage.archive import VERSION

Foreign = dict[str, list[Any]]  # The user's functions and classes, by name, in the order of their first use.

_COLLECTIONS = {"tuple": tuple, "set": frozenset}
_TIMES = {"date": datetime.date, "datetime": datetime.datetime}


class Encoder:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.foreign: Foreign = {}
        self._stored: dict[Any, int] = {}
        self._names = names.by_identity()

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        pandas = sys.modules.get("pandas")
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind is list:
            return list(map(self, value))
        if kind is dict:
            return {"dict": [[self(key), self(item)] for key, item in value.items()]}
        if kind is tuple:
            return {"tuple": list(map(self, value))}
        if kind is frozenset:  # Its own order differs from one process to the next.
            return {"set": list(map(self, sorted(value, key=repr)))}
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            return self._array(value)
        if isinstance(value, datetime.date):
            return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
        if pandas and kind is pandas.Interval:
            return {"interval": self([value.left, value.right, value.closed])}
        if pandas and kind is pandas.Series:
            return {"series": self([value.to_numpy(), value.index.tolist()])}
        if kind is functools.partial:
            return {"partial": self([value.func, value.args, value.keywords])}
        if id(value) in self._names:
            return {"name": self._names[id(value)]}
        return self._object(value)

    def _object(self, value: Any) -> Any:
        skeletons = sys.modules.get("jaxclass.nets.skeleton")  # Only a network's owner has imported flax.
        if skeletons and isinstance(value, skeletons.Skeleton):
            from jaxclass.nets.recipes import faithful_recipe

            recipe = faithful_recipe(value)
            return self._given(value.name, value) if recipe is None else {"network": self(recipe)}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = [field.name for field in dataclasses.fields(value) if field.init]
        else:
            fields = getattr(value, "_fields", None) if isinstance(value, tuple) else None
        if fields is not None:
            return {
                "class": self(type(value)),
                "fields": {name: self(getattr(value, name)) for name in fields},
            }
        name = getattr(value, "__name__", type(value).__name__)
        if jax.tree_util.all_leaves([value]):
            return self._given(name, value)
        leaves, structure = jax.tree.flatten(value)
        return {"structure": self._given(name, structure), "leaves": self(leaves)}

    def _given(self, name: str, value: Any) -> Any:
        alike = self.foreign.setdefault(name, [])
        same = (place for place, each in enumerate(alike) if each is value or (each == value) is True)
        place = next(same, len(alike))
        if place == len(alike):
            alike.append(value)
        return {"given": [name, place]}

    def _array(self, value: Any) -> Any:
        if isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            return {"key": self(jax.random.key_data(value))}
        array = np.asarray(value)
        if array.dtype.kind in "OT":
            return {"objects": self(array.ravel().tolist()), "shape": array.shape}
        # Lanes that share an array, such as the X of a kernel machine, share it in the file too.
        lean = array[(*(slice(None if step else 1) for step in array.strides), ...)]
        place = self._stored.setdefault(
            (lean.ctypes.data, lean.shape, lean.strides, lean.dtype), len(self.arrays)
        )
        if place == len(self.arrays):
            self.arrays.append(lean)
        node = {"array": place, "shape": array.shape, "as": _home_of(value)}
        return node | {"view": "bfloat16"} if array.dtype.name == "bfloat16" else node


def _home_of(array: jax.Array | np.ndarray | np.generic) -> str:
    if isinstance(array, jax.Array):
        return "device"
    return "host" if isinstance(array, np.ndarray) else "scalar"


def decode(node: Any, arrays: list[np.ndarray], foreign: Foreign, version: int = VERSION) -> Any:
    def inner(node: Any) -> Any:
        return decode(node, arrays, foreign, version)

    match node:
        case list():
            return list(map(inner, node))
        case {"float": text}:
            return float(text)
        case {"dict": pairs}:
            return dict(inner(pairs))
        case {"tuple": items} | {"set": items}:
            return _COLLECTIONS[next(iter(node))](inner(items))
        case {"date": text} | {"datetime": text}:
            return _TIMES[next(iter(node))].fromisoformat(text)
        case {"array": place, "shape": shape, "as": where}:
            array = arrays[place].view(jax.dtypes.bfloat16) if "view" in node else arrays[place]
            array = array if list(array.shape) == shape else np.broadcast_to(array, shape)
            if where == "device":
                return jax.device_put(array)
            return array[()] if where == "scalar" else array
        case {"objects": items, "shape": shape}:
            return np.fromiter(inner(items), object).reshape(shape)
        case {"key": data}:
            return jax.random.wrap_key_data(inner(data))
        case {"interval": ends}:
            import pandas

            return pandas.Interval(*inner(ends))
        case {"series": parts}:
            import pandas

            return pandas.Series(*inner(parts))
        case {"partial": parts}:
            function, args, keywords = inner(parts)
            return functools.partial(function, *args, **keywords)
        case {"name": name}:
            return names.find(name)
        case {"given": [name, place]}:
            return foreign[name][place]
        case {"network": recipe}:
            from jaxclass.nets.recipes import rebuilt

            return rebuilt(inner(recipe))
        case {"structure": structure, "leaves": leaves}:
            return jax.tree.unflatten(inner(structure), inner(leaves))
        case {"class": kind, "fields": fields} if isinstance(kind := inner(kind), type):
            made = kind(**{name: inner(value) for name, value in fields.items()})
            return format_1.upgraded(made) if version == 1 else made
        case dict():
            raise ValueError(f"it holds an entry of an unknown form, with the keys {list(node)}")
    return node
