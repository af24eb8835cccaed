"""As-of look-ups in another stream: its value for a time, as far as it was known at a moment."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BeforeValidator, Field

from headwater.core import held, queues
from headwater.core.batch import Batch, Floats, Ints, run_end
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, StepSettings
from headwater.core.queues import Arrays
from headwater.core.schema import Schema
from headwater.core.settings import PositiveLength, Settings, Several
from headwater.core.state import Layout, Ragged, State
from headwater.core.times import ALWAYS, NEVER, SILENCE, length_of

_LATEST, _HOLDS, _BETWEEN, _COVERING = range(4)


class Side(Settings):
    """A stream to look values up in. Its name alone will do."""

    input: str
    """The source or step."""
    columns: Several[str] | None = None
    """By default, all."""
    via: str | None = None
    """A column of the table of devices that gives each device its key in this stream, such as its weather station.
    By default a keyless stream applies to all devices, and a keyed one to the device of the same key."""
    max_age: PositiveLength = "24h"
    """How far a value may lie from the time asked for, beyond the stream's delay. A `state` holds for ever."""


def _named(value: Any) -> Any:
    return {"input": value} if isinstance(value, str) else value


def name_will_do(side: type[Side]) -> BeforeValidator:
    return BeforeValidator(_named, json_schema_input_type=str | side)


class SettingsWithSides(StepSettings):
    sides: Several[Annotated[Side, name_will_do(Side)]] = Field([], alias="with")
    """Other streams to use: measured ones, forecasts, and ones known ahead."""

    def looks_up(self) -> Mapping[str, str]:
        return {side.input: "with" for side in self.sides}


class _Reach(NamedTuple):
    columns: Ints
    modes: Ints
    max_age: int
    longest_lag: int
    """How long before the moment of asking a time may lie."""


class Lookup:
    """One looked-up stream. Its rows are kept by slot, in order of time and then of issue."""

    def __init__(self, side: Side, schema: Schema, lag: int, context: Context, numbers_only: bool = False) -> None:
        self.name, self.schema = f"rows of {side.input}", schema
        self.future = schema.revised or schema.ahead
        wanted = side.columns or (schema.numeric if numbers_only else schema.visible)
        places = (
            schema.numbers(wanted, "with") if numbers_only else {name: schema.index(name, "with") for name in wanted}
        )
        self.columns = {name: schema.columns[name] for name in places}
        by_kind = {"gauge": _BETWEEN, "counter": _BETWEEN, "amount": _COVERING} if self.future else {}
        holding = _LATEST if schema.revised else _HOLDS
        modes = [holding if c.kind == "state" else by_kind.get(c.kind, _LATEST) for c in self.columns.values()]
        max_age = length_of(side.max_age) + (0 if self.future else schema.delay)
        self.reach = _Reach(np.array(list(places.values()), np.int64), np.array(modes, np.int64), max_age, lag)
        if side.via and not schema.keyed:
            raise SettingError("with", f'"{side.input}" has no keys, so it applies to all devices. Leave out `via`')
        self.mapping = context.slots_named_by(context.attribute(side.via, "with")) if side.via else None
        self.stream, self._asked, self._answered = side.input, 0, 0

    def remarks(self) -> list[str]:
        if 2 * self._answered >= self._asked:
            return []
        cause = "its times cover the devices'"
        if self.schema.keyed:
            cause += ", and that its keys are theirs or are mapped to them by the table of devices"
        return [
            f'"{self.stream}" had values for only {self._answered / self._asked:.0%} of its uses. Check that {cause}.'
        ]

    def receive(self, state: State, rows: Batch, present: int) -> None:
        if self.schema.revised:
            rows = rows.take(np.lexsort((rows.issued, rows.time, rows.slot)))
        oldest = max(ALWAYS, present - self.reach.longest_lag - self.reach.max_age)
        _merge(state[self.name], rows, self.reach, oldest)

    def values(self, state: State, slots: Ints, times: Ints, moments: Ints, out: Floats) -> None:
        """Write into `out[column, row]` each device's values for a time, as known at a moment."""
        _look_up(state[self.name], self._slots(slots), times, moments, self.reach, out)
        self._asked += len(slots)
        self._answered += len(slots) - int(np.isnan(out).all(axis=0).sum())

    def reached(self, state: State, slots: Ints, times: Ints) -> Ints:
        """When the stream got as far as each time, or `NEVER` if it has not."""
        moments = np.empty(len(slots), np.int64)
        _reached(state[self.name], self._slots(slots), times, moments)
        return moments

    def _slots(self, slots: Ints) -> Ints:
        if self.mapping is not None:
            return self.mapping.values[slots]
        return slots if self.schema.keyed else np.zeros(len(slots), np.int64)


def lag_of(schema: Schema) -> int:
    """How far a stream's times may lie behind the moments at which they are known."""
    return schema.delay + (0 if schema.punctual else SILENCE)


class UsesSides(Operator):
    """An operator with a `with` setting."""

    def look_up(
        self,
        sides: Sequence[Side],
        inputs: Mapping[str, Schema],
        lag: int,
        context: Context,
        numbers_only: bool = False,
    ) -> Layout:
        """Set up `lookups`, and give the layout that they need."""
        self.lookups: dict[str, Lookup] = {}
        for side in sides:
            if side.input in self.lookups:
                raise SettingError("with", f'it names "{side.input}" twice')
            self.lookups[side.input] = Lookup(side, inputs[side.input], lag, context, numbers_only)
        return {lookup.name: Ragged() for lookup in self.lookups.values()}

    def remarks(self, state: State) -> list[str]:
        return [remark for lookup in self.lookups.values() for remark in lookup.remarks()]

    def receive(self, state: State, stream: str, rows: Batch, present: int) -> None:
        self.lookups[stream].receive(state, rows, present)


@kernel
def _merge(kept: Arrays, rows: Batch, reach: _Reach, oldest: int) -> None:
    start = 0
    while start < len(rows.slot):
        slot = rows.slot[start]
        end = run_end(rows.slot, start, slot)
        queue = kept[slot]
        # The last row before the cut stays, for a state that still holds.
        first = max(queues.head(queue), queues.first_after(queue, held.TIME, float(oldest) - 1) - 1)
        queues.set_bounds(queue, first, queues.tail(queue))
        queue = kept[slot] = queues.with_room(queue, end - start, held.VALUES + len(reach.columns))
        _merge_from_back(queue, rows, start, end, reach)
        start = end


@hot
def _merge_from_back(queue: Floats, rows: Batch, start: int, end: int, reach: _Reach) -> None:
    head, old = queues.head(queue), queues.tail(queue) - 1
    place = old + end - start
    queues.set_bounds(queue, head, place + 1)
    for row in range(end - 1, start - 1, -1):
        time, issued = rows.time[row], rows.issued[row]
        while old >= head and (
            queue[old, held.TIME] > time or (queue[old, held.TIME] == time and queue[old, held.ISSUED] > issued)
        ):
            queues.copy_row(queue, old, queue, place)
            old, place = old - 1, place - 1
        queue[place, held.TIME], queue[place, held.KNOWN], queue[place, held.ISSUED] = time, rows.known[row], issued
        for c in range(len(reach.columns)):
            queue[place, held.VALUES + c] = rows.values[reach.columns[c], row]
        place -= 1
    for later in range(max(place, head) + 1, queues.tail(queue)):
        for c in range(len(reach.columns)):
            if reach.modes[c] == _HOLDS and np.isnan(queue[later, held.VALUES + c]):
                queue[later, held.VALUES + c] = queue[later - 1, held.VALUES + c]


@kernel
def _look_up(kept: Arrays, slots: Ints, times: Ints, moments: Ints, reach: _Reach, out: Floats) -> None:
    start = 0
    while start < len(slots):
        end, queue = run_end(slots, start, slots[start]), kept[max(slots[start], 0)]
        for row in range(start, end):
            answerable = slots[row] >= 0 and times[row] >= moments[row] - reach.longest_lag
            after = queues.first_after(queue, held.TIME, float(times[row]))
            for c in range(len(reach.columns)):
                out[c, row] = _value(queue, after, c, times[row], moments[row], reach) if answerable else np.nan
        start = end


@hot
def _usable(queue: Floats, place: int, cell: int, moment: int) -> bool:
    return queue[place, held.KNOWN] <= moment and not np.isnan(queue[place, cell])


@hot
def _value(queue: Floats, after: int, c: int, time: int, moment: int, reach: _Reach) -> float:
    mode, cell, before = reach.modes[c], held.VALUES + c, after - 1
    earliest = ALWAYS if mode == _HOLDS else time - reach.max_age
    while before >= queues.head(queue) and queue[before, held.TIME] >= earliest:
        if _usable(queue, before, cell, moment):
            break
        before -= 1
    else:
        return np.nan
    if mode in (_LATEST, _HOLDS) or queue[before, held.TIME] == time:
        return queue[before, cell]
    following, latest = -1, float(time + reach.max_age)
    while after < queues.tail(queue) and queue[after, held.TIME] <= latest:
        if _usable(queue, after, cell, moment):
            following, latest = after, queue[after, held.TIME]
        after += 1
    if following < 0:
        return np.nan
    share = 1.0 if mode == _COVERING else (time - queue[before, held.TIME]) / (latest - queue[before, held.TIME])
    return (1 - share) * queue[before, cell] + share * queue[following, cell]


@kernel
def _reached(kept: Arrays, slots: Ints, times: Ints, moments: Ints) -> None:
    for row in range(len(slots)):
        moments[row] = ALWAYS
        if slots[row] >= 0:
            queue = kept[slots[row]]
            place = queues.first_after(queue, held.TIME, float(times[row] - 1))
            moments[row] = int(queue[place, held.KNOWN]) if place < queues.tail(queue) else NEVER
