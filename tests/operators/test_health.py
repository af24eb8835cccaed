import time
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from bench import Bench
from sample import DAY, HOUR, MINUTE, START, apply, assert_same, at, flow_of, series, simulated

import headwater as hw
from headwater.core.days import public_holidays
from headwater.models.health.sensor import SENSOR

HEALTH = {"type": "health"}
LIVE = {"out": {"type": "health", "input": "rows"}}
FAULT = START + 49 * DAY + 10 * HOUR
TIME, LOAD = pl.col("time"), pl.col("load")


def meters(devices=1, days=100):
    return simulated(devices=devices, days=days)


def during(length, start=FAULT):
    return TIME.is_between(start, start + length, "left")


def changed(rows, length, value, column="load"):
    return rows.with_columns(pl.when(during(length)).then(value).otherwise(column).alias(column))


def noise(rows, deviation=1.0):
    return pl.Series(np.random.default_rng(0).normal(0, deviation, rows.height))


def events(rows, source=None, **step):
    """Each event's last row, after a check that it has one opening row and at most one closing row."""
    found = apply(HEALTH | step, rows, {"sentinels": "keep"} | (source or {}))
    for (_,), event in found.group_by("id"):
        assert event["end"].is_null().to_list() in ([True], [True, False])
        assert event.select("key", "kind", "start").n_unique() == 1
    return found.unique("id", keep="last", maintain_order=True)


def the_event(rows, kind, source=None):
    found = events(rows, source)
    assert found["kind"].to_list() == [kind]
    assert 1 <= found["score"][0] <= 10
    return found.row(0, named=True)


def test_working_meters_give_no_events():
    assert events(meters(devices=20, days=400)).is_empty()


def test_a_silence_runs_from_the_first_missing_reading_to_the_next_one():
    event = the_event(meters().filter(~during(9 * HOUR)), "silent")
    assert (event["start"], event["end"]) == (FAULT, FAULT + 9 * HOUR)
    assert event["detail"] == "meter-0 sent nothing for 10 hours; it usually reports every hour."


def test_a_column_without_values_is_silent_while_the_others_go_on():
    rows = changed(meters().with_columns(other=LOAD, seldom=pl.when(TIME.dt.hour() == 3).then(LOAD)), DAY, None)
    assert the_event(rows, "silent")["detail"].startswith("load of meter-0 had no value")


def test_a_stuck_value_is_named_with_its_column():
    event = the_event(changed(meters().with_columns(other=LOAD), DAY, 6.5), "stuck")
    assert (event["start"], event["end"]) == (FAULT, FAULT + 23 * HOUR)
    assert event["detail"].startswith("load of meter-0 stayed at 6.5 for 23 hours")


@pytest.mark.parametrize("step", [HOUR, 15 * MINUTE, MINUTE])
def test_an_inverters_zeros_are_stuck_at_noon_but_not_at_night(step):
    days = np.arange(60 * DAY // step) * (step / DAY)
    sun = np.maximum(-np.cos(2 * np.pi * days) - 0.3 + days / 150, 0)
    clouds = np.random.default_rng(0).uniform(0.3, 1, 61)
    rows = series((5000 * sun * np.interp(days, range(61), clouds)).round(), step, name="load")
    assert events(rows).is_empty()
    assert the_event(changed(rows, 5 * HOUR, 0.0), "stuck")["start"] == FAULT


def test_an_inverter_that_is_silent_each_night_is_soon_left_alone():
    found = events(meters().filter(TIME.dt.hour().is_between(7, 18)))
    assert found["start"].max() < START + 6 * DAY


@pytest.mark.parametrize("deviation", [2, 5])
def test_noise_is_one_event(deviation):
    event = the_event(changed(meters(), 4 * DAY, LOAD + noise(meters(), deviation)), "noisy")
    assert abs(event["start"] - FAULT) < DAY
    assert abs(event["end"] - (FAULT + 4 * DAY)) < DAY


@pytest.mark.parametrize("rise", [20, -20])
def test_a_drift_is_one_event(rise):
    event = the_event(changed(meters(), 21 * DAY, LOAD + rise * ((TIME - FAULT) / (21 * DAY))), "drifting")
    assert ("rose" if rise > 0 else "fell") in event["detail"]


def test_spikes_and_shifts_of_level_are_left_to_others():
    assert events(changed(meters(), HOUR, 30)).is_empty()
    assert events(changed(meters(), 99 * DAY, LOAD + 5)).is_empty()


@pytest.mark.parametrize(("value", "hours"), [(-500, 30), (-3, 4), (LOAD * 100, 5), (1e30, 1), (1e300, 1)])
def test_values_out_of_range_get_no_second_name(value, hours):
    event = the_event(changed(meters(), hours * HOUR, value), "out of range")
    assert (event["start"], event["end"]) == (FAULT, FAULT + (hours - 1) * HOUR)


@pytest.mark.parametrize("code", [-9999, -7777])
def test_an_error_code_never_becomes_the_usual_range(code):
    event = the_event(changed(meters(), 20 * DAY, code), "out of range")
    assert (event["start"], event["end"]) == (FAULT, FAULT + 20 * DAY - HOUR)


@pytest.mark.parametrize(("code", "first", "hours"), [(-9999, 20, 4), (-9999, 0, 400), (-77777, 0, 400)])
def test_error_codes_in_the_first_rows_are_not_learned(code, first, hours):
    rows = changed(meters(), DAY, -500)
    rows = rows.with_columns(load=pl.when(during(hours * HOUR, START + first * HOUR)).then(code).otherwise(LOAD))
    assert the_event(rows, "out of range")["start"] == FAULT


@pytest.mark.parametrize("code", [-9999, -7777])
def test_a_recurring_code_is_few_events_and_widens_no_range(code):
    rows = changed(meters(), 40 * DAY, pl.when(pl.int_range(pl.len()) % 29 == 0).then(code).otherwise(LOAD))
    found = events(rows)
    assert found["kind"].to_list() == ["out of range"] * 2
    assert abs(found["end"][1] - (FAULT + 40 * DAY)) < 2 * DAY
    assert not found["detail"].str.contains("between -").any()


def test_sunshine_after_a_dull_first_day_is_soon_usual():
    sun = pl.when(TIME.dt.hour().is_between(9, 16), TIME.dt.day() % 3 == 0, TIME > START + 2 * DAY)
    assert events(meters().with_columns(load=sun.then(100 * LOAD).otherwise(LOAD / 10))).height <= 2


COUNTED = {"columns": {"load": {"kind": "counter"}}}


@pytest.mark.parametrize(("code", "hours"), [(-9999, 1), (-9999, 480), (-7777, 1), (1e30, 5)])
def test_an_error_code_in_a_counter_is_out_of_range(code, hours):
    event = the_event(changed(meters().with_columns(LOAD.cum_sum()), hours * HOUR, code), "out of range", COUNTED)
    assert (event["start"], event["end"]) == (FAULT, FAULT + (hours - 1) * HOUR)
    assert event["detail"].startswith("load of meter-0 read")


def test_a_counter_may_be_reset_but_not_run_backwards():
    event = the_event(changed(meters(), 100 * HOUR, -LOAD).with_columns(LOAD.cum_sum()), "out of range", COUNTED)
    assert (event["start"], event["end"]) == (FAULT, FAULT + 99 * HOUR)
    assert events(meters().with_columns(LOAD.cum_sum().over(TIME < FAULT)), COUNTED).is_empty()


@pytest.mark.parametrize("value", [0, 6.5])
def test_a_value_that_keeps_resting_is_reported_twice(value):
    rests = (TIME > START + 20 * DAY) & (TIME.dt.ordinal_day() % 9 < 2)
    assert events(meters().with_columns(load=pl.when(rests).then(value).otherwise(LOAD))).height == 2


def logger():
    return meters(devices=30, days=70).pivot("key", index="time", values="load").with_columns(key=pl.lit("logger"))


@pytest.mark.parametrize(("value", "kind"), [(6.5, "stuck"), (-500, "out of range"), (None, "silent")])
def test_a_fault_of_many_columns_is_one_event(value, kind):
    rows = logger()
    for number in range(29):
        rows = changed(rows, 2 * DAY, value, f"meter-{number}")
    event = the_event(rows, kind)
    assert (event["start"], event["end"], event["sensor"]) == (FAULT, FAULT + 47 * HOUR, None)
    assert event["detail"].startswith("29 columns of logger")


def test_a_column_that_stays_stuck_after_the_others_gets_its_own_event():
    rows = changed(logger(), 6 * DAY, 6.5, "meter-0")
    for number in range(30):
        rows = changed(rows, 2 * DAY, 6.5, f"meter-{number}")
    assert events(rows).sort("end")["sensor"].to_list() == [None, "meter-0"]


def test_at_the_end_open_events_are_repeated_as_they_stand():
    rows, key = meters(devices=6).filter(TIME < FAULT + 18 * DAY), pl.col("key")
    rows = changed(rows, 99 * DAY, pl.when(key == "meter-0").then(0).otherwise(LOAD))
    rows = rows.filter((key != "meter-1") | (TIME < FAULT), (key < "meter-3") | (TIME < FAULT + 8 * DAY))
    opened, found = apply(HEALTH, rows), apply(HEALTH | {"at_end": True}, rows)
    assert found["end"].is_null().all()
    assert sorted(found["id"]) == sorted([*opened["id"]] * 2)
    last = {row["kind"]: row for row in found.to_dicts()}
    assert "at 0 for 18 days" in last["stuck"]["detail"]
    assert "nothing for 18 days" in last["silent"]["detail"]
    assert "for 10 days" in last["outage"]["detail"]
    assert min(last["stuck"]["score"], last["silent"]["score"]) > 5


def test_a_shortlist_gives_an_open_event_as_it_stands_also_after_a_restart(tmp_path):
    rows, flow = changed(meters(), 99 * DAY, 0), flow_of(HEALTH | {"at_end": True})
    flow["steps"]["list"] = {"type": "shortlist", "input": "step", "once": True}
    for days in (3, 18):
        found = hw.run(flow, {"rows": rows.filter(FAULT + days * DAY > TIME)}, state=tmp_path)["list"]
        assert [f"at 0 for {days} days" in detail for detail in found["detail"]] == [True]


@pytest.mark.parametrize(("region", "weekend"), [("GB-ENG", [6, 7]), ("EG", [5, 6])])
def test_pauses_on_the_free_days_of_a_calendar_are_left_alone(region, weekend):
    rows, holidays = meters(days=365), list(public_holidays(region, START.year))
    rows = rows.filter(~TIME.dt.weekday().is_in(weekend), ~TIME.dt.date().is_in(holidays))
    gap = rows["time"].filter(rows["time"].dt.weekday() == 2)[24 * 30 + 5]
    found = hw.run(flow_of(HEALTH) | {"holidays": region}, {"rows": rows.filter(~during(9 * HOUR, gap))})["step"]
    assert found.filter(pl.col("start") > START + 8 * DAY)["start"].to_list() == [gap, gap]


def test_a_worse_fault_scores_higher():
    slight, grave = (the_event(changed(meters(), DAY, LOAD + offset), "out of range") for offset in (100, 1000))
    assert slight["score"] < grave["score"]


def test_wild_values_do_not_hide_a_later_fault():
    rows = changed(meters(), DAY, LOAD + 100)
    rows = rows.with_columns(rows["load"].clone().scatter([0, 9, 300, 301], [1e30, -1e200, 1e30, 1e30]))
    assert events(rows).filter(start=FAULT)["kind"].to_list() == ["out of range"]


@pytest.mark.parametrize("every", [2, 4])
def test_another_interval_is_no_silence(every):
    event = the_event(meters().filter(~during(4 * DAY) | (TIME.dt.hour() % every == 0)), "wrong interval")
    assert event["detail"] == f"meter-0 reported every {every} hours; it usually does every hour."


@pytest.mark.parametrize(("shift", "side"), [(40 * MINUTE, "after"), (-40 * MINUTE, "before")])
def test_a_wrong_clock_shows_against_arrivals(shift, side):
    rows = changed(meters().with_columns(arrived=TIME), 2 * DAY, TIME + shift, "time")
    assert f"40 minutes {side} they" in the_event(rows, "wrong clock", {"arrived": "arrived"})["detail"]


def test_a_backlog_is_a_silence_and_no_wrong_clock():
    rows = changed(meters().with_columns(arrived=TIME), DAY, FAULT + DAY, "arrived")
    the_event(rows, "silent", {"arrived": "arrived"})


def test_daily_uploads_are_soon_left_alone():
    rows = meters().with_columns(arrived=TIME.dt.truncate("1d") + DAY)
    assert events(rows, {"arrived": "arrived"}).height <= 1


def test_a_wrong_clock_shows_in_the_daily_pattern_once_for_all_columns():
    rows = changed(meters(), 10 * DAY, LOAD.shift(5)).with_columns(other=2 * LOAD)
    assert the_event(rows, "wrong clock")["detail"] == "meter-0 showed its daily pattern 5 hours later than usual."


@pytest.mark.parametrize("kind", ["out of range", "noisy", "wrong interval", "wrong clock"])
def test_a_lasting_change_becomes_the_new_normal(kind):
    rows, ever = meters(days=150), 200 * DAY
    rows = {
        "out of range": changed(rows, ever, LOAD * 1000),
        "noisy": changed(rows, ever, LOAD + noise(rows, 6)),
        "wrong interval": rows.filter(~during(ever) | (TIME.dt.hour() % 2 == 0)),
        "wrong clock": changed(rows, ever, LOAD.shift(6)),
    }[kind]
    assert the_event(rows, kind)["end"] < FAULT + 21 * DAY


def test_counters_states_booleans_and_coarse_sensors_may_repeat():
    rows, random = meters(days=365), np.random.default_rng(0)
    rows = rows.select(
        "key",
        "time",
        counter=(LOAD.cum_sum() / 20).floor() % 5000,
        undeclared=LOAD.cum_sum(),
        valve=pl.Series(random.random(rows.height) < 0.01).cum_sum() % 3,
        mode=pl.Series(random.random(rows.height) < 0.02).cum_sum() % 2,
        busy=LOAD > 10,
        coarse=(20 + LOAD.rolling_mean(30, min_samples=1) / 4).round(),
        rain=pl.Series(random.exponential(2, rows.height) * (random.random(rows.height // 6) < 0.1).repeat(6)).round(1),
        constant=1.0,
    )
    assert events(rows, {"columns": {"counter": {"kind": "counter"}, "valve": {"kind": "state"}}}).height <= 4


def test_a_counter_that_stops_is_stuck():
    rows = changed(meters(), DAY, 0).with_columns(LOAD.cum_sum())
    assert "hourly rise in load" in the_event(rows, "stuck", {"columns": {"load": {"kind": "counter"}}})["detail"]


def test_a_device_that_reports_at_random_is_seldom_silent():
    gaps = np.random.default_rng(0).exponential(600e6, 20_000).cumsum().astype("m8[us]")
    rows = pl.DataFrame({"key": "a", "time": np.datetime64("2024-01-01") + gaps})
    assert events(rows.with_columns(x=noise(rows))).height <= 2


def test_with_reports_on_change_a_gap_is_no_fault():
    rows = meters().filter(~during(9 * DAY), (TIME < FAULT) | (TIME.dt.hour() % 3 == 0))
    assert events(rows, {"reports": "on_change"}).is_empty()


def test_an_outage_is_one_event_and_a_device_that_stays_away_gets_its_own():
    rows = meters(devices=200, days=60)
    cut = (pl.col("key").str.ends_with("7") & during(8 * HOUR)) | ((pl.col("key") == "meter-7") & during(2 * DAY))
    assert events(rows.filter(~cut)).sort("end").select("key", "kind", "end").rows() == [
        ("all", "outage", FAULT + 8 * HOUR),
        ("meter-7", "silent", FAULT + 2 * DAY),
    ]
    assert events(rows.filter(~cut), outages=False)["kind"].to_list() == ["silent"] * 20


def test_a_device_that_reports_seldom_joins_an_outage_late():
    rows = meters(devices=6).filter((pl.col("key") != "meter-0") | (TIME.dt.hour() % 4 == 0), ~during(2 * DAY))
    assert the_event(rows, "outage")["detail"].startswith("6 of 6 devices")


def test_one_outage_does_not_hide_another():
    first = pl.col("key") < "meter-4"
    rows = meters(devices=10).filter(~(first & during(9 * DAY)), ~(~first & during(DAY, FAULT + 3 * DAY)))
    assert events(rows)["kind"].to_list() == ["outage"] * 2


def test_the_events_of_a_forgotten_device_are_closed():
    rows = changed(meters(devices=2), DAY, 6.5).filter((pl.col("key") == "meter-0") | (TIME < FAULT + DAY))
    found = apply(HEALTH, rows, forget_after="10d").filter(key="meter-1")
    assert sorted(found.drop_nulls("end")["kind"]) == ["silent", "stuck"]


def faulty_fleet():
    rows = meters(devices=5, days=70)
    rows = changed(rows, 3 * DAY, pl.when(pl.col("key") < "meter-2").then(6.5).otherwise(LOAD + noise(rows, 9)))
    alone = (pl.col("key") == "meter-1") & during(DAY, START + 9 * DAY)
    return rows.filter(~alone, ~((pl.col("key") > "meter-0") & during(9 * HOUR, START + 20 * DAY)))


def test_batches_and_restarts_do_not_matter(small_batches, tmp_path):
    rows, flow = faulty_fleet(), flow_of(HEALTH)
    whole = hw.run(flow, {"rows": rows})["step"]
    assert set(whole["kind"]) == {"silent", "outage", "stuck", "noisy"}
    small_batches()
    for end in (START + 20 * DAY + 6 * HOUR, FAULT + DAY, START + 99 * DAY):
        parts = hw.run(flow, {"rows": rows.filter(end >= TIME)}, state=tmp_path)["step"]
        assert_same(parts, whole.filter(end >= TIME))


def test_pushing_one_device_after_the_other_still_finds_a_gap():
    pipeline, rows = hw.Pipeline(flow_of(HEALTH)), meters(devices=2)
    pipeline.push("rows", rows.filter(key="meter-0"))
    found = pipeline.push("rows", rows.filter(~during(DAY), key="meter-1"))["step"]
    assert found.select("kind", "start", "end").rows() == [("silent", FAULT, None), ("silent", FAULT, FAULT + DAY)]


@pytest.mark.parametrize("size", [10, 1000])
def test_a_device_behind_the_fleet_gets_the_events_that_it_would_get_alone(size):
    rows, flow = changed(meters(devices=2, days=60), DAY, -500), flow_of(HEALTH)
    behind = rows.filter(TIME.dt.hour().is_between(7, 18), key="meter-1")
    pipeline = hw.Pipeline(flow)
    pipeline.push("rows", rows.filter(key="meter-0"))
    pushed = [pipeline.push("rows", part) for part in behind.iter_slices(size)]
    found = pl.concat([outputs["step"] for outputs in pushed if "step" in outputs])
    assert_same(found, hw.Pipeline(flow).push("rows", behind)["step"])
    assert found["kind"].to_list() == ["silent"] * 4 + ["out of range"] * 2


def gappy_fleet(devices):
    random = np.random.default_rng(0)
    key, step = np.divmod(np.arange(devices * 40), 40)
    stamps = (step * 900e6 + random.integers(0, 900e6, devices)[key]).astype("m8[us]") + np.datetime64("2024-01-01")
    rows = pl.DataFrame({"key": key.astype(str), "time": stamps, "x": random.normal(size=len(key))})
    return rows.filter((step - random.integers(10, 32, devices)[key]) // 6 != 0)


def test_each_gap_in_a_large_fleet_is_found_in_linear_time():
    seconds = []
    for devices in (300, 2000, 16_000):
        rows, began = gappy_fleet(devices), time.process_time()
        assert apply(HEALTH | {"outages": False}, rows).height == 2 * devices
        seconds.append(time.process_time() - began)
    assert seconds[2] < 24 * seconds[1]


def test_a_large_fleets_outage_is_not_missed_between_counts():
    rows = gappy_fleet(2000).filter(pl.col("key").str.ends_with("7") | (TIME.dt.hour() < 3))
    assert "outage" in events(rows)["kind"]


def test_a_sensor_takes_a_few_kilobytes():
    assert SENSOR.itemsize < 4000


def report(bench, minutes, **offsets):
    """Each device sends once a minute, with a clock that is off by so much."""
    for _ in range(minutes):
        for key, offset in offsets.items():
            stamp = {} if offset is None else {"time": bench.time + offset}
            bench.send({"key": key, "x": bench.time.minute % 7, **stamp})
        bench.wait(bench.time + MINUTE)
    return bench


RIGHT = timedelta(0)


def test_live_a_silence_opens_without_another_row():
    bench = report(Bench(LIVE), 20, a=RIGHT)
    assert bench.wait("10:23")["out"].is_empty()
    assert bench.wait("10:24")["out"]["kind"].to_list() == ["silent"]
    assert abs(report(bench.wait("11:00"), 2, a=RIGHT)["out"]["end"][1] - at("11:00")) < MINUTE


def test_live_an_outage_is_one_event():
    devices = dict.fromkeys("abcde", RIGHT)
    bench = report(report(Bench(LIVE), 12, **devices).wait("11:00"), 8, **devices)
    assert bench["out"]["kind"].to_list() == ["outage"] * 2


def test_live_a_device_whose_clock_was_always_behind_is_not_silent():
    assert report(Bench(LIVE), 30, a=RIGHT, b=-3 * HOUR)["out"].is_empty()


@pytest.mark.parametrize("offset", [20 * MINUTE, -8 * MINUTE])
def test_live_a_clock_that_goes_wrong_is_found(offset):
    bench = report(report(Bench(LIVE), 20, a=RIGHT, b=RIGHT), 45, a=RIGHT, b=offset)
    assert bench["out"].filter(kind="wrong clock")["key"].to_list() == ["b"]


def test_live_devices_that_report_on_change_are_never_silent():
    assert report(Bench(LIVE, reports="on_change"), 20, a=RIGHT).wait("13:00")["out"].is_empty()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"a": 3 * DAY}, {"a": RIGHT}),
        ({"a": RIGHT}, {"a": RIGHT}),
        ({"a": None}, {"a": None}),
        ({"a": RIGHT, "b": -HOUR}, {"a": RIGHT, "b": -3 * DAY - HOUR}),
    ],
)
def test_a_host_clock_that_jumps_three_days_opens_no_silence(before, after):
    bench = report(report(Bench(LIVE), 20, **before).jump(3 * DAY), 20, **after)
    assert bench["rejected"].is_empty()
    assert [row["key"] for row in bench["out"].to_dicts() if row["key"] != "b" or row["kind"] != "wrong clock"] == []
