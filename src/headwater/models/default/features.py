"""What a device's own past says about a cell. Each feature is a way in which it may differ from the first guess.

All are in the unit of the readings. To add one, give it a line in `PRIORS` and a value in `fill`.
"""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record
from headwater.core.kernel import hot
from headwater.core.times import DAY
from headwater.models.default import analogues, profiles
from headwater.models.default.past import Past
from headwater.models.default.profiles import clipped

PRIORS = {
    # Past days.
    "mean": 0.25,
    "neighbours": 0.15,  # the bins before and after
    "scatter": -0.1,  # where they disagree, the guess tends to be too high
    "last_week": 0.0,
    # The profiles.
    "fast": 0.0,
    "middle": 0.05,
    "level": 0.0,
    "kind_fast": 0.05,
    "kind_fast_clipped": 0.1,
    "kind_usual": 0.0,
    "kind_slow": 0.1,
    "weekday": 0.1,
    "bias": 0.45,
    # The latest readings, against what came before the analogues.
    "shift": 0.25,
    "shift_scaled": 0.35,
    "shift_confirmed": 0.25,  # as far as the last reading agrees
    "gap": -0.05,
    "gap_fast": 0.1,
    "gap_slow": 0.15,
    # The latest readings, against the profiles and the forecasts.
    "day_clipped": 0.1,
    "day_error": 0.05,
    "change": -0.05,
    # The last reading itself.
    "value": 0.0,
    "value_fast": 0.05,
    "value_slow": -0.05,
    "value_alike": 0.25,  # at times when the usual value is about the same
}
"""Each feature's weight before anything is learned: about what suits meters of buildings, homes and water mains."""

PRECISION = 100.0
"""The inverse variance of those beliefs."""

FEATURES = np.dtype([(name, "f8") for name in PRIORS])

_LASTING_SPAN, _LASTING_STEPS = 3 * DAY, 8
_GREATEST_RATIO = 4.0


class Fades(NamedTuple):
    """How much of the present is left at a cell: of what passes within a few steps, within dozens, and in days."""

    fast: float
    slow: float
    lasting: float


@hot
def fades_at(lead: float, step: int) -> Fades:
    """After a number of steps, which is one at least."""
    half_life = _LASTING_SPAN / step + _LASTING_STEPS
    return Fades((3 / (2 + lead)) ** 3, 8 / (7 + lead), half_life / (half_life + lead))


@hot
def fill(x: Record, past: Past, choice: Record, place: int, cell: Record, fades: Fades) -> float:
    """Write the features of a cell in a bin, and return the first guess."""
    row = past.profiles[place]
    usual = profiles.usual(row, cell, past.recent.level)
    guess = _from_analogues(x, past.history, choice, place, usual)
    last_week = analogues.last_week(past.likeness, past.history[place], cell)
    x.last_week = 0.0 if np.isnan(last_week) else last_week - guess
    _from_profiles(x, row, past.recent, cell, usual, guess)
    _from_latest(x, past.recent, choice, fades, usual, guess)
    return guess


@hot
def _from_analogues(x: Record, history: Floats, choice: Record, place: int, usual: float) -> float:
    mean = analogues.mean(choice, history[place], usual)
    guess, x.scatter = analogues.median(choice, history[place], mean)
    before, after = history[place - 1], history[place + 1 - len(history)]
    x.mean = mean - guess
    x.neighbours = (analogues.mean(choice, before, mean) + analogues.mean(choice, after, mean)) / 2 - mean
    return guess


@hot
def _from_profiles(x: Record, row: Floats, recent: Record, cell: Record, usual: float, guess: float) -> None:
    kind = profiles.kind_of(cell)
    seen, kind_seen = row[profiles.COUNT] > 0, row[kind + profiles.KIND_COUNT] > 0
    x.fast = seen * (row[profiles.FAST] - guess)
    x.middle = seen * (row[profiles.MIDDLE] - guess)
    x.level = recent.level - guess
    x.kind_fast = kind_seen * (row[kind + profiles.KIND_FAST] - guess)
    x.kind_fast_clipped = clipped(x.kind_fast, x.scatter / 2)
    x.kind_usual = usual - guess
    x.kind_slow = kind_seen * (row[kind + profiles.KIND_SLOW] - guess)
    x.weekday = row[profiles.weekday_of(cell) + profiles.OFFSET]
    x.bias = row[profiles.BIAS]


@hot
def _from_latest(x: Record, recent: Record, choice: Record, fades: Fades, usual: float, guess: float) -> None:
    # A change may be in proportion to the usual value, and so larger or smaller here than it was of late.
    scaled = min(abs(guess) / recent.day_usual, _GREATEST_RATIO) - 1 if recent.day_usual > 0 else 0.0
    unlike = abs(recent.value - recent.residual - usual)
    x.shift = choice.shift * fades.lasting
    x.shift_scaled = x.shift * scaled
    x.shift_confirmed = clipped(x.shift, abs(choice.gap)) * (x.shift * choice.gap > 0)
    x.gap = choice.gap
    x.gap_fast = choice.gap * fades.fast
    x.gap_slow = choice.gap * fades.slow
    x.day_clipped = recent.day_clipped * fades.lasting
    x.day_error = recent.day_error * fades.lasting
    x.change = recent.change * fades.fast
    x.value = recent.value - guess
    x.value_fast = x.value * fades.fast
    x.value_slow = x.value * fades.slow
    x.value_alike = x.value_slow * (recent.size / (recent.size + unlike) if unlike > 0 else 1.0)
