"""Values far outside all that a sensor has shown."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models.health.finding import OUT_OF_RANGE, confirm, is_normal_by_now, is_open
from headwater.models.health.usual import caution

ENVELOPE = np.dtype(
    [
        ("count", "i8"),
        ("born", "i8"),
        ("time", "i8"),
        ("before", "f8", (2,)),  # the last two values inside
        ("low", "f8"),
        ("high", "f8"),
        ("outside", "i8"),  # values in a row
        ("since", "i8"),
    ]
)

_FIRST_VALUES = 24
_MARGIN = 2.0  # widths, on either side
_LASTING = 3  # values in a row; fewer are a spike
_IMPOSSIBLE = 20.0  # margins: one such value is enough
_LEAST_WIDTH = 0.05  # of the level
_ERROR_CODES = 9000.0  # after nothing but zeros, only these can be told from a first use
_HUGE = 1e100  # beyond this, squares and their sums overflow
_MEMORY, _QUIET = 120 * DAY, DAY


@hot
def admit(envelope: Record, finding: Record, time: int, value: float) -> bool:
    """Judge a value, and say whether the other tests may have it."""
    if envelope.count >= _FIRST_VALUES:
        excess = max(value - envelope.high, envelope.low - value) / _margin(envelope, time)
        if excess > 1:
            _refuse(envelope, finding, time, value, excess)
            return False
    if not abs(value) < _HUGE:
        return False
    envelope.outside = 0
    _learn(envelope, time, value)
    return envelope.count > _FIRST_VALUES


@hot
def _margin(envelope: Record, time: int) -> float:
    width = max(envelope.high - envelope.low, _LEAST_WIDTH * abs(envelope.high))
    return _MARGIN * caution(time - envelope.born) * width if width > 0 else _ERROR_CODES


@hot
def _refuse(envelope: Record, finding: Record, time: int, value: float, excess: float) -> None:
    if not envelope.outside:
        envelope.since = time
    envelope.outside += 1
    if envelope.outside >= _LASTING or excess > _IMPOSSIBLE or is_open(finding):
        confirm(finding, OUT_OF_RANGE, envelope.since, time, _QUIET, excess, (value, envelope.low, envelope.high))
    if is_normal_by_now(finding, time) and envelope.outside >= _LASTING and abs(value) < _HUGE:
        envelope.low, envelope.high = min(envelope.low, value), max(envelope.high, value)


@hot
def _learn(envelope: Record, time: int, value: float) -> None:
    """The bounds follow the median of three values, so that no spike moves them, and close in slowly."""
    first, second = envelope.before[0], envelope.before[1]
    middle = max(min(first, second), min(max(first, second), value))
    if envelope.count <= len(envelope.before):
        envelope.born, envelope.low, envelope.high = time, middle, middle
    else:
        share = min(time - envelope.time, DAY) / _MEMORY
        envelope.low = min(middle, envelope.low + share * (middle - envelope.low))
        envelope.high = max(middle, envelope.high + share * (middle - envelope.high))
    envelope.before[0], envelope.before[1] = second, value
    envelope.count, envelope.time = envelope.count + 1, time
