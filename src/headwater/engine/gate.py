"""The first step after every source: it puts each device's rows in order, and rejects late ones and duplicates."""

from collections.abc import Sequence

import numpy as np

from headwater.core import held, queues
from headwater.core.batch import Batch, Floats, Ints, Records, run_end
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, Turn
from headwater.core.queues import Arrays
from headwater.core.rejects import DUPLICATE, LATE, USED, rejected_rows, rejected_schema
from headwater.core.schema import Schema
from headwater.core.state import TIMER, Entry, Fixed, Ragged, State
from headwater.core.times import ALWAYS

_PASSED = np.dtype([("time", "i8"), ("issued", "i8")])


class Gate(Operator):
    def __init__(self, schema: Schema, complete: bool, lateness: int, waits: bool) -> None:
        """Rows of a `complete` source come sorted, and of two for the same time the later stands.

        Other rows are put in order within `lateness`. If the gate `waits`, it does so by making them known that much
        later; otherwise the device's clock runs that much behind.
        """
        self.width, self.complete, self.ordered = schema.width, complete, not (schema.revised or schema.ahead)
        self.reorders = bool(lateness) and self.ordered and not complete
        self.wait = lateness if waits else 0
        self.outputs = {"out": schema, "rejected": rejected_schema(schema)}
        layout: dict[str, Entry] = {
            "passed": Fixed(_PASSED, start={"time": ALWAYS, "issued": ALWAYS}),
            "active": Fixed(np.int64, start=ALWAYS),
        }
        self.layout = layout | ({"due": TIMER, "waiting": Ragged()} if self.reorders else {})

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        verdicts = np.empty(len(rows.slot), np.int64)
        if self.reorders:
            refused = _sort_in(state["passed"], state["active"], state["waiting"], rows, self.wait, verdicts)
            until = np.full_like(turn.until, -ALWAYS) if turn.closing else turn.until
            out = held.release_known(state["waiting"], turn.slots, until, self.width, state["due"])
            np.maximum.at(state["passed"]["time"], out.slot, out.time)
            if turn.closing and self.wait:
                out = out._replace(known=np.minimum(out.known, turn.until[np.searchsorted(turn.slots, out.slot)]))
        else:
            refused = _judge(state["passed"], state["active"], rows, self.complete, self.ordered, verdicts)
            out = rows.where(verdicts == USED) if refused else rows
        return {"out": out, "rejected": rejected_rows(rows, verdicts)} if refused else {"out": out}


@kernel
def _judge(passed: Records, active: Ints, rows: Batch, later_stands: bool, ordered: bool, verdicts: Ints) -> int:
    refused = 0
    for row in range(len(rows.slot)):
        slot, time, issued = rows.slot[row], rows.time[row], rows.issued[row]
        last, verdict = passed[slot], USED
        active[slot] = max(active[slot], rows.known[row], time)
        following = min(row + 1, len(rows.slot) - 1)
        replaced = following > row and rows.slot[following] == slot and rows.time[following] == time
        if (time == last.time and issued == last.issued) or (
            later_stands and replaced and rows.issued[following] == issued
        ):
            verdict = DUPLICATE
        elif ordered and time < last.time:
            verdict = LATE
        else:
            last.time, last.issued = time, issued
        verdicts[row] = verdict
        refused += verdict != USED
    return refused


@kernel
def _sort_in(passed: Records, active: Ints, waiting: Arrays, rows: Batch, wait: int, verdicts: Ints) -> int:
    start = refused = 0
    while start < len(rows.slot):
        slot = rows.slot[start]
        end = run_end(rows.slot, start, slot)
        queue = waiting[slot] = queues.with_room(waiting[slot], end - start, held.VALUES + len(rows.values))
        for row in range(start, end):
            active[slot] = max(active[slot], rows.known[row], rows.time[row])
            verdicts[row] = _insert(queue, passed[slot].time, rows, row, wait)
            refused += verdicts[row] != USED
        start = end
    return refused


@hot
def _insert(queue: Floats, passed: int, rows: Batch, row: int, wait: int) -> int:
    time, known = rows.time[row], rows.known[row]
    place = queues.first_after(queue, held.TIME, float(time))
    if time == passed or (place > queues.head(queue) and queue[place - 1, held.TIME] == time):
        return DUPLICATE
    overtakes = place < queues.tail(queue)
    if time < passed or (overtakes and queue[place, held.KNOWN] < known):
        return LATE  # a newer row has gone out, or would have if the batch had ended sooner
    due = min(known + wait, queue[place, held.KNOWN]) if overtakes else known + wait
    queues.insert(queue, place)
    held.put(queue, place, rows, row)
    queue[place, held.KNOWN] = due
    return USED
