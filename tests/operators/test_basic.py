from datetime import timedelta

import polars as pl
import pytest
from sample import HOUR, apply, at, flow_of, readings, series

import headwater as hw

ROWS = series([9, None, 2]).with_columns(pl.Series("mode", ["eco", "off", None]), pl.Series("Power (W)", [1, 2, 3]))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x > 5", [True, None, False]),
        ("not x > 5", [False, None, True]),
        ("x != 9", [False, None, True]),
        ("x > 5 or mode == 'off'", [True, True, None]),
        ("x > 5 and mode == 'eco'", [True, False, False]),
        ("1 < x <= 2", [False, None, True]),
        ("mode in ['eco', 'boost']", [True, False, None]),
        ("missing(x)", [False, True, False]),
        ("key == 'a' and time >= '2024-01-01 01:00'", [False, True, True]),
        ("7 / (x - 2)", [1.0, None, None]),
        ("x ** 0", [1.0, None, 1.0]),
        ("9 ** 9 ** 9 ** 9", [None, None, None]),
        ("coalesce(x, 0) + col('Power (W)')", [10.0, 2.0, 5.0]),
        ("max(sqrt(x), 2)", [3.0, None, 2.0]),
        ("'high' if x > 5 else 'low'", ["high", None, "low"]),
        ("x if x < 5 else None", [None, None, 2.0]),
    ],
)
def test_an_expression_keeps_what_is_unknown_unknown(expression, expected):
    assert apply({"type": "derive", "columns": {"y": expression}}, ROWS)["y"].to_list() == expected


def test_a_missing_value_passes_no_filter():
    assert apply({"type": "filter", "where": "x > 5"}, series([9, float("nan"), None, 2]))["x"].to_list() == [9]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("__import__('os')", "unknown function"),
        ("x.real > 1", "is not allowed"),
        ("[y for y in x]", "is not allowed"),
        ("x = 1", "Compare with =="),
        ("X > 1", 'Did you mean "x"'),
        ("mode > 1", "compares number with text"),
        ("mode * 99 == 'a'", "is not a number"),
        ("x + 1", "is not a condition"),
        ("-" * 1000 + "x > 1", "nested"),
    ],
)
def test_an_expression_that_is_unsafe_or_wrong_is_refused(expression, message):
    with pytest.raises(hw.HeadwaterError, match=message):
        apply({"type": "filter", "where": expression}, ROWS)


def test_select_keeps_drops_and_renames():
    out = apply({"type": "select", "drop": "mode", "rename": {"Power (W)": "w"}}, ROWS)
    assert out.columns == ["key", "time", "x", "w"]
    assert out["w"].to_list() == [1, 2, 3]


PLUGS = readings(("a", "01:00", 5), ("b", "01:00", 2), ("a", "02:00", 6), ("a", "03:00", 7), ("b", "03:00", 1))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [7, None, 8]),
        ({"weights": {"a": 1, "b": -2}}, [1, None, 5]),
        ({"weights": {"a": 1}}, [5, 6, 7]),
        ({"weights": {"a": 1, "never seen": 1}}, [None, None, None]),
        ({"how": "mean"}, [3.5, 6, 4]),
        ({"how": "min"}, [2, 6, 1]),
        ({"how": "max"}, [5, 6, 7]),
        ({"per": "message", "weights": {"a": 1, "b": 1}}, [None, 7, 8, 9, 8]),
        ({"per": "message", "weights": {"a": 1, "b": 1}, "max_age": "30m"}, [None, 7, None, None, 8]),
    ],
)
def test_combine_never_counts_a_missing_device_as_zero(settings, expected):
    assert apply({"type": "combine", **settings}, PLUGS)["x"].to_list() == expected


def test_combine_says_how_many_devices_there_were():
    assert apply({"type": "combine"}, PLUGS)["key", "devices", "missing"].rows()[:2] == [
        ("total", 2, 0),
        ("total", 1, 1),
    ]


def test_combine_gives_each_group_a_key():
    devices = {"a": {"group": "north"}, "b": {"group": "south"}}
    out = apply({"type": "combine", "by": "group"}, PLUGS, devices=devices).sort("key", "time")
    assert out.group_by("key", maintain_order=True).agg("x").rows() == [("north", [5, 6, 7]), ("south", [2, 1])]


def test_combine_waits_for_a_slow_device_and_then_rejects_it():
    slow = PLUGS.with_columns(got=pl.col("time") + pl.when(key="b").then(HOUR / 2).otherwise(timedelta()))
    for wait, sums, late in (("1h", [7, None, 8], 0), ("10m", [None, None, None], 2)):
        flow = flow_of({"type": "combine", "weights": {"a": 1, "b": 1}, "wait": wait}, {"arrived": "got"})
        results = hw.run(flow, {"rows": slow})
        assert (results["step"]["x"].to_list(), results["rejected"].height) == (sums, late)


class Watchdog:
    def __init__(self, minutes):
        self.limit = timedelta(minutes=minutes)

    def row(self, row, state):
        state["last"] = row["x"]
        state.wake_at(row["time"] + self.limit)

    def timer(self, time, state):
        return {"last": state["last"], "what": f"{state.key} is silent"}


@pytest.mark.parametrize("delay", ["0s", "3h"])
def test_a_python_steps_timer_fires_between_its_rows(delay):
    step = {
        "type": "python",
        "code": Watchdog,
        "options": {"minutes": 10},
        "columns": {"last": "number", "what": "text"},
    }
    out = apply(step, readings(("a", "00:00", 1), ("a", "00:10", 2), ("a", "03:00", 3)), {"delay": delay})
    assert out.rows() == [("a", at("00:20"), 2, "a is silent")]


def test_a_python_steps_failure_names_the_device_and_the_time():
    class Broken:
        def row(self, row, state):
            return {"y": 1 / row["x"]}

    with pytest.raises(hw.HeadwaterError, match=r'row\(\) failed for "a" at 2024-01-01 01:00:00 UTC: ZeroDivision'):
        apply({"type": "python", "code": Broken, "columns": "y"}, series([1, 0]))


@pytest.mark.parametrize("value", [{1, 2}, {1: "a"}])
def test_a_python_state_that_json_would_not_keep_is_refused(value, tmp_path):
    class Keeper:
        def row(self, row, state):
            state["kept"] = value

    with pytest.raises(hw.HeadwaterError, match="Keep only numbers"):
        hw.run(flow_of({"type": "python", "code": Keeper, "columns": "y"}), {"rows": series([1])}, state=tmp_path)
