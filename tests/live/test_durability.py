import json
import resource
import signal
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import polars as pl
import pytest
from chaos import under_fire
from sample import HOUR, START, assert_same, series
from servers import eventually, free_port, from_messages

import headwater as hw
from headwater.core.state import as_bytes

LAGS = {"out": {"type": "lag", "input": "rows", "lags": 1}}


def flow_on(broker, steps=LAGS, **more):
    source = {"type": "mqtt", "url": broker.url, "topic": "in", "lateness": "0s"}
    return {"sources": {"rows": source}, "steps": steps, **more}


def rows(start, end):
    return series(range(start, end), start=START + start * HOUR).to_dicts()


def test_kills_broker_restarts_and_a_dead_sink_on_mqtt(mosquitto, tmp_path):
    assert under_fire(tmp_path, None, kills=5, arrived=False)["verified"]


def test_kills_broker_restarts_and_a_dead_sink_on_kafka(mosquitto, kafka, tmp_path):
    assert under_fire(tmp_path, kafka, kills=5, arrived=True)["verified"]


@pytest.mark.parametrize("kept", [0, 0.5, "zeros"])
def test_a_damaged_checkpoint_loses_nothing(kept, mosquitto, live, caplog):
    broker = mosquitto()
    for start in (0, 5, 10):
        run = live(flow_on(broker)).listening()
        broker.publish("in", *rows(start, start + 5))
        found = run.rows("out", start + 5)
        run.stop()
        newest = max(run.state.glob("checkpoints/*"))
        content = newest.read_bytes()
        newest.write_bytes(bytes(len(content)) if kept == "zeros" else content[: int(kept * len(content))])
    assert found["x_lag_1"].to_list() == [None, *range(14)]
    assert "is damaged. The checkpoint before it" in caplog.text


def test_a_checkpoint_of_a_newer_format_is_refused_by_name(mosquitto, live, tmp_path):
    (tmp_path / "flow.state/checkpoints").mkdir(parents=True)
    np.savez(tmp_path / "flow.state/checkpoints/00000007.npz", about=as_bytes({"format": 99}))
    assert "00000007.npz has format 99" in live(flow_on(mosquitto())).failure()


def test_an_alert_that_spans_a_kill_opens_and_closes_once(mosquitto, live):
    broker = mosquitto()
    flow = flow_on(broker, {"out": {"type": "threshold", "input": "rows", "above": 10}})
    values = series([5, 15, 15, 5]).to_dicts()
    run = live(flow, process=True).listening()
    broker.publish("in", *values[:2])
    run.rows("out", 1)
    run.kill()
    broker.publish("in", *values[2:])
    events = live(flow).rows("out", 2)
    assert (events["id"].n_unique(), events["end"].to_list()) == (1, [None, START + 3 * HOUR])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops_and_no_second_run_may_share_the_folder(number, mosquitto, live):
    broker = mosquitto()
    run = live(flow_on(broker), process=True).listening()
    broker.publish("in", *rows(0, 3))
    run.wait(lambda: run.status().read == {"rows": 3})
    assert "in use by another run" in live(flow_on(broker)).failure()
    run.stop(number)
    assert "stopped | 3 read" in run.errors()
    for segment in run.state.glob("log/*"):
        segment.unlink()
    broker.publish("in", *rows(3, 4))
    assert live(flow_on(broker)).rows("out", 4)["x_lag_1"].to_list() == [None, 0, 1, 2]


def test_a_dead_sink_fills_its_buffer_then_holds_the_source_back_and_loses_nothing(mosquitto, live):
    broker, far = mosquitto("max_queued_messages 10000"), mosquitto("persistence true", "max_queued_messages 10000")
    heard, port = far.listen("out"), free_port()
    far.stop()
    sinks = {"far": {"type": "mqtt", "input": "out", "url": far.url, "topic": "out", "buffer": "5kB"}}
    run = live(flow_on(broker, sinks=sinks), metrics=port).listening()
    broker.publish("in", *rows(0, 100))
    run.wait(lambda: "buffer is full" in run.status().line())
    broker.publish("in", *rows(100, 2000))
    with pytest.raises(HTTPError, match="503"):
        urlopen(f"http://127.0.0.1:{port}/health")
    assert run.status().read == {"rows": 100}
    far.start()
    eventually(lambda: len(set(heard)) == 2000)
    assert from_messages(payload for _, payload in heard)["x"].to_list() == list(range(2000))
    run.wait(lambda: not run.status().problems and run.status().sent == {"far": 2000})
    assert json.load(urlopen(f"http://127.0.0.1:{port}/health"))["stage"] == "running"
    metrics = urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert 'headwater_rows_read_total{source="rows"} 2000.0' in metrics
    assert "headwater_healthy 1.0" in metrics


def test_a_full_disk_stops_the_run_cleanly_and_loses_nothing(mosquitto, live):
    broker = mosquitto("max_queued_messages 100000")
    limit = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))}
    run = live(flow_on(broker), process=True, **limit).listening()
    broker.publish("in", *rows(0, 10))
    run.rows("out", 10)
    broker.publish("in", *rows(10, 8000))
    assert run.process.wait(60) == 1
    assert "the disk is full" in run.errors()
    assert "Traceback" not in run.errors()
    assert live(flow_on(broker)).rows("out", 8000)["x_lag_1"].to_list() == [None, *range(7999)]


def test_logs_and_checkpoints_are_pruned(mosquitto, live, monkeypatch):
    monkeypatch.setattr("headwater.store.log.SEGMENT_BYTES", 2000)
    monkeypatch.setattr("headwater.live.saving._ERA_BYTES", 2000)
    monkeypatch.setattr("headwater.live.run.SAVE_SECONDS", 0)
    broker = mosquitto()
    sinks = {"back": {"type": "mqtt", "input": "out", "url": broker.url, "topic": "out"}}
    run = live(flow_on(broker, sinks=sinks)).listening()
    for start in range(0, 600, 50):
        broker.publish("in", *rows(start, start + 50))
        run.rows("rows", start + 50)
    run.stop()
    assert max(len(list((run.state / folder).iterdir())) for folder in ("checkpoints", "log", "sinks/back")) <= 6
    assert hw.verify(run.state).same


def test_verify_finds_a_result_that_was_changed(mosquitto, live):
    broker = mosquitto()
    run = live(flow_on(broker, sinks={"csv": {"type": "file", "input": "out", "path": "out.csv"}})).listening()
    broker.publish("in", *rows(0, 5))
    run.rows("rows", 5)
    command = [sys.executable, "-m", "headwater", "verify", "--state", run.state]
    assert subprocess.run(command, capture_output=True).returncode == 0
    run.stop()
    file = run.state.with_name("out.csv")
    file.write_text(file.read_text().replace("4.0,3.0", "4.0,8.0"))
    changed = subprocess.run(command, capture_output=True, text=True)
    assert changed.returncode == 1
    assert 'DIFFERENT     sink "csv": 5 rows, 1 differ' in changed.stdout
    assert_same(run.table("rows"), pl.DataFrame(rows(0, 5)))
