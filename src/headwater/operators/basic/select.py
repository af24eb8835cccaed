from collections.abc import Mapping, Sequence
from dataclasses import replace

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Schema, filled_mark
from headwater.core.settings import Several
from headwater.core.state import State


class Select(Operator):
    """Keeps, drops and renames columns. The key and the times always stay.

    ```yaml
    slim: {type: select, input: meters, columns: [load], rename: {load: kw}}
    ```
    """

    class Settings(StepSettings):
        columns: Several[str] | None = None
        """The columns to keep, in this order. By default, all."""
        drop: Several[str] = []
        """Columns to leave out."""
        rename: dict[str, str] = {}
        """Old names and their new ones."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        for setting in ("drop", "rename"):
            for name in getattr(settings, setting):
                schema.index(name, setting)
        wanted = schema.visible if settings.columns is None else settings.columns
        names = {name: settings.rename.get(name, name) for name in wanted if name not in settings.drop}
        names = {old: new for old, new in names.items() if old not in ("key", "time", "issued")}
        marks = {filled_mark(old): filled_mark(new) for old, new in names.items()}
        names |= {old: new for old, new in marks.items() if old in schema.columns}
        self.places = [schema.index(name, "columns") for name in names]
        columns = [(new, schema.columns[old]) for old, new in names.items()]
        self.outputs = {"out": replace(schema, columns={}).extended(columns, "rename")}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        return {"out": rows.with_values(rows.values.take(self.places, axis=0))}
