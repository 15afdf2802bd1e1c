"""Feature maps and a classifier, fitted one after another as one Model."""

import dataclasses
import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxclass.core.data import Data
from jaxclass.core.model import Info, Model, draws_batches, fit_from, model, require_model


@model
class Chain:
    """Its parameters are a tuple, with one entry for each step."""

    steps: tuple[Model, ...]

    @property
    def draws_batches(self) -> bool:
        return draws_batches(self.steps[0])

    def fit(self, data: Data, key: Array, start: Any = None) -> tuple[tuple[Any, ...], Info]:
        params, infos = [], []
        for index, step in enumerate(self.steps):
            if index:
                data = data.replace(X=self.steps[index - 1].apply(params[-1], data.X))
            guess = None if start is None else start[index]
            fitted, info = fit_from(step, data, jax.random.fold_in(key, index), guess)
            params.append(fitted)
            infos.append(info)
        return tuple(params), dataclasses.replace(
            infos[-1],
            converged=functools.reduce(jnp.logical_and, [info.converged for info in infos]),
            failed=functools.reduce(jnp.logical_or, [info.failed for info in infos]),
            imprecise=functools.reduce(jnp.logical_or, [info.imprecise for info in infos]),
            iterations=functools.reduce(operator.add, [info.iterations for info in infos]),
        )

    def apply(self, params: tuple[Any, ...], X: Any) -> Any:
        for step, fitted in zip(self.steps, params, strict=True):
            X = step.apply(fitted, X)
        return X


def steps_of(whole: Model, params: Any = None) -> list[tuple[Any, Any]]:
    """Each step with its parameters, through chains within chains."""
    if not isinstance(whole, Chain):
        return [(whole, params)]
    pairs = zip(whole.steps, params or [None] * len(whole.steps), strict=True)
    return [step for pair in pairs for step in steps_of(*pair)]


def up_to_last(whole: Model, data: Data, key: Array) -> tuple[tuple[Any, ...], Any, Data]:
    """The parameters of any feature maps, the model after them, and the data that it would be given."""
    if not isinstance(whole, Chain) or len(whole.steps) == 1:
        return (), whole.steps[0] if isinstance(whole, Chain) else whole, data
    maps = Chain(whole.steps[:-1])
    params, _ = maps.fit(data, key)
    return params, whole.steps[-1], data.replace(X=maps.apply(params, data.X))


def chain(*steps: Model) -> Chain:
    """Fit each step on the output of the one before it, and on the training rows alone.

    >>> import jaxclass as jc
    >>> model = jc.chain(jc.standardize(), jc.logistic(l2=0.1))
    >>> jc.fit(model, [[10.0], [20.0], [80.0], [90.0]], [0, 0, 1, 1]).predict([[70.0]])
    array([1])
    """
    if not steps:
        raise ValueError("chain() needs at least one step")
    for position, step in enumerate(steps, 1):
        require_model(step, f"step {position} of chain()")
    return Chain(steps)
