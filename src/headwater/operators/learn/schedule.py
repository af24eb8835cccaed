"""Turns readings and the passing of time into an agenda: what to learn, and when to forecast which times."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headwater.core import days, queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records, run_end
from headwater.core.kernel import hot, kernel, part
from headwater.core.operator import Turn
from headwater.core.rejects import GLITCH, TOO_FINE, flag
from headwater.core.times import DAY, DAYS, NEVER, SILENCE, Period
from headwater.core.zones import next_boundary, shift, to_local, weekday_of
from headwater.models import agenda
from headwater.operators.features.counters import DOUBTED, FIRST, RECOVERED, read_counter
from headwater.operators.learn import cadence

DEVICE = np.dtype([("heard", "i8"), ("lag", "i8"), ("cell", "i8"), ("issued", "i8")])
"""When its last reading became known, and how long after its time; that reading's cell; its last forecast's moment."""

HORIZON, TODAY, TOMORROW = range(3)

MOST_STEPS = 100_000
_MOST_STEPS_PER_STAMP = 2000  # two readings a second apart are no reason to forecast every second of a day

SLOT, MOMENT, STEP, LEARNED, COUNT, STALE, INDEX, PHASE, LOCAL, _WIDTH = range(10)
"""The columns of a planned issue."""


class Rules(NamedTuple):
    every: Period
    offset: int
    horizon: Period
    span: int
    by_appointment: bool
    """Whether even the last forecast is issued at a scheduled moment."""
    step: int
    delay: int
    target: int
    filled: int
    """The column that marks made-up values, or -1."""


class Memory(NamedTuple):
    due: Ints
    device: Records
    cadence: Records
    counter: Records


class Taught(NamedTuple):
    """Lessons, in arrays with room for every row."""

    row: Ints
    time: Ints
    step: Ints
    value: Floats
    opens: NDArray[np.bool_]
    """Whether it is the first reading in its cell."""


@kernel
def plan(
    memory: Memory, rows: Batch, turn: Turn, rules: Rules, zones: Ints, zone_of: Ints, taught: Taught
) -> tuple[int, Floats, Floats]:
    """Fill `taught`. Return the number of lessons, the issues, and what was flagged."""
    issues, flags, lessons, start = queues.zeros(1, 2), queues.zeros(1, 2), 0, 0
    for i in range(len(turn.slots)):
        slot, until = turn.slots[i], turn.until[i]
        end, zone, device = run_end(rows.slot, start, slot), zones[zone_of[slot]], memory.device[slot]
        for row in range(start, end):
            time, known, value = rows.time[row], rows.known[row], rows.values[rules.target, row]
            if memory.due[slot] < known:
                issues, flags = _fire(issues, flags, memory, slot, zone, rules, known - 1, lessons)
            if turn.closing and time + rules.delay > known:
                continue  # a bucket that the end of the data has cut short
            cadence.observe(memory.cadence[slot], zone, time, rules.step)
            if np.isnan(value):
                continue
            if memory.counter.shape[1]:
                value, glitch = _usage(memory.counter[slot, 0], time, value, memory.cadence[slot].step)
                if glitch:
                    counter = memory.counter[slot, 0]
                    flags = flag(flags, slot, counter.dip_time, known, GLITCH, rules.target, counter.dip)
            device.heard, device.lag = known, max(known - time, 0)
            if memory.due[slot] == NEVER:
                memory.due[slot] = next_boundary(zone, max(known, device.issued + 1), rules.every, rules.offset)
            if not np.isnan(value) and (rules.filled < 0 or not rows.values[rules.filled, row] > 0):
                _teach(taught, lessons, row, device, memory.cadence[slot], zone, time, value)
                lessons += 1
        issues, flags = _fire(issues, flags, memory, slot, zone, rules, until, lessons)
        if turn.ending and memory.due[slot] != NEVER and device.issued < until:
            moment = memory.due[slot] = memory.due[slot] if rules.by_appointment else max(until, device.heard)
            issues, flags = _fire(issues, flags, memory, slot, zone, rules, moment, lessons)
        start = end
    return lessons, issues[queues.head(issues) : queues.tail(issues)], flags[queues.head(flags) : queues.tail(flags)]


@hot
def _usage(counter: Record, time: int, value: float, step: int) -> tuple[float, bool]:
    """What a counter used in the last step, if that was measured; and whether the reading before was a glitch."""
    passed = time - (counter.dip_time if counter.dipped and counter.dip < value < counter.level else counter.time)
    meaning, _, used = read_counter(counter, time, value, 0.0)
    measured = meaning not in (FIRST, DOUBTED) and 0 < passed < 1.5 * step
    return used * (step / passed) if measured else np.nan, meaning == RECOVERED


@hot
def _teach(taught: Taught, i: int, row: int, device: Record, grid: Record, zone: Ints, time: int, value: float) -> None:
    cell = cadence.nearest_point(grid, zone, time) if grid.step else time
    taught.row[i], taught.time[i], taught.step[i], taught.value[i] = row, cell, grid.step or DAY, value
    taught.opens[i], device.cell = cell > device.cell, max(cell, device.cell)


@part
def _fire(
    issues: Floats, flags: Floats, memory: Memory, slot: int, zone: Ints, rules: Rules, until: int, learned: int
) -> tuple[Floats, Floats]:
    """Plan every issue that is due up to a moment."""
    device, grid = memory.device[slot], memory.cadence[slot]
    while memory.due[slot] <= until:
        moment = memory.due[slot]
        if moment - device.heard > SILENCE:
            memory.due[slot] = NEVER
            break
        memory.due[slot], device.issued = next_boundary(zone, moment + 1, rules.every, rules.offset), moment
        if grid.step and device.cell > -NEVER:
            start, end = _span(zone, moment, rules)
            first = cadence.index_at(grid, zone, start) + 1
            count = cadence.index_at(grid, zone, end) + 1 - first
            if count > min(MOST_STEPS, _MOST_STEPS_PER_STAMP * grid.stamps):
                flags = flag(flags, slot, moment, moment, TOO_FINE, rules.target, np.nan)
                continue
            issues = queues.with_room(issues, 1, _WIDTH)
            issue = issues[queues.append(issues)]
            issue[SLOT], issue[MOMENT], issue[STEP], issue[LEARNED] = slot, moment, grid.step, learned
            issue[INDEX], issue[COUNT] = first, count
            issue[PHASE], issue[LOCAL] = grid.phase, grid.local
            issue[STALE] = moment - 2 * (device.lag + grid.step) - (end - moment)
    return issues, flags


@hot
def _span(zone: Ints, moment: int, rules: Rules) -> tuple[int, int]:
    if rules.span == HORIZON:
        return moment, shift(zone, moment, rules.horizon, 1)
    day, midnight = Period(DAYS, 1), 0
    tonight = next_boundary(zone, moment + 1, day, midnight)
    return (moment, tonight) if rules.span == TODAY else (tonight, next_boundary(zone, tonight + 1, day, midnight))


@kernel
def spell_out(planned: Ints, zones: Ints, zone_of: Ints, rows: Batch) -> None:
    """Write the slot and the times of every question of the planned issues."""
    row = 0
    for issue in planned:
        zone = zones[zone_of[issue[SLOT]]]
        for index in range(issue[INDEX], issue[INDEX] + issue[COUNT]):
            rows.slot[row], rows.known[row], rows.issued[row] = issue[SLOT], issue[MOMENT], issue[MOMENT]
            rows.time[row] = cadence.point(issue[STEP], issue[PHASE], issue[LOCAL] != 0, zone, index)
            row += 1


@kernel
def locate(
    slots: Ints, times: Ints, zones: Ints, zone_of: Ints, calendars: NDArray[np.uint8], region_of: Ints, cells: Records
) -> None:
    """Place steps in the local calendar. One that ends at midnight belongs to the day before."""
    for i in range(len(slots)):
        day, clock = divmod(to_local(zones[zone_of[slots[i]]], times[i] - 1), DAY)
        flags, cell = days.flags_of(calendars[region_of[slots[i]]], day), cells[i]
        cell.time, cell.clock, cell.weekday = times[i], clock, weekday_of(day)
        cell.day_type = agenda.HOLIDAY if flags & days.HOLIDAY else agenda.WEEKEND if flags else agenda.WORKING
