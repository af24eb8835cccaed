import subprocess
import sys

import polars as pl
import pytest
from sample import DAY, START, assert_same, simulated

import headwater as hw

ROWS = simulated(devices=3, days=12)
STEPS = {
    "stats": {"type": "window", "input": "rows", "columns": "load", "over": "48h", "stats": "mean"},
    "ahead": {"type": "forecast", "input": "rows"},
    "high": {"type": "threshold", "input": "rows", "above": 4},
}


def days(start, end):
    return ROWS.filter(pl.col("time").is_between(START + start * DAY, START + end * DAY, "right")).sort("time")


def backtest(step, steps=STEPS):
    """Without what the end of the data flushes."""
    rows = hw.run({"sources": {"rows": {"type": "input"}}, "steps": steps}, {"rows": ROWS})[step]
    return rows.drop("actual", strict=False)


def flow_on(broker, steps=STEPS, **source):
    return {"sources": {"rows": {"type": "mqtt", "url": broker.url, "topic": "in", "lateness": "0s", **source}}} | {
        "steps": steps
    }


@pytest.mark.parametrize("kept_in", ["files", "another store", "the same folder"])
def test_history_passes_into_the_live_stream_without_gap_or_duplicate(kept_in, mosquitto, live, tmp_path):
    broker = mosquitto()
    days(0, 8).write_csv(tmp_path / "past.csv")
    history = {"files": "past.csv", "another store": {"store": "old", "table": "rows"}}.get(kept_in, [])
    if kept_in != "files":
        state = tmp_path / ("old" if history else "flow.state")
        hw.run(flow_on(broker), {"rows": tmp_path / "past.csv"}, state=state)
    run = live(flow_on(broker, history=history)).listening()
    broker.publish("in", *days(7, 12).to_dicts())
    assert_same(run.rows("rows", ROWS.height), ROWS)
    assert_same(run.rows("stats", ROWS.height), backtest("stats"))
    assert_same(run.table("ahead"), backtest("ahead"))
    assert run.table("rejected").height == 3 * 24


def test_a_topics_past_is_learned_unless_the_run_starts_at_its_end(kafka, live, tmp_path):
    topic = kafka.topic()
    kafka.publish(topic, *days(0, 8).to_dicts())
    flow = {"sources": {"rows": {"type": "kafka", "url": kafka.url, "topic": topic, "lateness": "0s"}}, "steps": STEPS}
    run = live(flow).listening()
    late = live({"sources": {"rows": flow["sources"]["rows"] | {"start": "latest"}}}, state=tmp_path / "late")
    late.state = tmp_path / "late"
    late.listening()
    kafka.publish(topic, *days(8, 12).to_dicts())
    assert_same(run.rows("stats", ROWS.height), backtest("stats"))
    assert_same(run.table("ahead"), backtest("ahead"))
    assert_same(late.rows("rows", days(8, 12).height), days(8, 12))


@pytest.mark.parametrize("killed", [False, True])
def test_an_edit_keeps_what_it_does_not_touch(killed, mosquitto, live, caplog):
    broker = mosquitto()
    run = live(flow_on(broker), process=killed).listening()
    broker.publish("in", *days(0, 8).to_dicts())
    run.rows("stats", days(0, 8).height)
    run.kill() if killed else run.stop()
    if not killed:
        for part in run.state.glob("store/rows/*"):
            part.unlink()  # so the model cannot have learned it again
    run = live(flow_on(broker, STEPS | {"high": STEPS["high"] | {"above": 9}})).listening()
    broker.publish("in", *days(8, 12).to_dicts())
    run.rows("stats", ROWS.height)
    assert_same(run.table("ahead"), backtest("ahead"))
    assert "learn again" not in caplog.text
    assert set(run.table("high").filter(pl.col("start") > START + 8 * DAY)["detail"]) == {"load above 9"}


def test_a_step_whose_input_changes_says_so_and_learns_again_from_the_store(mosquitto, live, caplog):
    broker = mosquitto()
    run = live(flow_on(broker)).listening()
    broker.publish("in", *days(0, 8).to_dicts())
    run.rows("stats", days(0, 8).height)
    run.stop()
    doubled = {"type": "derive", "input": "rows", "columns": {"load": "2 * load"}}
    steps = {"twice": doubled} | STEPS | {"ahead": {"type": "forecast", "input": "twice"}}
    run = live(flow_on(broker, steps)).listening()
    broker.publish("in", *days(8, 12).to_dicts())
    run.rows("stats", ROWS.height)
    assert '"ahead" will learn again from the stored history' in caplog.text
    after = pl.col("issued") > START + 8 * DAY
    assert_same(
        run.table("ahead"), pl.concat([backtest("ahead").filter(~after), backtest("ahead", steps).filter(after)])
    )
    assert hw.verify(run.state).same


def test_relearning_takes_in_late_rows(mosquitto, live):
    broker = mosquitto()
    run = live(flow_on(broker)).listening()
    broker.publish("in", *pl.concat([days(0, 6), days(7, 8)]).to_dicts())
    run.rows("stats", 7 * 72)  # rows that arrive together would be sorted
    broker.publish("in", *days(6, 7).to_dicts())
    assert set(run.rows("rejected", 72)["reason"]) == {"late"}
    run.stop()
    run = live(flow_on(broker), relearn=True).listening()
    broker.publish("in", *days(8, 12).to_dicts())
    after = pl.col("time") > START + 8 * DAY
    assert_same(run.rows("stats", ROWS.height - 72).filter(after), backtest("stats").filter(after))


@pytest.mark.parametrize("kind", ["mqtt", "kafka"])
def test_files_played_through_a_broker_give_the_backtests_forecasts(kind, mosquitto, kafka, live, tmp_path):
    broker = kafka if kind == "kafka" else mosquitto("max_queued_messages 100000")
    outlook = simulated("forecasts", days=12).drop("key")
    tables = {"rows": ROWS.with_columns(arrived=pl.col("time") + DAY / 100), "outlook": outlook}
    tables["outlook"] = outlook.with_columns(arrived=pl.col("issued") + DAY / 8)
    prefix = kafka.topic()
    topics = {name: kafka.topic(name=f"{prefix}.{name}") for name in tables}
    sources = {n: {"type": kind, "url": broker.url, "topic": topics[n], "arrived": "arrived"} for n in tables}
    flow = {"sources": sources, "steps": {"ahead": {"type": "forecast", "input": "rows", "with": "outlook"}}}
    run = live(flow).listening()
    for name, table in tables.items():
        table.write_parquet(tmp_path / f"{name}.parquet")
    command = ["replay", *tmp_path.glob("*.parquet"), "--to", f"{broker.url}/{prefix}.{{file}}", "--speed", "500000"]
    subprocess.run([sys.executable, "-m", "headwater", *command], check=True)
    expected = hw.run(flow, tables)["ahead"].drop("actual").filter(pl.col("issued") <= START + 12 * DAY)
    assert_same(run.rows("ahead", expected.height), expected)
