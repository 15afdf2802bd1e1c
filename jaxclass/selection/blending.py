"""Greedy selection with replacement (Caruana, Niculescu-Mizil, Crew and Ksikes 2004), by log-loss."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from jaxclass.selection.choice import beats

STEPS = 25  # Each new member is one more refit.
_LEAST_LIKELIHOOD = 1e-30
_BLOCK_ENTRIES = 2**17  # At a time, so that they stay in the cache.


def log_posteriors(scores: Float[np.ndarray, "*rows classes"]) -> Float[np.ndarray, "*rows classes"]:
    below = scores - scores.max(-1, keepdims=True)
    return below - np.log(np.exp(below).sum(-1, keepdims=True))


def likelihoods(scores: Float[np.ndarray, "*rows classes"], y: np.ndarray) -> Float[np.ndarray, "*rows"]:
    """The posterior of each row's own class."""
    own = np.take_along_axis(log_posteriors(scores), y[..., None], -1)[..., 0]
    return np.maximum(np.exp(own), _LEAST_LIKELIHOOD).astype(np.float32)


def greedy_weights(
    likelihood: Float[np.ndarray, "candidates n *targets"], weight: Float[np.ndarray, " n"]
) -> Float[np.ndarray, " candidates"]:
    """Each step adds the candidate that most lowers the log-loss of the mean. The best mean is kept."""
    targets = likelihood[0, 0].size
    likelihood = likelihood.reshape(len(likelihood), -1)
    share = np.repeat(weight / weight.sum() / targets, targets).astype(np.float32)
    blocks = np.array_split(likelihood, min(likelihood.size // _BLOCK_ENTRIES + 1, len(likelihood)))
    total = np.zeros_like(share)
    counts = np.zeros(len(likelihood))
    best = counts
    lowest = np.inf
    for step in range(1, STEPS + 1):
        losses = -np.concatenate([np.log((total + block) / np.float32(step)) @ share for block in blocks])
        chosen = losses.argmin()
        total += likelihood[chosen]
        counts[chosen] += 1
        if beats(losses[chosen], lowest):
            best = counts / step
            lowest = losses[chosen]
    return best


def mixed(scores: Iterable[np.ndarray], weights: Iterable[float]) -> np.ndarray:
    """The logarithm of the weighted mean of their posteriors."""
    pairs = zip(scores, weights, strict=True)
    logs = np.stack([log_posteriors(each) + each.dtype.type(np.log(weight)) for each, weight in pairs])
    top = np.nan_to_num(logs.max(0))
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(logs - top).sum(0))
