"""What other streams say about a cell. A value that is missing or wild is taken to be the usual one.

Columns are standardized, and a surprise is a distance from the usual value at that time of day.
"""

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models import fence
from headwater.models.default import profiles
from headwater.models.fence import standardized

FUTURE_PRECISIONS = {
    "surprise": 30.0,
    "around": 300.0,  # the neighbouring steps
    "bend": 300.0,  # as between heating and cooling
    "last_surprise": 300.0,  # these two take out what the latest residuals owe to the column
    "day_surprise": 300.0,
}
"""The regression's features from a future column, and the inverse variance of the belief that each has no effect."""

FEATURES = np.dtype([(name, "f8") for name in FUTURE_PRECISIONS])
MEASURED_PRECISION = 3000.0

INPUTS = np.dtype([("now", "f8"), ("before", "f8"), ("after", "f8"), ("wide", "f8")])
"""The net's inputs from a future column. Forecasts are often early or late, so nearby steps count too."""

FUTURE = np.dtype([("fence", fence.FENCE), ("last_surprise", "f8"), ("day_surprise", "f8")])
MEASURED = np.dtype([("fence", fence.FENCE), ("level", "f8")])

_NEAR, _WIDE = 3, 8  # steps to either side
_DAY_SPAN, _MOST_DAY_RATE = DAY // 2, 0.3


@hot
def fill_inputs(inputs: Record, bounds: Record, values: Floats, place: int, usual: float) -> bool:
    """From a column's values for all cells of an issue. Say whether the one at `place` is there, or never was."""
    now = standardized(bounds, values[place])
    present = not np.isnan(now)
    inputs.now = now if present else fence.limited(standardized(bounds, usual))
    inputs.before = _mean_of(bounds, values[max(place - _NEAR, 0) : place], inputs.now)
    inputs.after = _mean_of(bounds, values[place + 1 : place + 1 + _NEAR], inputs.now)
    inputs.wide = _mean_of(bounds, values[max(place - _WIDE, 0) : place + 1 + _WIDE], inputs.now) / 2
    return present or not fence.is_ready(bounds)


@hot
def _mean_of(bounds: Record, values: Floats, fallback: float) -> float:
    total, count = 0.0, 0
    for value in values:
        if abs(value - bounds.center) <= fence.reach(bounds):
            total, count = total + value, count + 1
    return fence.limited(standardized(bounds, total / count) if count else fallback)


@hot
def fill_features(x: Record, column: Record, inputs: Record, usual: float, fade: float, scale: float) -> None:
    """Multiplied by a scale of the readings, the features are in their unit, like all the others."""
    usual = standardized(column.fence, usual)
    if np.isnan(usual):
        usual = inputs.now
    x.surprise = scale * (inputs.now - usual)
    x.around = scale * ((inputs.before + inputs.after) / 2 - inputs.now)
    x.bend = scale * (abs(inputs.now) - abs(usual))
    x.last_surprise, x.day_surprise = scale * column.last_surprise * fade, scale * column.day_surprise


@hot
def learn_future(columns: Records, row: Floats, cell: Record, step: int, share: float, values: Floats) -> bool:
    """Learn the values that were expected for a cell. Say whether all are sound, of the columns that ever had any."""
    sound = True
    for c in range(len(columns)):
        column, bounds = columns[c], columns[c].fence
        if not fence.is_ready(bounds):
            sound &= not fence.seed(bounds, values[c])
        elif fence.admit(bounds, values[c]):
            surprise = profiles.learn_covariate(row, cell, c, values[c], share)
            column.last_surprise = surprise / bounds.spread if bounds.spread > 0 else 0.0
            rate = min(_MOST_DAY_RATE, step / (_DAY_SPAN + step))
            column.day_surprise += rate * (column.last_surprise - column.day_surprise)
        else:
            sound = False
    return sound


@hot
def follow_measured(column: Record, value: float) -> float:
    """Learn a measured value, and say how many spreads it lies from its mean over the last few issues."""
    bounds = column.fence
    if not fence.is_ready(bounds):
        fence.seed(bounds, value)
        column.level = bounds.center
    elif fence.admit(bounds, value) and bounds.spread > 0:
        change = value - column.level
        column.level += profiles.USUAL_RATE * change
        return fence.limited(change / bounds.spread)
    return 0.0
