"""What must hold for every live source and every sink. A new connector needs a line in one of the two tables."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import httpx
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sample import MINUTE, START, assert_same
from servers import eventually, free_port, from_messages, payload
from services import WebSockets

import headwater as hw
from headwater.connectors.live import FollowingSettings, LiveSource
from headwater.flow import registry

KEYS = ["a", "b/1", "Küche +#", "=cmd"]


def rows(start, end):
    return [
        {"key": key, "time": START + i * MINUTE, "x": i + place / 8, "mode": f'"{i % 2}",é'}
        for i in range(start, end)
        for place, key in enumerate(KEYS)
    ]


def mqtt_source(request, version):
    broker = request.getfixturevalue("mosquitto")("max_queued_messages 100000")
    settings = {"type": "mqtt", "url": broker.url, "topic": "in/#", "version": version}
    return settings, lambda messages: broker.publish("in/all", *messages)


def kafka_source(request):
    broker = request.getfixturevalue("kafka")
    topic = broker.topic()
    return {"type": "kafka", "url": broker.url, "topic": topic}, lambda messages: broker.publish(topic, *messages)


def folder_source(request):
    folder = request.getfixturevalue("tmp_path") / "inbox"
    folder.mkdir()

    def send(messages):
        file = folder / f"{len(list(folder.iterdir())):03}.csv"
        if isinstance(messages[0], dict):
            pl.DataFrame(messages).write_csv(file)
        else:
            file.write_bytes(b"key,time,x,mode\n" + b"".join(b"a,%s,1,\n" % m[:9].hex().encode() for m in messages))

    return {"type": "folder", "path": "inbox"}, send


def stdin_source(request):
    reading, writing = os.pipe()
    request.getfixturevalue("monkeypatch").setattr(sys, "stdin", os.fdopen(reading))
    request.addfinalizer(lambda: os.close(writing))

    def send(messages):
        for message in messages:
            os.write(
                writing, (message if isinstance(message, bytes) else json.dumps(message, default=str).encode()) + b"\n"
            )

    return {"type": "stdin"}, send


def http_source(request):
    port, held = free_port(), []

    def send(messages):
        """Like a device, it keeps what has not been acknowledged."""
        held.extend(m if isinstance(m, dict) else {"key": "a", "time": m[:9].hex(), "x": 1} for m in messages)
        with suppress(httpx.ConnectError):
            httpx.post(f"http://127.0.0.1:{port}", content=payload(held)).raise_for_status()
            held.clear()

    return {"type": "http", "listen": port}, send


def websocket_source(request):
    server = WebSockets()
    request.addfinalizer(server.close)
    return {"type": "websocket", "url": server.url}, server.publish


SOURCES = {
    "http": http_source,
    "websocket": websocket_source,
    "mqtt 5": lambda request: mqtt_source(request, 5),
    "mqtt 3.1.1": lambda request: mqtt_source(request, "3.1.1"),
    "kafka": kafka_source,
    "folder": folder_source,
    "stdin": stdin_source,
}


def mqtt_sink(request):
    broker = request.getfixturevalue("mosquitto")()
    heard = broker.listen("out/#")
    return {"type": "mqtt", "url": broker.url, "topic": "out/{key}"}, lambda: from_messages(p for _, p in list(heard))


def kafka_sink(request):
    broker = request.getfixturevalue("kafka")
    topic = broker.topic()

    def read():
        found = broker.read(topic)
        assert len(set(found)) == len(found)
        return from_messages(content for _, content in found)

    return {"type": "kafka", "url": broker.url, "topic": topic}, read


def stdout_sink(request):
    file = request.getfixturevalue("tmp_path") / "printed"
    request.getfixturevalue("monkeypatch").setattr(
        "headwater.connectors.stdio.sys", type("", (), {"stdin": sys.stdin, "stdout": file.open("w")})
    )
    return {"type": "stdout"}, lambda: from_messages(file.read_text().splitlines())


def file_sink(request, name):
    path = request.getfixturevalue("tmp_path") / name

    def read():
        if name.endswith("parquet"):
            return pl.read_parquet(path)
        return pl.read_csv(path, try_parse_dates=True).with_columns(pl.col("key").str.strip_prefix("'"))

    return {"type": "file", "path": str(path)}, read


def webhook_sink(request):
    web = request.getfixturevalue("web")
    settings = {"type": "webhook", "url": web.url, "batch": 7}
    return settings, lambda: from_messages(json.dumps(row) for body in list(web.posted) for row in json.loads(body))


def database_sink(request, name):
    table = request.getfixturevalue(name).table()
    return table.settings, table.read


SINKS = {
    "webhook": webhook_sink,
    "influxdb": lambda request: database_sink(request, "influx"),
    "postgres": lambda request: database_sink(request, "postgres"),
    "mqtt": mqtt_sink,
    "kafka": kafka_sink,
    "stdout": stdout_sink,
    "file csv": lambda request: file_sink(request, "out.csv"),
    "file parquet": lambda request: file_sink(request, "out.parquet"),
    "store": lambda request: (
        {"type": "store"},
        lambda: hw.query(request.getfixturevalue("tmp_path") / "flow.state", "select * from out"),
    ),
}
STEPS = {"sums": {"type": "window", "input": "rows", "columns": "x", "over": "5m", "stats": "mean"}}


def marked(table):
    brokers = ("mqtt", "kafka", "influxdb", "postgres")
    return [pytest.param(name, marks=[pytest.mark.integration] * name.startswith(brokers)) for name in table]


def backtest(messages):
    return hw.run({"sources": {"rows": {"type": "input"}}, "steps": STEPS}, {"rows": messages})["sums"]


def test_every_connector_is_in_the_suite():
    live = {name for name in registry.type_names("source") if issubclass(registry.find("source", name), LiveSource)}
    # Sources that fetch their rows take no messages. They have suites of their own, and so has Home Assistant.
    fetching = {name for name in live if issubclass(registry.find("source", name).Settings, FollowingSettings)}
    assert {name.split()[0] for name in SOURCES} == live - fetching - {"stream", "pushed"}  # the server's
    assert {name.split()[0] for name in SINKS} == set(registry.type_names("sink")) - {"home_assistant"}


@pytest.mark.parametrize("name", marked(SOURCES))
def test_a_source_gives_what_a_file_does_across_a_stop_and_bad_input(name, request, live):
    settings, send = SOURCES[name](request)
    flow = {"sources": {"rows": settings | {"lateness": "0s"}}, "steps": STEPS}
    run = live(flow).listening()
    send(rows(0, 10))
    send([b'{"key": "a", "x"', b"\xff\xfe", b"[" * 5000, b"[1, 2]"])
    run.rows("rejected", 4)
    run.rows("sums", 40)
    run.stop()
    send(rows(10, 20))
    run = live(flow).listening()
    send(rows(19, 30))
    assert_same(run.rows("sums", 120), backtest(rows(0, 30)))
    assert_same(run.rows("rows", 120), pl.DataFrame(rows(0, 30)))
    assert run.rows("rejected", 8)["reason"][4:].to_list() == ["duplicate"] * 4
    verdict = hw.verify(run.state)
    assert verdict.same
    assert [found.rows for found in verdict.comparisons] == [120, 120]


@pytest.mark.parametrize("name", marked(SINKS))
def test_a_sink_gets_every_result_even_if_the_checkpoint_is_lost(name, request, live):
    source, send = stdin_source(request)
    settings, read = SINKS[name](request)
    flow = {
        "sources": {"rows": source | {"lateness": "0s"}},
        "steps": STEPS,
        "sinks": {"out": settings | {"input": "sums"}},
    }
    for start in (0, 10, 20):
        run = live(flow, state=request.getfixturevalue("tmp_path") / "flow.state")
        send(rows(start, start + 10))
        run.rows("rows", 4 * (start + 10))
        run.stop()
        if start == 10:
            max(run.state.glob("checkpoints/*")).write_bytes(b"")
            for note in run.state.glob("sinks/out/sent"):
                note.unlink()
    assert_same(eventually(lambda: (found := read()).height >= 120 and [found])[0], backtest(rows(0, 30)))
    assert hw.verify(run.state).same


@pytest.mark.parametrize("name", marked(SINKS))
def test_a_sink_takes_the_results_of_a_run_on_files(name, request, tmp_path):
    settings, read = SINKS[name](request)
    flow = {"sources": {"rows": {"type": "input"}}, "steps": STEPS, "sinks": {"out": settings | {"input": "sums"}}}
    hw.run(flow, {"rows": rows(0, 30)}, state=tmp_path / "flow.state")
    assert_same(eventually(lambda: (found := read()).height >= 120 and [found])[0], backtest(rows(0, 30)))


def test_a_flow_between_pipes_flushes_at_the_end_and_leaves_no_state(tmp_path):
    steps = {"hourly": {"type": "resample", "input": "rows", "every": "1h", "columns": "x"}}
    flow = {
        "sources": {"rows": {"type": "stdin"}},
        "steps": steps,
        "sinks": {"out": {"type": "stdout", "input": "hourly"}},
    }
    (tmp_path / "flow.yaml").write_text(json.dumps(flow))
    lines = "\r\n".join(json.dumps(row, default=str) for row in rows(0, 90))
    command = [sys.executable, "-m", "headwater", "run", tmp_path / "flow.yaml"]
    printed = subprocess.run(command, input=lines, text=True, capture_output=True, check=True).stdout
    expected = hw.run(flow | {"sinks": {}}, {"rows": rows(0, 90)})["hourly"]
    assert_frame_equal(from_messages(printed.splitlines()), expected, check_row_order=False)
    assert [path.name for path in tmp_path.iterdir()] == ["flow.yaml"]
