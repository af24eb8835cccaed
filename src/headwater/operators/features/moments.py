"""Sums and extremes over a sliding window, by the two-stack method.

The older part of a window, the front, holds for each row the aggregate from there to the front's end. The newer part
holds plain values and one running aggregate. When the front runs out, the newer part becomes the front. Nothing is
ever subtracted, so a value that has left the window leaves no trace. Sums are taken around the front's last value,
which lies in the window; that keeps the variance exact where the values are large and close together.
"""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records, run_end
from headwater.core.kernel import at, hot, kernel
from headwater.core.queues import Arrays
from headwater.core.times import FIXED, Period
from headwater.core.zones import shift
from headwater.operators.features.sliding import BURST, Series, make_room

STATS = ("count", "sum", "mean", "var", "std", "min", "max")
QUEUES = 1
RECORD = np.dtype([("front", "i8"), ("pivot", "f8"), ("sum", "f8"), ("squares", "f8"), ("low", "f8"), ("high", "f8")])

_TIME, _SUM, _SQUARES, _LOW, _HIGH, _WIDTH = range(6)
_VALUE = _SUM


@kernel
def slide(
    records: Records, held: Arrays, held_bytes: Ints, rows: Batch, series: Series, zones: Ints, zone_of: Ints
) -> int:
    """Write the statistics into `rows`. Return the length of the longest queue that had to grow."""
    count, start, longest = len(series.source), 0, 0
    while start < len(rows.slot):
        slot = rows.slot[start]
        end = run_end(rows.slot, start, slot)
        zone = zones[zone_of[slot]]
        for i in range(count):
            row = start
            while row < end:
                place = slot * count + i
                longest = max(longest, make_room(held, place, min(end - row, BURST), _WIDTH, held_bytes, slot))
                row = _advance(records[slot, i], held[place], rows, row, end, series, i, zone)
        start = end
    return longest


@hot
def _advance(back: Record, queue: Floats, rows: Batch, start: int, end: int, series: Series, i: int, zone: Ints) -> int:
    """Go through rows until the queue is full, and say which is next."""
    period, out, target = Period(series.period[i, 0], series.period[i, 1]), rows.values, series.target
    to_count, to_sum, to_mean, to_var = target[i, 0], target[i, 1], target[i, 2], target[i, 3]
    to_std, to_min, to_max = target[i, 4], target[i, 5], target[i, 6]
    head, tail = queues.head(queue), queues.tail(queue)
    split = head + back.front
    pivot, total, squares, low, high = back.pivot, back.sum, back.squares, back.low, back.high
    end, source = min(end, start + len(queue) - tail), series.source[i]
    for row in range(at(start), at(end)):
        value, time = out[at(source), row], rows.time[row]
        if not np.isnan(value):
            queue[at(tail), _TIME], queue[at(tail), _VALUE] = time, value
            tail += 1
            total += value - pivot
            squares += (value - pivot) * (value - pivot)
            low, high = _lower(low, value), _higher(high, value)
        edge = float(time - period.size if period.unit == FIXED else shift(zone, time, period, -1))
        if head + 1 < tail:  # usually one row leaves, or none, or two: guessing which costs more than counting
            head += int(queue[at(head), _TIME] <= edge) + int(queue[at(head + 1), _TIME] <= edge)
        while head < tail and queue[at(head), _TIME] <= edge:
            head += 1
        if head >= split:
            pivot, split = _turn_over(queue, head, tail), tail
            total, squares, low, high = 0.0, 0.0, np.inf, -np.inf

        count, front = float(tail - head), at(head)
        offset = mean = variance = lowest = highest = np.nan
        if count > 0:
            offset = total + queue[front, _SUM]
            mean = offset / count
            variance = _higher(0.0, squares + queue[front, _SQUARES] - offset * mean) / (count - 1)
            lowest, highest = _lower(low, queue[front, _LOW]), _higher(high, queue[front, _HIGH])
        if to_count >= 0:
            out[to_count, row] = count
        if to_sum >= 0:
            out[to_sum, row] = pivot * count + offset
        if to_mean >= 0:
            out[to_mean, row] = pivot + mean
        if to_var >= 0:
            out[to_var, row] = variance
        if to_std >= 0:
            out[to_std, row] = np.sqrt(variance)
        if to_min >= 0:
            out[to_min, row] = lowest
        if to_max >= 0:
            out[to_max, row] = highest
    queues.set_bounds(queue, head, tail)
    back.front = split - head
    back.pivot, back.sum, back.squares, back.low, back.high = pivot, total, squares, low, high
    return end


@hot
def _turn_over(queue: Floats, head: int, tail: int) -> float:
    """Turn plain values into the front's aggregates, and return their pivot."""
    pivot = queue[tail - 1, _VALUE] if head < tail else 0.0
    total, squares, low, high = 0.0, 0.0, np.inf, -np.inf
    for behind in range(1, tail - head + 1):
        place = at(tail - behind)
        value = queue[place, _VALUE]
        total += value - pivot
        squares += (value - pivot) * (value - pivot)
        low, high = _lower(low, value), _higher(high, value)
        queue[place, _SUM], queue[place, _SQUARES], queue[place, _LOW], queue[place, _HIGH] = total, squares, low, high
    return pivot


@hot
def _lower(a: float, b: float) -> float:
    return b if b < a else a  # unlike min(), one instruction: neither is NaN


@hot
def _higher(a: float, b: float) -> float:
    return b if b > a else a
