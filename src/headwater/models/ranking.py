"""Quantiles of an array, without sorting it."""

from headwater.core.batch import Floats
from headwater.core.kernel import at, hot, inline


@hot
def quantile(values: Floats, share: float) -> float:
    """The value at or just below that share of the way. It reorders the values, of which none may be NaN."""
    return select(values, int(share * (len(values) - 1)))


@hot
def select(values: Floats, rank: int) -> float:
    """The value that sorting would put at `rank`, by Hoare's method."""
    low, high = 0, len(values)
    while True:
        first, middle, last = values[low], values[(low + high) >> 1], values[high - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))
        below = _gather(values, low, high, pivot, False)
        if rank < below:
            high = below
        else:
            low = _gather(values, below, high, pivot, True)
            if rank < low:
                return pivot


@inline
def _gather(values: Floats, low: int, high: int, pivot: float, or_equal: bool) -> int:
    """Move values below the pivot to the front, and say where they end. Swapping all spares an unpredictable branch."""
    for i in range(low, high):
        value = values[at(i)]
        values[at(i)], values[at(low)] = values[at(low)], value
        low += not value > pivot if or_equal else value < pivot
    return low
