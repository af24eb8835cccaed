"""Decides between a learner's answer and a baseline's, and scores what was said once its label has come."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints, Record, Records
from headwater.core.kernel import hot, inline, kernel
from headwater.core.queues import Arrays
from headwater.models import waiting
from headwater.models.screening import HIGH, LOW
from headwater.models.tasks import Tasks

RECORD = np.dtype(
    [
        ("labels", "f8"),
        ("mean", "f8"),  # of recent labels: the baseline
        ("own_error", "f8"),  # the learner's of late
        ("mean_error", "f8"),  # the baseline's on the same rows
        ("scored", "f8"),
        ("first", "f8"),  # running means of the errors' sizes and squares; or, for classes, of the hits
        ("second", "f8"),
        ("asked", "i8"),
        ("fell_back", "i8"),
        ("strangers", "i8"),  # labels of no known class
    ]
)

PREDICTION, PROBABILITY, FALLBACK, FIRST_FIGURE, SECOND_FIGURE, SAID, VERDICTS = range(7)
"""The rows of verdicts. The figures are MAE and RMSE, or accuracy and F1. `SAID` is the prediction for a lesson."""

HITS, PREDICTED, ACTUAL, TALLIES = range(4)
"""The rows of a device's running shares of each class."""

NO_TICKET = -(2**60)
"""The number of a question that brings its own label, or will never get one."""

FIGURE_MEMORY = 1000.0  # labels

_OWN, _FINAL, _KEPT = range(3)
_MEAN_RATE, _ERROR_RATE = 0.01, 0.05
_DIVERGED = 3.0  # times the baseline's error
_WORST = 20.0  # times that, which is the most that one error counts for


class Memory(NamedTuple):
    """Indexed by device, but for the classes."""

    record: Records
    tallies: Floats
    answers: Arrays
    classes: Floats


class Tickets(NamedTuple):
    """More about each task."""

    number: Ints
    """The same for a question and for its lesson. A device's lessons come in rising order."""
    stale: Ints
    """No lesson up to this number is expected any more."""
    label: Floats
    """As it came."""
    size: Floats
    """What the learner's labels and answers are multiples of."""
    baseline: Floats
    """What to fall back to; or NaN for the device's recent mean or most frequent class."""


class Rules(NamedTuple):
    may_diverge: bool
    two_classes: bool
    """Then the probability is that of the second."""


@kernel
def judge(
    memory: Memory, tasks: Tasks, tickets: Tickets, answers: Floats, bounds: Floats, rules: Rules, verdicts: Floats
) -> None:
    kept = np.empty(_KEPT)
    for task in range(len(tasks.slot)):
        slot, size = tasks.slot[task], tickets.size[task]
        record, tallies, classes = memory.record[slot], memory.tallies[slot], memory.classes[tasks.owner[task]]
        labelled, asked = not np.isnan(tickets.label[task]), tasks.asks[task]
        if asked and len(classes):
            _choose_class(tallies, answers[task], int(bounds[task, HIGH]), rules, kept, verdicts, task)
        elif asked:
            believable = bounds[task, LOW] <= answers[task, 0] <= bounds[task, HIGH] and np.isfinite(answers[task, 0])
            kept[_OWN] = answers[task, 0] * size if believable else np.nan
            _choose_number(record, tickets.baseline[task], rules, kept, verdicts, task)
        if asked:
            record.asked += 1
            record.fell_back += verdicts[FALLBACK, task] > 0
            verdicts[PREDICTION, task] = _label_of(classes, kept[_FINAL])
        if asked and tickets.number[task] != NO_TICKET:
            queue = memory.answers[slot] = waiting.with_room(memory.answers[slot], 1, tickets.stale[task], kept)
            waiting.keep(queue, tickets.number[task], kept)
        elif labelled:
            if not asked and not waiting.take(memory.answers[slot], tickets.number[task], kept):
                kept[_OWN] = kept[_FINAL] = np.nan
            verdicts[SAID, task] = _label_of(classes, kept[_FINAL])
            if len(classes):
                record.strangers += np.isnan(tasks.y[task])
                _score_class(record, tallies, kept[_FINAL], tasks.y[task])
            elif not np.isnan(tasks.y[task]):
                _score_number(record, kept, tickets.label[task])
        if asked and record.scored:
            verdicts[FIRST_FIGURE, task], verdicts[SECOND_FIGURE, task] = figures(record, tallies, rules.two_classes)


@inline
def _label_of(classes: Floats, answer: float) -> float:
    return classes[int(answer)] if len(classes) and not np.isnan(answer) else answer


@inline
def _choose_number(record: Record, baseline: float, rules: Rules, kept: Floats, verdicts: Floats, task: int) -> None:
    diverged = rules.may_diverge and record.own_error > _DIVERGED * record.mean_error + 1e-6 * abs(record.mean)
    fails = diverged or np.isnan(kept[_OWN])
    if np.isnan(baseline) and record.labels:
        baseline = record.mean
    kept[_FINAL], verdicts[FALLBACK, task] = baseline if fails else kept[_OWN], fails


@inline
def _choose_class(
    tallies: Floats, answer: Floats, known: int, rules: Rules, kept: Floats, verdicts: Floats, task: int
) -> None:
    fails, best, highest, total, chance = False, np.nan, 0.0, 0.0, 0.0
    for value in answer:
        fails |= not 0 <= value <= 1
    for number in range(known):
        if fails:
            chance = tallies[ACTUAL, number]
        else:
            chance = answer[number] if len(answer) > 1 else answer[0] if number else 1 - answer[0]
        total += chance
        if chance > highest:
            best, highest = number, chance
    kept[_FINAL], verdicts[FALLBACK, task] = best, fails
    verdicts[PROBABILITY, task] = (chance if rules.two_classes else highest) / total


@inline
def _score_number(record: Record, kept: Floats, label: float) -> None:
    if record.labels:
        record.mean_error += max(_ERROR_RATE, 1 / record.labels) * (abs(label - record.mean) - record.mean_error)
        if not np.isnan(kept[_OWN]):
            record.own_error += _ERROR_RATE * (
                min(abs(label - kept[_OWN]), _WORST * record.mean_error) - record.own_error
            )
    record.labels += 1
    record.mean += max(_MEAN_RATE, 1 / record.labels) * (label - record.mean)
    if not np.isnan(kept[_FINAL]):
        record.scored += 1
        rate, error = 1 / min(record.scored, FIGURE_MEMORY), abs(label - kept[_FINAL])
        record.first += rate * (error - record.first)
        record.second += rate * (error * error - record.second)


@inline
def _score_class(record: Record, tallies: Floats, said: float, actual: float) -> None:
    """A label of no known class is NaN, and counts as missed."""
    record.labels += 1
    rate = 1 / min(record.labels, FIGURE_MEMORY)
    for number in range(tallies.shape[1]):
        tallies[HITS, number] += rate * ((number == actual and said == actual) - tallies[HITS, number])
        tallies[PREDICTED, number] += rate * ((number == said) - tallies[PREDICTED, number])
        tallies[ACTUAL, number] += rate * ((number == actual) - tallies[ACTUAL, number])
    if not np.isnan(said):
        record.scored += 1
        record.first += ((said == actual) - record.first) / min(record.scored, FIGURE_MEMORY)


@hot
def figures(record: Record, tallies: Floats, two_classes: bool) -> tuple[float, float]:
    """F1 is that of the second of two classes, or else the mean over the classes that occur."""
    if not tallies.shape[1]:
        return record.first, np.sqrt(record.second)
    total = count = 0.0
    for number in range(int(two_classes), tallies.shape[1]):
        either = tallies[PREDICTED, number] + tallies[ACTUAL, number]
        if either > 0:
            total, count = total + 2 * tallies[HITS, number] / either, count + 1
    return record.first, total / count


@kernel
def fleet_figures(records: Records, tallies: Floats, two_classes: bool, out: Floats) -> None:
    for slot in range(len(records)):
        out[0, slot], out[1, slot] = figures(records[slot], tallies[slot], two_classes)
