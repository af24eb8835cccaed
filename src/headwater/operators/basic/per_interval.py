"""`combine` over rows of the same time.

A waiting interval is a held row whose KNOWN is its deadline. After its values come the places of `devices` and
`missing`, and then the number of values in each column.
"""

from typing import NamedTuple

import numpy as np

from headwater.core import held, queues
from headwater.core.batch import Batch, Floats, Ints, Records, has_value
from headwater.core.kernel import hot, kernel
from headwater.core.queues import Arrays
from headwater.core.rejects import LATE, USED
from headwater.core.times import ALWAYS, NEVER
from headwater.operators.basic.groups import Members, Rules, add, is_expected, result

_DEVICES, _MISSING, _COUNTS = range(3)  # from the end of the values


class Memory(NamedTuple):
    member: Records
    group: Records
    due: Ints
    ready: Ints
    """For this call only: how many of each group's intervals are finished."""


@kernel
def combine(
    memory: Memory,
    intervals: Arrays,
    members: Members,
    rules: Rules,
    rows: Batch,
    until: int,
    closing: bool,
    verdicts: Ints,
) -> None:
    start = 0
    while start < len(rows.slot):
        known, end = rows.known[start], start
        while end < len(rows.slot) and rows.known[end] == known:
            own = members.group[rows.slot[end]]
            if memory.due[own] < known:
                _send(memory, intervals[own], members, rules, own, known - 1, False)
            group, verdicts[end] = memory.group[own], USED
            group.began, group.clock = min(group.began, known), max(group.clock, known)
            if rows.time[end] > group.done:
                queue = intervals[own] = queues.with_room(
                    intervals[own], 1, held.VALUES + 2 * len(rules.columns) + _COUNTS
                )
                _enter(queue, members, rules, rows, end)
                memory.due[own] = min(memory.due[own], known)
            elif has_value(rows, end, rules.columns[: rules.numbers]):
                verdicts[end] = LATE
            memory.member[rows.slot[end]].newest = rows.time[end]
            end += 1
        for row in range(start, end):
            own = members.group[rows.slot[row]]
            if row == start or own != members.group[rows.slot[row - 1]]:
                _send(memory, intervals[own], members, rules, own, min(known, until), False)
        start = end
    for own in range(len(memory.due)):
        if memory.due[own] <= until or (closing and memory.due[own] < NEVER):
            _send(memory, intervals[own], members, rules, own, until, closing)


@hot
def _enter(queue: Floats, members: Members, rules: Rules, rows: Batch, row: int) -> None:
    place, new = queues.row_with(queue, held.TIME, float(rows.time[row]))
    if new:
        queue[place, held.ISSUED], queue[place, held.KNOWN] = rows.time[row], rows.known[row] + rules.wait
        if place + 1 < queues.tail(queue):
            queue[place, held.KNOWN] = min(queue[place, held.KNOWN], queue[place + 1, held.KNOWN])
    values, counts = queue[place, held.VALUES :], queue[place, held.VALUES + len(rules.columns) + _COUNTS :]
    for c in range(len(rules.columns)):
        value = rows.values[rules.columns[c], row]
        if not np.isnan(value):
            values[c] = add(rules.methods[c], values[c], counts[c], value, members.weight[rows.slot[row]])
            counts[c] += 1


@hot
def _send(memory: Memory, queue: Floats, members: Members, rules: Rules, own: int, until: int, closing: bool) -> None:
    """Finish a group's oldest intervals, as long as every member has got past them or their deadline has."""
    group = memory.group[own]
    for place in range(queues.head(queue) + memory.ready[own], queues.tail(queue)):
        time, moment = int(queue[place, held.TIME]), int(queue[place, held.KNOWN])
        if _all_passed(memory, members, rules, own, time):
            moment = min(moment, ALWAYS if members.named else group.began + rules.first_wait)
        if moment > until and not closing:
            memory.due[own] = moment
            return
        _finish(queue[place, held.VALUES :], memory.member, members, rules, own, time)
        group.clock, group.done = max(group.clock, min(moment, until)), time
        queue[place, held.KNOWN] = group.clock
        memory.ready[own] += 1
    memory.due[own] = NEVER


@hot
def _all_passed(memory: Memory, members: Members, rules: Rules, own: int, time: int) -> bool:
    """The search starts at the last slow member, so a whole interval costs one round however its rows come."""
    group, first, count = memory.group[own], members.starts[own], members.starts[own + 1] - members.starts[own]
    for step in range(count):
        slot = members.slots[first + (group.laggard + step) % count]
        if memory.member[slot].newest < time and is_expected(memory.member, members, rules, slot, time):
            group.laggard = (group.laggard + step) % count
            return False
    return True


@hot
def _finish(values: Floats, member: Records, members: Members, rules: Rules, own: int, time: int) -> None:
    extras, expected = values[len(rules.columns) :], 0
    for i in range(members.starts[own], members.starts[own + 1]):
        expected += is_expected(member, members, rules, members.slots[i], time)
    fewest = float(expected)
    for c in range(len(rules.columns)):
        values[c] = result(rules.methods[c], values[c], extras[_COUNTS + c], expected)
        fewest = min(fewest, extras[_COUNTS + c]) if c < rules.numbers else fewest
    extras[_DEVICES], extras[_MISSING] = fewest, expected - fewest
