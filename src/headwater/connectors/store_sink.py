from collections.abc import Callable
from pathlib import Path

import polars as pl

from headwater.connectors.protocol import Archive, ArchiveSink, SinkSettings
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError
from headwater.core.schema import Schema
from headwater.core.settings import PositiveLength
from headwater.core.times import length_of
from headwater.formats.writing import write_table
from headwater.store.folder import StateFolder
from headwater.store.staging import move_aside
from headwater.store.table import WHOLE, Table, parts_of, rows_since


class StoreSink(ArchiveSink):
    """Writes a table of the [store](store.md), named like the sink. A flow without sinks has one for each step.

    ```yaml
    recent: {type: store, input: meters, retention: 90d}
    ```
    """

    class Settings(SinkSettings):
        retention: PositiveLength | None = None
        """For this table, in place of the flow's `retention`."""

    def __init__(self, name: str, settings: Settings, schema: Schema, context: Context) -> None:
        self.name, self.context, self.retention = name, context, settings.retention or context.retention

    @property
    def folder(self) -> Path:
        if self.context.state is None:
            raise HeadwaterError("the store is in the state folder. Name one with --state")
        return StateFolder(self.context.state).store / self.name

    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        write_table(rows, stage(self.folder / WHOLE), "parquet")

    def archive(self, notes: Path, new: bool) -> Archive:
        if new and any(not part.provisional for part in parts_of(self.folder)):
            move_aside(self.folder)
        return Table(self.folder, length_of(self.retention) if self.retention else None)

    def written(self, notes: Path, position: int) -> tuple[pl.DataFrame | None, int]:
        return rows_since(self.folder, position)
