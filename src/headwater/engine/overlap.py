"""What to do with new rows from a time that the saved state has already passed."""

from typing import NamedTuple

import polars as pl

from headwater.formats.frames import UTC_TIME
from headwater.formats.rejected import described, rejected_frame
from headwater.formats.rows import RowReader

_SAME_ROW = ["key", "time", "issued"]


class Overlap(NamedTuple):
    new: pl.DataFrame
    """The rows to add to the history."""
    repeated: pl.DataFrame
    """Rejected rows that the history already holds, value for value."""
    late: pl.DataFrame
    """Rejected rows from before their device's newest. They enter the history, for `--relearn`."""
    catches_up: bool
    """Whether a device that had fallen behind has new rows. The run must then start over to use them."""


def sort_out(rows: pl.DataFrame, history: pl.LazyFrame, until: int, reader: RowReader) -> Overlap:
    """`until` is how far the state has got, in terms of the rows' `known`."""
    past = rows.filter(pl.col("known") <= until)
    if not past.height:
        return Overlap(rows, rejected_frame(0), rejected_frame(0), False)
    values = rows.columns[4:]
    stored = history.filter(pl.col("known").is_between(past["known"].min(), past["known"].max()))
    stored = stored.join(past.lazy(), _SAME_ROW, "semi", maintain_order="left").unique(_SAME_ROW, keep="last")
    newest = history.group_by("key").agg(newest=pl.col("known").max())
    unchanged = pl.all_horizontal(
        _missing_as_null(name, rows).eq_missing(_missing_as_null(f"{name}_stored", rows)) for name in values
    )
    judged = (
        past.lazy()
        .join(stored, _SAME_ROW, "left", suffix="_stored", maintain_order="left")
        .join(newest, "key", "left", maintain_order="left")
        .with_columns(seen=pl.col("known_stored").is_not_null())
        # Of a time that comes twice in the new rows only the last counts, so only that can be a repeat or a change.
        .with_columns(same=pl.col("seen") & unchanged.last().over(_SAME_ROW))
        .with_columns(late=~pl.col("same") & (pl.col("seen") | (pl.col("known") < pl.col("newest")).fill_null(False)))
        .collect()
    )

    def rejected(which: pl.DataFrame, reason: str | pl.Series) -> pl.DataFrame:
        cells = [which[place].alias(name) for place, name in zip(values, reader.layout.types, strict=True)]
        about = {"source": reader.source, "key": which["key"], "time": which["time"].cast(UTC_TIME)}
        return rejected_frame(which.height, reason=reason, detail=described(cells), **about)

    late = judged.filter("late")
    return Overlap(
        pl.concat([judged.filter(~pl.col("same")).select(rows.columns), rows.filter(pl.col("known") > until)]),
        rejected(judged.filter("same"), "duplicate"),
        rejected(late, late["seen"].replace_strict({True: "correction", False: "late"}, return_dtype=pl.String)),
        bool((~judged["same"] & ~judged["late"]).any()),
    )


def _missing_as_null(name: str, rows: pl.DataFrame) -> pl.Expr:
    return pl.col(name) if rows.schema[name.removesuffix("_stored")] == pl.String else pl.col(name).fill_nan(None)
