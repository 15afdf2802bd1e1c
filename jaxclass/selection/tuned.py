"""Choosing among candidates as a Model, whose cross-validation is therefore nested."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.checks import one_of, require_count
from jaxclass.core.data import Data, Matrix
from jaxclass.core.fitting import fit_checked, fit_fold
from jaxclass.core.folds import Folds, repeat_numbers, with_time_of
from jaxclass.core.inner_folds import inner_folds
from jaxclass.core.model import Info, Model, Params, Tiling, Traits, model, static
from jaxclass.core.rows import blocks
from jaxclass.engine.grid import Family, Grid, Layout, Role, as_grid, families
from jaxclass.engine.programs import Shape, Trail, cut_like, over_lanes
from jaxclass.engine.tiles import fill
from jaxclass.selection.choice import RULES, Simplicity, over_measured_folds, pick, simplicity
from jaxclass.selection.scoring import as_metric, measure_one, require_metric

_MOST_SCORES = 2**24  # Of the lanes that an inner tile scores together, each on all rows.


class Choice(NamedTuple):
    """The winner's place in the grid, every candidate's mean score, and one fit of each family."""

    winner: Int[Array, ""]
    scores: Float[Array, " candidates"]
    fits: tuple[Params, ...]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Stack:
    """A family as one Model, whose varying leaves lead with `[runs]` or `[runs, steps]`."""

    model: Model
    candidates: Int[Array, "runs steps"]  # A short run repeats its last.
    roles: tuple[Role, ...] = dataclasses.field(metadata={"static": True})
    staged: bool = dataclasses.field(metadata={"static": True})

    @property
    def layout(self) -> Layout:
        return Layout(jax.tree.structure(self.model), self.roles)

    def _leaves(self, run: Array, step: Array) -> list[Array]:
        index = {"constant": (), "run": run, "path": (run, step)}
        leaves = zip(jax.tree.leaves(self.model), self.roles, strict=True)
        return [jnp.asarray(leaf)[index[role]] for leaf, role in leaves]

    def tile(self, run: Array, steps: Int[Array, " steps"]) -> list[Array]:
        """The leaves for some steps of one run, as `Family.stacked` gives them."""
        leaves = zip(self._leaves(run, steps), self.roles, strict=True)
        return [leaf[None] if role == "path" else leaf[None, None] for leaf, role in leaves]

    def find(self, candidate: Array) -> tuple[Array, Model]:
        """Whether the candidate is here, and its Model, or else the first."""
        here = jnp.asarray(self.candidates) == candidate
        run, step = jnp.unravel_index(here.argmax(), here.shape)
        return here.any(), jax.tree.unflatten(self.layout.structure, self._leaves(run, step))


def _stack(family: Family) -> Stack:
    roles = family.layout.roles
    table: Any = np.array([run + run[-1:] * (family.length - len(run)) for run in family.runs], np.int32)
    cuts: dict[str, Any] = {"constant": (0, 0), "run": (slice(None), 0), "path": ...}
    leaves = [leaf[cuts[role]] for leaf, role in zip(family.stacked(table), roles, strict=True)]
    return Stack(jax.tree.unflatten(family.layout.structure, leaves), table, roles, family.staged)


class _Lanes(NamedTuple):
    """What came of a family's inner fits."""

    value: Float[Array, "runs folds steps"]  # The metric, or NaN.
    finished: Bool[Array, "runs folds steps"]
    imprecise: Bool[Array, "runs folds steps"]


@dataclasses.dataclass(frozen=True)
class UncomparedGrid:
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
    aside: UncomparedGrid = static()
    stratified: bool = static(True)

    def __repr__(self) -> str:
        return f"Tuned({self.grid!r})"

    @property
    def grid(self) -> Grid:
        return self.aside.grid

    def traits(self) -> Traits:
        each = [Traits.of(stack.model) for stack in self.stacks]
        return Traits.around(
            *each,
            takes_missing=all(family.takes_missing for family in each),
            random=True,
            inner_folds=(self.count if self.folds is None else self.folds,),
            only_applies=True,
            padded_rows=self.folds is None,
            padded_columns=True,
        )

    def _folds_for(self, data: Data, key: Array) -> Folds:
        if self.folds is None:
            dealt = data if self.stratified else data.replace(y=jnp.zeros(len(data.y), jnp.int32))
            return inner_folds(dealt, self.count or 0, key)
        if self.folds.ids.shape[1] != len(data.y):
            raise ValueError(f"tuned() has folds for {self.folds.ids.shape[1]} rows, but X has {len(data.y)}")
        return self.folds

    @jax.jit
    def fit(self, data: Data, key: Array) -> tuple[Choice, Info]:
        metric = as_metric(self.metric, data.score_shape)
        folds = self._folds_for(data, key)
        data = with_time_of(folds, data)
        losses = jnp.zeros((len(self.simple.kind), len(folds)))
        finished = jnp.array(True)
        imprecise = jnp.array(False)
        for stack in self.stacks:
            lanes = _cross_validate(stack, metric.function, data, folds, key)
            losses = losses.at[stack.candidates].set(metric.sign * lanes.value.swapaxes(1, 2))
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

    def apply(self, params: Choice, X: Matrix) -> Float[Array, "n classes"]:
        here, members = zip(*(stack.find(params.winner) for stack in self.stacks), strict=True)

        def scores(member: Model, fitted: Params) -> Array:
            return jnp.asarray(member.apply(fitted, X), float)

        branches = [functools.partial(scores, *pair) for pair in zip(members, params.fits, strict=True)]
        return jax.lax.switch(jnp.array(here).argmax(), branches)

    def winner(self, params: Choice) -> tuple[Model, Params]:
        """The chosen Model and its parameters, on the host."""
        winner = int(params.winner)
        family = [winner in np.asarray(stack.candidates) for stack in self.stacks].index(True)
        return self.grid.models[winner], params.fits[family]


def _tile_shape(stack: Stack, data: Data, folds: int) -> Shape:
    """One step at a time, as the whole fit is a lane itself; unless its steps share work."""
    wish = Traits.of(stack.model).tiles_for(data) or Tiling(folds)
    whole = Shape(runs=1, folds=folds, steps=stack.candidates.shape[1])
    steps_share = wish.shared_bytes or wish.walks_paths
    lanes = whole.steps * folds if stack.staged else max(wish.lanes, folds) if steps_share else folds
    room = max(_MOST_SCORES // (len(data.y) * math.prod(data.score_shape)), 1)
    shape = fill(whole, Tiling(min(lanes, room), fold_by_fold=wish.fold_by_fold), stack.staged)
    return shape if stack.staged or steps_share else shape._replace(steps=1)


def _cross_validate(
    stack: Stack, metric: Callable[..., Array], data: Data, folds: Folds, key: Array
) -> _Lanes:
    """The engine's walk down each path, as compiled loops."""
    runs, length = stack.candidates.shape
    shape = _tile_shape(stack, data, len(folds))
    stops = blocks(length, shape.steps)
    fold_tiles = blocks(len(folds), shape.folds)

    def lane(fold: Array, model: Model, start: Params) -> tuple[Params, _Lanes]:
        fitted = fit_fold(model, data, folds, fold, key, start)
        weight = data.user_weight * folds.held_out(fold)
        value = measure_one(metric, fitted.scores(), data.y, weight)
        empty = ~fitted.training.weight.any() | ~weight.any()
        useless = empty | fitted.info.failed
        return fitted.params, _Lanes(
            value=jnp.where(useless, jnp.nan, value),
            finished=useless | fitted.info.converged | fitted.info.separable,
            imprecise=~empty & fitted.info.imprecise,
        )

    def tile(leaves: list[Array], numbers: Array, start: Params) -> tuple[Params, _Lanes]:
        params, lanes = over_lanes(
            stack.layout, shape, lambda fold: functools.partial(lane, fold), leaves, numbers, start
        )
        return params, jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, shape)[0], lanes)

    no_guess = no_trail = None
    if len(stops) > 1 and "path" in stack.roles and not stack.staged and Traits.of(stack.model).takes_start:
        form, _ = jax.eval_shape(tile, stack.tile(jnp.int32(0), stops[0]), fold_tiles[0], None)
        no_guess = jax.tree.map(jnp.zeros_like, form)
        no_trail = Trail.after(None, jnp.full((1, shape.steps), jnp.nan), no_guess)

    def walk(run: Array, numbers: Array) -> _Lanes:
        def advance(trail: Trail | None, steps: Array) -> tuple[Trail | None, _Lanes]:
            leaves = stack.tile(run, steps)
            if trail is None:
                return None, tile(leaves, numbers, None)[1]
            positions = jax.lax.stop_gradient(Trail.positions(jnp, stack.layout, leaves)).astype(float)
            params, lanes = tile(leaves, numbers, trail.guess(jnp, positions, no_guess))
            return Trail.after(trail, positions, cut_like(jnp, params, no_guess)), lanes

        _, lanes = jax.lax.scan(advance, no_trail, stops)
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1).reshape(shape.folds, -1)[:, :length], lanes)

    def all_folds(run: Array) -> _Lanes:
        lanes = jax.lax.map(functools.partial(walk, run), fold_tiles)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, length)[: len(folds)], lanes)

    return jax.lax.map(all_folds, jnp.arange(runs))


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
    return Tuned(stacks, simplicity(grid.models), given, count, metric, rule, UncomparedGrid(grid))


def winners(model: Model, params: Params) -> list[Any]:
    """The keywords that a `tuned` in `model` chose, in lists that follow the leading axes of `params`."""
    tuners = _outermost(model, Tuned)
    if len(tuners) != 1:
        raise ValueError("winners() is for nested cross-validation: cross_validate(jc.tuned(grid), X, y)")
    choice, *_ = _outermost(params, Choice)
    return np.array(tuners[0].grid.settings, object)[np.asarray(choice.winner)].tolist()


def _outermost(tree: Any, kind: type) -> list[Any]:
    return [
        node for node in jax.tree.leaves(tree, lambda node: isinstance(node, kind)) if isinstance(node, kind)
    ]
