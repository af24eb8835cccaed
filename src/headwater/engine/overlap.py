"""What to do with new rows from a time that the saved state has already passed."""

from typing import NamedTuple

import polars as pl

from headwater.formats.frames import UTC_TIME
from headwater.formats.rejected import described, rejected_frame
from headwater.formats.rows import RowReader

_SAME_ROW = ["key", "time", "issued"]


class Overlap(NamedTuple):
    new: pl.DataFrame
    """The rows to feed."""
    catches_up: bool
    """Whether some of those are from the past: their device had fallen behind."""
    repeated: pl.DataFrame
    """Rejected rows that are stored already, value for value."""
    changes: pl.DataFrame
    """Rows from before their device's newest reading."""
    changes_rejected: pl.DataFrame


def compare_with_stored(
    rows: pl.DataFrame, fed: pl.LazyFrame, changes: list[pl.LazyFrame], passed: int, reader: RowReader
) -> Overlap:
    """`fed` are the rows that the state has seen, and `passed` is how far it has got, in terms of their `known`."""
    past = rows.filter(pl.col("known") <= passed)
    if not past.height:
        return Overlap(rows, False, rejected_frame(0), past, rejected_frame(0))
    values = rows.columns[4:]

    def cell(name: str, suffix: str = "") -> pl.Expr:
        return pl.col(name + suffix) if rows.schema[name] == pl.String else pl.col(name + suffix).fill_nan(None)

    stored = pl.concat([fed, *changes]).filter(pl.col("known").is_between(past["known"].min(), past["known"].max()))
    stored = stored.join(past.lazy(), _SAME_ROW, "semi", maintain_order="left").unique(_SAME_ROW, keep="last")
    readings = fed.filter(pl.any_horizontal(cell(name).is_not_null() for name in values))
    seen, unchanged = (
        pl.col("known_stored").is_not_null(),
        [cell(name).eq_missing(cell(name, "_stored")) for name in values],
    )
    behind = (pl.col("known") < pl.col("newest")) | (seen & (pl.col("known") == pl.col("newest")))
    if reader.reading.known_ahead:
        behind = seen & (pl.col("time") <= passed)
    judged = (
        past.lazy()
        .join(stored, _SAME_ROW, "left", suffix="_stored", maintain_order="left")
        .join(readings.group_by("key").agg(newest=pl.max("known")), "key", "left", maintain_order="left")
        # Of a time that comes twice in the new rows only the last counts, so only that can be a repeat or a change.
        .with_columns(same=seen & pl.all_horizontal(unchanged).last().over(_SAME_ROW))
        .with_columns(change=~pl.col("same") & behind.fill_null(False))
        .with_columns(
            reason=pl.when("same")
            .then(pl.lit("duplicate"))
            .when(seen)
            .then(pl.lit("correction"))
            .otherwise(pl.lit("late"))
        )
        .collect()
    )

    def rejected(which: pl.DataFrame) -> pl.DataFrame:
        cells = [which[place].alias(name) for place, name in zip(values, reader.layout.types, strict=True)]
        about = {"source": reader.source, "key": which["key"], "time": which["time"].cast(UTC_TIME)}
        return rejected_frame(which.height, reason=which["reason"], detail=described(cells), **about)

    caught_up, changed = judged.filter(~pl.col("same"), ~pl.col("change")), judged.filter("change")
    new = pl.concat([caught_up.select(rows.columns), rows.filter(pl.col("known") > passed)])
    return Overlap(
        new, caught_up.height > 0, rejected(judged.filter("same")), changed.select(rows.columns), rejected(changed)
    )
