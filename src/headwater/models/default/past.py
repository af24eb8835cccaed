"""What a device remembers of its own readings, and how a reading gets in."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models import fence
from headwater.models.agenda import CELL
from headwater.models.default import analogues, ceiling, echo, profiles

RECENT = np.dtype(
    [
        ("count", "f8"),
        ("negative", "i8"),  # whether any reading was
        ("time", "i8"),
        ("value", "f8"),
        ("residual", "f8"),  # the distance from the usual value
        ("error", "f8"),  # of the model's own forecast
        ("change", "f8"),  # of the residual
        ("ceiling", ceiling.CEILING),
        ("echo", echo.ECHO),
        # Means over about a day:
        ("day_residual", "f8"),
        ("day_clipped", "f8"),  # of residuals cut to the usual size
        ("day_error", "f8"),
        ("day_usual", "f8"),  # of the usual values' sizes
        # Means over about a week:
        ("size", "f8"),  # of the residuals
        ("level", "f8"),
    ]
)

EARLY = np.dtype([("cell", CELL), ("value", "f8")])
"""One of the first readings, which wait until the fence can judge them."""

_DAY_SPAN, _SIZE_SPAN, _LEVEL_SPAN = DAY // 2, 3 * DAY, 8 * DAY
_MOST_DAY_RATE, _MOST_WEEK_RATE = 0.3, 0.1  # for long steps and after gaps
_LARGEST_ERROR = 3.0  # usual sizes of a residual


class Past(NamedTuple):
    step: int
    fence: Record
    early: Records
    recent: Record
    likeness: Record
    profiles: Floats
    history: Floats


@hot
def hold_back(past: Past, cell: Record, value: float) -> None:
    """Take one of the first readings. Until there are enough, all that is known is their median."""
    bounds, recent = past.fence, past.recent
    waiting = past.early[int(bounds.count)]
    waiting.cell, waiting.value = cell, value
    fence.seed(bounds, value)
    recent.time, recent.value, recent.level = cell.time, bounds.center, bounds.center
    recent.negative = bounds.center < 0
    recent.ceiling.highest, recent.ceiling.headroom = bounds.center, bounds.peak
    if fence.is_ready(bounds):
        for reading in past.early:
            if fence.admit(bounds, reading.value):
                remember(past, reading.cell, reading.value, 0.0, -np.inf)


@hot
def remember(past: Past, cell: Record, value: float, error: float, upper: float) -> None:
    """Learn a reading that the fence has admitted, how far it lay above its forecast, and that one's upper bound."""
    place, share = profiles.bin_of(past.profiles, cell), profiles.share_of_bin(past.profiles, past.step)
    row = past.profiles[place]
    if profiles.restart_if_outdated(row, cell, value, share):
        past.recent.count /= 2  # if many bins restart, so do the means over all of them
    _follow(past.recent, cell.time, value, profiles.usual(row, cell, value), error)
    profiles.learn(row, cell, value, profiles.clipped(error, _LARGEST_ERROR * past.recent.size), share)
    ceiling.learn(past.recent.ceiling, value, upper)
    echo.learn(past.recent.echo, past.recent.residual, past.recent.size)
    analogues.learn(past.likeness, past.history, place, cell, value, past.step)


@hot
def _follow(recent: Record, time: int, value: float, usual: float, error: float) -> None:
    residual, passed = value - usual, max(time - recent.time, 0)
    recent.count += 1
    recent.negative |= value < 0
    recent.time, recent.value, recent.change, recent.residual = time, value, residual - recent.residual, residual
    recent.error = error
    start = 1 / recent.count
    recent.size += max(start, min(_MOST_WEEK_RATE, passed / (_SIZE_SPAN + passed))) * (abs(residual) - recent.size)
    recent.level += max(start, min(_MOST_WEEK_RATE, passed / (_LEVEL_SPAN + passed))) * (value - recent.level)
    rate = max(start, min(_MOST_DAY_RATE, passed / (_DAY_SPAN + passed)))
    recent.day_residual += rate * (residual - recent.day_residual)
    recent.day_clipped += rate * (profiles.clipped(residual, recent.size) - recent.day_clipped)
    recent.day_error += rate * (error - recent.day_error)
    recent.day_usual += rate * (abs(usual) - recent.day_usual)
