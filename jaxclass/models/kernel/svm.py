"""The support-vector machine in the feature space of a kernel."""

import dataclasses
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxclass.core.checks import number, require_count
from jaxclass.core.data import Data, Matrix, against_the_rest, positive_classes, require_one_label, signs
from jaxclass.core.fitting import ABSENT_LOG_ODDS, map_labels
from jaxclass.core.joined import Compressed
from jaxclass.core.model import Info, Tiling, Traits, model, path, static
from jaxclass.core.packing import pack, unpack
from jaxclass.core.params import with_length
from jaxclass.core.rows import in_blocks
from jaxclass.core.views import Affine, as_array, as_view, multiply
from jaxclass.functional import predictions
from jaxclass.functional.kernels import Kernel, resolve
from jaxclass.models.linear.hyperplanes import PROVEN_TOLERANCE
from jaxclass.solvers.decomposition import Dual, Expansion, computes_its_own_pairs, maximize_dual
from jaxclass.solvers.lanes import without_derivative
from jaxclass.solvers.problem import stopped_early

_LANES = 64  # They read the same rows of one Gram matrix.
_LANES_ON_A_CPU = 256  # Every gamma reads the same distances.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SupportRows:
    """h(x) = sum_i coefficients_i k(rows_i, x) - b.

    A pure `fit` returns every training row, most with the coefficient 0. The Classifier keeps only the
    others, and `support` has their numbers.
    """

    rows: Affine
    coefficients: Float[Array, "rows *classes"]
    b: Float[Array, "*classes"]
    support: Int[Array, " rows"]
    gamma: Float[Array, ""]
    present: Bool[Array, " classes"]

    def with_rows(self, count: int) -> "SupportRows":
        axis = self.support.ndim - 1
        return dataclasses.replace(
            self,
            rows=dataclasses.replace(self.rows, base=with_length(self.rows.base, count, axis)),
            coefficients=with_length(self.coefficients, count, axis),
            support=with_length(self.support, count),
        )

    def compact(self) -> "SupportRows":
        """Only the rows that some class or target needs."""
        axis = self.support.ndim - 1  # Axes of targets may come first.
        needed = np.moveaxis(np.asarray(self.coefficients) != 0, axis, 0)
        keep = np.flatnonzero(needed.reshape(len(needed), -1).any(1))
        keep = keep if len(keep) else np.zeros(1, int)

        def kept(array: Any) -> Array:
            return jax.device_put(np.asarray(array).take(keep, axis))

        base = self.rows.base
        if not isinstance(base, Compressed):
            base = kept(base)
        elif axis == 0:
            base = pack(unpack(base)[keep], base.dtype, for_training=True)
        else:
            targets = self.support.shape[:-1]
            each = (jax.tree.map(operator.itemgetter(target), base) for target in np.ndindex(targets))
            rows = np.stack([unpack(one)[keep].toarray() for one in each])
            base = jax.device_put(rows.reshape(*targets, *rows.shape[1:]))
        rows = dataclasses.replace(self.rows, base=base)
        return dataclasses.replace(
            self, rows=rows, coefficients=kept(self.coefficients), support=kept(self.support)
        )


@model
class KernelSvm:
    kernel: Kernel = static()
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    l2: ArrayLike = path(1e-4)
    gamma: ArrayLike | None = None
    tolerance: ArrayLike = PROVEN_TOLERANCE
    max_iterations: ArrayLike = 2000
    gram_bytes: int = static(2**30)

    def _tiling(self, data: Data) -> Tiling:
        size = len(data.y) ** 2 * data.weight.dtype.itemsize
        if computes_its_own_pairs(self.kernel, data.X):
            return Tiling(_LANES_ON_A_CPU, shared_bytes=min(size, self.gram_bytes), walks_paths=True)
        return Tiling(_LANES, shared_bytes=size if size <= self.gram_bytes else 0)

    def traits(self) -> Traits:
        return Traits(has_margins=True, padded_rows=True, tiling=self._tiling)

    def fit(self, data: Data, key: Array) -> tuple[SupportRows, Info]:
        require_one_label(data, "kernel_svm")
        X = as_view(data.X)
        gamma = self.kernel.gamma(self.gamma, X, data.weight)
        share = (data.weight / data.weight.sum()).astype(X.dtype)
        inputs = (
            self.kernel.about(X, X),
            self.kernel.settings(self.settings, gamma),
            share,
            jnp.asarray(self.l2, X.dtype),
        )
        rows, settings, share, l2 = without_derivative("a kernel SVM", inputs)
        max_iterations = jnp.asarray(self.max_iterations, jnp.int32)

        def separate(two_classes: Data) -> Expansion:
            problem = Dual(
                y=signs(two_classes).astype(X.dtype),
                weight=share,
                l2=l2,
                tolerance=jnp.asarray(self.tolerance, X.dtype),
                max_iterations=max_iterations,
            )
            return maximize_dual(self.kernel, self.gram_bytes, rows, settings, problem)

        found = map_labels(separate, against_the_rest(data, positive_classes(data)))
        beta = found.beta.T
        b = found.b
        present = data.class_totals() > 0
        if data.n_classes == 2:
            lone_class = jnp.where(present[1], 1, -1) * ABSENT_LOG_ODDS
            beta = beta[:, 0]
            b = jnp.where(present.all(), b[0], lone_class)
        failed = ~(jnp.isfinite(found.objective) & (self.l2 > 0) & (gamma >= 0) & present.any())  # pyright: ignore[reportOperatorIssue]
        proven = found.converged & ~failed & ~self.kernel.is_imprecise(rows, data.weight, gamma)
        info = Info(
            converged=proven.all(),
            imprecise=jnp.any(~proven & ~stopped_early(found.iterations, max_iterations)),
            failed=failed.any(),
            iterations=found.iterations.max(),
            objective=found.objective.sum() * self.l2,
            gap=found.gap.max(),
        )
        return SupportRows(X, beta, b, jnp.arange(len(X)), gamma, present), info

    def apply(self, params: SupportRows, X: Matrix) -> Float[Array, "n classes"]:
        X, rows = (self.kernel.about(as_view(part), params.rows) for part in (X, params.rows))
        settings = self.kernel.settings(self.settings, params.gamma)

        def block(numbers: Array) -> Array:
            return multiply(self.kernel.finite(as_array(X[numbers]), rows, settings), params.coefficients)

        h = in_blocks(block, len(X), 256)[: len(X)] - params.b
        return predictions.class_scores(h) if h.ndim == 1 else predictions.floor_absent(h, params.present)


def kernel_svm(
    l2: ArrayLike = 1e-4,
    gamma: ArrayLike | None = None,
    kernel: Any = "rbf",
    *,
    tolerance: ArrayLike = PROVEN_TOLERANCE,
    max_iterations: ArrayLike = 2000,
    gram_bytes: int = 2**30,
    **settings: Any,
) -> KernelSvm:
    """`svm` on the features of a kernel. More classes go one against the rest.

    Args:
        l2: The penalty, above 0; LIBSVM's C is 1 / (l2 * n).
        gamma: The kernel's scale. By default, 1 over the summed variance of the training rows' features.
        kernel: "rbf", "polynomial", "linear", or a positive semi-definite JAX function, either of two rows
            or of two matrices of rows. It gets `gamma` if it has an argument of that name.
        tolerance: The duality gap to stop at, as a share of the objective.
        max_iterations: Working sets to try before stopping, flagged as not converged.
        gram_bytes: The most of a Gram matrix to keep. Other rows are computed each time that they are needed.
        settings: For the kernel, such as the polynomial's `degree` and `constant`.

    >>> import jaxclass as jc
    >>> xor = jc.fit(jc.kernel_svm(l2=0.01), [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    >>> xor.predict([[0.1, 0.9], [0.9, 0.9]]).tolist()
    [1, 0]
    """
    require_count("gram_bytes", gram_bytes, 0)
    return KernelSvm(
        *resolve(kernel, gamma, settings),
        number("l2", l2, positive=True),
        number("gamma", gamma, positive=True, optional=True),
        number("tolerance", tolerance),
        number("max_iterations", max_iterations, whole=True),
        gram_bytes,
    )
