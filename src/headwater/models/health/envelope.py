"""Values far outside all that a sensor has shown."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models.health.finding import MISCOUNT, NEW_NORMAL, OUT_OF_RANGE, confirm, is_normal_by_now, is_open
from headwater.models.health.usual import caution

ENVELOPE = np.dtype(
    [
        ("count", "i8"),
        ("born", "i8"),
        ("before", "f8", (2,)),  # the last two values inside
        ("low", "f8"),
        ("high", "f8"),
        ("renewed", "i8"),
        ("next_low", "f8"),  # since then; they take over after a generation
        ("next_high", "f8"),
        ("signed", "i8"),  # whether a value has been negative
        ("events", "i8"),  # in this generation
        ("outside", "i8"),  # values in a row
        ("since", "i8"),
        ("strays", "f8", (2,)),  # the last two different values outside: one that comes again is an error code
        ("varied", "i8"),  # how many values of this event were not such
        ("quiet", "i8"),  # how long this event waits for its fault to come back
        ("falls", "i8"),  # of a counter, since its last trusted reading
    ]
)

_FIRST_VALUES = 24
_MARGIN = 2.0  # widths, on either side
_BELOW_ZERO = 0.4  # widths: what does go below zero usually gets there by small steps
_LASTING = 3  # values in a row; fewer are a spike
_IMPOSSIBLE = 20.0  # margins: one such value is enough
_MOST_EVENTS = 2
_LEAST_WIDTH = 0.05  # of the level
_ERROR_CODES = 9000.0  # after nothing but one value, only these can be told from a first change
_COMMON_CODES = (999.0, 999.9, 9999.0, 9999.9, 32767.0, 32768.0, 65535.0, 99999.0, 999999.0)  # of either sign
_ABSURD = 1e30
_RETURNS = 3  # times the distance between a fault's returns
_HUGE = 1e100  # beyond this, squares and their sums overflow
_GENERATION, _QUIET = 90 * DAY, DAY


@hot
def admit(envelope: Record, finding: Record, time: int, value: float) -> bool:
    """Judge a value, and say whether the other tests may have it."""
    if envelope.count >= _FIRST_VALUES:
        margin = _margin(envelope, time, value)
        if not envelope.low - margin <= value <= envelope.high + margin:
            _refuse(envelope, finding, time, value, margin)
            return False
    elif is_code(value):  # there is no range yet that would keep it out
        return False
    if not abs(value) < _HUGE:
        return False
    envelope.outside, envelope.signed = 0, envelope.signed or value < 0
    _learn(envelope, time, value)
    return envelope.count > _FIRST_VALUES and not _is_unused(envelope)


@hot
def is_code(value: float) -> bool:
    found = abs(value) >= _ABSURD
    for code in _COMMON_CODES:
        found |= abs(value) == code
    return found


@hot
def doubt(envelope: Record, finding: Record, time: int, reading: float, level: float, fell: bool) -> None:
    """Take a counter's reading that does not go on from its level. A reset falls only once, and not below zero."""
    if fell and not envelope.falls:
        envelope.since = time
    envelope.falls += fell
    if (fell and envelope.falls >= _LASTING) or reading < 0 <= level or is_code(reading):
        excess = max(abs(reading - level) / (_LASTING * (envelope.high or 1.0)), 1.0)
        since, quiet = envelope.since if envelope.falls else time, _quiet(envelope, finding, time, True)
        confirm(finding, MISCOUNT, since, time, quiet, excess, (reading, level, 0.0))


@hot
def _is_unused(envelope: Record) -> bool:
    return envelope.low == envelope.high == 0


@hot
def _margin(envelope: Record, time: int, value: float) -> float:
    """How far beyond the bounds a value on that side may lie."""
    if envelope.low == envelope.high:
        return max(_ERROR_CODES, abs(envelope.high))
    width = max(envelope.high - envelope.low, _LEAST_WIDTH * abs(envelope.high)) * caution(time - envelope.born)
    if value < 0 and not envelope.signed:
        return min(_MARGIN * width, envelope.low + _BELOW_ZERO * width)
    return _MARGIN * width


@hot
def _refuse(envelope: Record, finding: Record, time: int, value: float, margin: float) -> None:
    excess, strays = max(value - envelope.high, envelope.low - value) / margin, envelope.strays
    again = value in (strays[0], strays[1])
    if not again:
        strays[0], strays[1] = strays[1], value
    if not envelope.outside:
        envelope.since = time
        envelope.varied *= is_open(finding)
    measured = not again and not is_code(value)  # only such values may ever become usual
    envelope.outside, envelope.varied = envelope.outside + 1, envelope.varied + measured
    lasting = envelope.outside >= _LASTING
    if envelope.low == envelope.high and envelope.varied >= _LASTING:  # the one value was the code
        envelope.count = 0
    elif lasting or excess > _IMPOSSIBLE or is_open(finding):
        envelope.events += envelope.varied > 0 and not is_open(finding)
        quiet = _quiet(envelope, finding, time, not measured)
        confirm(finding, OUT_OF_RANGE, envelope.since, time, quiet, excess, (value, envelope.low, envelope.high))
        recurs = envelope.events > _MOST_EVENTS - (time - envelope.born < NEW_NORMAL)
        if measured and lasting and recurs:  # what keeps coming back becomes usual, by steps
            _widen(envelope, min(max(value, envelope.low - margin), envelope.high + margin))
        if measured and lasting and envelope.varied >= _FIRST_VALUES and is_normal_by_now(finding, time):
            envelope.count = 0


@hot
def _quiet(envelope: Record, finding: Record, time: int, recurring: bool) -> int:
    """A fault that has come back is awaited for longer, so that it stays one event."""
    if not is_open(finding):
        envelope.quiet = _QUIET
    if recurring and finding.excess > 0 and time - finding.last < NEW_NORMAL:
        envelope.quiet = max(envelope.quiet, min(_RETURNS * (time - finding.last), NEW_NORMAL))
    return envelope.quiet


@hot
def _learn(envelope: Record, time: int, value: float) -> None:
    """The bounds follow the median of three values, so that no spike moves them."""
    first, second = envelope.before[0], envelope.before[1]
    middle = max(min(first, second), min(max(first, second), value))
    if envelope.count <= len(envelope.before):
        envelope.born = envelope.renewed = time
        envelope.low = envelope.high = envelope.next_low = envelope.next_high = middle
    elif time - envelope.renewed > _GENERATION:
        envelope.renewed, envelope.low, envelope.high = time, envelope.next_low, envelope.next_high
        envelope.next_low, envelope.next_high, envelope.events = middle, middle, 0
    elif _is_unused(envelope):
        envelope.born = time
    _widen(envelope, middle)
    envelope.count, envelope.before[0], envelope.before[1] = envelope.count + 1, second, value


@hot
def _widen(envelope: Record, value: float) -> None:
    envelope.low, envelope.high = min(envelope.low, value), max(envelope.high, value)
    envelope.next_low, envelope.next_high = min(envelope.next_low, value), max(envelope.next_high, value)
