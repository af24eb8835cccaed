"""A device's usual day, remembered in several ways: one row for each bin of the local day.

A bin is as long as the device's step, but at least five minutes and at most a day.
"""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot, part
from headwater.core.times import DAY, MINUTE
from headwater.models.agenda import HOLIDAY, WORKING

# Fields of any day. `MIDDLE` is about the median; `ERROR_SIZE`, `BIAS` and `LAST_ERROR` are of the forecasts' errors.
COUNT, FAST, SLOW, MIDDLE, DEVIATION, ERROR_SIZE, BIAS, LAST_ERROR, _STRANGE, _KINDS = range(10)
# Fields of working days, and then the same of free days, from `kind_of`.
KIND_COUNT, KIND_FAST, KIND_USUAL, KIND_SLOW, _KIND_FIELDS = range(5)
# Fields of each weekday, from `weekday_of`: its distance from the usual day of its kind.
_OFFSET_COUNT, OFFSET, _WEEKDAY_FIELDS = range(3)
_WEEKDAYS = _KINDS + 2 * _KIND_FIELDS
# Fields of each covariate on working and on free days, from `_covariate_of`. After the covariates come the readings
# themselves once more, but only those that had covariates, so that both usual values stem from the same times.
_COVARIATE_COUNT, _COVARIATE_USUAL, _COVARIATE_FIELDS = range(3)
_COVARIATES = _WEEKDAYS + 7 * _WEEKDAY_FIELDS

_SHORTEST_BIN = 5 * MINUTE
_SUNDAY = 6

# The share of a day's news that each profile takes in.
_FAST_RATE, _SLOW_RATE = 0.3, 0.04
_KIND_FAST_RATE, USUAL_RATE, _KIND_SLOW_RATE = 0.5, 0.15, 0.03
_OFFSET_RATE, _BIAS_RATE, _LAST_ERROR_RATE = 0.1, 0.1, 0.5
_MIDDLE_RATE = 0.15  # of the usual deviation
_LARGEST_OFFSET_NEWS = 1.5  # usual deviations

# A bin is outdated when its readings are this many deviations off, and off by this factor, for this many days.
_STRANGE_DEVIATIONS, _STRANGE_FACTOR, _STRANGE_DAYS = 4.0, 3.0, 3


@part
def regridded(old: Floats, step: int, covariates: int) -> Floats:
    """Profiles with the bins that suit a step, starting from what the old ones hold."""
    width = _COVARIATES + 2 * _COVARIATE_FIELDS * (covariates + 1 if covariates else 0)
    new = queues.zeros(max(1, DAY // max(step, _SHORTEST_BIN)), width)
    if old.shape[1] == new.shape[1]:
        for place in range(len(new)):
            queues.copy_row(old, place * len(old) // len(new), new, place)
    return new


@hot
def bin_of(profiles: Floats, cell: Record) -> int:
    return cell.clock * len(profiles) // DAY


@hot
def share_of_bin(profiles: Floats, step: int) -> float:
    return min(1.0, step * len(profiles) / DAY)


@hot
def kind_of(cell: Record) -> int:
    return _KINDS + _KIND_FIELDS * (cell.day_type != WORKING)


@hot
def weekday_of(cell: Record) -> int:
    return _WEEKDAYS + _WEEKDAY_FIELDS * (_SUNDAY if cell.day_type == HOLIDAY else cell.weekday)


@hot
def usual(row: Floats, cell: Record, fallback: float) -> float:
    """A bin's mean over about the last week's worth of days of the cell's kind."""
    if row[kind_of(cell) + KIND_COUNT] > 0:
        return row[kind_of(cell) + KIND_USUAL]
    return row[SLOW] if row[COUNT] > 0 else fallback


@hot
def clipped(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@hot
def restart_if_outdated(row: Floats, cell: Record, value: float, share: float) -> bool:
    """Empty a bin whose readings have been nothing like it for days. Its slow means would take months to follow."""
    unusual = abs(value - usual(row, cell, value)) > _STRANGE_DEVIATIONS * row[DEVIATION]
    far = abs(value - row[SLOW]) > (_STRANGE_FACTOR - 1) * min(abs(value), abs(row[SLOW]))
    row[_STRANGE] = row[_STRANGE] + share if unusual and far else 0.0
    if row[_STRANGE] < _STRANGE_DAYS:
        return False
    for field in range(len(row)):
        row[field] = 0.0
    return True


@hot
def learn(row: Floats, cell: Record, value: float, error: float, share: float) -> None:
    """Learn a reading that covers a share of its bin, and its forecast's error."""
    kind, weekday, news = kind_of(cell), weekday_of(cell), value - usual(row, cell, value)
    row[COUNT] += 1
    row[kind + KIND_COUNT] += 1
    row[weekday + _OFFSET_COUNT] += 1
    # While readings are few, each profile is their plain mean.
    start, kind_start = 1 / row[COUNT], 1 / row[kind + KIND_COUNT]
    row[DEVIATION] += max(start, share * _SLOW_RATE) * (abs(news) - row[DEVIATION])
    row[FAST] += max(start, share * _FAST_RATE) * (value - row[FAST])
    row[SLOW] += max(start, share * _SLOW_RATE) * (value - row[SLOW])
    row[kind + KIND_FAST] += max(kind_start, share * _KIND_FAST_RATE) * (value - row[kind + KIND_FAST])
    row[kind + KIND_USUAL] += max(kind_start, share * USUAL_RATE) * (value - row[kind + KIND_USUAL])
    row[kind + KIND_SLOW] += max(kind_start, share * _KIND_SLOW_RATE) * (value - row[kind + KIND_SLOW])
    row[BIAS] += share * _BIAS_RATE * (error - row[BIAS])
    row[LAST_ERROR] += share * _LAST_ERROR_RATE * (error - row[LAST_ERROR])
    # Steps of bounded size settle at the median.
    limit = share * _MIDDLE_RATE * row[DEVIATION]
    row[MIDDLE] += start * (value - row[MIDDLE]) if start > _FAST_RATE else clipped(value - row[MIDDLE], limit)
    if kind_start < 1:
        rate = max(1 / (1 + row[weekday + _OFFSET_COUNT]), share * _OFFSET_RATE)
        row[weekday + OFFSET] += rate * clipped(news - row[weekday + OFFSET], _LARGEST_OFFSET_NEWS * row[DEVIATION])


@hot
def _covariate_of(covariate: int, working: bool) -> int:
    return _COVARIATES + _COVARIATE_FIELDS * (2 * covariate + working)


@hot
def usual_covariate(row: Floats, cell: Record, covariate: int) -> float:
    """On days of the cell's kind, or else of the other kind, or else NaN."""
    for working in (cell.day_type == WORKING, cell.day_type != WORKING):
        if row[_covariate_of(covariate, working) + _COVARIATE_COUNT] > 0:
            return row[_covariate_of(covariate, working) + _COVARIATE_USUAL]
    return np.nan


@hot
def learn_covariate(row: Floats, cell: Record, covariate: int, value: float, share: float) -> float:
    """Learn a covariate's value at the pace of the device's own, and say how far it lies from the usual one."""
    first = _covariate_of(covariate, cell.day_type == WORKING)
    surprise = value - row[first + _COVARIATE_USUAL]
    count = row[first + _COVARIATE_COUNT] = row[first + _COVARIATE_COUNT] + 1
    row[first + _COVARIATE_USUAL] += max(1 / count, share * USUAL_RATE) * surprise
    return surprise if count > 1 else 0.0
