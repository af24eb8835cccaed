"""Whole rows that wait in a queue per slot."""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, new_batch, run_end
from headwater.core.kernel import hot, kernel
from headwater.core.queues import Arrays
from headwater.core.times import NEVER

TIME, KNOWN, ISSUED, VALUES = 0, 1, 2, 3


@hot
def put(queue: Floats, place: int, rows: Batch, row: int) -> None:
    queue[place, TIME] = rows.time[row]
    queue[place, KNOWN] = rows.known[row]
    queue[place, ISSUED] = rows.issued[row]
    for column in range(len(rows.values)):
        queue[place, VALUES + column] = rows.values[column, row]


@kernel
def hold(held: Arrays, rows: Batch) -> None:
    """Add rows to the ends of their slots' queues."""
    start = 0
    while start < len(rows.slot):
        slot = rows.slot[start]
        end = run_end(rows.slot, start, slot)
        queue = held[slot] = queues.with_room(held[slot], end - start, VALUES + len(rows.values))
        for row in range(start, end):
            put(queue, queues.append(queue), rows, row)
        start = end


def release(held: Arrays, slots: Ints, counts: Ints, width: int) -> Batch:
    """Take some rows from the front of each slot's queue."""
    rows = new_batch(int(counts.sum()), width)
    _release(held, slots, counts, rows)
    return rows


def release_all(held: Arrays, slots: Ints, width: int) -> Batch:
    unused = np.empty(slots.max(initial=0) + 1, np.int64)
    return release_known(held, slots, np.full(len(slots), NEVER), width, unused)


def release_known(held: Arrays, slots: Ints, until: Ints, width: int, due: Ints) -> Batch:
    """Take the rows that are known by each slot's `until`, and note in `due` when the next will be."""
    counts = np.empty(len(slots), np.int64)
    _count_known(held, slots, until, counts, due)
    return release(held, slots, counts, width)


@kernel
def trim(held: Arrays, slots: Ints, most: int) -> None:
    """Drop the oldest rows of queues that are longer."""
    for slot in slots:
        queue = held[slot]
        queues.set_bounds(queue, max(queues.head(queue), queues.tail(queue) - most), queues.tail(queue))


@kernel
def _count_known(held: Arrays, slots: Ints, until: Ints, counts: Ints, due: Ints) -> None:
    for i in range(len(slots)):
        queue = held[slots[i]]
        waiting = queues.first_after(queue, KNOWN, float(until[i]))
        counts[i] = waiting - queues.head(queue)
        due[slots[i]] = int(queue[waiting, KNOWN]) if waiting < queues.tail(queue) else NEVER


@kernel
def _release(held: Arrays, slots: Ints, counts: Ints, rows: Batch) -> None:
    row = 0
    for i in range(len(slots)):
        queue = held[slots[i]]
        first = queues.head(queue)
        for place in range(first, first + counts[i]):
            rows.slot[row] = slots[i]
            rows.time[row] = queue[place, TIME]
            rows.known[row] = queue[place, KNOWN]
            rows.issued[row] = queue[place, ISSUED]
            for column in range(len(rows.values)):
                rows.values[column, row] = queue[place, VALUES + column]
            row += 1
        queues.set_bounds(queue, first + counts[i], queues.tail(queue))
        held[slots[i]] = queues.with_room(queue, 0, queue.shape[1])
