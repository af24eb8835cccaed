from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from headwater.core import held
from headwater.core.batch import Batch, new_batch
from headwater.core.context import Context
from headwater.core.errors import SettingError, quoted
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.rejects import rejected_rows, rejected_schema
from headwater.core.schema import Column, Schema, filled_mark
from headwater.core.settings import Length, PositiveLength, Several
from headwater.core.state import TIMER, Entry, Fixed, Ragged, State
from headwater.core.times import ALWAYS, DAY, HOUR, NEVER, length_of
from headwater.operators.basic import per_interval, per_message
from headwater.operators.basic.groups import GROUP, MAX, MEMBER, METHODS, Members, Rules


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
        """How long an interval waits for a slow device after its first row. By default one step and at least 1h; but
        `max_age` where rows can take any time, as those that are held or interpolated do."""
        max_age: PositiveLength = "14d"
        """For how long after its last row a device is missed and, per message, its value is used."""

    crosses_keys = True
    summarises = True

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
        self.members: tuple[int, Members] | None = None

        usual_wait, max_age = max(schema.step, HOUR), length_of(settings.max_age)
        wait = length_of(settings.wait) if settings.wait else usual_wait if schema.punctual else max_age
        self.patience = 0 if self.per_message else wait if settings.wait else usual_wait
        marks = {filled_mark(name): schema.filled(name) for name in places if schema.filled(name) >= 0}
        columns = np.array([*places.values(), *marks.values()])
        methods = np.array([METHODS.index(settings.how)] * len(places) + [MAX] * len(marks))
        self.rules = Rules(columns, methods, len(places), wait, min(wait, max(schema.step, DAY)), max_age)

        combined = {name: replace(schema.columns[name], type="number") for name in (*places, *marks)}
        delay = schema.delay + (self.patience if schema.punctual else 0)
        out = replace(schema, columns=combined, keyed=True, delay=delay, repeats=self.per_message)
        out = out.extended([("devices", Column(type="integer")), ("missing", Column(type="integer"))], "columns")
        self.outputs = {"out": out, "rejected": rejected_schema(schema)}
        layout: dict[str, Entry] = {
            "member": Fixed(MEMBER, start={"newest": ALWAYS}),
            "group": Fixed(GROUP, start={"done": ALWAYS, "clock": ALWAYS, "began": NEVER}),
        }
        if self.per_message:
            layout["latest"] = Fixed(per_message.LATEST, (len(columns),), start={"time": ALWAYS})
        else:
            layout |= {"due": TIMER, "intervals": Ragged()}
        self.layout = layout

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        members, width = self._members(), self.outputs["out"].width
        rows = inputs[0].where(members.group[inputs[0].slot] >= 0)
        if self.per_message:
            out = new_batch(rows.size, width)
            per_message.combine(state["member"], state["group"], state["latest"], members, self.rules, rows, out)
            return {"out": out}
        verdicts, ready = np.empty(rows.size, np.int64), np.zeros(len(members.group), np.int64)
        memory, until = per_interval.Memory(state["member"], state["group"], state["due"], ready), int(turn.until[0])
        per_interval.combine(memory, state["intervals"], members, self.rules, rows, until, turn.closing, verdicts)
        groups = ready.nonzero()[0]
        out = held.release(state["intervals"], groups, ready[groups], width)
        return {"out": out, "rejected": rejected_rows(rows, verdicts)}

    def remarks(self, state: State) -> list[str]:
        slots = self._members().slots
        unseen = self.keys.names[slots[state["member"]["newest"][slots] == ALWAYS]] if self.named else []
        return [f"The flow names {quoted(unseen, 5)} to be combined, but there are no rows of that key."] * bool(
            len(unseen)
        )

    def _members(self) -> Members:
        if self.members is None or self.members[0] != self.keys.version:
            group, slots = self.group_of.values, self.keys.in_use()
            slots = slots[group[slots] >= 0]
            slots = slots[np.lexsort((self.keys.ranks()[slots], group[slots]))]
            weight = np.ones(len(group))
            weight[self.keys.slots_of(self.weights)] = list(self.weights.values())
            starts = np.searchsorted(group[slots], np.arange(len(group) + 1))
            self.members = (self.keys.version, Members(group, weight, self.named, starts, slots))
        return self.members[1]
