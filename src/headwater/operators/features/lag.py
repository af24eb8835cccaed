from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, run_end
from headwater.core.context import Context
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.queues import Arrays
from headwater.core.schema import Column, Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Fixed, Ragged, State
from headwater.core.times import DAY, FIXED, Period, parse_period
from headwater.core.zones import shift
from headwater.operators.features.limits import MOST_ROWS, check_held, check_reach

_TIME, _GAP, _VALUES = 0, 1, 2
_ROWS = -1
"""The unit of a lag that counts rows."""


class Lag(Operator):
    """Adds earlier values as `{column}_lag_{lag}`, and differences from them as `{column}_diff_{lag}`.

    A lag of `24h` takes the reading at that moment or, where stamps are irregular, the nearest within half a step.
    If there is none, the result is missing. A `state` has the value that held at that moment.

    ```yaml
    past: {type: lag, input: meters, lags: [1, 24h, 1w], add: [lag, diff]}
    ```
    """

    class Settings(StepSettings):
        lags: Several[Annotated[int, Field(strict=True, ge=1, le=MOST_ROWS)] | PositiveLength] = Field(min_length=1)
        """Numbers of rows, or lengths of time."""
        columns: Several[str] | None = None
        """By default, all numbers."""
        add: Several[Literal["lag", "diff"]] = ["lag"]
        """Whether to add the values, the differences or both."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        places = schema.numbers(settings.columns, "columns")
        lags = [Period(_ROWS, lag) if isinstance(lag, int) else parse_period(lag) for lag in settings.lags]
        periods = [lag for lag in lags if lag.unit != _ROWS]
        check_reach(schema, periods, "lags")
        # A calendar period can be a few days longer than usual.
        span = max((period.length + (period.unit != FIXED) * 4 * DAY for period in periods), default=0)
        self.keep = (span, max((lag.size for lag in lags if lag.unit == _ROWS), default=0))
        self.lags, self.add, self.width = np.array(lags), settings.add, schema.width
        self.columns = np.array(list(places.values()))
        self.holds = np.array([schema.columns[name].kind == "state" for name in places])
        self.zones, self.zone_of = context.zones
        added = [
            (f"{name}_{what}_{lag}", Column(schema.columns[name].kind if what == "lag" else "gauge"))
            for what in settings.add
            for name in places
            for lag in settings.lags
        ]
        self.outputs = {"out": schema.extended(added, "lags")}
        self.layout = {"past": Ragged(), "bytes": Fixed(np.int64)}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        earlier = np.empty((len(self.columns), len(self.lags), rows.size))
        what = self.columns, self.holds, self.lags, self.keep
        longest, grew = _look_back(state["past"], state["bytes"], rows, self.zones, self.zone_of.values, *what, earlier)
        if grew:
            check_held(longest, state["bytes"].sum(), "lags")
        parts = [earlier if what == "lag" else rows.values[self.columns, None] - earlier for what in self.add]
        added = [part.reshape(len(self.columns) * len(self.lags), rows.size) for part in parts]
        return {"out": rows.with_values(np.concatenate([rows.values, *added]))}


@kernel
def _look_back(
    past: Arrays,
    held_bytes: Ints,
    rows: Batch,
    zones: Ints,
    zone_of: Ints,
    columns: Ints,
    holds: Ints,
    lags: Ints,
    keep: tuple[int, int],
    out: Floats,
) -> tuple[int, bool]:
    start, longest, grew = 0, 0, False
    while start < len(rows.slot):
        slot = rows.slot[start]
        end = run_end(rows.slot, start, slot)
        queue = queues.with_room(past[slot], end - start, _VALUES + len(columns))
        for row in range(start, end):
            _remember(queue, rows, row, columns, holds)
            for i in range(len(lags)):
                before, nearest = _find(queue, zones[zone_of[slot]], Period(lags[i, 0], lags[i, 1]))
                for c in range(len(columns)):
                    place = before if holds[c] else nearest
                    out[c, i, row] = queue[place, _VALUES + c] if place >= queues.head(queue) else np.nan
        span, count = keep
        oldest = min(queues.first_after(queue, _TIME, rows.time[end - 1] - span) - 1, queues.tail(queue) - count)
        queues.set_bounds(queue, max(oldest, queues.head(queue)), queues.tail(queue))
        queue = past[slot] = queues.with_room(queue, 0, queue.shape[1])
        longest = max(longest, queues.size(queue))
        grew |= queue.nbytes > held_bytes[slot]
        held_bytes[slot] = queue.nbytes
        start = end
    return longest, grew


@hot
def _remember(queue: Floats, rows: Batch, row: int, columns: Ints, holds: Ints) -> None:
    first, place = queues.size(queue) == 0, queues.append(queue)
    queue[place, _TIME] = rows.time[row]
    queue[place, _GAP] = np.inf if first else rows.time[row] - queue[place - 1, _TIME]
    for c in range(len(columns)):
        value = rows.values[columns[c], row]
        queue[place, _VALUES + c] = (
            queue[place - 1, _VALUES + c] if holds[c] and np.isnan(value) and not first else value
        )


@hot
def _find(queue: Floats, zone: Ints, lag: Period) -> tuple[int, int]:
    """One lag before the newest row: the last row up to then, and the nearest within half a step or else -1."""
    newest = queues.tail(queue) - 1
    if lag.unit == _ROWS:
        return newest - lag.size, newest - lag.size
    target = shift(zone, int(queue[newest, _TIME]), lag, -1)
    before = queues.first_after(queue, _TIME, target) - 1
    nearest = before
    if before < queues.head(queue) or queue[before + 1, _TIME] - target < target - queue[before, _TIME]:
        nearest += 1
    close = 2 * abs(queue[nearest, _TIME] - target) < min(queue[nearest, _GAP], queue[newest, _GAP])
    return before, nearest if close and nearest < newest else -1
