"""The default model on made-up series whose best forecast is known."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from sample import DAY, HOUR, START, assert_same, flow_of

import headwater as hw
from headwater.store.checkpoint import read_checkpoint

SECOND = timedelta(seconds=1)
ANSWERS = ["forecast", "mean", "lower", "upper"]


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def drifting(count, persistence, seed=0):
    """An autoregressive series of deviation one."""
    values = noise(count, seed)
    for i in range(1, count):
        values[i] = persistence * values[i - 1] + np.sqrt(1 - persistence**2) * values[i]
    return values


def daily(days):
    return 10 + 3 * np.sin(2 * np.pi * np.arange(24 * days) / 24)


def load(days, seed=0):
    return daily(days) + 0.5 * noise(24 * days, seed)


def table(step=HOUR, key="a", **columns):
    """The first row is one step after midnight, so that each 24 hourly rows are one day's."""
    count = len(next(iter(columns.values())))
    return pl.DataFrame(
        {"key": key, "time": pl.datetime_range(START + step, START + count * step, step, eager=True), **columns}
    )


def outlook(**columns):
    """Hourly forecasts that are issued a day and a half ahead."""
    return table(**columns).with_columns(issued=pl.col("time") - 36 * HOUR)


def run(rows, side=None, source=None, **settings):
    step = {"type": "forecast", **settings} | ({} if side is None else {"with": ["side"]})
    inputs = {"rows": rows} | ({} if side is None else {"side": side})
    out = hw.run(flow_of(step, source, None if side is None else {"side": {}}), inputs)["step"]
    assert out.select(pl.all_horizontal(pl.col(ANSWERS).is_finite().fill_null(False)).all()).item()
    assert out.select(pl.col("forecast").is_between("lower", "upper").all()).item()
    return out


def forecast(values, side=None, step=HOUR, **settings):
    return run(table(step, y=values), side, **settings)


def between(out, first_day, last_day=10_000):
    """The answered rows of some days, counted from zero."""
    return out.filter(pl.col("time").is_between(START + first_day * DAY, START + last_day * DAY, "right")).drop_nulls(
        "actual"
    )


def error(out, first_day, last_day=10_000):
    return between(out, first_day, last_day).select((pl.col("forecast") - pl.col("actual")).abs().mean()).item()


def coverage(out, first_day):
    return between(out, first_day).select(pl.col("actual").is_between("lower", "upper").mean()).item()


def spoiled(values, place, count, bad):
    values = values.copy()
    values[place : place + count] = bad
    return values


NOISE_FLOOR = 0.5 * np.sqrt(2 / np.pi)
"""The error of a perfect forecast of `load`."""


def test_the_second_day_is_forecast_sensibly_and_the_first_weeks_well():
    out = forecast(load(21))
    assert error(out, 1, 2) < 1.6 * NOISE_FLOOR
    assert error(out, 2, 21) < 1.2 * NOISE_FLOOR


def test_a_clean_daily_shape_is_forecast_almost_exactly():
    out = forecast(daily(14))
    assert error(out, 1, 2) < 0.1
    assert error(out, 2) < 0.01


def test_a_clean_weekly_shape_is_forecast_almost_exactly():
    assert error(forecast(daily(42) * np.tile(np.repeat([1, 1, 1, 1, 1, 0.5, 0.3], 24), 6)), 21) < 0.05


@pytest.mark.parametrize("value", [0.0, 5.5, -3.0])
def test_a_constant_is_forecast_as_itself(value):
    assert np.allclose(forecast(np.full(240, value)).select(ANSWERS), value)


def test_a_negative_series_is_forecast_as_well_as_a_positive_one():
    assert error(forecast(-load(40)), 14) < 1.1 * NOISE_FLOOR


@pytest.mark.parametrize("unit", [1.0, 1e5])
def test_solar_power_is_about_zero_at_night_and_never_negative(unit):
    clouds = np.repeat(np.random.default_rng(0).uniform(0.2, 1, 60), 24)
    out = forecast(unit * np.roll(np.maximum(daily(60) - 10, 0).round(6), 9) * clouds)
    assert between(out, 3).filter(pl.col("actual") == 0)["forecast"].mean() < 0.02 * unit
    assert out.select(ANSWERS).to_numpy().min() >= 0


def test_an_intermittent_series_has_a_median_near_zero_and_a_mean_that_adds_up():
    random = np.random.default_rng(0)
    out = between(forecast((random.random(24 * 240) < 0.1) * random.exponential(5, 24 * 240)), 30)
    assert out["forecast"].mean() < 0.2 * out["actual"].mean()
    assert out["mean"].sum() == pytest.approx(out["actual"].sum(), rel=0.15)


def test_a_trend_is_followed():
    assert error(forecast(load(60) + 0.05 * np.arange(24 * 60)), 30) < 1.6 * NOISE_FLOOR


@pytest.mark.parametrize(("factor", "days"), [(10, 7), (100, 7), (0.1, 14), (0.01, 30)])
def test_a_lasting_shift_of_level_is_followed(factor, days):
    values = load(100)
    values[24 * 40 + 5 :] *= factor
    out = forecast(values)
    assert error(out, 44, 47) < 0.1 * 10 * abs(factor - 1)
    assert error(out, 40 + days) < 1.2 * factor * NOISE_FLOOR


def test_days_of_zeros_do_no_lasting_harm():
    assert error(forecast(spoiled(load(80), 24 * 40, 24 * 5, 0.0)), 52) < 1.2 * NOISE_FLOOR


def test_an_outage_of_zeros_is_expected_to_go_on_and_is_forgotten_when_it_ends():
    out = forecast(spoiled(load(60), 24 * 40, 24 * 5, 0.0))
    assert between(out, 41, 45).select("forecast", "mean", "lower").to_numpy().max() == 0
    assert error(out, 46, 50) < 1.2 * NOISE_FLOOR


def test_zeros_that_come_back_every_week_are_learned():
    day = np.arange(24 * 140) // 24
    assert error(forecast(np.where((day > 40) & (day % 7 == 3), 0, load(140))), 105) < 1.5 * NOISE_FLOOR


def test_a_rhythm_that_does_not_keep_to_the_clock_is_followed():
    cycle = np.sin(np.cumsum(2 * np.pi / 5.3 + 0.1 * noise(24 * 90, seed=1)))
    assert error(forecast(load(90) + 2 * cycle, horizon="3h"), 30) < 1.5 * NOISE_FLOOR


@pytest.mark.parametrize("horizon", ["3h", "24h"])
@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_is_forecast_about_as_well_as_by_its_last_value(seed, horizon):
    values = np.cumsum(noise(24 * 200, seed))
    out = between(forecast(values, horizon=horizon), 14).join(
        table(last=values).select("last", issued="time"), "issued"
    )
    assert error(out, 0) < 1.03 * (out["last"] - out["actual"]).abs().mean()
    assert 0.85 < coverage(out, 0) < 0.93


def test_the_interval_of_rare_bursts_stays_near_the_highest_reading():
    random = np.random.default_rng(0)
    values = 0.01 * random.random(24 * 200) + np.repeat(random.random(400) < 0.06, 12)
    out = forecast(values)
    assert out["upper"].max() < 2.5 * values.max()
    assert between(out, 30)["upper"].max() < 1.05 * values.max()


def test_the_interval_follows_a_trend_far_above_the_highest_reading():
    assert coverage(forecast(load(120) + 0.05 * np.arange(24 * 120), horizon="2w", every="1d"), 30) > 0.88


def test_the_first_few_readings_leave_room_above_the_forecast():
    out = forecast(10 + noise(6), step=DAY).filter(pl.col("issued") > START + 3 * DAY)
    assert (out["upper"] > out["forecast"]).all()


def test_a_turbine_is_not_forecast_above_its_capacity():
    wind = drifting(24 * 120, 0.9)
    out = between(forecast(np.clip(0.5 + wind + 0.3 * noise(24 * 120, seed=1), 0, 1), outlook(wind=wind)), 30)
    assert out.select(ANSWERS).to_numpy().max() < 1.005


def test_a_record_that_a_column_foretells_is_forecast():
    heat = np.r_[drifting(24 * 100, 0.9), [6.0] * 24]
    out = between(forecast(load(101) + 3 * heat, outlook(heat=heat)), 100)
    assert error(out, 100) < 1.5
    assert (out["upper"] > out["forecast"]).all()


def test_seconds_ahead_it_beats_the_last_value():
    values = 20 + drifting(7200, 0.9)
    last = table(SECOND, last=values).select("last", issued="time")
    out = between(forecast(values, step=SECOND, horizon="10s"), 0.02).join(last, on="issued")
    assert error(out, 0) < 0.95 * (out["last"] - out["actual"]).abs().mean()


def test_daily_readings_are_forecast_two_weeks_ahead():
    values = np.tile([10, 11, 12, 11, 10, 5, 4], 60) + 0.5 * noise(420)
    assert error(forecast(values, step=DAY, horizon="2w", every="1d"), 70) < 1.25 * NOISE_FLOOR


def test_issuing_more_often_than_the_horizon_costs_no_accuracy():
    assert error(forecast(load(40), every="1h"), 14) < 1.03 * error(forecast(load(40)), 14)


@pytest.mark.parametrize("days", [40, 120])
@pytest.mark.parametrize("deviation", [100, 0.01])
def test_the_interval_covers_nine_in_ten(deviation, days):
    assert 0.88 < coverage(forecast(daily(days) + deviation * noise(24 * days)), 7) < 0.92


def test_skewed_readings_that_come_a_day_late_get_an_unbiased_mean_and_an_honest_interval():
    rows = table(y=daily(300) * np.exp(0.5 * noise(24 * 300)))
    out = between(run(rows, source={"delay": "24h"}, at="09:00", **{"for": "tomorrow"}), 14)
    assert out["mean"].sum() == pytest.approx(out["actual"].sum(), rel=0.02)
    assert 0.88 < coverage(out, 14) < 0.92


@pytest.mark.parametrize("horizon", ["3h", "24h"])
@pytest.mark.parametrize("days", [3, 21])
@pytest.mark.parametrize(("center", "deviation", "persistence"), [(5, 3, 0.0), (10, 3, 0.97), (20, 1, 0.9)])
def test_a_multiple_of_the_temperature_follows_its_forecast(center, deviation, persistence, days, horizon):
    past = center + deviation * drifting(24 * days, persistence)
    out = forecast(2 * past, outlook(temperature=np.r_[past, 1, 5, [9] * 22]), horizon=horizon)
    assert out.filter(pl.col("issued") == START + days * DAY)["forecast"][:3].to_list() == pytest.approx(
        [2, 10, 18], abs=0.2
    )


@pytest.mark.parametrize("stream", [outlook, table])
def test_a_column_of_millions_needs_no_scaling(stream):
    x = np.random.default_rng(0).uniform(0, 2e6, 24 * 30)
    assert between(forecast(10 + x / 1e6, stream(x=x)), 3)["forecast"].is_between(8, 14).all()


def test_a_curve_that_depends_on_two_columns_together_is_learned():
    u, v = drifting(24 * 120, 0.9, seed=1), drifting(24 * 120, 0.9, seed=2)
    power = np.clip(np.hypot(u, v) - 0.5, 0, 1.5) * np.where(u > v, 1, 0.6)
    assert error(forecast(power, outlook(u=u, v=v)), 60) < 0.4 * error(forecast(power), 60)


@pytest.mark.parametrize("stream", [outlook, table])
def test_useless_columns_cost_little(stream):
    useless = stream(**{f"x{i}": drifting(24 * 60, 0.9, seed=i) for i in range(1, 6)})
    assert error(forecast(load(60), useless), 14) < 1.03 * error(forecast(load(60)), 14)


def test_a_column_helps_when_it_is_there_and_does_no_harm_when_it_is_not():
    heat = 3 * drifting(24 * 60, 0.9, seed=1)
    out = forecast(load(60) + heat, outlook(heat=np.where(np.arange(24 * 60) // 24 % 10 < 7, heat, np.nan)))
    assert error(out, 40, 47) < 1.2 * NOISE_FLOOR
    assert error(out, 48, 50) < 1.1 * error(forecast(load(60) + heat), 48, 50)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 65535, 1e30])
@pytest.mark.parametrize(("place", "count"), [(0, 1), (0, 3), (6, 2), (500, 1), (500, 3)])
def test_bad_readings_are_soon_forgotten(place, count, bad):
    days = place // 24 + 2, place // 24 + 12
    assert error(forecast(spoiled(load(35), place, count, bad)), *days) < 1.05 * error(forecast(load(35)), *days)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 65535, 1e30])
@pytest.mark.parametrize(("stream", "place"), [(outlook, 24), (outlook, 500), (table, 21), (table, 501)])
def test_bad_values_in_another_stream_are_soon_forgotten(stream, place, bad):
    heat = 10 + 3 * drifting(24 * 35, 0.9, seed=1)
    clean, dirty = (forecast(load(35) + heat, stream(heat=x)) for x in (heat, spoiled(heat, place, 3, bad)))
    days = place // 24 + 3, place // 24 + 15
    assert error(dirty, *days) < 1.05 * error(clean, *days)


def test_a_device_is_forecast_alike_alone_and_among_others_in_small_batches(small_batches):
    heat = outlook(heat=drifting(24 * 20, 0.9)).drop("key")
    fleet = pl.concat(table(key=key, y=load(20, seed)) for seed, key in enumerate("abc"))
    alone = run(fleet.filter(key="c"), heat)
    small_batches()
    assert_same(run(fleet, heat).filter(key="c"), alone)


def test_the_state_is_small_and_does_not_grow(tmp_path):
    pipeline, rows = hw.Pipeline(flow_of({"type": "forecast"})), table(y=load(4000))
    for part in (rows[:1000], rows[1000:]):
        pipeline.push("rows", part)
        pipeline.save(tmp_path / "state")
        _, arrays = read_checkpoint(tmp_path / "state")
        assert 10_000 < sum(array.nbytes for array in arrays.values()) < 54_000
