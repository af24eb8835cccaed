"""Keeps wild values from a learner, and numbers its classes."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Record, Records
from headwater.core.kernel import hot, inline, kernel
from headwater.models import fence
from headwater.models.tasks import Tasks

SCREEN = np.dtype([("fence", fence.FENCE), ("widest", "f8")])
"""`widest` is the greatest distance ever admitted. The fence stays that wide, for the sake of flags that are rare."""

LOW, HIGH = range(2)


class Memory(NamedTuple):
    """Indexed by owner."""

    features: Records
    """Empty for a model that takes its features as they are."""
    label: Records
    classes: Floats
    """The labels in the order in which they were met, and then NaN. Empty for regression."""


@kernel
def screen(memory: Memory, tasks: Tasks, declared: Floats, learning: bool, bounds: Floats) -> None:
    """Turn wild values into missing ones, and labels into their classes' numbers.

    `bounds` gets the range of believable answers or, for classes, their numbers so far. The first values of each
    column only set its fence up, and so count as missing. A model that is not `learning` can take no harm, and
    gets its features as they are.
    """
    for task in range(len(tasks.owner)):
        owner, y, x = tasks.owner[task], tasks.y[task], tasks.x[task]
        label, classes, features = memory.label[owner], memory.classes[owner], memory.features[owner]
        if len(classes):
            for number in range(len(declared)):
                classes[number] = declared[number]
            bounds[task, LOW], bounds[task, HIGH] = 0, _number_of(classes, np.nan)
            tasks.y[task] = np.nan if np.isnan(y) else _enrolled(classes, y)
        else:
            reach = fence.reach(label.fence) if fence.is_ready(label.fence) else np.inf
            bounds[task, LOW], bounds[task, HIGH] = label.fence.center - reach, label.fence.center + reach
            tasks.y[task] = _admitted(label, y)
        blind = learning and len(features) > 0 and not len(classes)
        for i in range(len(features) if learning else 0):
            x[i] = _believed(features[i], x[i]) if np.isnan(y) else _admitted(features[i], x[i])
            blind &= np.isnan(x[i])
        if blind:
            bounds[task, LOW] = np.inf


@inline
def _admitted(screen: Record, value: float) -> float:
    own = screen.fence
    if not fence.is_ready(own):
        fence.seed(own, value)
        return np.nan
    distance = abs(value - own.center)
    if not fence.admit(own, value):
        return np.nan
    screen.widest = max(screen.widest, distance)
    own.peak = max(own.peak, screen.widest)
    return value


@inline
def _believed(screen: Record, value: float) -> float:
    return (
        value
        if fence.is_ready(screen.fence) and abs(value - screen.fence.center) <= fence.limit(screen.fence)
        else np.nan
    )


@hot
def _number_of(classes: Floats, label: float) -> int:
    """Or that of the first free place."""
    number = 0
    while number < len(classes) and classes[number] != label and not np.isnan(classes[number]):
        number += 1
    return number


@hot
def _enrolled(classes: Floats, label: float) -> float:
    number = _number_of(classes, label)
    if number == len(classes):
        return np.nan
    classes[number] = label
    return number
