"""The table of rejected rows."""

from typing import Any

import polars as pl
from numpy.typing import NDArray

from headwater.core import rejects
from headwater.core.batch import Batch
from headwater.core.keys import Texts
from headwater.core.schema import Schema
from headwater.formats.frames import UTC_TIME, to_frame

REJECTED: dict[str, Any] = {
    "source": pl.String,
    "key": pl.String,
    "time": UTC_TIME,
    "reason": pl.String,
    "column": pl.String,
    "detail": pl.String,
    "file": pl.String,
    "line": pl.Int64,
}
"""`source` is the source or step that rejected. With a `column`, only that value was dropped, not the whole row."""

_REASONS = pl.Series([rejects.REASONS.get(code) for code in range(max(rejects.REASONS) + 1)])


def rejected_frame(height: int, **columns: Any) -> pl.DataFrame:
    """Columns may be series or single values. Those left out are null."""

    def filled(name: str) -> pl.Series:
        value = columns.get(name)
        series = value if isinstance(value, pl.Series) else pl.Series([value]).new_from_index(0, height)
        return (series if series.dtype == REJECTED[name] else series.cast(REJECTED[name])).alias(name)

    return pl.DataFrame([filled(name) for name in REJECTED])


def rejected_from_rows(rows: list[Any]) -> pl.DataFrame:
    """Rows as sequences, with their times in microseconds."""
    return pl.DataFrame(rows, REJECTED | {"time": pl.Int64}, orient="row").cast({"time": UTC_TIME})


def described(cells: list[pl.Series]) -> pl.Series:
    """Each row as `name=value, name=value`, without the missing ones."""
    parts = [pl.lit(f"{cell.name}=") + pl.nth(i).cast(pl.String) for i, cell in enumerate(cells)]
    table = pl.DataFrame([cell.alias(str(i)) for i, cell in enumerate(cells)])
    return table.select(pl.concat_str(parts, separator=", ", ignore_nulls=True).str.head(500)).to_series()


def rejected_by_step(step: str, rows: Batch, schema: Schema, texts: Texts, keys: NDArray[Any]) -> pl.DataFrame:
    table = to_frame(rows, schema, texts, keys)
    cells, (reason, column) = (
        table.get_columns()[rejects.VALUES - schema.width :],
        rows.values[: rejects.VALUES].astype(int),
    )
    names = pl.Series([*schema.names[rejects.VALUES :], None], dtype=pl.String)  # the last stands for the whole row
    return rejected_frame(
        rows.size,
        source=step,
        key=table["key"],
        time=table["time"],
        reason=_REASONS[reason],
        column=names[column],
        detail=described([table["issued"], *cells] if schema.revised else cells),
    )
