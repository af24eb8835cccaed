from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from pydantic import Field

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Kind, Schema, ValueType, filled_mark
from headwater.core.state import State
from headwater.operators.basic.expressions import Expression


class Derive(Operator):
    """Computes columns from a row's other columns. Each may use those before it, and may replace an existing one.

    ```yaml
    watts: {type: derive, input: meters, columns: {watts: load * 1000, high: watts > 8000}}
    ```
    """

    class Settings(StepSettings):
        columns: dict[str, str] = Field(min_length=1)
        """Names and their [expressions](flows.md#expressions)."""
        kinds: dict[str, Kind] = {}
        """The kinds of the new columns. A replaced column keeps its kind; a new number is a gauge."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        schema = inputs[settings.input]
        for name in settings.kinds.keys() - settings.columns.keys():
            raise SettingError("kinds", f'it derives no column "{name}". {suggest(name, settings.columns)}')
        self.formulas = []
        for name, text in settings.columns.items():
            formula = Expression(text, schema, context, f"columns.{name}")
            if formula.type in ("key", "time"):
                raise SettingError(f"columns.{name}", f"a {formula.type} can be compared, but not copied")
            if name not in schema.columns:
                schema = schema.extended([(name, Column("gauge" if formula.type == "number" else "state"))], "columns")
            column = Column(settings.kinds.get(name, schema.columns[name].kind), cast(ValueType, formula.type))
            schema = replace(schema, columns={**schema.columns, name: column})
            marks = [schema.filled(used) for used in formula.columns if schema.filled(used) >= 0]
            if marks and schema.filled(name) < 0:
                schema = schema.extended([(filled_mark(name), Column(hidden=True))], "columns")
            self.formulas.append((schema.index(name, "columns"), formula, schema.filled(name), marks))
        self.added = schema.width - inputs[settings.input].width
        self.outputs = {"out": schema}

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        rows = inputs[0].widened(self.added)
        for place, formula, mark, marks_used in self.formulas:
            rows.values[place] = formula(rows)
            if mark >= 0:
                rows.values[mark] = (rows.values[marks_used] > 0).any(axis=0)
        return {"out": rows}
