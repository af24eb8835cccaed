"""A running idea of a series' usual range, which a few wild values cannot spoil."""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot

SEEDS = 7
"""The first values only set the fence up. Three of them may be wild."""

FENCE = np.dtype(
    [
        ("count", "f8"),
        ("seeds", "f8", (SEEDS,)),  # in rising order
        ("center", "f8"),
        ("spread", "f8"),  # the mean distance from the center
        ("peak", "f8"),  # about the greatest distance of late
        ("refused", "i8"),  # values in a row
    ]
)

_WILD = 6.0  # peaks
_YOUTH = 24.0  # values: with this many, the fence is twice as wide as it will be
_PLAUSIBLE = 25.0  # peaks
_FARTHEST = 5.0  # spreads
_PATIENCE = 3  # wild values in a row
_MEMORY, _PEAK_MEMORY = 5000.0, 1000.0  # values
_HUGE = 1e100  # beyond this, squares and their sums overflow
_FIRST_LIMIT = 30_000.0  # after nothing but zeros, all that can be told apart are error codes such as 32767


@hot
def is_ready(fence: Record) -> bool:
    return fence.count >= SEEDS


@hot
def seed(fence: Record, value: float) -> bool:
    """Take in one of the first values, and say whether it counted."""
    if not abs(value) < _HUGE:
        return False
    seeds, count = fence.seeds, int(fence.count)
    place = count
    while place > 0 and seeds[place - 1] > value:
        seeds[place] = seeds[place - 1]
        place -= 1
    seeds[place], fence.count = value, count + 1
    fence.center = seeds[count // 2]
    fence.spread = _half_of_densest_half(seeds, count + 1)
    fence.peak = max(2 * fence.spread, abs(fence.center) / _WILD)
    return True


@hot
def _half_of_densest_half(ordered: Floats, count: int) -> float:
    """Half the shortest range that holds most of the values: Rousseeuw's "shorth", a scale that ignores the rest."""
    width = np.inf
    for first in range(count - count // 2):
        width = min(width, ordered[first + count // 2] - ordered[first])
    return width / 2


@hot
def admit(fence: Record, value: float) -> bool:
    """Whether a value may be learned. Wild ones are refused, but the fence gives way if they last or keep returning."""
    if not abs(value) < _HUGE:
        return False
    distance = abs(value - fence.center)
    if distance > limit(fence):
        fence.refused += 1
        if fence.refused >= _PATIENCE:
            fence.peak = 3 * fence.peak if fence.peak > 0 else _FIRST_LIMIT / _WILD
        return False
    if fence.refused > 0:
        fence.peak = 1.5 * fence.peak if fence.peak > 0 else _FIRST_LIMIT / _WILD
    fence.count, fence.refused = min(fence.count + 1, _MEMORY), 0
    fence.center += (value - fence.center) / fence.count
    fence.spread += (distance - fence.spread) / fence.count
    fence.peak = max(fence.peak * (1 - 1 / _PEAK_MEMORY), distance)
    return True


@hot
def limit(fence: Record) -> float:
    """The greatest distance from the center that is not wild."""
    return _WILD * (1 + _YOUTH / fence.count) * fence.peak if fence.peak > 0 else _FIRST_LIMIT


@hot
def reach(fence: Record) -> float:
    """How far from the center a value can be believed, though nothing like it was seen."""
    return _PLAUSIBLE * fence.peak


@hot
def within_reach(fence: Record, value: float) -> float:
    return min(max(value, fence.center - reach(fence)), fence.center + reach(fence))


@hot
def origin(fence: Record) -> float:
    """A point in the usual range which, unlike the center, never moves once the fence is ready."""
    return fence.seeds[SEEDS // 2] if is_ready(fence) else fence.center


@hot
def resolution(fence: Record) -> float:
    """A distance too small to matter, but above zero."""
    return max(0.001 * fence.spread, 1e-9 * abs(fence.center), 1e-30)


@hot
def limited(spreads: float) -> float:
    """A standardized value that can do no harm."""
    return 0.0 if np.isnan(spreads) else min(max(spreads, -_FARTHEST), _FARTHEST)


@hot
def standardized(fence: Record, value: float) -> float:
    """The distance from the center in spreads; NaN if the value is missing or wild, or nothing is known yet."""
    if is_ready(fence) and abs(value - fence.center) <= reach(fence):
        return (value - fence.center) / fence.spread if fence.spread > 0 else 0.0
    return np.nan
