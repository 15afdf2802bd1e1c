"""Cross-validate a made-up matrix of the full RCV1's size: `python -m benchmarks.full_size`.

Its 800,000 rows are drawn with replacement from the RCV1 sample, so the errors mean nothing: the same
story is on both sides of every fold. It measures time and memory only.
"""

import time
import warnings

import numpy as np

import jaxclass as jc
from benchmarks.ours import peak_bytes, size_in_bytes


def main() -> None:
    sample, labels, _, _ = jc.datasets.load("rcv1")
    sample = sample.astype(np.float32)
    sample.indices, sample.indptr = sample.indices.astype(np.int32), sample.indptr.astype(np.int32)
    rows = np.random.default_rng(0).integers(0, len(labels), 800_000)
    X, y = sample[rows], labels[rows]
    begun = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=jc.FitWarning):
        cv = jc.cross_validate(jc.grid(jc.logistic, l2=np.logspace(-2, -7, 10)), X, y)
    print(f"Resampled RCV1 of shape {X.shape}: {X.nnz:,} non-zeros, {size_in_bytes(X) / 1e9:.2f} GB")
    print(
        f"{cv.converged.sum()} of {cv.converged.size} fits converged in {time.perf_counter() - begun:.0f} s"
    )
    peak, bound = peak_bytes(), 4 * size_in_bytes(X) + 10**9
    print(f"Peak memory {peak / 1e9:.2f} GB; the bound is {bound / 1e9:.2f} GB")
    if peak > bound or not cv.converged.all():
        raise SystemExit(1)


if __name__ == "__main__":
    main()
