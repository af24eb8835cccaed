"""The ways of looking at a sensor. Each is a running mean of one signal, and has its own known range."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot, inline
from headwater.models.detector import ranges

VALUE, ROUGHNESS, OFF_PATTERN, MISFIT, OFF_RELATION = range(5)
"""The signals: the reading; the root of its step from the last; its distance from what is usual at this time, with and
without the sign; and its distance from what the other sensors imply."""

VIEWS = (  # a signal, and about how many readings are averaged
    (VALUE, 1),
    (OFF_PATTERN, 1),
    (OFF_RELATION, 1),
    (VALUE, 4),
    (VALUE, 16),
    (ROUGHNESS, 16),
    (ROUGHNESS, 64),
    (OFF_PATTERN, 16),
    (MISFIT, 64),
    (OFF_RELATION, 16),
)
PLAIN, PATTERNED = 0, 1
"""The views of a reading as it is, and against its pattern. Those of single readings come before all means."""
FEWEST_BLOCKS = 4
"""A range that rests on fewer judges nothing."""

VIEW = np.dtype([("count", "f8"), ("mean", "f8"), ("known", ranges.RANGE)])

_SETTLING = 16  # readings, before which a mean is not typical
_YOUTH = 12.0  # blocks: with this many, the margin for a single reading is twice what it will be


@inline
def follow(view: Record, signal: float, length: int, learns: bool) -> None:
    view.count += 1
    view.mean = signal if length == 1 else view.mean + (signal - view.mean) / min(view.count, length)
    if learns and view.count > _SETTLING:
        ranges.note(view.known, view.mean)


@inline
def strangeness(view: Record, value: float, least_width: float, farthest: float, doubt: float) -> float:
    """In widths beyond the known range. Less while that rests on few blocks, the more so with a `doubt` above 1."""
    excess = ranges.excess(view.known, value, least_width) if view.known.blocks >= FEWEST_BLOCKS else 0.0
    return min(excess, farthest) / (1 + _YOUTH * doubt / view.known.blocks) if excess > 0 else 0.0


@hot
def clear(view: Record) -> None:
    view.count = view.mean = 0.0
    ranges.clear(view.known)
