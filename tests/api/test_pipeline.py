from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from sample import DAY, HOUR, MINUTE, START, assert_same, at, flow_of, series, simulated

import headwater as hw

MINUTES = {"type": "resample", "every": "1m"}
SECOND = timedelta(seconds=1)


def row(key, time, x=1.0):
    return {"key": key, "time": at(time) if isinstance(time, str) else time, "x": x}


def pushed(pipeline, name, *rows):
    return [made for one in rows for made in pipeline.push("rows", one).rows(name)]


@pytest.mark.parametrize("first", [0, 1])
def test_one_wrong_clock_harms_no_other_row(first):
    rows = [row("a", "10:00"), row("a", "10:01"), row("b", "10:01")]
    rows.insert(first, row("a", datetime(2099, 1, 1, tzinfo=UTC)))
    pipeline = hw.Pipeline(flow_of(MINUTES))
    outputs = [pipeline.push("rows", one) for one in rows]
    assert sum(output["step"].height for output in outputs) == 3
    assert pl.concat(output["rejected"] for output in outputs)["reason"].to_list() == ["in the future"]


def test_a_silent_devices_bucket_comes_out_by_its_own_clock():
    pipeline = hw.Pipeline(flow_of(MINUTES, {"lateness": "10s"}))
    arrival = at("10:00:30", "2025-06-01")  # a year after its stamp
    assert pipeline.push("rows", row("a", "10:00:30"), now=arrival).rows("step") == []
    assert pipeline.tick(arrival + 39 * SECOND).rows("step") == []
    assert pipeline.tick(arrival + 40 * SECOND).rows("step") == [row("a", "10:01")]
    assert pipeline.tick(arrival + HOUR).rows("step") == []


def test_rows_are_put_in_order_within_the_lateness():
    pipeline = hw.Pipeline(flow_of(MINUTES, {"lateness": "10s"}))
    rows = [row("a", f"10:00:{second:02}") for second in (8, 3, 30, 25)]
    assert [made["time"].second for made in pushed(pipeline, "rows", *rows)] == [3, 8]
    rejected = pushed(pipeline, "rejected", row("a", "10:00:05"), row("a", "10:00:25"))
    assert [made["reason"] for made in rejected] == ["late", "duplicate"]
    assert [made["time"].second for made in pipeline.flush().rows("rows")] == [25, 30]


def test_a_backlog_fills_every_hour_while_other_devices_go_on():
    pipeline = hw.Pipeline(flow_of({"type": "resample", "every": "1h", "how": "sum"}))
    pipeline.push("rows", row("a", "10:00"), now=at("10:00"))
    pipeline.push("rows", row("b", "13:00"), now=at("13:00"))
    pipeline.tick(at("13:00"))
    backlog = pipeline.push("rows", series([1] * 12, 15 * MINUTE, at("10:15")), now=at("13:00"))
    assert backlog["step"]["x"].to_list() == [4, 4, 4]


def test_a_silent_devices_forecast_is_still_issued():
    pipeline = hw.Pipeline(flow_of({"type": "forecast"}))
    pipeline.push("rows", series(range(30)), now=START + 29 * HOUR)
    assert pipeline.tick(START + 2 * DAY)["step"]["issued"].unique().to_list() == [START + 2 * DAY]


def test_silent_keys_are_forgotten_and_their_buckets_handed_over(tmp_path):
    pipeline = hw.Pipeline(flow_of({"type": "resample", "every": "24h"}, forget_after="1h"))
    pipeline.push("rows", [row(f"k{i}", "10:00") for i in range(1000)], now=at("10:00"))
    gone = pipeline.tick(at("12:00"))
    pipeline.push("rows", row("new", "12:00"), now=at("12:00"))
    assert set(gone["step"]["key"]) == {f"k{i}" for i in range(1000)}
    pipeline.save(tmp_path / "state")
    assert b"k999" not in (tmp_path / "state").read_bytes()


def test_a_saved_pipeline_goes_on_and_a_flush_changes_nothing(tmp_path):
    flow, rows = flow_of({"type": "forecast"}), simulated(devices=2, days=6).sort("time")
    steady, stopped = hw.Pipeline(flow), hw.Pipeline(flow)
    steady.push("rows", rows[:100])
    stopped.push("rows", rows[:100])
    assert stopped.flush()["step"].height == 48
    stopped.save(tmp_path / "state")
    resumed = hw.Pipeline(flow, state=tmp_path / "state")
    assert_same(resumed.push("rows", rows[100:])["step"], steady.push("rows", rows[100:])["step"])
    with pytest.raises(hw.HeadwaterError, match="not saved by a pipeline of this flow"):
        hw.Pipeline(flow_of(MINUTES), state=tmp_path / "state")


def test_arrival_times_replay_a_file_exactly():
    rows = series(range(60), 7 * MINUTE).with_columns(got=pl.col("time") + pl.duration(minutes=pl.col("x") % 3 * 5))
    flow = flow_of({"type": "resample", "every": "1h"}, {"arrived": "got", "lateness": "5m"})
    pipeline = hw.Pipeline(flow)
    made = pushed(pipeline, "step", *rows.sort("got", "time").to_dicts()) + pipeline.flush().rows("step")
    results = hw.run(flow, {"rows": rows})
    assert made == results["step"].to_dicts()
    assert results["rejected"].is_empty()


@pytest.mark.parametrize(
    "odd",
    [
        {"time": "2024-07-01T12:00:00+02:00"},
        {"time": "2024-07-01 12:00"},
        {"time": datetime(2024, 7, 1, 12)},
        {"time": datetime(2024, 3, 31, 2, 30)},
        {"time": "noon"},
        {"time": None},
        {"key": 7},
        {"key": " a "},
        {"key": None},
        {"x": "2.5"},
        {"x": "high"},
        {"x": None},
        {"x": float("inf")},
        {"x": 101},
        {"x": True},
    ],
)
def test_a_single_row_reads_the_same_as_a_list_of_one(odd):
    outputs = []
    for wrap in (lambda one: one, lambda one: [one]):
        pipeline = hw.Pipeline(flow_of(MINUTES, {"columns": {"x": {"max": 100}}}, timezone="Europe/Berlin"))
        pipeline.push("rows", row("a", "00:00"))
        output = pipeline.push("rows", wrap(row("a", "10:00") | odd))
        outputs.append((output.rows("rows"), output.rows("rejected")))
    assert outputs[0] == outputs[1]
    assert sum(map(len, outputs[0])) == 1


def test_rows_wait_until_every_sources_columns_are_known():
    step = {"type": "fuse", "with": "side"}
    pipeline = hw.Pipeline(flow_of(step, others={"side": {}}))
    assert pipeline.push("rows", row("a", "10:00")).rows("step") == []
    with pytest.raises(hw.HeadwaterError, match='columns of "side" are not known'):
        pipeline.flush()
    assert pipeline.push("side", {"time": at("11:00"), "t": 1}).rows("step") == [row("a", "10:00") | {"t": None}]
    declared = hw.Pipeline(flow_of(step, others={"side": {"key": [], "columns": {"t": {}}}}))
    assert declared.push("rows", row("a", "10:00")).rows("step") == [row("a", "10:00") | {"t": None}]


def test_a_bad_push_is_refused_and_the_pipeline_goes_on():
    pipeline = hw.Pipeline(flow_of(MINUTES))
    pipeline.push("rows", row("a", "10:00"))
    for source, rows in (("rowz", row("a", "10:01")), ("rows", 5), ("rows", row("a", "10:01") | {"new": 1})):
        with pytest.raises(hw.HeadwaterError):
            pipeline.push(source, rows)
    assert pushed(pipeline, "step", row("a", "10:01")) == [row("a", "10:01")]


@pytest.mark.parametrize("size", [1, 100])
def test_pushed_local_stamps_pass_through_the_autumn_hour_twice(size):
    clocks = ("01:50", "02:20", "02:50", "02:10", "02:55", "03:05")
    rows = [{"key": "a", "time": f"2023-10-29 {clock}", "x": 1} for clock in clocks]
    pipeline = hw.Pipeline(flow_of(MINUTES, timezone="Europe/Berlin"))
    made = pushed(pipeline, "rows", *(rows if size == 1 else [rows]))
    assert [f"{one['time']:%H:%M}" for one in made] == ["23:50", "00:20", "00:50", "01:10", "01:55", "02:05"]


def test_one_push_may_hold_its_rows_in_any_order():
    out = hw.Pipeline(flow_of(MINUTES)).push("rows", [row("a", clock) for clock in ("03:00", "01:00", "02:00")])
    assert [one["time"].hour for one in out.rows("rows")] == [1, 2, 3]


def test_a_backlog_still_finds_its_weather():
    pipeline = hw.Pipeline(flow_of({"type": "fuse", "with": "side"}, others={"side": {}}))
    pipeline.push("rows", row("a", START), now=START)
    for hour in range(96):
        pipeline.push("side", {"time": START + hour * HOUR, "t": hour}, now=START + hour * HOUR)
        pipeline.tick(START + hour * HOUR)
    out = pipeline.push("rows", series([0] * 95, start=START + HOUR), now=START + 4 * DAY)["step"]
    assert out["t"].to_list() == list(range(1, 96))


def test_one_clock_far_ahead_does_not_make_the_others_late_for_a_sum():
    pipeline = hw.Pipeline(flow_of({"type": "combine", "how": "max"}))
    rows = [row(key, START + hour * HOUR) for hour in range(40) for key in "ab"]
    rows.insert(60, row("c", START + 300 * DAY))
    assert pushed(pipeline, "rejected", *rows) == []


def test_a_faulty_early_push_costs_no_other():
    pipeline = hw.Pipeline(flow_of({"type": "fuse", "with": "side"}, others={"side": {}}))
    pushed(pipeline, "step", row("a", "10:00"), row("a", "10:01") | {"new": 1}, row("a", "10:02"))
    out = pipeline.push("side", {"time": at("11:00"), "t": 1})
    assert (out["step"].height, out["rejected"]["reason"].to_list()) == (2, ["wrong columns"])
