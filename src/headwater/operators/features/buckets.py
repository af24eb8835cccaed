"""The kernel behind `resample`.

A device's open buckets are held rows. After the n outputs' values come n marks of made-up values, and then n weights:
the number of readings, or the time covered.
"""

from typing import NamedTuple

import numpy as np

from headwater.core import held, queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records, has_value, run_end
from headwater.core.kernel import hot, inline, kernel
from headwater.core.operator import Turn
from headwater.core.queues import Arrays
from headwater.core.rejects import FLAG_WIDTH, GLITCH, LATE, put_flag
from headwater.core.times import ALWAYS, HOUR, NEVER, Period
from headwater.core.zones import next_boundary
from headwater.operators.features.counters import DOUBTED, RECOVERED, RESTARTED, read_counter

METHODS = ("last", "first", "mean", "sum", "min", "max", "linear", "integral", "increase")
LAST, FIRST, MEAN, SUM, MIN, MAX, LINEAR, INTEGRAL, INCREASE = range(9)

SPEC = np.dtype([("column", "i8"), ("method", "i8"), ("mark", "i8"), ("holds", "?")], align=True)
DEVICE = np.dtype([("newest", "i8"), ("opened", "i8"), ("sent", "i8")])  # a row's time; two buckets' ends
LAST_READING = np.dtype([("seen", "i8"), ("time", "i8"), ("value", "f8")])


class Rules(NamedTuple):
    every: Period
    length: int
    """A bucket's usual one."""
    max_gap: int
    longest_line: int
    """How far apart two readings of a gauge may be to interpolate, and how long buckets wait for one column."""
    repeats: bool
    delay: int
    timed: bool
    """Whether a bucket with data can go out by the clock."""
    on_change: bool


class Memory(NamedTuple):
    due: Ints
    device: Records
    last: Records
    counters: Records


@kernel
def fill(
    memory: Memory,
    buckets: Arrays,
    rows: Batch,
    turn: Turn,
    specs: Records,
    rules: Rules,
    zones: Ints,
    zone_of: Ints,
    verdicts: Ints,
    ready: Ints,
) -> Floats:
    """Put rows into buckets, count in `ready` those that are complete, and return the counters' glitches."""
    glitches, start = queues.zeros(1, 2), 0
    for i in range(len(turn.slots)):
        slot = turn.slots[i]
        end = run_end(rows.slot, start, slot)
        queue, device, last, done, row = buckets[slot], memory.device[slot], memory.last[slot], 0, start
        while row < end:
            queue = queues.with_room(
                queue, _needed(device, rules, rows.time[row]) + (end - row) // 8, held.VALUES + 3 * len(specs)
            )
            glitches = queues.with_room(glitches, len(specs), FLAG_WIDTH)
            row, done = _fill_rows(
                memory, queue, done, rows, range(row, end), specs, rules, zones[zone_of[slot]], verdicts, glitches
            )
        if memory.due[slot] <= turn.until[i]:
            done = _send_all(queue, done, device, last, specs, memory.due[slot], device.opened)
            memory.due[slot] = NEVER
        if turn.closing:
            done = _send_all(queue, done, device, last, specs, turn.until[i], device.newest)
            memory.due[slot] = NEVER
        buckets[slot], ready[i], start = queue, done, end
    return glitches[queues.head(glitches) : queues.tail(glitches)]


@inline
def _needed(device: Record, rules: Rules, time: int) -> int:
    """At least as many buckets as a time opens."""
    after_gap = time - device.newest > rules.max_gap
    return 0 if time <= device.opened else 1 if after_gap else int(1.2 * (time - device.opened) / rules.length) + 2


@hot
def _fill_rows(
    memory: Memory,
    queue: Floats,
    done: int,
    rows: Batch,
    places: range,
    specs: Records,
    rules: Rules,
    zone: Ints,
    verdicts: Ints,
    glitches: Floats,
) -> tuple[int, int]:
    """Take one device's rows until a queue needs more room. Give the next row, and the number of complete buckets."""
    slot = rows.slot[places.start]
    device, last = memory.device[slot], memory.last[slot]
    for row in places:
        time, known = rows.time[row], rows.known[row]
        if queues.tail(queue) + _needed(device, rules, time) > len(queue) or queues.tail(glitches) + len(specs) > len(
            glitches
        ):
            return row, done
        if memory.due[slot] < known:
            done = _send_all(queue, done, device, last, specs, memory.due[slot], device.opened)
        if time <= device.sent:
            verdicts[row] = LATE if has_value(rows, row, specs["column"]) else 0
        else:
            if time > device.opened:
                if time - device.newest > rules.max_gap:
                    done = _send_all(queue, done, device, last, specs, known, device.opened)
                _open(queue, device, zone, rules, time, len(specs))
            for k in range(len(specs)):
                value = rows.values[specs[k].column, row]
                if specs[k].method != INCREASE:
                    _take(queue, done, specs, k, last[k], rules, time, value)
                elif _count(queue, done, specs, k, last[k], memory.counters[slot, k], rules, time, value):
                    counter = memory.counters[slot, k]
                    put_flag(glitches, slot, counter.dip_time, known, GLITCH, specs[k].column, counter.dip)
                made_up = specs[k].mark >= 0 and rows.values[specs[k].mark, row] > 0
                if not (made_up or np.isnan(value)) and (specs[k].holds or last[k].time == time):
                    queue[queues.tail(queue) - 1, held.VALUES + len(specs) + k] = 0.0
            device.newest = time
            done = _send_complete(queue, done, device, last, specs, rules, known)
        waiting = rules.timed and device.opened > device.sent
        memory.due[slot] = max(device.opened + rules.delay, known) if waiting else NEVER
    return places.stop, done


@inline
def _open(queue: Floats, device: Record, zone: Ints, rules: Rules, time: int, outputs: int) -> None:
    """Open the bucket that holds a time, and the empty ones before it."""
    after_gap = time - device.newest > rules.max_gap
    while device.opened < time:
        device.opened = next_boundary(zone, time if after_gap else device.opened + 1, rules.every, 0)
        place = queues.append(queue)
        queue[place, held.TIME] = queue[place, held.ISSUED] = device.opened
        for k in range(held.VALUES, held.VALUES + outputs):
            queue[place, k], queue[place, k + outputs], queue[place, k + 2 * outputs] = np.nan, 1.0, 0.0


@inline
def _add(queue: Floats, place: int, specs: Records, k: int, value: float, weight: float) -> None:
    cell, method = held.VALUES + k, specs[k].method
    old, weights = queue[place, cell], cell + 2 * len(specs)
    if method == MEAN:
        queue[place, weights] += weight
        total = queue[place, weights]
        queue[place, cell] = value if total == weight else old + (value - old) * weight / total
    elif np.isnan(old) or method in (LAST, LINEAR):
        queue[place, cell] = value
    elif method != FIRST:
        queue[place, cell] = min(old, value) if method == MIN else max(old, value) if method == MAX else old + value


@hot
def _spread(queue: Floats, done: int, specs: Records, k: int, start: int, end: int, first: float, final: float) -> None:
    """Share out the time (start, end] among the open buckets. Its value goes in a line from `first` to `final`."""
    method, since = specs[k].method, float(start)
    for place in range(max(queues.head(queue) + done, queues.first_after(queue, held.TIME, since)), queues.tail(queue)):
        until = min(queue[place, held.TIME], float(end))
        if until <= since:
            break
        value = first + (final - first) * ((until - start) / (end - start))
        before = first + (final - first) * ((since - start) / (end - start))
        if method == INTEGRAL:
            value = (before + value) / 2 * ((until - since) / HOUR)
        elif method == INCREASE:
            value -= before
        if method != LINEAR or until == queue[place, held.TIME]:
            _add(queue, place, specs, k, value, until - since)
        since = until


@hot
def _hold(queue: Floats, done: int, specs: Records, k: int, last: Record, time: int) -> None:
    """Let a state hold up to a time."""
    if last.seen and time > last.time:
        _spread(queue, done, specs, k, last.time, time, last.value, last.value)
        last.time = time


@inline
def _take(
    queue: Floats, done: int, specs: Records, k: int, last: Record, rules: Rules, time: int, value: float
) -> None:
    method, place = specs[k].method, queues.tail(queue) - 1
    if specs[k].holds:
        if time - last.time > rules.max_gap:
            last.time = time
        _hold(queue, done, specs, k, last, time)
    if np.isnan(value):
        return
    if method < LINEAR:
        _add(queue, place, specs, k, value, 0.0 if specs[k].holds else 1.0)
    elif not specs[k].holds and last.seen and time - last.time <= rules.longest_line:
        _spread(queue, done, specs, k, last.time, time, last.value, value)
    if method == LINEAR and time == queue[place, held.TIME]:
        queue[place, held.VALUES + k] = value
    last.seen, last.time, last.value = 1, time, value


@hot
def _count(
    queue: Floats,
    done: int,
    specs: Records,
    k: int,
    last: Record,
    counter: Record,
    rules: Rules,
    time: int,
    value: float,
) -> bool:
    """Take a counter's reading, and say whether it shows that the one before was a glitch."""
    if np.isnan(value):
        return False
    meaning, before, used = read_counter(counter, time, value, 0.0)
    if meaning == DOUBTED:
        return False
    if last.seen and time - last.time <= rules.max_gap:
        if meaning == RESTARTED:
            _rise(queue, done, specs, k, rules, last.time, counter.dip_time, before)
        _rise(queue, done, specs, k, rules, counter.dip_time if meaning == RESTARTED else last.time, time, used)
    last.seen, last.time = 1, time
    return meaning == RECOVERED


@hot
def _rise(queue: Floats, done: int, specs: Records, k: int, rules: Rules, start: int, end: int, used: float) -> None:
    if rules.on_change:  # it stood still until just before the reading
        _spread(queue, done, specs, k, start, end - 1, 0.0, 0.0)
    _spread(queue, done, specs, k, end - 1 if rules.on_change else start, end, 0.0, used)


@inline
def _send_complete(
    queue: Floats, done: int, device: Record, last: Records, specs: Records, rules: Rules, known: int
) -> int:
    complete = device.newest - rules.repeats
    for k in range(len(specs)):
        if specs[k].method >= LINEAR and last[k].seen and device.newest - last[k].time <= rules.longest_line:
            complete = min(complete, last[k].time)
    return _send(queue, done, device, specs, known, complete)


@hot
def _send_all(queue: Floats, done: int, device: Record, last: Records, specs: Records, known: int, time: int) -> int:
    """Send every open bucket, with states holding up to `time`."""
    for k in range(len(specs)):
        if specs[k].holds:
            _hold(queue, done, specs, k, last[k], time)
    return _send(queue, done, device, specs, known, device.opened)


@inline
def _send(queue: Floats, done: int, device: Record, specs: Records, known: int, complete: int) -> int:
    while done < queues.size(queue) and queue[queues.head(queue) + done, held.TIME] <= complete:
        place, empty = queues.head(queue) + done, True
        for k in range(len(specs)):
            empty &= np.isnan(queue[place, held.VALUES + k])
            if specs[k].holds:
                queue[place, held.VALUES + len(specs) + k] = 0.0
        # A first reading on a boundary covers no time, so an integral or a counter has no bucket that ends there.
        if empty and done == 0 and device.sent == ALWAYS:
            queues.set_bounds(queue, place + 1, queues.tail(queue))
        else:
            done += 1
        queue[place, held.KNOWN], device.sent = known, int(queue[place, held.TIME])
    return done
