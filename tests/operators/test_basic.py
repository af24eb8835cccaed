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
        ("round(x / 7, 1)", [1.3, None, 0.3]),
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
        ("x != None", "missing"),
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


def chain(rows, source, *steps):
    named = {f"s{i}": {"input": f"s{i - 1}" if i else "rows", **step} for i, step in enumerate(steps)}
    results = hw.run({"sources": {"rows": {"type": "input", **source}}, "steps": named}, {"rows": rows})
    assert results["rejected"].is_empty()
    return results[list(named)[-1]]


def test_combine_waits_for_buckets_that_a_gap_delays():
    rows = pl.concat([series(range(80)), series(range(80), key="b").filter(~pl.col("x").is_between(30, 60))])
    hourly = {"type": "resample", "every": "1h"}
    assert chain(rows, {"columns": {"x": {"kind": "counter"}}}, hourly, {"type": "combine"})["x"].to_list() == [2] * 79
    assert chain(rows, {}, hourly, {"type": "combine"})["x"].null_count() == 31


def test_a_bucket_takes_all_messages_that_are_stamped_on_its_end():
    out = chain(PLUGS, {}, {"type": "combine", "per": "message"}, {"type": "resample", "every": "1h", "how": "last"})
    assert out["x"].to_list() == [7, 8, 8]


@pytest.mark.parametrize(
    "between",
    [
        {"type": "derive", "columns": {"x": "2 * x"}},
        {"type": "combine"},
        {"type": "resample", "every": "2h"},
        {"type": "select", "columns": "x"},
    ],
)
def test_a_made_up_value_stays_marked_on_its_way_to_a_forecast(between):
    rows = series(range(100)).filter(~pl.col("x").is_between(50, 60))
    out = chain(
        rows, {}, {"type": "resample", "every": "1h", "how": "linear"}, between, {"type": "forecast", "target": "x"}
    )
    unscored = out.filter(pl.col("actual").is_null(), pl.col("time") <= rows["time"].max())["time"]
    assert rows["time"][0] + 54 * HOUR in unscored
    assert len(unscored) <= 11


def test_a_weight_for_a_key_that_never_comes_is_pointed_out():
    assert '"A"' in hw.run(flow_of({"type": "combine", "weights": {"A": 1}}), {"rows": PLUGS}).notes[0]


def test_a_backlog_after_the_timer_has_spoken_is_taken():
    class Echo(Watchdog):
        def row(self, row, state):
            super().row(row, state)
            return {"last": row["x"]}

    columns = {"last": "number", "what": "text"}
    pipeline = hw.Pipeline(flow_of({"type": "python", "code": Echo, "options": {"minutes": 10}, "columns": columns}))
    pipeline.push("rows", readings(("a", "10:00", 1)), now=at("10:00"))
    assert pipeline.tick(at("10:11"))["step"]["time"].to_list() == [at("10:10")]
    assert pipeline.push("rows", readings(("a", "10:01", 2)), now=at("10:12"))["step"]["last"].to_list() == [2]
