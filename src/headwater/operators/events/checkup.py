"""The kernel behind `health`: it takes all devices' rows in order of time through the tests, and gives event rows."""

from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records, has_value
from headwater.core.kernel import hot, inline, kernel, part
from headwater.core.times import HOUR, NEVER
from headwater.core.zones import to_local
from headwater.models.health import lag, rhythm, sensor
from headwater.models.health.finding import CLEAR, FOUND, TOLD
from headwater.operators.events import silences
from headwater.operators.features.counters import DOUBTED, FIRST, read_counter
from headwater.operators.learn import cadence

DEVICE = np.dtype([("cadence", cadence.CADENCE), ("rhythm", rhythm.RHYTHM), ("lags", lag.LAGS), ("known", "i8")])

WATCHED = np.dtype([("column", "i8"), ("filled", "i8"), ("counter", "?"), ("holds", "?")])
"""`filled` is the column that marks made-up values, or -1. A value that `holds` is only checked for its range."""

OWN_FINDINGS = 2
_INTERVAL, _CLOCK = range(OWN_FINDINGS)
"""A device's own findings. Those of its sensors follow."""


class Memory(NamedTuple):
    clock: Ints
    """The fleet's, in its slot: the latest moment that any device has reached."""
    outages: Records
    contacts: Records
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


@kernel
def examine(memory: Memory, setup: Setup, rows: Batch, arrivals: Ints, until: int, leaving: Ints) -> Floats:
    found, contacts, outages = queues.zeros(1, 2), memory.contacts, memory.outages[silences.FLEET]
    clock, due = memory.clock[silences.FLEET], silences.next_due(contacts)
    for row in range(len(rows.slot)):
        # Where devices have their own clocks, one that is behind must not look silent while its rows keep coming.
        slot, time, clock = rows.slot[row], rows.time[row], max(clock, rows.known[row])
        if due < clock:
            found, due = _pass_time(found, contacts, outages, clock - 1)
        if not has_value(rows, row, setup.alive):
            continue
        contact, device, findings = contacts[slot], memory.devices[slot], memory.findings[slot]
        if contact.status == silences.HEARD and rows.known[row] < clock and _was_silent(contact, device, rows, row):
            found = silences.fall_silent(found, contacts, slot, clock)
        status = contact.status
        if status != silences.HEARD:
            found = silences.come_back(found, contacts, outages, slot, time, clock)
        if status > silences.HEARD and silences.is_over(outages[status - 1]):
            found = silences.end_outages(found, contacts, outages, clock, False)
            due = silences.next_due(contacts)
        zone = setup.zones[setup.zone_of[slot]]
        _check_stamp(device, contact, findings, zone, time, arrivals[row], clock, setup.periodic)
        device.known, due = rows.known[row], min(due, contact.due)
        _check_values(memory, setup, rows, row, to_local(zone, time))
        if _has_news(findings, time):
            found = _tell(found, contacts, findings, slot, time, clock)
    clock = memory.clock[silences.FLEET] = max(clock, until)
    found, _ = _pass_time(found, contacts, outages, clock)
    for slot in leaving:
        found = _let_go(found, contacts, outages, memory.findings[slot], slot, clock)
    return found[queues.head(found) : queues.tail(found)]


@part
def _pass_time(found: Floats, contacts: Records, outages: Records, until: int) -> tuple[Floats, int]:
    """Fire the timers up to a moment, and say when the next is due."""
    due = silences.next_due(contacts)
    while due <= until:
        found = silences.time_out(found, contacts, outages, due)
        due = silences.next_due(contacts)
    return found, due


@inline
def _was_silent(contact: Record, device: Record, rows: Batch, row: int) -> bool:
    """No timer sees the gaps of a device whose rows come behind the fleet's clock."""
    return 0 < contact.patience < rows.known[row] - device.known


@hot
def _check_stamp(
    device: Record, contact: Record, findings: Records, zone: Ints, time: int, arrival: int, clock: int, periodic: bool
) -> None:
    if periodic:
        cadence.observe(device.cadence, zone, time, 0)
        if device.cadence.stamps > 1 and time > contact.time:
            rhythm.judge(device.rhythm, findings[_INTERVAL], time, time - contact.time, device.cadence.step)
            rhythm.hear(device.rhythm, clock, clock - contact.heard)
        contact.step, contact.patience = device.rhythm.step, rhythm.patience(device.rhythm, clock)
    contact.time, contact.heard, contact.due = time, clock, clock + contact.patience if contact.patience else NEVER
    lag.judge(device.lags, findings[_CLOCK], time, arrival, contact.step or HOUR)


@inline
def _check_values(memory: Memory, setup: Setup, rows: Batch, row: int, local: int) -> None:
    slot, time = rows.slot[row], rows.time[row]
    clock, on_step = memory.findings[slot, _CLOCK], memory.devices[slot].rhythm.odd <= 1
    for place in range(len(setup.watched)):
        watched, state, first = (
            setup.watched[place],
            memory.sensors[slot, place],
            OWN_FINDINGS + place * sensor.FINDINGS,
        )
        findings, value = memory.findings[slot, first : first + sensor.FINDINGS], rows.values[watched.column, row]
        if watched.filled >= 0 and rows.values[watched.filled, row] > 0:
            value = np.nan
        if not watched.holds:
            sensor.attend(state, findings, time, not np.isnan(value))
        if watched.counter and np.isfinite(value):
            value = _hourly_use(memory.counters[slot, place], time, value)
        if not np.isnan(value) and sensor.admit(state, findings, time, value) and not watched.holds:
            sensor.judge(state, findings, clock, time, local, value, on_step)


@hot
def _hourly_use(counter: Record, time: int, value: float) -> float:
    since = counter.time
    meaning, before, used = read_counter(counter, time, value, 0.0)
    return np.nan if meaning in (FIRST, DOUBTED) or time <= since else (before + used) * HOUR / (time - since)


@inline
def _has_news(findings: Records, time: int) -> bool:
    news = False
    for place in range(len(findings)):
        news |= findings[place].status == FOUND or (findings[place].status == TOLD and time > findings[place].expires)
    return news


@part
def _tell(found: Floats, contacts: Records, findings: Records, slot: int, time: int, clock: int) -> Floats:
    """Open events for new findings, and close those that have expired by `time`."""
    for place in range(len(findings)):
        finding = findings[place]
        if finding.status == FOUND:
            finding.status, end = TOLD, np.nan
        elif finding.status == TOLD and time > finding.expires:
            finding.status, end = CLEAR, float(max(finding.last, finding.start))
        else:
            continue
        column, facts = (place - OWN_FINDINGS) // sensor.FINDINGS, finding.facts
        cause = float(finding.cause), float(column), facts[0], facts[1], facts[2]
        stamp = contacts[slot].time
        found = silences.say(found, contacts, slot, stamp, clock, (finding.start, end), finding.excess, cause)
    return found


@part
def _let_go(found: Floats, contacts: Records, outages: Records, findings: Records, slot: int, clock: int) -> Floats:
    """Close the events of a device that is being forgotten."""
    if contacts[slot].status != silences.HEARD:
        found = silences.come_back(found, contacts, outages, slot, clock, clock)
    found = silences.end_outages(found, contacts, outages, clock, slot == silences.FLEET)
    return _tell(found, contacts, findings, slot, NEVER, clock)
