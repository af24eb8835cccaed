from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from operators import test_conformance as conformance
from sample import HOUR, MINUTE, START, flow_of, series

import headwater as hw
from headwater.flow.flow import Flow

SECOND = timedelta(seconds=1)
LATE = 24 * 65  # a Wednesday's first hour


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def office(days=100, seed=0, offset=0):
    """Hourly, and high in working hours. `offset` is the local clock's lead in hours."""
    hour = np.arange(24 * days) + offset
    return 10 + 20 * ((hour % 24 >= 8) & (hour % 24 < 18) & (hour // 24 % 7 < 5)) + noise(len(hour), seed)


def detect(rows, flow=None, source=None, **settings):
    rows = rows if isinstance(rows, pl.DataFrame) else series(rows)
    results = hw.run(flow_of({"type": "detect", **settings}, source, **(flow or {})), {"rows": rows})
    return results["step"], results["step.scores"]


def closed(events, first, last, step=HOUR):
    """The closing rows of the events that start between two rows."""
    return events.drop_nulls("end").filter(pl.col("start").is_between(START + first * step, START + last * step))


def test_a_spike_is_one_event_in_two_rows():
    values = office()
    values[LATE + 12] = 60
    events, scores = detect(values)
    opening, closing = events.filter(start=START + (LATE + 12) * HOUR).to_dicts()
    assert opening["id"] == closing["id"]
    assert (opening["time"], opening["end"], closing["end"]) == (opening["start"], None, opening["start"] + HOUR)
    assert opening["kind"] == closing["kind"] == "spike"
    assert closing["detail"].startswith("x read 60, above its usual highest of 3")
    assert scores["x"].to_list() == values.tolist()
    assert scores.filter("alarm")["time"].to_list() == events.filter(pl.col("end").is_null())["start"].to_list()
    assert (scores["alarm"] == (scores["score"] >= 1)).all()


@pytest.mark.parametrize("values", [office(365), noise(8760), np.full(8760, 3.3), np.arange(8760) % 24.0])
def test_an_ordinary_year_gives_less_than_an_event_a_month(values):
    assert detect(values)[1]["alarm"].sum() < 12


def test_a_working_day_on_a_sunday_is_strange_but_a_quiet_holiday_is_not():
    values, sunday = office(), LATE + 4 * 24
    values[sunday + 8 : sunday + 18] += 20
    values[LATE + 8 : LATE + 18] -= 20
    events, _ = detect(values, {"closed": [(START + LATE * HOUR).date().isoformat()]})
    (event,) = closed(events, LATE, sunday + 24).to_dicts()
    assert event["start"] == START + (sunday + 8) * HOUR
    assert "is usual at this time" in event["detail"]


def test_patterns_follow_the_local_clock():
    change = 24 * 90 + 1  # 31 March
    values = np.concatenate([office(120, offset=1)[:change], office(120, offset=2)[change:]])
    assert closed(detect(values)[0], change, change + 72).height
    assert not closed(detect(values, {"timezone": "Europe/Berlin"})[0], change, change + 72).height


@pytest.mark.parametrize("shift", [8, 1000])
def test_a_level_shift_is_one_event_and_then_normal(shift):
    values = office(200)
    values[LATE:] += shift
    values[LATE + 24 * 70 + 12] += 25
    events, _ = detect(values)
    assert closed(events, LATE, LATE + 24 * 7)["kind"].to_list() == ["level shift"]
    assert closed(events, LATE + 24 * 70, LATE + 24 * 71)["kind"].to_list() == ["spike"]


def test_noise_that_stops_is_a_change_of_shape():
    values = noise(2400)
    values[LATE : LATE + 72] *= 0.05
    assert closed(detect(values)[0], LATE, LATE + 72)["kind"].to_list() == ["shape"]


@pytest.mark.parametrize("train", [None, 1000])
def test_a_broken_relation_is_found_though_each_sensor_looks_normal(train):
    left, right = noise(2400, 1), noise(2400, 2)
    total = 2 * left + right + 0.05 * noise(2400, 3)
    total[LATE : LATE + 30] *= -0.5
    left[::17] = np.nan
    rows = series(left, name="left").with_columns(right=right, total=total, other=noise(2400, 4))
    events, _ = detect(rows, train=train)
    (event,) = closed(events, LATE, LATE + 30).to_dicts()
    assert event["kind"] == "relation"
    assert "total" in event["detail"]
    assert events.drop_nulls("end").height <= 4


def test_scores_do_not_depend_on_the_unit():
    values = office()
    values[LATE] = 70
    plain, scaled = (detect(x)[1]["score"] for x in (values, 1e4 * values - 5e6))
    np.testing.assert_allclose(scaled, plain, atol=1e-3)


def test_sensitivity_multiplies_scores():
    values = office()
    values[LATE] = 70
    assert detect(values, sensitivity=2)[1]["score"][LATE] == pytest.approx(2 * detect(values)[1]["score"][LATE])


@pytest.mark.parametrize("wild", [1e30, -1e300, np.inf, np.nan, 65535])
@pytest.mark.parametrize("rows", [[0], [30], [500], [500, 600], list(range(300, 400))])
def test_wild_values_do_not_hide_a_later_spike(wild, rows):
    values = office()
    values[rows], values[LATE + 12] = wild, 60
    _, scores = detect(series(values).with_columns(y=office(seed=1)))
    assert scores["alarm"][LATE + 12]
    assert scores["score"].is_finite().all()
    assert scores["alarm"][LATE - 24 * 14 :].sum() <= 3


def test_the_same_fault_is_reported_again():
    values = office()
    values[[LATE - 200, LATE]] = 70
    assert detect(values)[1]["alarm"].gather([LATE - 200, LATE]).all()


def test_a_much_worse_reading_does_not_hide_in_an_open_event():
    values = office()
    values[[LATE, LATE + 5]] = 40, 500
    events = closed(detect(values)[0], LATE, LATE + 5)
    assert events["id"].n_unique() == events.height == 2


def test_a_row_without_a_value_has_no_score():
    _, scores = detect([1, None, 2])
    assert scores.select("score", "alarm").rows() == [(0, False), (None, False), (0, False)]


def test_irregular_and_repeated_stamps_work():
    values = noise(3000)
    values[2500] = 12
    gaps = np.random.default_rng(1).choice([0, 1, 7, 200], 3000)
    rows = series(values).with_columns(time=pl.Series([START + int(n) * MINUTE for n in gaps.cumsum()]))
    rows = rows.with_columns(key=pl.int_range(pl.len()).over("time").cast(pl.String))
    steps = {
        "all": {"type": "combine", "input": "rows", "how": "max", "per": "message"},
        "step": {"type": "detect", "input": "all"},
    }
    scores = hw.run({"sources": {"rows": {"type": "input"}}, "steps": steps}, {"rows": rows})["step.scores"]
    assert scores.filter(pl.col("x") == 12)["alarm"].any()
    assert scores["alarm"].sum() < 10


def test_a_fast_sensor_learns_its_day_and_shows_a_slow_rise():
    step, day = 10 * SECOND, 8640
    values = 5 * np.sin(np.arange(12 * day) * 2 * np.pi / day) + 0.3 * noise(12 * day)
    values[10 * day : 10 * day + 360] += np.linspace(0, 3, 360)
    events, _ = detect(series(values, step))
    assert closed(events, 10 * day, 10 * day + 360, step).height == 1
    assert closed(events, 2 * day, 10 * day, step).height <= 2


def test_after_training_normal_is_frozen_and_the_alarm_holds():
    values = noise(4000)
    values[200] = 8
    values[600:3000] += 6
    events, scores = detect(series(values, SECOND), train=400)
    assert not scores["alarm"][:600].any()
    assert scores["alarm"][610:3000].all()
    assert not scores["alarm"][3050:].any()
    assert events.drop_nulls("end")["kind"].to_list() == ["level shift"]


def test_filled_values_are_not_judged():
    rows = series(office()).filter(~pl.int_range(pl.len()).is_between(LATE, LATE + 1))
    flow = flow_of({"type": "resample", "every": "1h", "how": "linear"})
    flow["steps"]["odd"] = {"type": "detect", "input": "step"}
    assert hw.run(flow, {"rows": rows})["odd.scores"]["score"].null_count() == 2


def test_a_counter_is_refused_with_the_cure():
    with pytest.raises(hw.HeadwaterError, match=r"counter.*resample"):
        detect([1, 2, 3], source={"columns": {"x": {"kind": "counter"}}})


@pytest.mark.parametrize("train", [None, 400])
@pytest.mark.parametrize("row", [5, 30, 200])
def test_an_early_wild_value_does_not_hide_a_broken_relation(train, row):
    left = np.random.default_rng(1).uniform(15, 25, 700)
    right = 2 * left + 0.1 * noise(700)
    left[row], right[600:605] = -9999, 80 - right[600:605]
    _, scores = detect(series(left).with_columns(y=right), source={"sentinels": "keep"}, train=train)
    assert scores["score"][600:605].max() > 20


def wave(seed=0):
    return 50 + 10 * np.sin(np.arange(1440) * np.pi / 12) + noise(1440, seed)


@pytest.mark.parametrize("train", [None, 400])
def test_each_sensors_bad_reading_is_a_spike_that_ends_with_the_next(train):
    u, v = wave(), wave(1)
    u[1000], v[1010] = 0, 100
    events = closed(detect(series(u, name="u").with_columns(v=v), train=train)[0], 1000, 1030)
    assert events.select("sensor", "kind", "end").rows() == [
        ("u", "spike", START + 1001 * HOUR),
        ("v", "spike", START + 1011 * HOUR),
    ]


def test_the_repair_of_a_stuck_sensor_is_not_extreme():
    values = wave()
    values[500:1220] = 50
    assert detect(values)[1]["score"][1220:].max() < 20


def test_a_bucket_cut_short_is_not_judged():
    assert hw.detect(series(wave()[:1430]), every="4h", kind={"x": "amount"}).scores["score"][-1] is None


def test_an_open_event_is_repeated_at_the_end_as_it_stands():
    values = wave()
    values[-10:] += 40
    events = detect(values, at_end=True)[0].filter(start=START + 1430 * HOUR)
    assert events.select("kind", "end").rows() == [("spike", None), ("level shift", None)]


@pytest.mark.parametrize("step", [{"type": "detect"}, {"type": "threshold", "above": 80}, {"type": "cluster"}])
def test_a_forgotten_devices_event_closes(step):
    values, end = wave(), START + 1439 * HOUR
    values[-3:] = 500
    pipeline = hw.Pipeline(flow_of(step))
    opening = pipeline.push("rows", series(values), now=end + HOUR)["step"][-1]
    assert pipeline.tick(end + timedelta(days=500))["step"].select("id", "end").rows() == [(opening["id"][0], end)]


def test_a_sparse_column_finishes_training():
    sparse = np.where(np.arange(1440) % 10, np.nan, wave(1))
    sparse[1200] = 1000
    assert detect(series(wave()).with_columns(y=sparse), train=400)[1]["alarm"][1200]


def test_training_that_never_ends_is_remarked_on():
    with pytest.warns(UserWarning, match="fewer than the 5,000 rows"):
        hw.detect(series(wave()), train=5000)


@pytest.fixture(params=["odd", "odd.scores"])
def flow(request):
    """The documented example shows neither events nor scores, so the general checks are repeated here on both."""
    steps = {
        "both": {"type": "derive", "input": "meters", "columns": {"twin": "load * load"}},
        "odd": {"type": "detect", "input": "both", "sensitivity": 20},
        "seen": {"type": "filter", "input": request.param, "where": "score >= 0"},
    }
    sources = {name: {"type": "input", **settings} for name, settings in conformance.SOURCES.items()}
    return Flow(
        {"timezone": "Europe/Berlin", "holidays": "DE", "sources": sources, "steps": steps}, conformance.EXAMPLES
    )


test_batches_do_not_matter = conformance.test_batches_threads_and_row_order_do_not_matter
test_stops_do_not_matter = conformance.test_stopping_and_going_on_equals_one_run
test_the_future_does_not_matter = conformance.test_changing_the_future_leaves_the_past_unchanged
test_other_keys_do_not_matter = conformance.test_a_key_alone_equals_that_key_among_others
test_keys_move_between_engines = conformance.test_keys_move_between_engines
