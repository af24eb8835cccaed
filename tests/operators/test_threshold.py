import polars as pl
import pytest
from sample import MINUTE, apply, at, flow_of, readings, series

import headwater as hw


def events(step, rows, source=None):
    return apply({"type": "threshold", **step}, rows, source)


def spans(found):
    return found.drop_nulls("end").select("kind", "start", "end").rows()


def test_an_alert_is_two_rows_with_one_id_and_the_highest_score():
    rows = pl.DataFrame({"key": "a", "time": series([0] * 4)["time"], "x": [5, 15, 15, 5], "y": [0, 0, 9, 0]})
    found = events({"rules": [{"column": "x", "above": 10}, {"column": "y", "above": 1, "weight": 2}]}, rows)
    assert found["id"].n_unique() == 1
    assert found.select("start", "end", "score", "detail").rows() == [
        (at("01:00"), None, 1, "x above 10"),
        (at("01:00"), at("03:00"), 3, "x above 10, y above 1"),
    ]


def test_hysteresis_makes_one_alert_of_a_value_that_hovers():
    rows = series([9, 11, 9.5, 11, 9.5, 11, 8])
    assert len(spans(events({"above": 10}, rows))) == 3
    assert spans(events({"above": 10, "hysteresis": 1}, rows)) == [("threshold", at("01:00"), at("06:00"))]


def test_weighted_rules_add_up_to_a_score():
    rows = pl.DataFrame({"key": "a", "time": series([0] * 4)["time"], "x": [1, 9, 1, 9], "y": [5, 5, 0, 0]})
    rules = [{"column": "x", "above": 5, "weight": 0.7}, {"column": "y", "below": 1, "weight": 0.5}]
    flow = flow_of({"type": "threshold", "rules": rules, "score": 1})
    flow["steps"]["scores"] = {"type": "select", "input": "step.scores", "columns": ["score", "alarm"]}
    results = hw.run(flow, {"rows": rows})
    assert results["scores"]["score"].to_list() == [0, 0.7, 0.5, 1.2]
    assert results["scores"]["alarm"].to_list() == [False, False, False, True]


def test_a_short_excursion_does_not_last_long_enough():
    found = events({"above": 10, "for": "2m"}, series([11, 11, 5, 11, 11, 11, 5], MINUTE))
    assert found.select("time", "start").rows() == [(at("00:05"), at("00:03")), (at("00:06"), at("00:03"))]


@pytest.mark.parametrize("limit", [{"above": 5}, {"below": -5}])
def test_a_missing_value_fires_no_threshold_and_ends_no_alert(limit):
    assert events(limit, series([1, None, float("nan"), 1])).is_empty()
    high = 2 * next(iter(limit.values()))
    assert spans(events(limit, series([high, None, high, 1]))) == [("threshold", at("00:00"), at("03:00"))]


def test_a_silence_lasts_from_the_limit_to_the_next_reading():
    rows = readings(("a", "00:00", 1), ("a", "00:01", 1), ("a", "03:00", 1))
    assert spans(events({"silence": "10m"}, rows)) == [("silence", at("00:11"), at("03:00"))]
    assert events({"silence": "10m"}, rows, {"reports": "on_change"}).is_empty()


def test_on_change_a_counters_rise_belongs_to_the_last_step():
    rows = readings(("a", "00:00", 100), ("a", "02:30", 106))
    source = {"reports": "on_change", "columns": {"x": {"kind": "counter"}}}
    out = apply({"type": "resample", "every": "1h"}, rows, source).drop_nulls()
    assert out.select("time", "x").rows() == [(at("01:00"), 0), (at("02:00"), 0), (at("03:00"), 6)]


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({}, "needs a limit"),
        ({"above": 1, "below": 2}, "must be less"),
        ({"above": 1, "rules": [{"above": 2}]}, "inside each rule"),
        ({"column": "y", "above": 1}, '"y"'),
    ],
)
def test_rules_that_make_no_sense_are_refused(step, words):
    with pytest.raises(hw.HeadwaterError, match=words):
        events(step, series([1]))


def test_on_files_latency_is_the_time_until_a_row_is_known():
    assert apply({"type": "latency"}, series([1, 2]), {"delay": "90s"})["latency"].to_list() == [90, 90]
