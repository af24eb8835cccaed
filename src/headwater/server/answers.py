"""Tables as the bodies of replies."""

from typing import Any, Literal, TypeAlias

import polars as pl

from headwater.core.errors import HeadwaterError
from headwater.formats.writing import csv_text

Format: TypeAlias = Literal["json", "csv", "arrow"]

MOST_ROWS = 1_000_000
MEDIA_TYPES = {"json": "application/json", "csv": "text/csv", "arrow": "application/vnd.apache.arrow.stream"}


def frame_of(reply: Any) -> pl.DataFrame:
    """Of a route's reply in Arrow."""
    return pl.read_ipc_stream(reply.body)


def encoded(rows: pl.DataFrame, format: Format) -> bytes:
    if rows.height > MOST_ROWS:
        raise HeadwaterError(
            f"the answer has over {MOST_ROWS:,} rows. Ask for fewer devices, less time or longer steps"
        )
    if format == "arrow":
        return rows.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
    if format == "csv":
        return csv_text(rows).encode() if rows.width else b""
    return rows.with_columns(pl.selectors.decimal().cast(pl.Float64)).write_json().encode()
