from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from headwater.core import held
from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.operator import Turn
from headwater.core.schema import Schema
from headwater.core.settings import Length, Several
from headwater.core.state import TIMER, Ragged, State
from headwater.core.times import ALWAYS, NEVER, length_of
from headwater.operators.features.lookup import SettingsWithSides, Side, UsesSides, lag_of, name_will_do


class FusedSide(Side):
    """A stream to take values from. Its name alone will do."""

    leads: Several[Length] | None = None
    """For this stream, in place of the step's `leads`."""


class Fuse(UsesSides):
    """Adds to each row of its input what other streams say about that time, as far as it was known with the row.

    A measured stream gives its latest value up to the row's time. A stream of forecasts gives, for each lead, the
    latest revision known; between two of its times a gauge is interpolated. What is not known is missing.

    The new columns keep their names, with `_{lead}` after them for a lead other than zero. Where names clash, the
    stream's name goes in front.

    ```yaml
    features: {type: fuse, input: meters, with: [weather, outlook], leads: [3h, 24h], wait: 30m}
    ```
    """

    class Settings(SettingsWithSides):
        sides: Several[Annotated[FusedSide, name_will_do(FusedSide)]] = Field(alias="with", min_length=1)  # type: ignore[assignment]
        """The streams to take values from."""
        leads: Several[Length] = Field(["0s"], min_length=1)
        """How far past the row's time to read forecasts and streams that are known ahead."""
        wait: Length = "0s"
        """How long a row waits for measured streams that have not yet reached its time."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        self.width, self.wait = schema.width, length_of(settings.wait)
        layout = self.look_up(settings.sides, inputs, lag_of(schema) + self.wait, context)
        self.questions, added = [], []
        for side in settings.sides:
            lookup = self.lookups[side.input]
            if side.leads and not lookup.future:
                raise SettingError("with", f'"{side.input}" is measured, so it has no values at a lead')
            for lead in (side.leads or settings.leads) if lookup.future else ["0s"]:
                self.questions.append((lookup, length_of(lead)))
                suffix = f"_{lead}" if length_of(lead) else ""
                added += [(side.input, name + suffix, column) for name, column in lookup.columns.items()]
        uses = Counter([*schema.columns, *(name for _, name, _ in added)])
        named = [(f"{stream}_{name}" if uses[name] > 1 else name, column) for stream, name, column in added]
        self.outputs = {"out": replace(schema, delay=schema.delay + self.wait).extended(named, "with")}
        self.layout = {**layout, "due": TIMER, "waiting": Ragged()} if self.wait else layout

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = self._after_waiting(state, inputs[0], turn) if self.wait else inputs[0]
        rows, place = rows.widened(self.outputs["out"].width - self.width), self.width
        for lookup, lead in self.questions:
            lookup.values(
                state, rows.slot, rows.time + lead, rows.known, rows.values[place : place + len(lookup.columns)]
            )
            place += len(lookup.columns)
        return {"out": rows}

    def _after_waiting(self, state: State, new: Batch, turn: Turn) -> Batch:
        """The rows that need wait no longer, known from the moment at which their wait ended."""
        held.hold(state["waiting"], new)
        rows = held.release_all(state["waiting"], turn.slots, self.width)
        state["due"][turn.slots] = NEVER
        reached = rows.known
        for lookup in self.lookups.values():
            if not lookup.future:
                reached = np.maximum(reached, lookup.reached(state, rows.slot, rows.time))
        deadline, until = rows.known + self.wait, turn.until_of(rows)
        if turn.closing:
            deadline = np.where(reached <= deadline, deadline, np.clip(until, rows.known, deadline))
        ready = (np.minimum(reached, deadline) <= until) | turn.closing
        held.hold(state["waiting"], rows.where(~ready))
        state["due"][rows.slot[~ready]] = ALWAYS  # any row of another stream may end the wait
        return rows._replace(known=np.minimum(reached, deadline)).where(ready)
