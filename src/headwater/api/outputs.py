"""What a pipeline hands back."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from headwater.core.batch import Batch, empty_batch
from headwater.core.times import to_datetime
from headwater.engine.graph import Parts
from headwater.flow.plan import Plan
from headwater.formats.frames import frame_of_dicts, to_frame, without_hidden
from headwater.formats.rejected import rejected_by_step, rejected_frame


class Outputs(Mapping[str, pl.DataFrame]):
    """New rows by source or step, and under "rejected". A frame is built only when it is asked for."""

    def __init__(self, names: list[str], plan: Plan | None) -> None:
        self._names, self._plan = names, plan
        self._passes: list[tuple[dict[str, Parts], Any]] = []
        self._unreadable: list[pl.DataFrame] = []

    def add(self, streams: dict[str, Parts]) -> None:
        if self._plan:
            self._passes.append((streams, self._plan.context.keys.names))

    def reject(self, rows: pl.DataFrame) -> None:
        self._unreadable.append(rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __repr__(self) -> str:
        return f"<Outputs: {', '.join(f'{name} ({len(self.rows(name))} rows)' for name in self)}>"

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._names:
            raise KeyError(name)
        if name == "rejected":
            return pl.concat([rejected_frame(0), *self._unreadable, *self._rejected_by_steps()])
        if self._plan is None:
            return pl.DataFrame()
        schema, context = self._plan.schemas[name], self._plan.context
        batches = list(self._batches(name)) or [(empty_batch(schema.width), context.keys.names)]
        if len(batches) == 1 and batches[0][0].size == 1:
            return frame_of_dicts(self.rows(name), schema)
        frames = [to_frame(rows, schema, context.texts, names) for rows, names in batches]
        frame = frames[0] if len(frames) == 1 else pl.concat(frames)
        return frame if schema.all_visible else without_hidden(frame.lazy(), schema).collect()

    def rows(self, name: str) -> list[dict[str, Any]]:
        """The same rows as dicts. For a few rows this is much quicker than a frame."""
        if self._plan is None or name == "rejected":
            return self[name].to_dicts()
        schema, dicts = self._plan.schemas[name], []
        blank, special = schema.blank_row, schema.special_columns
        for rows, names in self._batches(name):
            for place in range(len(rows.slot)):
                values = rows.values[:, place]
                row = blank.copy()
                row.update(zip(schema.columns, values.tolist(), strict=True))
                row["key"], row["time"] = names[rows.slot[place]], to_datetime(rows.time.item(place))
                if schema.revised:
                    row["issued"] = to_datetime(rows.issued.item(place))
                for column, type_ in special:
                    row[column] = self._plan.context.texts.value(row[column], type_)
                for missing in np.isnan(values).nonzero()[0].tolist():
                    row[schema.names[missing]] = None
                dicts.append(row if schema.all_visible else {column: row[column] for column in blank})
        return dicts

    def _batches(self, stream: str) -> Iterator[tuple[Batch, Any]]:
        return ((rows, names) for streams, names in self._passes for rows in streams.get(stream, ()))

    def _rejected_by_steps(self) -> Iterator[pl.DataFrame]:
        if self._plan:
            for step, schema in self._plan.rejecting.items():
                for rows, names in self._batches(f"{step}.rejected"):
                    yield rejected_by_step(step, rows, schema, self._plan.context.texts, names)
