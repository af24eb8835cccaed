"""Zeros that stand for missing readings. They are kept out of the device's past, which holds again when they end."""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models.default import profiles

OUTAGE = np.dtype(
    [
        ("zeros", "i8"),  # the latest readings in a row
        ("ongoing", "i8"),  # whether those are an outage
        ("habit", "f8"),  # the number of recent runs of zeros
    ]
)

_DEVIATIONS, _FEWEST_READINGS = 3.0, 4  # a zero is suspect this far from the usual value, in a bin with so many
_MOST_HABIT, _HABIT_SPAN = 1.5, 21 * DAY  # weekly runs are believed from the fourth on
_LASTING = 3  # an outage is expected to last this many times as long in all as it has


@hot
def covers(outage: Record, day: Floats, cell: Record, value: float, step: int) -> bool:
    """Take in a reading, and say whether it is part of an outage."""
    outage.habit *= _HABIT_SPAN / (_HABIT_SPAN + step)
    if value != 0:
        outage.zeros, outage.ongoing = 0, False
        return False
    if outage.zeros == 0:
        row = day[profiles.bin_of(day, cell)]
        suspect = abs(profiles.usual(row, cell, 0.0)) > _DEVIATIONS * row[profiles.DEVIATION]
        outage.ongoing = suspect and row[profiles.COUNT] >= _FEWEST_READINGS and outage.habit < _MOST_HABIT
        outage.habit += 1
    outage.zeros += 1
    return outage.ongoing > 0


@hot
def lasts(outage: Record, lead: float) -> bool:
    """Until some steps after the last reading before it."""
    return outage.ongoing > 0 and lead <= _LASTING * outage.zeros
