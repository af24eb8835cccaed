"""The error of period totals on the real fleets, beside pro-rata extrapolation.

The truth and the peer are computed here, from the same readings. A missing reading is interpolated between the nearest
days that have one at that time of day, so during a gap the peer knows a little of the future. A device's period starts
no earlier than its first reading. Each error is a share of the device's true total.
"""

import json
import sys
from datetime import timedelta
from pathlib import Path

import polars as pl
from measuring import finish, show

import headwater as hw

FIRST_YEAR, WITH_HISTORY = 0.85, 0.7
YEARS = {
    "campus": {2019: FIRST_YEAR, 2020: WITH_HISTORY},
    "homes": {2013: FIRST_YEAR},
    "water": {2021: FIRST_YEAR, 2022: WITH_HISTORY},
}
PERIODS = {"year": "1y", "month": "1mo", "week": "1w", "day": "1d"}
GOOD = 0.1


def forecasts(folder, place, until, weather=True):
    step = {"type": "period_end", "input": "readings", "until": until, "with": ["weather"] if weather else []}
    sources = {name: {"type": "file", "path": str(folder / f"{name}.parquet")} for name in ("readings", "weather")}
    steps = {"devices": step, "all": {"type": "total", "input": "devices"}}
    return hw.run({**place, "sources": sources, "steps": steps}, threads=1)["all"]


def without_gaps(readings):
    step = readings.sort("key", "time")["time"].diff().mode()[0]
    grid = readings.group_by("key").agg(time=pl.datetime_range(pl.min("time"), pl.max("time"), step)).explode("time")
    used = pl.col(readings.columns[-1]).interpolate().forward_fill().backward_fill()
    rows = grid.join(readings, ["key", "time"], "left").sort("key", "time")
    return rows.select("key", "time", start=pl.col("time") - step, used=used.over("key", pl.col("time").dt.time()))


def truths(readings, zone, period):
    """After each reading of a period that the data completes: the true total, and the peer's forecast."""
    begins, ours = pl.col("start").dt.convert_time_zone(zone).dt.truncate(period), ["key", "end"]
    rows = readings.with_columns(year=begins.dt.year(), end=begins.dt.offset_by(period).dt.convert_time_zone("UTC"))
    since = pl.min("start").over(ours)
    share = (pl.col("time") - since) / (pl.col("end") - since)
    rows = rows.with_columns(truth=pl.sum("used").over(ours), peer=pl.col("used").cum_sum().over(ours) / share)
    # The files stop one reading short of the year's end.
    complete = pl.max("time").over(ours) >= pl.col("end") - timedelta(hours=1)
    return rows.filter(complete, pl.col("truth") > 0).select("key", "year", "truth", "peer", issued="time", time="end")


def errors(out, truth):
    return truth.join(out, ["key", "issued", "time"], "inner").with_columns(
        ours=(pl.col("forecast") / pl.col("truth") - 1).abs(),
        theirs=(pl.col("peer") / pl.col("truth") - 1).abs(),
        held=pl.col("truth").is_between("lower", "upper"),
    )


def first_good_day(rows, column, zone):
    """The day of the year from which the fleet's mean error stays under `GOOD`."""
    days = rows.group_by(day=pl.col("issued").dt.convert_time_zone(zone).dt.ordinal_day()).agg(pl.mean(column))
    return (days.filter(pl.col(column) >= GOOD)["day"].max() or days["day"].min() - 1) + 1


def ratio(rows):
    return rows["ours"].mean() / rows["theirs"].mean()


for name, years in YEARS.items():
    folder = Path(sys.argv[1]).resolve() / "data/fleets" / name
    place = json.loads((folder / "place.json").read_text())
    readings, zone = without_gaps(pl.read_parquet(folder / "readings.parquet")), place["timezone"]
    truth = truths(readings, zone, PERIODS["year"])
    midnights = pl.col("issued").dt.convert_time_zone(zone).dt.time() == pl.time(0)
    truth = truth.filter(midnights, pl.col("issued") < pl.col("time"))
    scored, blind = (errors(forecasts(folder, place, "year", weather), truth) for weather in (True, False))
    for year, target in years.items():
        rows, title = scored.filter(year=year), f"{name} {year}"
        show(f"{title}: MAPE over pro-rata's", ratio(rows), at_most=target)
        show(f"{title}: the same without weather", ratio(blind.filter(year=year)))
        show(f"{title}: MAPE", 100 * rows["ours"].mean(), "%")
        show(f"{title}: pro-rata's MAPE", 100 * rows["theirs"].mean(), "%")
        show(f"{title}: under 10% from day", first_good_day(rows, "ours", zone))
        show(f"{title}: pro-rata under 10% from day", first_good_day(rows, "theirs", zone))
        show(f"{title}: answered", rows.height / truth.filter(year=year).height, at_least=0.98)
        show(f"{title}: coverage", rows["held"].mean())
    for until, period in PERIODS.items():
        out = forecasts(folder, place, until)
        rows, total = errors(out, truths(readings, zone, period)), out.filter(key="total").drop_nulls()
        if until != "year":
            show(f"{name}, {until}: MAPE over pro-rata's", ratio(rows))
            # A few periods in which a home used almost nothing can decide the MAPE.
            ours, theirs = ((rows[column] * rows["truth"]).sum() for column in ("ours", "theirs"))
            show(f"{name}, {until}: absolute error over pro-rata's", ours / theirs)
            show(f"{name}, {until}: coverage", rows["held"].mean())
        if total.height:
            show(
                f"{name}, {until}: the total's coverage",
                total["actual"].is_between(total["lower"], total["upper"]).mean(),
            )
finish()
