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
from headwater.core.times import ALWAYS, NEVER
from headwater.operators.events import events

_REMEMBERED = 16  # spans of a device's causes


class _Event(NamedTuple):
    id: float
    kind: str
    start: float
    end: float | None
    score: float | None
    detail: str


class Shortlist(Operator):
    """Joins streams of events into one, and leaves out those that only echo an event of its input.

    An event of the `others` is such an echo if it spans the start or the end of one of that device's input events, or
    began before that had been noticed. Without `once`, that is decided when it opens.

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
                if is_cause or not _echoes(_Event(*fields), memory["causes"], NEVER):
                    made.append((slot, memory["time"], max(until, memory["known"]), _Event(*fields)))
        return {"out": self._encoded(state, sorted(made, key=lambda row: row[0]))} if made else {}

    def _passes(self, memory: dict[str, Any], event: _Event, time: int, is_cause: bool) -> bool:
        if is_cause:
            span = [event.start, time] if event.end is None else [event.end, event.end]
            memory["causes"] = [*memory["causes"][1 - _REMEMBERED :], span]
        echoes = not is_cause and _echoes(event, memory["causes"], time if event.end is None else event.end)
        if event.end is not None:
            return memory["open"].pop(str(event.id), None) is not None and not (self.once and echoes)
        if not echoes:
            memory["open"][str(event.id)] = [is_cause, *event]
        return not echoes and not self.once

    def _decoded(self, values: Floats) -> _Event:
        id_, kind, start, end, score, detail = (
            None if np.isnan(v) else v for v in values[: len(events.EVENTS)].tolist()
        )
        texts = self.context.texts.by_code
        return _Event(id_, texts[kind], start, end, score, texts[detail])  # type: ignore[arg-type, index]

    def _encoded(self, state: State, made: list[tuple[int, int, int, _Event]]) -> Batch:
        code, rows = self.context.texts.code, []
        for slot, time, known, _ in made:
            state["said"][slot] = max(time, state["said"][slot])  # later steps rely on times that never go back
            rows.append((slot, state["said"][slot], known))
        slots, times, knowns = np.array(rows, np.int64).T.copy()
        values = [event._replace(kind=code(event.kind), detail=code(event.detail)) for *_, event in made]  # type: ignore[arg-type]
        return Batch(slots, times, knowns, times, np.array(values, float).T.copy())


def _echoes(event: _Event, causes: list[list[float]], end: float) -> bool:
    return any(first <= end and event.start <= last for first, last in causes)
