"""Models that repeat past labels. Each device has its own, even in a model for the fleet."""

import numpy as np
from pydantic import Field

from headwater.core import queues
from headwater.core import settings as base
from headwater.core.batch import Floats
from headwater.core.context import Context
from headwater.core.kernel import hot, kernel
from headwater.core.queues import Arrays
from headwater.core.state import Ragged, State
from headwater.core.times import DAY, WEEK
from headwater.learners.protocol import Learner, Problem
from headwater.models.tasks import Tasks

_TIME, _LABEL, _WIDTH = range(3)
_MOST_IN_PERIOD = 2016  # labels: one in five minutes of a week
_SPARE_PERIODS = 3  # that stand in for missing ones


class LastValue(Learner):
    """Repeats the latest label that is known.

    ```yaml
    model: last_value
    ```
    """

    class Settings(base.Settings):
        average: int = Field(1, ge=1, le=100)
        """Take the mean of this many."""

    period, is_baseline, storable, layout = 0, True, False, {"labels": Ragged()}

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        self.average = settings.average

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        _run(state["labels"], tasks, self.period, self.average, answers)


class LastDay(LastValue):
    """Repeats the latest label that is known for the same local time of day.

    ```yaml
    model: {type: last_day, average: 7}
    ```
    """

    period = DAY


class LastWeek(LastValue):
    """Repeats the latest label that is known for the same local time of the week.

    ```yaml
    model: last_week
    ```
    """

    period = WEEK


@kernel
def _run(labels: Arrays, tasks: Tasks, period: int, average: int, answers: Floats) -> None:
    for task in range(len(tasks.slot)):
        queue, time = labels[tasks.slot[task]], tasks.time[task]
        if tasks.asks[task] and queues.size(queue):
            _answer(queue, time, period, average, answers[task])
        newest = queue[queues.tail(queue) - 1, _TIME] if queues.size(queue) else -np.inf
        if not np.isnan(tasks.y[task]) and (not period or time - newest >= period / _MOST_IN_PERIOD):
            first = max(queues.head(queue), queues.tail(queue) + 1 - average)
            if period:
                first = queues.first_after(queue, _TIME, float(time - (average + _SPARE_PERIODS) * period))
            queues.set_bounds(queue, first, queues.tail(queue))
            queue = labels[tasks.slot[task]] = queues.with_room(queue, 1, _WIDTH)
            place = queues.append(queue)
            queue[place, _TIME], queue[place, _LABEL] = time, tasks.y[task]


@hot
def _answer(queue: Floats, time: int, period: int, average: int, answer: Floats) -> None:
    found, back, head, tail = 0, 0, queues.head(queue), queues.tail(queue)
    if period:
        back = max(int((time - queue[tail - 1, _TIME]) // period) - 1, 0)
    for further in range(back + 1, back + 2 + average + _SPARE_PERIODS):
        place = _place_at(queue, time - further * period) if period else tail - further
        if place >= head and found < average:
            found += 1
            for output in range(len(answer)):
                value = queue[place, _LABEL] == output if len(answer) > 1 else queue[place, _LABEL]
                answer[output] = value if found == 1 else answer[output] + (value - answer[output]) / found


@hot
def _place_at(queue: Floats, time: int) -> int:
    """Of the label for a time, or -1. It must lie nearer to that than half the usual distance between labels."""
    head, tail, after = queues.head(queue), queues.tail(queue), queues.first_after(queue, _TIME, float(time))
    nearer_after = after < tail and (after == head or queue[after, _TIME] - time < time - queue[after - 1, _TIME])
    place, usual = after - 1 + nearer_after, (queue[tail - 1, _TIME] - queue[head, _TIME]) / max(tail - head - 1, 1)
    return place if 2 * abs(queue[place, _TIME] - time) <= usual else -1
