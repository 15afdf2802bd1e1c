"""`jit` for the programs that the host calls, whose cost on small jobs is mostly compilation."""

import functools
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from jaxclass.core.model import all_models, draws_batches
from jaxclass.core.rows import Streamed
from jaxclass.core.user_code import as_it_is_now

# These programs spend their time in library products, so LLVM's higher levels buy no speed.
_CPU_OPTIONS: dict[str, Any] = {"xla_backend_optimization_level": 1}
_QUICKEST = _CPU_OPTIONS.copy()
if jax.__version_info__ < (0, 11):  # XLA's earlier code generator is twice as quick, but does not vectorize.
    _QUICKEST |= {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 4}

_BYTES: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


class HostProgram:
    """A jitted function that is never called under another transformation, and so may have options."""

    def __init__(
        self, function: Callable[..., Any], static_names: tuple[str, ...], options: dict[str, Any] = _QUICKEST
    ) -> None:
        self.function = function
        self._on_cpu = jax.jit(function, static_argnames=static_names, compiler_options=options)
        self._elsewhere = jax.jit(function, static_argnames=static_names)
        self._vectorized = (
            self if options == _CPU_OPTIONS else HostProgram(function, static_names, _CPU_OPTIONS)
        )

    def suited_to(self, model: Any) -> "HostProgram":
        """A network spends much of its time in element-wise loops, which are worth compiling well."""
        return self._vectorized if any(map(draws_batches, all_models(model))) else self

    @property
    def _jitted(self) -> Any:
        return self._on_cpu if jax.default_backend() == "cpu" else self._elsewhere

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """With an X that stays on disk, the host runs the function, and the model compiles its own steps."""
        nodes = jax.tree.leaves(args, lambda node: isinstance(node, Streamed))
        streamed = any(isinstance(node, Streamed) for node in nodes)
        with as_it_is_now(args, kwargs):
            return (self.function if streamed else self._jitted)(*args, **kwargs)

    def trace(self, *args: Any, **kwargs: Any) -> Any:
        with as_it_is_now(args, kwargs):
            return self._jitted.trace(*args, **kwargs)


def host_program(*static_names: str) -> Callable[[Callable[..., Any]], HostProgram]:
    return functools.partial(HostProgram, static_names=static_names)


def compile_aside(traced: Any) -> Future[Any]:
    """Compile on another core, while this one goes on tracing."""
    pool = ThreadPoolExecutor(1)
    compiled = pool.submit(traced.lower().compile)
    pool.shutdown(wait=False)
    return compiled


def working_bytes(traced: Any, compiled: Any) -> int:
    """A program's temporaries and outputs. Asking XLA takes as long as a small tile, so it is remembered."""
    if traced.jaxpr not in _BYTES:
        size = compiled.memory_analysis()
        _BYTES[traced.jaxpr] = size.temp_size_in_bytes + size.output_size_in_bytes if size else 0
    return _BYTES[traced.jaxpr]
