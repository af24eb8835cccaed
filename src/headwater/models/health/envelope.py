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
    if not abs(value) < _HUGE:
        return False
    envelope.outside, envelope.signed = 0, envelope.signed or value < 0
    _learn(envelope, time, value)
    return envelope.count > _FIRST_VALUES and not _is_unused(envelope)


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
    excess = max(value - envelope.high, envelope.low - value) / margin
    if not envelope.outside:
        envelope.since = time
    envelope.outside += 1
    if envelope.outside >= _LASTING or excess > _IMPOSSIBLE or is_open(finding):
        envelope.events += not is_open(finding)
        if envelope.events > _MOST_EVENTS and not is_open(finding):  # what keeps coming back becomes usual, by steps
            _widen(envelope, min(max(value, envelope.low - margin), envelope.high + margin))
        confirm(finding, OUT_OF_RANGE, envelope.since, time, _QUIET, excess, (value, envelope.low, envelope.high))
    if is_normal_by_now(finding, time) and envelope.outside >= _LASTING and abs(value) < _HUGE:
        envelope.count = 0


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
