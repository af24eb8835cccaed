"""Tables to Parquet and CSV files."""

from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl

Format: TypeAlias = Literal["parquet", "csv"]

# A spreadsheet would run a cell that starts like this, unless it is just a number.
_FORMULA = r"^[=@\t\r]|^[+-].*[^\d.]"


def write_table(rows: pl.LazyFrame, path: Path, format: Format) -> None:
    if format == "parquet":
        rows.sink_parquet(path, compression="lz4")
        return
    names = pl.Series("name", rows.collect_schema().names())
    safe_names = names.to_frame().select(_as_plain_text(pl.col("name"))).to_series()
    rows = rows.with_columns(_as_plain_text(pl.col(pl.String)).name.keep()).rename(
        dict(zip(names, safe_names, strict=True))
    )
    rows.sink_csv(path, datetime_format="%Y-%m-%dT%H:%M:%S%.fZ")


def _as_plain_text(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(_FORMULA)).then(pl.lit("'") + text).otherwise(text)
