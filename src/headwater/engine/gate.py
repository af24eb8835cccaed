"""The first step after every source: it puts each device's rows in order, and rejects late ones and duplicates."""

from collections.abc import Sequence

import numpy as np

from headwater.core import held, queues
from headwater.core.batch import Batch, Floats, Ints, Records, run_end
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, Turn
from headwater.core.queues import Arrays
from headwater.core.rejects import DUPLICATE, LATE, REPLACED, USED, rejected_rows, rejected_schema
from headwater.core.schema import Schema
from headwater.core.state import TIMER, Entry, Fixed, Ragged, State
from headwater.core.times import ALWAYS, NEVER
from headwater.engine.clocks import Timing

_PASSED = np.dtype([("time", "i8"), ("issued", "i8")])


class Gate(Operator):
    def __init__(self, schema: Schema, timing: Timing, lateness: int, ordered: bool) -> None:
        """With `ordered`, a device's times never go back after the gate. It puts them in order within `lateness`:
        where devices have their own clocks those run that much behind, and elsewhere rows are known that much later.
        """
        self.width, self.ordered = schema.width, ordered
        self.complete = timing == "files" and (schema.punctual or schema.ahead)
        self.reorders = bool(lateness) and ordered and not self.complete
        self.holds = self.reorders or timing == "arrivals"
        self.wait, self.furthest = (0, lateness) if timing == "devices" else (lateness, NEVER)
        self.outputs = {"out": schema, "rejected": rejected_schema(schema)}
        layout: dict[str, Entry] = {
            "passed": Fixed(_PASSED, start={"time": ALWAYS, "issued": ALWAYS}),
            "active": Fixed(np.int64, start=ALWAYS),
        }
        self.layout = layout | ({"due": TIMER, "waiting": Ragged()} if self.holds else {})

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        verdicts = np.empty(len(rows.slot), np.int64)
        if self.reorders:
            memory = state["passed"], state["active"], state["waiting"]
            refused = _sort_in(*memory, rows, self.wait, self.furthest, verdicts)
            out = self._release(state, turn)
            np.maximum.at(state["passed"]["time"], out.slot, out.time)
        else:
            refused = _judge(state["passed"], state["active"], rows, self.complete, self.ordered, verdicts)
            out = rows.where(verdicts == USED) if refused else rows
            if self.holds:  # no step may see a moment's rows before all of them have come
                held.hold(state["waiting"], out)
                out = self._release(state, turn)
        return {"out": out, "rejected": rejected_rows(rows, verdicts)} if refused else {"out": out}

    def _release(self, state: State, turn: Turn) -> Batch:
        until = np.full_like(turn.until, NEVER - 1) if turn.closing else turn.until
        out = held.release_known(state["waiting"], turn.slots, until, self.width, state["due"])
        if turn.closing and self.wait:
            return out._replace(known=np.minimum(out.known, turn.until_of(out)))
        return out


@kernel
def _judge(passed: Records, active: Ints, rows: Batch, later_stands: bool, ordered: bool, verdicts: Ints) -> int:
    refused = 0
    for row in range(len(rows.slot)):
        slot, time, issued = rows.slot[row], rows.time[row], rows.issued[row]
        last, verdict = passed[slot], USED
        active[slot] = max(active[slot], rows.known[row], time)
        following = min(row + 1, len(rows.slot) - 1)
        replaced = following > row and rows.slot[following] == slot and rows.time[following] == time
        if later_stands and replaced and rows.issued[following] == issued:
            verdict = DUPLICATE if _same_values(rows, row, following) else REPLACED
        elif time == last.time and issued == last.issued:
            verdict = DUPLICATE
        elif ordered and time < last.time:
            verdict = LATE
        else:
            last.time, last.issued = time, issued
        verdicts[row] = verdict
        refused += verdict != USED
    return refused


@hot
def _same_values(rows: Batch, row: int, other: int) -> bool:
    same = True
    for column in range(len(rows.values)):
        a, b = rows.values[column, row], rows.values[column, other]
        same &= a == b or np.isnan(a) or np.isnan(b)
    return same


@kernel
def _sort_in(
    passed: Records, active: Ints, waiting: Arrays, rows: Batch, wait: int, furthest: int, verdicts: Ints
) -> int:
    start = refused = 0
    while start < len(rows.slot):
        slot = rows.slot[start]
        end = run_end(rows.slot, start, slot)
        queue = waiting[slot] = queues.with_room(waiting[slot], end - start, held.VALUES + len(rows.values))
        for row in range(start, end):
            active[slot] = max(active[slot], rows.known[row], rows.time[row])
            verdicts[row] = _insert(queue, passed[slot].time, rows, row, wait, furthest)
            refused += verdicts[row] != USED
        start = end
    return refused


@hot
def _insert(queue: Floats, passed: int, rows: Batch, row: int, wait: int, furthest: int) -> int:
    time, known = rows.time[row], rows.known[row]
    place = queues.first_after(queue, held.TIME, float(time))
    if queues.size(queue) and queue[queues.tail(queue) - 1, held.TIME] - time > furthest:
        return LATE
    if place > queues.head(queue) and queue[place - 1, held.TIME] == time:
        return USED if queue[place - 1, held.KNOWN] >= known and _complete(queue, place - 1, rows, row) else DUPLICATE
    if time == passed:
        return DUPLICATE
    overtakes = place < queues.tail(queue)
    if time < passed or (overtakes and queue[place, held.KNOWN] < known):
        return LATE  # a newer row has gone out, or would have if the batch had ended sooner
    due = min(known + wait, queue[place, held.KNOWN]) if overtakes else known + wait
    queues.insert(queue, place)
    held.put(queue, place, rows, row)
    queue[place, held.KNOWN] = due
    return USED


@hot
def _complete(queue: Floats, place: int, rows: Batch, row: int) -> bool:
    """A device may send each column of a reading on its own. Add the row to the held one, if it only fills holes."""
    fills = clashes = False
    for column in range(len(rows.values)):
        old, new = queue[place, held.VALUES + column], rows.values[column, row]
        fills |= np.isnan(old) and not np.isnan(new)
        clashes |= not (np.isnan(old) or np.isnan(new) or old == new)
    for column in range(len(rows.values) if fills and not clashes else 0):
        if np.isnan(queue[place, held.VALUES + column]):
            queue[place, held.VALUES + column] = rows.values[column, row]
    return fills and not clashes
