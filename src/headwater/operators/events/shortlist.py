from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from headwater.core.batch import Batch, Floats
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.settings import Several
from headwater.core.state import TIMER, Fixed, Objects, State
from headwater.core.times import ALWAYS
from headwater.operators.events import events

_REMEMBERED = 64  # spans of a device's causes


class _Event(NamedTuple):
    id: float
    kind: str
    start: float
    end: float | None
    score: float | None
    detail: str
    sensor: str | None


class Shortlist(Operator):
    """Joins streams of events into one, and leaves out those that only echo an event of its input.

    An event of the `others` is such an echo if it starts while an input event of that device and sensor was coming on
    or passing, and had not yet been reported. Without `once`, only those count that were reported before it.

    ```yaml
    peaks: {type: threshold, input: meters, column: load, above: 5}
    highs: {type: threshold, input: meters, column: load, above: 3}
    both: {type: shortlist, input: peaks, others: [highs], once: true}
    ```
    """

    class Settings(StepSettings):
        input: str
        """The events that explain others, such as those of `health`."""
        others: Several[str] = []
        """More streams of events."""
        once: bool = False
        """Give one row for each event: when it closes or, without an `end`, when the data ends."""

        def reads(self) -> Mapping[str, str]:
            return {self.input: "input"} | {name: "others" for name in self.others if name != self.input}

    layout = {"due": TIMER, "memory": Objects(), "said": Fixed(np.int64, start=ALWAYS)}
    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        for name, setting in settings.reads().items():
            if inputs[name].names[: len(events.EVENTS)] != list(events.EVENTS):
                raise SettingError(setting, f'"{name}" holds no events')
        self.context, self.once = context, settings.once
        self.outputs = {"out": events.events_schema(inputs[settings.input])}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        news = [
            (slot, known, time, stream, self._decoded(values))
            for stream, rows in enumerate(inputs)
            for slot, time, known, values in zip(*(a.tolist() for a in rows[:3]), rows.values.T, strict=True)
        ]
        made = []
        for slot, known, time, stream, event in sorted(news, key=lambda row: row[:4]):
            memory = state["memory"][slot] = state["memory"][slot] or {"open": {}, "causes": []}
            memory["time"], memory["known"] = time, known
            if self._passes(memory, event, time, is_cause=stream == 0):
                made.append((slot, time, known, event))
        for slot, until in zip(turn.slots.tolist(), turn.until.tolist(), strict=True) if turn.closing else ():
            memory = state["memory"][slot]
            for is_cause, *fields in memory["open"].values() if memory and self.once else ():
                if is_cause or not _echoes(_Event(*fields), memory["causes"]):
                    made.append((slot, memory["time"], max(until, memory["known"]), _Event(*fields)))
        return {"out": self._encoded(state, sorted(made, key=lambda row: row[0]))} if made else {}

    def _passes(self, memory: dict[str, Any], event: _Event, time: int, is_cause: bool) -> bool:
        name = str(event.id)
        if event.end is None and name in memory["open"]:  # as it stands at the end of the data
            memory["open"][name] = [is_cause, *event]
            return False
        if is_cause:
            span = [event.start if event.end is None else event.end, time, event.sensor]
            memory["causes"] = [*memory["causes"][1 - _REMEMBERED :], span]
        echoes = not is_cause and _echoes(event, memory["causes"])
        if event.end is not None:
            return memory["open"].pop(name, None) is not None and not (self.once and echoes)
        if not echoes:
            memory["open"][name] = [is_cause, *event]
        return not echoes and not self.once

    def _decoded(self, values: Floats) -> _Event:
        cells = zip(values.tolist(), events.EVENTS.values(), strict=False)
        return _Event(*(self.context.texts.value(v, "text" if c.type == "text" else "number") for v, c in cells))

    def _encoded(self, state: State, made: list[tuple[int, int, int, _Event]]) -> Batch:
        code, rows = self.context.texts.code, []
        for slot, time, known, _ in made:
            state["said"][slot] = max(time, state["said"][slot])  # later steps rely on times that never go back
            rows.append((slot, state["said"][slot], known))
        slots, times, knowns = np.array(rows, np.int64).T.copy()
        values = [[code(cell) if isinstance(cell, str) else cell for cell in event] for *_, event in made]
        return Batch(slots, times, knowns, times, np.array(values, float).T.copy())


def _echoes(event: _Event, causes: list[list[Any]]) -> bool:
    return any(first <= event.start <= last and sensor in (None, event.sensor) for first, last, sensor in causes)
