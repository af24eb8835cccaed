"""What a forecasting model is asked to do in one batch, and where it puts its answers."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints, Record, Records
from headwater.core.kernel import hot

WORKING, WEEKEND, HOLIDAY = range(3)

CELL = np.dtype([("time", "i8"), ("clock", "i8"), ("weekday", "i4"), ("day_type", "i4")])
"""One step of a series: its end, and where it lies in the device's local day and week."""

ISSUE = np.dtype(
    [
        ("slot", "i8"),
        ("moment", "i8"),
        ("step", "i8"),
        ("learned", "i8"),  # how many of the batch's lessons come before it
        ("first", "i8"),  # its first question
        ("count", "i8"),
        ("stale", "i8"),  # no reading up to this time is expected any more
    ]
)

MEDIAN, MEAN, LOWER, UPPER, LAST_DAY, LAST_WEEK = range(6)
"""The rows of `Agenda.answers`."""

ERROR, SPREAD, PLACE = range(3)
"""The rows of `Agenda.outcomes`: the reading less the mean forecast for it; that forecast's interval width; and the
reading's place, which is 0 at the median and -1 and 1 at the interval's ends."""


class Lessons(NamedTuple):
    """Readings to learn, grouped by slot. None is missing."""

    slot: Ints
    step: Ints
    value: Floats
    cells: Records


class Agenda(NamedTuple):
    lessons: Lessons
    issues: Records
    questions: Records
    """The cells to forecast, issue after issue."""
    future: Floats
    """Indexed [column, question]: what other streams expect then."""
    measured: Floats
    """Indexed [column, issue]: what other streams measured last."""
    answers: Floats
    outcomes: Floats
    """All NaN at first, and still for the lessons that were never asked for."""
    history: Records
    """For another model to work with, what the device's past says about each question. Empty if that is not wanted."""


@hot
def lessons_before(agenda: Agenda, i: int) -> range:
    """Those between an issue and the one before it. After the last issue comes one that stands for the end."""
    start = agenda.issues[i - 1].learned if i else 0
    return range(start, agenda.issues[i].learned if i < len(agenda.issues) else len(agenda.lessons.slot))


@hot
def note_outcome(outcomes: Floats, lesson: int, value: float, answer: Record) -> None:
    outcomes[ERROR, lesson], outcomes[SPREAD, lesson] = value - answer.mean, answer.upper - answer.lower
    reach = answer.upper - answer.median if value > answer.median else answer.median - answer.lower
    outcomes[PLACE, lesson] = (value - answer.median) / reach if reach > 0 else np.nan
