"""What a learner is asked to do in one batch."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Floats, Ints

Flags: TypeAlias = NDArray[np.bool_]
Singles: TypeAlias = NDArray[np.float32]


class Tasks(NamedTuple):
    """Questions and lessons, in order. A task that is both is answered first. An owner's tasks follow each other."""

    owner: Ints
    """The slot whose model it is for."""
    slot: Ints
    """The device that it is about."""
    time: Ints
    """Of the label, by the device's local clock."""
    known: Ints
    asks: Flags
    y: Floats
    """The label or the number of its class; NaN if there is nothing to learn."""
    x: Floats
    """Indexed [task, feature], with NaN for a missing value."""


def outputs_for(classes: int) -> int:
    """An answer is one number, or the probability of the second of two classes, or that of each of more."""
    return classes if classes > 2 else 1
