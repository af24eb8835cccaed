"""How much each feature says about a target, whatever model is to use it.

A feature explains the target by a line in each of some bins of its values. The best takes away what it explains, then
the best for what is left, and so on. So of several features that say the same, only one ranks high.
"""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints

_BINS = 6


class Ranking(NamedTuple):
    order: Ints
    """The features, best first."""
    alone: Floats
    """By feature, the share of the target's variance that it explains."""
    added: Floats
    """The same, beyond what the features before it explain."""


def rank(x: Floats, targets: Floats) -> Ranking:
    """`x` is indexed [row, feature] and may hold NaN. `targets` is indexed [output, row]."""
    (rows, width), missing = x.shape, np.isnan(x)
    ordered, present = np.sort(x, axis=0), (~missing).sum(axis=0)
    places = np.stack([np.searchsorted(ordered[:, i], x[:, i]) for i in range(width)], axis=1)
    bins = np.where(missing, _BINS, places * _BINS // np.maximum(present, 1)) + (_BINS + 1) * np.arange(width)

    def summed(values: Floats) -> Floats:
        return np.bincount(bins.ravel(), np.broadcast_to(values, x.shape).ravel(), (_BINS + 1) * width).astype(float)

    counts, values = summed(np.ones(1)), np.where(missing, 0, x - np.nan_to_num(ordered[0]))
    centred = values - (summed(values) / np.maximum(counts, 1))[bins]
    squares = summed(centred**2)
    squares[squares <= 1e-20 * summed(values**2)] = np.inf  # a bin of equal values has no slope
    freedom = ((counts > 0) * 1 + np.isfinite(squares)).reshape(width, -1).sum(axis=1) - 1

    def fitted(residual: Floats) -> Floats:
        means, slopes = summed(residual[:, None]) / np.maximum(counts, 1), summed(centred * residual[:, None]) / squares
        return means[bins] + slopes[bins] * centred

    residuals = targets - targets.mean(axis=1, keepdims=True)
    total, order, added, alone = (residuals**2).sum() or 1.0, list[int](), np.zeros(width), np.zeros(width)
    for turn in range(width):
        fits = np.array([fitted(residual) for residual in residuals])
        # Any feature explains some of the rest by chance.
        gains = np.maximum((fits**2).sum(axis=(0, 1)) - freedom * (residuals**2).sum() / rows, 0) / total
        alone = alone if turn else gains.copy()
        best = max(set(range(width)) - set(order), key=lambda i: (gains[i], alone[i], -i))
        order.append(best)
        added[best], residuals = gains[best], residuals - fits[:, :, best]
    return Ranking(np.array(order, np.int64), alone, added)
