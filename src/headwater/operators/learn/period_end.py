from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headwater.core import queues
from headwater.core.batch import NO_INTS, Batch, Floats, Ints, Record, Records, run_end
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.kernel import hot, kernel, part
from headwater.core.operator import Turn
from headwater.core.rejects import GLITCH, OUTLIER, flag, rejected_rows, rejected_schema, with_flags
from headwater.core.schema import Schema
from headwater.core.settings import PositiveLength
from headwater.core.state import TIMER, Fixed, State
from headwater.core.times import ALWAYS, DAY, NEVER, SILENCE, Period, parse_period
from headwater.core.zones import next_boundary
from headwater.models import fence
from headwater.models.period import usage
from headwater.models.period.usage import Models, Place
from headwater.models.quantiles import from_interval
from headwater.operators.features.counters import COUNTER, DOUBTED, FIRST, RECOVERED, RESTARTED, read_counter
from headwater.operators.features.lookup import UsesSides, lag_of
from headwater.operators.learn import accounts, cadence, schedule
from headwater.operators.learn.accounts import Books
from headwater.operators.learn.issuing import ACTUALS, FORECASTS, IssuingSettings, rules_for, target_of

_PERIODS = {"day": "1d", "week": "1w", "month": "1mo", "year": "1y"}
_YEAR = 366 * DAY
_MISSED = 3  # readings: a meter that is read rarely is silent only after so many

_METER = np.dtype(
    [("heard", "i8"), ("issued", "i8"), ("time", "i8"), ("first", "f8"), ("largest", "f8"), ("refused", "f8")]
)
"""When its last reading became known, and its last forecast's moment. Of amounts: the last one's time; the first, which
waits for the second to show how long it took; and the largest while the fence is not ready; and the last
that was refused."""

_LENIENCE = 4.0  # times the fence's reach: a real burst that is left out would be missing from the total
_YOUNG_LEAP, _LEAP_FROM_ZERO = 300.0, 30_000.0


class PeriodEnd(UsesSides):
    """Forecasts what each device will have used by the end of the current day, week, month or year.

    The columns are those of a `forecast` step: `time` is the end of the local period, and `forecast` its total. The
    target is a counter, or else is taken as amounts. A counter's rise over a gap counts in full, and missing amounts
    are estimated. A device that starts in mid-period has a total from its start. From files, sinks also get `actual`,
    unless over a fifth of the period, or a wild amount, had to be
    estimated. Of the streams in `with`, only the temperature is used.

    ```yaml
    week: {type: period_end, input: meters, with: [weather], target: load, until: week}
    ```
    """

    class Settings(IssuingSettings):
        until: Literal["day", "week", "month", "year"]
        """The period. Weeks start on Monday."""
        every: PositiveLength | None = None
        """How often to issue. By default daily or, with `until: day` and no `at`, hourly."""

    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        every = settings.every or ("1h" if settings.until == "day" and not settings.at else "1d")
        target, period = target_of(settings, schema), parse_period(_PERIODS[settings.until])
        if schema.columns[target].kind == "state":
            raise SettingError("target", f'"{target}" is a state, which has no total. Name an amount or a counter')
        rules = rules_for(settings, schema, every, period, schedule.HORIZON)
        self.terms, self.levels = _Terms(rules, period, schema.on_change), settings.levels
        lookups = self.look_up(settings.sides, inputs, lag_of(schema), context, numbers_only=True)
        self.thermometer = self._thermometer()
        self.zones, self.zone_of = context.zones
        self.calendars, self.region_of = context.calendars()
        self.fan_out = max(1.0, schema.step / rules.every.length)
        in_step = len(self.zones) == 1
        self.outputs = {
            "out": Schema(
                FORECASTS | settings.quantile_columns,
                schema.keyed,
                revised=True,
                actuals=".actuals",
                in_step=in_step,
                until=settings.until,
                quantiles=tuple(self.levels.tolist()),
            ),
            # The reading that completes a period may be the next year's.
            "actuals": Schema(ACTUALS, schema.keyed, delay=schema.delay + _YEAR, punctual=False),
            "rejected": rejected_schema(schema),
        }
        self.layout = {
            "due": TIMER,
            "meter": Fixed(_METER, start=dict.fromkeys(["heard", "issued", "time"], ALWAYS)),
            "cadence": Fixed(cadence.CADENCE),
            "counter": Fixed(COUNTER, (int(schema.columns[target].kind == "counter"),)),
            "fence": Fixed(fence.FENCE),
            "account": Fixed(accounts.ACCOUNT, start={"previous": np.nan, "asked": ALWAYS}),
            **lookups,
            **usage.LAYOUT,
        }

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        memory = _Memory(*(state[name] for name in _Memory._fields))
        # A forecast may come a year after a device's last reading, and look a year ahead.
        heard = memory.meter["heard"][turn.slots]
        times = np.concatenate([rows.time, rows.known, heard[heard > ALWAYS]])
        calendars = self.calendars.flags(np.concatenate([times - _YEAR, times + 2 * _YEAR]))
        places = _Places(self.zones, self.zone_of.values, calendars, self.region_of.values)
        temperatures = self._temperatures(state, rows)
        forecasts, actuals, flags = _run(memory, usage.models_in(state), places, self.terms, rows, temperatures, turn)
        queued = {"out": forecasts, "actuals": actuals}
        made = {name: _as_batch(queue, self.outputs[name].revised) for name, queue in queued.items() if len(queue)}
        if "out" in made and len(self.levels):
            answers = made["out"].values
            made["out"] = made["out"].with_values(np.vstack([answers, from_interval(answers, self.levels)]))
        return made | {"rejected": with_flags(rejected_rows(rows, NO_INTS), flags)} if len(flags) else made

    def _thermometer(self) -> tuple[str, int] | None:
        """The stream that has the temperature, and its place among that stream's columns."""
        columns = [(name, stream, i) for stream, side in self.lookups.items() for i, name in enumerate(side.columns)]
        named = [column for column in columns if "temp" in column[0].lower()]
        if len(columns) > 1 and not named:
            names = quoted([name for name, _, _ in columns])
            raise SettingError("with", f"it uses only the temperature. Say in `columns` which of {names} that is")
        return (named or columns)[0][1:] if columns else None

    def _temperatures(self, state: State, rows: Batch) -> Floats:
        if not self.thermometer:
            return np.full(rows.size, np.nan)
        stream, place = self.thermometer
        values = np.empty((len(self.lookups[stream].columns), rows.size))
        self.lookups[stream].values(state, rows.slot, rows.time, rows.known, values)
        return values[place]


class _Terms(NamedTuple):
    rules: schedule.Rules
    period: Period
    on_change: bool


class _Memory(NamedTuple):
    due: Ints
    meter: Records
    cadence: Records
    counter: Records
    fence: Records
    account: Records


class _Places(NamedTuple):
    zones: Ints
    zone_of: Ints
    calendars: NDArray[np.uint8]
    region_of: Ints


class _Reading(NamedTuple):
    time: int
    known: int
    value: float
    temperature: float
    made_up: bool


def _as_batch(queue: Floats, revised: bool) -> Batch:
    slot, time, known = np.ascontiguousarray(queue[:, : accounts.VALUES].T, np.int64)
    return Batch(slot, time, known, known if revised else time, queue[:, accounts.VALUES :].T.copy())


@kernel
def _run(
    memory: _Memory, models: Models, places: _Places, terms: _Terms, rows: Batch, temperatures: Floats, turn: Turn
) -> tuple[Floats, Floats, Floats]:
    """Return the forecasts, the completed periods, and what was flagged."""
    forecasts, actuals, flags = queues.zeros(1, 2), queues.zeros(1, 2), queues.zeros(1, 2)
    rules, start = terms.rules, 0
    for i in range(len(turn.slots)):
        slot, until = turn.slots[i], turn.until[i]
        place = Place(places.zones[places.zone_of[slot]], places.calendars[places.region_of[slot]])
        books, meter = Books(slot, memory.account, models, place, terms.period), memory.meter[slot]
        end = run_end(rows.slot, start, slot)
        for row in range(start, end):
            time, known, value = rows.time[row], rows.known[row], rows.values[rules.target, row]
            if memory.due[slot] < known:
                forecasts, actuals = _fire(forecasts, actuals, memory, books, terms, known - 1)
            if turn.closing and time + rules.delay > known:
                continue  # a bucket that the end of the data has cut short
            cadence.observe(memory.cadence[slot], place.zone, time, rules.step)
            if np.isnan(value):
                continue
            meter.heard = known
            made_up = rules.filled >= 0 and rows.values[rules.filled, row] > 0
            reading = _Reading(time, known, value, temperatures[row], made_up)
            if memory.counter.shape[1]:
                actuals, flags = _read_counter(actuals, flags, memory.counter[slot, 0], books, rules.target, reading)
            else:
                actuals, flags = _read_amount(actuals, flags, memory, books, terms, reading)
            if memory.due[slot] == NEVER:
                memory.due[slot] = next_boundary(place.zone, max(known, meter.issued + 1), rules.every, rules.offset)
        forecasts, actuals = _fire(forecasts, actuals, memory, books, terms, until)
        if turn.ending and memory.due[slot] != NEVER and meter.issued < until:
            moment = memory.due[slot] = memory.due[slot] if rules.by_appointment else max(until, meter.heard)
            forecasts, actuals = _fire(forecasts, actuals, memory, books, terms, moment)
        start = end
    return _in_use(forecasts), _in_use(actuals), _in_use(flags)


@part
def _in_use(queue: Floats) -> Floats:
    return queue[queues.head(queue) : queues.tail(queue)]


@part
def _fire(
    forecasts: Floats, actuals: Floats, memory: _Memory, books: Books, terms: _Terms, until: int
) -> tuple[Floats, Floats]:
    """Issue every forecast that is due up to a moment."""
    slot, rules = books.slot, terms.rules
    meter, account = memory.meter[slot], memory.account[slot]
    patience = _YEAR if terms.on_change else min(max(SILENCE, _MISSED * memory.cadence[slot].step), _YEAR)
    while memory.due[slot] <= until:
        moment = memory.due[slot]
        if moment - meter.heard > patience:
            memory.due[slot] = NEVER
            break
        memory.due[slot], meter.issued = next_boundary(books.place.zone, moment + 1, rules.every, rules.offset), moment
        if terms.on_change and accounts.is_open(account):
            unchanged = _Reading(moment - rules.delay, moment, 0.0, np.nan, False)
            actuals = _count(actuals, books, account.upto, unchanged.time, 0.0, unchanged)
        forecasts = accounts.issue(forecasts, books, moment)
    return forecasts, actuals


@part
def _read_counter(
    actuals: Floats, flags: Floats, counter: Record, books: Books, column: int, reading: _Reading
) -> tuple[Floats, Floats]:
    start = counter.time
    meaning, before, used = read_counter(counter, reading.time, reading.value, 0.0)
    if meaning == RECOVERED:
        flags = flag(flags, books.slot, counter.dip_time, reading.known, GLITCH, column, counter.dip)
    if meaning == RESTARTED and before == 0:
        start = counter.dip_time  # what was used up to the reset is lost, like a missing amount
    if meaning not in (FIRST, DOUBTED):
        actuals = _count(actuals, books, start, reading.time, before + used, reading)
    return actuals, flags


@part
def _read_amount(
    actuals: Floats, flags: Floats, memory: _Memory, books: Books, terms: _Terms, reading: _Reading
) -> tuple[Floats, Floats]:
    slot, column = books.slot, terms.rules.target
    meter, step = memory.meter[slot], memory.cadence[slot].step
    if not _is_plausible(meter, memory.fence[slot], reading.value):
        meter.refused, memory.account[slot].guessed = (
            reading.value,
            np.inf,
        )  # it may have been real, so no total is sure
        return actuals, flag(flags, slot, reading.time, reading.known, OUTLIER, column, reading.value)
    previous, meter.time = meter.time, max(meter.time, reading.time)
    if previous == ALWAYS:
        meter.first = reading.value
        return actuals, flags
    if not accounts.is_open(memory.account[slot]) and step:
        if _leaps(meter.first, reading.value):
            flags = flag(flags, slot, previous, reading.known, OUTLIER, column, meter.first)
            meter.largest = abs(reading.value)
        else:
            actuals = _count(actuals, books, previous - step, previous, meter.first, reading)
    follows = terms.on_change or reading.time - previous < 1.5 * step
    start = previous if follows else reading.time - step
    return _count(actuals, books, start, reading.time, reading.value, reading), flags


@part
def _count(actuals: Floats, books: Books, start: int, end: int, used: float, reading: _Reading) -> Floats:
    account = books.accounts[books.slot]
    start = max(start, account.upto) if accounts.is_open(account) else start
    if start >= end:  # its stamp repeats, or its time was already taken as unchanged
        account.used += used
        return actuals
    if not reading.made_up:
        usage.learn(books.models, books.slot, books.place, start, end, used, reading.temperature)
    return accounts.enter(actuals, books, start, end, used, reading.known)


@hot
def _is_plausible(meter: Record, bounds: Record, amount: float) -> bool:
    if fence.is_ready(bounds):
        recurs = (
            abs(meter.refused) / _LENIENCE
            <= abs(amount)
            <= min(_LENIENCE * abs(meter.refused), _LEAP_FROM_ZERO * fence.reach(bounds))
        )
        return fence.admit(bounds, amount) or recurs or abs(amount - bounds.center) <= _LENIENCE * fence.reach(bounds)
    if not fence.seed(bounds, amount) or (bounds.count > 1 and _leaps(amount, meter.largest)):
        return False
    meter.largest = max(meter.largest, abs(amount))
    return True


@hot
def _leaps(amount: float, other: float) -> bool:
    """Whether an amount is wild, if there is only one other to judge by."""
    return abs(amount) > (_YOUNG_LEAP * abs(other) if other else _LEAP_FROM_ZERO)
