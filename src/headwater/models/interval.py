"""A 90% interval that corrects itself: it widens when readings fall outside too often, and narrows when too seldom."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot

INTERVAL = np.dtype([("count", "f8"), ("scale", "f8"), ("below", "f8"), ("above", "f8")])
"""`scale` is the usual size of an error. The bounds lie exp(below) and exp(above) times `_NORMAL` scales away."""

_TAIL = 0.05
_NORMAL = 2.06  # mean absolute errors to the 95th percentile of a normal distribution
_SCALE_RATE = 0.008
_HASTE = 4  # early errors fade with this power of the count
_BOUND_RATE = 0.01  # misses come in runs and are learned late, so a faster rate overshoots
_LARGEST_SIZE, _TRUSTED = 20.0, 8  # after this many errors, none counts for more than so many scales
_WIDEST = 3.0  # as a logarithm, like `below` and `above`
_NARROWEST = -1.5


@hot
def reach_below(interval: Record) -> float:
    return interval.scale * _NORMAL * np.exp(interval.below)


@hot
def reach_above(interval: Record) -> float:
    return interval.scale * _NORMAL * np.exp(interval.above)


@hot
def haste(count: float) -> float:
    """The rate for a young mean of errors. The first ones, from when little was known, soon fade from it."""
    return _HASTE / (_HASTE - 1 + count)


@hot
def observe(interval: Record, size: float, under: bool, over: bool) -> None:
    """Learn an error's size, and whether the reading fell under or over the interval given for it."""
    interval.count += 1
    if interval.count > _TRUSTED and interval.scale > 0:
        size = min(size, _LARGEST_SIZE * interval.scale)
    interval.scale += max(haste(interval.count), _SCALE_RATE) * (size - interval.scale)
    interval.below = min(max(interval.below + _BOUND_RATE * (under - _TAIL), _NARROWEST), _WIDEST)
    interval.above = min(max(interval.above + _BOUND_RATE * (over - _TAIL), _NARROWEST), _WIDEST)
