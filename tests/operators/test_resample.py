from datetime import UTC, datetime

import polars as pl
import pytest
from pytest import approx
from sample import DAY, HOUR, MINUTE, START, apply, at, flow_of, readings, series

import headwater as hw

COUNTER, STATE = ({"sentinels": "keep", "columns": {"x": {"kind": kind}}} for kind in ("counter", "state"))


def resampled(rows, every="1h", source=None, how=None, **flow):
    return apply({"type": "resample", "every": every, "how": how}, rows, source, **flow)


def test_a_day_on_which_the_clocks_go_back_has_25_hours():
    steady = series([1.0] * (25 * 4 + 1), 15 * MINUTE, datetime(2023, 10, 28, 22, tzinfo=UTC))
    assert resampled(steady, "1h", how="integral", timezone="Europe/Berlin")["x"].to_list() == [1.0] * 25
    day = resampled(steady, "1d", how="integral", timezone="Europe/Berlin")
    assert day.rows() == [("a", datetime(2023, 10, 29, 23, tzinfo=UTC), 25.0)]


def test_old_readings_keep_their_own_time():
    rows = readings(("a", "10:00:10", 1), ("a", "10:00:20", 2), ("a", "10:00:30", 3))
    assert resampled(rows, "1m").rows() == [("a", at("10:01"), 2.0)]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("first", [1, None, 6]),
        ("last", [4, None, 6]),
        ("mean", [2.5, None, 6]),
        ("sum", [5, None, 6]),
        ("min", [1, None, 6]),
        ("max", [4, None, 6]),
        ("linear", [4, 5, 6]),
        ("integral", [1.25, 4.5, 5.5]),
    ],
)
def test_each_method_over_buckets_that_include_their_end(how, expected):
    out = resampled(readings(("a", "00:30", 1), ("a", "01:00", 4), ("a", "03:00", 6)), how=how)
    assert out["time"].to_list() == [at("01:00"), at("02:00"), at("03:00")]
    assert out["x"].to_list() == expected


def test_an_amount_is_summed_and_text_holds():
    rows = series([1, 2, 3, 4], 30 * MINUTE, at("00:30")).with_columns(mode=pl.Series(["eco", None, None, None]))
    assert resampled(rows, source={"columns": {"x": {"kind": "amount"}}})["x", "mode"].rows() == [
        (3, "eco"),
        (7, "eco"),
    ]


def test_a_state_holds_until_it_changes():
    rows = readings(("a", "00:00", 0), ("a", "10:00", 700), ("a", "10:01", 0))
    assert resampled(rows, "24h", STATE, "integral")["x"].sum() == approx(11.67, abs=0.005)
    rows = readings(("a", "00:00", 10), ("a", "00:15", 30), ("a", "03:00", 0))
    assert resampled(rows, source=STATE)["x"].to_list() == [10, 25, 30, 30]


@pytest.mark.parametrize(
    ("values", "used", "flagged"),
    [
        ([55.0, 0, 55.2], 0.2, ["x=0.0"]),
        ([55.0, 0, 0, 0, 55.2], 0.2, ["x=0.0"]),
        ([55.0, 0, 0.1, 0.3], 0.3, []),
        ([55.0, 55.1, 0.1, 0.2], 0.3, []),
        ([215.6, 215.7, 215.6, 215.8], 0.2, ["x=215.6"]),
        ([215.7, 215.5, 215.6, 215.8], 0.1, ["x=215.5"]),
        ([50_000, 50_001, 1200, 1201], 2, []),
        ([1, None, 3], 2, []),
        ([55, 56, 99999, 57, 58], 3, ["x=99999.0"]),
        ([55.2, 65535, 55.4], 0.2, ["x=65535.0"]),
        ([55, 56, 500, 501], 446, []),
        ([55, 56, 50_000, 50_001], 2, []),
    ],
)
def test_a_counter_tells_glitches_from_resets(values, used, flagged):
    flow = flow_of({"type": "resample", "every": "1h"}, COUNTER)
    results = hw.run(flow, {"rows": series(values, 10 * MINUTE, at("00:05"))})
    assert results["step"]["x"].sum() == approx(used)
    assert results["rejected"].filter(reason="counter glitch", column="x")["detail"].to_list() == flagged


def test_a_counters_rise_is_shared_between_hours():
    out = resampled(readings(("a", "08:00:13", 100), ("a", "09:00:13", 105)), source=COUNTER)
    assert out.row(0) == ("a", at("09:00"), approx(4.98, abs=0.005))
    assert out["x"].sum() == approx(5)


def test_months_and_weeks_start_at_local_midnight():
    rows = series([1.0] * 70, DAY, at("12:00"))
    months = resampled(rows, "1mo", how="sum", timezone="America/New_York")
    assert months["time", "x"].rows()[:2] == [(at("05:00", "2024-02-01"), 31), (at("05:00", "2024-03-01"), 29)]
    assert resampled(rows, "1w", how="sum").row(0) == ("a", START + 7 * DAY, 7)


def test_each_device_may_have_its_own_zone():
    rows = pl.concat(series([1.0] * 3, start=at("10:00"), key=key) for key in "ab")
    out = resampled(rows, "1d", devices={"b": {"timezone": "Asia/Tokyo"}})
    assert out["time"].to_list() == [START + DAY, at("15:00")]


def test_a_very_long_gap_gets_no_buckets():
    rows = pl.concat([series([1.0]), series([2.0], start=START + 300 * DAY)])
    assert resampled(rows, "1s")["x"].to_list() == [1, 2]


def test_rows_that_arrive_at_uneven_delays_are_not_late():
    rows = series(range(12), 15 * MINUTE, at("00:15")).with_columns(got=pl.col("time") + 2 * HOUR)
    assert resampled(rows, source={"arrived": "got"}, how="sum")["x"].to_list() == [6, 22, 38]


def test_a_counter_and_a_state_bridge_weeks_without_a_reading():
    rows = pl.concat([series([0, 1]), series([500, 501], start=START + 20 * DAY)])
    assert resampled(rows, source=COUNTER)["x"].sum() == approx(501)
    assert resampled(rows, source=STATE, how="integral")["x"].sum() == approx(479 + 500)
