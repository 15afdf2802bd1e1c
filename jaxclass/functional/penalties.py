"""Penalties on the weights, before they are multiplied by their strength."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxclass.core.user_code import split_keywords

__all__ = ["l1", "l2"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Penalty:
    """A penalty of your own for `linear`, as two JAX functions. w has the shape of `params.w`.

    Attributes:
        value: `value(w)` gives one finite number. A constraint goes in `prox` alone.
        prox: `prox(w, step)` gives the v that minimizes step * value(v) + |v - w|^2 / 2.

    >>> import jaxclass as jc
    >>> positive_lasso = jc.Penalty(jnp.sum, lambda w, step: jnp.maximum(w - step, 0))
    >>> model = jc.linear(penalty=positive_lasso, l1=0.1)
    >>> (jc.fit(model, [[-1.0, 1.0], [1.0, -1.0]], [0, 1]).params.w > 0).tolist()
    [True, False]
    """

    value: Callable[[Array], ArrayLike] = dataclasses.field(metadata={"static": True})
    prox: Callable[[Array, Array], ArrayLike] = dataclasses.field(metadata={"static": True})

    def check(self) -> None:
        """Refuse anything but functions of those arguments."""
        for name, arguments in (("value", ["w"]), ("prox", ["w", "step"])):
            function = getattr(self, name)
            if not callable(function):
                raise TypeError(
                    f"a Penalty's {name} must be a function of ({', '.join(arguments)}), but is {function!r}"
                )
            split_keywords(f"Penalty(value, prox), as its {name},", function, arguments, {})


def l2(w: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The Tikhonov penalty, |w|^2 / 2.

    >>> float(l2(jnp.array([3.0, -4.0])))
    12.5
    """
    return jnp.sum(jnp.square(w)) / 2


def l1(w: Float[ArrayLike, "..."]) -> Float[Array, ""]:
    """The lasso penalty, sum_j |w_j|. Its gradient at 0 is 0.

    >>> float(l1(jnp.array([3.0, -4.0])))
    7.0
    """
    return jnp.sum(jnp.sign(w) * w)
