"""The range that a signal has been known to cover: its fading records, taken in a block of readings at a time.

A block counts only once the next is complete, so that a slow departure cannot drag the range along with it.
"""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot, inline
from headwater.core.times import DAY, HOUR

_EDGE = np.dtype(
    [
        ("filling", "f8"),  # the extreme of the current block
        ("waiting", "f8"),  # and of the one before
        ("record", "f8"),
        ("runner_up", "f8"),  # from another block than the record
        ("limit", "f8"),
    ]
)
RANGE = np.dtype(
    [
        ("high", _EDGE),
        ("low", _EDGE),  # of the signal's negative
        ("count", "f8"),  # values in the current block
        ("sum", "f8"),
        ("is_waiting", "?"),
        ("blocks", "f8"),  # taken in
        ("center", "f8"),
    ],
    align=True,
)

BLOCK = 16
"""The fewest readings in a block."""

_LONGEST_SPAN = HOUR
_MEMORY, _FASTEST_FADING = 180 * DAY, 0.001  # the latter for each reading
_CENTER_BLOCKS = 128
_LONE_SHARE, _LONE_REACH = 0.5, 0.3  # of a record's lead over its runner-up, and of the runners-up's range
_ROUNDING = 1e-9
_TINY = 1e-30


@hot
def span(age: int) -> int:
    """The least time in a block. It grows with age, so that a fast sensor is judged early, yet not by seconds alone."""
    return min(age // BLOCK, _LONGEST_SPAN)


@hot
def fading(elapsed: int, readings: int) -> float:
    """The share of the past that is forgotten. A long silence, or a slow sensor, must not wipe the memory."""
    return min(elapsed / _MEMORY, min(readings, _CENTER_BLOCKS) * _FASTEST_FADING)


@inline
def width(known: Record) -> float:
    high, low = known.high.limit, known.low.limit
    return high + low + _ROUNDING * (abs(high) + abs(low)) + _TINY


@inline
def excess(known: Record, value: float, least_width: float) -> float:
    """How far a value lies outside the range, in widths. Negative inside."""
    return max(value - known.high.limit, -value - known.low.limit) / max(width(known), least_width)


@inline
def is_point(known: Record) -> bool:
    """Such a range gives no measure of how far outside a value is."""
    return known.high.limit + known.low.limit <= _ROUNDING * abs(known.center)


@hot
def within(known: Record, value: float, reach: float) -> float:
    """The value, moved to at most `reach` widths outside."""
    if known.blocks < 2 or is_point(known):
        return value
    room = reach * width(known)
    return min(max(value, -known.low.limit - room), known.high.limit + room)


@inline
def note(known: Record, value: float) -> None:
    known.high.filling = max(known.high.filling, value) if known.count else value
    known.low.filling = max(known.low.filling, -value) if known.count else -value
    known.count += 1
    known.sum += value


@hot
def end_block(known: Record, faded: float) -> None:
    if known.is_waiting:
        _take_in(known.high, known.blocks, known.center, faded)
        _take_in(known.low, known.blocks, -known.center, faded)
        known.blocks += 1
        _set_limits(known, _LONE_SHARE)
    if known.count:
        known.center += (known.sum / known.count - known.center) / min(known.blocks + 1, _CENTER_BLOCKS)
    known.high.waiting, known.low.waiting, known.is_waiting = known.high.filling, known.low.filling, known.count > 0
    known.count = known.sum = 0.0


@hot
def freeze(known: Record) -> None:
    """Count all that was noted as normal, at once."""
    end_block(known, 0.0)
    end_block(known, 0.0)
    _set_limits(known, 1.0)


@hot
def _set_limits(known: Record, share: float) -> None:
    """What happened only once may have been a fault, and must not hide the next one."""
    reach = _LONE_REACH * max(known.high.runner_up + known.low.runner_up, 0.0)
    for edge in (known.high, known.low):
        edge.limit = edge.runner_up + min(share * (edge.record - edge.runner_up), reach)


@hot
def _take_in(edge: Record, blocks: float, center: float, faded: float) -> None:
    edge.record -= faded * (edge.record - center)
    edge.runner_up -= faded * (edge.runner_up - center)
    if blocks == 0:
        edge.record = edge.waiting
    lesser = min(edge.record, edge.waiting)
    edge.record, edge.runner_up = max(edge.record, edge.waiting), max(edge.runner_up, lesser) if blocks > 1 else lesser


@hot
def clear(known: Record) -> None:
    known.count = known.sum = known.blocks = 0.0
    known.is_waiting = False
