from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from pydantic import Field

from headwater.core.batch import Ints
from headwater.core.context import Context
from headwater.core.kernel import kernel
from headwater.core.operator import StepSettings
from headwater.core.rejects import SPARSE, USED
from headwater.core.schema import Schema
from headwater.core.settings import PositiveLength, Several
from headwater.core.state import Fixed, State
from headwater.core.times import length_of
from headwater.operators.clean.cells import PENDING, Cells, Cleaner, first_open, settle

_ROWS, _MISSING = range(2)


class DropSparse(Cleaner):
    """Drops a device's values in a column while too many of them have been missing so far. `NAME.changes` lists each.

    A stream's columns are fixed, so live the column stays, and is empty. A run on files leaves out those
    that end up empty.

    ```yaml
    dense: {type: drop_sparse, input: meters, max_missing: 0.5}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """By default, all."""
        max_missing: float = Field(0.5, ge=0, le=1)
        """The share of a device's rows that may lack the value."""
        after: int = Field(50, ge=1, le=100_000)
        """A device's first rows wait until there are this many to judge by."""
        wait: PositiveLength = "7d"
        """They wait no longer than this, and are then kept."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema, self.settings = inputs[settings.input], settings
        places = {name: schema.index(name, "columns") for name in settings.columns or schema.visible}
        self.set_up(schema, places, length_of(settings.wait), context, {"counts": Fixed(np.int64, (len(places), 2))})
        columns = {name: replace(column, optional=name in places) for name, column in schema.columns.items()}
        self.outputs["out"] = replace(self.outputs["out"], columns=columns)

    def judge(self, state: State, cells: Cells) -> None:
        _judge(cells, state["counts"], self.settings.max_missing, self.settings.after)


@kernel
def _judge(cells: Cells, counts: Ints, most: float, first: int) -> None:
    for column in range(len(cells.before)):
        for row in range(len(cells.fresh)):
            if not cells.fresh[row]:
                continue
            count, missing = counts[cells.rows.slot[row], column], np.isnan(cells.before[column, row])
            count[_ROWS], count[_MISSING] = count[_ROWS] + 1, count[_MISSING] + missing
            sparse = count[_MISSING] > most * count[_ROWS]
            for earlier in range(first_open(cells, column, row) if count[_ROWS] == first else row, row):
                value = np.nan if sparse else cells.before[column, earlier]
                settle(cells, column, earlier, row, value, SPARSE if sparse else USED)
            if not missing and count[_ROWS] < first:
                cells.verdict[column, row] = PENDING
            elif not missing and sparse:
                cells.after[column, row], cells.verdict[column, row] = np.nan, SPARSE
