"""Dense and sparse columns side by side, as one matrix in which each part keeps its own form."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxclass.core.sparse import Sparse


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Joined:
    """The matrix `[numbers, *texts]`.

    Attributes:
        numbers: The dense columns, of which there may be none.
        texts: A Sparse for each column of text; or before they go to the device, a SciPy CSR matrix.
        standardized: The view that holds it gives each of the numbers a variance of 1.
    """

    numbers: Any
    texts: tuple[Any, ...]
    standardized: bool = dataclasses.field(default=False, metadata={"static": True})

    __array_ufunc__ = None
    ndim = 2

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.numbers, *self.texts

    @property
    def spans(self) -> list[slice]:
        """The columns of each part."""
        ends = itertools.accumulate((part.shape[1] for part in self.parts), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(ends)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.spans[-1].stop

    @property
    def dtype(self) -> np.dtype:
        return self.numbers.dtype

    def __getitem__(self, rows: Any) -> "Joined":
        return Joined(self.numbers[rows], tuple(text[rows] for text in self.texts))

    def map(self, function: Callable[[Array], Array]) -> "Joined":
        """As `Sparse.map`."""
        return Joined(function(self.numbers), tuple(text.map(function) for text in self.texts))

    def __matmul__(self, right: Any) -> Array:
        right = jnp.asarray(right, self.dtype)
        first, *others = (right[span] for span in self.spans)
        product = jnp.matmul(self.numbers, first, precision="highest")
        return sum((text @ own for text, own in zip(self.texts, others, strict=True)), product)

    def __rmatmul__(self, left: Any) -> Array:
        left = jnp.asarray(left, self.dtype)
        product = jnp.matmul(left, self.numbers, precision="highest")
        return jnp.concatenate([product, *(text.__rmatmul__(left) for text in self.texts)], axis=-1)

    def dense(self) -> Float[Array, "n d"]:
        return jnp.concatenate([self.numbers, *(text.dense() for text in self.texts)], axis=1)


Compressed = Sparse | Joined  # A matrix that is read through its products, as it has too many zeros to build.


def numbers_of(X: Any) -> Any:
    """The dense part of a Joined, or any other matrix whole."""
    return X.numbers if isinstance(X, Joined) else X
