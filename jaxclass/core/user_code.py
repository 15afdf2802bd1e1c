"""Key compiled programs by what the user's code traces to now, constants included.

JAX knows a function by its identity, and so misses a new value of a global or attribute that it reads, or
a reload in place. So each call of the user's code is recorded as it is traced. Before a program is reused,
the calls that it may hold are traced again, and any change gives that code a new version. The version is
part of the key of every cache in JAX.
"""

import contextlib
import contextvars
import dataclasses
import functools
import hashlib
import inspect
import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import Tracer
from jax.extend.core import Literal
from jax.tree_util import PyTreeDef

_LIBRARIES = ("jaxclass", "jax", "optax", "flax")
_CONTROL_FLOW = ("cond", "scan", "while", "checkpoint", "remat", "remat2", "remat3")

version = jax.make_user_context(default_value=0)


class Call(NamedTuple):
    """A function and its `(args, keywords)`, in which each array is only a shape."""

    function: Callable[..., Any]
    structure: Any  # A PyTreeDef.
    leaves: list[Any]
    x64: bool

    @property
    def forms(self) -> list[jax.ShapeDtypeStruct]:
        return [leaf for leaf in self.leaves if isinstance(leaf, jax.ShapeDtypeStruct)]

    def on(self, *arrays: Any) -> Any:
        """The result for these arrays, in the places of `forms`."""
        rest = iter(arrays)
        leaves = [next(rest) if isinstance(leaf, jax.ShapeDtypeStruct) else leaf for leaf in self.leaves]
        args, keywords = jax.tree.unflatten(self.structure, leaves)
        return self.function(*args, **keywords)


class _Trace(NamedTuple):
    digest: str
    has_control_flow: bool = False  # JAX keeps its own traces of the functions in that.
    has_arrays: bool = False


@dataclasses.dataclass
class _History:
    calls: dict[Hashable, tuple[Call, _Trace]]  # One for each way of calling.
    version: int = 0


_HISTORIES: dict[Hashable, _History] = {}
_NEW_VERSIONS = itertools.count(1)
_CHECKED: contextvars.ContextVar[set[Hashable] | None] = contextvars.ContextVar("checked", default=None)


def is_users(code: object) -> bool:
    """Whether a function, class or callable object comes from outside the libraries."""
    if isinstance(code, functools.partial):
        return True  # It may hold anything.
    # `functools.wraps` copies the module's name, but not its globals.
    module = code.__globals__.get("__name__") if inspect.isfunction(code) else getattr(code, "__module__", "")
    wrapped = None if isinstance(code, type) else getattr(code, "__wrapped__", None)
    is_outside = str(module).partition(".")[0] not in _LIBRARIES
    return is_outside or (wrapped is not None and is_users(wrapped))


def watch(owner: Hashable, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> None:
    """Record a call, to be traced again before any program that is given `owner` runs."""
    leaves, structure = jax.tree.flatten((args, keywords))
    settings = tuple(leaf for leaf in leaves if isinstance(leaf, str | bool))
    way = getattr(function, "__name__", None), structure, settings
    history = _HISTORIES.setdefault(owner, _History({}))
    if way not in history.calls:
        call = Call(function, structure, list(map(_form, leaves)), jax.config.read("jax_enable_x64"))
        history.calls[way] = call, _trace(call, 0)


def calls_of(owner: object) -> list[Call]:
    history = _history_of(owner)
    return [call for call, _ in history.calls.values()] if history else []


@contextlib.contextmanager
def as_it_is_now(*holders: object) -> Iterator[None]:
    """Within it, JAX reuses no program that has an outdated form of the user's code in `holders`."""
    if not _HISTORIES:
        yield
        return
    checked = _CHECKED.get()
    checked = set() if checked is None else checked
    outer = _CHECKED.set(checked)
    try:
        latest = 0
        for owner, history in _histories_in(holders):
            if owner not in checked:
                checked.add(owner)
                _check(history)
            latest = max(latest, history.version)
        with version(latest):
            yield
    finally:
        _CHECKED.reset(outer)


def following_users_code(method: Callable[..., Any]) -> Callable[..., Any]:
    """A Model's `fit` or `apply`, which runs the user's code as it is now, and is watched if it is theirs."""

    @functools.wraps(method)
    def follow(self: Any, *args: Any, **keywords: Any) -> Any:
        with as_it_is_now(self):
            result = method(self, *args, **keywords)
            if is_users(type(self)) and any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(args)):
                watch(jax.tree.structure(self), method, self, *args, **keywords)
            return result

    return follow


def _form(leaf: Any) -> Any:
    is_array = isinstance(leaf, jax.Array | np.ndarray)
    return jax.ShapeDtypeStruct(leaf.shape, jax.typeof(leaf).dtype) if is_array else leaf


def _check(history: _History) -> None:
    for way, (call, before) in list(history.calls.items()):
        now = _trace(call, next(_NEW_VERSIONS) if before.has_control_flow else 0)
        if now.digest != before.digest:
            history.calls[way] = call, now
            history.version = next(_NEW_VERSIONS)


def _history_of(owner: Any) -> _History | None:
    try:
        return _HISTORIES.get(owner)
    except TypeError:  # What has no hash keys no program.
        return None


def _histories_in(holders: Iterable[Any]) -> Iterator[tuple[Hashable, _History]]:
    for holder in holders:
        if holder is None or isinstance(holder, str | int | float | np.ndarray | jax.Array):
            continue
        history = _history_of(holder)
        if history:
            yield holder, history
        yield from _histories_in(_parts(holder))


def _parts(holder: Any) -> Iterable[Any]:
    """Where code may be held: in collections, wrappers, our own records and the static part of a pytree."""
    if isinstance(holder, PyTreeDef):
        _, static = holder.node_data() or (None, None)
        return static, *holder.children()
    if hasattr(holder, "fit") and not jax.tree_util.all_leaves([holder]):
        return [jax.tree.structure(holder)]
    if isinstance(holder, tuple | list):
        return holder
    if isinstance(holder, dict):
        return holder.values()
    if dataclasses.is_dataclass(holder) and type(holder).__module__.startswith("jaxclass."):
        return [getattr(holder, field.name) for field in dataclasses.fields(holder)]
    return [getattr(holder, "__wrapped__", None)] if callable(holder) else []


def _trace(call: Call, under: int) -> _Trace:
    """Under a version that is new, JAX reuses nothing. Settings that a caller may have in force are fixed."""

    def check_users_code(*arrays: Any) -> list[Any]:  # New each time, so that JAX has no trace of it.
        return jax.tree.leaves(call.on(*arrays))

    try:
        with jax.enable_x64(call.x64), jax.default_matmul_precision("highest"), version(under):
            jaxpr = jax.make_jaxpr(check_users_code)(*call.forms)
    except Exception as problem:  # If a program needs it, the error comes up again there.
        return _Trace(type(problem).__name__)
    equations = [equation for inner in _jaxprs(jaxpr) for equation in inner.eqns]
    has_control_flow = any(equation.primitive.name in _CONTROL_FLOW for equation in equations)
    return _Trace(digest(jaxpr), has_control_flow, has_arrays(jaxpr))


def digest(jaxpr: Any) -> str:
    """Of its equations and constants, whatever the addresses of its functions."""
    text = re.sub("0x[0-9a-f]+", "", "".join(map(_written, _jaxprs(jaxpr))))
    return digest_with_constants(text, jaxpr)


def digest_to_second_order(function: Callable[..., Any], *args: Any) -> str | None:
    """Of a function and two of its derivatives, whose rules the user may have written too.

    It is None if they cannot be traced, or if they hold more than code: an array, or a call of Python.
    """

    def with_derivative(inner: Callable[..., Any]) -> Callable[..., Any]:
        def both(*args: Any) -> Any:
            return jax.jvp(inner, args, args)

        return both

    try:
        jaxpr = jax.make_jaxpr(with_derivative(with_derivative(function)))(*args)
    except Exception:  # If a program needs it, the error comes up again there.
        return None
    names = [equation.primitive.name for inner in _jaxprs(jaxpr) for equation in inner.eqns]
    calls_python = any("callback" in name or "debug" in name for name in names)
    return None if calls_python or has_arrays(jaxpr) else digest(jaxpr)


def _written(jaxpr: Any) -> str:
    """Its own equations. JAX's text would also show which inner traces it happened to reuse."""
    numbers: dict[Any, int] = {}

    def written(atoms: Iterable[Any]) -> list[Any]:
        return [
            (
                None if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers)),
                atom.aval.str_short(),
            )
            for atom in atoms
        ]

    lines: list[Any] = [written([*jaxpr.constvars, *jaxpr.invars])]
    for equation in jaxpr.eqns:
        settings = {name: value for name, value in equation.params.items() if not _inner_jaxprs(value)}
        lines.append((equation.primitive.name, settings, written(equation.invars), written(equation.outvars)))
    return str([*lines, written(jaxpr.outvars)])


def digest_with_constants(text: str, jaxpr: Any) -> str:
    """Of a program's text and of the constants in its jaxpr, which no text spells out in full."""
    running = hashlib.sha256(text.encode())
    for constant in _constants(jaxpr):
        if isinstance(constant, Tracer):  # Of the user's own transformation, which traces anew each time.
            continue
        is_key = jax.numpy.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        running.update(np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes())
    return running.hexdigest()


def has_arrays(jaxpr: Any) -> bool:
    """Whether some constant in it is more than one number."""
    return any(np.size(constant) > 1 for constant in _constants(jaxpr))


def closes_over_arrays(*holders: object) -> bool:
    """Whether the user's code in `holders` does, wherever it has been called."""
    histories = (history for _, history in _histories_in(holders))
    return any(trace.has_arrays for history in histories for _, trace in history.calls.values())


def _constants(jaxpr: Any) -> Iterator[Any]:
    for closed in _nested(jaxpr):
        yield from getattr(closed, "consts", ())
    for inner in _jaxprs(jaxpr):
        atoms = [*(atom for equation in inner.eqns for atom in equation.invars), *inner.outvars]
        yield from (atom.val for atom in atoms if isinstance(atom, Literal))


def _jaxprs(jaxpr: Any) -> list[Any]:
    return [getattr(closed, "jaxpr", closed) for closed in _nested(jaxpr)]


def _nested(jaxpr: Any) -> Iterator[Any]:
    """A jaxpr, closed or not, and all that are inside it."""
    yield jaxpr
    for equation in jaxpr.eqns:
        for setting in equation.params.values():
            for inner in _inner_jaxprs(setting):
                yield from _nested(inner)


def _inner_jaxprs(setting: Any) -> list[Any]:
    return [each for each in (setting if isinstance(setting, tuple) else [setting]) if hasattr(each, "eqns")]


def cannot_be_traced(value: Any) -> bool:
    """Whether a hyper-parameter is static by nature: a string, a flag or a function."""
    if isinstance(value, tuple):
        return any(map(cannot_be_traced, value))
    return isinstance(value, str | bool) or (callable(value) and jax.tree_util.all_leaves([value]))


def call_traced(function: Callable[..., Any], /, *args: Any, **settings: Any) -> Any:
    """Call a user's function on traced values, and say so if it is not written for them."""
    try:
        result = function(*args, **settings)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as problem:
        raise TypeError(
            f"{getattr(function, '__name__', 'the function')} must be written with jax.numpy, as it is "
            "compiled: not with NumPy or math, and with jnp.where and jnp.maximum for Python's if and max"
        ) from problem
    if is_users(function):
        watch(function, function, *args, **settings)
    return result


class Keywords(NamedTuple):
    """The settings of a user's function."""

    fixed: tuple[tuple[str, Any], ...]  # Each of their values compiles once.
    traced: dict[str, Any]


def split_keywords(
    caller: str,
    function: Callable[..., Any],
    given: Sequence[str],
    settings: dict[str, Any],
    static: Collection[str] = (),
) -> Keywords:
    """Refuse settings that `function` does not take, after the arguments that `caller` will have `given`."""
    try:
        inspect.signature(function).bind(*given, **settings)
    except TypeError as mismatch:
        arguments = ", ".join([*given, *(f"{name}=..." for name in settings)])
        name = getattr(function, "__name__", "your function")
        raise TypeError(f"{caller} cannot call {name}({arguments}): {mismatch}") from None
    fixed = {name: value for name, value in settings.items() if name in static or cannot_be_traced(value)}
    traced = {name: value for name, value in settings.items() if name not in fixed}
    return Keywords(tuple(sorted(fixed.items())), traced)
