from collections.abc import Callable
from pathlib import Path
from typing import Literal

import polars as pl

from headwater.connectors.protocol import Sink, SinkSettings
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.core.schema import Schema
from headwater.formats.writing import Format, write_table


class FileSink(Sink):
    """Writes a Parquet or CSV file. An earlier file of that name stays until the whole run has succeeded.

    In CSV, times are ISO 8601 in UTC, and text that a spreadsheet would run as a formula gets a `'` in front.

    ```yaml
    table: {type: file, input: meters, path: out/load.csv, layout: wide}
    ```
    """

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

    def __init__(self, settings: Settings, schema: Schema, context: Context) -> None:
        self.path, self.value = context.path(settings.path), None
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
