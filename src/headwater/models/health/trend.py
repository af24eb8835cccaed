"""A level that moves steadily, over days or weeks, to where it has not been."""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot
from headwater.core.times import DAY, WEEK
from headwater.models.health.day import moments
from headwater.models.health.finding import DRIFTING, confirm, is_open
from headwater.models.health.usual import quantile_of_few

_DAYS = 56
TREND = np.dtype(
    [
        ("count", "i8"),
        ("means", "f8", (_DAYS,)),  # the newest day first
        ("floors", "f8", (_DAYS,)),  # use and weather move these far less than the means, but an offset moves both
        ("deviations", "f4", (_DAYS,)),
    ]
)

_FLOOR = 0.15  # a quantile of the day's hours
_SPANS = (8, 11, 14, 18, 23, 28)  # days
_FEWEST_BEFORE = 14  # days
_LEAST_RISE = 2.0  # deviations of the values before
_CLEAR_RISE = 6.0  # deviations of the days around the line
_NEW_GROUND = 0.5  # of the rise must lie beyond the levels before
_USUAL_LEVELS = 0.9  # a quantile of those
_STEEPER = 3.0  # times the slope before: a total that always rises does not drift
_STILL_DRIFTING = 0.6  # of the limit


@hot
def judge(trend: Record, finding: Record, time: int, hours: Floats) -> None:
    """Take a day's hourly means."""
    _add(trend, hours)
    for span in _SPANS:
        if trend.count < span + _FEWEST_BEFORE:
            return
        deviation = _deviation_before(trend, span)
        for levels in (trend.means, trend.floors):
            rise = _steady_rise(levels[:span])
            excess = abs(rise) / (_LEAST_RISE * deviation) if deviation > 0 else 0.0
            needed = _STILL_DRIFTING if is_open(finding) else 1.0
            if excess > needed and _is_new(levels[0], levels[span : trend.count], rise, span):
                confirm(finding, DRIFTING, time - span * DAY, time, WEEK, excess, (rise, float(span), deviation))


@hot
def _add(trend: Record, hours: Floats) -> None:
    trend.count = min(trend.count + 1, _DAYS)
    for day in range(trend.count - 1, 0, -1):
        trend.means[day], trend.floors[day] = trend.means[day - 1], trend.floors[day - 1]
        trend.deviations[day] = trend.deviations[day - 1]
    _, mean, variance = moments(hours)
    trend.means[0], trend.floors[0], trend.deviations[0] = mean, quantile_of_few(hours, _FLOOR), np.sqrt(variance)


@hot
def _deviation_before(trend: Record, span: int) -> float:
    within = 0.0
    for day in range(span, trend.count):
        within += float(trend.deviations[day]) ** 2 / (trend.count - span)
    return np.sqrt(within + moments(trend.means[span : trend.count])[2])


@hot
def _line(levels: Floats) -> tuple[float, float]:
    """The rise per day by least squares, and the variance that this leaves."""
    count, mean, variance = moments(levels)
    day_variance, covariance = (count**2 - 1) / 12, 0.0
    for day in range(count):
        covariance += ((count - 1) / 2 - day) * (levels[day] - mean) / count
    return covariance / day_variance, max(variance - covariance**2 / day_variance, 0.0)


@hot
def _left_by_step(levels: Floats) -> float:
    """The variance that the best single step leaves."""
    count, mean, variance = moments(levels)
    total = explained = 0.0
    for days in range(1, count):
        total += levels[days - 1] - mean
        explained = max(explained, total**2 / (days * (count - days)))
    return variance - explained


@hot
def _steady_rise(levels: Floats) -> float:
    """Zero, unless the days lie close to a line, and closer than to a shift of level."""
    slope, left = _line(levels)
    rise = slope * len(levels)
    return rise if abs(rise) > _CLEAR_RISE * np.sqrt(left) and 2 * left < _left_by_step(levels) else 0.0


@hot
def _is_new(level: float, before: Floats, rise: float, span: int) -> bool:
    edge = quantile_of_few(before, _USUAL_LEVELS if rise > 0 else 1 - _USUAL_LEVELS)
    return (level - edge) / rise > _NEW_GROUND and _line(before)[0] * span / rise < 1 / _STEEPER
