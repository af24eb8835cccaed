"""The report of `clean`: before and after, and every change."""

from pathlib import Path
from typing import Any

import polars as pl

from headwater.engine.results import Results
from headwater.report.rendering import shortened, write_page

MOST_LISTED = 20_000
"""Changes in the page. Its file has all."""

_MOST_SERIES, _MOST_POINTS, _FEWEST_POINTS = 300, 400_000, 600
_COLUMNS = {"key": pl.String, "time": pl.Datetime("us", "UTC"), "column": pl.String, "change": pl.String}
_COLUMNS |= {"before": pl.Float64, "after": pl.Float64, "detail": pl.String}


def all_changes(results: Results) -> pl.LazyFrame:
    """What the steps have changed, and what was rejected besides."""
    streams = [name for name in results.streams if name.endswith(".changes")]
    others = results.scan("rejected").filter(~pl.col("source").is_in([name.partition(".")[0] for name in streams]))
    others = others.select("key", "time", "column", "detail", change="reason")
    tables = [pl.LazyFrame(schema=_COLUMNS), others, *map(results.scan, streams)]  # type: ignore[arg-type]
    return pl.concat(tables, how="diagonal").sort("key", "time", maintain_order=True, nulls_last=True)


def change_counts(results: Results) -> list[tuple[str, int]]:
    return all_changes(results).group_by("change").len().sort("len", "change", descending=True).collect().rows()


def write_cleaning_report(path: Path, results: Results, step: str) -> None:
    changes, before, after = all_changes(results), results.scan("readings"), results.scan(step)
    names = after.collect_schema().names()
    columns = [name for name in results.schema("readings").numeric if name in names]
    keys = before.group_by("key").len("rows")
    by_series = changes.group_by("key", "column").len("changes")
    pairs = keys.join(pl.LazyFrame({"column": columns}, {"column": pl.String}), how="cross").join(
        by_series, ["key", "column"], "left"
    )
    series = pairs.fill_null(0).sort("changes", "key", "column", descending=[True, False, False]).collect()
    drawn = series.head(_MOST_SERIES)
    points = max(_FEWEST_POINTS, _MOST_POINTS // 2 // max(drawn.height, 1))
    curves = [_curves(rows, drawn, points) for rows in (before, after)]
    # Rare kinds of change come first, so that a flood of one hides no other.
    listed = changes.with_columns(place=pl.int_range(pl.len()).over("change")).sort("place").head(MOST_LISTED)
    listed = listed.sort("key", "time", nulls_last=True).drop("place").with_columns(pl.col("time").dt.epoch("ms"))
    data = {
        "series": [[shortened(k), c, n, *(curve.get((k, c)) for curve in curves)] for k, _, c, n in drawn.rows()],
        "changes": [[key and shortened(key), *rest] for key, *rest in listed.collect().rows()],
    }
    counts = change_counts(results)
    write_page(
        path,
        "cleaning",
        results,
        data,
        devices=series["key"].n_unique(),
        rows_out=results.count(step),
        counts=counts,
        total=sum(count for _, count in counts),
        most_listed=MOST_LISTED,
        series=(drawn.height, series.height),
        steps=results.ledger.plan.flow.document.get("steps") or {},
    )


def _curves(rows: pl.LazyFrame, series: pl.DataFrame, points: int) -> dict[tuple[str, str], Any]:
    """Times in seconds, and values. A long curve keeps the lowest and the highest of each stretch."""
    curves = {}
    for (column,), wanted in series.group_by("column"):
        value = pl.selectors.by_name(column).cast(pl.Float64).alias("value")
        cells = rows.filter(pl.col("key").is_in(wanted["key"].implode())).select("key", "time", value).collect()
        for (key,), own in cells.partition_by("key", as_dict=True, include_key=False).items():
            if own.height > points:
                stretches = own.with_row_index().group_by(pl.col("index") // -(-2 * own.height // points))
                ends = [
                    pl.col("time").get(place.fill_null(0))
                    for place in (pl.col("value").arg_min(), pl.col("value").arg_max())
                ]
                own = own.filter(pl.col("time").is_in(stretches.agg(pl.concat_list(ends))["time"].explode().implode()))
            seconds = own["time"].dt.epoch("ms") / 1000
            curves[key, column] = [
                seconds.diff().fill_null(seconds[0]).round(3).to_list(),
                own["value"].round_sig_figs(7).to_list(),
            ]
    return curves
