import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample import HOUR, MINUTE, START, apply, assert_same, flow_of, series

import headwater as hw

COUNTER = {"columns": {"x": {"kind": "counter"}}, "sentinels": "keep"}
NOISE = np.random.default_rng(0).normal(20, 1, 400).tolist()


def run(step, values, source=None):
    return hw.run(flow_of(step, source), {"rows": series(values) if isinstance(values, list) else values})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [None, 1, 2, 3, 4, None, None, None, 8, None]),
        ({"max_gap": "4h"}, [None, 1, 2, 3, 4, 5, 6, 7, 8, None]),
        ({"how": "hold", "max_gap": "2h"}, [None, 1, 1, 1, 4, 4, 4, None, 8, 8]),
        ({"value": 0, "max_gap": "1h"}, [0, 1, 0, None, 4, 0, None, None, 8, 0]),
    ],
)
def test_gaps_are_filled_up_to_a_length_and_marked(settings, expected):
    values = [None, 1, None, None, 4, None, None, None, 8, None]
    results = run({"type": "fill", **settings}, values)
    assert results["step"]["x"].to_list() == pytest.approx(expected)
    assert results["step"]["x_filled"].to_list() == [
        a is None and b is not None for a, b in zip(values, expected, strict=True)
    ]
    assert results["step.changes"].height == results["step"]["x_filled"].sum()


@pytest.mark.parametrize(("how", "share"), [("seasonal", 0.1), ("kalman", 0.15)])
def test_the_predicting_methods_beat_holding_on_a_daily_wave(how, share):
    truth = 10 + np.sin(np.arange(720) * np.pi / 12)
    rows = series(np.where((np.arange(720) % 17 < 2) & (np.arange(720) > 48), np.nan, truth))
    errors = [
        np.abs(apply({"type": "fill", "how": method}, rows)["x"].to_numpy() - truth).sum() for method in (how, "hold")
    ]
    assert errors[0] < share * errors[1]


def test_a_filled_value_is_never_an_actual():
    flow = flow_of({"type": "fill"})
    flow["steps"]["ahead"] = {"type": "forecast", "input": "step"}
    out = hw.run(flow, {"rows": series([*NOISE[:60], None, *NOISE[:20]])})["ahead"]
    assert out.filter(time=START + 60 * HOUR)["actual"].to_list() == [None]


@pytest.mark.parametrize(("action", "value"), [("drop", None), ("clip", 5), ("mark", 9)])
def test_a_value_out_of_range(action, value):
    results = run({"type": "outliers", "max": 5, "action": action}, [1, 9, None])
    assert results["step"]["x"].to_list() == [1, value, None]
    assert results["step.changes"]["before", "after"].rows() == [(9, value)]
    assert results["rejected"]["reason", "column"].rows() == [("out of range", "x")] * (action == "drop")
    if action == "mark":
        assert results["step"]["x_outlier"].to_list() == [False, True, False]


def test_spikes_go_but_a_new_level_and_usual_peaks_stay():
    values = [x + 30 * (i % 12 == 3) for i, x in enumerate(NOISE)]
    values[100], values[200:202], values[300:] = 50_000, [-4000, -4000], [x + 1000 for x in values[300:]]
    results = run({"type": "outliers"}, values)
    assert results["step"]["x"].is_null().arg_true().to_list() == [100, 200, 201]


def test_the_first_rain_after_a_drought_is_no_outlier():
    assert run({"type": "outliers"}, [0] * 900 + [0.2] + [0] * 40 + [8.2, 0])["rejected"].is_empty()


@given(st.lists(st.integers(0, 9), min_size=12, max_size=40))
def test_the_rolling_median_is_that_of_the_window(values):
    step = {"type": "outliers", "window": 5, "threshold": 1, "beyond": 0, "action": "clip"}
    window = np.array(values[-5:], float)
    median = np.median(window)
    limit = 1.4826 * np.median(np.abs(window - median)) or 0.1 * median
    out = apply(step | {"longest": 100}, series([*values, 1e6]))["x"][-1]
    assert out == pytest.approx(median + limit if limit else 1e6)


def test_kmeans_finds_a_row_between_the_usual_modes():
    mode = np.arange(400) % 2
    rows = series(NOISE + 100 * mode).with_columns(y=pl.Series(NOISE[::-1] + 100 * mode).scatter(301, 20))
    assert run({"type": "outliers", "how": "kmeans"}, rows)["rejected"]["time"].to_list() == [START + 301 * HOUR]


@pytest.mark.parametrize(
    ("values", "settings", "totals", "changes"),
    [
        ([55, 0, 55.2], {}, [55, None, 55.2], ["counter glitch"]),
        ([55, 0, 0.1, 0.3], {}, [55, 55, 55.1, 55.3], ["counter reset"]),
        ([215.6, 215.7, 215.6, 215.8], {}, [215.6, 215.7, None, 215.8], ["counter glitch"]),
        ([10, 11, 90_000, 12], {}, [10, 11, None, 12], ["counter glitch"]),
        ([9985, 9995, 5, 15], {}, [9985, 9995, 10_005, 10_015], ["counter reset"]),
        ([65_520, 65_530, 4, 14], {}, [65_520, 65_530, 65_540, 65_550], ["counter reset"]),
        ([480, 490, 10, 20], {"wraps_at": 500}, [480, 490, 510, 520], ["counter reset"]),
        ([0, 5001, 5002, 5003], {}, [0, 0, 1, 2], ["counter reset"]),
        ([800, 801, 40_801, 40_802], {}, [800, 801, 801, 802], ["counter reset"]),
        ([800, 801, 300, 301], {}, [800, 801, 801, 802], ["counter reset"]),
    ],
)
def test_a_counter_is_repaired(values, settings, totals, changes):
    results = run({"type": "counter", **settings}, values, COUNTER)
    assert results["step"]["x"].to_list() == pytest.approx(totals)
    assert results["step.changes"]["change"].to_list() == changes
    used = apply({"type": "counter", "gives": "increase", **settings}, series(values), COUNTER)["x"]
    assert used.sum() == pytest.approx(totals[-1] - totals[0])
    if not settings:
        assert apply({"type": "resample", "every": "1h"}, series(values), COUNTER)["x"].sum() == pytest.approx(
            used.sum()
        )


@given(st.lists(st.none() | st.integers(0, 50), min_size=2, max_size=25))
def test_a_repaired_counter_never_falls_and_is_the_same_row_by_row(values):
    rows, flow = series(values), flow_of({"type": "counter", "wait": "3h"}, COUNTER)
    out, pipeline = hw.run(flow, {"rows": rows})["step"], hw.Pipeline(flow)
    assert out["x"].drop_nulls().is_sorted()
    outputs = [*(pipeline.push("rows", row) for row in rows.iter_slices(1)), pipeline.flush()]
    assert_same(pl.concat(output["step"] for output in outputs), out)


def test_scaling_uses_only_the_past():
    assert apply({"type": "scale"}, series([2, 4, 3, 0, None]))["x"].to_list() == [0, 1, 0.5, 0, None]
    assert apply({"type": "scale", "min": 0, "max": 8}, series([2]))["x"].to_list() == [0.25]
    assert apply({"type": "scale", "how": "integer"}, series([1229, -87, 5]))["x"].to_list() == [0.229, 0.7, 0]
    last = apply({"type": "scale", "how": "zscore", "over": "400h"}, series(NOISE))["x"][-1]
    assert last == pytest.approx((NOISE[-1] - np.mean(NOISE)) / np.std(NOISE, ddof=1))


def test_a_sparse_column_goes_and_its_values_are_listed():
    rows = series(NOISE).with_columns(y=pl.when(pl.int_range(400) % 10 == 0).then(1.0))
    results = run({"type": "drop_sparse"}, rows)
    assert_same(results["step"], series(NOISE))
    assert results["rejected"]["reason"].to_list() == ["sparse column"] * 40


@pytest.mark.parametrize(
    ("units", "value", "expected"),
    [
        ("Wh to kWh", 300, 0.3),
        ("°F to °C", 212, 100),
        ("m³/h to l/s", 3.6, 1),
        ("mph -> km/h", 1, 1.609344),
        ("hPa to bar", 1000, 1),
    ],
)
def test_units_are_converted(units, value, expected):
    assert apply({"type": "convert", "columns": {"x": units}}, series([value]))["x"].item() == expected


@pytest.mark.parametrize(("units", "words"), [("kW to kWh", "power cannot become energy"), ("kwh to Wh", "kWh")])
def test_units_that_do_not_fit_are_refused(units, words):
    with pytest.raises(hw.HeadwaterError, match=words):
        apply({"type": "convert", "columns": {"x": units}}, series([1]))


def test_a_message_sent_again_under_a_new_stamp_is_a_duplicate():
    results = run({"type": "deduplicate", "within": "2m"}, series([1, 1, 1, 1, 2, 1], MINUTE))
    assert (results["step"]["x"].to_list(), results["rejected"].height) == ([1, 1, 2, 1], 2)


def test_an_array_becomes_rows_that_end_at_its_time():
    rows = series([80, 79], name="battery").with_columns(x=pl.Series([[1.0, 2, 3], [4, 5]]))
    out = apply({"type": "flatten", "every": "10m"}, rows)
    assert out["x", "battery"].rows() == [(1, None), (2, None), (3, 80), (4, None), (5, 79)]
    assert out["time"].to_list() == [START + minutes * MINUTE for minutes in (-20, -10, 0, 50, 60)]


def test_a_counters_rate_does_not_leap_after_a_gap():
    rows = series([100, 102, 104, None, None, 110, 1, 3])
    assert apply({"type": "counter", "columns": "x", "gives": "rate"}, rows)["x"].drop_nulls().to_list() == [
        2,
        2,
        2,
        1,
        2,
    ]
