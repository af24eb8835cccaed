import math
import statistics
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sample import HOUR, MINUTE, START, apply, series

import headwater as hw


def runs_of(points):
    """The stretches in which values rise or fall: (direction, start, end, value at the end)."""
    runs = []
    for (t0, v0), (t1, v1) in pairwise(points):
        if v1 != v0 and runs and runs[-1][0] == (v1 > v0):
            runs[-1] = (v1 > v0, runs[-1][1], t1, v1)
        elif v1 != v0:
            runs.append((v1 > v0, t0, t1, v1))
    return runs


def naive(points, now, length):
    inside = [(time, value) for time, value in points if now - length < time <= now]
    values = [value for _, value in inside]
    weights = [(math.exp((time - now) / length), value) for time, value in points if time <= now]
    runs = runs_of([point for point in points if point[0] <= now])
    peaks = [(up[3], up[1], down[2] - up[1]) for up, down in pairwise(runs) if up[0] and up[1] > now - length]
    return {
        "count": len(values),
        "sum": sum(values) if values else None,
        "mean": statistics.fmean(values) if values else None,
        "var": statistics.variance(values) if len(values) > 1 else None,
        "std": statistics.stdev(values) if len(values) > 1 else None,
        "min": min(values, default=None),
        "max": max(values, default=None),
        "ema": sum(w * v for w, v in weights) / sum(w for w, _ in weights) if weights else None,
        "extremes": max(len(runs_of(inside)) - 1, 0),
        "max_derivative": max(((b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(inside)), default=None),
        "peak_duration": max(peaks)[2] if peaks else None,
    }


@given(
    st.lists(st.tuples(st.integers(1, 9), st.none() | st.integers(-5, 5)), min_size=1, max_size=40), st.integers(30, 60)
)
def test_every_statistic_equals_its_plain_definition(steps, length):
    seconds, values = list(accumulate(gap for gap, _ in steps)), [value for _, value in steps]
    rows = series(values).with_columns(time=pl.Series([START + timedelta(seconds=s) for s in seconds]))
    out = apply({"type": "window", "over": f"{length}s", "stats": list(naive([], 0, 1))}, rows)
    points = [point for point in zip(seconds, values, strict=True) if point[1] is not None]
    for now, row in zip(seconds, out.to_dicts(), strict=True):
        expected = naive(points, now, length)
        assert {stat: row[f"x_{stat}_{length}s"] for stat in expected} == approx(expected, abs=1e-4)


def test_long_windows_agree_with_polars():
    rows = series([math.sin(i * i) for i in range(3000)], MINUTE)
    out = apply({"type": "window", "over": "10h", "stats": ["var", "min"]}, rows)
    expected = rows.select(var=pl.col("x").rolling_var_by("time", "10h"), min=pl.col("x").rolling_min_by("time", "10h"))
    assert out["x_var_10h"].to_list()[1:] == approx(expected["var"].to_list()[1:])
    assert out["x_min_10h"].to_list() == expected["min"].to_list()


def test_an_hour_is_an_hour_when_the_clocks_go_forward():
    rows = series([1.0] * 30, 6 * MINUTE, datetime(2026, 3, 8, 4, 11, tzinfo=UTC))
    out = apply({"type": "window", "over": "1h", "stats": "count"}, rows, timezone="America/New_York")
    assert out.row(-1) == ("a", datetime(2026, 3, 8, 7, 5, tzinfo=UTC), 1.0, 10)


def test_a_day_follows_the_local_clock():
    rows = series([1.0] * 48, HOUR, datetime(2026, 3, 6, 20, tzinfo=UTC))
    out = apply({"type": "window", "over": ["1d", "24h"], "stats": "count"}, rows, timezone="America/New_York")
    assert out["x_count_1d", "x_count_24h"].row(-1) == (23, 24)


def test_a_value_that_has_left_leaves_no_trace_in_the_variance():
    assert apply({"type": "window", "over": "5h", "stats": "var"}, series([1, 1e-7] + [0] * 8))["x_var_5h"][-1] == 0
    rows = series([1e9, 20.1, 20.2, 20.3, 20.1, 20.2, 20.3])
    assert apply({"type": "window", "over": "3h", "stats": "var"}, rows)["x_var_3h"][3:].to_list() == approx([0.01] * 4)


def test_a_window_too_large_to_hold_is_refused(monkeypatch):
    steps = {"fine": {"type": "resample", "input": "rows", "every": "1s"}}
    steps["year"] = {"type": "window", "input": "fine", "over": "1y"}
    with pytest.raises(hw.HeadwaterError, match="Resample first"):
        hw.check({"sources": {"rows": {"type": "input"}}, "steps": steps}, {"rows": series([1.0])})
    monkeypatch.setattr("headwater.operators.features.limits.MOST_ROWS", 500)
    with pytest.raises(hw.HeadwaterError, match=r'step "step": .* Resample first'):
        apply({"type": "window", "over": "1y"}, series([1.0] * 1000))
