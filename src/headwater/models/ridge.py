"""Weighted least squares with forgetting, pulled towards given weights while samples are few.

A regression of n features lives in one matrix of n + 2 rows: the features' weighted products with each other (the
lower triangle), their products with the target, and the current weights.
"""

import numpy as np

from headwater.core.batch import Floats
from headwater.core.kernel import hot


@hot
def predict(sums: Floats, features: Floats) -> float:
    n, total = sums.shape[1], 0.0
    for i in range(n):
        total += sums[n + 1, i] * features[i]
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
def solve(sums: Floats, samples: float, prior: Floats, strength: Floats, scratch: Floats) -> None:
    """Update the weights, by elimination. Each prior weight counts as `strength` of the `samples`.

    The pull is in proportion to a feature's own sum of squares, so the features' units do not matter.
    """
    n = sums.shape[1]
    for i in range(n):
        pull = sums[i, i] * (strength[i] / samples + 1e-9) if sums[i, i] > 1e-200 else 1.0
        for j in range(i):
            scratch[j, i] = sums[i, j]
        scratch[i, i], scratch[i, n] = sums[i, i] + pull, sums[n, i] + pull * prior[i]
    for k in range(n):
        for i in range(k + 1, n):
            factor = scratch[k, i] / scratch[k, k]
            for j in range(np.uint64(i), np.uint64(n + 1)):
                scratch[i, j] -= factor * scratch[k, j]
    for i in range(n - 1, -1, -1):
        total = scratch[i, n]
        for j in range(i + 1, n):
            total -= scratch[i, j] * sums[n + 1, j]
        weight = total / scratch[i, i]
        sums[n + 1, i] = weight if np.isfinite(weight) else prior[i]
