"""A second look at a forecast: a small regression for each part of the day, as nights and days err in different ways.

Its features are those that need the draft, and those whose weight depends most on the time of day.
"""

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models import ridge
from headwater.models.default import profiles

PARTS = 6

PRIORS = {
    "crowd": 0.5,  # the way to where the analogues lie thickest
    "echo": 0.1,
    "last_error": 0.05,  # around this time of day
    "correction": 0.05,  # that the draft makes to the first guess
    "value": 0.0,  # the last reading
    # As in the first regression.
    "neighbours": 0.0,
    "gap": 0.0,
    "scatter": 0.0,
}
PRECISION = 80.0

FEATURES = np.dtype([(name, "f8") for name in PRIORS])
SUMS_SHAPE = (PARTS, len(PRIORS) + ridge.EXTRA_ROWS, len(PRIORS))

_FULL_SAY = 1.5  # while the usual residual is at most this many usual errors


@hot
def part_of(cell: Record) -> int:
    return cell.clock * PARTS // DAY


@hot
def damp(x: Floats, line_share: float, error: float, residual: float) -> None:
    """The past has little to add where other streams explain it: the usual error is then far below the residual."""
    say = (1 - line_share) * (_FULL_SAY * error / residual if _FULL_SAY * error < residual else 1.0)
    for i in range(len(x)):
        x[i] *= say


@hot
def fill(x: Record, first: Record, head: Record, day: Floats, place: int, fade: float) -> None:
    """All features but the crowd and the echo, given those of the first regression."""
    around = day[place - 1, profiles.LAST_ERROR] + day[place + 1 - len(day), profiles.LAST_ERROR]
    x.last_error = day[place, profiles.LAST_ERROR] / 2 + around / 4
    x.correction, x.value = head.draft - head.guess, (head.last - head.draft) * fade
    x.neighbours, x.gap, x.scatter = first.neighbours, first.gap, first.scatter
