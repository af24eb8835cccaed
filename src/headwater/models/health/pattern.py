"""A daily pattern that has kept its shape but moved to other hours."""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR, WEEK
from headwater.models.health.day import moments
from headwater.models.health.finding import PATTERN, confirm, is_normal_by_now
from headwater.models.health.usual import quantile_of_few

SHAPE = np.dtype(
    [
        ("days", "f8"),
        ("means", "f8", (24,)),
        ("variances", "f4", (24,)),
        ("misfit", "f8"),  # a day's usual one
        ("log_size", "f8"),  # of a day's deviation
    ]
)
SHIFTS = np.dtype(
    [
        ("working", SHAPE),
        ("free", SHAPE),
        ("evidence", "f4", (24,)),  # for each shift in hours: Page's cumulative sum of log-likelihood ratios
        ("runs", "i4", (24,)),  # the days in that sum
    ]
)

_FEWEST_HOURS, _FEWEST_DAYS, _MEMORY = 18, 4, 30.0
_LEAST_SHIFT = 2  # hours: habits and daylight saving time move patterns by one
_LEAST_PATTERN, _BY_CHANCE = 0.08, 2.0  # shares of a day's variance that its shape explains
_LEAST_VARIANCE = 0.1
_TAILS = 4.0  # Student's degrees of freedom
_INDEPENDENT = 0.3  # neighbouring hours say much the same
_FULL_SIZE = 0.67  # of the usual deviation: a flatter day, such as a holiday, counts for less
_TOLERANCE = 1.5  # beyond the usual misfit: a day that fits at no shift speaks for none
_MOST_PER_DAY, _SLACK, _LIMIT = 3.0, 0.5, 7.0
_QUIET = WEEK


@hot
def judge(shifts: Record, finding: Record, time: int, free: int, hours: Floats) -> None:
    """Take a day's hourly means, which are overwritten."""
    count, _, variance = moments(hours)
    if count < _FEWEST_HOURS or not variance > 0:
        return
    _standardize(hours)
    shape, log_size = shifts.free if free else shifts.working, np.log(variance) / 2
    best, gain = 0, 0.0
    if _has_pattern(shifts.working) and _has_pattern(shape):
        best, gain = _weigh(shifts, shape, hours, min(np.exp(log_size - shape.log_size) / _FULL_SIZE, 1.0))
    evidence, shift = shifts.evidence[best], (best + 11) % 24 - 11
    if gain <= 0 or abs(shift) < _LEAST_SHIFT or evidence < _LIMIT / 2:
        _learn(shape, hours, log_size)
    elif evidence > _LIMIT:
        since = time - shifts.runs[best] * DAY
        confirm(finding, PATTERN, since, time, _QUIET, evidence / _LIMIT, (float(shift * HOUR), 0.0, 0.0))
        if is_normal_by_now(finding, time):
            _forget(shifts)


@hot
def _has_pattern(shape: Record) -> bool:
    """The mean of a few days always has some shape."""
    return shape.days >= _FEWEST_DAYS and moments(shape.means)[2] > _LEAST_PATTERN + _BY_CHANCE / shape.days


@hot
def _standardize(hours: Floats) -> None:
    """As roots of the heights above the day's least, so that one busy hour does not decide."""
    least = quantile_of_few(hours, 0.0)
    for hour in range(24):
        hours[hour] = np.sqrt(hours[hour] - least)
    _, mean, variance = moments(hours)
    for hour in range(24):
        hours[hour] = (hours[hour] - mean) / np.sqrt(variance)


@hot
def _misfit(shape: Record, hours: Floats, shift: int) -> float:
    """The negative log-likelihood. Quiet hours vary least, so activity there says most."""
    total = 0.0
    for hour in range(24):
        distance = hours[(hour + shift) % 24] - shape.means[hour]
        if not np.isnan(distance):
            total += np.log1p(distance**2 / (_TAILS * (shape.variances[hour] + _LEAST_VARIANCE)))
    return _INDEPENDENT * (_TAILS + 1) / 2 * total


@hot
def _weigh(shifts: Record, shape: Record, hours: Floats, weight: float) -> tuple[int, float]:
    """Add a day to the evidence. Return the likeliest shift, and what it gained."""
    unshifted, best, best_gain = _misfit(shape, hours, 0), 0, 0.0
    for shift in range(1, 24):
        misfit = _misfit(shape, hours, shift)
        gain = min(unshifted - misfit - _SLACK, _MOST_PER_DAY) - max(misfit - shape.misfit - _TOLERANCE, 0.0)
        evidence = shifts.evidence[shift] + weight * max(gain, -_MOST_PER_DAY)
        shifts.evidence[shift] = max(evidence, 0.0)
        shifts.runs[shift] = shifts.runs[shift] + 1 if evidence > 0 else 0
        if evidence > shifts.evidence[best]:
            best, best_gain = shift, gain
    return best, best_gain


@hot
def _learn(shape: Record, hours: Floats, log_size: float) -> None:
    shape.days = min(shape.days + 1, _MEMORY)
    shape.log_size += (log_size - shape.log_size) / shape.days
    if shape.days > 2:  # it takes two days to know a variance
        shape.misfit += (_misfit(shape, hours, 0) - shape.misfit) / (shape.days - 2)
    for hour in range(24):
        news = hours[hour] - shape.means[hour]
        if not np.isnan(news):
            shape.means[hour] += news / shape.days
            shape.variances[hour] += (news * (hours[hour] - shape.means[hour]) - shape.variances[hour]) / shape.days


@hot
def _forget(shifts: Record) -> None:
    shifts.working.days = shifts.free.days = 0.0
    for shift in range(24):
        shifts.evidence[shift], shifts.runs[shift] = 0.0, 0
