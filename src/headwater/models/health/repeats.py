"""A value that stays the same through hours in which it usually changes."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR
from headwater.models.health.finding import STUCK, confirm, is_open
from headwater.models.health.usual import PEAKS, add_peak, caution, usual_peak

REPEATS = np.dtype(
    [
        ("value", "f8"),
        ("since", "i8"),
        ("time", "i8"),
        ("missed", "f8"),  # the changes that were to be expected since then
        ("changes", "f4", (24,)),  # by hour of the day: the share of values that differ from the one before
        ("counts", "f4", (24,)),
        ("peaks", *PEAKS),  # of `missed`
        ("idle_peaks", *PEAKS),  # the same at zero, where many things rest for long
    ]
)

_FEWEST_MISSED = 3.5
_MARGIN = 2.0  # times the usual peak
_MEMORY = 14 * HOUR  # of each hour of the day, so two weeks
_FEWEST_COUNTED = 14.0


@hot
def judge(repeats: Record, finding: Record, time: int, hour: int, age: int, value: float) -> None:
    same, peaks = value == repeats.value, repeats.idle_peaks if repeats.value == 0 else repeats.peaks
    if same:
        repeats.missed += _chance_of_change(repeats, hour)
    if repeats.missed > 0:
        limit = max(_FEWEST_MISSED, _MARGIN * usual_peak(peaks, repeats.since)) * caution(age)
        if not same:
            add_peak(peaks, time, min(repeats.missed, limit))
        elif repeats.missed > limit or is_open(finding):
            facts = value, repeats.missed, float(time - repeats.since)
            confirm(finding, STUCK, repeats.since, time, 0, repeats.missed / limit, facts)
    if not is_open(finding):
        _learn(repeats, hour, min(max(time - repeats.time, 1), DAY), same)
    if not same:
        repeats.value, repeats.since, repeats.missed = value, time, 0.0
    repeats.time = time


@hot
def _chance_of_change(repeats: Record, hour: int) -> float:
    """The least of this hour and those on either side, so that dawn and dusk may move."""
    chance = repeats.changes[hour]
    for other in ((hour + 23) % 24, (hour + 1) % 24):
        if repeats.counts[other]:
            chance = min(chance, repeats.changes[other])
    return chance


@hot
def _learn(repeats: Record, hour: int, gap: int, same: bool) -> None:
    repeats.counts[hour] = min(repeats.counts[hour] + 1, max(_MEMORY / gap, _FEWEST_COUNTED))
    repeats.changes[hour] += ((not same) - repeats.changes[hour]) / repeats.counts[hour]
