"""Outliers by their distance from a rolling median."""

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot, kernel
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
_FLAT = 0.02  # of the median: the least deviation, for readings that have hardly varied


@kernel
def find(cells: Cells, recent: Floats, watches: Records, threshold: float, beyond: float, longest: int) -> None:
    for column in range(len(cells.before)):
        for row in range(len(cells.fresh)):
            slot, value = cells.rows.slot[row], cells.before[column, row]
            if not cells.fresh[row] or np.isnan(value):
                continue
            watch, window = watches[slot, column], recent[slot, column]
            era = cells.rows.time[row] // _ERA
            if era != watch.era:
                watch.era, watch.reach, watch.earlier_reach = era, 0.0, watch.reach
            size = min(watch.count, window.shape[1])
            median = window[_SORTED, size // 2] if size else value
            distance, wary = abs(value - median), _WARY if size < window.shape[1] else 1
            limit = wary * beyond * max(watch.reach, watch.earlier_reach)
            if distance > limit and size >= _FEWEST:
                spread = _TO_DEVIATION * _median_distance(window[_SORTED], size, median)
                limit = max(limit, wary * threshold * (spread or _FLAT * abs(median)))
            if distance > limit > 0 and size >= _FEWEST and watch.suspects < longest:
                watch.suspects, watch.furthest = watch.suspects + 1, max(watch.furthest, distance)
                cells.after[column, row] = min(max(value, median - limit), median + limit)
                cells.verdict[column, row] = PENDING
            else:
                if watch.suspects:
                    _decide(cells, column, row, watch, back=distance <= limit and distance < watch.furthest / 3)
                watch.reach = max(watch.reach, distance)
            _replace_oldest(window, watch, value)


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


@hot
def _replace_oldest(window: Floats, watch: Record, value: float) -> None:
    length, turn = window.shape[1], watch.count % window.shape[1]
    place, last = min(watch.count, length - 1), min(watch.count, length - 1)
    if watch.count >= length:
        place = 0
        for i in range(length):
            place += window[_SORTED, i] < window[_IN_TURN, turn]
    while place and window[_SORTED, place - 1] > value:
        window[_SORTED, place], place = window[_SORTED, place - 1], place - 1
    while place < last and window[_SORTED, place + 1] < value:
        window[_SORTED, place], place = window[_SORTED, place + 1], place + 1
    window[_SORTED, place] = window[_IN_TURN, turn] = value
    watch.count += 1
