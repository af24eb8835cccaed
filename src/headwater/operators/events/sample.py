from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Record, Records
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.kernel import hot, inline, kernel, part
from headwater.core.operator import Operator, Turn
from headwater.core.schema import Column, Schema
from headwater.core.state import Fixed, State
from headwater.models.sampling import reservoir, seeds, strata
from headwater.operators.events.windows import Windows, WindowSettings

MOST_CELLS = 10_000_000
"""Of one device's reservoirs."""

_ADDED = {"window_end": Column("state", "time"), "stands_for": Column()}
_MORE, _NONE = len(_ADDED), -1
_SLOT, _KNOWN, _TIME, _ORDER, _VALUES = range(5)  # of a kept row. After its values come those of `_ADDED`


class _Rules(NamedTuple):
    size: int
    replace: bool
    weight: int
    by: int
    margin: float


class _Memory(NamedTuple):
    """Each is indexed [slot, stratum]."""

    reservoirs: Records
    entries: Records
    labels: Floats
    kept: Floats


class Sample(Operator):
    """Keeps a random sample of each device's rows, and hands it on when a window closes.

    The rows keep their times and their order. `window_end` says which window they are from. Without `weight`,
    `stands_for` is the number of rows that each represents, by which to multiply for an estimate of a sum. Without
    `rows` and `every`, a device has one window, which closes at the end of the data.

    With `by`, a stratum of n rows gets n / (1 + n `margin`²) of them. If those are more than `size` in all, each gets a
    share in proportion. Until its window closes, a stratum holds up to `size` or 1 / `margin`² rows, whichever is less.

    ```yaml
    few: {type: sample, input: meters, size: 6, every: 1d, weight: load}
    ```
    """

    class Settings(WindowSettings):
        size: int = Field(100, ge=1)
        """The most rows in a window's sample."""
        weight: str | None = None
        """A column to which a row's chance is in proportion. A row needs a value above 0 to be drawn."""
        replace: bool = False
        """Whether a row can be drawn several times."""
        by: str | None = None
        """A column whose values divide the rows into strata, each with a sample of its own."""
        margin: float = Field(0.05, ge=0, lt=1)
        """For `by`: the margin of error that is enough for a stratum. With 0, shares follow the strata's counts."""
        strata: int = Field(10, ge=2, le=1000)
        """For `by`: the most strata in a window. Values that come later share the last."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        self.windows = Windows(settings, schema, context)
        if not settings.by and (idle := settings.model_fields_set & {"margin", "strata"}):
            raise SettingError(min(idle), f"`{min(idle)}` needs `by`, the column that names each row's stratum")
        weight = schema.numbers([settings.weight], "weight")[settings.weight] if settings.weight else _NONE
        by = schema.index(settings.by, "by") if settings.by else _NONE
        count = settings.strata if settings.by else 1
        room = strata.largest_share(settings.size, settings.margin) if settings.by else settings.size
        if max(count * room, settings.size) * (_VALUES + schema.width) > MOST_CELLS:
            raise SettingError("size", f"each device would hold over {MOST_CELLS:,} values. Take smaller samples")
        self.rules = _Rules(settings.size, settings.replace, weight, by, float(settings.margin))
        added = {name: column for name, column in _ADDED.items() if name != "stands_for" or not settings.weight}
        out = replace(schema, step=0, punctual=False, repeats=schema.repeats or settings.replace)
        self.outputs = {"out": out.extended(added.items(), "input")}
        if settings.replace:
            self.fan_out = max(1.0, settings.size / self.windows.fewest_rows)
        self.layout = {
            **self.windows.layout,
            "reservoirs": Fixed(reservoir.RESERVOIR, (count,)),
            "entries": Fixed(reservoir.ENTRY, (count, room)),
            "labels": Fixed(np.float64, (count,)),
            "kept": Fixed(np.float64, (count, room, _VALUES + schema.width)),
        }

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        memory = _Memory(*(state[name] for name in _Memory._fields))
        drawn = _sample(memory, rows, self.windows.cut(state, rows, turn), self.rules)
        if not len(drawn):
            return {}
        drawn = drawn[np.lexsort((drawn[:, _ORDER], drawn[:, _SLOT]))]
        slot, known, time = (drawn[:, field].astype(np.int64) for field in (_SLOT, _KNOWN, _TIME))
        values = drawn[:, _VALUES : _VALUES + self.outputs["out"].width]
        return {"out": Batch(slot, time, known, time, np.ascontiguousarray(values.T))}


@kernel
def _sample(memory: _Memory, rows: Batch, stretches: Records, rules: _Rules) -> Floats:
    drawn = queues.zeros(1, 2)
    for stretch in stretches:
        if stretch.opens:
            for stratum in range(memory.reservoirs.shape[1]):
                reservoir.start(memory.reservoirs[stretch.slot, stratum], seeds.branch(stretch.seed, stratum))
        _offer(memory, rows, stretch, rules)
        if stretch.closes:
            drawn = _hand_on(memory, stretch, rules, drawn)
    return drawn[queues.head(drawn) : queues.tail(drawn)]


@hot
def _offer(memory: _Memory, rows: Batch, stretch: Record, rules: _Rules) -> None:
    slot = stretch.slot
    reservoirs, labels = memory.reservoirs[slot], memory.labels[slot]
    for row in range(stretch.start, stretch.stop):
        stratum = 0 if rules.by == _NONE else _stratum(reservoirs, labels, rows.values[rules.by, row])
        weight = 1.0 if rules.weight == _NONE else rows.values[rules.weight, row]
        place = reservoir.offer(reservoirs[stratum], memory.entries[slot, stratum], weight)
        if place != reservoir.PASSED_OVER:
            kept = memory.kept[slot, stratum, place]
            kept[_TIME], kept[_ORDER] = rows.time[row], stretch.before + row - stretch.start
            for column in range(len(rows.values)):
                kept[_VALUES + column] = rows.values[column, row]


@inline
def _stratum(reservoirs: Records, labels: Floats, label: float) -> int:
    for stratum in range(len(labels) - 1):
        if not reservoirs[stratum].seen:
            labels[stratum] = label
        if labels[stratum] == label or (np.isnan(label) and np.isnan(labels[stratum])):
            return stratum
    return len(labels) - 1


@part
def _hand_on(memory: _Memory, stretch: Record, rules: _Rules, drawn: Floats) -> Floats:
    slot, width = stretch.slot, memory.kept.shape[3]
    reservoirs, counts = memory.reservoirs[slot], np.empty(memory.reservoirs.shape[1], np.int64)
    for stratum in range(len(counts)):
        counts[stratum] = reservoirs[stratum].seen
    shares = strata.allocate(counts, rules.size, rules.margin)
    for stratum in range(len(counts)):
        share = rules.size if rules.by == _NONE else shares[stratum]
        places = reservoir.drawn(reservoirs[stratum], memory.entries[slot, stratum], share, rules.replace)
        drawn = queues.with_room(drawn, len(places), width + _MORE)
        for place in places:
            row = queues.append(drawn)
            queues.copy_row(memory.kept[slot, stratum], place, drawn, row)
            drawn[row, _SLOT], drawn[row, _KNOWN] = slot, stretch.known
            drawn[row, width], drawn[row, width + 1] = stretch.time, counts[stratum] / len(places)
    return drawn
