"""When forecasts are issued, and for which times. How good they are is tested with the model."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sample import DAY, HOUR, MINUTE, START, apply, at, series, simulated

import headwater as hw


def forecasts(rows, source=None, flow=None, **step):
    return apply({"type": "forecast", **step}, rows, source, **(flow or {}))


def issues(out):
    return out.group_by("issued", maintain_order=True).agg(pl.len(), first=pl.min("time"), last=pl.max("time")).rows()


def test_it_answers_from_the_second_day_and_at_the_end_of_the_data():
    out = forecasts(series(range(54)))
    assert out.columns == ["key", "issued", "time", "forecast", "mean", "lower", "upper", "actual"]
    moments = [START + DAY, START + 2 * DAY, START + 53 * HOUR]
    assert issues(out) == [(moment, 24, moment + HOUR, moment + DAY) for moment in moments]
    assert out["actual"].to_list()[:30] == [*range(25, 54), None]


def test_nothing_is_issued_twice_when_the_data_ends_on_schedule():
    assert [moment for moment, *_ in issues(forecasts(series(range(49))))] == [START + DAY, START + 2 * DAY]


def test_a_missing_hour_leaves_the_forecast_complete():
    out = forecasts(series(range(48), start=at("01:00")).filter(pl.col("x") != 45)).filter(issued=START + 2 * DAY)
    assert out["time"].to_list() == [START + 2 * DAY + HOUR * i for i in range(1, 25)]
    assert out["forecast", "lower", "upper"].null_count().row(0) == (0, 0, 0)


def test_each_device_has_its_own_step_and_phase():
    rows = pl.concat([series(range(200), 15 * MINUTE), series(range(50), HOUR, at("00:30"), "b")])
    out = forecasts(rows, horizon="2h", every="24h").filter(issued=START + DAY)
    assert out.filter(key="a").height == 8
    assert out.filter(key="b")["time"].to_list() == [at("00:30", "2024-01-02"), at("01:30", "2024-01-02")]


def test_wobbling_stamps_fall_on_a_round_grid():
    wobble = pl.Series(np.random.default_rng(0).integers(-20e6, 20e6, 200)).cast(pl.Duration("us"))
    out = forecasts(series(range(200), start=at("01:00")).with_columns(pl.col("time") + wobble))
    third = out.filter(issued=START + 3 * DAY)
    assert third["time"].to_list() == [START + 3 * DAY + HOUR * i for i in range(1, 25)]
    assert third["actual"].to_list() == list(range(72, 96))


def test_a_change_of_step_is_followed():
    out = forecasts(pl.concat([series([1] * 72), series([1] * 300, 15 * MINUTE, START + 3 * DAY)]))
    assert [count for _, count, *_ in issues(out)][:5] == [24, 24, 24, 96, 96]


def test_daily_readings_stay_at_local_midnight_across_a_clock_change():
    days = pl.datetime_range(datetime(2024, 3, 1), datetime(2024, 3, 28), "1d", time_zone="Europe/Berlin", eager=True)
    out = forecasts(pl.DataFrame({"time": days, "x": 1.0}), horizon="1w", flow={"timezone": "Europe/Berlin"})
    assert out["time"].max() > datetime(2024, 4, 1, tzinfo=UTC)
    assert out["time"].dt.convert_time_zone("Europe/Berlin").dt.hour().unique().to_list() == [0]


def test_seconds_ahead():
    out = forecasts(series(range(100), timedelta(seconds=1)), horizon="10s")
    assert [count for _, count, *_ in issues(out)] == [10] * 10


def test_a_silent_device_is_forecast_for_14_days_and_again_when_it_returns():
    rows = pl.concat([series([1] * 49), series([1] * 30, start=START + 40 * DAY)])
    days = [(moment - START).days for moment, *_ in issues(forecasts(rows))]
    assert days == [*range(1, 17), 40, 41, 41]


def test_tomorrow_is_the_next_local_day_from_day_old_readings():
    rows = series(range(24 * 6), start=datetime(2024, 3, 26, tzinfo=UTC))
    settings = {"source": {"delay": "24h"}, "flow": {"timezone": "Europe/Berlin"}, "at": "09:00", "for": "tomorrow"}
    out = forecasts(rows, **settings).with_columns(pl.col("issued", "time").dt.convert_time_zone("Europe/Berlin"))
    summary = [
        (f"{issued:%d %H}", count, f"{first:%d %H}", f"{last:%d %H}") for issued, count, first, last in issues(out)
    ]
    assert summary[2:5] == [
        ("29 09", 24, "30 01", "31 00"),
        ("30 09", 23, "31 01", "01 00"),
        ("31 09", 24, "01 01", "02 00"),
    ]
    assert summary[-1] == ("02 09", 24, "03 01", "04 00")

    too_new = pl.col("time") > datetime(2024, 3, 29, 8, tzinfo=UTC)
    changed = forecasts(rows.with_columns(x=pl.when(too_new).then(0).otherwise("x")), **settings)
    until = pl.col("issued").dt.epoch("s") <= datetime(2024, 3, 30, 8, tzinfo=UTC).timestamp()
    assert changed.filter(until)["forecast"].to_list() == out.filter(until)["forecast"].to_list()


def test_a_counter_is_forecast_as_what_it_uses():
    rows = series([*range(1000, 1400, 2), 0, *range(1402, 1500, 2)])
    out = forecasts(rows, {"columns": {"x": {"kind": "counter"}}})
    assert out["actual"].drop_nulls().unique().to_list() == [2]
    assert out["forecast"].to_list() == approx([2] * out.height, abs=0.01)


def test_made_up_values_are_not_learned_and_a_cut_off_bucket_is_not_either():
    rows = series([1.0] * 410, 15 * MINUTE, at("00:15")).filter(
        ~pl.col("time").is_between(START + 60 * HOUR, START + 70 * HOUR)
    )
    for how, level in (("sum", 4), ("integral", 1)):
        steps = {"r": {"type": "resample", "input": "rows", "every": "1h", "how": how}}
        steps["f"] = {"type": "forecast", "input": "r"}
        out = hw.run({"sources": {"rows": {"type": "input"}}, "steps": steps}, {"rows": rows})["f"]
        assert out.filter(time=START + 65 * HOUR)["actual"].to_list() == [None]
        assert out.filter(time=START + 103 * HOUR)["actual"].to_list() == [None, None]
        assert out["forecast"][-24:].to_list() == approx([level] * 24, rel=0.2)


@pytest.mark.filterwarnings("ignore:.*had values for only")
def test_the_last_issue_waits_for_a_weather_forecast_that_came_a_little_later():
    weather = pl.DataFrame({"issued": START + 54 * HOUR, "time": [START + 55 * HOUR], "t": 1.0})
    assert hw.forecast(series(range(49)), with_=weather)["issued"].max() == START + 54 * HOUR
    assert hw.forecast(series(range(49)), with_=series(range(500)).drop("key"))["issued"].max() == START + 2 * DAY


def test_the_total_adds_up_and_has_an_honest_interval():
    out = hw.forecast(simulated(devices=30, days=200), at="09:00", for_="tomorrow", delay="24h", total=True)
    total, devices = out.filter(key="total"), out.filter(pl.col("key") != "total")
    sums = devices.group_by("issued", "time").agg(pl.sum("mean", "actual")).sort("issued", "time")
    assert total["mean"].to_list() == approx(sums["mean"].to_list())
    scored = total.drop_nulls()
    assert scored["actual"].to_list() == approx(sums["actual"][: scored.height].to_list())
    assert scored.height > 190 * 24
    assert scored["mean"].sum() / scored["actual"].sum() == approx(1, abs=0.02)
    assert scored["actual"].is_between(scored["lower"], scored["upper"]).mean() == approx(0.9, abs=0.03)


def test_the_totals_actual_is_missing_if_a_device_is():
    hole = START + 50 * HOUR
    rows = simulated(devices=3, days=5).filter((pl.col("key") != "meter-1") | (pl.col("time") != hole))
    total = hw.forecast(rows, total=True).filter(pl.col("time") <= START + 5 * DAY, key="total")
    assert total.filter(pl.col("actual").is_null())["time"].to_list() == [hole]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": "3w"}, "two weeks at most"),
        ({"horizon": "24h", "for_": "tomorrow"}, "Leave out the horizon"),
        ({"at": "09:00", "every": "6h"}, "must be like 1d"),
        ({"at": "9 am"}, "not a time of day"),
        ({"horizon": "1m"}, "no device could be forecast"),
        ({"target": "y"}, 'no column "y"'),
        ({"horizn": "1h"}, 'Did you mean "horizon"'),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(options, message):
    with pytest.raises(hw.HeadwaterError, match=message):
        hw.forecast(series([1.0] * 2, DAY / 2 + HOUR), **options)


def test_a_burst_from_one_device_does_not_stop_the_fleet():
    rows = pl.concat([series([1] * 60), series([1, 1], timedelta(milliseconds=200), key="burst")])
    with pytest.warns(UserWarning) as caught:
        assert hw.forecast(rows)["key"].unique().to_list() == ["a"]
    assert "step too short" in str(caught[0].message)
    assert "lacks 1 device" in str(caught[1].message)


def test_devices_of_different_steps_have_a_total_only_after_resampling():
    rows = pl.concat([series([1] * 100), series([1] * 200, 30 * MINUTE, key="b")])
    with pytest.raises(hw.HeadwaterError, match="steps or stamps differ"):
        hw.forecast(rows, total=True)
    assert hw.forecast(rows, total=True, step="1h").filter(key="total")["mean"][-1] == approx(2)


def test_an_undeclared_counter_is_pointed_out():
    with pytest.warns(UserWarning, match="--kind x=counter"):
        hw.forecast(series(range(100)))


@pytest.mark.parametrize("model", ["default", "least_squares"])
def test_quantiles_hold_their_levels_and_never_cross(model):
    values = np.tile(10 + np.sin(np.arange(24)), 400) + np.random.default_rng(0).exponential(size=24 * 400)
    levels = [0.01, 0.05, 0.1, 0.3, 0.5, 0.8, 0.975, 0.995]
    rows = pl.concat([series(values), series(values[::-1], key="b")])
    out = hw.forecast(rows, quantiles=levels[::-1], model=model, total=True)
    order = ["q1", "q5", "lower", "q10", "q30", "q50", "q80", "upper", "q97_5", "q99_5"]
    assert (np.diff(out.select(order).to_numpy()) >= -1e-12).all()
    assert out["q50"].equals(out["forecast"]) == (model == "default")
    late = out.filter(pl.col("time") > START + 100 * DAY, key="a").drop_nulls()
    for level, name in zip(levels, late.select("^q.*$").columns, strict=True):
        tolerance = 0.1 * min(level, 1 - level) + 0.02
        assert (late["actual"] <= late[name]).mean() == pytest.approx(level, abs=tolerance)


@pytest.mark.parametrize("per", ["key", "fleet"])
@pytest.mark.parametrize("model", ["least_squares", "forest", "neighbours", "lightgbm", "sklearn:Ridge"])
def test_another_model_beats_last_week_and_has_an_honest_interval(model, per):
    rows = simulated(devices=2, days=90).with_columns(pl.col("load") * pl.when(key="meter-0").then(1000).otherwise(1))
    ours, plain = (
        hw.forecast(rows, model=name, per=per).filter(pl.col("time") > START + 45 * DAY).drop_nulls()
        for name in (model, "last_week")
    )
    error = ((pl.col("forecast") - pl.col("actual")).abs() / pl.mean("actual").over("key")).mean()
    assert ours.select(error).item() < plain.select(error).item()
    assert 0.85 < ours.select(pl.col("actual").is_between("lower", "upper").mean()).item() < 0.95
    assert not ours["fallback"].any()


def test_the_default_model_stands_in_until_another_has_an_answer():
    rows = simulated(devices=1, days=12)
    other, default = hw.forecast(rows, model="last_week"), hw.forecast(rows)
    assert other["fallback"].head(24 * 6).all() and not other["fallback"].tail(48).any()
    assert other["forecast"].head(24 * 6).equals(default["forecast"].head(24 * 6))


def test_until_gives_the_periods_total():
    out = hw.forecast(series([2.0] * 24 * 70, start=START + HOUR), until="month", quantiles=[0.2], total=True)
    february = out.filter(time=START + 60 * DAY, key="a")
    assert february["actual"].unique().to_list() == [2 * 24 * 29]
    assert february["forecast"].to_list() == pytest.approx([2 * 24 * 29] * 29, rel=0.02)
    assert out.select(pl.col("q20").is_between("lower", "forecast").all()).item()


def test_bursts_that_recur_count_in_a_periods_total():
    values = np.where(np.arange(24 * 95) % 240 == 100, 5000.0, 1.0)
    actuals = (
        hw.forecast(series(values, start=START + HOUR), until="month").group_by("time", maintain_order=True).first()
    )
    assert actuals["actual"].to_list()[:3] == [None, values[24 * 31 : 24 * 60].sum(), values[24 * 60 : 24 * 91].sum()]
