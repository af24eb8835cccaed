"""Tables to Parquet and CSV files."""

from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl

Format: TypeAlias = Literal["parquet", "csv"]

_STAMP = "%Y-%m-%dT%H:%M:%S%.fZ"
# A spreadsheet would run a cell that starts like this, unless it is just a number.
_FORMULA = r"^[=@\t\r]|^[+-].*[^\d.]"


def write_table(rows: pl.LazyFrame, path: Path, format: Format) -> None:
    if format == "parquet":
        rows.sink_parquet(str(path), compression="lz4")
    else:
        _for_spreadsheets(rows).sink_csv(str(path), datetime_format=_STAMP)


def csv_text(rows: pl.DataFrame, header: bool = True) -> str:
    return _for_spreadsheets(rows.lazy()).collect().write_csv(include_header=header, datetime_format=_STAMP)


def _for_spreadsheets(rows: pl.LazyFrame) -> pl.LazyFrame:
    names = pl.Series("name", rows.collect_schema().names())
    safe_names = names.to_frame().select(_as_plain_text(pl.col("name"))).to_series()
    rows = rows.with_columns(_as_plain_text(pl.col(pl.String)).name.keep())
    return rows.rename(dict(zip(names, safe_names, strict=True)))


def _as_plain_text(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(_FORMULA)).then(pl.lit("'") + text).otherwise(text)
