"""Compile a program once, for this process and for later ones.

In memory, a program is known by what JAX would know it by. On disk its name is a digest of the same, spelled
out, and of all else that a compile depends on. That takes no tracing. Only code that is not ours has no such
spelling. Unless its model gives a digest of it, a program that holds some is traced, and named by its text.
"""

import collections
import dataclasses
import functools
import os
import pickle
import re
import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import numpy as np
from jax.core import Tracer
from jax.experimental import serialize_executable
from jax.tree_util import PyTreeDef

from jaxclass.core import user_code
from jaxclass.core.data import backend
from jaxclass.core.model import Model, Traits, all_models
from jaxclass.core.rows import Streamed
from jaxclass.engine import cache_files
from jaxclass.native import library

T = TypeVar("T")

MOST_PROGRAMS = 64  # In memory. Each holds up to some hundreds of memory maps, and Linux allows 65,530.

# These programs spend their time in library products, so LLVM's higher levels buy no speed.
_VECTORIZED: dict[str, Any] = {"xla_backend_optimization_level": 1}
_QUICKEST = _VECTORIZED.copy()
if jax.__version_info__ < (0, 11):  # XLA's earlier code generator is twice as quick, but does not vectorize.
    _QUICKEST |= {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 4}
_MANY_FITS = 1000

# Before 0.12.1, a library call that sums a product with a constant matrix of equal entries gets it wrong.
_WITHOUT_FAULTY_FUSION: dict[str, Any] = {}
if jax.__version_info__ < (0, 12, 1):
    _WITHOUT_FAULTY_FUSION["xla_cpu_experimental_ynn_fusion_type"] = (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"
    )

_TELLING = re.compile("x64|precision|prng|threefry|random_seed|promotion|optimization|effort|default_device")
_SETTINGS = sorted(filter(_TELLING.search, jax.config.values))  # Those of JAX that change a program.
_ONE_BY_ONE = jax.ShapeDtypeStruct((1, 1), np.float32)


class Executable(NamedTuple):
    run: Callable[..., list[jax.Array]]  # Of the leaves of the arguments, it gives those of the results.
    bytes: int  # Its temporaries and outputs.


@dataclasses.dataclass(frozen=True, eq=False)
class Program:
    """A function compiled for arguments of one form. What needs its code waits for the compiler.

    Attributes:
        forms: The shapes of its results.
        compiled_at: By `time.monotonic`, or -inf if an earlier process compiled it.
    """

    forms: Any
    calls_lapack: bool
    calls_kernels: bool
    compiled_at: float
    executable: Future[Executable]

    @property
    def bytes(self) -> int:
        return self.executable.result().bytes

    def __call__(self, *args: Any) -> Any:
        if self.calls_kernels:
            library.get_ready()
        results = self.executable.result().run(*jax.tree.leaves(args))
        return jax.tree.unflatten(self._structure, results)

    @functools.cached_property
    def _structure(self) -> Any:
        return jax.tree.structure(self.forms)


class HostProgram:
    """A pure function that the host calls. Its positional arguments are traced, and its keywords static."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def on(self, *args: Any, **static: Any) -> "Request":
        """The arguments may be arrays, or only their shapes."""
        return Request(self.function, args, tuple(static.items()))

    def __call__(self, *args: Any, **static: Any) -> Any:
        """With an X that stays on disk, the host runs the function, and the model compiles its own steps."""
        if not is_streamed(args):
            return self.on(*args, **static).compile()(*args)
        with user_code.as_it_is_now(args, static):
            return self.function(*args, **static)


def is_streamed(arguments: object) -> bool:
    nodes = jax.tree.leaves(arguments, lambda node: isinstance(node, Streamed))
    return any(isinstance(node, Streamed) for node in nodes)


class Recent(Generic[T]):
    """The `MOST_PROGRAMS` values that were last used, by any thread."""

    def __init__(self) -> None:
        self._values = collections.OrderedDict[Hashable, T]()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
        value = make()
        with self._lock:
            self._values[key] = value
            while len(self._values) > MOST_PROGRAMS:
                self._values.popitem(last=False)
        return value

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._values.pop(key, None)


_PROGRAMS = Recent[Program]()
_FORMS = Recent[Any]()


class _Leaf(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any
    weak_type: bool
    sharding: Any  # None if it goes wherever the default device is.


class _Key(NamedTuple):
    function: Callable[..., Any]
    static: tuple[tuple[str, Any], ...]
    structure: Any  # A PyTreeDef.
    leaves: tuple[_Leaf, ...]
    options: tuple[tuple[str, Any], ...]
    settings: tuple[Any, ...]
    version: int  # Of the user's code.


class _Entry(NamedTuple):
    """A program on disk. One that is named by its text has no `forms`, which may hold the user's classes."""

    forms: Any
    calls_lapack: bool
    calls_kernels: bool
    working_bytes: int = 0
    serialized: tuple[Any, ...] = ()


@dataclasses.dataclass(frozen=True)
class Request:
    """A call that is yet to be compiled."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    static: tuple[tuple[str, Any], ...]
    vectorized: bool = False
    models: tuple[Model, ...] = ()  # Some or all of those that it runs.

    def suited_to(self, model: Model | None, fits: int = 1) -> "Request":
        """Element-wise loops are worth compiling well for a network, or for a job of many fits."""
        models = () if model is None else tuple(all_models(model))
        has_network = any(Traits.of(each).draws_batches for each in models)
        return dataclasses.replace(self, vectorized=has_network or fits >= _MANY_FITS, models=models)

    def forms(self) -> Any:
        """The shapes of the results, with nothing compiled."""
        with user_code.as_it_is_now(self.args, self.static):
            key = self._key()
            return _FORMS.get(key, lambda: self._stored_or_new_forms(key))

    def compile(self) -> Program:
        """It returns once the program is traced, and another thread compiles it."""
        with user_code.as_it_is_now(self.args, self.static):
            key = self._key()
            program = _PROGRAMS.get(key, lambda: self._stored_or_new(key))
        if program.executable.done() and program.executable.exception():
            _PROGRAMS.forget(key)  # The next call tries again, as memory may only have been short.
        return program

    def _key(self) -> _Key:
        leaves, structure = jax.tree.flatten(self.args)
        settings = jax.config.values
        if backend() != "cpu":
            options = {}
        elif settings["jax_disable_most_optimizations"]:
            options = _WITHOUT_FAULTY_FUSION
        else:
            options = _WITHOUT_FAULTY_FUSION | (_VECTORIZED if self.vectorized else _QUICKEST)
        return _Key(
            self.function,
            self.static,
            structure,
            tuple(map(_leaf_key, leaves)),
            tuple(options.items()),
            (*(settings[name] for name in _SETTINGS), os.environ.get("JAXCLASS_NATIVE") == "0"),
            user_code.version.value,
        )

    def _trace(self, key: _Key) -> tuple[Any, Any]:
        """The traced function and its forms. It is new each time, so that JAX keeps nothing of it."""
        result_structure = []

        def flat(*leaves: Any) -> list[Any]:
            results = key.function(*jax.tree.unflatten(key.structure, leaves), **dict(key.static))
            result_structure.append(jax.tree.structure(results))
            return jax.tree.leaves(results)

        flat.__name__ = key.function.__name__
        traced = jax.jit(flat, compiler_options=dict(key.options)).trace(*jax.tree.leaves(self.args))
        forms = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in traced.out_info]
        return traced, jax.tree.unflatten(result_structure[0], forms)

    def _stored_or_new_forms(self, key: _Key) -> Any:
        name = _spelled_name("forms", key, self.models)
        stored = name and _read(name)
        if stored:
            return stored[0]
        _, forms = self._trace(key)
        if name:
            _write(name, lambda: [forms])
        return forms

    def _stored_or_new(self, key: _Key) -> Program:
        name = _spelled_name("program", key, self.models)
        program = _loaded(name, None) if name else None
        if program:
            return program
        traced, forms = self._trace(key)
        lowered = traced.lower()
        text = lowered.as_text()
        spelled = name is not None
        if not spelled and _is_on_default_device(key) and self._holds_only_code(traced.jaxpr, text):
            # The text leaves out unused arguments, and the jaxpr leaves out the solvers.
            name = cache_files.name_for(
                "text", text, user_code.digest(traced.jaxpr), repr(key.options), repr(key.settings)
            )
            program = _loaded(name, forms)
            if program:
                return program
        entry = _Entry(forms if spelled else None, "lapack_" in text, "@jaxclass_" in text)
        pool = ThreadPoolExecutor(1)
        executable = pool.submit(_compile_and_store, lowered, name, entry)
        pool.shutdown(wait=False)
        return Program(forms, entry.calls_lapack, entry.calls_kernels, time.monotonic(), executable)

    def _holds_only_code(self, jaxpr: Any, text: str) -> bool:
        """An array that the user's code closes over may be their data, and a callback is an address."""
        has_arrays = user_code.has_arrays(jaxpr) or user_code.closes_over_arrays(self.args, self.static)
        return not has_arrays and "callback" not in text


def _leaf_key(leaf: Any) -> _Leaf:
    if isinstance(leaf, Tracer):
        raise TypeError("this runs on the host, not under jit, vmap or grad")
    is_form = isinstance(leaf, jax.ShapeDtypeStruct)
    kind = leaf if is_form else jax.typeof(leaf)
    is_placed = is_form or (isinstance(leaf, jax.Array) and leaf.committed)
    return _Leaf(kind.shape, kind.dtype, kind.weak_type, leaf.sharding if is_placed else None)


def _is_on_default_device(key: _Key) -> bool:
    """Other programs are bound to the devices of their own process."""
    is_placed = any(leaf.sharding is not None for leaf in key.leaves)
    return not is_placed and jax.config.values["jax_default_device"] is None


def _compile_and_store(lowered: jax.stages.Lowered, name: str | None, entry: _Entry) -> Executable:
    compiled = lowered.compile()
    size = compiled.memory_analysis()
    working_bytes = size.temp_size_in_bytes + size.output_size_in_bytes if size else 0

    def completed() -> _Entry:
        return entry._replace(
            working_bytes=working_bytes, serialized=serialize_executable.serialize(compiled)
        )

    # One that came from JAX's own cache would be serialized without its kernels, and fail only when run.
    settings = jax.config.values
    may_be_from_jax = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
    if name and not may_be_from_jax:  # Now, as one that sorts cannot be serialized once it has run.
        _write(name, completed)
    return Executable(compiled, working_bytes)


def _read(name: str) -> Any:
    content = cache_files.read(name)
    return content and pickle.loads(content)


def _write(name: str, value: Callable[[], object]) -> None:
    if cache_files.folder() is None:
        return
    try:
        content = pickle.dumps(value())
    except (ValueError, NotImplementedError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        return  # Not every backend can serialize every program.
    cache_files.write(name, content)


def _loaded(name: str, forms: Any) -> Program | None:
    entry: _Entry | None = _read(name)
    if not entry or (entry.calls_kernels and not library.get_ready()):
        return None
    if entry.calls_lapack:
        _set_up_lapack()
    device = jax.local_devices()[0]
    code, inputs, outputs = entry.serialized
    try:
        run = serialize_executable.deserialize_and_load(code, inputs, outputs, device.client, [device])
    except (ValueError, KeyError, jax.errors.JaxRuntimeError):
        return None
    executable = Future[Executable]()
    executable.set_result(Executable(run, entry.working_bytes))
    return Program(
        entry.forms if forms is None else forms, entry.calls_lapack, entry.calls_kernels, -np.inf, executable
    )


@functools.cache
def _set_up_lapack() -> None:
    """JAX does so when it first lowers a call of LAPACK. Until then, a loaded program crashes on one."""
    jax.jit(functools.partial(jax.lax.linalg.cholesky, symmetrize_input=False)).lower(_ONE_BY_ONE)


class _NotOurs(Exception):
    """Its name does not say what it does."""


def _spelled_name(kind: str, key: _Key, models: tuple[Model, ...]) -> str | None:
    if not _is_on_default_device(key):
        return None
    offers = {jax.tree.structure(model): Traits.of(model).digest for model in models}
    digests = {structure: digest() for structure, digest in offers.items() if digest}
    try:
        words = _spelled(key._replace(version=0, settings=repr(key.settings)), digests)
        return cache_files.name_for(kind, words)
    except _NotOurs:
        return None


def _spelled(value: Any, digests: dict[Any, str | None]) -> str:
    """In words that mean the same in any process. A model's digest stands for its static fields."""
    spelled = functools.partial(_spelled, digests=digests)
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.generic | np.dtype):
        return repr(value)
    if isinstance(value, PyTreeDef):
        kind, static = value.node_data() or (None, None)
        return spelled([kind, digests.get(value) or static, *value.children()])
    if isinstance(value, tuple | list):
        return f"{spelled(type(value))}({','.join(map(spelled, value))})"
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
        return f"{spelled(type(value))}{spelled(fields)}"
    if any(value is kind for kind in (tuple, list, dict, type(None))):
        return value.__name__
    module = str(getattr(value, "__module__", ""))
    name = str(getattr(value, "__qualname__", ""))
    found = getattr(sys.modules.get(module), name, None)
    found = found.function if isinstance(found, HostProgram) else found
    # What is not found under its own name is a closure or a wrapper, and may hold anything.
    if user_code.is_users(value) or value is not found:
        raise _NotOurs
    return f"{module}.{name}"
