from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field

from headwater.core import sun
from headwater.core.batch import NO_INTS, Batch, Floats, Ints, Records, grouped, new_batch
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.operator import Turn
from headwater.core.rejects import rejected_rows, rejected_schema, with_flags
from headwater.core.schema import Column, Curves, Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import TIMER, Fixed, State
from headwater.core.times import ALWAYS, FIXED, NEVER, WEEK, describe_length, parse_period
from headwater.learners.model import FLEET_PATIENCE, Model, ModelSettings, stored_model
from headwater.learners.protocol import Problem
from headwater.models import night, quantiles
from headwater.models.agenda import CELL, ISSUE, Agenda, Lessons
from headwater.models.default.forecaster import Forecaster
from headwater.models.default.history import HISTORY
from headwater.operators.features.counters import COUNTER
from headwater.operators.features.lookup import Lookup, UsesSides
from headwater.operators.learn import schedule
from headwater.operators.learn.cadence import CADENCE
from headwater.operators.learn.chosen import Chosen
from headwater.operators.learn.issuing import ACTUALS, FORECASTS, IssuingSettings, rules_for, target_of
from headwater.operators.learn.table import Table

LONGEST_HORIZON = 2 * WEEK
MOST_SIDE_COLUMNS = 40

_NO_HISTORY = np.empty(0, HISTORY)


class Forecast(UsesSides):
    """Forecasts one column for every device, each with an online model of its own. See [forecasting](forecasting.md).

    Each issue has a row for every step of the device up to the horizon: `forecast` is the median, `mean` adds up over
    devices and hours, and `lower` and `upper` bound a 90% interval. From files, sinks also get `actual`. With another
    `model`, `fallback` marks the rows in which the default one stood in for it.

    ```yaml
    ahead: {type: forecast, input: meters, with: [weather, outlook], target: load, horizon: 24h}
    ```
    """

    class Settings(ModelSettings, IssuingSettings):
        horizon: PositiveLength | None = None
        """How far ahead to look, up to two weeks. By default 24h."""
        every: PositiveLength | None = None
        """How often to issue. By default the horizon or, with `at` or `for`, daily."""
        day: Literal["today", "tomorrow"] | None = Field(None, alias="for")
        """Forecast the rest of the local day, or the whole next one, in place of a horizon."""
        features: Several[str] | None = None
        """For another `model`: [features and groups of them](models.md#in-forecasts). By default, all."""

    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        target, self.rules = target_of(settings, schema), _rules(settings, schema)
        lookups = self.look_up(settings.sides, inputs, 0, context, numbers_only=True)
        self.future, self.measured = (
            [lookup for lookup in self.lookups.values() if lookup.future == future] for future in (True, False)
        )
        counts = [sum(len(lookup.columns) for lookup in group) for group in (self.future, self.measured)]
        if sum(counts) > MOST_SIDE_COLUMNS:
            raise SettingError(
                "with", f"it can use {MOST_SIDE_COLUMNS} columns, not {sum(counts)}. Pick some in `columns`"
            )
        self.locations, self.levels = context.locations, settings.levels
        self.model = self._choose(settings, target, context) or Forecaster(
            counts[0] + len(sun.FEATURES) * bool(self.locations), counts[1]
        )
        self.chosen = self.model if isinstance(self.model, Chosen) else None
        columns = FORECASTS | ({"fallback": Column("state", "boolean")} if self.chosen else {})
        columns |= settings.quantile_columns
        self.width = len(columns)
        self.zones, self.zone_of = context.zones
        self.calendars, self.region_of = context.calendars()
        self.fan_out = max(1.0, self.rules.horizon.length / self.rules.every.length)
        in_step = self.rules.every.unit == FIXED or len(self.zones) == 1
        adds_up = schema.columns[target].kind in ("amount", "counter")
        self.outputs = {
            "out": Schema(
                columns,
                schema.keyed,
                revised=True,
                actuals=".actuals",
                in_step=in_step,
                curves=Curves(self.rules.every.length, 0 if settings.day else self.rules.horizon.length, adds_up),
                quantiles=tuple(self.levels.tolist()),
            ),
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
        if self.locations:
            self.layout |= {"night": Fixed(night.DEVICE)}
        if len(self.levels):
            self.layout |= {"counts": Fixed(float, quantiles.SHAPE), "negative": Fixed(np.int64)}
        if self.chosen:
            model = self.chosen.model
            self.crosses_keys, self.patience, self.also_depends_on = model.for_fleet, FLEET_PATIENCE, model.depends_on
            self.undivided = model.undivided
            self.fan_out *= 3  # each row is a question and a lesson, with many features
            if settings.training:
                table = dict.fromkeys([*model.about.features, "label"], Column())
                self.outputs["training"] = replace(self.outputs["actuals"], columns=table)

    def _choose(self, settings: Settings, target: str, context: Context) -> Chosen | None:
        stored = stored_model(settings, "forecast", context)
        if not (stored or settings.model):
            for name in sorted(settings.model_fields_set & {"features", *ModelSettings.model_fields}):
                if getattr(settings, name) not in (None, False, "key"):
                    raise SettingError(name, f"`{name}` is not for the default model. Choose another as `model`")
            return None
        future, measured = (
            [f"{side.stream}_{name}" for side in group for name in side.columns]
            for group in (self.future, self.measured)
        )
        table = Table(future, measured, bool(self.locations))
        problem = Problem(table.names(stored.about.features if stored else settings.features))
        about = stored.about if stored else Model.describe(settings, "forecast", target, settings.model or {}, problem)
        return Chosen(Model(settings, about, stored, context), table, settings.training, context)

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0]
        if self.crosses_keys:
            rows, turn = grouped(rows), _turn_by_slot(state["due"], rows, turn)
        memory = schedule.Memory(*(state[name] for name in schedule.Memory._fields))
        room = schedule.Taught._make(np.empty(rows.size, kind) for kind in (np.int64, np.int64, np.int64, float, bool))
        count, planned, flags = schedule.plan(memory, rows, turn, self.rules, self.zones, self.zone_of.values, room)
        taught = schedule.Taught._make(array[:count] for array in room)
        issues, out = self._questions(planned.astype(np.int64))
        slots, known, results = (
            rows.slot[taught.row],
            rows.known[taught.row],
            np.full((len(ACTUALS) + 1, count), np.nan),
        )
        agenda = Agenda(
            Lessons(slots, taught.step, taught.value, self._cells(slots, taught.time)),
            issues,
            self._cells(out.slot, out.time),
            _side_values(state, self.future, out.slot, out.time, out.issued),
            _side_values(state, self.measured, issues["slot"].copy(), *[issues["moment"].copy()] * 2),
            answers=out.values,
            outcomes=results[1:],
            history=_NO_HISTORY,
        )
        made = self._answer(state, agenda, out, known)
        results[0] = taught.value
        made |= {"out": out, "actuals": Batch(slots, taught.time, known, taught.time, results[:-1]).where(taught.opens)}
        return made | {"rejected": with_flags(rejected_rows(rows, NO_INTS), flags)} if len(flags) else made

    def _answer(self, state: State, agenda: Agenda, out: Batch, known: Ints) -> dict[str, Batch]:
        """Fill in the output's values. Return the training table, if there is one."""
        lessons, training = agenda.lessons, None
        if self.locations:
            ahead = self._sun(out.slot, out.time, agenda.issues["step"].repeat(agenda.issues["count"]))
            agenda = agenda._replace(future=np.vstack([agenda.future, ahead[: len(sun.FEATURES)]]))
        if isinstance(self.model, Chosen):
            training = self.model.run(state, agenda, known, fallback=out.values[len(FORECASTS)])
        else:
            self.model.run(state, agenda)
        if self.locations:
            past = self._sun(lessons.slot, lessons.cells["time"].copy(), lessons.step)
            night.darken(state["night"], agenda, past[sun.HIGHEST] < sun.SUNSET, ahead[sun.HIGHEST] < sun.SUNSET)
        if len(self.levels):
            memory = quantiles.Memory(state["counts"], state["negative"])
            quantiles.add(memory, agenda, self.levels, not self.chosen, out.values[-len(self.levels) :])
        return {} if training is None else {"training": training}

    def remarks(self, state: State) -> list[str]:
        return super().remarks(state) + (self.chosen.model.guarded.remarks(state) if self.chosen else [])

    def conclude(self, state: State) -> list[str]:
        return self.chosen.model.conclude(state) if self.chosen else []

    def _sun(self, slots: Ints, ends: Ints, lengths: Ints) -> Floats:
        assert self.locations
        (places, place_of), values = self.locations, np.empty((sun.ROWS, len(slots)))
        sun.describe(places, place_of.values, slots, ends, lengths, values)
        return values

    def _questions(self, planned: Ints) -> tuple[Records, Batch]:
        """The planned issues as the model takes them, and their output rows, still without values."""
        issues = np.empty(len(planned), ISSUE)
        if not len(planned):
            return issues, new_batch(0, self.width)
        for name in ("slot", "moment", "step", "learned", "count", "stale"):
            issues[name] = planned[:, getattr(schedule, name.upper())]
        issues["first"] = issues["count"].cumsum() - issues["count"]
        out = new_batch(issues["count"].sum(), self.width)
        schedule.spell_out(planned, self.zones, self.zone_of.values, out)
        return issues, out

    def _cells(self, slots: Ints, times: Ints) -> Records:
        cells, calendars = np.empty(len(slots), CELL), self.calendars.flags(times)
        schedule.locate(slots, times, self.zones, self.zone_of.values, calendars, self.region_of.values, cells)
        return cells


def _turn_by_slot(due: Ints, rows: Batch, turn: Turn) -> Turn:
    """From the turn of a step that crosses keys, in which all share one clock."""
    slots = np.union1d(rows.slot, np.flatnonzero(due < NEVER if turn.ending else due <= turn.until[0]))
    return turn._replace(slots=slots, until=np.full(len(slots), turn.until[0]))


def _side_values(state: State, lookups: list[Lookup], slots: Ints, times: Ints, moments: Ints) -> Floats:
    values, place = np.empty((sum(len(lookup.columns) for lookup in lookups), len(slots))), 0
    for lookup in lookups if len(slots) else ():
        lookup.values(state, slots, times, moments, values[place : place + len(lookup.columns)])
        place += len(lookup.columns)
    return values


def _rules(settings: Forecast.Settings, schema: Schema) -> schedule.Rules:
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
    every = settings.every or ("1d" if daily else settings.horizon or "24h")
    span = {None: schedule.HORIZON, "today": schedule.TODAY, "tomorrow": schedule.TOMORROW}[settings.day]
    return rules_for(settings, schema, every, horizon, span)
