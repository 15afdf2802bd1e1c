"""The dual of the kernel support-vector machine, by working sets.

With h = K beta - b, it maximizes y.beta - beta'K beta / 2, where beta sums to 0 and each y_i beta_i lies
between 0 and cost_i. A round takes some hundreds of each lane's worst rows, improves them two at a time
(sequential minimal optimization), and updates all slopes from those rows of K.

This is the wide form. `native/decomposition.h` does the same on a CPU, lane by lane down the penalties.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.data import Matrix, backend
from jaxclass.core.rows import in_blocks
from jaxclass.core.views import Affine, as_array, as_view, is_sparse
from jaxclass.functional import kernels
from jaxclass.functional.kernels import Kernel
from jaxclass.native import library
from jaxclass.solvers.duality import is_closed, reported
from jaxclass.solvers.lanes import as_lane

_WORKING_SET = 512  # Rows. Their block of the Gram matrix is 1 MB, and stays in cache.
_LARGEST_WORKING_SET = 4096  # On an accelerator. Its block is 64 MB a lane.
_WORKING_SHARE = 8  # There, one row in so many is in the set, so more rows take no more rounds.
_TRIPS_A_SET = 16  # For as many steps as it has rows. An accelerator waits for the host at each trip.
_NOISE_SPAN = 3  # Standard deviations.
_GIVEN, _DISTANCES, _PRODUCTS = range(3)  # What the CPU kernel makes its Gram matrix of.


class Options(NamedTuple):
    kernel: Kernel
    gram_bytes: int


class Dual(NamedTuple):
    y: Float[Array, " n"]
    weight: Float[Array, " n"]  # Sums to 1.
    l2: Float[Array, ""]
    tolerance: Float[Array, ""]  # On the duality gap, relative to the objective.
    max_iterations: Int[Array, ""]

    @property
    def cost(self) -> Float[Array, "*lanes n"]:
        return self.weight / self.l2[..., None]


class Expansion(NamedTuple):
    beta: Float[Array, " n"]
    b: Float[Array, ""]
    objective: Float[Array, ""]  # |w|^2 / 2 + sum_i cost_i hinge_i.
    gap: Float[Array, ""]
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]


def maximize_dual(kernel: Kernel, gram_bytes: int, X: Affine, settings: Any, problem: Dual) -> Expansion:
    """Solve one lane, by the form that suits the device."""
    if computes_its_own_pairs(kernel, X):
        return _from_rows(kernel, gram_bytes, X, settings, problem)
    options = Options(kernel, gram_bytes)
    return as_lane(_over_one_gram_matrix, options, (X, settings), problem, _at_zero(len(X), X.dtype))


def computes_its_own_pairs(kernel: Kernel, X: Matrix) -> bool:
    """Whether the CPU kernel needs no Gram matrix from JAX."""
    return kernel.is_built_in and not is_sparse(X) and library.in_use()


def _at_zero(n: int, dtype: Any) -> Expansion:
    zero = jnp.zeros((), dtype)
    return Expansion(jnp.zeros(n, dtype), zero, zero, zero, jnp.zeros((), jnp.int32), jnp.zeros((), bool))


def _from_rows(kernel: Kernel, gram_bytes: int, X: Affine, settings: Any, problem: Dual) -> Expansion:
    formula = kernel.with_defaults(settings)
    if kernel.function is kernels.rbf:  # A shift changes no distance, so folds that only centre share them.
        return _in_the_kernel((X - X.shift), _DISTANCES, formula, gram_bytes, problem)
    return _in_the_kernel(X, _PRODUCTS, formula, gram_bytes, problem)


def _in_the_kernel(
    X: Affine, pairing: int, formula: dict[str, Any], cache_bytes: int, problem: Dual
) -> Expansion:
    real = X.dtype
    arguments = [
        X.base,
        *(jnp.asarray(part, real) for part in (X.scale, X.shift)),
        np.int32(pairing),
        jnp.asarray(formula.get("gamma", 1), real),
        jnp.asarray(formula.get("constant", 0), real),
        np.int32(formula.get("degree", 1)),
        np.int32(min(cache_bytes // 1024, np.iinfo(np.int32).max)),
        *problem,
    ]
    results = jax.eval_shape(functools.partial(_at_zero, len(X), real))
    return library.call("jaxclass_kernel_svm", real, arguments, results)


class _Gram:
    """K, kept whole or computed a working set at a time."""

    def __init__(self, options: Options, X: Matrix, settings: Any) -> None:
        self.X = X
        self.n = len(X)
        self.kernel: Any = functools.partial(options.kernel.finite, settings=settings)
        fits = self.n**2 * X.dtype.itemsize <= options.gram_bytes
        self.whole = in_blocks(self._rows, self.n, _WORKING_SET)[: self.n] if fits else None
        self.working_rows = _WORKING_SET
        if fits and backend() != "cpu":
            self.working_rows = int(np.clip(self.n // _WORKING_SHARE, _WORKING_SET, _LARGEST_WORKING_SET))
        self.kept_rows = self.working_rows // 2  # From the round before.

    def _rows(self, rows: Array) -> Array:
        return self.kernel(as_array(self.X[rows]), self.X)

    def among(self, rows: Int[Array, "lanes q"]) -> Float[Array, "lanes q q"]:
        if self.whole is not None:
            return self.whole[rows[:, :, None], rows[:, None, :]]
        return jax.lax.map(lambda rows: self.kernel(*[as_array(self.X[rows])] * 2), rows)

    def times(self, rows: Int[Array, "lanes q"], change: Float[Array, "lanes q"]) -> Float[Array, "lanes n"]:
        if self.whole is None:
            return jax.lax.map(lambda lane: lane[1] @ self._rows(lane[0]), (rows, change))
        spread = jnp.zeros((len(rows), self.n), change.dtype)
        return spread.at[jnp.arange(len(rows))[:, None], rows].add(change) @ self.whole


class _Lanes(NamedTuple):
    result: Expansion
    slope: Float[Array, "lanes n"]  # y - K beta.
    stretch: Float[Array, " lanes"]
    largest: Float[Array, " lanes"]  # The largest entry of K that has gone into `slope`,
    travelled: Float[Array, " lanes"]  # and the summed squares of the changes of beta that it multiplied.
    recent: Int[Array, "lanes kept"]  # Rows that stay in the working set, which keeps it from zigzagging.
    active: Bool[Array, " lanes"]


def _over_one_gram_matrix(
    options: Options, shared: tuple[Any, Any], problem: Dual, start: Expansion
) -> Expansion:
    """Solve every lane over one X and one setting of the kernel, from 0."""
    gram = _Gram(options, *shared)
    if library.in_use() and gram.whole is not None:
        return jax.vmap(functools.partial(_in_the_kernel, as_view(gram.whole), _GIVEN, {}, 0))(problem)
    contested = jnp.any(problem.y * problem.cost > 0, -1) & jnp.any(problem.y * problem.cost < 0, -1)
    nothing = jnp.full((len(contested), gram.kept_rows), gram.n, jnp.int32)
    zero = jnp.zeros_like(start.b)
    state = _Lanes(start._replace(converged=~contested), problem.y, zero + 1, zero, zero, nothing, contested)
    one_round = functools.partial(_improve, gram, problem)
    end = jax.lax.while_loop(
        lambda state: library.unless_interrupted(state.active.any(), gram.X), one_round, state
    )
    return end.result._replace(beta=end.result.beta * end.stretch[:, None])


def _improve(gram: _Gram, problem: Dual, state: _Lanes) -> _Lanes:
    beta = state.result.beta
    lane = jnp.arange(len(state.active))[:, None]
    low = jnp.minimum(problem.y * problem.cost, 0)
    high = jnp.maximum(problem.y * problem.cost, 0)
    rows, usable = _working_set(gram, state.slope, beta < high, beta > low, state.recent)
    usable &= state.active[:, None]
    old = beta[lane, rows]
    bounds = jnp.where(usable, low[lane, rows], old), jnp.where(usable, high[lane, rows], old)
    block = gram.among(rows)
    new = _pairwise(block, state.slope[lane, rows], old, *bounds)
    beta = beta.at[lane, jnp.where(usable, rows, gram.n)].set(new, mode="drop")
    slope = state.slope - gram.times(rows, new - old)

    # Each product with K has a rounding error of its own, and such errors add up as a random walk does.
    own = jnp.where(new != old, jnp.abs(jnp.diagonal(block, axis1=1, axis2=2)), 0)
    largest = jnp.maximum(state.largest, own.max(-1))
    travelled = state.travelled + jnp.sum((new - old) ** 2, -1)
    length = jnp.linalg.norm(beta, axis=-1)
    noise = jnp.finfo(beta.dtype).eps * largest * jnp.sqrt(travelled + length**2)

    # At the optimum, no row that may rise has a steeper slope than one that may fall, and -b lies between.
    top = jnp.max(jnp.where(beta < high, slope, -jnp.inf), -1)
    bottom = jnp.min(jnp.where(beta > low, slope, jnp.inf), -1)
    live = problem.cost > 0
    h = jnp.where(live, problem.y - slope, 0)
    square = jnp.sum(beta * h, -1)
    # With large costs, the hinge of rows just short of the margin is most of the gap. A stretch clears it.
    short = jnp.clip((top - bottom) / 2, 0, 0.1) + 10 * jnp.finfo(beta.dtype).eps + _NOISE_SPAN * noise
    stretch = 1 + jnp.stack([jnp.zeros_like(short), short])
    miss = 1 - stretch[..., None] * problem.y * (h + (top + bottom)[:, None] / 2)
    primal = stretch**2 * square / 2 + jnp.sum(problem.cost * jax.nn.relu(miss), -1)
    # Noise adds to the hinge only near its corner. Elsewhere it averages out.
    nearness = jax.nn.relu(1 - jnp.abs(miss) / (_NOISE_SPAN * noise[:, None] + 1e-30))
    blur = jnp.sum(problem.cost * nearness, -1) * noise / 2
    stretched = primal[1] + blur[1] < primal[0] + blur[0]
    objective, stretch, blur = (jnp.where(stretched, pair[1], pair[0]) for pair in (primal, stretch, blur))
    seen = 1 - (jnp.sum(problem.y * beta, -1) - square / 2) / objective
    gap = jnp.where(reported(seen) < 0, seen, reported(seen) + (blur + noise * length) / objective)
    converged = is_closed(gap, problem.tolerance)
    iterations = state.result.iterations + 1
    # Once what is left is a tenth of the tolerance or of the noise, more steps cannot close the gap.
    only_noise = ~(seen > problem.tolerance / 10) | (top - bottom <= noise / 10)
    going = ~converged & ~only_noise & (iterations < problem.max_iterations) & jnp.any(new != old, -1)
    result = Expansion(beta, -stretch * (top + bottom) / 2, objective, gap, iterations, converged)
    recent = state.recent
    if gram.n > gram.working_rows:
        free = usable & (new > bounds[0]) & (new < bounds[1])
        merit = jnp.where(usable, jnp.abs(new - old) * jnp.where(free, 1, 1e-6), -1)
        recent = jnp.where(usable, rows, gram.n)[lane, jax.lax.top_k(merit, gram.kept_rows)[1]]
        recent = recent.astype(jnp.int32)
    after = _Lanes(result, slope, stretch, largest, travelled, recent, going)
    return jax.tree.map(lambda new, old: jnp.where(state.active, new.T, old.T).T, after, state)


def _working_set(
    gram: _Gram, slope: Array, may_rise: Array, may_fall: Array, recent: Array
) -> tuple[Array, Array]:
    """`recent`, the steepest rows that may rise and the least steep that may fall; and which are real."""
    lanes, n = slope.shape
    fresh = (gram.working_rows - gram.kept_rows) // 2
    if n <= gram.working_rows:
        return jnp.broadcast_to(jnp.arange(n), slope.shape), may_rise | may_fall
    parts = [recent]
    taken = jnp.zeros_like(may_rise)
    for allowed, sign in ((may_rise, 1), (may_fall, -1)):
        taken = taken.at[jnp.arange(lanes)[:, None], parts[-1]].set(True, mode="drop")
        urge, rows = jax.lax.top_k(jnp.where(allowed & ~taken, sign * slope, -jnp.inf), fresh)
        parts.append(jnp.where(urge > -jnp.inf, rows, n))
    rows = jnp.sort(jnp.concatenate(parts, -1), -1)  # So that K is read in order.
    return jnp.minimum(rows, n - 1), rows < n


class _Pairs(NamedTuple):
    beta: Array
    slope: Array
    enough: Array  # The violation at which a lane stops.
    moved: Array
    steps: Array


def _pairwise(K: Float[Array, "lanes q q"], slope: Array, beta: Array, low: Array, high: Array) -> Array:
    """Move weight to the steepest row from the partner that gains most, until the violation is a tenth."""
    lane = jnp.arange(len(K))
    place = jnp.arange(K.shape[1])
    own = jnp.diagonal(K, axis1=1, axis2=2)
    eps = jnp.finfo(K.dtype).eps

    def step(state: _Pairs) -> _Pairs:
        beta, slope, enough, _, count = state
        rising = jnp.where(beta < high, slope, -jnp.inf)
        i = rising.argmax(-1)
        lead = jnp.where(beta > low, jnp.maximum(rising[lane, i][:, None] - slope, 0), 0)
        curvature = jnp.maximum(own[lane, i][:, None] + own - 2 * K[lane, i], eps * jnp.abs(own) + 1e-30)
        j = (lead**2 / curvature).argmax(-1)
        violation = lead.max(-1)
        enough = jnp.where(count == 0, jnp.maximum(violation / 10, 2 * eps), enough)
        room = (high - beta)[lane, i]
        stock = (beta - low)[lane, j]
        amount = jnp.minimum((lead / curvature)[lane, j], jnp.minimum(room, stock))
        amount = jnp.where(violation > enough, amount, 0)
        moved = (amount > 0)[:, None]
        raised = jnp.where((amount == room)[:, None], high, beta + amount[:, None])
        lowered = jnp.where((amount == stock)[:, None], low, beta - amount[:, None])
        beta = jnp.where(moved & (place == j[:, None]), lowered, beta)
        beta = jnp.where(moved & (place == i[:, None]), raised, beta)
        slope = slope - amount[:, None] * (K[lane, i] - K[lane, j])
        return _Pairs(beta, slope, enough, moved.any(), count + 1)

    start = _Pairs(beta, slope, jnp.zeros(len(K), K.dtype), jnp.array(True), jnp.int32(0))

    size = max(len(place), _WORKING_SET)

    def steps(state: _Pairs) -> _Pairs:
        return jax.lax.fori_loop(0, size // _TRIPS_A_SET, lambda _, state: step(state), state)

    return jax.lax.while_loop(lambda state: state.moved & (state.steps < 4 * size), steps, start).beta
