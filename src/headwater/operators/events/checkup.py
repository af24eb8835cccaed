"""The kernel behind `health`: it takes all devices' rows in order of time through the tests, and gives event rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records, has_value
from headwater.core.days import flags_of
from headwater.core.kernel import hot, inline, kernel, part
from headwater.core.times import DAY, HOUR, NEVER
from headwater.core.zones import to_local
from headwater.models.health import envelope, lag, rhythm, sensor
from headwater.models.health.finding import CLEAR, FOUND, TOLD
from headwater.operators.events import silences
from headwater.operators.features.counters import DOUBTED, FIRST, read_counter
from headwater.operators.learn import cadence

DEVICE = np.dtype([("cadence", cadence.CADENCE), ("rhythm", rhythm.RHYTHM), ("lags", lag.LAGS)])

WATCHED = np.dtype([("column", "i8"), ("filled", "i8"), ("counter", "?"), ("holds", "?")])
"""`filled` is the column that marks made-up values, or -1. A value that `holds` is only checked for its range."""

_INTERVAL, _CLOCK, _JOINT = range(3)
OWN_FINDINGS = _JOINT + sensor.FINDINGS
"""A device's own findings end with those that many of its sensors share. Those of each sensor follow."""

JOINT_COLUMN = -2
"""In an event's row, in place of a column."""


class Memory(NamedTuple):
    clock: Ints
    """The fleet's, in its slot: the latest moment that any device has reached."""
    outages: Records
    contacts: Records
    earliest: Ints
    devices: Records
    sensors: Records
    counters: Records
    findings: Records


class Setup(NamedTuple):
    watched: Records
    alive: Ints
    """The columns in which a value is a sign of life."""
    periodic: bool
    """Whether rows are to be expected when nothing changes."""
    zones: Ints
    zone_of: Ints
    calendars: NDArray[np.uint8]
    region_of: Ints


@kernel
def examine(
    memory: Memory, setup: Setup, rows: Batch, arrivals: Ints, until: int, leaving: Ints, repeat: bool
) -> Floats:
    """With `repeat`, every event that is still open afterwards gets another row."""
    found, contacts, earliest = queues.zeros(1, 2), memory.contacts, memory.earliest
    clock, outages, due = memory.clock[silences.FLEET], memory.outages[silences.FLEET], silences.next_due(earliest)
    for row in range(len(rows.slot)):
        # Where devices have their own clocks, one that is behind must not look silent while its rows keep coming.
        slot, time, known = rows.slot[row], rows.time[row], rows.known[row]
        clock = max(clock, known)
        while due < clock:
            found, due = silences.time_out(found, contacts, earliest, outages, due)
        if not has_value(rows, row, setup.alive):
            continue
        contact, device, findings = contacts[slot], memory.devices[slot], memory.findings[slot]
        # No timer sees the gaps of a device whose rows come behind the fleet's clock.
        if contact.status == silences.HEARD and known < clock and 0 < contact.patience < known - contact.known:
            found = silences.fall_silent(found, contacts, slot, clock)
        status = contact.status
        if status != silences.HEARD:
            found = silences.come_back(found, contacts, outages, slot, time, known)
        if status > silences.HEARD and silences.is_over(outages[status - 1]):
            found = silences.end_outages(found, contacts, earliest, outages, clock, False)
            due = silences.next_due(earliest)
        zone, calendar = setup.zones[setup.zone_of[slot]], setup.calendars[setup.region_of[slot]]
        local = to_local(zone, time)
        if setup.periodic:
            _check_rhythm(device, contact, findings[_INTERVAL], zone, calendar, time, local, known)
        contact.time, contact.known, contact.heard = time, known, clock
        silences.expect(contacts, earliest, slot, clock + contact.patience if contact.patience else NEVER)
        due = min(due, contact.due)
        lag.judge(device.lags, findings[_CLOCK], time, arrivals[row], contact.step or HOUR)
        _check_values(memory, setup, rows, row, local, flags_of(calendar, local // DAY) > 0)
        if _has_news(findings, time):
            for test in range(sensor.FINDINGS):
                sensor.join(memory.sensors[slot], findings[_JOINT:], test, time)
            found = _tell(found, contacts, findings, slot, time, known, False)
    clock = memory.clock[silences.FLEET] = max(clock, until)
    while due <= clock:
        found, due = silences.time_out(found, contacts, earliest, outages, due)
    for slot in leaving:  # close the events of a device that is being forgotten
        if contacts[slot].status != silences.HEARD:
            found = silences.come_back(found, contacts, outages, slot, clock, clock)
        found = silences.end_outages(found, contacts, earliest, outages, clock, slot == silences.FLEET)
        found = _tell(found, contacts, memory.findings[slot], slot, NEVER, clock, False)
    for slot in range(len(contacts) if repeat else 0):
        found = _tell(found, contacts, memory.findings[slot], slot, contacts[slot].time, clock, True)
        if contacts[slot].status == silences.ALONE:
            found = silences.fall_silent(found, contacts, slot, clock)
    for place in range(len(outages)):
        if repeat and outages[place].devices:
            found = silences.say_outage(found, contacts, outages[place], clock, np.nan)
    return found[queues.head(found) : queues.tail(found)]


@hot
def _check_rhythm(
    device: Record, contact: Record, finding: Record, zone: Ints, calendar: NDArray[np.uint8], time: int, local: int,
    known: int,
) -> None:  # fmt: skip
    cadence.observe(device.cadence, zone, time, 0)
    if device.cadence.stamps > 1 and time > contact.time:
        rhythm.judge(device.rhythm, finding, time, time - contact.time, device.cadence.step)
        rhythm.hear(device.rhythm, calendar, local, known, known - contact.known)
    contact.step, contact.patience = device.rhythm.step, rhythm.patience(device.rhythm, calendar, local, known)


@inline
def _check_values(memory: Memory, setup: Setup, rows: Batch, row: int, local: int, free: bool) -> None:
    slot, time = rows.slot[row], rows.time[row]
    clock, on_step = memory.findings[slot, _CLOCK], memory.devices[slot].rhythm.odd <= 1
    for place in range(len(setup.watched)):
        watched, state, first = (
            setup.watched[place],
            memory.sensors[slot, place],
            OWN_FINDINGS + place * sensor.FINDINGS,
        )
        findings, value = memory.findings[slot, first : first + sensor.FINDINGS], rows.values[watched.column, row]
        bounds, out_of_range = state.envelope, findings[sensor.RANGE]
        if watched.filled >= 0 and rows.values[watched.filled, row] > 0:
            value = np.nan
        if not watched.holds:
            sensor.attend(state, findings, time, not np.isnan(value))
        if watched.counter and np.isfinite(value):
            value = _hourly_use(memory.counters[slot, place], bounds, out_of_range, time, value)
        if not np.isnan(value) and envelope.admit(bounds, out_of_range, time, value) and not watched.holds:
            sensor.judge(state, findings, clock, time, local, free, value, on_step)


@hot
def _hourly_use(counter: Record, bounds: Record, finding: Record, time: int, value: float) -> float:
    if not counter.seen and envelope.is_code(value):
        return np.nan
    since, last = counter.time, counter.dip if counter.dipped else counter.level
    meaning, before, used = DOUBTED, 0.0, 0.0
    if not (counter.dipped and value == last and envelope.is_code(value)):  # in time, a high code would pass for a rise
        meaning, before, used = read_counter(counter, time, value, 0.0)
    if meaning == DOUBTED:
        envelope.doubt(bounds, finding, time, value, counter.level, value < last)
    else:
        bounds.falls = 0
    return np.nan if meaning in (FIRST, DOUBTED) or time <= since else (before + used) * HOUR / (time - since)


@inline
def _has_news(findings: Records, time: int) -> bool:
    news = False
    for place in range(len(findings)):
        status = findings[place].status
        news |= status != CLEAR and (status != TOLD or time > findings[place].expires)
    return news


@part
def _tell(
    found: Floats, contacts: Records, findings: Records, slot: int, time: int, known: int, repeat: bool
) -> Floats:
    """Open events for new findings, and close those that have expired by `time`. Or repeat the open ones."""
    for place in range(len(findings)):
        finding = findings[place]
        if finding.status == (TOLD if repeat else FOUND):
            finding.status, end = TOLD, np.nan
        elif finding.status == TOLD and time > finding.expires:
            finding.status, end = CLEAR, float(max(finding.last, finding.start))
        else:
            continue
        column = JOINT_COLUMN if _JOINT <= place < OWN_FINDINGS else max((place - OWN_FINDINGS) // sensor.FINDINGS, -1)
        facts = finding.facts
        cause = float(finding.cause), float(column), facts[0], facts[1], facts[2]
        stamp = contacts[slot].time
        found = silences.say(found, contacts, slot, stamp, known, (finding.start, end), finding.excess, cause)
    return found
