"""The rounds of gradient boosting, for any loss and any grower."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, UInt32

from jaxclass.functional.draws import derived_seed, uniform
from jaxclass.models.trees.grow import Grown
from jaxclass.models.trees.nodes import Nodes
from jaxclass.models.trees.targets import CURVATURE, GRADIENT, Sample

LONGEST_STEP = 10.0  # Where the curvature vanishes, Newton's step has no bound of its own.

Scores = Float[Array, "outputs n"]
Derivatives = Callable[[Scores], tuple[Scores, Scores]]
GrowMany = Callable[[Callable[[tuple[Array, Array]], Sample], tuple[Scores, Scores], Array], Grown]


class Rounds(NamedTuple):
    seeds: UInt32[Array, " rounds"]
    start: Float[Array, " outputs"]
    learning_rate: ArrayLike
    l2: ArrayLike
    rows: ArrayLike  # The share that a round draws,
    units: Int[Array, " n"]  # of the distinct numbers among these: the rows' own, or their groups'.

    def with_values(self, nodes: Nodes) -> Nodes:
        """From nodes that hold the sums of gradient and curvature."""
        gradient = nodes.weight[..., GRADIENT]
        curvature = nodes.weight[..., CURVATURE]
        step = jnp.where(gradient == 0, 0, -gradient / (curvature + self.l2))
        value = self.learning_rate * jnp.clip(step, -LONGEST_STEP, LONGEST_STEP)
        total = curvature[..., :1]
        share = curvature / jnp.where(total > 0, total, 1)
        return dataclasses.replace(nodes, weight=share[..., None], value=value.astype(share.dtype))


def boost(grow_many: GrowMany, derivatives: Derivatives, weight: Float[Array, " n"], rounds: Rounds) -> Grown:
    """The trees lead with `[rounds, outputs]`, and tell no row's leaf."""

    def one_round(scores: Scores, seed: Array) -> tuple[Scores, Grown]:
        chance = uniform(derived_seed(seed, 0), rounds.units)
        least = jnp.where(weight > 0, chance, 1).min()  # So that a round has at least one row.
        copies = ((chance < jnp.asarray(rounds.rows, jnp.float32)) | (chance == least)).astype(jnp.uint8)

        def sample(of_output: tuple[Array, Array]) -> Sample:
            return Sample(weight, copies, None, *of_output, l2=rounds.l2)

        grown = grow_many(sample, derivatives(scores), derived_seed(seed, 1 + jnp.arange(len(scores))))
        values = jnp.asarray(rounds.with_values(grown.nodes).value)
        steps = jnp.take_along_axis(values, grown.leaf, 1, mode="promise_in_bounds")
        return scores + steps, grown._replace(leaf=jnp.zeros(0, jnp.int32))

    scores = jnp.broadcast_to(rounds.start[:, None], (len(rounds.start), len(weight)))
    return jax.lax.scan(one_round, scores, rounds.seeds)[1]
