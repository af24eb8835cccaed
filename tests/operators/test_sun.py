import numpy as np
import polars as pl
import pytest
from pytest import approx
from sample import DAY, START, apply, at, series

import headwater as hw


def test_the_position_is_that_of_nrels_worked_example():
    rows = pl.DataFrame({"key": "a", "time": [at("19:30:30", "2003-10-17")], "x": 1})
    out = apply({"type": "sun"}, rows, location=[39.742476, -105.1786])
    assert out.select("sun_elevation", "sun_azimuth").row(0) == approx((39.872, 194.340), abs=0.02)


def test_each_device_has_its_own_place():
    rows = pl.concat(series([1], start=at("12:00"), key=key) for key in ("north", "south", "unknown"))
    out = apply({"type": "sun"}, rows, devices={"north": {"location": "80,0"}, "south": {"location": "-23,0"}})
    assert out.sort("key")["clear_sky"].to_list() == [0, approx(1037, abs=1), None]


@pytest.mark.parametrize("model", ["default", "forest"])
@pytest.mark.parametrize("night", [0.0, -0.003, None])
def test_solar_forecasts_are_zero_at_night_and_others_are_not(model, night):
    sky = apply({"type": "sun", "over": "1h"}, series([0] * 24 * 120), location="52,10")["clear_sky"].to_numpy()
    power = sky / 100 * np.random.default_rng(0).uniform(0.2, 1, 120).repeat(24)
    rows = pl.concat([series([p if p else night for p in power], key="roof"), series(power + 1, key="house")])
    out = hw.forecast(rows, location="52,10", model=model, quantiles=[0.99]).filter(pl.col("time") > START + 4 * DAY)
    dark, noon = (out.filter(pl.col("time").dt.hour().is_in(hours)) for hours in ([22, 23, 0, 1, 2], [12]))
    assert not dark.filter(key="roof").select("forecast", "mean", "lower", "upper", "q99").to_numpy().any()
    dark, noon = (rows.filter(pl.col("time") > START + 60 * DAY) for rows in (dark, noon))
    assert dark.filter(key="house")["forecast"].min() > 0.5
    assert noon["forecast"].min() > 1
