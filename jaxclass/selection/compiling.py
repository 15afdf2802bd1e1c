"""`jit` for the programs that the host calls, whose cost on small jobs is mostly compilation."""

from collections.abc import Callable
from typing import Any

import jax

# In jax 0.10, XLA's earlier CPU code generator compiles these programs twice as fast, and they run as fast.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None


def host_program(*static_names: str) -> Callable[[Callable[..., Any]], Any]:
    """Like `jax.jit`, for a function that is never called under another transformation."""
    return lambda function: jax.jit(function, static_argnames=static_names, compiler_options=_OPTIONS)
