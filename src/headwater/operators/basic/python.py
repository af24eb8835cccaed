import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, suggest
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema, ValueType
from headwater.core.settings import Several
from headwater.core.state import TIMER, Fixed, Objects, State
from headwater.core.times import ALWAYS, NEVER, to_datetime, to_moment

_Row = tuple[int, int, int, list[float]]  # slot, time, known, values


class DeviceState(dict[str, Any]):
    """What a plain-Python step remembers of one device. It must hold only what JSON can."""

    key: str
    due: int

    def wake_at(self, time: datetime | None) -> None:
        """Have `timer` called when the device's clock reaches this time. It replaces any earlier request."""
        self.due = NEVER if time is None else to_moment(time)


class Python(Operator):
    """Runs your own class on each row. See [writing an operator](extending.md).

    `row(row, state)` and, if you need it, `timer(time, state)` return a dict of values, a list of such dicts, or
    None. `state` is a dict for that device alone, and is saved with the flow's state.

    ```yaml
    runs: {type: python, input: meters, code: "steps.py:CountReadings", columns: [readings]}
    ```
    """

    local = True

    class Settings(StepSettings):
        code: str | SkipJsonSchema[Any] = Field(union_mode="left_to_right")
        """The class, as `file.py:Name` or `package.module:Name`. In a flow given as a dict, the class itself."""
        columns: Several[str] | dict[str, ValueType]
        """The columns that it returns: names of numbers, or names with their types."""
        options: dict[str, Any] = {}
        """Arguments for the class's constructor."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        self.schema, self.context = inputs[settings.input], context
        self.schema.require_readings()
        code = context.code(settings.code) if isinstance(settings.code, str) else settings.code
        try:
            self.code = code(**settings.options) if isinstance(code, type) else code
        except Exception as error:
            raise SettingError("options", f"{code.__name__} cannot be created: {error}") from error
        if not callable(getattr(self.code, "row", None)):
            raise SettingError("code", "it must be a class with a method row(self, row, state)")
        types: dict[str, ValueType] = (
            settings.columns if isinstance(settings.columns, dict) else dict.fromkeys(settings.columns, "number")
        )
        self.columns = {name: Column("state" if type_ == "text" else "gauge", type_) for name, type_ in types.items()}
        bare = replace(self.schema, columns={}, step=0, punctual=False, repeats=True)
        self.outputs = {"out": bare.extended(self.columns.items(), "columns")}
        self.layout = {"due": TIMER, "memory": Objects(), "newest": Fixed(np.int64, start=ALWAYS)}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        starts, ends = (np.searchsorted(rows.slot, turn.slots, side) for side in ("left", "right"))
        made: list[_Row] = []
        for slot, until, start, end in zip(turn.slots.tolist(), turn.until.tolist(), starts, ends, strict=True):
            memory = state["memory"][slot] = DeviceState(state["memory"][slot] or {})
            memory.key, memory.due = self.context.keys.names[slot], self._shifted(state["due"][slot], -1)
            for time, known, values in self._device(memory, rows.take(np.arange(start, end)), until):
                # A backlog can come after the timer has spoken. Later steps rely on times that never go back.
                state["newest"][slot] = max(time, state["newest"][slot])
                made.append((slot, int(state["newest"][slot]), known, values))
            state["due"][slot] = self._shifted(memory.due, 1)
        if not made:
            return {}
        slots, times, knowns, cells = (np.array(column) for column in zip(*made, strict=True))
        return {"out": Batch(slots, times, knowns, times, np.ascontiguousarray(cells.T, float))}

    def _shifted(self, moment: int, sign: int) -> int:
        """Users set timers by the stamps that they see. The engine's clocks run the source's delay ahead of those."""
        return NEVER if moment == NEVER else int(moment) + sign * self.schema.delay

    def _device(self, memory: DeviceState, rows: Batch, until: int) -> Iterator[tuple[int, int, list[float]]]:
        for time, known, values in zip(rows.time.tolist(), rows.known.tolist(), rows.values.T.tolist(), strict=True):
            yield from self._timers(memory, known - 1)
            row = {"key": memory.key, "time": to_datetime(time), **self._decoded(values)}
            yield from self._call(self.code.row, row, memory, time, known)
            memory.due = max(memory.due, known - self.schema.delay)
        yield from self._timers(memory, until)

    def _timers(self, memory: DeviceState, until: int) -> Iterator[tuple[int, int, list[float]]]:
        while memory.due + self.schema.delay <= until:
            time, memory.due = memory.due, NEVER
            if not hasattr(self.code, "timer"):
                raise HeadwaterError("it calls wake_at, but has no method timer(self, time, state)")
            yield from self._call(self.code.timer, to_datetime(time), memory, time, time + self.schema.delay)
            if memory.due <= time:
                raise HeadwaterError("its timer asks to be woken at a time that has passed. Choose a later one")

    def _call(
        self, method: Callable[..., Any], argument: object, memory: DeviceState, time: int, known: int
    ) -> list[tuple[int, int, list[float]]]:
        try:
            result = method(argument, memory)
            results = [] if result is None else [result] if isinstance(result, Mapping) else list(result)
            return [(time, known, self._encoded(row)) for row in results]
        except Exception as error:
            place = f'"{memory.key}" at {to_datetime(time):%Y-%m-%d %H:%M:%S} UTC'
            raise HeadwaterError(f"{method.__name__}() failed for {place}: {type(error).__name__}: {error}") from error

    def _decoded(self, values: list[float]) -> dict[str, Any]:
        return {
            name: self.context.texts.value(value, column.type)
            for (name, column), value in zip(self.schema.columns.items(), values, strict=True)
            if not column.hidden
        }

    def _encoded(self, row: Mapping[str, Any]) -> list[float]:
        for name in row.keys() - self.columns.keys() - self.schema.columns.keys() - {"key", "time"}:
            raise ValueError(f'"{name}" is not among the step\'s columns. {suggest(name, self.columns)}')
        values = []
        for name, column in self.columns.items():
            value = row.get(name)
            if value is not None:
                value = self.context.texts.code(str(value)) if column.type == "text" else float(value)
            values.append(value if value is not None and math.isfinite(value) else math.nan)
        return values
