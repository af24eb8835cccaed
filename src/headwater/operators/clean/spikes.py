"""Outliers by their distance from a rolling median."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record, Records, run_end
from headwater.core.kernel import at, hot, inline, kernel
from headwater.core.rejects import OUTLIER, USED
from headwater.core.times import WEEK
from headwater.operators.clean.cells import PENDING, Cells, first_open, settle

WATCH = np.dtype(
    [
        ("count", "i8"),
        ("suspects", "i8"),  # in a row
        ("furthest", "f8"),  # of those, from the median
        ("era", "i8"),
        ("reach", "f8"),  # how far accepted readings have been from the median in this era
        ("earlier_reach", "f8"),
    ]
)

_IN_TURN, _SORTED = range(2)
_ERA = 2 * WEEK
_FEWEST = 5
_WARY = 10  # times as far, while the window is not yet full
_TO_DEVIATION = 1.4826  # from a median absolute deviation, for a normal distribution
_BURSTY, _BURST = 0.6, 15
"""Readings that stray by this share of their median, like rain or a home's load, may rise so many times further."""
_FLAT = 0.1  # of the median: the least deviation, for readings that have hardly varied


class Rules(NamedTuple):
    threshold: float
    beyond: float
    longest: int


@kernel
def find(cells: Cells, recent: Floats, watches: Records, rules: Rules) -> None:
    scratch, start = np.empty(recent.shape[-1] + 1), 0
    while start < len(cells.fresh):
        slot = cells.rows.slot[start]
        end = run_end(cells.rows.slot, start, slot)
        for column in range(len(cells.before)):
            own = recent[slot, column]
            _watch(cells, column, range(start, end), own[_IN_TURN], own[_SORTED], scratch, watches[slot, column], rules)
        start = end


@hot
def _watch(
    cells: Cells, column: int, rows: range, ring: Floats, ordered: Floats, scratch: Floats, watch: Record, rules: Rules
) -> None:
    """`ring` and `ordered` hold the last readings, and infinity where there are none yet."""
    turn = watch.count % len(ring)
    for row in rows:
        value, era = cells.before[column, row], cells.rows.time[row] // _ERA
        if not cells.fresh[row] or np.isnan(value):
            continue
        if era != watch.era:
            watch.era, watch.reach, watch.earlier_reach = era, 0.0, watch.reach
        size = min(watch.count, len(ring))
        median = ordered[size // 2] if size else value
        distance, wary = abs(value - median), _WARY if size < len(ring) else 1
        reach = max(watch.reach, watch.earlier_reach)
        bursts = value > median >= 0 and reach > _BURSTY * median
        limit = max(wary, _BURST if bursts else 1) * rules.beyond * reach
        if distance > limit and size >= _FEWEST:
            spread = _TO_DEVIATION * _median_distance(ordered, size, median)
            limit = max(limit, wary * rules.threshold * (spread or _FLAT * abs(median)))
        if distance > limit > 0 and size >= _FEWEST and watch.suspects < rules.longest:
            watch.suspects, watch.furthest = watch.suspects + 1, max(watch.furthest, distance)
            cells.after[column, row] = min(max(value, median - limit), median + limit)
            cells.verdict[column, row] = PENDING
        else:
            if watch.suspects:
                _decide(cells, column, row, watch, distance <= limit and distance < watch.furthest / 3)
            watch.reach = max(watch.reach, distance)
        _exchange(ordered, scratch, ring[turn], value)
        ring[turn], watch.count = value, watch.count + 1
        turn = turn + 1 if turn + 1 < len(ring) else 0


@hot
def _decide(cells: Cells, column: int, row: int, watch: Record, back: bool) -> None:
    for earlier in range(first_open(cells, column, row), row):
        value = cells.after[column, earlier] if back else cells.before[column, earlier]
        settle(cells, column, earlier, row, value, OUTLIER if back else USED)
    watch.reach = watch.reach if back else max(watch.reach, watch.furthest)
    watch.suspects, watch.furthest = 0, 0.0


@hot
def _median_distance(ordered: Floats, size: int, median: float) -> float:
    """Walks outwards from the middle, always to the nearer side."""
    low, high, distance = size // 2 - 1, size // 2, 0.0
    for _ in range(size // 2 + 1):
        if high == size or (low >= 0 and median - ordered[low] < ordered[high] - median):
            distance, low = median - ordered[low], low - 1
        else:
            distance, high = ordered[high] - median, high + 1
    return distance


@inline
def _exchange(ordered: Floats, rest: Floats, old: float, new: float) -> None:
    """Both loops choose without branching, so they work on several values at once."""
    rest[0], rest[len(ordered)] = -np.inf, np.inf
    for i in range(len(ordered) - 1):
        here, following = ordered[at(i)], ordered[at(i + 1)]
        rest[at(i + 1)] = here if here < old else following
    for i in range(len(ordered)):
        below, above = rest[at(i)], rest[at(i + 1)]
        ordered[at(i)] = below if new < below else above if new > above else new
