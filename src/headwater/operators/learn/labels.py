"""Pairs rows with their labels, whichever comes first, and lays both out as tasks."""

from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, Record, Records
from headwater.core.kernel import hot, kernel, part
from headwater.core.queues import Arrays
from headwater.core.times import ALWAYS, NEVER

_PACE = np.dtype([("last", "i8"), ("gap", "i8"), ("gap_before", "i8")])
DEVICE = np.dtype([("rows", "i8"), ("cleared", "i8"), ("too_late", "i8"), ("row_pace", _PACE), ("label_pace", _PACE)])
"""With `within`: the time up to which rows were told that nothing came, and the count of what came for them later."""
START: dict[str, float | tuple[float, ...]] = {
    "cleared": ALWAYS,
    "row_pace": (ALWAYS, NEVER, NEVER),
    "label_pace": (ALWAYS, NEVER, NEVER),
}

SLOT, TIME, KNOWN, ROW, NUMBER, LABEL, FEATURES = range(7)
"""The columns of a task, and of a row that waits. `ROW` is a question's place in the batch, and -1 for a lesson."""

_VALUE, _LABEL_WIDTH = 2, 3  # a label that waits has its time where a task has
ROWS, LABELS, QUEUES = range(3)


class Rules(NamedTuple):
    features: Ints
    target: int
    """The labels' column, or -1 if every row counts as true."""
    filled: int
    ahead: int
    within: int
    """If not zero, a label says whether anything true comes in this time."""
    tolerance: int
    wait: int
    """How long after its time a label may become known."""
    most: int


class Memory(NamedTuple):
    device: Records
    waiting: Arrays


@kernel
def pair(memory: Memory, rows: Batch, labels: Batch, order: Ints, rules: Rules) -> Floats:
    """`order` counts through the labels and then the rows."""
    width = FEATURES + len(rules.features)
    tasks = queues.zeros(2 * len(rows.slot) + 1, width)
    for event in order:
        batch, place = (labels, event) if event < len(labels.slot) else (rows, event - len(labels.slot))
        slot, known = batch.slot[place], batch.known[place]
        device, first = memory.device[slot], slot * QUEUES
        waiting, early = memory.waiting[first + ROWS], memory.waiting[first + LABELS]
        if event < len(labels.slot):
            early = memory.waiting[first + LABELS] = _take_label(early, device, labels, place, rules)
        else:
            tasks = _settle(tasks, waiting, early, device, slot, known, rules)
            if queues.size(waiting) >= rules.most:
                queues.set_bounds(waiting, queues.head(waiting) + 1, queues.tail(waiting))
            waiting = memory.waiting[first + ROWS] = queues.with_room(waiting, 1, width)
            tasks = _with_room(tasks)
            _ask(tasks, waiting, device, rows, place, rules)
        tasks = _settle(tasks, waiting, early, device, slot, known, rules)
    return tasks[queues.head(tasks) : queues.tail(tasks)]


@part
def _with_room(tasks: Floats) -> Floats:
    return tasks if queues.tail(tasks) < len(tasks) else queues.with_room(tasks, 1, tasks.shape[1])


@hot
def _follow(pace: Record, time: int) -> None:
    if time > pace.last:
        pace.gap_before, pace.gap, pace.last = pace.gap, time - pace.last if pace.last > ALWAYS else NEVER, time


@part
def _take_label(early: Floats, device: Record, labels: Batch, place: int, rules: Rules) -> Floats:
    value = labels.values[rules.target, place] if rules.target >= 0 else 1.0
    _follow(device.label_pace, labels.time[place])
    made_up = rules.filled >= 0 and labels.values[rules.filled, place] > 0
    if np.isnan(value) or made_up or (rules.within and value == 0):
        return early
    device.too_late += labels.time[place] <= device.cleared
    queues.set_bounds(early, max(queues.head(early), queues.tail(early) + 1 - rules.most), queues.tail(early))
    early = queues.with_room(early, 1, _LABEL_WIDTH)
    row = queues.append(early)
    early[row, TIME], early[row, _VALUE] = labels.time[place], value
    return early


@hot
def _ask(tasks: Floats, waiting: Floats, device: Record, rows: Batch, place: int, rules: Rules) -> None:
    _follow(device.row_pace, rows.time[place])
    device.rows += 1
    task = queues.append(tasks)
    tasks[task, SLOT], tasks[task, TIME], tasks[task, KNOWN] = rows.slot[place], rows.time[place], rows.known[place]
    tasks[task, ROW], tasks[task, NUMBER], tasks[task, LABEL] = place, device.rows, np.nan
    for i in range(len(rules.features)):
        tasks[task, FEATURES + i] = rows.values[rules.features[i], place]
    queues.copy_row(tasks, task, waiting, queues.append(waiting))


@part
def _settle(
    tasks: Floats, waiting: Floats, early: Floats, device: Record, slot: int, known: int, rules: Rules
) -> Floats:
    """Make lessons of the leading rows whose labels are known, and give up those that can get none."""
    while queues.size(waiting):
        row = queues.head(waiting)
        wanted = int(waiting[row, TIME]) + rules.ahead
        if rules.ahead:  # a row must not get its own value back
            queues.set_bounds(early, queues.first_after(early, TIME, waiting[row, TIME]), queues.tail(early))
        settled, label = _any(early, wanted, known, rules) if rules.within else _nearest(early, wanted, device, rules)
        if not settled:
            break
        if rules.within and label == 0:
            device.cleared = wanted + rules.within
        if not np.isnan(label):
            tasks = _with_room(tasks)
            task = queues.append(tasks)
            queues.copy_row(waiting, row, tasks, task)
            tasks[task, SLOT], tasks[task, KNOWN] = slot, known  # the device may have had another slot then
            tasks[task, ROW], tasks[task, LABEL] = -1, label
        queues.set_bounds(waiting, row + 1, queues.tail(waiting))
    return tasks


@hot
def _any(early: Floats, wanted: int, known: int, rules: Rules) -> tuple[bool, float]:
    queues.set_bounds(early, queues.first_after(early, TIME, float(wanted)), queues.tail(early))
    if queues.size(early):
        return True, 1.0 * (early[queues.head(early), TIME] <= wanted + rules.within)
    return known > wanted + rules.within + rules.wait, 0.0


@hot
def _nearest(early: Floats, wanted: int, device: Record, rules: Rules) -> tuple[bool, float]:
    head, tail = queues.head(early), queues.tail(early)
    while head + 1 < tail and abs(early[head + 1, TIME] - wanted) <= abs(early[head, TIME] - wanted):
        head += 1
    queues.set_bounds(early, head, tail)
    if head == tail:
        return False, np.nan
    step = min(device.row_pace.gap, device.row_pace.gap_before, device.label_pace.gap, device.label_pace.gap_before)
    distance = abs(early[head, TIME] - wanted)
    if distance == 0 or 2 * distance < step < NEVER:
        return True, early[head, _VALUE]
    passed = early[tail - 1, TIME] > wanted or device.label_pace.last > wanted
    return passed, early[head, _VALUE] if distance <= rules.tolerance else np.nan
