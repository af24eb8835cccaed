"""A value that stays the same through hours in which it usually changes."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.core.times import DAY, HOUR, WEEK
from headwater.models.health.finding import STUCK, confirm
from headwater.models.health.usual import PEAKS, add_peak, caution, repeated_peak, usual_peak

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
        ("excess", "f8"),  # `missed`, in multiples of its limit
        ("rest", "f8"),  # the last value other than zero that was stuck, such as an end of the scale
        ("rests", "f8", (2, *PEAKS[1])),  # peaks of `missed` beyond the limit: at that value, and at zero
    ]
)

_ELSEWHERE, _AT_ZERO = (7.5, 3.0), (3.5, 5.0)
"""The fewest missed changes, and the margin over the usual peak. Any value may repeat by chance. Zero seldom does, but
what rests there at all, as a turbine does, sometimes rests for very long."""
_REST_MARGIN = 2.0  # times a rest that has recurred
_LONGEST_REST = WEEK
_QUIET = 12  # values
_MEMORY = 14 * HOUR  # of each hour of the day, so two weeks
_FEWEST_COUNTED = 14.0


@hot
def judge(repeats: Record, finding: Record, time: int, hour: int, age: int, value: float) -> bool:
    """Take a value, and say whether it is stuck."""
    same, idle, stuck = value == repeats.value, repeats.value == 0, False
    gap = min(max(time - repeats.time, 1), DAY)
    if same:
        repeats.missed += _chance_of_change(repeats, hour)
    if repeats.missed > 0:
        peaks = repeats.idle_peaks if idle else repeats.peaks
        fewest, margin = _AT_ZERO if idle else _ELSEWHERE
        limit = max(fewest, margin * usual_peak(peaks, repeats.since)) * caution(age)
        rests, rested = repeats.rests[int(idle)], idle or repeats.value == repeats.rest
        allowed = max(limit, rested * _REST_MARGIN * repeated_peak(rests, repeats.since))
        repeats.excess = repeats.missed / allowed
        stuck = same and repeats.missed > allowed
        if stuck:
            facts = value, repeats.missed, float(time - repeats.since)
            confirm(finding, STUCK, repeats.since, time, _QUIET * gap, repeats.excess, facts)
        elif not same:
            add_peak(peaks, time, min(repeats.missed, limit))
        if not same and repeats.missed > limit:
            if not rested:
                repeats.rest, rests[0], rests[1], rests[2] = repeats.value, 0.0, 0.0, 0.0
            add_peak(rests, time, repeats.missed * _LONGEST_REST / max(time - repeats.since, _LONGEST_REST))
    if not stuck:
        _learn(repeats, hour, gap, same)
    if not same:
        repeats.value, repeats.since, repeats.missed, repeats.excess = value, time, 0.0, 0.0
    repeats.time = time
    return stuck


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
