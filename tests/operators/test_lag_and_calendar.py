from datetime import UTC, date, datetime

import polars as pl
from sample import DAY, HOUR, apply, at, readings, series


def test_a_lag_onto_a_missing_reading_is_missing():
    rows = series([0, 1, 2, 3, 4, 5]).filter(pl.col("x") != 2)
    out = apply({"type": "lag", "lags": [1, "2h"], "add": ["lag", "diff"]}, rows)
    assert out["x_lag_1"].to_list() == [None, 0, 1, 3, 4]
    assert out["x_lag_2h"].to_list() == [None, None, 1, None, 3]
    assert out["x_diff_2h"].to_list() == [None, None, 2, None, 2]


def test_a_lag_copes_with_wobbling_stamps_and_a_state_holds():
    rows = readings(("a", "00:00:02", 1), ("a", "01:00:01", 2), ("a", "02:00:03", 3), ("a", "09:00", 4))
    assert apply({"type": "lag", "lags": "1h"}, rows)["x_lag_1h"].to_list() == [None, 1, 2, None]
    assert apply({"type": "lag", "lags": "1h"}, rows, {"columns": {"x": {"kind": "state"}}})["x_lag_1h"][-1] == 3


def test_local_hours_skip_the_one_that_the_clock_skips():
    rows = series([0] * 6, HOUR, datetime(2025, 10, 4, 13, tzinfo=UTC))
    assert apply({"type": "calendar"}, rows, timezone="Australia/Sydney")["hour"].to_list() == [23, 0, 1, 3, 4, 5]


def test_sundays_are_no_holidays_in_sweden():
    out = apply({"type": "calendar"}, series([0] * 366, DAY, at("12:00")), holidays="SE")
    holidays = out.filter(holiday=1)["time"].dt.date().to_list()
    assert date(2024, 6, 6) in holidays
    assert date(2024, 3, 31) in holidays  # Easter
    assert len(holidays) < 20


def test_dates_agree_with_polars_over_many_years():
    rows = series([0] * 3000, 7 * DAY + 5 * HOUR, datetime(1962, 1, 1, tzinfo=UTC))
    out = apply({"type": "calendar"}, rows, timezone="America/St_Johns")
    local = rows["time"].dt.convert_time_zone("America/St_Johns").dt
    expected = [local.hour(), local.weekday(), local.day(), local.ordinal_day(), local.month()]
    for name, column in zip(["hour", "day_of_week", "day_of_month", "day_of_year", "month"], expected, strict=True):
        assert out[name].to_list() == column.to_list()


def test_closed_days_count_as_holidays_with_days_before_and_after():
    step = {"type": "calendar", "closed": "2024-01-03..2024-01-04"}
    out = apply(step, series([0] * 7, DAY, at("09:00")))
    assert out["holiday"].to_list() == [0, 0, 1, 1, 0, 0, 0]
    assert out["before_holiday"].to_list() == [0, 1, 1, 0, 0, 0, 0]
    assert out["after_holiday"].to_list() == [0, 0, 0, 1, 1, 0, 0]
    assert out["working_hour"].to_list() == [1, 1, 0, 0, 1, 0, 0]


def test_each_device_may_have_its_own_region():
    rows = pl.concat(series([0] * 7, DAY, at("12:00"), key) for key in "ab")
    out = apply({"type": "calendar"}, rows, holidays="DE", devices={"b": {"holidays": "IL"}})
    assert out.filter(weekend=1)["key", "day_of_week"].rows() == [("a", 6), ("a", 7), ("b", 5), ("b", 6)]
    assert out.filter(holiday=1)["key"].to_list() == ["a"]
