"""The protocol between a step and its model."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np

from headwater.core.batch import Batch, Floats, Ints
from headwater.core.context import Context
from headwater.core.settings import Settings
from headwater.core.state import Layout, State
from headwater.models.tasks import Tasks, outputs_for

MOST_FEATURES = 1000


class Problem(NamedTuple):
    features: Sequence[str]
    classes: int = 0
    """How many there can be; zero for regression."""
    labels: Sequence[Any] = ()
    """The classes as users know them, if they are known in advance."""

    @property
    def outputs(self) -> int:
        return outputs_for(self.classes)


class Learner(ABC):
    """A subclass's docstring is its entry in the reference, and ends with an example that the tests run."""

    Settings: ClassVar[type[Settings]] = Settings
    short: ClassVar[str | None] = None
    """The setting that may follow the type's name and a colon, as in `sklearn:Ridge`."""

    layout: Layout = {}
    learns: bool = True
    """If not, it gets no lessons, and its features are not screened."""
    is_baseline: bool = False
    """Such a model uses no features, and is not set aside for large errors."""
    storable: bool = True
    """Whether it can go into the model store. Loading from there must run no code."""
    depends_on: object = None
    """What shapes its answers, besides its settings."""
    frozen: bool = False
    """Whether it will get no more lessons."""
    trouble: str | None = None
    """Why it last failed."""

    @abstractmethod
    def __init__(self, settings: Any, problem: Problem, context: Context) -> None: ...

    @abstractmethod
    def run(self, state: State, tasks: Tasks, answers: Floats) -> None:
        """Fill `answers[task, output]` for the tasks that ask. NaN, which it holds at first, means no answer.

        Several threads may be in here at once, each with other owners.
        """

    def check_saving(self) -> None:
        """Raise now if its state could not be saved."""
        return

    def for_store(self, choice: dict[str, Any]) -> dict[str, Any]:
        """Its type and settings, as JSON that names no code."""
        return choice

    @classmethod
    def names_code(cls, choice: dict[str, Any]) -> bool:
        return False

    def complain(self, trouble: str) -> None:
        """Say why there is no answer."""
        if self.trouble is None:
            logging.getLogger("headwater").warning(f"{trouble}. A baseline stands in while that lasts")
        self.trouble = trouble


def runs(owners: Ints) -> Iterator[tuple[int, int, int]]:
    """Each owner, with the start and the end of its tasks."""
    starts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(owners)] if len(owners) else []
    return ((int(owners[start]), start, end) for start, end in pairwise(starts))


def training_table(slot: Ints, time: Ints, known: Ints, x: Floats, label: Floats) -> Batch:
    """The tasks that have a label: their features, and that last."""
    taught = np.flatnonzero(~np.isnan(label))
    values = np.ascontiguousarray(np.vstack([x[taught].T, label[taught]]))
    return Batch(slot[taught], time[taught], known[taught], time[taught], values)
