"""A running idea of a series' usual range, which no single wild value can spoil."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot

FENCE = np.dtype(
    [
        ("count", "f8"),
        ("first", "f8"),
        ("center", "f8"),
        ("spread", "f8"),  # the mean distance from the center
        ("peak", "f8"),  # about the greatest distance of late
        ("refused", "i8"),  # values in a row
    ]
)

SEEDS = 2
"""The first values only help to tell whether the next is sane."""

_WILD = 6.0  # peaks
_PATIENCE = 2
_MEMORY = 5000.0  # values
_HUGE = 1e100  # beyond this, squares and their sums overflow


@hot
def admit(fence: Record, value: float) -> bool:
    """Whether a value may be learned. A wild one is refused, unless several come in a row."""
    if not abs(value) < _HUGE:
        return False
    if fence.count < SEEDS:
        fence.first, fence.center = fence.center, value
        fence.count += 1
        return False
    if fence.count == SEEDS and fence.refused == 0:
        low, high = min(fence.first, fence.center, value), max(fence.first, fence.center, value)
        fence.center = max(min(fence.first, fence.center), min(max(fence.first, fence.center), value))
        fence.spread = min(fence.center - low, high - fence.center)
        fence.peak = max(fence.spread, abs(fence.center) / _WILD)
    distance = abs(value - fence.center)
    if distance > _WILD * fence.peak and fence.refused < _PATIENCE:
        # Should such values keep coming now and then, they are real, and the fence gives way.
        fence.peak = 2 * fence.peak if fence.peak > 0 else distance / (2 * _WILD**2)
        fence.refused += 1
        return False
    fence.count, fence.refused = min(fence.count + 1, _MEMORY), 0
    fence.center += (value - fence.center) / fence.count
    fence.spread += (distance - fence.spread) / fence.count
    fence.peak = max(fence.peak * (1 - 1 / _MEMORY), distance)
    return True


@hot
def standardized(fence: Record, value: float) -> float:
    """The distance from the center in spreads; NaN if the value is missing or wild, or nothing is known yet."""
    if fence.count > SEEDS and fence.spread > 0 and abs(value - fence.center) <= 2 * _WILD * fence.peak:
        return (value - fence.center) / fence.spread
    return np.nan
