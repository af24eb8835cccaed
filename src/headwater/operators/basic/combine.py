from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from headwater.core import held, queues
from headwater.core.batch import Batch, Floats, Ints, Records, new_batch
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.queues import Arrays
from headwater.core.rejects import LATE, USED, rejected_rows, rejected_schema
from headwater.core.schema import Column, Schema
from headwater.core.settings import Length, PositiveLength, Several
from headwater.core.state import TIMER, Entry, Fixed, Ragged, State
from headwater.core.times import ALWAYS, HOUR, NEVER, length_of

SUM, MEAN, MIN, MAX = range(4)
_METHODS = {"sum": SUM, "mean": MEAN, "min": MIN, "max": MAX}

_MEMBER = np.dtype([("newest", "i8")])
_GROUP = np.dtype([("done", "i8"), ("clock", "i8"), ("expected", "i8")])


class _Members(NamedTuple):
    """Who belongs to which group. The members of the group in slot g are `slots[starts[g]:starts[g + 1]]`."""

    group: Ints
    weight: Floats
    named: bool
    """Whether the flow names the members, so that one is missed even before its first reading."""
    starts: Ints
    slots: Ints


class _Rules(NamedTuple):
    method: int
    wait: int
    max_age: int
    columns: Ints


class Combine(Operator):
    """Sums or compares devices: all together, or by group.

    A missing device is never counted as zero. A sum is missing unless every member has a value; a mean, minimum or
    maximum is that of the devices present. The columns `devices` and `missing` say how many were and were not.

    The members are the devices that `weights` or the table of devices name. Without either, a device is a member
    from its first row until it has been silent for `max_age`.

    ```yaml
    site: {type: combine, input: meters, how: sum, weights: {meter-0: 1, meter-1: -1}}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """The columns to combine. By default, all numbers."""
        how: Literal["sum", "mean", "min", "max"] = "sum"
        """How to combine them."""
        weights: dict[str, float] | None = None
        """The devices to include, each with a factor. A negative one subtracts."""
        by: str | None = None
        """A column of the table of devices, such as `group`. Each of its values becomes a key of the output."""
        key: str = "total"
        """The output's key, without `by`."""
        per: Literal["interval", "message"] = "interval"
        """`interval` combines rows of the same time, so resample first unless the devices share their stamps.
        `message` answers every row, with each device's latest value."""
        wait: Length | None = None
        """How long an interval waits for a slow device after its first row. By default one step, and at least 1h."""
        max_age: PositiveLength = "14d"
        """For how long after its last row a device is missed and, per message, its value is used."""

    crosses_keys = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        places = schema.numbers(settings.columns, "columns")
        self.keys, self.per_message, self.weights = context.keys, settings.per == "message", settings.weights or {}
        if settings.weights is not None and settings.how != "sum":
            raise SettingError("weights", f"weights apply to a sum, not to a {settings.how}")
        groups = context.attribute(settings.by, "by") if settings.by else None
        if settings.weights is not None:
            groups = groups or dict.fromkeys(settings.weights, settings.key)
            groups = {key: group for key, group in groups.items() if key in settings.weights}
        self.named = groups is not None
        if groups is not None:
            for key in groups:
                context.keys.pin(key)
            self.group_of = context.slots_named_by(groups)
        else:
            only = context.keys.pin(settings.key)
            self.group_of = context.keys.derive(lambda _: only)
        self.members: tuple[int, _Members] | None = None

        wait = max(schema.step, HOUR) if settings.wait is None else length_of(settings.wait)
        self.patience = 0 if self.per_message else wait
        columns = np.array(list(places.values()))
        self.rules = _Rules(_METHODS[settings.how], wait, length_of(settings.max_age), columns)
        combined = {name: Column(schema.columns[name].kind) for name in places}
        out = replace(schema, columns=combined, keyed=True, delay=schema.delay + self.patience)
        out = out.extended([("devices", Column(type="integer")), ("missing", Column(type="integer"))], "columns")
        self.outputs = {"out": out, "rejected": rejected_schema(schema)}
        layout: dict[str, Entry] = {
            "member": Fixed(_MEMBER, start={"newest": ALWAYS}),
            "group": Fixed(_GROUP, start={"done": ALWAYS, "clock": ALWAYS}),
        }
        if self.per_message:
            self.layout = layout | {"latest": Fixed(float, (2, len(columns)), start=np.nan)}
        else:
            self.layout = layout | {"due": TIMER, "intervals": Ragged()}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        members = self._members()
        rows = inputs[0].where(members.group[inputs[0].slot] >= 0)
        width = self.outputs["out"].width
        if self.per_message:
            out = new_batch(rows.size, width)
            _per_message(state["member"], state["group"], state["latest"], members, self.rules, rows, out)
            return {"out": out}
        groups = np.flatnonzero(np.diff(members.starts))
        verdicts, ready = np.empty(rows.size, np.int64), np.zeros(len(members.group), np.int64)
        until = int(turn.until.max(initial=ALWAYS))
        memory = state["member"], state["group"], state["intervals"], state["due"]
        _per_interval(*memory, members, self.rules, rows, groups, until, turn.closing, verdicts, ready)
        out = held.release(state["intervals"], groups, ready[groups], width)
        return {"out": out, "rejected": rejected_rows(rows, verdicts)}

    def _members(self) -> _Members:
        if self.members is None or self.members[0] != self.keys.version:
            group, slots = self.group_of.values, self.keys.in_use()
            slots = slots[group[slots] >= 0]
            slots = slots[np.lexsort((self.keys.ranks()[slots], group[slots]))]
            weight = np.ones(len(group))
            weight[self.keys.slots_of(self.weights)] = list(self.weights.values())
            starts = np.searchsorted(group[slots], np.arange(len(group) + 1))
            self.members = (self.keys.version, _Members(group, weight, self.named, starts, slots))
        return self.members[1]


@hot
def _is_expected(member: Records, members: _Members, rules: _Rules, slot: int, time: int) -> bool:
    return members.named or member[slot].newest >= time - rules.max_age


@hot
def _add(method: int, combined: float, count: float, value: float) -> float:
    if count == 0:
        return value
    return min(combined, value) if method == MIN else max(combined, value) if method == MAX else combined + value


@hot
def _result(method: int, combined: float, count: float, expected: int) -> float:
    if count == 0 or (method == SUM and count < expected):
        return np.nan
    return combined / count if method == MEAN else combined


@kernel
def _per_message(
    member: Records, group: Records, latest: Floats, members: _Members, rules: _Rules, rows: Batch, out: Batch
) -> None:
    value_of, time_of = 0, 1
    width = len(rules.columns)
    for row in range(len(rows.slot)):
        sender, own = rows.slot[row], members.group[rows.slot[row]]
        member[sender].newest = rows.time[row]
        time = group[own].done = max(group[own].done, rows.time[row])
        group[own].clock = max(group[own].clock, rows.known[row])
        out.slot[row], out.time[row], out.known[row], out.issued[row] = own, time, group[own].clock, time
        fewest, expected = len(members.slots), 0
        for c in range(width):
            if not np.isnan(rows.values[rules.columns[c], row]):
                latest[sender, value_of, c] = rows.values[rules.columns[c], row] * members.weight[sender]
                latest[sender, time_of, c] = rows.time[row]
            # Summing afresh costs more than a running total, but no spike or rounding error stays behind.
            combined, count, expected = 0.0, 0, 0
            for i in range(members.starts[own], members.starts[own + 1]):
                slot = members.slots[i]
                expected += _is_expected(member, members, rules, slot, time)
                if latest[slot, time_of, c] >= time - rules.max_age:
                    combined = _add(rules.method, combined, count, latest[slot, value_of, c])
                    count += 1
            out.values[c, row] = _result(rules.method, combined, count, expected)
            fewest = min(fewest, count)
        out.values[width, row], out.values[width + 1, row] = fewest, expected - fewest


# A waiting interval is a held row whose KNOWN is its deadline. After its values come the number of rows (in the place
# of `devices`), the place of `missing`, and the number of values in each column.


@kernel
def _per_interval(
    member: Records,
    group: Records,
    intervals: Arrays,
    due: Ints,
    members: _Members,
    rules: _Rules,
    rows: Batch,
    groups: Ints,
    until: int,
    closing: bool,
    verdicts: Ints,
    ready: Ints,
) -> None:
    start = 0
    while start < len(rows.slot):
        known, end = rows.known[start], start
        while end < len(rows.slot) and rows.known[end] == known:
            own = members.group[rows.slot[end]]
            if due[own] < known:
                _send(member, group, intervals[own], due, members, rules, own, known - 1, False, ready)
            verdicts[end] = LATE if rows.time[end] <= group[own].done else USED
            if verdicts[end] == USED:
                queue = intervals[own] = queues.with_room(intervals[own], 1, held.VALUES + 2 * len(rules.columns) + 2)
                _enter(queue, members, rules, rows, end)
                due[own] = min(due[own], known + rules.wait)
            member[rows.slot[end]].newest = rows.time[end]
            group[own].clock = max(group[own].clock, known)
            end += 1
        previous = -1
        for row in range(start, end):
            own = members.group[rows.slot[row]]
            if own != previous:
                _send(member, group, intervals[own], due, members, rules, own, min(known, until), False, ready)
            previous = own
        start = end
    for own in groups:
        if due[own] <= until or closing:
            _send(member, group, intervals[own], due, members, rules, own, until, closing, ready)


@hot
def _enter(queue: Floats, members: _Members, rules: _Rules, rows: Batch, row: int) -> None:
    width = len(rules.columns)
    place = queues.first_after(queue, held.TIME, rows.time[row]) - 1
    if place < queues.head(queue) or queue[place, held.TIME] != rows.time[row]:
        place += 1
        queues.insert(queue, place)
        for field in range(queue.shape[1]):
            queue[place, field] = 0.0
        queue[place, held.TIME] = queue[place, held.ISSUED] = rows.time[row]
        queue[place, held.KNOWN] = rows.known[row] + rules.wait
        if place + 1 < queues.tail(queue):
            queue[place, held.KNOWN] = min(queue[place, held.KNOWN], queue[place + 1, held.KNOWN])
    queue[place, held.VALUES + width] += 1
    for c in range(width):
        value, cell, counter = rows.values[rules.columns[c], row], held.VALUES + c, held.VALUES + width + 2 + c
        if not np.isnan(value):
            weighted = value * members.weight[rows.slot[row]]
            queue[place, cell] = _add(rules.method, queue[place, cell], queue[place, counter], weighted)
            queue[place, counter] += 1


@hot
def _send(
    member: Records,
    group: Records,
    queue: Floats,
    due: Ints,
    members: _Members,
    rules: _Rules,
    own: int,
    until: int,
    closing: bool,
    ready: Ints,
) -> None:
    """Finish a group's oldest intervals, as long as they are complete or past their deadline."""
    width = len(rules.columns)
    due[own] = NEVER
    for place in range(queues.head(queue) + ready[own], queues.tail(queue)):
        time, deadline = int(queue[place, held.TIME]), int(queue[place, held.KNOWN])
        arrived, overdue = queue[place, held.VALUES + width], deadline <= until or closing
        due[own] = deadline
        # Until one interval has waited in full, nobody knows how many devices there are.
        unsure = group[own].done == ALWAYS and not members.named
        if not overdue and (unsure or arrived < group[own].expected):
            return
        expected = 0
        for i in range(members.starts[own], members.starts[own + 1]):
            expected += _is_expected(member, members, rules, members.slots[i], time)
        group[own].expected = expected
        if not overdue and arrived < expected:
            return
        fewest = arrived
        for c in range(width):
            count = queue[place, held.VALUES + width + 2 + c]
            queue[place, held.VALUES + c] = _result(rules.method, queue[place, held.VALUES + c], count, expected)
            fewest = min(fewest, count)
        queue[place, held.VALUES + width], queue[place, held.VALUES + width + 1] = fewest, expected - fewest
        group[own].clock = max(group[own].clock, min(deadline, until) if overdue else ALWAYS)
        queue[place, held.KNOWN], group[own].done, due[own] = group[own].clock, time, NEVER
        ready[own] += 1
