from pathlib import Path

import polars as pl

from headwater.connectors.protocol import Source
from headwater.core.errors import SettingError, suggest
from headwater.formats.piece import Piece, chunk_rows
from headwater.formats.settings import ReadingSettings
from headwater.store.catalog import scan_table, table_names
from headwater.store.folder import StateFolder


class StoreSource(Source):
    """Reads a table of a state folder's [store](store.md), as it is when the run starts.

    ```yaml
    meters: {type: store, state: gateway.state, table: meters}
    ```
    """

    local = True

    class Settings(ReadingSettings):
        state: str
        """The state folder."""
        table: str
        """A source's table, or a step's."""

    def pieces(self) -> list[Piece]:
        return [stored_piece(self.context.path(self.settings.state), self.settings.table)]


def stored_piece(state: Path, table: str) -> Piece:
    folder = StateFolder(state)
    if table not in (names := table_names(folder)):
        raise SettingError("table", f'the store in {state} has no table "{table}". {suggest(table, names)}')
    return lazy_piece(f'"{table}" in {state}', scan_table(folder, table))


def lazy_piece(name: str, rows: pl.LazyFrame) -> Piece:
    return Piece(
        name,
        lambda count: rows.head(count).collect(),
        lambda: rows.collect_batches(chunk_size=chunk_rows(len(rows.collect_schema()))),
        version=lambda: f"{name}: {rows.select(pl.len(), pl.max('time')).collect().row(0)}",
        stored=True,
    )
