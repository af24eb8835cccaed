from collections.abc import Callable
from pathlib import Path
from typing import Literal

import polars as pl

from headwater.connectors.protocol import Archive, ArchiveSink, SinkSettings
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.core.schema import Schema
from headwater.formats.writing import Format, csv_text, write_table
from headwater.store.appended import AppendedFile, committed_rows
from headwater.store.staging import check_writable, move_aside
from headwater.store.table import Table, rows_since


class FileSink(ArchiveSink):
    """Writes a Parquet or CSV file. An earlier file of that name stays until the whole run has succeeded.

    A live run adds to a CSV file, and makes a Parquet file a folder of parts, which Polars and pandas read as one
    table. It renames whatever else has that name.

    In CSV, times are ISO 8601 in UTC, and text that a spreadsheet would run as a formula gets a `'` in front.

    ```yaml
    table: {type: file, input: meters, path: out/load.csv, layout: wide}
    ```
    """

    local = True

    class Settings(SinkSettings):
        path: str
        """The file."""
        format: Format | None = None
        """By default, what the name ends with."""
        layout: Literal["long", "wide"] = "long"
        """`wide` gives a column per device. Such a table is built in memory."""
        value: str | None = None
        """The column to spread out in a wide table, if there are several. Of forecasts, by default `forecast`."""

    path: Path

    def __init__(self, name: str, settings: Settings, schema: Schema, context: Context) -> None:
        self.path, self.value = context.path(settings.path, or_bucket=True), None
        ending = self.path.suffix.lower().lstrip(".")
        if not settings.format and ending not in ("csv", "parquet"):
            raise SettingError(
                "path", f'"{settings.path}" must end with .parquet or .csv, or the sink needs a `format`'
            )
        self.format: Format = settings.format or ("csv" if ending == "csv" else "parquet")
        self.index = ["issued", "time"] if schema.revised else ["time"]
        if settings.layout == "wide":
            if not settings.value and len(schema.visible) != 1 and "forecast" not in schema.columns:
                raise SettingError(
                    "value", f"a wide table shows one column. Name one of {quoted(schema.visible)} as `value`"
                )
            self.value = settings.value or ("forecast" if "forecast" in schema.columns else schema.visible[0])
            schema.index(self.value, "value")

    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        if self.value:
            long = rows.select(*self.index, "key", pl.selectors.by_name(self.value).alias("cell")).collect()
            if clashing := set(long["key"].unique()) & set(self.index):
                raise HeadwaterError(
                    f"a device is called {quoted(clashing)}, so it cannot have a column. Write it long"
                )
            wide = long.pivot("key", index=self.index, values="cell", aggregate_function="last", sort_columns=True)
            rows = wide.sort(self.index).lazy()
        write_table(rows, stage(self.path), self.format)

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        if settings.layout == "wide":
            raise SettingError("layout", "a live run cannot write a wide table, since devices may join. Write it long")
        cls("", settings, Schema({}), context)
        check_writable(context.path(settings.path).with_name(".part"))

    def archive(self, notes: Path, new: bool) -> Archive:
        if new or (self.format == "parquet") == self.path.is_file():
            move_aside(self.path)
        return Table(self.path) if self.format == "parquet" else AppendedFile(self.path, notes / "file.json")

    def written(self, notes: Path, position: int) -> tuple[pl.DataFrame | None, int]:
        if self.format == "parquet":
            return rows_since(self.path, position)
        return committed_rows(self.path, notes / "file.json")

    def as_written(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self.format == "parquet" else pl.read_csv(csv_text(rows).encode(), infer_schema=False)
