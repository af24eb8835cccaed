from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sample import DAY, HOUR, START, apply, flow_of, series, simulated

import headwater as hw

COUNTER = {"columns": {"x": {"kind": "counter"}}}


def totals(rows, until, source=None, step=(), **flow):
    return apply({"type": "period_end", "until": until, **dict(step)}, rows, source, **flow)


def hourly(values, start=START):
    """Amounts, the first of which covers the hour from `start`."""
    return series(values, start=start + HOUR)


def actuals(out):
    return out.drop_nulls("actual").unique("time", maintain_order=True)["actual"].to_list()


def error(out):
    return (out["forecast"] / out["actual"] - 1).abs().mean()


def test_each_day_forecasts_the_end_of_its_month():
    out = totals(hourly([2] * 24 * 60), "month")
    assert out.columns == ["key", "issued", "time", "forecast", "mean", "lower", "upper", "actual"]
    assert out["issued"].to_list() == [START + day * DAY for day in range(1, 61)]
    assert out["time"].dt.month().to_list() == [2] * 30 + [3] * 29 + [4]
    assert actuals(out) == [2 * 24 * 31, 2 * 24 * 29]
    assert out["mean"][5:].to_list() == approx([1488] * 25 + [1392] * 29 + [1488], rel=0.01)


@pytest.mark.parametrize(("month", "day", "hours"), [(3, 31, 23), (10, 27, 25)])
def test_a_day_has_its_local_length(month, day, hours):
    noon = datetime(2024, month, day, 12, tzinfo=UTC)
    out = totals(hourly([1] * 24 * 23, noon - 20 * DAY), "day", timezone="Europe/Berlin")
    today = out.filter(pl.col("time").is_between(noon, noon + DAY))
    assert today["actual"].to_list() == [hours] * hours
    assert today["mean"].to_list() == approx([hours] * hours, rel=0.005)


def test_the_rest_of_a_day_follows_the_usual_hours():
    out = totals(hourly(([0] * 18 + [10] * 6) * 20), "day").filter(pl.col("issued") > START + 10 * DAY)
    assert out["forecast"].to_list() == approx([60] * out.height, rel=0.03)


def test_coming_weekends_and_holidays_count():
    days = pl.date_range(START, START + 151 * DAY, eager=True)
    free = (days.dt.weekday() > 5) | days.cast(pl.String).str.contains("01-01|03-29|04-01|05-01|05-09|05-20")
    rows = series(np.where(free, 2, 10), DAY, START + DAY)
    may = totals(rows, "month", holidays="DE").filter(issued=datetime(2024, 5, 1, tzinfo=UTC))
    assert may["forecast"][0] == approx(may["actual"][0], rel=0.02)


def test_last_years_seasons_are_expected_again():
    days = np.arange(731)
    out = totals(series(10 + 6 * np.cos(2 * np.pi * (days - 20) / 365), DAY, START + DAY), "year")
    assert error(out.filter(pl.col("issued").dt.year() == 2025)) < 0.03


def test_cold_spells_foretell_the_summer():
    inputs = {"rows": simulated(devices=5, days=367), "weather": simulated("weather", days=367).drop("key")}
    flows = (
        flow_of({"type": "period_end", "until": "year", "with": sides}, None, {"weather": {}}, timezone="Europe/London")
        for sides in (["weather"], [])
    )
    informed, blind = (error(hw.run(flow, inputs)["step"]) for flow in flows)
    assert informed < 0.8 * blind


@pytest.mark.parametrize("until", ["day", "week", "month"])
def test_the_interval_holds_and_narrows(until):
    out = totals(simulated(devices=10, days=360), until).drop_nulls()
    assert out["actual"].is_between(out["lower"], out["upper"]).mean() > 0.85
    assert out["forecast"].is_between(out["lower"], out["upper"]).all()
    widths = out.group_by("key", "time").agg(width=pl.col("upper") - pl.col("lower"))["width"]
    assert widths.list.last().mean() < 0.3 * widths.list.first().mean()
    assert widths.list.first().mean() < 0.5 * out["actual"].mean()


def test_missing_amounts_are_estimated_but_too_many_leave_no_actual():
    values = np.ones(24 * 21)
    values[200:220] = values[350:450] = np.nan
    out = totals(hourly(values).drop_nans(), "week")
    assert actuals(out) == approx([168, 168])
    assert out["mean"].to_list() == approx([168] * out.height, rel=0.01)


def test_hours_that_never_have_readings_use_nothing():
    rows = hourly([1] * 24 * 28).filter(pl.col("time").dt.hour().is_between(7, 18))
    assert actuals(totals(rows, "week"))[1:] == approx([84, 84], rel=0.02)


def test_a_late_starter_counts_from_its_start():
    out = totals(hourly([1] * 24 * 10, START + 4 * DAY), "week")
    assert actuals(out) == [72, 168]
    assert out["mean"][0] == approx(72)


def test_a_counter_counts_through_gaps_glitches_and_resets():
    levels = 5000.0 + 2 * np.arange(24 * 21 + 1)
    levels[400:] -= levels[399]
    levels[30:130], levels[250], levels[270] = np.nan, 0, 1e30
    results = hw.run(flow_of({"type": "period_end", "until": "week"}, COUNTER), {"rows": series(levels).drop_nans()})
    assert actuals(results["step"]) == approx([336] * 3)
    assert results["rejected"]["reason"].to_list() == ["counter glitch"] * 2


def test_a_meter_read_about_monthly_is_forecast_every_day():
    days = np.cumsum([0, *np.random.default_rng(0).integers(20, 45, 26)])
    rows = pl.DataFrame({"key": "a", "time": [START + int(day) * DAY for day in days], "x": 900.0 + 10 * days})
    out = totals(rows, "year", COUNTER)
    assert out.height == days[-1] - days[1] + 1
    assert actuals(out) == approx([3660, 3650])
    assert error(out) < 0.02


def test_silence_means_no_use_if_only_changes_are_reported():
    rows = series([*range(49), *[None] * 24 * 20, 49]).drop_nulls()
    assert actuals(totals(rows, "week", COUNTER | {"reports": "on_change"})) == [48, 0, 0]


def test_a_silent_device_is_forecast_for_two_weeks():
    rows = pl.concat([hourly([1] * 48), series([1] * 24 * 40, key="b")])
    assert totals(rows, "month").filter(key="a")["issued"].max() == START + 16 * DAY


def test_delayed_readings_count_for_their_own_period():
    out = totals(hourly([1] * 24 * 28), "week", {"delay": "36h"}, {"at": "09:00"})
    assert (out["issued"].dt.hour() == 9).all()
    assert (out["time"] - out["issued"]).is_between(0 * DAY, 7 * DAY).all()
    assert actuals(out) == [168] * 4
    assert out["mean"].to_list() == approx([168] * out.height, rel=0.01)


@pytest.mark.parametrize("place", [0, 1, 4, 100])
@pytest.mark.parametrize("wild", [1e30, -1e30, 50_000])
def test_a_wild_amount_is_left_out(place, wild):
    values = np.full(24 * 31, 3.0)
    values[place] = wild
    results = hw.run(flow_of({"type": "period_end", "until": "month"}), {"rows": hourly(values)})
    assert results["step"]["mean"].to_list()[:30] == approx([3 * 24 * 31] * 30, rel=0.02)
    assert results["rejected"]["reason"].to_list() == ["outlier"]


def test_a_lasting_change_is_followed_within_three_weeks():
    out = totals(hourly([1] * 24 * 70 + [100] * 24 * 42), "week")
    assert error(out.filter(pl.col("issued") >= START + 91 * DAY)) < 0.05


def test_a_device_that_gives_back_has_a_negative_total():
    out = totals(hourly([-1] * 24 * 14), "week")
    assert out["forecast"].to_list() == approx([-168] * 14, rel=0.01)


def test_the_peers_are_pro_rata_and_the_period_before():
    results = hw.run(flow_of({"type": "period_end", "until": "week"}), {"rows": hourly([1] * 168 + [2] * 48)})
    out = pl.concat(results.of_pieces("step", lambda rows: rows))
    assert out["last_day"].to_list() == approx([168] * 6 + [None, 336, 336])
    assert out["last_week"].to_list() == [None] * 6 + [168] * 3


def test_a_total_adds_up_the_devices():
    flow = flow_of({"type": "period_end", "until": "week"})
    flow["steps"]["all"] = {"type": "total", "input": "step"}
    out = hw.run(flow, {"rows": simulated(devices=20, days=210)})["all"].drop_nulls()
    total = out.filter(key="total")
    sums = out.filter(pl.col("key") != "total").group_by("issued").agg(pl.sum("mean", "actual")).sort("issued")
    assert total["mean"].to_list() == approx(sums["mean"].to_list())
    assert total["actual"].to_list() == approx(sums["actual"].to_list())
    assert total["actual"].is_between(total["lower"], total["upper"]).mean() > 0.7


def test_the_last_forecast_comes_at_the_end_of_the_data():
    out = totals(series([1] * 100, timedelta(minutes=30)), "year")
    assert out["issued"].to_list() == [START + DAY, START + 2 * DAY, START + 49.5 * HOUR]


@pytest.mark.parametrize(
    ("step", "source", "message"),
    [
        ({"until": "decade"}, {}, "until"),
        ({"at": "09:00", "every": "6h"}, {}, "must be like 1d"),
        ({}, {"columns": {"x": {"kind": "state"}}}, "has no total"),
        ({"with": "weather"}, {}, "only the temperature"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(step, source, message):
    weather = series([1, 2], name="wind").with_columns(rain=0.0)
    flow = flow_of({"type": "period_end", "until": "week", **step}, source, {"weather": {}})
    with pytest.raises(hw.HeadwaterError, match=message):
        hw.run(flow, {"rows": hourly([1, 2]), "weather": weather})
