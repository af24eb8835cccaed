"""What `inspect` says about each column and device."""

from collections.abc import Iterator
from datetime import timedelta
from zoneinfo import ZoneInfo

import polars as pl

from headwater.core.times import MICROSECOND, SECOND, describe_length
from headwater.engine.results import Results
from headwater.report.counters import LOOKS_LIKE_COUNTER

_GAP = 1.5  # steps
_STUCK_READINGS, _STUCK_FOR = 10, timedelta(hours=6)


def findings(results: Results) -> pl.DataFrame:
    """A gap is over 1.5 steps without a value. A run of equal values is stuck if it is long, and not zero."""
    schema, rows = results.schema("readings"), results.scan("readings")
    rows = rows.unique(["key", "time"], keep="last").sort("time") if schema.revised else rows
    duplicates = results.scan("rejected").filter(pl.col("reason").str.starts_with("duplicate"))
    duplicates = duplicates.group_by("key").len("duplicates")
    spikes = (
        results.scan("spikes.changes")
        if "spikes.changes" in results
        else pl.LazyFrame(schema={"key": pl.String, "column": pl.String})
    )
    spikes = spikes.group_by("key", "column").len("outliers")
    tables = []
    for name in schema.visible:
        numeric = schema.columns[name].type in ("number", "integer")
        cells = rows.select(
            "key",
            "time",
            value=pl.selectors.by_name(name)
            if numeric
            else pl.when(pl.selectors.by_name(name).is_not_null()).then(0.0),
        )
        table = cells.group_by("key").agg(
            column=pl.lit(name), values=pl.count("value"), missing=pl.col("value").null_count()
        )
        table = table.join(_series(cells.drop_nulls(), numeric), "key", "left").join(
            _stuck(cells.drop_nulls()), "key", "left"
        )
        tables.append(table.collect().lazy())
    table = (
        pl.concat(tables, how="vertical_relaxed")
        .join(duplicates, "key", "left")
        .join(spikes, ["key", "column"], "left")
    )
    table = table.with_columns(pl.col("gaps", "stuck_runs", "duplicates", "outliers").fill_null(0))
    places = pl.col("column").replace_strict(schema.visible, range(len(schema.visible)), return_dtype=pl.Int64)
    return table.sort(places, "key").collect()


def _series(cells: pl.LazyFrame, numeric: bool) -> pl.LazyFrame:
    steps = pl.col("time").diff().drop_nulls()
    return cells.group_by("key").agg(
        first=pl.min("time"),
        last=pl.max("time"),
        step=steps.quantile(0.5, "lower"),
        gaps=(steps > steps.median() * _GAP).sum(),
        longest_gap=steps.filter(steps > steps.median() * _GAP).max(),
        min=pl.when(numeric).then(pl.min("value")),
        max=pl.when(numeric).then(pl.max("value")),
        counter=LOOKS_LIKE_COUNTER,
    )


def _stuck(cells: pl.LazyFrame) -> pl.LazyFrame:
    runs = cells.group_by("key", run=pl.col("value").rle_id().over("key"))
    sizes = runs.agg(pl.len(), pl.first("value"), length=pl.max("time") - pl.min("time"))
    stuck = sizes.filter(pl.col("len") >= _STUCK_READINGS, pl.col("length") >= _STUCK_FOR, pl.col("value") != 0)
    return stuck.group_by("key").agg(stuck_runs=pl.len(), longest_stuck=pl.max("length"))


def length_in_words(length: timedelta | None) -> str:
    """To the second; or, if long, more roughly."""
    if length is None:
        return ""
    micros = length // MICROSECOND
    unit = next(
        unit
        for limit, unit in ((172_800, 86_400 * SECOND), (3600, 60 * SECOND), (2, SECOND), (0, 1000))
        if micros >= limit * SECOND
    )
    return (
        f"{round(micros / unit)}d" if unit > 3600 * SECOND else describe_length(round(micros / unit) * unit or micros)
    )


def finding_rows(table: pl.DataFrame, zone: ZoneInfo, most: int) -> Iterator[list[str]]:
    """A header, and each column's `most` troubled devices."""
    yield [
        "Column",
        "Device",
        "Values",
        "Missing",
        "From",
        "Step",
        "Gaps",
        "Duplicates",
        "Stuck",
        "Outliers",
        "Range",
        "",
    ]
    trouble = pl.sum_horizontal("missing", "gaps", "duplicates", "stuck_runs", "outliers")
    for row in table.filter(trouble.rank("ordinal", descending=True).over("column") <= most).iter_rows(named=True):

        def count(name: str, longest: str | None = None, row: dict = row) -> str:
            return (
                f"{row[name]:,}" + (f" (to {length_in_words(row[longest])})" if longest else "") if row[name] else "-"
            )

        yield [
            row["column"],
            row["key"],
            f"{row['values']:,}",
            count("missing"),
            f"{row['first'].astimezone(zone):%Y-%m-%d}" if row["first"] else "",
            length_in_words(row["step"]),
            count("gaps", "longest_gap"),
            count("duplicates"),
            count("stuck_runs", "longest_stuck"),
            count("outliers"),
            "" if row["min"] is None else f"{row['min']:.6g} to {row['max']:.6g}",
            "looks like a counter" if row["counter"] else "",
        ]
