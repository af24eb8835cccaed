from collections.abc import Mapping, Sequence

import numpy as np

from headwater.core.batch import Batch, Floats, Ints
from headwater.core.context import Context
from headwater.core.kernel import kernel
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.rejects import DUPLICATE, USED, rejected_rows, rejected_schema
from headwater.core.schema import Schema
from headwater.core.settings import Length, Several
from headwater.core.state import Fixed, State
from headwater.core.times import ALWAYS, length_of


class Deduplicate(Operator):
    """Rejects a row that repeats its device's last one, as when a message is sent again under a new stamp.

    Rows with the same key and time need no step: every source keeps one of them. So a file given twice counts once.

    ```yaml
    once: {type: deduplicate, input: meters, within: 5s}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """Those that must be equal. By default, all."""
        within: Length = "0s"
        """How soon after the last row kept. Later on, the same values are a new reading."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema, self.within = inputs[settings.input], length_of(settings.within)
        schema.require_readings()
        self.columns = np.array(
            [schema.index(name, "columns") for name in settings.columns or schema.visible], np.int64
        )
        self.outputs = {"out": schema, "rejected": rejected_schema(schema)}
        self.layout = {"time": Fixed(np.int64, start=ALWAYS), "values": Fixed(np.float64, (len(self.columns),))}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        verdicts = _repeats(state["time"], state["values"], rows, self.columns, self.within)
        return {"out": rows.where(verdicts == USED), "rejected": rejected_rows(rows, verdicts)}


@kernel
def _repeats(times: Ints, values: Floats, rows: Batch, columns: Ints, within: int) -> Ints:
    verdicts = np.empty(len(rows.slot), np.int64)
    for row in range(len(rows.slot)):
        slot = rows.slot[row]
        same = rows.time[row] - times[slot] <= within
        for i in range(len(columns)):
            old, values[slot, i] = values[slot, i], rows.values[columns[i], row]
            same &= old == values[slot, i] or (np.isnan(old) and np.isnan(values[slot, i]))
        verdicts[row], times[slot] = (DUPLICATE, times[slot]) if same else (USED, rows.time[row])
    return verdicts
