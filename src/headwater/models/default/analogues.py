"""Forecasts from the past days that followed readings most like the latest.

A device's history has a row for each bin of the local day and, in a ring, a column for each of the last days.
A lag is a number of days back. The ring runs backwards, so that rising lags are rising columns.
"""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Floats, Record
from headwater.core.kernel import at, hot, part
from headwater.core.times import DAY, HOUR
from headwater.models.agenda import HOLIDAY, WORKING

_DAYS = 64
_NEAREST = 12
_SUNDAY, _THURSDAY = 6, 3

_LIKENESS_SPAN, _FEWEST_STEPS = 3 * HOUR, 6  # over which readings are compared
_OTHER_WEEKDAY, _OTHER_KIND = 0.4, 0.12  # the weights of such days, against one for the same weekday
_HALVING_LAG = 9  # days
_SOFTNESS = 0.2  # of the mean deviation: nearer than this to the median, values count alike
_PULL_SOFTNESS, _NEIGHBOUR = 0.1, 0.7  # the same for `pull`, and the weight that it gives to the next bins
_SMALLEST_DISTANCE = 0.01  # of the mean over all lags
_ITERATIONS, _TINY = 2, 1e-100

LIKENESS = np.dtype(
    [
        ("today", "i8"),
        ("place", "i8"),  # the bin of the last reading
        ("role", "i1", (_DAYS,)),  # by column, from `_role_of`
        # By lag, how the latest readings differ from those that long before them, without and with their signs.
        ("distance", "f8", (_DAYS,)),
        ("shift", "f8", (_DAYS,)),
    ]
)

CHOICE = np.dtype(
    [
        ("day", "i8"),
        ("count", "i8"),
        ("column", "i8", (_NEAREST,)),
        ("weight", "f8", (_NEAREST,)),
        ("shift", "f8"),  # how far the latest readings lie above those that came before the analogues
        ("gap", "f8"),  # the same of the last reading alone
    ]
)
"""The analogues of one day, best first."""


@part
def regridded(old: Floats, bins: int) -> Floats:
    """A history with another number of bins, starting from what the old one holds."""
    new = queues.zeros(bins, _DAYS)
    for place in range(bins):
        for column in range(_DAYS):
            new[place, column] = old[place * len(old) // bins, column] if old.shape[1] == _DAYS else np.nan
    return new


@hot
def day_of(cell: Record) -> int:
    """The local day's number since Thursday, 1 January 1970. The weekday reveals if it began before the UTC day."""
    day = (cell.time - 1 - cell.clock) // DAY
    return day + ((day + _THURSDAY) % 7 != cell.weekday)


@hot
def _column_of(day: int) -> int:
    return -day % _DAYS


@hot
def _role_of(cell: Record) -> int:
    """The weekday from one to seven, negative if free. Holidays pass for Sundays."""
    weekday = 1 + (_SUNDAY if cell.day_type == HOLIDAY else cell.weekday)
    return weekday if cell.day_type == WORKING else -weekday


@hot
def learn(likeness: Record, history: Floats, place: int, cell: Record, value: float, step: int) -> None:
    day = day_of(cell)
    for fresh in range(max(likeness.today, day - _DAYS) + 1, day + 1):
        likeness.role[_column_of(fresh)] = 0
        for other in range(len(history)):
            history[other, _column_of(fresh)] = np.nan
    row, today, rate = history[place], _column_of(day), step / (step + max(_LIKENESS_SPAN, _FEWEST_STEPS * step))
    likeness.today, likeness.place, likeness.role[today] = max(day, likeness.today), place, _role_of(cell)
    _compare(value, row[today + 1 :], likeness.distance[1:], likeness.shift[1:], rate)
    _compare(value, row[:today], likeness.distance[_DAYS - today :], likeness.shift[_DAYS - today :], rate)
    kept = max(0.0, 1 - 2 * step * len(history) / DAY)  # of a bin that holds several readings
    row[today] = value if np.isnan(row[today]) else value + kept * (row[today] - value)


@hot
def _compare(value: float, past: Floats, distance: Floats, shift: Floats, rate: float) -> None:
    for i in range(len(past)):
        difference, old_distance, old_shift = value - past[i], distance[i], shift[i]
        size = abs(difference) + _TINY  # a distance of zero means that there was nothing to compare
        new_distance = old_distance + rate * (size - old_distance) if old_distance > 0 else size
        distance[i] = old_distance if np.isnan(difference) else new_distance
        shift[i] = old_shift if np.isnan(difference) else old_shift + rate * (difference - old_shift)


@hot
def choose(choice: Record, likeness: Record, history: Floats, cell: Record, last: float) -> None:
    """Find the analogues of a cell's day. They are recent, of the same kind, and followed similar readings."""
    day, role, total, known = day_of(cell), _role_of(cell), 0.0, 0
    for lag in range(_DAYS):
        total, known = total + likeness.distance[lag], known + (likeness.distance[lag] > 0)
    usual = total / known if known else 1.0
    choice.day, choice.count = day, 0
    for lag in range(max(1, day - likeness.today), _DAYS):
        other = likeness.role[_column_of(day - lag)]
        if other != 0:
            kinship = 1.0 if other == role else _OTHER_WEEKDAY if other * role > 0 else _OTHER_KIND
            distance = likeness.distance[lag] / usual + _SMALLEST_DISTANCE if likeness.distance[lag] > 0 else 1.0
            _rank(choice, _column_of(day - lag), kinship / (distance * np.sqrt(distance) * (lag + _HALVING_LAG)))
    weights = shift = gap = 0.0
    for i in range(choice.count):
        lag, weight = (day + choice.column[i]) % _DAYS, choice.weight[i]
        then = history[likeness.place, _column_of(likeness.today - lag)]
        weights, shift = weights + weight, shift + weight * likeness.shift[lag]
        gap += weight * (likeness.shift[lag] if np.isnan(then) else last - then)
    choice.shift, choice.gap = (shift / weights, gap / weights) if choice.count else (0.0, 0.0)


@hot
def _rank(choice: Record, column: int, weight: float) -> None:
    place = choice.count
    choice.count = min(place + 1, _NEAREST)
    while place > 0 and choice.weight[place - 1] < weight:
        if place < _NEAREST:
            choice.column[place], choice.weight[place] = choice.column[place - 1], choice.weight[place - 1]
        place -= 1
    if place < _NEAREST:
        choice.column[place], choice.weight[place] = column, weight


@hot
def mean(choice: Record, row: Floats, fallback: float) -> float:
    """The analogues' weighted mean in one bin."""
    total = weights = 0.0
    for i in range(choice.count):
        value = row[at(choice.column[i])]
        if not np.isnan(value):
            total, weights = total + choice.weight[i] * (value - fallback), weights + choice.weight[i]
    return fallback + total / weights if weights > 0 else fallback


@hot
def median(choice: Record, row: Floats, center: float) -> tuple[float, float]:
    """About their median, by Weiszfeld's iteration from their mean; and their mean distance from that mean."""
    total = weights = 0.0
    for i in range(choice.count):
        value = row[at(choice.column[i])]
        if not np.isnan(value):
            total, weights = total + choice.weight[i] * abs(value - center), weights + choice.weight[i]
    scatter = total / weights if weights > 0 else 0.0
    for _ in range(_ITERATIONS if scatter > _TINY else 0):
        total = weights = 0.0
        for i in range(choice.count):
            difference = row[at(choice.column[i])] - center
            if not np.isnan(difference):
                weight = choice.weight[i] / (abs(difference) + _SOFTNESS * scatter)
                total, weights = total + weight * difference, weights + weight
        center += total / weights
    return center, scatter


@hot
def pull(choice: Record, history: Floats, place: int, forecast: float, scatter: float) -> float:
    """How far the analogues' values in and around a bin draw a forecast, the nearest ones most."""
    if not scatter > _TINY:
        return 0.0
    total = weights = 0.0
    for side in range(-1, 2):
        row, share = history[(place + side) % len(history)], _NEIGHBOUR if side else 1.0
        for i in range(choice.count):
            difference = row[at(choice.column[i])] - forecast
            if not np.isnan(difference):
                weight = share * choice.weight[i] / (abs(difference) + _PULL_SOFTNESS * scatter)
                total, weights = total + weight * difference, weights + weight
    return total / weights


@hot
def last_day(likeness: Record, row: Floats) -> float:
    """The latest reading in a bin, or NaN."""
    return _first_back(row, likeness.today, likeness.today, 1)


@hot
def last_week(likeness: Record, row: Floats, cell: Record) -> float:
    """The latest reading in a bin on a cell's weekday, or NaN."""
    return _first_back(row, likeness.today, likeness.today - (likeness.today - day_of(cell)) % 7, 7)


@hot
def _first_back(row: Floats, today: int, day: int, stride: int) -> float:
    while day > today - _DAYS:
        if not np.isnan(row[_column_of(day)]):
            return row[_column_of(day)]
        day -= stride
    return np.nan
