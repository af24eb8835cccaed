from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from headwater.core.batch import Floats, Records
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, kernel
from headwater.core.operator import StepSettings
from headwater.core.rejects import GLITCH, RESET, USED
from headwater.core.schema import Column, Kind, Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Fixed, State
from headwater.core.times import HOUR, length_of
from headwater.operators.clean.cells import PENDING, Cells, Cleaner, first_open, settle
from headwater.operators.features.counters import COUNTER, DOUBTED, FIRST, RECOVERED, RESTARTED, read_counter

_KINDS: dict[str, Kind] = {"total": "counter", "increase": "amount", "rate": "gauge"}
_TOTAL, _INCREASE, _RATE = range(3)


class Counter(Cleaner):
    """Repairs running totals. `NAME.changes` lists each glitch and reset.

    A reading that falls or leaps waits for the next ones. If the counter comes back, it was a glitch and is dropped.
    If it counts on from there, it was reset or has wrapped around, and the total goes on without a step. A leap
    then counts as use, unless it is 2,000 times the rise before and after it.

    ```yaml
    used: {type: counter, input: meters, columns: load, gives: increase}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """By default, those of the kind `counter`."""
        gives: Literal["total", "increase", "rate"] = "total"
        """`increase` is what was used since the reading before, as an `amount`. `rate` is that for each hour."""
        wraps_at: float | None = Field(None, gt=0)
        """Where it starts again from zero. By default any power of 10 or of 256 that it was about to reach."""
        wait: PositiveLength = "14d"
        """A doubtful reading that none settles for this long is dropped."""

    unanswered = GLITCH

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        counters = settings.columns or [name for name in schema.numeric if schema.columns[name].kind == "counter"]
        if not counters:
            raise SettingError("columns", "no column has the kind counter. Name one in `columns`")
        places, self.gives = schema.numbers(counters, "columns"), list(_KINDS).index(settings.gives)
        self.wraps_at = settings.wraps_at or 0.0
        layout = {"counters": Fixed(COUNTER, (len(places),)), "carried": Fixed(np.float64, (len(places),))}
        self.set_up(schema, places, length_of(settings.wait), context, layout)
        out, kind = self.outputs["out"], Column(_KINDS[settings.gives])
        self.outputs["out"] = replace(out, columns={**out.columns, **dict.fromkeys(places, kind)})

    def judge(self, state: State, cells: Cells) -> None:
        _repair(cells, state["counters"], state["carried"], self.wraps_at, self.gives)


@kernel
def _repair(cells: Cells, counters: Records, carried: Floats, wraps_at: float, gives: int) -> None:
    """`carried` is what the resets so far have taken off each counter."""
    for column in range(len(cells.before)):
        for row in range(len(cells.fresh)):
            slot, value = cells.rows.slot[row], cells.before[column, row]
            if not cells.fresh[row] or np.isnan(value):
                continue
            counter = counters[slot, column]
            level, since, doubted = counter.level, counter.time, counter.dipped
            meaning, before, _ = read_counter(counter, cells.rows.time[row], value, wraps_at)
            if meaning == DOUBTED:
                cells.after[column, row], cells.verdict[column, row] = np.nan, PENDING
                continue
            # `level` becomes the last reading given out, on the counter's present scale.
            if meaning == RESTARTED:
                carried[slot, column] += level + before - counter.dip
                level = counter.dip - before
            for earlier in range(first_open(cells, column, row) if doubted else row, row):
                time, reading = cells.rows.time[earlier], cells.before[column, earlier]
                if meaning == RECOVERED or time < counter.dip_time or not level <= reading <= value:
                    settle(cells, column, earlier, row, np.nan, GLITCH)
                    continue
                result = _given(gives, reading + carried[slot, column], reading - level, time - since)
                verdict = RESET if meaning == RESTARTED and time == counter.dip_time else USED
                level, since = (
                    (reading, time) if settle(cells, column, earlier, row, result, verdict) else (level, since)
                )
            rise = np.nan if meaning == FIRST else value - level
            cells.after[column, row] = _given(gives, value + carried[slot, column], rise, cells.rows.time[row] - since)


@hot
def _given(gives: int, total: float, rise: float, passed: int) -> float:
    if gives == _RATE:
        return rise * HOUR / passed if passed > 0 else np.nan
    return rise if gives == _INCREASE else total
