"""One local day of a sensor as hourly means, for the tests that compare days."""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot

DAY_SO_FAR = np.dtype(
    [
        ("number", "i8"),
        ("free", "i8"),  # by the device's calendar
        ("spoiled", "i8"),  # by another fault
        ("hours_before", "i8"),  # in how many hours the day before had values
        ("means", "f8", (24,)),
        ("counts", "i4", (24,)),
    ]
)

_COMPLETE = 0.75  # of the hours of the day before


@hot
def add(day: Record, hour: int, value: float) -> None:
    day.counts[hour] += 1
    day.means[hour] += (value - day.means[hour]) / day.counts[hour]


@hot
def finish(day: Record) -> bool:
    """Mark the hours without values as missing, and say whether the day can be compared with others."""
    hours = 0
    for hour in range(24):
        hours += day.counts[hour] > 0
        if not day.counts[hour]:
            day.means[hour] = np.nan
    complete, day.hours_before = hours >= _COMPLETE * day.hours_before > 0, hours
    return complete and hours > 0 and not day.spoiled


@hot
def begin(day: Record, number: int, free: bool) -> None:
    day.number, day.free, day.spoiled = number, free, 0
    for hour in range(24):
        day.means[hour], day.counts[hour] = 0.0, 0


@hot
def moments(values: Floats) -> tuple[int, float, float]:
    """The count, mean and variance of the values that are not missing."""
    count, mean, squares = 0, 0.0, 0.0
    for value in values:
        if not np.isnan(value):
            count += 1
            news = value - mean
            mean += news / count
            squares += news * (value - mean)
    return count, mean, squares / max(count, 1)
