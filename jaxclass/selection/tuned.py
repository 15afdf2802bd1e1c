"""Choosing among candidates as a Model, whose cross-validation is therefore nested."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Data
from jaxclass.core.folds import Folds, repeat_numbers, require_count, with_time_of
from jaxclass.core.inner_folds import inner_folds
from jaxclass.core.model import Info, Model, all_models, can_warm_start, model, static, takes_missing
from jaxclass.core.settings import one_of
from jaxclass.selection.choice import RULES, Simplicity, over_measured_folds, pick, simplicity
from jaxclass.selection.families import Family, families
from jaxclass.selection.grid import Grid, as_grid
from jaxclass.selection.programs import class_scores, fit_checked, score_shape
from jaxclass.selection.scoring import as_metric, measure_one, require_metric


class Choice(NamedTuple):
    """The winner's place in the grid, every candidate's mean score, and one fit of each family."""

    winner: Int[Array, ""]
    scores: Float[Array, " candidates"]
    fits: tuple[Any, ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """A family as one Model, whose varying leaves lead with `[runs]` or `[runs, steps]`."""

    model: Any
    candidates: Int[Array, "runs steps"]  # A short run repeats its last.
    roles: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    staged: bool = dataclasses.field(metadata={"static": True})

    def member(self, run: Any, step: Any) -> Model:
        leaves, structure = jax.tree.flatten(self.model)
        at = {"run": run, "path": (run, step)}
        pairs = zip(leaves, self.roles, strict=True)
        return jax.tree.unflatten(structure, [jnp.asarray(a)[at[r]] if r in at else a for a, r in pairs])

    def find(self, candidate: Array) -> tuple[Array, Model]:
        """Whether the candidate is here, and its Model, or else the first."""
        here = jnp.asarray(self.candidates) == candidate
        return here.any(), self.member(*jnp.unravel_index(here.argmax(), here.shape))


def _stack(family: Family) -> Stack:
    steps, roles = len(family.runs[0]), family.layout.roles
    table = np.array([run + run[-1:] * (steps - len(run)) for run in family.runs], np.int32)
    cuts: dict[str, Any] = {"constant": (0, 0), "run": (slice(None), 0), "path": ...}
    leaves = [leaf[cuts[role]] for leaf, role in zip(family.stacked(table), roles, strict=True)]
    candidates: Any = table
    return Stack(jax.tree.unflatten(family.layout.structure, leaves), candidates, roles, family.staged)


class _Lanes(NamedTuple):
    """What came of a family's inner fits."""

    value: Float[Array, "runs steps folds"]  # The metric, or NaN.
    finished: Bool[Array, "runs steps folds"]
    imprecise: Bool[Array, "runs steps folds"]


@dataclasses.dataclass(frozen=True)
class _Aside:
    """Equal to any other, so that a grid of new values compiles nothing."""

    grid: Grid = dataclasses.field(compare=False)


@model
class Tuned:
    stacks: tuple[Stack, ...]
    simple: Simplicity
    folds: Folds | None
    count: int | None = static()
    metric: Any = static()
    rule: str = static()
    aside: _Aside = static()
    stratified: bool = static(True)

    random = True
    _only_applies = True

    def __repr__(self) -> str:
        return f"Tuned({self.grid!r})"

    @property
    def grid(self) -> Grid:
        return self.aside.grid

    @property
    def takes_missing(self) -> bool:
        return all(takes_missing(stack.model) for stack in self.stacks)

    def _folds_for(self, data: Data, key: Array) -> Folds:
        if self.folds is None:
            dealt = data if self.stratified else data.replace(y=jnp.zeros(len(data.y), jnp.int32))
            return inner_folds(dealt, self.count or 0, key)
        if self.folds.ids.shape[1] != len(data.y):
            raise ValueError(f"tuned() has folds for {self.folds.ids.shape[1]} rows, but X has {len(data.y)}")
        return self.folds

    @jax.jit
    def fit(self, data: Data, key: Array) -> tuple[Choice, Info]:
        metric = as_metric(self.metric, score_shape(data))
        folds = self._folds_for(data, key)
        data = with_time_of(folds, data)
        losses = jnp.zeros((len(self.simple.kind), len(folds)))
        finished = jnp.array(True)
        imprecise = jnp.array(False)
        for stack in self.stacks:
            lanes = _cross_validate(stack, metric.function, data, folds, key)
            losses = losses.at[stack.candidates].set(metric.sign * lanes.value)
            finished &= lanes.finished.all()
            imprecise |= lanes.imprecise.any()
        means, errors = over_measured_folds(losses, jnp)
        margins = 0.0
        if self.rule == "one_se":
            repeats = repeat_numbers(jnp, folds.ids)[-1] + 1
            margins = errors * jnp.sqrt(repeats)
        winner = pick(means, margins, self.simple, jnp)

        # Shapes differ between families, so each is fitted. That is one fit beside its many inner ones.
        here, members = zip(*(stack.find(winner) for stack in self.stacks), strict=True)
        fits, infos = zip(*(fit_checked(member, data, key) for member in members), strict=True)
        info = jax.tree.map(lambda *each: jnp.array(each)[jnp.array(here).argmax()], *infos)
        rejected = jnp.isnan(means) & ((data.class_totals() > 0).sum() > 1)
        return Choice(winner, metric.sign * means, fits), dataclasses.replace(
            info,
            converged=info.converged & finished,
            imprecise=info.imprecise | imprecise,
            failed=info.failed | rejected.all(),
            rejected=rejected.any(),
        )

    def apply(self, params: Choice, X: Any) -> Float[Array, "n classes"]:
        here, members = zip(*(stack.find(params.winner) for stack in self.stacks), strict=True)

        def scores(member: Model, fitted: Any) -> Array:
            return jnp.asarray(member.apply(fitted, X), float)

        branches = [functools.partial(scores, *pair) for pair in zip(members, params.fits, strict=True)]
        return jax.lax.switch(jnp.array(here).argmax(), branches)


def _cross_validate(stack: Stack, metric: Any, data: Data, folds: Folds, key: Array) -> _Lanes:
    def lane(run: Array, step: Array, fold: Array, start: Any) -> tuple[Any, _Lanes]:
        member = stack.member(run, step)
        training = data.restricted_to(folds.training(fold))
        params, info = fit_checked(member, training, jax.random.fold_in(key, fold), start)
        scores = class_scores(member, params, data.X, score_shape(data), training.class_totals() > 0)
        weight = data.user_weight * folds.held_out(fold)
        value = measure_one(metric, scores, data.y, weight)
        empty = ~training.weight.any() | ~weight.any()
        useless = empty | info.failed
        return params, _Lanes(
            value=jnp.where(useless, jnp.nan, value),
            finished=useless | info.converged | info.separable,
            imprecise=~empty & info.imprecise,
        )

    runs, steps = map(jnp.arange, stack.candidates.shape)
    numbers, in_folds = jnp.arange(len(folds)), jax.vmap(lane, (None, None, 0, 0))
    wishes = [inner._tiling(data) for inner in all_models(stack.model) if hasattr(inner, "_tiling")]
    if stack.staged or any(wish.shared_bytes for wish in wishes):  # A run shares one fit or one Gram matrix.
        return jax.lax.map(lambda run: jax.vmap(lambda s: in_folds(run, s, numbers, None)[1])(steps), runs)

    no_guess = None
    if len(steps) > 1 and can_warm_start(stack.model):
        form = jax.eval_shape(in_folds, runs[0], steps[0], numbers, None)[0]
        no_guess = jax.tree.map(jnp.zeros_like, form)

    def advance(run: Array, start: Any, step: Array) -> tuple[Any, _Lanes]:
        params, results = in_folds(run, step, numbers, start)
        return None if start is None else jax.tree.map(jnp.nan_to_num, params), results

    return jax.lax.map(lambda run: jax.lax.scan(functools.partial(advance, run), no_guess, steps)[1], runs)


def tuned(grid: Grid, folds: int | Folds = 5, *, metric: Any = "error", rule: str = "best") -> Tuned:
    """A Model that cross-validates a grid on its own training rows, and fits the winner to them.

    The candidates may be of any families. `cross_validate(tuned(grid), X, y)` is nested cross-validation.

    Args:
        folds: A count, dealt as by `kfold`, or within time folds as by `time_folds`; or Folds of all rows,
            of which the training ones are used.
        metric, rule: As in `cross_validate`. Folds that cannot give the metric are skipped.

    >>> import jaxclass as jc
    >>> from sklearn.datasets import load_iris
    >>> jc.fit(jc.tuned(jc.grid(jc.logistic, l2=[10.0, 0.01])), *load_iris(return_X_y=True)).model.l2
    0.01
    """
    grid = as_grid(grid, "tuned()")
    one_of("rule", rule, RULES)
    require_metric(metric)
    if not isinstance(folds, Folds):
        require_count("folds of tuned(), unless they are Folds,", folds, 2)
    given, count = (folds, None) if isinstance(folds, Folds) else (None, int(folds))
    stacks = tuple(map(_stack, families(grid.models)))
    return Tuned(stacks, simplicity(grid.models), given, count, metric, rule, _Aside(grid))
