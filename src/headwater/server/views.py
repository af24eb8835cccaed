"""What can be asked of a table without a query language: ranges, forecasts and events."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, TypeAlias

import polars as pl
from pydantic import AwareDatetime, Field

from headwater.core.errors import HeadwaterError, suggest
from headwater.core.settings import PositiveLength, Zone
from headwater.core.times import DAYS, EARLIEST, FIXED, LATEST, Period, parse_period, to_datetime
from headwater.formats.frames import UTC_TIME
from headwater.graph.facts import EVENT_COLUMNS
from headwater.server.answers import MOST_ROWS, Format, encoded
from headwater.server.shapes import Body
from headwater.store.table import parts_of, read_steadily, scan_parts

How: TypeAlias = Literal["mean", "min", "max", "sum", "first", "last"]
Kinds: TypeAlias = Mapping[str, str]

_LAST_ROWS = 100
_BY_KIND: dict[str, How] = {"amount": "sum", "counter": "last"}


class View(Body):
    key: list[str] = Field([], max_length=10_000)
    """The devices. By default, all."""
    format: Format = "json"

    def of(self, rows: pl.LazyFrame, kinds: Kinds) -> pl.LazyFrame:
        if not self.key:
            return rows
        # Row groups are passed over by a range, and not by a list.
        near = pl.col("key").is_between(pl.lit(min(self.key)), pl.lit(max(self.key)))
        return rows.filter(near, pl.col("key").is_in(self.key))

    def answer(self, table: Path, kinds: Kinds) -> bytes:
        def read() -> pl.DataFrame:
            if not (parts := parts_of(table)):
                return pl.DataFrame()
            if "key" not in (rows := scan_parts(parts)).collect_schema():
                rows = rows.with_columns(key=pl.lit(None, pl.String))
            return self.of(rows, kinds).head(MOST_ROWS + 1).collect().sort("key", "time", maintain_order=True)

        return encoded(read_steadily([table], read), self.format)


class Columns(View):
    column: list[str] = Field([], max_length=1000)
    """By default, all."""

    def of(self, rows: pl.LazyFrame, kinds: Kinds) -> pl.LazyFrame:
        known = rows.collect_schema().names()
        for name in set(self.column) - set(known):
            raise HeadwaterError(f'there is no column "{name}". {suggest(name, known)}')
        wanted = [name for name in known if name in ("key", "issued", "time", *(self.column or known))]
        return super().of(rows, kinds).select(pl.selectors.by_name(wanted))


class Span(Body):
    start: AwareDatetime | None = None
    """Rows after this moment."""
    end: AwareDatetime | None = None
    """Rows up to this one."""

    @property
    def bounds(self) -> tuple[datetime, datetime]:
        return _within_reach(self.start, EARLIEST), _within_reach(self.end, LATEST)


class Range(Columns, Span):
    every: PositiveLength | None = None
    """One row for each device and bucket of this length, like `15m` or `1d`, stamped with its end."""
    how: How | None = None
    """What a bucket gives. By default the sum of an amount, the last of a counter or a text, and else the mean."""
    timezone: Zone = "UTC"
    """Of days, weeks and months."""

    def of(self, rows: pl.LazyFrame, kinds: Kinds) -> pl.LazyFrame:
        rows = super().of(rows, kinds)
        if self.start or self.end:
            rows = rows.filter(pl.col("time").is_between(*self.bounds, "right"))
        if "issued" in rows.collect_schema():
            rows = rows.filter(pl.col("issued") == pl.max("issued").over("key", "time"))
        return _downsampled(rows, parse_period(self.every), self.timezone, self.how, kinds) if self.every else rows


class Curve(Range):
    """For charts: a bucket has the mean of its rows' times, so a single row keeps its own."""

    def of(self, rows: pl.LazyFrame, kinds: Kinds) -> pl.LazyFrame:
        rows = Range.of(self.model_copy(update={"every": None}), rows, kinds).drop("issued", strict=False)
        rows = rows.with_columns(pl.col("time").dt.epoch("us").alias("\x1e"))
        rows = _downsampled(rows, parse_period(self.every or "1ms"), "UTC", "mean", kinds)
        return rows.with_columns(time=pl.col("\x1e").round().cast(pl.Int64).cast(UTC_TIME)).drop("\x1e")


class Forecasts(Columns):
    at: AwareDatetime | None = None
    """The last issue up to this moment. By default, the very last."""

    def of(self, rows: pl.LazyFrame, kinds: Kinds) -> pl.LazyFrame:
        if "issued" not in rows.collect_schema():
            raise HeadwaterError("that table holds no forecasts")
        rows = super().of(rows, kinds).filter(pl.col("issued") <= _within_reach(self.at, LATEST))
        lasts = rows.group_by("key").agg(pl.max("issued")).collect()
        recent = rows.filter(pl.col("issued") >= lasts["issued"].min()) if lasts.height else rows
        return recent.join(lasts.lazy(), ["key", "issued"], "semi")


class Issues(View, Span):
    """The forecasts that were issued in a span."""

    def of(self, rows: pl.LazyFrame, kinds: Kinds) -> pl.LazyFrame:
        return super().of(rows, kinds).filter(pl.col("issued").is_between(*self.bounds, "right"))


class Last(View):
    """The newest of the rows that were stored last."""

    def answer(self, table: Path, kinds: Kinds) -> bytes:
        def read() -> pl.DataFrame:
            found = list[pl.DataFrame]()
            for part in reversed(parts_of(table)):
                if sum(map(len, found)) < _LAST_ROWS:
                    rows = scan_parts([part])
                    rows = self.of(rows, kinds) if "key" in rows.collect_schema() else rows
                    found.append(rows.top_k(_LAST_ROWS, by="time").collect())
            last = pl.concat(found or [pl.DataFrame({"time": []})], how="diagonal_relaxed")
            return last.sort("time", descending=True, nulls_last=True).head(_LAST_ROWS)

        return encoded(read_steadily([table], read), self.format)


class Events(View, Span):
    open: bool = False
    """Only those that have not ended."""

    def of(self, rows: pl.LazyFrame, kinds: Kinds) -> pl.LazyFrame:
        """Of each its closing row or, while it is open, its opening one."""
        if not set(rows.collect_schema()) >= EVENT_COLUMNS.keys():
            raise HeadwaterError("that table holds no events")
        events = super().of(rows, kinds).sort("end", maintain_order=True).unique("id", keep="last")
        is_open, (start, end) = pl.col("end").is_null(), self.bounds
        return events.filter(is_open if self.open else is_open | (pl.col("end") > start), pl.col("start") <= end)


def _within_reach(moment: datetime | None, default: int) -> datetime:
    return min(max(moment or to_datetime(default), to_datetime(EARLIEST)), to_datetime(LATEST)).astimezone(UTC)


def _downsampled(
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
