"""Joining, privacy, updates and overload, with real processes."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from textwrap import indent

import msgspec
import pytest
from gateways import Agent, Proxy, listening, parts, until_parts
from servers import eventually

from headwater.engine.links.parcels import decode_entry, opened
from headwater.live.links.receiving import Offer

pytestmark = [pytest.mark.fog, pytest.mark.integration]

START = datetime(2024, 3, 1, tzinfo=UTC)


def source(broker, **settings):
    return {"type": "mqtt", "url": broker.url, "topic": "meters", "lateness": "0s", **settings}


def reading(minute, key="a", **values):
    return {"key": key, "time": START + timedelta(minutes=minute), **(values or {"load": minute})}


def test_a_token_works_once_over_tls_alone_and_an_agent_can_be_revoked(cloud, user, line, broker, tmp_path):
    def refusal(agent, *options):
        ended = subprocess.run([*agent.command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        assert ended.returncode == 2, ended.stderr
        return ended.stderr

    with Agent(user, line, "pi", "--label=kitchen") as agent:
        shown = agent.shown()
        assert shown["labels"] == ["kitchen"] and shown["cores"] >= 1 and 0 < shown["free_mb"] < shown["memory_mb"]
        assert "works once" in refusal(agent, line.url, f"--token={agent.token}", f"--ca={cloud.ca}")
        (tmp_path / "saved.pem").write_text(
            f"\ufeff# für das Büro\n{indent(Path(cloud.ca).read_text(), '  ')}", newline="\r\n"
        )
        assert "works once" in refusal(agent, line.url, "--token=x", "--ca=saved.pem")
        assert "not trusted" in refusal(agent, line.url, "--token=x")
        assert "unencrypted" in refusal(agent, "http://gateway.invalid", "--token=x")
        assert "revoke it first" in user.do("POST", "agents/pi", status=409)
        user.do(
            "PUT",
            "connections/here",
            {"settings": {"url": broker.url, "username": "pi"}, "secrets": {"password": "for-the-edge"}},
        )
        user.do("PUT", "connections/other", {"settings": {"url": broker.url}, "secrets": {"password": "for-the-cloud"}})
        user.deploy("p", {"sources": {"rows": {"type": "mqtt", "connection": "here", "topic": "meters"}}}, site="pi")
        listening(user, "p")
        orders = agent.folder / "state/orders"
        assert b"for-the-edge" in orders.read_bytes() and b"for-the-cloud" not in orders.read_bytes()
        assert "is used by" in user.do("DELETE", "connections/here", status=409)
        user.do("DELETE", "agents/pi")
        assert agent.process.wait(60) == 2 and "revoked" in agent.said() and b"for-the-edge" not in orders.read_bytes()


def test_recorded_traffic_holds_no_private_value(cloud, user, broker):
    watts = [7001.125 + number**1.5 for number in range(20)]
    flow = {
        "send_every": "200ms",
        "sources": {
            "plugs": source(broker, private=True, columns={"watts": {"max": 9000}}),
            "rooms": source(broker, topic="rooms", columns={"who": {"private": True}}),
            "outside": source(broker, topic="outside", columns={"wind": {"max": 50}}),
        },
        "steps": {
            "house": {"type": "combine", "input": "plugs", "how": "mean", "per": "message"},
            "hourly": {"type": "resample", "input": "house", "every": "1h", "columns": ["watts"], "released": True},
            "recent": {"type": "window", "input": "hourly", "over": "3h", "stats": "max", "place": "cloud"},
            "climate": {"type": "select", "input": "rooms", "drop": ["who"]},
            "alerts": {"type": "threshold", "input": "plugs", "above": 7050, "place": "auto"},
        },
    }
    with Proxy(cloud, taps=True) as line, Agent(user, line, "pi") as agent:
        leaking = flow | {
            "steps": flow["steps"] | {"raw": {"type": "lag", "input": "house", "lags": "1h", "place": "cloud"}}
        }
        assert 'source "plugs" → step "house" → step "raw"' in user.deploy("p", leaking, 422, site="pi")
        assert "Deploy it to a `site`" in user.deploy("p", flow, 422)
        user.deploy("p", flow, site="pi")
        listening(user, "p")
        broker.publish("meters", {"key": "secret-plug", "time": "secret-stamp", "watts": 1})
        broker.publish("rooms", reading(1, "hall", who="secret-name", warmth=21.5), b"secret-garbage")
        until_parts(user, "p", lambda now: now["edge"]["problems"])
        broker.publish("outside", reading(1, "roof", wind=3), reading(2, "roof", wind=77))
        broker.publish(
            "meters",
            *(reading(5 + 10 * n, "secret-plug", watts=w) for n, w in enumerate(watts)),
            reading(300, "secret-plug", watts=9876.5),
        )
        user.rows("p/recent", 3)
        assert user.rows("p/climate", 1).columns == ["key", "time", "warmth"]
        assert user.rows("p/rejected", 1).select("key", "reason").row(0) == ("roof", "out of range")
        assert "must stay at its site" in user.do("POST", "runs/p/move", {"step": "alerts", "to": "cloud"}, 422)
        eventually(lambda: agent.rows("p", "alerts").height and agent.rows("p", "rejected").height == 4, 30, agent.said)
        assert "secret" in agent.said()
        agent.stop()
        said = list(line.messages())
    offers = [msgspec.convert(content[2], Offer) for _, what, content in said if what == "offer"]
    parcels = [parcel for offer in offers for entry in offer.entries for parcel in decode_entry(entry).parcels]
    crossed = {value for parcel in parcels for rows in parcel.rows.values() for value in opened(rows)[0].values.flat}
    assert 21.5 in crossed and not crossed & {*watts}
    assert "hall" in repr(said) and "secret" not in repr(said) and "9876" not in repr(said)
    assert not [file for file in cloud.state.rglob("*") if file.is_file() and b"secret-" in file.read_bytes()]


def test_a_backlog_from_before_something_became_private_goes_up_without_it(cloud, user, broker):
    def deploy(private):
        steps = {"sum": {"type": "combine", "input": "plugs", "per": "message", "released": True}}
        steps |= {"seen": {"type": "window", "input": "sum", "columns": "load", "over": "1d", "place": "cloud"}}
        steps |= {} if private else {"raw": {"type": "select", "input": "plugs", "place": "cloud"}}
        user.deploy(
            "p", {"send_every": "0s", "sources": {"plugs": source(broker, private=private)}, "steps": steps}, site="pi"
        )

    with Proxy(cloud, taps=True) as line, Agent(user, line, "pi") as agent:
        deploy(private=False)
        listening(user, "p")
        broker.publish("meters", reading(1, "early"))
        user.rows("p/raw", 1)
        line.cut()
        broker.publish("meters", reading(2, "secret-plug"), b"secret-garbage")
        eventually(lambda: agent.rows("p", "rejected").height, 30, agent.said)
        deploy(private=True)
        line.mend()
        user.rows("p/seen", 2)
        until_parts(user, "p", lambda now: (now["edge"]["version"], now["edge"]["stage"]) == (2, "running"))
        broker.publish("meters", reading(3, "secret-plug"))
        assert user.rows("p/seen", 3)["load"].to_list() == [1, 3, 4]
        assert "lets out what is now private" in user.do("POST", "runs/p/rollback", status=409)
        agent.stop()
        assert "early" in (said := repr(list(line.messages()))) and "secret" not in said


def test_an_update_goes_to_all_sites_with_a_label_and_is_rolled_back_where_it_fails(cloud, user, line, broker):
    def deploy(column):
        steps = {"twice": {"type": "derive", "input": "meters", "columns": {"double": f"2 * {column}"}}}
        steps |= {
            "seen": {
                "type": "window",
                "input": "twice",
                "columns": "double",
                "over": "1d",
                "stats": "count",
                "place": "cloud",
            }
        }
        flow = {"send_every": "200ms", "sources": {"meters": source(broker, topic="homes/$site")}, "steps": steps}
        sinks = {
            "back": {"type": "mqtt", "input": "seen", "url": broker.url, "topic": "back/$site/{key}", "place": "edge"}
        }
        user.deploy("p", flow | {"sinks": sinks}, label="homes")

    def publish(minute):
        broker.publish("homes/north", reading(minute, load=minute, fresh=100 + minute))
        broker.publish("homes/south", reading(minute))

    def version_at(site):
        return (own := parts(user, "p", site)["edge"])["stage"] == "running" and own["version"]

    heard = broker.listen("back/#")
    with Agent(user, line, "north", "--label=homes") as north, Agent(user, line, "south") as south:
        deploy("load")
        assert [part["site"] for part in user.do("GET", "runs/p/parts")] == ["north", ""]
        user.do("PUT", "agents/south", {"labels": ["homes"]})
        for site in ("north", "south"):
            listening(user, "p", site)
        publish(1)
        assert user.rows("p/seen", 2)["key"].to_list() == ["north/a", "south/a"]
        eventually(lambda: all("has proved" in agent.said() for agent in (north, south)), 30, north.said)
        deploy("fresh")
        eventually(lambda: "rolled back" in str(user.do("GET", "runs/p")["problems"]), 60, south.said)
        (problem,) = user.do("GET", "runs/p")["problems"]
        assert problem.startswith('at "south": version 2 has been rolled back') and "fresh" in problem
        south.kill()
        south.start()
        eventually(lambda: (version_at("north"), version_at("south")) == (2, 1), 60, south.said)
        publish(2)
        newest = user.rows("p/seen", 4).filter(time=START + timedelta(minutes=2))
        assert newest.select("key", "double", "double_count_1d").rows() == [("north/a", 204, 2), ("south/a", 4, 2)]
        eventually(lambda: len(heard) >= 4)
        assert {(topic, json.loads(payload)["double"]) for topic, payload in heard} == {
            *(("back/north/a", double) for double in (2, 204)),
            *(("back/south/a", double) for double in (2, 4)),
        }
        user.do("DELETE", "agents/north")
        with Agent(user, line, "north", "--label=homes"):  # a new machine, which has to be told the cloud's columns
            listening(user, "p", "north")
            broker.publish("homes/north", reading(3, load=3, fresh=103))
            eventually(lambda: len(heard) == 5 and json.loads(heard[-1][1])["double_count_1d"] == 3)
        user.do("DELETE", "devices/south/a")
        assert user.rows("p/seen", 3)["key"].unique().item() == "north/a" and not south.rows("p", "meters").height


def test_an_overloaded_agents_step_moves_to_the_cloud_and_its_results_still_come_down(cloud, user, line, broker):
    steps = {"count": {"type": "window", "input": "meters", "over": "30d", "stats": "count", "place": "auto"}}
    flow = {"sources": {"meters": source(broker)}, "steps": steps}
    flow["sinks"] = {"out": {"type": "mqtt", "input": "count", "url": broker.url, "topic": "counts"}}
    heard, sent = broker.listen("counts"), []

    def moved():
        sent.append(reading(len(sent)))
        broker.publish("meters", sent[-1])
        return parts(user, "p")["count"]["host"] == "cloud"

    with Agent(user, line, "pi", "--cores=0.001"):
        plan = user.do("POST", "pipelines/p/plan", {"flow": "p", "site": "pi", "text": json.dumps(flow)})["parts"]
        assert user.do("GET", "flows") == []
        assert [part["part"] for part in plan] == ["edge", "count", "cloud"] and "µs" in plan[1]["why"]
        user.deploy("p", flow, site="pi")
        listening(user, "p")
        until_parts(user, "p", lambda now: now["count"]["stage"].startswith("waiting"))
        user.do("POST", "runs/p/move", {"step": "count", "to": "pi"})
        eventually(moved, 90, lambda: parts(user, "p"))
        assert '"pi" was overloaded' in parts(user, "p")["count"]["why"] and moved()
        eventually(lambda: len(heard) >= len(sent))
    assert [json.loads(payload)["load_count_30d"] for _, payload in heard] == list(range(1, len(sent) + 1))


def test_a_local_broker_is_bridged_to_kafka_and_back(cloud, user, line, broker, kafka):
    up, down, heard = kafka.topic(), kafka.topic(), broker.listen("valves/#")
    cloud.admin.do("PUT", f"/orgs/{user.org}", {"addresses": [kafka.url.removeprefix("kafka://")]})
    flow = {
        "sources": {
            "meters": source(broker),
            "orders": {
                "type": "kafka",
                "url": kafka.url,
                "topic": down,
                "place": "cloud",
                "key": "key",
                "lateness": "0s",
                "columns": {"open": {}},
            },
        },
        "sinks": {
            "up": {"type": "kafka", "input": "meters", "url": kafka.url, "topic": up, "place": "cloud"},
            "down": {"type": "mqtt", "input": "orders", "url": broker.url, "topic": "valves/{key}", "place": "edge"},
        },
    }
    with Agent(user, line, "pi"):
        user.deploy("p", flow, site="pi")
        listening(user, "p")
        broker.publish("meters", *map(reading, range(50)))
        eventually(lambda: len(kafka.read(up)) == 50, 60, lambda: parts(user, "p"))
        line.cut()
        broker.publish("meters", *map(reading, range(50, 100)))
        kafka.publish(down, *(reading(minute, "hall", open=minute) for minute in range(3)))
        time.sleep(1)
        line.mend()
        eventually(lambda: len(heard) == 3 and len(kafka.read(up)) >= 100, 60, lambda: parts(user, "p"))
    assert [json.loads(payload)["load"] for _, payload in kafka.read(up)] == list(range(100))
    assert [(topic, json.loads(payload)["open"]) for topic, payload in heard] == [("valves/hall", n) for n in range(3)]


def test_an_edited_step_in_the_cloud_learns_from_what_links_have_brought_and_a_gateway_looks_up_a_stream(
    cloud, user, line, broker
):
    def deploy(over, column="load"):
        steps = {"fused": {"type": "fuse", "input": "meters", "with": ["tariff"]}}
        steps |= {
            "count": {
                "type": "window",
                "input": "fused",
                "columns": column,
                "over": over,
                "stats": "count",
                "place": "cloud",
            }
        }
        sources = {"meters": source(broker), "tariff": {"type": "stream", "name": "tariff"}}
        user.deploy("p", {"sources": sources, "steps": steps}, site="pi")

    user.do("PUT", "streams/tariff", {"settings": {"key": []}})
    user.push("tariff", [{"time": START, "price": 0.3}])
    with Agent(user, line, "pi"):
        deploy("1h")
        listening(user, "p")
        broker.publish("meters", reading(1))
        user.rows("p/count", 1)
        until_parts(user, "p", lambda now: now["edge"]["rows"].get("tariff"))
        broker.publish("meters", reading(2), reading(3))
        user.rows("p/count", 3)
        deploy("2h")
        until_parts(user, "p", lambda now: all(part["stage"] == "running" for part in now.values()))
        broker.publish("meters", reading(4))
        assert user.rows("p/count", 4).select("load_count_2h", "price").row(3) == (4, 0.3)
        eventually(lambda: user.do("GET", "runs/p")["problems"] == [])
        deploy("2h", "laod")
        broker.publish("meters", reading(5))
        (problem,) = user.until("p", lambda now: now["version"] == 4 and now["stage"] == "running")["problems"]
        assert "version 3 has been rolled back" in problem and "laod" in problem
        assert user.rows("p/count", 5)["load"].to_list() == [1, 2, 3, 4, 5]


def test_starting_a_pipeline_keeps_the_devices_of_its_sources_at_the_edge(cloud, user):
    devices = {"boiler": {"timezone": "Europe/Oslo"}}
    user.do("PUT", "devices", {"devices": devices})
    user.do("POST", "agents/pi")
    user.deploy("zoned", {"sources": {"rows": {"type": "mqtt", "url": "mqtt://localhost", "topic": "#"}}}, site="pi")
    user.do("POST", "runs/zoned/start")
    with closing(sqlite3.connect(cloud.state / "server.db")) as db:
        (content,) = db.execute("select content from items where space = 'run' and name = 'zoned'").fetchone()
    assert json.loads(content)["devices"] == devices
