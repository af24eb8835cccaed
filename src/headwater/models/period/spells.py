"""How much colder a day was than the weeks before it, whatever the temperature's unit."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.models import fence

SPELLS = np.dtype([("sum", "f8"), ("weight", "f8"), ("days", "f8"), ("normal", "f8"), ("spread", "f8")])
"""Today's temperatures so far; and the days' recent mean, with their usual distance from it."""

_NORMAL_RATE, _SPREAD_RATE = 0.05, 0.01
_SPELL = 1.3  # mean distances to a standard deviation


@hot
def note(spells: Record, bounds: Record, temperature: float, weight: float) -> None:
    if not fence.is_ready(bounds):
        fence.seed(bounds, temperature)
    elif fence.admit(bounds, temperature):
        spells.sum += weight * temperature
        spells.weight += weight


@hot
def end_day(spells: Record) -> float:
    """The day's cold in standard deviations, or 0 if that is not known."""
    if spells.weight == 0:
        return 0.0
    cold = spells.normal - spells.sum / spells.weight
    spells.sum, spells.weight, spells.days = 0.0, 0.0, spells.days + 1
    spells.normal -= max(1 / spells.days, _NORMAL_RATE) * cold
    if spells.days == 1:
        return 0.0
    spells.spread += max(1 / (spells.days - 1), _SPREAD_RATE) * (abs(cold) - spells.spread)
    return fence.limited(cold / (_SPELL * spells.spread))
