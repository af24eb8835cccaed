"""Turns, slopes and peaks within a sliding window.

Each is queued under the time of the earliest value that it depends on, and so leaves the window with that value.
"""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records, run_end
from headwater.core.kernel import hot, kernel
from headwater.core.queues import Arrays
from headwater.core.times import SECOND, Period
from headwater.core.zones import shift
from headwater.operators.features.sliding import BURST, Series, make_room

STATS = ("extremes", "max_derivative", "peak_duration")
QUEUES = 3
RECORD = np.dtype(
    [
        ("seen", "i8"),
        ("time", "i8"),
        ("value", "f8"),
        ("direction", "i8"),
        ("moved_from", "i8"),  # when the latest rise or fall between two values began
        ("in_peak", "i8"),
        ("peak_start", "i8"),
        ("peak_end", "i8"),
        ("peak_height", "f8"),
    ]
)

_SINCE, _HEIGHT, _RESULT, _WIDTH = range(4)


@kernel
def slide(
    records: Records, held: Arrays, held_bytes: Ints, rows: Batch, series: Series, zones: Ints, zone_of: Ints
) -> int:
    """Write the statistics into `rows`. Return the length of the longest queue that had to grow."""
    count, start, longest = len(series.source), 0, 0
    while start < len(rows.slot):
        slot = rows.slot[start]
        end = run_end(rows.slot[: start + BURST], start, slot)
        for i in range(count):
            first = (slot * count + i) * QUEUES
            for place in range(first, first + QUEUES):
                longest = max(longest, make_room(held, place, end - start, _WIDTH, held_bytes, slot))
            turns, slopes, peaks, record = held[first], held[first + 1], held[first + 2], records[slot, i]
            for row in range(start, end):
                _observe(record, turns, slopes, peaks, rows.time[row], rows.values[series.source[i], row])
                edge = shift(zones[zone_of[slot]], rows.time[row], Period(series.period[i, 0], series.period[i, 1]), -1)
                results = _read(record, turns, slopes, peaks, edge)
                for stat in range(QUEUES):
                    if series.target[i, stat] >= 0:
                        rows.values[series.target[i, stat], row] = results[stat]
        start = end
    return longest


@hot
def _observe(last: Record, turns: Floats, slopes: Floats, peaks: Floats, time: int, value: float) -> None:
    if np.isnan(value):
        return
    if last.seen and time > last.time:
        slope = (value - last.value) * SECOND / (time - last.time)
        _offer(slopes, last.time, slope, slope)
    if last.seen and value != last.value:
        direction = 1 if value > last.value else -1
        if direction == -last.direction:
            turns[queues.append(turns), _SINCE] = last.moved_from
        if direction == 1 and last.direction != 1:
            if last.in_peak:
                _offer(peaks, last.peak_start, last.peak_height, (last.peak_end - last.peak_start) / SECOND)
            last.in_peak, last.peak_start = 0, last.time
        if direction == -1:
            if last.direction == 1:
                last.in_peak, last.peak_height = 1, last.value
            last.peak_end = time
        last.direction, last.moved_from = direction, last.time
    last.seen, last.time, last.value = 1, time, value


@hot
def _offer(candidates: Floats, since: int, height: float, result: float) -> None:
    """Queue a candidate for the highest. Older ones that are no higher can never be it again."""
    head, tail = queues.head(candidates), queues.tail(candidates)
    while tail > head and candidates[tail - 1, _HEIGHT] <= height:
        tail -= 1
    candidates[tail, _SINCE], candidates[tail, _HEIGHT], candidates[tail, _RESULT] = since, height, result
    queues.set_bounds(candidates, head, tail + 1)


@hot
def _expire(queue: Floats, edge: int) -> None:
    head, tail = queues.head(queue), queues.tail(queue)
    while head < tail and queue[head, _SINCE] <= edge:
        head += 1
    queues.set_bounds(queue, head, tail)


@hot
def _read(last: Record, turns: Floats, slopes: Floats, peaks: Floats, edge: int) -> tuple[float, float, float]:
    _expire(turns, edge)
    _expire(slopes, edge)
    _expire(peaks, edge)
    slope = slopes[queues.head(slopes), _RESULT] if queues.size(slopes) else np.nan
    height, duration = -np.inf, np.nan
    if queues.size(peaks):
        height, duration = peaks[queues.head(peaks), _HEIGHT], peaks[queues.head(peaks), _RESULT]
    if last.in_peak and last.peak_start > edge and last.peak_height >= height:
        duration = (last.peak_end - last.peak_start) / SECOND
    return float(queues.size(turns)), slope, duration
