from collections.abc import Mapping, Sequence

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema
from headwater.core.state import State
from headwater.operators.basic.expressions import Expression


class Filter(Operator):
    """Keeps the rows for which a condition holds. A condition on a missing value does not hold.

    ```yaml
    busy: {type: filter, input: meters, where: "load > 5 and key != 'meter-2'"}
    ```
    """

    class Settings(StepSettings):
        where: str
        """The condition, as an [expression](flows.md#expressions)."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        self.condition = Expression(settings.where, schema, context, "where")
        if self.condition.type != "boolean":
            raise SettingError("where", f'"{settings.where}" is not a condition. Compare it with something')
        self.outputs = {"out": schema}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        return {"out": rows.where(self.condition(rows) == 1)}
