"""The protocol between the engine and a step of a flow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from headwater.core.batch import Batch, Ints
from headwater.core.context import Context
from headwater.core.schema import Schema
from headwater.core.settings import Settings
from headwater.core.state import Layout, State


class StepSettings(Settings):
    input: str
    """The source or step to read."""
    place: Literal["edge", "cloud", "auto"] | None = Field(None, exclude=True)
    """[Where it runs](gateways.md#placement), in a pipeline with gateways. By default, with its input."""
    released: bool = Field(False, exclude=True)
    """Its output [may leave the site](gateways.md#private-readings), though its input is private."""

    def reads(self) -> Mapping[str, str]:
        """The streams that `step` is given, in order, each with the setting that names it."""
        return {self.input: "input"}

    def looks_up(self) -> Mapping[str, str]:
        """The streams that `receive` is given, each with the setting that names it."""
        return {}


class Turn(NamedTuple):
    """The clocks during one step, for operators whose layout has a timer."""

    slots: Ints
    """In ascending order, every slot that has rows or an overdue timer."""
    until: Ints
    """For each of `slots`, the moment up to which all its rows have been delivered."""
    closing: bool
    """No more rows will come for these slots: hand over all that is held back."""
    ending: bool = False
    """They close because the data ends, and not because they are being forgotten."""

    def until_of(self, rows: Batch) -> Ints:
        """For each row, its slot's `until`."""
        return self.until[self.slots.searchsorted(rows.slot)]


class Operator(ABC):
    """A step: settings, a state layout, and a function from rows to rows.

    A subclass's docstring is its entry in the reference, and ends with an example that the tests run.
    """

    Settings: ClassVar[type[StepSettings]]

    summarises: ClassVar[bool] = False
    """Whether its output holds only what it has worked out, and passes no row of its input on. Only such a step can
    be `released` from a private input."""

    name: str = ""
    """The step's. It is set after `__init__`."""
    outputs: dict[str, Schema]
    """Usually "out" alone. Other steps read any other as `step.name`; "rejected" goes to the run's rejected rows."""
    layout: Layout = {}
    crosses_keys: bool = False
    """Such a step gets all devices' rows in one call, in order of known, time and key, and returns any order.

    It is called in every pass. Its turn has one `until` for all, and as `slots` those that are being forgotten.
    """
    undivided: bool = False
    """Whether all its devices must be in one process, though it does not cross keys. It may store all their models."""
    patience: int = 0
    """If it crosses keys and devices have their own clocks: how long to wait for the slowest device."""
    state_depends_on: object = None
    """By default a step's state fits only the settings and inputs that made it. A step that has learned nothing from
    them can name less here, and keeps its state through any edit that leaves this value the same."""
    also_depends_on: object = None
    """What shapes its state besides its settings and inputs, such as the version of a stored model."""
    fan_out: float = 1.0
    """About how many rows come out for one that goes in. The engine sizes batches by it."""

    @abstractmethod
    def __init__(self, settings: Any, inputs: Mapping[str, Schema], context: Context) -> None:
        """Check the settings against the inputs, raising `SettingError`. Read no data and compile nothing."""

    @abstractmethod
    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        """Process rows and fire timers: a timer after the rows known at its moment, and before later ones.

        Several threads may be in here at once, each with other slots. An output without rows may be left out.
        """

    def remarks(self, state: State) -> list[str]:
        """At the end of a run on files: signs of a mistake that no single row showed."""
        return []

    def conclude(self, state: State) -> list[str]:
        """When a run ends or is stopped: store what is to outlast it, and say so."""
        return []

    def excuse(self, state: State, slots: Ints, length: int) -> None:
        """The host's clock was set forward, and these slots' clocks with it. That much time has not really passed."""
        return

    def receive(self, state: State, stream: str, rows: Batch, present: int) -> None:
        """Keep rows of a looked-up stream. It runs alone, before `step`. No later row is known before `present`."""
        raise NotImplementedError
