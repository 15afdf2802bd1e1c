"""Load the kernels, choose between them and their wide forms, and call them."""

import ctypes
import functools
import os
import signal
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxclass.core.checks import warn
from jaxclass.core.data import Matrix, backend
from jaxclass.core.rows import Streamed
from jaxclass.core.views import is_divided

T = TypeVar("T")

_KERNELS = (
    "jaxclass_bin",
    "jaxclass_grow",
    "jaxclass_boost",
    "jaxclass_adaboost",
    "jaxclass_out_of_bag",
    "jaxclass_predict",
    "jaxclass_kernel_svm",
    "jaxclass_lasso",
    "jaxclass_newton_step",
    "jaxclass_dual_ascent",
    "jaxclass_heed",
)
_FOLDER = Path(__file__).parent
_FILE = _FOLDER / "kernels.cpu.so"


def in_use() -> bool:
    """Whether a program that is traced now gets the kernels."""
    wanted = backend() == "cpu" and os.environ.get("JAXCLASS_NATIVE") != "0"
    return wanted and loaded() is not None


def compiled(function: Callable[..., T], static: Sequence[int] = ()) -> Callable[..., T]:
    """`jit`, with one program for the kernels and another for the wide forms."""
    places = [0, *(place + 1 for place in static)]
    program = jax.jit(lambda native, *arguments: function(*arguments), static_argnums=places)

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        return program(in_use(), *arguments)

    return call


@functools.cache
def loaded() -> ctypes.CDLL | None:
    """The library, with its kernels made known to XLA; or None, and then a warning says why."""
    if not _FILE.exists():
        return _lacking("were not built, as pip found no C++17 compiler that works")
    try:
        library = ctypes.CDLL(str(_FILE))
    except OSError as problem:
        return _lacking(f"do not load ({problem})")
    library.jaxclass_checksum.restype = ctypes.c_uint32
    library.jaxclass_table_bytes.restype = ctypes.c_size_t
    sources = [*sorted(_FOLDER.glob("*.h")), _FOLDER / "kernels.cc"]
    if library.jaxclass_checksum() != zlib.crc32(b"".join(path.read_bytes() for path in sources)):
        return _lacking("were built from other sources than these")
    for name in _KERNELS:
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), platform="cpu")
    return library


def _lacking(why: str) -> None:
    remedy = "Install jaxclass again with g++ or clang++ on the path, or set JAXCLASS_NATIVE=0."
    warn([f"The CPU kernels {why}, so trees, SVMs and the lasso run far slower, in plain JAX. {remedy}"])


def get_ready() -> bool:
    """For a program that calls kernels to be loaded or run. False if there are none.

    Ctrl-C ends them only while it would end Python's own work, which a user's handler may not.
    """
    library = loaded()
    if library is not None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        library.jaxclass_hear_interrupts()
    return library is not None


def call(name: str, real: DTypeLike, arguments: Sequence[ArrayLike], results: Any) -> Any:
    """A kernel, for `results` of these shapes. Under `vmap` it gets all lanes, and what they share once."""
    get_ready()
    forms, structure = jax.tree.flatten(results)
    kernel = jax.ffi.ffi_call(name, forms, vmap_method="expand_dims")
    arrays: list[Array] = [jnp.zeros((), real), *map(jnp.asarray, arguments)]
    return jax.tree.unflatten(structure, kernel(*jax.lax.stop_gradient(arrays)))


def unless_interrupted(count: ArrayLike, X: Matrix) -> Any:
    """`count`, by way of a call that ends the program after Ctrl-C, which XLA's own loops do not hear.

    Devices that divide the rows of X must all go on, as each would otherwise wait for one that has ended.
    """
    if isinstance(X, Streamed) or is_divided(X) or not in_use():
        return count
    one_count = jax.ShapeDtypeStruct((), jnp.int32)
    heard = call("jaxclass_heed", jnp.float32, [jnp.asarray(count, jnp.int32)], one_count)
    return heard.astype(jnp.result_type(count))
