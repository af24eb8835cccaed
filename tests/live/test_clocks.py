from datetime import timedelta

import pytest
from bench import Bench
from sample import DAY, MINUTE, at

MINUTES = {"out": {"type": "resample", "input": "rows", "every": "1m"}}
HOURS = {"out": {"type": "resample", "input": "rows", "every": "1h", "how": {"x": "sum"}}}
SILENCE = {"out": {"type": "threshold", "input": "rows", "silence": "10m"}}


def row(time, x=1, key="a"):
    return {"key": key, "time": at(time) if isinstance(time, str) else time, "x": x}


@pytest.mark.parametrize("year", [2099, 2024])
@pytest.mark.parametrize("place", [0, 1])
def test_a_row_from_the_future_is_rejected_and_the_others_count(place, year):
    rows = [row("10:00"), row("10:01"), row("10:01", key="b")]
    rows.insert(place, row(at("10:00", f"{year}-06-01")))
    bench = Bench(MINUTES, now="10:01")
    for one in rows:
        bench.send(one)
    bench.wait("10:03")
    assert bench["rejected"]["reason"].to_list() == ["in the future"]
    assert bench["out"].select("key", "time").rows() == [("a", at("10:00")), ("a", at("10:01")), ("b", at("10:01"))]


def test_a_bucket_comes_out_after_the_lateness_even_in_silence():
    bench = Bench(MINUTES).send(row("10:00:30", 7), now="10:00:30")
    assert bench.wait("10:01:09")["out"].is_empty()
    assert bench.wait("10:01:10")["out"].select("time", "x").rows() == [(at("10:01"), 7)]


def test_a_silence_is_the_same_event_as_in_a_file():
    bench = Bench(SILENCE, now="00:00").send(row("00:00"), now="00:00").wait("00:01").send(row("00:01"))
    assert bench.wait("00:11")["out"].is_empty()
    assert bench.wait("00:11:11")["out"].select("start", "end").rows() == [(at("00:11"), None)]
    bench.wait("03:00").send(row("03:00")).wait("03:01")
    assert bench["out"].select("start", "end").rows()[1:] == [(at("00:11"), at("03:00"))]


def test_a_silence_counts_across_a_restart():
    bench = Bench(SILENCE, lateness="0s").send(row("10:00"), now="10:00").wait("10:01").restart("10:02")
    assert bench.wait("10:09:59")["out"].is_empty()
    assert bench.wait("10:10")["out"]["time"].to_list() == [at("10:10")]


def test_devices_that_report_on_change_are_never_silent():
    assert Bench(SILENCE, reports="on_change").send(row("10:00")).wait("13:00")["out"].is_empty()


@pytest.mark.parametrize("stamps", ["right", "the host's", "none"])
def test_a_host_clock_that_jumps_three_days_loses_no_reading_and_opens_no_silence(stamps):
    bench = Bench(SILENCE)
    for minute in range(1, 10):
        ahead = 3 * DAY * (stamps == "right" and minute < 5)
        if minute == 5:
            bench.jump(3 * DAY)
        bench.send({"x": minute} if stamps == "none" else row(bench.time + ahead, minute))
        bench.wait(bench.time + MINUTE)
    assert bench["rows"]["x"].to_list() == list(range(1, 10))
    assert bench["rejected"].is_empty()
    assert bench["out"].is_empty()


def test_a_backlog_fills_its_own_hours():
    times = [at("09:10") + timedelta(minutes=10 * i) for i in range(24)]
    bench = Bench(HOURS, now="09:10").send(row(times[0]))
    for time in times[1:]:
        bench.wait(max(bench.time, time if time <= at("10:00") else at("13:00"))).send(row(time))
    bench.wait("13:01")
    assert bench["rejected"].is_empty()
    assert bench["out"].select("time", "x").rows() == [(at(f"{hour}:00"), 6) for hour in range(10, 14)]


def test_a_late_row_is_rejected_and_still_stored():
    bench = Bench(MINUTES).send(row("10:00:30"), now="10:00:30").send(row("10:00:25", 3)).wait("10:00:45")
    bench.send(row("10:00:15", 100)).wait("10:02")
    assert (bench["out"]["x"].to_list(), bench["rejected"]["reason"].to_list()) == ([2], ["late"])
    assert bench["rows"].height == 3


def test_latency_is_measured_by_the_runs_clock():
    bench = Bench({"out": {"type": "latency", "input": "rows"}}, lateness="0s").send(row("10:00"), now="10:00:02")
    assert bench["out"]["latency"].to_list() == [2]
