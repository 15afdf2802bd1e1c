"""Rows, labels and weights, as one pytree, and the precision and device in which they are held."""

import contextlib
import dataclasses
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

Matrix: TypeAlias = Any  # X as a model gets it: an array, a lazy view of one, or rows that stay on disk.
T = TypeVar("T")

_MOST_BLOCKS = 16
_HUGE_SCORE = 1e3  # Past it, float32 moves a posterior by more than 1e-4.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ClassWeights:
    """The part of the training weights that is due to `class_weight`.

    Attributes:
        label: Each row's class when it was weighed, as a wrapper may give the rows other labels.
        factors: What each class's weights were multiplied by.
        balanced: Every fold works the factors out from its own rows.
    """

    label: Int[Array, " n"]
    factors: Float[Array, " classes"]
    balanced: bool | Bool[Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Timeline:
    """The order of the rows in time.

    Attributes:
        rank: Each row's place among the distinct times.
        gap: How many of those a fold leaves unused before the rows that it holds out.
    """

    rank: Int[Array, " n"]
    gap: int = dataclasses.field(default=0, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Data:
    """What `fit` receives. Make one with `jaxclass.data`.

    Attributes:
        X: Features: an array, or a lazy view of one.
        y: Class numbers, from 0 to `n_classes - 1`; or a 0/1 matrix `[n, targets]`, of two classes each.
        weight: Training weights: the user's row weights times any class weights. A row of weight 0 does not
            exist, so a fold is only a vector of weights.
        group: Group numbers, or None.
        n_classes: Static, so it may set shapes.
        provisional: The caller will repeat a fit that reports `imprecise`, so the fit need not compile its
            own fallback solver.
        class_weights: What `class_weight` put into `weight`, or None.
        time: The order that inner folds follow, as the `time` of Folds gives it, or None.
    """

    X: Matrix
    y: Int[Array, "n *targets"]
    weight: Float[Array, " n"]
    group: Int[Array, " n"] | None = None
    n_classes: int = dataclasses.field(default=2, metadata={"static": True})
    provisional: bool = dataclasses.field(default=False, metadata={"static": True})
    class_weights: ClassWeights | None = None
    time: Timeline | None = None

    @property
    def user_weight(self) -> Float[Array, " n"]:
        """`weight` without the class weights. Held-out rows are scored, and posteriors calibrated, by it."""
        if self.class_weights is None:
            return self.weight
        return self.weight / self.class_weights.factors[self.class_weights.label]

    @property
    def score_shape(self) -> tuple[int, ...]:
        return *self.y.shape[1:], self.n_classes

    def replace(self, **changes: Any) -> "Data":
        """A copy with some fields changed; the arrays are shared."""
        return dataclasses.replace(self, **changes)

    def class_totals(self) -> Float[Array, "*targets classes"]:
        """The summed weight of each class."""
        return _totals(self.y, self.weight, self.n_classes)

    def restricted_to(self, rows: Bool[Array, " n"]) -> "Data":
        """The data of a fold that trains on these rows. Balanced classes keep their shares of the weight."""
        weight = self.weight * rows
        classes = self.class_weights
        if classes is None or classes.balanced is False:
            return self.replace(weight=weight)
        before = _totals(classes.label, self.weight, len(classes.factors))
        after = _totals(classes.label, weight, len(classes.factors))
        change = jnp.where(classes.balanced, _ratio(before, after), 1)
        return self.replace(
            weight=weight * change[classes.label],
            class_weights=dataclasses.replace(classes, factors=classes.factors * change),
        )


def _totals(y: Int[Array, "n *targets"], weight: Float[Array, " n"], n_classes: int) -> Array:
    member = y.T[..., None, :] == jnp.arange(n_classes)[:, None]
    return jnp.where(member, weight, 0).sum(-1)


def _ratio(wanted: Array, totals: Float[Array, " classes"]) -> Float[Array, " classes"]:
    """The factors that bring these totals to the wanted ones; 1 for a class with no rows."""
    return jnp.where(totals > 0, wanted, 1) / jnp.where(totals > 0, totals, 1)


def require_one_label(data: Data, name: str) -> None:
    if data.y.ndim != 1:
        raise ValueError(
            f"{name} takes one label a row; for a matrix of labels, wrap it in jc.each_target(...)"
        )


def signs(data: Data) -> Array:
    """Two classes as the y of the formulas: -1 and +1."""
    return jnp.where(data.y == 1, 1.0, -1.0)


def against_the_rest(data: Data, positive: Int[Array, "*classes"]) -> Data:
    """Two classes: that one, and all others. Several give a matrix of labels."""
    y = jnp.expand_dims(data.y, range(1, 1 + jnp.ndim(positive))) == positive
    return data.replace(y=y.astype(data.y.dtype), n_classes=2)


def count_of_outputs(n_classes: int) -> int:
    """How many predictions h a row needs: two classes share one."""
    return 1 if n_classes == 2 else n_classes


def positive_classes(data: Data) -> Int[Array, " outputs"]:
    """Those that are set against the rest: every class, or the second of two."""
    return jnp.arange(1 if data.n_classes == 2 else 0, data.n_classes)


def weigh_classes(data: Data, factors: Float[Array, " classes"] | None, balanced: bool) -> Data:
    """Multiply each row's weight by its class's factor; `balanced` gives every class the same total."""
    if balanced:
        totals = data.class_totals()
        factors = _ratio(totals.sum() / data.n_classes, totals)
    if factors is None:
        return data
    classes = ClassWeights(data.y, jnp.asarray(factors), balanced)
    return data.replace(weight=data.weight * classes.factors[data.y], class_weights=classes)


def backend() -> str:
    """The kind of device, such as "cpu" or "gpu", that a program would run on if it were traced now."""
    device = jax.config.values["jax_default_device"]
    if device is None:
        return jax.default_backend()
    return device if isinstance(device, str) else device.platform


def rows_at_a_time(on_a_cpu: int, n: int) -> int:
    """A CPU wants blocks that fit its caches. An accelerator pays for each trip of a loop, so it gets few."""
    return on_a_cpu if backend() == "cpu" else max(on_a_cpu, -(-n // _MOST_BLOCKS))


def default_device() -> Any:
    device = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=device)[0] if isinstance(device, str | None) else device


def float_dtype() -> np.dtype:
    """float32, or float64 where that is enabled in JAX."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def float64_if(needed: bool) -> contextlib.AbstractContextManager[object]:
    """Enable float64 in this thread; or else leave the user's setting as it is."""
    return jax.enable_x64(True) if needed else contextlib.nullcontext()


def holds_float64(params: object) -> bool:
    """Whether these parameters were fitted in float64, and so are to be applied in it."""
    return any(getattr(leaf, "dtype", None) == np.float64 for leaf in jax.tree.leaves(params))


def cast(tree: T, dtype: DTypeLike) -> T:
    """The same pytree, with its floats in another precision."""
    return jax.tree.map(
        lambda leaf: leaf.astype(dtype) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf, tree
    )


def narrowed_scores(scores: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Float64 scores in `dtype`. A row of huge ones is shifted first, so that it keeps its posteriors."""
    if scores.dtype == dtype or scores.shape[-1] == 2:  # Two classes have the scores (0, h).
        return scores.astype(dtype, copy=False)
    top = scores.max(-1, keepdims=True)
    return (scores - np.where(np.isfinite(top) & (np.abs(top) > _HUGE_SCORE), top, 0)).astype(dtype)
