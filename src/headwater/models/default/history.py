"""What a device's past says about a cell, in plain terms for other models. All is in the unit of the readings."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.models.default import analogues, profiles
from headwater.models.default.past import Past

FEATURES = (
    "last",  # the latest reading
    "last_surprise",  # its distance from the usual value at its time of day
    "last_change",  # of that distance
    "day_surprise",  # the mean distance over about a day
    "week_mean",
    # At the cell's time of day:
    "last_day",
    "last_week",
    "recent_days",
    "recent_weeks",
    "usual",  # on working or on free days
    "usual_weekday",
    "similar_days",
)
HISTORY = np.dtype([(name, "f8") for name in (*FEATURES, "size")])
"""`size` is that of a usual reading, and changes only slowly."""


@hot
def describe(out: Record, past: Past, place: int, cell: Record, guess: float) -> None:
    recent, row = past.recent, past.profiles[place]
    out.last, out.last_surprise, out.last_change = recent.value, recent.residual, recent.change
    out.day_surprise, out.week_mean, out.similar_days = recent.day_residual, recent.level, guess
    out.last_day = analogues.last_day(past.likeness, past.history[place])
    out.last_week = analogues.last_week(past.likeness, past.history[place], cell)
    out.recent_days = row[profiles.FAST] if row[profiles.COUNT] > 0 else np.nan
    out.recent_weeks = row[profiles.SLOW] if row[profiles.COUNT] > 0 else np.nan
    out.usual = profiles.usual(row, cell, recent.level)
    out.usual_weekday = out.usual + row[profiles.weekday_of(cell) + profiles.OFFSET]
    out.size = max(abs(past.fence.center), past.fence.spread)
