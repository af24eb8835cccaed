"""The kernel behind `threshold`: rules to scores, and scores and silences to events."""

from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records, has_value, run_end
from headwater.core.kernel import hot, kernel, part
from headwater.core.operator import Turn
from headwater.core.times import NEVER
from headwater.operators.events.events import added

RULE = np.dtype([("column", "i8"), ("sign", "f8"), ("limit", "f8"), ("clears", "f8"), ("weight", "f8")])
"""It starts to hold when sign times the value exceeds `limit`, and stops when that is no more than `clears`."""

DEVICE = np.dtype(
    [
        ("holding", "i8"),  # a bit for each rule
        ("since", "i8"),  # when the score became high enough, or NEVER
        ("alerted", "i8"),  # the rules that have held during the open alert, or zero
        ("peak", "f8"),
        ("time", "i8"),  # of the last sign of life
        ("silent_since", "i8"),
        ("said", "i8"),  # the time of the last event row
    ]
)


class Limits(NamedTuple):
    score: float
    lasting: int
    silence: int
    """Zero if silence does not count."""
    columns: Ints
    """Those in which a value is a sign of life."""


@kernel
def watch(due: Ints, devices: Records, rows: Batch, turn: Turn, rules: Records, limits: Limits, out: Floats) -> Floats:
    """Write each row's score and alarm into `out`, and return the events' rows. A silence's cause is no rules."""
    events, start = queues.zeros(1, 2), 0
    for i in range(len(turn.slots)):
        slot = turn.slots[i]
        end, device = run_end(rows.slot, start, slot), devices[slot]
        for row in range(start, end):
            time, known = rows.time[row], rows.known[row]
            if due[slot] < known:
                events = _fall_silent(events, due, slot, device, limits)
            if has_value(rows, row, limits.columns):
                if device.silent_since != NEVER:
                    events = _say(events, slot, device, time, known, device.silent_since, True, np.nan, 0)
                device.time, device.silent_since = time, NEVER
                due[slot] = known + limits.silence if limits.silence else NEVER
            score = _score(device, rules, rows, row)
            out[0, row], out[1, row] = score, 0.0
            if score >= limits.score and device.holding:
                device.since, device.peak = min(device.since, time), max(device.peak, score)
                if not device.alerted and time - device.since >= limits.lasting:
                    events = _say(events, slot, device, time, known, device.since, False, score, device.holding)
                    device.alerted, out[1, row] = device.holding, 1.0
                elif device.alerted:
                    device.alerted |= device.holding
            elif not np.isnan(score):
                if device.alerted:
                    events = _say(events, slot, device, time, known, device.since, True, device.peak, device.alerted)
                device.since, device.alerted, device.peak = NEVER, 0, -np.inf
        if due[slot] <= turn.until[i]:
            events = _fall_silent(events, due, slot, device, limits)
        if turn.closing and not turn.ending:
            events = _forget(events, slot, device, turn.until[i])
        start = end
    return events[queues.head(events) : queues.tail(events)]


@hot
def _score(device: Record, rules: Records, rows: Batch, row: int) -> float:
    """A missing value leaves its rule as it was. A row without any has no score."""
    score, judged = 0.0, False
    device.holding &= (1 << len(rules)) - 1  # an edit may have taken rules away
    for r in range(len(rules)):
        value, bit = rules[r].sign * rows.values[rules[r].column, row], 1 << r
        judged |= not np.isnan(value)
        if value > rules[r].limit:
            device.holding |= bit
        elif value <= rules[r].clears:
            device.holding &= ~bit
        score += rules[r].weight if device.holding & bit else 0.0
    return score if judged else np.nan


@part
def _fall_silent(events: Floats, due: Ints, slot: int, device: Record, limits: Limits) -> Floats:
    known, due[slot] = due[slot], NEVER
    if not limits.silence:  # an edit has taken the limit away
        return events
    device.silent_since = device.time + limits.silence
    return _say(events, slot, device, device.silent_since, known, device.silent_since, False, np.nan, 0)


@part
def _forget(events: Floats, slot: int, device: Record, known: int) -> Floats:
    """An alert ends with the device's last sign of life, and its silence now."""
    if device.alerted:
        events = _say(events, slot, device, device.time, known, device.since, True, device.peak, device.alerted)
    if device.silent_since != NEVER:
        events = _say(events, slot, device, known, known, device.silent_since, True, np.nan, 0)
    return events


@part
def _say(
    events: Floats, slot: int, device: Record, time: int, known: int, start: int, ends: bool, score: float, rules: int
) -> Floats:
    # A backlog can come after the timer has spoken. Later steps rely on times that never go back.
    device.said = max(device.said, time)
    return added(events, slot, device.said, known, start, max(time, start) if ends else np.nan, score, (float(rules),))
