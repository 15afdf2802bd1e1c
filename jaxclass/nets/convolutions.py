"""Keep convolutions fast on a CPU, whoever wrote the network.

Inside a loop, XLA calls its convolution library only for the layout NHWC with HWIO, and computes any other,
such as a gradient's, a hundred times slower. `vmap` over kernels makes grouped convolutions, also slow.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.extend import core
from jax.extend.core.primitives import conv_general_dilated_p, jit_p


def fast_on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, with every convolution laid out for the library, and lanes that take turns."""

    def laid_out(*arguments: Any) -> Any:
        program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = core.jaxpr_as_fun(_rewritten(program))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    # By itself, JAX cannot differentiate `sequential_vmap` in reverse.
    in_turn = jax.custom_jvp(sequential_vmap(laid_out))
    in_turn.defjvp(functools.partial(jax.jvp, function))
    return in_turn


def _rewritten(value: Any) -> Any:
    if isinstance(value, core.Jaxpr):
        return value.replace(eqns=list(map(_equation, value.eqns)))
    if isinstance(getattr(value, "jaxpr", None), core.Jaxpr):  # Before JAX 0.11, one with its constants.
        return value.replace(jaxpr=_rewritten(value.jaxpr))
    return tuple(map(_rewritten, value)) if type(value) is tuple else value


def _equation(equation: Any) -> Any:
    if equation.primitive is not conv_general_dilated_p:
        return equation.replace(params={name: _rewritten(value) for name, value in equation.params.items()})
    convolve = jax.jit(functools.partial(_convolve, **equation.params))
    (call,) = jax.make_jaxpr(convolve)(*(variable.aval for variable in equation.invars)).eqns
    return equation.replace(primitive=jit_p, params=call.params)


def _convolve(x: Array, kernel: Array, *, dimension_numbers: Any, **settings: Any) -> Array:
    (batch, channel, *space), (outputs, inputs, *window), (new_batch, new_channel, *new_space) = (
        dimension_numbers
    )
    last = x.ndim - 1
    middle = range(1, x.ndim - 1)
    channels_last = (0, last, *middle)
    # Fused into a transposition, element-wise work reads its many inputs out of order.
    x, kernel = map(jax.lax.optimization_barrier, (x, kernel))
    result = conv_general_dilated_p.bind(
        x.transpose(batch, *space, channel),
        kernel.transpose(*window, inputs, outputs),
        dimension_numbers=jax.lax.ConvDimensionNumbers(
            channels_last, (last, last - 1, *range(last - 1)), channels_last
        ),
        **settings,
    )
    return result.transpose(*map(int, np.argsort([new_batch, *new_space, new_channel])))
