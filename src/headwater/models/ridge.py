"""Weighted least squares with forgetting, pulled towards prior weights.

A regression of n features lives in one matrix of n + 2 rows: the features' weighted products with each other (the
lower triangle), their products with the target, and the current weights.
"""

import numpy as np

from headwater.core.batch import Floats
from headwater.core.kernel import at, hot

WEIGHT, PRECISION = range(2)
"""The rows of priors: each feature's weight before anything is learned, and the inverse variance of that belief."""

EXTRA_ROWS = 2

_JITTER = 1e-8  # of a feature's sum of squares: keeps features that are alike from cancelling to rounding noise
_TINY = 1e-200  # keeps a feature that was always zero from dividing by it


@hot
def predict(sums: Floats, features: Floats) -> float:
    weights, total = sums[-1], 0.0
    for i in range(len(weights)):
        total += weights[i] * features[i]
    return total


@hot
def add(sums: Floats, features: Floats, target: float, weight: float) -> None:
    n = sums.shape[1]
    for i in range(n):
        weighted = weight * features[i]
        for j in range(i + 1):
            sums[i, j] += weighted * features[j]
        sums[n, i] += weighted * target


@hot
def forget(sums: Floats, kept: float) -> None:
    n = sums.shape[1]
    for i in range(n + 1):
        for j in range(n):
            sums[i, j] *= kept


@hot
def solve(sums: Floats, priors: Floats, scratch: Floats) -> None:
    """Update the weights, by elimination in a scratch matrix of at least n rows and n + 1 columns."""
    n = sums.shape[1]
    for i in range(n):
        pull = priors[PRECISION, i] + _JITTER * sums[i, i] + _TINY
        for j in range(i):
            scratch[j, i] = sums[i, j]
        scratch[i, i], scratch[i, n] = sums[i, i] + pull, sums[n, i] + pull * priors[WEIGHT, i]
    for k in range(n):
        for i in range(k + 1, n):
            factor = scratch[k, i] / scratch[k, k]
            for j in range(at(i), at(n + 1)):
                scratch[i, j] -= factor * scratch[k, j]
    for i in range(n - 1, -1, -1):
        total = scratch[i, n]
        for j in range(i + 1, n):
            total -= scratch[i, j] * sums[n + 1, j]
        weight = total / scratch[i, i]
        sums[n + 1, i] = weight if np.isfinite(weight) else priors[WEIGHT, i]
