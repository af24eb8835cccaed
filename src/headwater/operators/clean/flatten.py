import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from headwater.core.batch import Batch, Ints
from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.kernel import kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.rejects import LATE, USED, rejected_rows, rejected_schema
from headwater.core.schema import Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Fixed, State
from headwater.core.times import ALWAYS, length_of

_ITEM = re.compile(r"(.+?)\.(\d+)(\..+)?")


class Flatten(Operator):
    """Makes a row of each item of an array, for devices that send several samples at once. The last has the row's time.

    An array comes as the columns `samples.0`, `samples.1` and so on, which become `samples`; `samples.0.x` becomes
    `samples.x`. Other columns stay with the last item. For items with stamps of their own, set the source's
    `rows` instead.

    ```yaml
    pairs: {type: derive, input: meters, columns: {samples.0: load / 2, samples.1: load}}
    each: {type: flatten, input: pairs, columns: samples, every: 30m}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """The arrays. By default, all."""
        every: PositiveLength
        """The time from one item to the next."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        schema.require_readings()
        items = {found[0]: found for found in map(_ITEM.fullmatch, schema.visible) if found}
        places = {(found[1], int(found[2])) for found in items.values()}
        gapped = {array for array, place in places if place and (array, place - 1) not in places}  # such as PM2.5
        arrays = {array for array, _ in places} - gapped
        for name in set(settings.columns or ()) - arrays if arrays else ["columns"]:
            raise SettingError("columns", f'there is no array, such as "{name}.0". {suggest(name, arrays)}')
        items = {name: found for name, found in items.items() if found[1] in (settings.columns or arrays)}
        self.length, self.every = 1 + max(int(found[2]) for found in items.values()), length_of(settings.every)
        columns = {found[1] + (found[3] or ""): schema.columns[name] for name, found in items.items()}
        self.places = np.full((len(columns), self.length), schema.width)
        """By output column and item, its place in the input. The one beyond stands for a missing value."""
        for name, found in items.items():
            self.places[list(columns).index(found[1] + (found[3] or "")), int(found[2])] = schema.index(name, "columns")
        others = [(name, column) for name, column in schema.columns.items() if name not in items]
        self.others = [schema.index(name, "columns") for name, _ in others]
        out = replace(schema, columns=columns, step=self.every, punctual=False).extended(others, "columns")
        self.outputs, self.fan_out = {"out": out, "rejected": rejected_schema(schema)}, self.length
        self.layout = {"time": Fixed(np.int64, start=ALWAYS)}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        items = np.vstack([rows.values, np.full(rows.size, np.nan)])[self.places]
        present = ~np.isnan(items).all(axis=0)
        counts = np.where(present.any(axis=0), self.length - present[::-1].argmax(axis=0), 1)
        verdicts = _overlaps(state["time"], rows, rows.time - (counts - 1) * self.every)
        row, item = ((np.arange(self.length) < counts[:, None]) & (verdicts == USED)[:, None]).nonzero()
        to_go = counts[row] - 1 - item
        values = np.vstack([items[:, item, row], np.where(to_go, np.nan, rows.values[self.others][:, row])])
        time = rows.time[row] - to_go * self.every
        out = Batch(rows.slot[row], time, rows.known[row], time, np.ascontiguousarray(values))
        return {"out": out, "rejected": rejected_rows(rows, verdicts)}


@kernel
def _overlaps(passed: Ints, rows: Batch, firsts: Ints) -> Ints:
    """A row whose items would reach back to those before it is late."""
    verdicts = np.empty(len(firsts), np.int64)
    for row in range(len(firsts)):
        late = firsts[row] <= passed[rows.slot[row]]
        verdicts[row], passed[rows.slot[row]] = (LATE, passed[rows.slot[row]]) if late else (USED, rows.time[row])
    return verdicts
