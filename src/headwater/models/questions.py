"""Lets any learner answer an agenda: lays it out as tasks, and puts intervals around the answers."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints, Record, Records
from headwater.core.kernel import hot, kernel
from headwater.core.queues import Arrays
from headwater.models import interval, waiting
from headwater.models.agenda import LOWER, MEAN, MEDIAN, SPREAD, UPPER, Agenda, lessons_before, note_outcome

FIT = np.dtype([("interval", interval.INTERVAL), ("mean_error", "f8"), ("mean_width", "f8"), ("negative", "i8")])
"""A learner's errors, measured in the widths of the default model's intervals for the same cells."""

ANSWER = np.dtype([("median", "f8"), ("mean", "f8"), ("lower", "f8"), ("upper", "f8")])

_SKEW_RATE, _SKEW_SAMPLES, _GREATEST = 0.001, 100, 5.0  # the last in widths


class Laid(NamedTuple):
    place: Ints
    """Counted through the lessons and then the questions."""
    samples: Floats


@kernel
def lay_out(kept: Arrays, agenda: Agenda, samples: Floats, laid: Laid) -> int:
    """Each question with its sample, and each lesson with that of its question, if it had one. Returns their number."""
    count = 0
    for i in range(len(agenda.issues) + 1):
        for lesson in lessons_before(agenda, i):
            if waiting.take(kept[agenda.lessons.slot[lesson]], agenda.lessons.cells[lesson].time, laid.samples[count]):
                laid.place[count] = lesson
                count += 1
        if i < len(agenda.issues):
            issue = agenda.issues[i]
            queue = kept[issue.slot] = waiting.with_room(kept[issue.slot], issue.count, issue.stale, laid.samples[0])
            for question in range(issue.first, issue.first + issue.count):
                waiting.keep(queue, agenda.questions[question].time, samples[question])
                laid.place[count] = len(agenda.lessons.slot) + question
                for field in range(samples.shape[1]):
                    laid.samples[count, field] = samples[question, field]
                count += 1
    return count


@kernel
def replace_answers(fits: Records, agenda: Agenda, medians: Floats, room: Records) -> None:
    """Move the default model's answers and outcomes to other medians, which are those of lessons and then questions."""
    answer, out = room[0], agenda.answers
    for i in range(len(agenda.issues) + 1):
        for lesson in lessons_before(agenda, i):
            fit, value = fits[agenda.lessons.slot[lesson]], agenda.lessons.value[lesson]
            fit.negative |= value < 0
            if agenda.outcomes[SPREAD, lesson] > 0 and not np.isnan(medians[lesson]):
                width = agenda.outcomes[SPREAD, lesson]
                _surround(answer, fit, medians[lesson], width)
                note_outcome(agenda.outcomes, lesson, value, answer)
                _learn(fit, answer, value, width)
        if i < len(agenda.issues):
            issue = agenda.issues[i]
            for question in range(issue.first, issue.first + issue.count):
                median, width = (
                    medians[len(agenda.lessons.slot) + question],
                    out[UPPER, question] - out[LOWER, question],
                )
                _surround(answer, fits[issue.slot], median, width)
                out[MEDIAN, question], out[MEAN, question] = answer.median, answer.mean
                out[LOWER, question], out[UPPER, question] = answer.lower, answer.upper


@hot
def _surround(answer: Record, fit: Record, median: float, width: float) -> None:
    bounds, floor = fit.interval, -np.inf if fit.negative else 0.0
    below, above = (interval.reach_below(bounds), interval.reach_above(bounds)) if bounds.count else (0.5, 0.5)
    skew = min(1.0, bounds.count / _SKEW_SAMPLES) * fit.mean_error / fit.mean_width if bounds.count else 0.0
    answer.median = max(median, floor)
    answer.mean = max(answer.median + skew * width, floor)
    answer.lower, answer.upper = max(answer.median - below * width, floor), answer.median + above * width


@hot
def _learn(fit: Record, answer: Record, value: float, width: float) -> None:
    limit = _GREATEST * max(width, fit.mean_width)
    error = min(max(value - answer.median, -limit), limit)
    interval.observe(fit.interval, min(abs(error) / width, _GREATEST), value < answer.lower, value > answer.upper)
    rate = max(interval.haste(fit.interval.count), _SKEW_RATE)
    fit.mean_error += rate * (error - fit.mean_error)
    fit.mean_width += rate * (width - fit.mean_width)
