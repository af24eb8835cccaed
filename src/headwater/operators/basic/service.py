import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from pydantic import Field

from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.operator import Operator, StepSettings, Turn
from headwater.core.schema import Column, Schema, ValueType
from headwater.core.settings import Several
from headwater.core.state import State
from headwater.formats.encoding import as_json, columns_of_batch
from headwater.net.service import Service, ServiceSettings

_MOST_COMPLAINTS = 20


class _Reply(msgspec.Struct):
    rows: list[dict[str, Any] | None]


class ServiceStep(Operator):
    """Adds the columns that a program behind HTTP works out. See [extending](extending.md#behind-http).

    The request is a POST of `{"options": {...}, "rows": [{"key": ..., "time": ..., ...}]}` with up to 1,000 rows, each
    device's in order. The reply is `{"rows": [...]}`, with an object or null for each. While the service fails, its
    columns are missing, and it is tried again after 30 seconds.

    ```yaml
    rated: {type: service, input: meters, url: $RATER_URL, columns: [rating]}
    ```
    """

    undivided = True  # its replies go into one input log

    class Settings(ServiceSettings, StepSettings):
        columns: Several[str] | dict[str, ValueType] = Field(min_length=1)
        """Those that it returns: names of numbers, or names with their types."""
        options: dict[str, Any] = {}
        """Sent with each request."""

    def __init__(self, settings: Settings, inputs: Mapping[str, Schema], context: Context) -> None:
        self.schema, self.context, self._options = inputs[settings.input], context, settings.options
        given = settings.columns
        self.types: dict[str, ValueType] = given if isinstance(given, dict) else dict.fromkeys(given, "number")
        added = [(name, Column("state" if type_ == "text" else "gauge", type_)) for name, type_ in self.types.items()]
        self.outputs = {"out": self.schema.extended(added, "columns")}
        self.service, self._complaints = Service(settings, context, self._complain), set[str]()

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        (rows,) = inputs
        out = rows.widened(len(self.types))
        out.values[self.schema.width :] = np.nan
        for places in self.service.requests(rows.slot):
            asked = rows.take(places)
            objects = as_json(columns_of_batch(asked, self.schema, self.context.texts, self.context.keys.names))
            body = msgspec.json.encode({"options": self._options, "rows": list(map(msgspec.Raw, objects))})
            if reply := self.service.ask(body, asked.slot, asked.time):
                try:
                    out.values[self.schema.width :, places] = self._cells(reply, asked.size)
                except (ValueError, TypeError, OverflowError) as error:
                    self.service.blame(f"its reply cannot be used: {str(error)[:200]}")
        return {"out": out}

    def _cells(self, reply: bytes, count: int) -> list[list[float]]:
        rows = msgspec.json.decode(reply, type=_Reply).rows
        if len(rows) != count:
            raise ValueError("it does not hold one row for each that was sent")
        return [[self._cell((row or {}).get(name), type_) for row in rows] for name, type_ in self.types.items()]

    def _cell(self, value: Any, type_: ValueType) -> float:
        if value is None:
            return math.nan
        number = self.context.texts.code(str(value)) if type_ == "text" else float(value)
        return number if math.isfinite(number) else math.nan

    def _complain(self, cause: str) -> None:
        if cause not in self._complaints and len(self._complaints) < _MOST_COMPLAINTS:
            self._complaints.add(cause)
            logging.getLogger("headwater").warning(f'step "{self.name}": {cause}. Its columns are missing meanwhile')
