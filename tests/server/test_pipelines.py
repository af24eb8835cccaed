"""Streams, imports and pipelines, from their making to their end."""

import json
from datetime import UTC, datetime

import polars as pl
from hosting import reading
from sample import HOUR, MINUTE, START, assert_same, series, simulated
from servers import PASSWORD, USER, eventually
from websockets.sync.client import connect

import headwater as hw
from headwater.flow.document import parse_document

FLOW = """
parameters: {over: 5m, meters: }   # a comment
sources:
  rows: {type: stream, name: meters, devices: $meters}
steps:
  means: {type: window, input: rows, over: $over, stats: mean}
  long:  {type: window, input: rows, over: 24h, stats: max}
"""


def rows(start, end):
    return pl.concat([series(range(start, end), MINUTE, START + start * MINUTE, key) for key in ("a", "b", "c")])


def backtest(frame, step="means", **parameters):
    flow = parse_document(FLOW.encode(), "flow")[0]
    chosen = frame.filter(pl.col("key").is_in(parameters["meters"]))
    return hw.run(flow, {"rows": chosen}, parameters=parameters)[step]


def test_a_pipeline_gives_what_a_backtest_does_through_stops_updates_and_a_roll_back(owner):
    owner.do("PUT", "streams/meters")
    owner.push("meters", rows(0, 10))
    owner.deploy("p", FLOW, parameters={"meters": ["a", "b"]})
    owner.rows("p/means", 20)
    owner.push("meters", rows(10, 20))
    owner.rows("p/means", 40)
    assert owner.do("POST", "runs/p/stop")["stage"] == "stopped"
    owner.push("meters", rows(20, 30))
    owner.do("POST", "runs/p/start")
    assert_same(owner.rows("p/means", 60), backtest(rows(0, 30), meters=["a", "b"]))

    assert owner.deploy("p", FLOW, parameters={"meters": ["a", "b"], "over": "20m"})["version"] == 2
    owner.running("p")
    owner.push("meters", rows(30, 31))
    assert owner.rows("p/means", 62).filter(key="a")["x_mean_20m"][-1] == 20.5
    assert owner.do("POST", "runs/p/rollback")["wanted"]["parameters"] == {"meters": ["a", "b"]}
    owner.running("p")
    owner.push("meters", rows(31, 32))
    assert owner.rows("p/means", 64).filter(key="a")["x_mean_5m"][-1] == 29
    assert_same(owner.rows("p/long", 64), backtest(rows(0, 32), "long", meters=["a", "b"]))
    assert any('"long" will keep its state' in line["text"] for line in owner.do("GET", "runs/p/logs"))
    # The first rows may have been history, which does not count.
    steps = owner.until("p", lambda now: now["steps"]["means"]["rows"] in (44, 64))["steps"]
    assert steps["means"]["lag"] > 365 * 86_400 and steps["rows"]["rejected"] == 0
    assert [version["version"] for version in owner.do("GET", "runs/p/versions")] == [3, 2, 1]
    assert owner.do("GET", "flows/p")["text"] == FLOW

    assert 'used by "p"' in owner.do("DELETE", "runs/meters", status=409)
    owner.do("DELETE", "runs/p")
    owner.do("DELETE", "runs/meters")
    assert owner.do("GET", "runs") == [] and not list(owner.server.state.glob("orgs/*/runs/p"))


def test_one_pipeline_reads_a_step_of_another_with_its_kinds(owner):
    owner.do("PUT", "streams/meters", {"settings": {"columns": {"x": {"kind": "counter"}}}})
    owner.deploy("hourly", reading("meters", {"type": "resample", "every": "1h"}))
    owner.deploy("daily", reading("hourly.step", {"type": "resample", "every": "24h"}))
    owner.push("meters", series(range(0, 400, 2), 30 * MINUTE))
    assert owner.rows("daily/step", 4)["x"].to_list() == [96] * 4
    owner.do("PUT", "streams/meters", {"retention": "1y"})
    assert owner.do("GET", "runs/meters")["wanted"]["settings"]["columns"]
    owner.do("PUT", "streams/meters", {"settings": {"columns": {"x": {"kind": "gauge"}}}})
    owner.push("meters", series(range(400, 800, 2), 30 * MINUTE, START + 100 * HOUR))
    assert owner.rows("daily/step", 8)["x"][-1] == 721
    assert "own results" in owner.deploy("hourly", reading("daily.step"), 422)
    assert '"daily" reads' in owner.deploy("hourly", reading("meters"), 409)
    assert 'Did you mean "hourly.step"' in owner.deploy("other", reading("hourly.stop"), 422)


def test_a_mistake_is_named_with_its_line_and_changes_nothing(owner):
    owner.do("PUT", "streams/meters")
    owner.push("meters", rows(0, 3))
    owner.running("meters")
    assert 'value for "meters"' in owner.deploy("p", FLOW, 422)
    wrong = FLOW.replace("stats: max", "stats: max, columns: y")
    assert owner.deploy("p", wrong, 422, parameters={"meters": "a"}).startswith('p:7: step "long": there is no column')
    assert owner.do("POST", "pipelines/p/check", {"flow": "p", "version": 1, "parameters": {"meters": "a"}})[
        "long"
    ] == ["key", "time", "x", "x_max_24h"]
    assert [run["name"] for run in owner.do("GET", "runs")] == ["meters"]


def test_an_import_fetches_once_for_all_its_readers(server, web):
    owner, now = server.user(addresses=[f"127.0.0.1:{web.server_port}"]), datetime.now(UTC)
    web.reply = {"price": 3}
    settings = {"type": "json_url", "url": f"{web.url}?{owner.org}", "fields": {"price": "price"}}
    owner.do("PUT", "imports/prices", {"settings": settings})
    owner.do("PUT", "streams/meters")
    flow = reading("meters", {"type": "fuse", "with": "prices"})
    assert "Register it as an import" in owner.deploy(
        "p", flow | {"sources": flow["sources"] | {"prices": settings}}, 422
    )
    flow["sources"]["prices"] = {"type": "stream", "name": "prices"}
    owner.rows("prices/readings", 1)
    for name in "pq":
        owner.deploy(name, flow)
    owner.push("meters", [{"key": "a", "time": now + MINUTE, "x": 1}])
    assert [owner.rows(f"{name}/step", 1)["price"].item() for name in "pq"] == [3, 3]
    assert len(web.asked) == 1 and owner.do("GET", "results/prices/rejected/range") == []


def test_a_connection_keeps_its_secrets_and_a_service_is_a_step(server, mosquitto, web):
    broker = mosquitto(secured=True)
    owner = server.user(addresses=[f"127.0.0.1:{broker.port}", f"127.0.0.0/8:{web.server_port}"])
    files = {"ca": "ca.pem", "certificate": "client.pem", "key": "client.pem"}
    connection = {"settings": {"url": broker.url, "username": USER}, "secrets": {"password": PASSWORD}}
    owner.do(
        "PUT",
        "connections/broker",
        connection | {"certificates": {n: (broker.folder / f).read_text() for n, f in files.items()}},
    )
    web.reply = lambda body: {
        "rows": [{"twice": json.loads(body)["options"]["by"] * row["x"]} for row in json.loads(body)["rows"]]
    }
    owner.do("PUT", "operators/doubler", {"url": web.url, "columns": {"twice": "number"}, "token": PASSWORD})
    kinds = {operator["name"]: operator["origin"] for operator in owner.do("GET", "operators")}
    assert (kinds["doubler"], kinds["window"]) == ("service", "built in") and "python" not in kinds

    owner.do("PUT", "streams/meters")
    owner.deploy(
        "back", {"sources": {"rows": {"type": "mqtt", "connection": "broker", "topic": "out", "lateness": "0s"}}}
    )
    owner.until("back", lambda now: "rows" in now["steps"] and not now["behind"])
    sinks = {"out": {"type": "mqtt", "input": "step", "connection": "broker", "topic": "out"}}
    owner.deploy("p", reading("meters", {"type": "doubler", "options": {"by": 2}}) | {"sinks": sinks})
    owner.until("p", lambda now: "waiting for a first row" in now["stage"])
    owner.push("meters", rows(0, 3))
    assert (
        owner.rows("back/rows", 9).filter(key="a")["twice"].to_list() == [0, 2, 4]
        and owner.rows("p/step", 9).width == 4
    )
    assert web.asked[0][1]["Authorization"] == f"Bearer {PASSWORD}"
    assert PASSWORD not in str([owner.do("GET", path) for path in ("connections", "operators", "runs/p", "audit")])
    assert not [
        file
        for file in server.state.glob("orgs/*/runs/**/*")
        if file.is_file() and PASSWORD.encode() in file.read_bytes()
    ]
    assert "used by" in owner.do("DELETE", "connections/broker", status=409)
    server.admin.do("DELETE", f"/orgs/{owner.org}")


def test_results_are_served_in_every_form(owner):
    meters = simulated(devices=3, days=10)
    owner.do("PUT", "streams/meters")
    owner.do("PUT", "devices", {"devices": {"meter-1": {"timezone": "Asia/Tokyo", "floor": 3}}})
    owner.push("meters", meters)
    assert len(owner.do("GET", "results/meters/readings/latest")) == 3
    flow = reading("meters", {"type": "forecast", "every": "1d", "model": "least_squares", "save": "load"})
    flow["steps"]["high"] = {"type": "threshold", "input": "rows", "column": "load", "above": 1000}
    owner.deploy("p", flow)
    owner.running("p")

    last = meters.sort("time").unique("key", keep="last").sort("key")
    assert owner.frame("GET", "results/meters/readings/latest").equals(last)
    daily = hw.run(
        {"timezone": "Europe/Oslo"} | reading("meters", {"type": "resample", "every": "1d"}), {"rows": meters}
    )["step"]
    found = owner.frame("GET", "results/meters/readings/range", key="meter-2", every="1d", timezone="Europe/Oslo")
    assert found["time"].equals(daily.filter(key="meter-2")["time"])
    assert (found["load"] - daily.filter(key="meter-2")["load"]).abs().max() < 1e-9
    span = {"start": (START + HOUR).isoformat(), "end": (START + 3 * HOUR).isoformat(), "key": "meter-0"}
    assert [row["time"][11:16] for row in owner.do("GET", "results/meters/readings/range", **span)] == [
        "02:00",
        "03:00",
    ]
    text = owner.get(f"/orgs/{owner.org}/results/meters/readings/range", params=span | {"format": "csv"}).text
    assert text.startswith("key,time,load\nmeter-0,2024-01-01T02:00:00Z,")

    curves = owner.frame("GET", "results/p/step/forecasts")
    assert curves.height == 72 and dict(curves.select("key", pl.col("issued").dt.hour()).rows())["meter-1"] == 15
    assert (
        owner.frame("GET", "results/p/step/forecasts", at=(START + 72 * HOUR).isoformat())["issued"].max()
        == START + 72 * HOUR
    )

    url = f"ws{owner.server.url[4:]}/orgs/{owner.org}/results/p/high/live?key=meter-0"
    with connect(url, subprotocols=["bearer", owner.token]) as socket:
        owner.push("meters", last.with_columns(pl.col("time") + HOUR, load=5000.0))
        assert [(row["key"], row["kind"]) for row in json.loads(socket.recv(30))] == [("meter-0", "threshold")]
    owner.push("meters", last[:1].with_columns(pl.col("time") + 2 * HOUR, load=None, note=pl.lit("new")))
    assert (
        owner.do("GET", "results/meters/readings/latest", key="meter-0")[0].items()
        >= {"load": 5000, "note": "new"}.items()
    )
    owner.push("meters", last[:1].with_columns(pl.col("time") + 2 * HOUR, load=6000))
    assert owner.do("GET", "results/meters/readings/latest", key="meter-0")[0]["load"] == 6000
    owner.push("meters", last[:1].with_columns(pl.col("time") + 3 * HOUR))
    eventually(lambda: owner.frame("GET", "results/p/high/events", open=True).height == 2)
    assert owner.frame("GET", "results/p/high/events").height == 3

    sql = "select count(*) as n from p.step join meters using (key, time) where key = 'meter-0'"
    assert owner.do("POST", "sql", {"query": sql})[0]["n"] > 200
    sql = "select max(time) - min(time) as span, sum(1) as n from meters where key = 'meter-1'"
    assert owner.do("POST", "sql", {"query": sql}) == [{"span": 240 * 3600, "n": 241}]
    count = {"query": "select (count(?e) as ?n) {?e a hw:Event}"}
    assert owner.do("POST", "results/p/sparql", count) == [{"n": 3}]
    assert {table["table"]: table["rows"] for table in owner.do("GET", "results/p")}["high"] == 4

    owner.do("POST", "runs/p/stop")
    assert [(model["name"], model["version"]) for model in owner.do("GET", "models")] == [("load", 1)]
    file = owner.get(f"/orgs/{owner.org}/models/load/1").content
    owner.do("POST", "models/copy", file, 403)
    assert owner.server.admin.do("POST", f"/orgs/{owner.org}/models/copy", file) == {"version": 1}
    owner.deploy("q", reading("meters", {"type": "forecast", "load": "copy"}))
    owner.running("q")
