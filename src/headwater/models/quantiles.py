"""Any quantiles, from a forecast's median and interval and from where past readings lay against theirs.

The median and the interval's ends cut the line into four parts. Each has a histogram of the readings that fell into
it, so no quantile can cross another, or the median, or an end.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints
from headwater.core.kernel import hot, kernel
from headwater.models.agenda import LOWER, MEDIAN, PLACE, UPPER, Agenda, lessons_before

SHAPE = (4, 16)
"""Of a device's histograms: inside and then outside the interval, below and then above the median; outwards."""

_TAIL = 0.05
_MEMORY, _PRIOR = 2000.0, 30.0  # readings in a part
_BINS = SHAPE[1]
_EDGES = np.linspace(0, 1, _BINS + 1)


def _first_shares() -> Floats:
    """Those of a logistic distribution. Outside the interval, a place p lies at 1 - 1/p."""
    beyond = 1 / (1 + (1 / _TAIL - 1) ** np.array([_EDGES, 1 / np.maximum(1 - _EDGES, 0.01)]))
    return -np.diff(beyond) / (beyond[:, :1] - beyond[:, -1:])


_SHARES = _first_shares()


def from_interval(answers: Floats, levels: Floats) -> Floats:
    """For sums of many readings, whose errors are about normal on each side. Indexed [level, question]."""
    normal, median, floor = NormalDist(), answers[MEDIAN], np.where(answers[LOWER] < 0, -np.inf, 0.0)
    places = [abs(normal.inv_cdf(level) / normal.inv_cdf(_TAIL)) for level in levels]
    ends = [answers[UPPER if level > 0.5 else LOWER] for level in levels]
    return np.maximum([median + place * (end - median) for place, end in zip(places, ends, strict=True)], floor)


class Memory(NamedTuple):
    counts: Floats
    negative: Ints
    """Whether any reading was."""


@kernel
def add(memory: Memory, agenda: Agenda, levels: Floats, medians: bool, out: Floats) -> None:
    """Fill `out[level, question]`. Unless the forecasts are known to be `medians`, their own level is learned."""
    for i in range(len(agenda.issues) + 1):
        for lesson in lessons_before(agenda, i):
            slot = agenda.lessons.slot[lesson]
            memory.negative[slot] |= agenda.lessons.value[lesson] < 0
            if not np.isnan(agenda.outcomes[PLACE, lesson]):
                _learn(memory.counts[slot], agenda.outcomes[PLACE, lesson])
        for level in range(len(levels) if i < len(agenda.issues) else 0):
            issue, answers = agenda.issues[i], agenda.answers
            middle = 0.5 if medians else _level_of_forecasts(memory.counts[issue.slot])
            place = _place_of(memory.counts[issue.slot], levels[level], middle)
            side = UPPER if levels[level] > middle else LOWER
            for question in range(issue.first, issue.first + issue.count):
                median, end = answers[MEDIAN, question], answers[side, question]
                floor = -np.inf if memory.negative[issue.slot] else min(answers[LOWER, question], 0.0)
                out[level, question] = max(_at(place, median, end), floor)


@hot
def _at(place: float, median: float, end: float) -> float:
    """Rounding must not take it past either."""
    if place >= 1:
        return end + (place - 1) * (end - median)
    return min(max(median + place * (end - median), min(median, end)), max(median, end))


@hot
def _learn(counts: Floats, place: float) -> None:
    outside = abs(place) > 1
    part, total = counts[2 * outside + (place > 0)], 0.0
    part[min(int(_BINS * (1 - 1 / abs(place) if outside else abs(place))), _BINS - 1)] += 1
    for count in part:
        total += count
    for i in range(_BINS if total > 2 * _MEMORY else 0):
        part[i] /= 2


@hot
def _level_of_forecasts(counts: Floats) -> float:
    below = above = _PRIOR
    for i in range(_BINS):
        below, above = below + counts[0, i], above + counts[1, i]
    return _TAIL + (1 - 2 * _TAIL) * below / (below + above)


@hot
def _place_of(counts: Floats, level: float, middle: float) -> float:
    """Its distance from the median, in distances to the interval's end."""
    beyond, whole = (1 - level, 1 - middle) if level > middle else (level, middle)
    if abs(beyond - _TAIL) < 1e-12:
        return 1.0
    outside = int(beyond < _TAIL)
    part, total, place = counts[2 * outside + (level > middle)], _PRIOR, 0.0
    for count in part:
        total += count
    wanted = total * (1 - beyond / _TAIL if outside else (whole - beyond) / (whole - _TAIL))
    for i in range(_BINS):
        count = part[i] + _PRIOR * _SHARES[outside, i] + 1e-12
        place += min(max(wanted / count, 0.0), 1.0) / _BINS
        wanted -= count
    return 1 / max(1 - place, 1 / _BINS / 4) if outside else place
