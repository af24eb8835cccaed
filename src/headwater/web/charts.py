"""What a chart's script is given: lines, perhaps an interval, and the spans of events."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal, TypeAlias

import polars as pl
from pydantic import AwareDatetime, BaseModel, Field

from headwater.core.errors import quoted
from headwater.core.times import MICROSECOND, length_of
from headwater.server import views
from headwater.server.access import Caller
from headwater.server.answers import frame_of
from headwater.server.contents import Contents
from headwater.server.routes import results

Span: TypeAlias = Literal["1h", "24h", "7d", "30d", "365d"]
SPANS: dict[Span, str] = {"1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month", "365d": "Year"}

_BUCKETS = ("1ms", "10ms", "100ms", "1s", "10s", "1m", "5m", "15m", "1h", "3h", "6h", "24h", "168h", "8760h")
_MOST_POINTS, _MOST_EVENTS, _MOST_PERIODS = 2000, 100, 60
_KEYS, _COLUMNS = 5, 4  # unless others are asked for


class Wanted(BaseModel):
    run: Annotated[str, Field(max_length=100)]
    table: Annotated[str, Field(max_length=200)]
    key: list[str] = Field([], max_length=20)
    column: list[str] = Field([], max_length=20)
    span: Span = "7d"
    """Back from the devices' newest row."""
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None


@dataclass
class Chart:
    lines: list[dict[str, Any]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)
    span: list[float] | None = None
    note: str = ""

    def add(self, name: str, role: str, rows: pl.DataFrame, column: str, along: str = "time") -> None:
        if not rows.height:
            return
        own = rows.select(x=pl.col(along).dt.epoch("ms"), y=rows[column].cast(pl.Float64))
        own = own.filter(pl.col("x").is_not_null(), pl.col("y").is_finite())
        if role in ("", "actual"):  # where rows come steadily, a gap breaks the line
            step = pl.col("x").diff()
            is_steady = step.is_between(step.median() / 2, 2 * step.median()).mean() > 0.8
            after_gaps = own.filter((step > 3 * step.median()) & is_steady)
            own = pl.concat([own, after_gaps.select(pl.col("x") - 1, y=pl.lit(None, pl.Float64))]).sort("x")
        if own.height:
            self.lines.append({"name": name, "role": role, **own.to_dict(as_series=False)})

    def add_forecasts(self, rows: pl.DataFrame, of_periods: bool = False) -> None:
        """Those of periods' totals are drawn by their issue, and each period apart."""
        for own in rows.sort("issued").partition_by("time")[-_MOST_PERIODS:] if of_periods and rows.height else [rows]:
            own = own.drop_nulls(["lower", "upper"]) if own.height else own  # the band is drawn between pairs
            for name, column in (("Lower", "lower"), ("90% interval", "upper"), ("Forecast", "forecast")):
                self.add(name, column, own, column, "issued" if of_periods else "time")


def numbers_in(rows: pl.DataFrame) -> list[str]:
    """An event's id is a name."""
    numbers = [name for name, type_ in rows.schema.items() if type_.is_numeric() or type_ == pl.Boolean]
    return [name for name in numbers if name != "id" or "detail" not in rows]


def of_sample(rows: pl.DataFrame) -> dict[str, Any]:
    """Of one device."""
    chart, rows = Chart(), rows.unique("time", keep="last").sort("time").tail(400)
    if {"forecast", "lower", "upper", "actual"} <= {*rows.columns}:
        chart.add_forecasts(rows)
        chart.add("Actual", "actual", rows, "actual")
    elif "detail" not in rows:
        for name in numbers_in(rows)[-_COLUMNS:]:
            chart.add(name, "", rows, name)
    return vars(chart)


def of_table(caller: Caller, org: str, wanted: Wanted) -> Chart:
    run, shared = caller.readable(org, "run", wanted.run)
    contents, chart, table = Contents.of(caller, run), Chart(), wanted.table
    everyone = latest_of(caller, org, wanted.run, table, wanted.key)
    latest, is_forecast = everyone.head(len(wanted.key) or _KEYS), table in contents.forecasts
    if not (latest.height and latest["time"].count()):
        chart.note = f"It has no rows of {quoted(wanted.key)} yet." if wanted.key else ""
        return chart
    chart.note = f"The first {_KEYS} of {everyone.height:,} devices." if everyone.height > latest.height else ""
    keys, end = latest["key"].to_list(), latest.select(pl.max("issued" if is_forecast else "time")).item()
    start = wanted.start or end - length_of(wanted.span) * MICROSECOND
    last = wanted.end or latest.select(pl.max("time")).item()
    chart.span = [1000 * own.timestamp() for own in (start, last)]

    def read(name: str, view: type[views.View], **more: Any) -> pl.DataFrame:
        asked = view.model_validate({"key": keys, "start": start, "end": last, "format": "arrow", **more})
        return frame_of(results.viewed(caller, org, wanted.run, name, asked))

    def curve(name: str, columns: Sequence[str]) -> pl.DataFrame:
        return read(name, views.Curve, column=columns, every=_bucket(last - start))

    if table in contents.totals:
        chart.add_forecasts(read(table, views.Issues, key=keys[:1]), of_periods=True)
    elif is_forecast and len(keys) == 1 and not wanted.column:
        chart.add_forecasts(curve(table, ["forecast", "lower", "upper"]))
        if shared is None and (actuals := contents.actuals(table)):
            chart.add("Actual", "actual", curve(actuals, ["actual"]), "actual")
    elif columns := wanted.column or (["forecast"] if is_forecast else numbers_in(latest)):
        rows = curve(table, columns := columns[: len(wanted.column) or (_COLUMNS if len(keys) == 1 else 1)])
        for (key,), own in rows.group_by("key", maintain_order=True):
            for name in (name for name in columns if name in numbers_in(own)):
                chart.add(name if len(keys) == 1 else key if len(columns) == 1 else f"{key} {name}", "", own, name)
    for name in contents.events if len(keys) == 1 and shared is None else ():
        if (events := read(name, views.Events)).height:
            ends = pl.col("start").clip(start), pl.col("end").fill_null(max(end, start))
            chart.events += events.tail(_MOST_EVENTS).select("kind", *(own.dt.epoch("ms") for own in ends)).to_dicts()
    return chart


def latest_of(caller: Caller, org: str, run: str, table: str, keys: list[str]) -> pl.DataFrame:
    answer = results.results_latest(caller, org, run, table, views.Columns(key=keys, format="arrow"))
    return frame_of(answer)


def _bucket(span: timedelta) -> str:
    return next((own for own in _BUCKETS if span <= _MOST_POINTS * length_of(own) * MICROSECOND), _BUCKETS[-1])
