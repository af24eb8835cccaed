"""What a sensor usually reads at this local time: a blend of three profiles, led by whichever has been most right."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Record
from headwater.core.days import HOLIDAY, flags_of
from headwater.core.kernel import hot
from headwater.core.times import DAY, MINUTE
from headwater.core.zones import weekday_of

_BIN = 30 * MINUTE
_BINS = DAY // _BIN
_PROFILES = 3
_ANY_DAY, _WORKING_DAY, _FREE_DAY, _MONDAY = range(4)
_SUNDAY = _MONDAY + 6

PATTERN = np.dtype(
    [
        ("means", "f8", (_BINS, _SUNDAY + 1)),
        ("visits", "u1", (_BINS, _SUNDAY + 1)),
        ("bin", "i8"),  # the one being filled, counted from 1970
        ("days", "i8", (_PROFILES,)),  # which of its means it belongs to
        ("count", "f8"),
        ("sum", "f8"),
        ("guesses", "f8", (_PROFILES,)),
        ("errors", "f8", (_PROFILES,)),
        ("trials", "f8"),
        ("usual", "f8"),
    ]
)

_RATE = 0.2  # the share of a day's news that a profile takes in
_MOST_VISITS = 255
_ERROR_MEMORY = 500  # bins
_SHARPNESS = 8  # a profile with a tenth more error has half the weight
_TINY = 1e-100


class Moment(NamedTuple):
    bin: int
    days: tuple[int, int, int]
    """From the most general to the most particular."""


@hot
def moment_of(local: int, calendar: NDArray[np.uint8]) -> Moment:
    day = local // DAY
    flags = flags_of(calendar, day)
    weekday = _SUNDAY if flags & HOLIDAY else _MONDAY + weekday_of(day)
    return Moment(local // _BIN, (_ANY_DAY, _FREE_DAY if flags else _WORKING_DAY, weekday))


@hot
def usual(pattern: Record, moment: Moment, adapts: bool) -> float:
    """NaN at a time of day that is still unknown."""
    if moment.bin != pattern.bin or not pattern.days[-1]:
        if pattern.count:
            _learn_bin(pattern, _RATE if adapts else 0.0)
        _enter_bin(pattern, moment)
    return pattern.usual


@hot
def note(pattern: Record, value: float) -> None:
    pattern.count += 1
    pattern.sum += value


@hot
def _learn_bin(pattern: Record, rate: float) -> None:
    value, place = pattern.sum / pattern.count, pattern.bin % _BINS
    pattern.count = pattern.sum = 0.0
    if not np.isnan(pattern.usual):
        pattern.trials = min(pattern.trials + 1, _ERROR_MEMORY)
        for i in range(_PROFILES):
            pattern.errors[i] += (abs(value - pattern.guesses[i]) - pattern.errors[i]) / pattern.trials
    for day in pattern.days:
        visits = pattern.visits[place, day] = min(pattern.visits[place, day] + 1, _MOST_VISITS)
        pattern.means[place, day] += max(1 / visits, rate) * (value - pattern.means[place, day])


@hot
def _enter_bin(pattern: Record, moment: Moment) -> None:
    place, guess = moment.bin % _BINS, np.nan
    least = min(pattern.errors[0], pattern.errors[1], pattern.errors[2])
    total = weights = 0.0
    for i in range(_PROFILES):
        day = pattern.days[i] = moment.days[i]
        guess = pattern.guesses[i] = pattern.means[place, day] if pattern.visits[place, day] else guess
        weight = ((least + _TINY) / (pattern.errors[i] + _TINY)) ** _SHARPNESS
        # As distances from one of them, guesses that agree give exactly their value.
        total, weights = total + weight * (guess - pattern.guesses[0]), weights + weight
    pattern.bin, pattern.usual = moment.bin, pattern.guesses[0] + total / weights


@hot
def clear(pattern: Record) -> None:
    for place in range(_BINS):
        for day in range(_SUNDAY + 1):
            pattern.means[place, day], pattern.visits[place, day] = 0.0, 0
    pattern.count = pattern.sum = pattern.trials = 0.0
    pattern.usual = np.nan
