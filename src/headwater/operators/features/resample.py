from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from headwater.core import held
from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.rejects import rejected_rows, rejected_schema, with_flags
from headwater.core.schema import Column, Kind, Schema, filled_mark
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import TIMER, Fixed, Ragged, State
from headwater.core.times import ALWAYS, DAY, SILENCE, length_of, parse_period
from headwater.operators.features import buckets
from headwater.operators.features.counters import COUNTER
from headwater.operators.features.limits import MOST_ROWS

Method = Literal["last", "first", "mean", "sum", "min", "max", "linear", "integral", "increase"]

_BY_KIND: dict[Kind, Method] = {"gauge": "mean", "state": "mean", "amount": "sum", "counter": "increase"}


class Resample(Operator):
    """Gives each device one row per bucket (start, end], stamped with its end. A bucket without data is missing.

    | Method | Meaning | Default for |
    |---|---|---|
    | `mean` | The mean of the readings; of a `state`, weighted by how long each held | `gauge`, `state` |
    | `sum` | The sum of the readings | `amount` |
    | `increase` | What a counter used, spread evenly between its readings. The result is an `amount` | `counter` |
    | `last`, `first`, `min`, `max` | Of the readings; of a `state`, with the value that it held before | text |
    | `linear` | The value at the bucket's end, on the line between its neighbours | |
    | `integral` | Value times hours, so kW gives kWh: in steps for a `state`, else along lines | |

    A counter's reading that falls or leaps and then comes back is a glitch, and is listed among the rejected. One that
    falls, or leaps 2,000-fold, and counts on from there is a reset.
    An `amount` is not split: in shorter buckets it falls into the last.

    A bucket goes out when its end is known to have passed. Empty and interpolated buckets wait for the next reading.

    ```yaml
    daily: {type: resample, input: meters, every: 1d, how: {load: [mean, max, integral]}}
    ```
    """

    class Settings(StepSettings):
        every: PositiveLength
        """The length of a bucket. `24h` is aligned to UTC, `1d` to local midnight, and `1w` to Monday."""
        how: Method | dict[str, Several[Method]] | None = None
        """One method for all numbers, or methods by column. Several give columns named `{column}_{method}`."""
        columns: Several[str] | None = None
        """By default, all."""
        max_gap: PositiveLength | None = None
        """A longer gap between readings gets no buckets and no interpolation. By default 14 days, or
        100 buckets if that is longer; for a state or a counter, 400 days. It is at most two million buckets."""

    summarises = True

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        columns, specs = [], []
        for name, source, method in _methods(settings, schema):
            column = schema.columns[source]
            holds = column.kind == "state" and method not in ("sum", "linear", "increase")
            specs.append((schema.index(source, "columns"), buckets.METHODS.index(method), schema.filled(source), holds))
            kind = "amount" if method in ("sum", "integral", "increase") else column.kind
            columns.append((name, Column(kind, column.type if method in ("last", "first", "min", "max") else "number")))
        self.specs = np.array(specs, buckets.SPEC)
        waits = (self.specs["method"] >= buckets.LINEAR) & ~self.specs["holds"]
        marked = waits.any() or (self.specs["mark"] >= 0).any()
        marks = [(filled_mark(name), Column(hidden=True)) for name, _ in columns] if marked else []

        every = parse_period(settings.every)
        longest_line = max_gap = max(400 * DAY if schema.on_change else SILENCE, 100 * every.length)
        if settings.max_gap:
            longest_line = max_gap = length_of(settings.max_gap)
        elif self.specs["holds"].any() or (self.specs["method"] == buckets.INCREASE).any():
            max_gap = max(max_gap, 400 * DAY)
        max_gap = min(max_gap, 2 * MOST_ROWS * every.length)
        timed = schema.punctual and not waits.any() and not schema.repeats
        self.rules = buckets.Rules(
            every,
            every.length,
            max_gap,
            min(longest_line, max_gap),
            schema.repeats,
            schema.delay,
            timed,
            schema.on_change,
        )
        self.zones, self.zone_of = context.zones
        self.fan_out = max(1.0, schema.step / every.length)
        out = replace(
            schema, columns={}, repeats=False, step=every.length, punctual=timed and not self.specs["holds"].any()
        )
        self.outputs = {"out": out.extended(columns + marks, "how"), "rejected": rejected_schema(schema)}
        self.layout = {
            "due": TIMER,
            "device": Fixed(buckets.DEVICE, start={"newest": ALWAYS, "opened": ALWAYS, "sent": ALWAYS}),
            "last": Fixed(buckets.LAST_READING, (len(specs),)),
            "counters": Fixed(COUNTER, (len(specs) * bool((self.specs["method"] == buckets.INCREASE).any()),)),
            "buckets": Ragged(),
        }

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        memory = buckets.Memory(state["due"], state["device"], state["last"], state["counters"])
        verdicts, ready = np.zeros(rows.size, np.int64), np.zeros(len(turn.slots), np.int64)
        places = self.zones, self.zone_of.values
        flags = buckets.fill(memory, state["buckets"], rows, turn, self.specs, self.rules, *places, verdicts, ready)
        out = held.release(state["buckets"], turn.slots, ready, self.outputs["out"].width)
        if verdicts.any() or len(flags):
            return {"out": out, "rejected": with_flags(rejected_rows(rows, verdicts), flags)}
        return {"out": out}


def _methods(settings: Resample.Settings, schema: Schema) -> list[tuple[str, str, Method]]:
    """Each output's name, source column and method."""
    by_column = settings.how if isinstance(settings.how, dict) else {}
    for name in by_column:
        schema.index(name, "how")
    outputs = []
    for name in settings.columns or schema.visible:
        schema.index(name, "columns")
        if (type_ := schema.columns[name].type) in ("text", "time"):
            methods = by_column.get(name, ["last"])
            if not {"last", "first"}.issuperset(methods):
                raise SettingError("how", f'column "{name}" holds {type_}, which has only a first and a last')
        else:
            usual = settings.how if isinstance(settings.how, str) else _BY_KIND[schema.columns[name].kind]
            methods = by_column.get(name, [usual])
        outputs += [(f"{name}_{method}" if len(methods) > 1 else name, name, method) for method in methods]
    if not outputs:
        raise SettingError("columns", "there is no column to resample")
    return outputs
