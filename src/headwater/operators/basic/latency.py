from collections.abc import Mapping, Sequence

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema
from headwater.core.state import State
from headwater.core.times import SECOND


class Latency(Operator):
    """Adds how many seconds after its time, or a forecast's issue, each row gets to this step.

    Live, that covers transport, waiting and the steps before it, and relies on the device's clock being right.
    Elsewhere it is the time until the row is [known](time.md#when-a-row-is-known).

    ```yaml
    timed: {type: latency, input: meters}
    ```
    """

    class Settings(StepSettings):
        column: str = "latency"
        """The new column's name."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        self.context = context
        self.outputs = {"out": inputs[settings.input].extended([(settings.column, Column())], "column")}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0].widened(1)
        rows.values[-1] = ((self.context.now() or rows.known) - rows.issued) / SECOND
        return {"out": rows}
