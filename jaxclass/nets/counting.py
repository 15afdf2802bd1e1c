"""The size of a network, and the work of one prediction."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.extend import core

from jaxclass.nets.skeleton import Arrays, arrays, skeleton


class Cost(NamedTuple):
    parameters: int
    multiply_adds: int


def cost(module: Any, shape: tuple[int, ...] | None = None) -> Cost:
    """A module's learned numbers, and the multiply-adds of its convolutions and products for one row.

    `shape` is that of a row, by default the module's `input_shape`. Nothing is run, so the module may come
    from `nnx.eval_shape`.

    >>> cost(nnx.Linear(4, 3, rngs=nnx.Rngs(0)), (4,))
    Cost(parameters=15, multiply_adds=12)
    """
    if not isinstance(module, nnx.Module):
        raise TypeError(f"cost() needs a built flax.nnx module, but got {module!r}")
    shape = shape or getattr(module, "input_shape", None)
    if shape is None:
        raise ValueError(f"{type(module).__name__} has no input_shape; pass the shape of one row")
    learned, statistics = arrays(module)
    parts = skeleton(module)

    def predict(values: Arrays) -> Any:
        return parts.module(values)(jnp.zeros((1, *shape)))

    program = jax.make_jaxpr(predict)(learned | statistics)
    return Cost(sum(array.size for array in learned.values()), _multiply_adds(program.jaxpr))


def _multiply_adds(program: Any) -> int:
    total = 0
    for equation in program.eqns:
        name = equation.primitive.name
        settings = equation.params
        if name == "dot_general":
            left = equation.invars[0].aval
            summed = settings["dimension_numbers"][0][0]
            total += equation.outvars[0].aval.size * math.prod(left.shape[axis] for axis in summed)
        elif name == "conv_general_dilated":
            kernel = equation.invars[1].aval
            outputs = settings["dimension_numbers"].rhs_spec[0]
            total += equation.outvars[0].aval.size * kernel.size // kernel.shape[outputs]
        total += settings.get("length", 1) * sum(map(_multiply_adds, core.jaxprs_in_params(settings)))
    return total
