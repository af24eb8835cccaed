from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Record, Records
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, inline, kernel
from headwater.core.operator import StepSettings
from headwater.core.queues import Arrays
from headwater.core.rejects import FILLED, USED
from headwater.core.schema import Column, Schema, filled_mark
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Fixed, Layout, Ragged, State
from headwater.core.times import ALWAYS, length_of
from headwater.operators.clean.cells import PENDING, Cells, Cleaner, first_open, settle

Method = Literal["constant", "hold", "linear", "seasonal", "kalman"]
_METHODS: tuple[Method, ...] = ("constant", "hold", "linear", "seasonal", "kalman")
_CONSTANT, _HOLD, _LINEAR, _SEASONAL, _KALMAN = range(5)

_LAST = np.dtype(
    [
        ("time", "i8"),
        *((name, "f8") for name in ["value", "offset", "level", "slope", "step", "a", "b", "c", "surprise"]),
    ]
)
"""Of the last reading. `a`, `b` and `c` are the Kalman filter's covariance, in units of the readings' noise."""

_TIME, _VALUE = range(2)
_LEVEL_NOISE, _SLOPE_NOISE, _DAMPING = 2.0, 10.0, 0.6  # for each usual step
_MOST_SURPRISE = 10  # times the usual


class Fill(Cleaner):
    """Fills missing values, and adds `{column}_filled`. Models never learn a filled value as a target.

    It adds no rows: to fill the times that have none, resample first. `NAME.changes` lists each value that it makes up.

    | Method | Gives |
    |---|---|
    | `linear` | The line between the readings on either side. Rows wait for the next reading, up to `max_gap` |
    | `hold` | The last reading |
    | `seasonal` | The value one `period` before, moved by as much as the last reading differed from its own |
    | `kalman` | A Kalman smoother's level, which follows the slope and less of the noise. Rows wait as with `linear`; if no reading comes, its prediction stands |
    | `constant` | The `value` |

    ```yaml
    whole: {type: fill, input: meters, how: linear, max_gap: 3h}
    ```
    """  # noqa: E501

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """By default, all numbers."""
        how: Method | None = None
        """By default `hold` for a state, and else `linear`."""
        max_gap: PositiveLength = "3h"
        """Nothing is filled further than this from the last reading; with `linear`, in a gap that is longer."""
        value: float | None = None
        """For `constant`."""
        period: PositiveLength = "24h"
        """For `seasonal`."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema, how = inputs[settings.input], settings.how or ("constant" if settings.value is not None else None)
        if (how == "constant") != (settings.value is not None):
            raise SettingError("value", "`how: constant` and a `value` go together")
        named = settings.columns and how in ("hold", None)
        places = (
            {n: schema.index(n, "columns") for n in settings.columns or ()}
            if named
            else schema.numbers(settings.columns or schema.measures, "columns")
        )
        usual: list[Method] = ["hold" if schema.columns[name].kind == "state" else "linear" for name in places]
        self.methods = np.array([_METHODS.index(how or method) for method in usual])
        self.rules = (length_of(settings.max_gap), length_of(settings.period), settings.value or 0.0)
        layout: Layout = {"last": Fixed(_LAST, (len(places),), start={"time": ALWAYS}), "season": Ragged(len(places))}
        self.set_up(
            schema, places, self.rules[0] * bool(np.isin(self.methods, [_LINEAR, _KALMAN]).any()), context, layout
        )
        self.unanswered = FILLED if how == "kalman" else USED
        marks = {name: Column(hidden=True) for name in map(filled_mark, places)}
        marks |= {f"{name}_filled": Column("state", "boolean") for name in places}
        out = self.outputs["out"]
        self.outputs["out"] = out = replace(out, columns={**out.columns, **marks})
        self.marks = [out.index(name, "columns") for name in marks]

    def judge(self, state: State, cells: Cells) -> None:
        _fill(cells, state["last"], state["season"], self.methods, *self.rules)

    def finish(self, rows: Batch, before: Floats, after: Floats, verdict: Floats) -> Batch:
        rows = super().finish(rows, before, after, verdict).widened(self.outputs["out"].width - self.width)
        rows.values[self.width :] = 0
        rows.values[self.marks] = np.fmax(rows.values[self.marks], np.tile(verdict == FILLED, (2, 1)))
        return rows


@kernel
def _fill(cells: Cells, lasts: Records, seasons: Arrays, methods: Floats, gap: int, period: int, value: float) -> None:
    for column in range(len(methods)):
        method = methods[column]
        for row in range(len(cells.fresh)):
            if not cells.fresh[row]:
                continue
            slot, time, reading = cells.rows.slot[row], cells.rows.time[row], cells.before[column, row]
            last, guess = lasts[slot, column], np.nan
            if method == _SEASONAL:
                place = slot * len(methods) + column
                season = seasons[place] = queues.with_room(seasons[place], 1, 2)
                guess = _a_period_before(season, time, period)
                last.offset = last.offset if np.isnan(reading) else 0.0 if np.isnan(guess) else reading - guess
                guess += last.offset * np.exp(-24 * (time - last.time) / period)
                kept = guess if np.isnan(reading) else reading
                if not np.isnan(kept):
                    place = queues.append(season)
                    season[place, _TIME], season[place, _VALUE] = time, kept
            if np.isnan(reading):
                if method == _CONSTANT and last.time == ALWAYS:
                    last.time = time
                if time - last.time <= gap:
                    guess = value if method == _CONSTANT else last.value if method == _HOLD else guess
                    cells.after[column, row] = guess = _predicted(last, time) if method == _KALMAN else guess
                    cells.verdict[column, row] = (
                        PENDING if method in (_LINEAR, _KALMAN) else USED if np.isnan(guess) else FILLED
                    )
                continue
            if method == _LINEAR:
                _draw_line(cells, column, row, last, time - last.time <= gap)
            elif method == _KALMAN:
                _update(cells, column, row, last, time - last.time > gap)
            last.time, last.value = time, reading


@inline
def _draw_line(cells: Cells, column: int, row: int, last: Record, near: bool) -> None:
    slope = (cells.before[column, row] - last.value) / max(cells.rows.time[row] - last.time, 1)
    for earlier in range(first_open(cells, column, row), row):
        value = last.value + slope * (cells.rows.time[earlier] - last.time)
        settle(cells, column, earlier, row, value if near else np.nan, FILLED if near else USED)


@hot
def _a_period_before(season: Floats, time: int, period: int) -> float:
    """The nearest value, if it is within a 24th of the period. Older ones are let go."""
    wanted, near = float(time - period), period / 24
    queues.set_bounds(season, queues.first_after(season, _TIME, wanted - near), queues.tail(season))
    after, found = queues.first_after(season, _TIME, wanted), np.nan
    for place in range(max(after - 1, queues.head(season)), min(after + 1, queues.tail(season))):
        if abs(season[place, _TIME] - wanted) < near:
            near, found = abs(season[place, _TIME] - wanted), season[place, _VALUE]
    return found


@hot
def _reach(last: Record, elapsed: int) -> tuple[float, float]:
    """How many usual steps a time is, and how many steps' worth a fading slope adds in it."""
    steps = elapsed / last.step if last.step else 1.0
    return steps, _DAMPING * (1 - _DAMPING**steps) / (1 - _DAMPING)


@hot
def _predicted(last: Record, time: int) -> float:
    return last.level + last.slope * _reach(last, time - last.time)[1]


@hot
def _covariance(last: Record, time: int) -> tuple[float, float, float]:
    """Of the prediction for a time. The noise of its steps is taken to come in the middle of them."""
    steps, reach = _reach(last, time - last.time)
    fade, half, noise = _DAMPING**steps, _reach(last, (time - last.time) // 2)[1], _SLOPE_NOISE * steps
    a = last.a + 2 * reach * last.b + reach**2 * last.c + _LEVEL_NOISE * steps + half**2 * noise
    return a, fade * (last.b + reach * last.c) + half * np.sqrt(fade) * noise, fade**2 * last.c + fade * noise


@hot
def _update(cells: Cells, column: int, row: int, last: Record, anew: bool) -> None:
    """A local linear trend. Its noises are in a fixed ratio, so the readings' scale does not matter."""
    time, reading = cells.rows.time[row], cells.before[column, row]
    if anew or time == last.time:
        last.level, last.slope, last.step, last.a, last.b, last.c, last.surprise = reading, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0
        return
    last.step = last.step or time - last.time
    (a, b, c), level = _covariance(last, time), _predicted(last, time)
    for earlier in range(first_open(cells, column, row), row):
        own, with_slope, _ = _covariance(last, cells.rows.time[earlier])
        share = min((own + _reach(last, time - cells.rows.time[earlier])[1] * with_slope) / (a + 1), 1.0)
        settle(cells, column, earlier, row, cells.after[column, earlier] + share * (reading - level), FILLED)
    surprise, most = reading - level, _MOST_SURPRISE * last.surprise if last.surprise else np.inf
    bounded = min(max(surprise, -most), most)  # a jump moves the level, but is no slope
    last.slope = _DAMPING ** _reach(last, time - last.time)[0] * last.slope + b / (a + 1) * bounded
    last.level = reading - bounded / (a + 1)
    last.surprise += 0.2 * (abs(bounded) - last.surprise)
    last.a, last.b, last.c = a / (a + 1), b / (a + 1), c - b**2 / (a + 1)
    last.step += 0.1 * (time - last.time - last.step)
