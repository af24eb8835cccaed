from typing import NamedTuple

import numpy as np
from pydantic import Field

from headwater.core import settings as base
from headwater.core.batch import Floats, Ints, run_end
from headwater.core.context import Context
from headwater.core.kernel import hot, kernel
from headwater.core.state import Fixed, State
from headwater.learners.protocol import Learner, Problem
from headwater.models import scaler
from headwater.models.tasks import Singles, Tasks


class _Memory(NamedTuple):
    lessons: Ints
    scaler: Floats
    rows: Singles
    """[slot, feature, place in the ring]"""
    labels: Floats


class _Desk(NamedTuple):
    point: Singles
    distances: Singles
    nearest: Ints
    """Places in the ring, nearest first."""


class Neighbours(Learner):
    """The mean or the vote of the nearest among the latest rows. Each feature is measured in its own deviations.

    ```yaml
    model: {type: neighbours, count: 5, memory: 500}
    ```
    """

    class Settings(base.Settings):
        count: int = Field(10, ge=1, le=1000)
        """How many neighbours."""
        memory: int = Field(1000, ge=1, le=1_000_000)
        """How many rows it keeps."""

    def __init__(self, settings: Settings, problem: Problem, context: Context) -> None:
        width = len(problem.features)
        self.sizes = width, settings.memory, settings.count
        self.layout = {
            "lessons": Fixed(np.int64),
            "scaler": Fixed(float, (scaler.ROWS, width)),
            "rows": Fixed(np.float32, (width, settings.memory)),
            "labels": Fixed(float, (settings.memory,)),
        }

    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        desk = _Desk._make(map(np.empty, self.sizes, (np.float32, np.float32, np.int64)))
        _run(_Memory(*(state[name] for name in _Memory._fields)), tasks, desk, answers)


@kernel
def _run(memory: _Memory, tasks: Tasks, desk: _Desk, answers: Floats) -> None:
    start = 0
    while start < len(tasks.owner):
        slot = tasks.owner[start]
        end, scales, rows, labels = (
            run_end(tasks.owner, start, slot),
            memory.scaler[slot],
            memory.rows[slot],
            memory.labels[slot],
        )
        for task in range(start, end):
            scaler.shift(scales, tasks.x[task], desk.point)
            if tasks.asks[task] and memory.lessons[slot]:
                distances = desk.distances[: min(memory.lessons[slot], len(labels))]
                _measure(rows, scales[scaler.VARIANCE], desk.point, distances)
                _vote(labels, desk.nearest[: _find_nearest(distances, desk.nearest)], answers[task])
            if not np.isnan(tasks.y[task]):
                place = memory.lessons[slot] % len(labels)
                for i in range(len(rows)):
                    rows[i, place] = desk.point[i]
                labels[place] = tasks.y[task]
                memory.lessons[slot] += 1
                scaler.follow(scales, tasks.x[task])
        start = end


@hot
def _measure(rows: Singles, variances: Floats, point: Singles, distances: Singles) -> None:
    for place in range(len(distances)):
        distances[place] = 0.0
    for i in range(len(rows)):
        if variances[i] > 0:
            values, value, scale = rows[i], point[i], np.float32(1 / np.sqrt(variances[i]))
            for place in range(len(distances)):
                difference = (values[place] - value) * scale
                distances[place] += difference * difference


@hot
def _find_nearest(distances: Singles, nearest: Ints) -> int:
    count, limit = 0, np.inf
    for place in range(len(distances)):
        if distances[place] < limit:
            rank = min(count, len(nearest) - 1)
            while rank > 0 and distances[nearest[rank - 1]] > distances[place]:
                nearest[rank] = nearest[rank - 1]
                rank -= 1
            nearest[rank], count = place, min(count + 1, len(nearest))
            limit = distances[nearest[-1]] if count == len(nearest) else np.inf
    return count


@hot
def _vote(labels: Floats, nearest: Ints, answer: Floats) -> None:
    for output in range(len(answer)):
        total = 0.0
        for place in nearest:
            total += labels[place] == output if len(answer) > 1 else labels[place]
        answer[output] = total / len(nearest)
