from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit

from headwater.core import zones
from headwater.core.times import DAYS, FIXED, HOUR, MONTHS, Period, parse_period, to_datetime, to_moment

NAMES = ["UTC", "Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"]
TABLES = zones.zone_tables(NAMES)


@njit
def next_boundary(zone, moment, period):
    return zones.next_boundary(zone, moment, period, 0)


@njit
def shift(zone, moment, period, times):
    return zones.shift(zone, moment, period, times)


@given(st.sampled_from(NAMES), st.integers(0, 3 * 10**15))
def test_the_next_day_starts_at_the_first_moment_of_a_new_date(name, moment):
    boundary = next_boundary(TABLES[NAMES.index(name)], moment, Period(DAYS, 1))
    before, after = (to_datetime(m).astimezone(ZoneInfo(name)).date() for m in (boundary - 1, boundary))
    assert moment <= boundary <= moment + 25 * HOUR
    assert after - before == timedelta(days=1)


def test_a_month_back_from_the_31st_is_the_end_of_a_shorter_month():
    march, february = (to_moment(datetime(2024, *day, 12, tzinfo=ZoneInfo(NAMES[1]))) for day in ((3, 31), (2, 29)))
    assert shift(TABLES[1], march, Period(MONTHS, 1), -1) == february


@pytest.mark.parametrize(
    ("text", "period"),
    [("24h", (FIXED, 24 * HOUR)), ("1h30m", (FIXED, 1.5 * HOUR)), ("2w", (DAYS, 14)), ("1y", (MONTHS, 12))],
)
def test_hours_are_fixed_and_days_follow_the_calendar(text, period):
    assert parse_period(text) == period
