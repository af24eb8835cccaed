"""A device's usual day, remembered in several ways: one row for each bin of the local day.

A bin is as long as the device's step, but at least five minutes and at most a day.
"""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot, part
from headwater.core.times import DAY, MINUTE
from headwater.models.agenda import HOLIDAY, WORKING

# Fields of any day.
COUNT, FAST, SLOW, MIDDLE, DEVIATION, ERROR_SIZE, LATEST = range(7)
# Fields of working days, and then the same of free days, from `kind_of`.
KIND_COUNT, KIND_LAST, KIND_FAST, KIND_USUAL, KIND_SLOW, KIND_MIDDLE, _KIND_FIELDS = range(7)
_KINDS = LATEST + 1
# Fields of each weekday, from `weekday_of`: its distance from the usual day of its kind, and its last reading.
OFFSET_COUNT, OFFSET, READING, READING_TIME, _WEEKDAY_FIELDS = range(5)
_WEEKDAYS = _KINDS + 2 * _KIND_FIELDS
# Last come, for each covariate, its usual value on working and on free days.
_COVARIATES = _WEEKDAYS + 7 * _WEEKDAY_FIELDS

_SHORTEST_BIN = 5 * MINUTE
_SUNDAY = 6

# The share of a day's news that each profile takes in.
_FAST_RATE, _SLOW_RATE = 0.3, 0.05
_KIND_FAST_RATE, USUAL_RATE, _KIND_SLOW_RATE = 0.45, 0.15, 0.03
_OFFSET_RATE = 0.12
_MIDDLE_RATE = 0.15


@part
def regridded(old: Floats, step: int, covariates: int) -> Floats:
    """Profiles with the bins that suit a step, starting from what the old ones hold."""
    new = queues.zeros(max(1, DAY // max(step, _SHORTEST_BIN)), _COVARIATES + 2 * covariates)
    if old.shape[1] == new.shape[1]:
        for place in range(len(new)):
            queues.copy_row(old, place * len(old) // len(new), new, place)
    return new


@hot
def bin_of(profiles: Floats, cell: Record) -> int:
    return cell.clock * len(profiles) // DAY


@hot
def kind_of(cell: Record) -> int:
    return _KINDS + _KIND_FIELDS * (cell.day_type != WORKING)


@hot
def weekday_of(cell: Record) -> int:
    return _WEEKDAYS + _WEEKDAY_FIELDS * (_SUNDAY if cell.day_type == HOLIDAY else cell.weekday)


@hot
def covariate_of(cell: Record, covariate: int) -> int:
    return _COVARIATES + 2 * covariate + (cell.day_type != WORKING)


@hot
def usual(profiles: Floats, place: int, cell: Record, fallback: float) -> float:
    """The first guess for a cell, which everything else corrects."""
    if profiles[place, kind_of(cell) + KIND_COUNT] > 0:
        return profiles[place, kind_of(cell) + KIND_USUAL]
    return profiles[place, SLOW] if profiles[place, COUNT] > 0 else fallback


@hot
def share_of_bin(profiles: Floats, step: int) -> float:
    return min(1.0, step * len(profiles) / DAY)


@hot
def learn(profiles: Floats, cell: Record, value: float, step: int) -> None:
    row, kind, weekday = profiles[bin_of(profiles, cell)], kind_of(cell), weekday_of(cell)
    share = share_of_bin(profiles, step)
    expected = row[kind + KIND_USUAL] if row[kind + KIND_COUNT] > 0 else value
    row[COUNT] += 1
    row[kind + KIND_COUNT] += 1
    row[weekday + OFFSET_COUNT] += 1
    # While readings are few, each profile is their plain mean.
    start, kind_start = 1 / row[COUNT], 1 / row[kind + KIND_COUNT]
    row[DEVIATION] += max(start, share * _SLOW_RATE) * (abs(value - expected) - row[DEVIATION])
    row[FAST] += max(start, share * _FAST_RATE) * (value - row[FAST])
    row[SLOW] += max(start, share * _SLOW_RATE) * (value - row[SLOW])
    row[kind + KIND_LAST] += max(kind_start, share) * (value - row[kind + KIND_LAST])
    row[kind + KIND_FAST] += max(kind_start, share * _KIND_FAST_RATE) * (value - row[kind + KIND_FAST])
    row[kind + KIND_USUAL] += max(kind_start, share * USUAL_RATE) * (value - row[kind + KIND_USUAL])
    row[kind + KIND_SLOW] += max(kind_start, share * _KIND_SLOW_RATE) * (value - row[kind + KIND_SLOW])
    row[MIDDLE] = _nudged(row[MIDDLE], value, start, share * row[DEVIATION])
    row[kind + KIND_MIDDLE] = _nudged(row[kind + KIND_MIDDLE], value, kind_start, 1.5 * share * row[DEVIATION])
    rate = max(1 / (1 + row[weekday + OFFSET_COUNT]), share * _OFFSET_RATE)
    row[weekday + OFFSET] += rate * (value - expected - row[weekday + OFFSET])
    calendar_day = _WEEKDAYS + _WEEKDAY_FIELDS * cell.weekday
    row[LATEST], row[calendar_day + READING], row[calendar_day + READING_TIME] = value, value, cell.time


@hot
def _nudged(middle: float, value: float, start: float, deviation: float) -> float:
    """A step of bounded size towards a value. Repeated, it settles at the median."""
    if start > 0.3:
        return middle + start * (value - middle)
    limit = _MIDDLE_RATE * deviation
    return middle + min(max(value - middle, -limit), limit)


@hot
def last_day(profiles: Floats, place: int) -> float:
    """The latest reading at this time of day."""
    return profiles[place, LATEST] if profiles[place, COUNT] > 0 else np.nan


@hot
def last_week(profiles: Floats, place: int, cell: Record) -> float:
    """The latest reading at this time of the week."""
    weekday = _WEEKDAYS + _WEEKDAY_FIELDS * cell.weekday
    return profiles[place, weekday + READING] if profiles[place, weekday + READING_TIME] != 0 else np.nan
