"""Cuts each device's rows into windows, by count or by time, so that a step's kernel need know nothing of clocks."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from headwater.core.batch import Batch, Ints, Record, Records, run_end
from headwater.core.context import Context
from headwater.core.kernel import hot, kernel
from headwater.core.keys import text_code
from headwater.core.operator import StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.settings import PositiveLength
from headwater.core.state import TIMER, Fixed, Layout, State
from headwater.core.times import ALWAYS, FIXED, HOUR, NEVER, Period, parse_period
from headwater.core.zones import next_boundary
from headwater.models.sampling import seeds

STRETCH = np.dtype(
    [(name, "i8") for name in ("slot", "start", "stop", "before", "seed", "opens", "closes", "time", "known")]
)
"""A batch's rows from `start` up to `stop`, which lie in one window and follow `before` others of their device.

If the window closes after them, it ends at `time`, and that is `known` then.
"""

_WINDOW = np.dtype([(name, "i8") for name in ("number", "before", "rows", "newest", "end", "passed")])


class WindowSettings(StepSettings):
    rows: int | None = Field(None, ge=1, le=10**12)
    """A window closes when it has this many rows."""
    every: PositiveLength | None = None
    """A window closes at the end of each such period, aligned as in `resample`. With `rows`, whichever comes first."""
    seed: int = 0
    """Another seed gives other random choices. Each device has its own."""


class _Rules(NamedTuple):
    rows: int
    every: Period
    """Its size is 0 if time closes no window."""
    delay: int
    repeats: bool
    timed: bool
    """Whether the clock can tell that a period is complete."""


class Windows:
    layout: Layout = {"due": TIMER, "window": Fixed(_WINDOW, start={"passed": ALWAYS})}

    def __init__(self, settings: WindowSettings, readings: Schema, context: Context, usual_rows: int = NEVER) -> None:
        readings.require_readings()
        every = parse_period(settings.every) if settings.every else Period(FIXED, 0)
        rows = settings.rows or (NEVER if settings.every else usual_rows)
        timed = bool(settings.every) and readings.punctual and not readings.repeats
        self._rules = _Rules(rows, every, readings.delay, readings.repeats, timed)
        self.fewest_rows = min(rows, max(1, every.length // (readings.step or HOUR))) if settings.every else rows
        """A guess at a window's rows, by which to size batches."""
        self._zones, self._zone_of = context.zones
        self._seeds = context.keys.derive(lambda key: int(text_code(f"{settings.seed} {key}")))

    def cut(self, state: State, rows: Batch, turn: Turn) -> Records:
        """The batch as stretches, in order. One without rows closes a window."""
        by_slot = self._zone_of.values, self._seeds.values
        return _cut(state["due"], state["window"], rows, turn, self._rules, self._zones, *by_slot)


@kernel
def _cut(
    due: Ints, windows: Records, rows: Batch, turn: Turn, rules: _Rules, zones: Ints, zone_of: Ints, seed_of: Ints
) -> Records:
    stretches, count, row = np.empty(len(rows.slot) + len(turn.slots), STRETCH), 0, 0
    for i in range(len(turn.slots)):
        slot, until = turn.slots[i], turn.until[i]
        window, stop = windows[slot], run_end(rows.slot, row, slot)
        while row < stop or (window.rows and (due[slot] <= until or turn.closing)):
            stretch = stretches[count]
            stretch.slot, stretch.start, stretch.opens = slot, row, window.rows == 0
            stretch.before, stretch.seed = window.before + window.rows, seeds.branch(seed_of[slot], window.number)
            if stretch.opens:
                due[slot] = _open(window, rules, zones[zone_of[slot]], rows.time[row], rows.known[row])
            row, known = _fill(window, rules, due[slot], rows, row, stop)
            if known == NEVER and (due[slot] <= until or turn.closing):
                known = min(due[slot], until)
            stretch.stop, stretch.known, stretch.closes = row, known, known != NEVER
            if stretch.closes:
                stretch.time, due[slot] = _close(window, rules), NEVER
            count += 1
    return stretches[:count]


@hot
def _open(window: Record, rules: _Rules, zone: Ints, time: int, known: int) -> int:
    """Says when the window is due. A row whose period has gone out counts for the next."""
    window.end = next_boundary(zone, max(time, window.passed + 1), rules.every, 0) if rules.every.size else NEVER
    return max(window.end + rules.delay, known) if rules.timed else NEVER


@hot
def _fill(window: Record, rules: _Rules, due: int, rows: Batch, start: int, stop: int) -> tuple[int, int]:
    """The first row that the window does not take, and when it was known to be complete, or `NEVER`."""
    for row in range(start, stop):
        time, known = rows.time[row], rows.known[row]
        if due < known or time > window.end:
            return row, min(due, known)
        window.rows, window.newest = window.rows + 1, time
        if window.rows == rules.rows or (time == window.end and not rules.repeats):
            return row + 1, known
    return stop, NEVER


@hot
def _close(window: Record, rules: _Rules) -> int:
    """Says at what time the window ends."""
    by_time = rules.every.size and window.rows < rules.rows
    window.number, window.before, window.rows = window.number + 1, window.before + window.rows, 0
    if by_time:
        window.passed = window.end
    return window.end if by_time else max(window.newest, window.passed + 1)
