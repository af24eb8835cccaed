"""A daily pattern that has kept its shape but moved to other hours."""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR
from headwater.core.zones import weekday_of
from headwater.models.health.day import moments
from headwater.models.health.finding import PATTERN, confirm, is_normal_by_now, is_open
from headwater.models.health.usual import quantile

PATTERN_SO_FAR = np.dtype(
    [
        ("shapes", "f4", (2, 24)),  # of working days, and of weekends
        ("days", "f8", (2,)),
        ("fits", "f8", (2,)),  # the mean correlation of a day with its shape
        ("variances", "f8", (2,)),  # of that correlation
        ("evidence", "f4", (24,)),  # for each shift in hours: Page's cumulative sum of log-likelihood ratios
        ("runs", "i4", (24,)),  # the days in that sum
    ]
)

_FEWEST_HOURS, _FEWEST_DAYS, _MEMORY = 18, 4, 30.0
_LEAST_SHIFT = 2  # hours: habits and daylight saving time move patterns by one
_LEAST_VARIANCE = 0.01
_MOST_PER_DAY, _SLACK, _LIMIT = 3.0, 0.5, 7.0
_QUIET = 4 * DAY


@hot
def judge(pattern: Record, finding: Record, time: int, number: int, hours: Floats) -> None:
    """Take a day's hourly means, which are overwritten."""
    if not _standardize(hours):
        return
    weekend = int(weekday_of(number) >= 5)
    best, gain = _weigh(pattern, weekend, hours) if pattern.days[weekend] >= _FEWEST_DAYS else (0, 0.0)
    evidence, shift = pattern.evidence[best], (best + 11) % 24 - 11
    if evidence > _LIMIT and gain > 0 and abs(shift) >= _LEAST_SHIFT:
        since = time - pattern.runs[best] * DAY
        confirm(finding, PATTERN, since, time, _QUIET, evidence / _LIMIT, (float(shift * HOUR), 0.0, 0.0))
    if evidence > _LIMIT and is_normal_by_now(finding, time):
        _forget(pattern)
    elif evidence < _LIMIT / 3 or abs(shift) < _LEAST_SHIFT or not (gain > 0 or is_open(finding)):
        _learn(pattern, weekend, hours)


@hot
def _standardize(hours: Floats) -> bool:
    """Roots of the heights above the day's least, so that one busy hour does not decide. Missing hours become 0."""
    least = quantile(hours, 0.0)
    for hour in range(24):
        hours[hour] = np.sqrt(hours[hour] - least)
    count, mean, variance = moments(hours)
    for hour in range(24):
        hours[hour] = 0.0 if np.isnan(hours[hour]) else (hours[hour] - mean) / np.sqrt(count * variance)
    return count >= _FEWEST_HOURS and variance > 0


@hot
def _correlation(pattern: Record, weekend: int, hours: Floats, shift: int) -> float:
    product = squares = 0.0
    for hour in range(24):
        product += pattern.shapes[weekend, hour] * hours[(hour + shift) % 24]
        squares += pattern.shapes[weekend, hour] ** 2
    return product / np.sqrt(squares) if squares > 0 else 0.0


@hot
def _misfit(pattern: Record, weekend: int, hours: Floats, shift: int) -> float:
    shortfall = max(pattern.fits[weekend] - _correlation(pattern, weekend, hours, shift), 0.0)
    return shortfall**2 / (2 * (pattern.variances[weekend] + _LEAST_VARIANCE))


@hot
def _weigh(pattern: Record, weekend: int, hours: Floats) -> tuple[int, float]:
    """Add a day to the evidence. Return the likeliest shift, and what it gained."""
    # A day that fits at no shift, such as a holiday, says nothing.
    unshifted = min(_misfit(pattern, weekend, hours, 0), _MOST_PER_DAY + _SLACK)
    best, best_gain = 0, 0.0
    for shift in range(1, 24):
        gain = max(unshifted - _misfit(pattern, weekend, hours, shift) - _SLACK, -_MOST_PER_DAY)
        pattern.evidence[shift] = max(pattern.evidence[shift] + gain, 0.0)
        pattern.runs[shift] = pattern.runs[shift] + 1 if pattern.evidence[shift] else 0
        if pattern.evidence[shift] > pattern.evidence[best]:
            best, best_gain = shift, gain
    return best, best_gain


@hot
def _learn(pattern: Record, weekend: int, hours: Floats) -> None:
    days = pattern.days[weekend] = min(pattern.days[weekend] + 1, _MEMORY)
    if days > 1:
        news = _correlation(pattern, weekend, hours, 0) - pattern.fits[weekend]
        pattern.fits[weekend] += news / (days - 1)
        pattern.variances[weekend] += (news**2 * (days - 2) / (days - 1) - pattern.variances[weekend]) / (days - 1)
    for hour in range(24):
        pattern.shapes[weekend, hour] += (hours[hour] - pattern.shapes[weekend, hour]) / days


@hot
def _forget(pattern: Record) -> None:
    pattern.days[0] = pattern.days[1] = 0.0
    for shift in range(24):
        pattern.evidence[shift], pattern.runs[shift] = 0.0, 0
