"""Feature maps and a classifier, fitted one after another as one Model."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxclass.core.data import Data, Matrix
from jaxclass.core.fitting import fit_checked, sparing_vmap, training_features
from jaxclass.core.model import Info, Model, Params, Traits, model, require_model
from jaxclass.core.views import Affine, as_view


@model
class Chain:
    """Its parameters are a tuple, with one entry for each step."""

    steps: tuple[Model, ...]

    def traits(self) -> Traits:
        each = list(map(Traits.of, self.steps))
        return Traits.around(
            *each,
            takes_start=any(step.takes_start for step in each),
            draws_batches=each[0].draws_batches,
            precomputed=each[0].precomputed,
            sums_over_rows=all(step.sums_over_rows for step in each),
            has_margins=each[-1].has_margins,
            only_applies=True,
            padded_rows=True,
            padded_columns=True,
            cross_fitted=self._cross_fitted if any(step.cross_fitted for step in each) else None,
            anchor=each[-1].anchor and functools.partial(self._anchor, each[-1].anchor),
            leave_one_out=each[-1].leave_one_out
            and functools.partial(self._left_out, each[-1].leave_one_out),
        )

    def fit(self, data: Data, key: Array, start: Params = None) -> tuple[tuple[Params, ...], Info]:
        params = []
        infos = []
        for index, step in enumerate(self.steps):
            if index:
                data = self._after(index - 1, params[-1], data, key)
            guess = None if start is None else start[index]
            fitted, info = fit_checked(step, data, jax.random.fold_in(key, index), guess)
            params.append(fitted)
            infos.append(info)
        return tuple(params), dataclasses.replace(
            infos[-1],
            converged=functools.reduce(jnp.logical_and, [info.converged for info in infos]),
            failed=functools.reduce(jnp.logical_or, [info.failed for info in infos]),
            imprecise=functools.reduce(jnp.logical_or, [info.imprecise for info in infos]),
            iterations=functools.reduce(operator.add, [info.iterations for info in infos]),
        )

    def apply(self, params: tuple[Params, ...], X: Matrix) -> Any:
        for step, fitted in zip(self.steps, params, strict=True):
            X = step.apply(fitted, X)
        return X

    def _after(self, index: int, fitted: Params, data: Data, key: Array) -> Data:
        """The data on which the step after this one trains."""
        own_key = jax.random.fold_in(key, index)
        return data.replace(X=training_features(self.steps[index], fitted, data, own_key))

    def _cross_fitted(self, params: tuple[Params, ...], data: Data, key: Array) -> Matrix:
        for index, fitted in enumerate(params):
            data = self._after(index, fitted, data, key)
        return data.X

    def _fit_maps(self, data: Data) -> tuple[tuple[Params, ...], Data]:
        """The parameters of all steps but the last, and the data that the last would be given."""
        if len(self.steps) == 1:
            return (), data
        maps = Chain(self.steps[:-1])
        key = jax.random.key(0)
        params, _ = maps.fit(data, key)
        return params, data.replace(X=training_features(maps, params, data, key))

    def _anchor(self, of_last: Callable[[Data, int], Any], data: Data, most: int) -> Params:
        data = data.replace(X=as_view(data.X))
        maps, features = self._fit_maps(data)
        # Folds may scale the one X as they like, but with other features the anchor would mean nothing.
        if not isinstance(features.X, Affine) or features.X.base is not data.X.base:
            return None
        return *[None] * len(maps), of_last(features, most)

    def _left_out(
        self, of_last: Callable[[Data], tuple[Params, Info, Array]], data: Data
    ) -> tuple[Params, Info, Array]:
        if self._maps_read_labels(data):
            raise ValueError(
                "approximate_loo() fits feature maps to all rows, so one that reads the labels would leak "
                'them; use cross_validate(..., folds="loo")'
            )
        maps, features = self._fit_maps(data)
        params, info, scores = of_last(features)
        return (*maps, params), info, scores

    def _maps_read_labels(self, data: Data) -> bool:
        key = jax.random.key(0)
        for step in self.steps[:-1]:
            if _reads_labels(step, data):
                return True
            params, _ = fit_checked(step, data, key)
            data = data.replace(X=training_features(step, params, data, key))
        return False


def _reads_labels(step: Model, data: Data) -> bool:
    """Whether its parameters would be batched, if only the labels were."""
    traits = Traits.of(step)
    if traits.cross_fitted and traits.keeps_columns:  # It picks no column, and hides each row's own label.
        return False
    twice = sparing_vmap(lambda y: fit_checked(step, data.replace(y=y), jax.random.key(0))[0], 2)
    both = jax.eval_shape(twice, jnp.stack([data.y, data.y]))
    return any(len(leaf) == 2 for leaf in jax.tree.leaves(both))


def steps_of(whole: Model, params: Params = None) -> list[tuple[Model, Params]]:
    """Each step with its parameters, through chains within chains."""
    if not isinstance(whole, Chain):
        return [(whole, params)]
    pairs = zip(whole.steps, params or [None] * len(whole.steps), strict=True)
    return [step for pair in pairs for step in steps_of(*pair)]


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
