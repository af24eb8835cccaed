"""Ranges, forecasts and events, from a table's rows."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import polars as pl

from headwater.core.errors import HeadwaterError, suggest
from headwater.core.times import DAYS, FIXED, Period
from headwater.formats.frames import UTC_TIME
from headwater.graph.facts import EVENT_COLUMNS

How: TypeAlias = Literal["mean", "min", "max", "sum", "first", "last"]

_BY_KIND: dict[str, How] = {"amount": "sum", "counter": "last"}


def with_columns(rows: pl.LazyFrame, columns: list[str]) -> pl.LazyFrame:
    """The key and the stamps, and some others or all."""
    known = rows.collect_schema().names()
    for name in set(columns) - set(known):
        raise HeadwaterError(f'there is no column "{name}". {suggest(name, known)}')
    wanted = [name for name in known if name in ("key", "issued", "time", *columns)]
    return rows.select(pl.selectors.by_name(wanted)) if columns else rows


def last_revisions(rows: pl.LazyFrame) -> pl.LazyFrame:
    if "issued" not in rows.collect_schema():
        return rows
    return rows.filter(pl.col("issued") == pl.max("issued").over("key", "time"))


def downsampled(
    rows: pl.LazyFrame, every: Period, zone: str, how: How | None, kinds: Mapping[str, str]
) -> pl.LazyFrame:
    """In buckets (start, end], stamped with their ends."""
    if every.unit == FIXED:
        ends = (-(-pl.col("time").dt.epoch("us") // every.size) * every.size).cast(UTC_TIME)
    else:
        length = f"{every.size // 7}w" if every == (DAYS, 7) else f"{every.size}{'d' if every.unit == DAYS else 'mo'}"
        local = (pl.col("time") - pl.duration(microseconds=1)).dt.convert_time_zone(zone)
        ends = local.dt.truncate(length).dt.offset_by(length).dt.convert_time_zone("UTC")

    def summary(name: str, dtype: pl.DataType) -> pl.Expr:
        method, cells = how or _BY_KIND.get(kinds.get(name, ""), "mean"), pl.col(name)
        if method in ("first", "last") or not dtype.is_numeric():
            times = pl.when(cells.is_not_null()).then("time")
            return cells.min_by(times) if method == "first" else cells.max_by(times)
        return pl.when(cells.count() > 0).then(getattr(cells, method)())

    columns = [summary(name, dtype) for name, dtype in rows.collect_schema().items() if name not in ("key", "time")]
    return rows.group_by("key", ends.alias("\x1f")).agg(columns).rename({"\x1f": "time"})


def last_issues(rows: pl.LazyFrame, among: list[pl.Expr]) -> pl.LazyFrame:
    if "issued" not in rows.collect_schema():
        raise HeadwaterError("that table holds no forecasts")
    lasts = rows.filter(among).group_by("key").agg(pl.max("issued")).collect()
    recent = rows.filter(pl.col("issued") >= lasts["issued"].min()) if lasts.height else rows
    return recent.join(lasts.lazy(), ["key", "issued"], "semi")


def events(rows: pl.LazyFrame) -> pl.LazyFrame:
    """One row for each: its closing row or, while it is open, its opening one."""
    if not set(rows.collect_schema()) >= EVENT_COLUMNS.keys():
        raise HeadwaterError("that table holds no events")
    return rows.sort("end", maintain_order=True).unique("id", keep="last")
