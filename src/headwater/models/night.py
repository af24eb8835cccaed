"""Finds the devices that live on sunlight, and sets their forecasts for the night to zero."""

import numpy as np

from headwater.core.batch import Record, Records
from headwater.core.kernel import hot, kernel
from headwater.core.times import DAY
from headwater.models.agenda import LOWER, MEAN, MEDIAN, PLACE, UPPER, Agenda, lessons_before
from headwater.models.tasks import Flags

DEVICE = np.dtype(
    [("days", "f8"), ("day_size", "f8"), ("nights", "f8"), ("lit", "f8"), ("span", "f8"), ("first", "i8")]
)
"""Counts of readings by day and by night; the usual size by day; the share at night that was more than nothing;
the days since the first reading, and its time."""

_NOTHING = 0.02  # of the usual size by day, which allows for an inverter's own use
_MOST_LIT, _FEWEST, _SILENT_DAYS = 0.01, 6, 2
_MEMORY, _LARGEST = 300.0, 10.0  # readings; and times the usual size, for which one reading counts at most


@kernel
def darken(devices: Records, agenda: Agenda, dark_lessons: Flags, dark_questions: Flags) -> None:
    for i in range(len(agenda.issues) + 1):
        for lesson in lessons_before(agenda, i):
            device = devices[agenda.lessons.slot[lesson]]
            if dark_lessons[lesson] and _is_solar(device):
                agenda.outcomes[PLACE, lesson] = np.nan
            time = agenda.lessons.cells[lesson].time
            device.first = device.first if device.days or device.nights else time
            device.span = (time - device.first) / DAY
            _learn(device, abs(agenda.lessons.value[lesson]), dark_lessons[lesson])
        if i < len(agenda.issues) and _is_solar(devices[agenda.issues[i].slot]):
            for question in range(agenda.issues[i].first, agenda.issues[i].first + agenda.issues[i].count):
                if dark_questions[question]:
                    for answer in (MEDIAN, MEAN, LOWER, UPPER):
                        agenda.answers[answer, question] = 0.0


@hot
def _is_solar(device: Record) -> bool:
    """So is one that is silent at night, as many inverters are, once it has missed a few."""
    return (
        device.lit < _MOST_LIT and device.days >= _FEWEST and (device.nights >= _FEWEST or device.span > _SILENT_DAYS)
    )


@hot
def _learn(device: Record, size: float, dark: bool) -> None:
    if dark and device.days > 1:  # the first reading has no step yet, and so passes for a whole day
        device.nights = min(device.nights + 1, _MEMORY)
        device.lit += ((size > _NOTHING * device.day_size) - device.lit) / max(device.nights, 1 / _MOST_LIT / 2)
    elif not dark:
        device.days = min(device.days + 1, _MEMORY)
        size = min(size, _LARGEST * device.day_size) if device.day_size > 0 and device.days > _FEWEST else size
        device.day_size += (size - device.day_size) / device.days
