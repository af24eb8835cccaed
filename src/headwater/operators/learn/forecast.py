from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from headwater.core.batch import NO_INTS, Batch, Floats, Ints, Records, new_batch
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.operator import Turn
from headwater.core.rejects import rejected_rows, rejected_schema, with_flags
from headwater.core.schema import Column, Schema
from headwater.core.settings import PositiveLength, TimeOfDay, time_of_day
from headwater.core.state import TIMER, Fixed, State
from headwater.core.times import ALWAYS, DAY, FIXED, WEEK, describe_length, parse_period
from headwater.models.agenda import CELL, ISSUE, Agenda, Lessons
from headwater.models.default.forecaster import Forecaster
from headwater.models.default.history import HISTORY
from headwater.operators.features.counters import COUNTER
from headwater.operators.features.lookup import Lookup, SettingsWithSides, UsesSides
from headwater.operators.learn import schedule
from headwater.operators.learn.cadence import CADENCE

LONGEST_HORIZON = 2 * WEEK
MOST_SIDE_COLUMNS = 40

FORECASTS = {
    **dict.fromkeys(["forecast", "mean", "lower", "upper"], Column()),
    **dict.fromkeys(["last_day", "last_week"], Column(hidden=True)),
}
ACTUALS = {"actual": Column(), "error": Column(hidden=True), "spread": Column(hidden=True)}


class Forecast(UsesSides):
    """Forecasts one column for every device, each with an online model of its own. See [forecasting](forecasting.md).

    Each issue has a row for every step of the device up to the horizon: `forecast` is the median, `mean` adds up over
    devices and hours, and `lower` and `upper` bound a 90% interval. From files, sinks also get `actual`.

    ```yaml
    ahead: {type: forecast, input: meters, with: [weather, outlook], target: load, horizon: 24h}
    ```
    """

    class Settings(SettingsWithSides):
        target: str | None = None
        """The column to forecast, if there are several. Of a counter, what is used in each step."""
        horizon: PositiveLength | None = None
        """How far ahead to look, up to two weeks. By default 24h."""
        every: PositiveLength | None = None
        """How often to issue. By default the horizon or, with `at` or `for`, daily."""
        at: TimeOfDay | None = None
        """The local time of day at which to issue."""
        day: Literal["today", "tomorrow"] | None = Field(None, alias="for")
        """Forecast the rest of the local day, or the whole next one, in place of a horizon."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        if schema.ahead:
            raise SettingError("input", "its input is known ahead, so there is nothing to forecast")
        target = _target(settings, schema)
        self.rules = _rules(settings, schema, target)
        lookups = self.look_up(settings.sides, inputs, 0, context, numbers_only=True)
        self.future, self.measured = (
            [lookup for lookup in self.lookups.values() if lookup.future == future] for future in (True, False)
        )
        counts = [sum(len(lookup.columns) for lookup in group) for group in (self.future, self.measured)]
        if sum(counts) > MOST_SIDE_COLUMNS:
            raise SettingError(
                "with", f"it can use {MOST_SIDE_COLUMNS} columns, not {sum(counts)}. Pick some in `columns`"
            )
        self.model = Forecaster(*counts)
        self.zones, self.zone_of = context.zones
        self.calendars, self.region_of = context.calendars()
        self.fan_out = max(1.0, self.rules.horizon.length / self.rules.every.length)
        in_step = self.rules.every.unit == FIXED or len(self.zones) == 1
        self.outputs = {
            "out": Schema(FORECASTS, schema.keyed, revised=True, actuals=".actuals", in_step=in_step),
            "actuals": Schema(ACTUALS, schema.keyed, delay=schema.delay, punctual=False),
            "rejected": rejected_schema(schema),
        }
        self.layout = {
            "due": TIMER,
            "device": Fixed(schedule.DEVICE, start={"cell": ALWAYS, "issued": ALWAYS}),
            "cadence": Fixed(CADENCE),
            "counter": Fixed(COUNTER, (int(schema.columns[target].kind == "counter"),)),
            **lookups,
            **self.model.layout,
        }

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        memory = schedule.Memory(*(state[name] for name in schedule.Memory._fields))
        room = schedule.Taught._make(np.empty(rows.size, kind) for kind in (np.int64, np.int64, np.int64, float, bool))
        count, planned, flags = schedule.plan(memory, rows, turn, self.rules, self.zones, self.zone_of.values, room)
        taught = schedule.Taught._make(array[:count] for array in room)
        issues, out = self._questions(planned.astype(np.int64))
        slots, results = rows.slot[taught.row], np.full((len(ACTUALS) + 1, count), np.nan)
        self.model.run(
            state,
            Agenda(
                Lessons(slots, taught.step, taught.value, self._cells(slots, taught.time)),
                issues,
                self._cells(out.slot, out.time),
                _side_values(state, self.future, out.slot, out.time, out.issued),
                _side_values(state, self.measured, issues["slot"].copy(), *[issues["moment"].copy()] * 2),
                answers=out.values,
                outcomes=results[1:],
                history=np.empty(0, HISTORY),
            ),
        )
        results[0] = taught.value
        actuals = Batch(slots, taught.time, rows.known[taught.row], taught.time, results[:-1]).where(taught.opens)
        made = {"out": out, "actuals": actuals}
        return made | {"rejected": with_flags(rejected_rows(rows, NO_INTS), flags)} if len(flags) else made

    def _questions(self, planned: Ints) -> tuple[Records, Batch]:
        """The planned issues as the model takes them, and their output rows, still without values."""
        issues = np.empty(len(planned), ISSUE)
        if not len(planned):
            return issues, new_batch(0, len(FORECASTS))
        for name in ("slot", "moment", "step", "learned", "count", "stale"):
            issues[name] = planned[:, getattr(schedule, name.upper())]
        issues["first"] = issues["count"].cumsum() - issues["count"]
        out = new_batch(issues["count"].sum(), len(FORECASTS))
        schedule.spell_out(planned, self.zones, self.zone_of.values, out)
        return issues, out

    def _cells(self, slots: Ints, times: Ints) -> Records:
        cells, calendars = np.empty(len(slots), CELL), self.calendars.flags(times)
        schedule.locate(slots, times, self.zones, self.zone_of.values, calendars, self.region_of.values, cells)
        return cells


def _side_values(state: State, lookups: list[Lookup], slots: Ints, times: Ints, moments: Ints) -> Floats:
    values, place = np.empty((sum(len(lookup.columns) for lookup in lookups), len(slots))), 0
    for lookup in lookups if len(slots) else ():
        lookup.values(state, slots, times, moments, values[place : place + len(lookup.columns)])
        place += len(lookup.columns)
    return values


def _target(settings: Forecast.Settings, schema: Schema) -> str:
    candidates = list(schema.numbers(schema.measures if settings.target is None else [settings.target], "target"))
    if len(candidates) > 1:
        raise SettingError("target", f"{quoted(candidates)} could each be forecast. Name one as `target`")
    return candidates[0]


def _rules(settings: Forecast.Settings, schema: Schema, target: str) -> schedule.Rules:
    if settings.day and settings.horizon:
        raise SettingError("horizon", f"`for: {settings.day}` already says how far to look. Leave out the horizon")
    horizon = parse_period(settings.horizon or "24h")
    if horizon.length > LONGEST_HORIZON:
        raise SettingError("horizon", f"the horizon can be two weeks at most, not {settings.horizon}")
    if horizon.length < schema.step:
        raise SettingError("horizon", f"the horizon is shorter than the input's step of {describe_length(schema.step)}")
    if schema.step and horizon.length // schema.step > schedule.MOST_STEPS:
        raise SettingError(
            "horizon", f"the horizon holds over {schedule.MOST_STEPS:,} steps. Resample to a longer step"
        )
    daily = settings.at is not None or settings.day is not None
    every = parse_period(settings.every or ("1d" if daily else settings.horizon or "24h"))
    if settings.at and every.unit == FIXED:
        raise SettingError("at", f"`at` is a local time of day, so `every` must be like 1d or 1w, not {settings.every}")
    return schedule.Rules(
        every=every,
        offset=time_of_day(settings.at) % DAY if settings.at else 0,
        horizon=horizon,
        span={None: schedule.HORIZON, "today": schedule.TODAY, "tomorrow": schedule.TOMORROW}[settings.day],
        by_appointment=settings.at is not None,
        step=schema.step,
        delay=schema.delay,
        target=schema.index(target, "target"),
        filled=schema.filled(target),
    )
