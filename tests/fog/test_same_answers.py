"""However a flow is cut, and whatever happens to its parts, it gives what it would in one piece."""

import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from gateways import Agent, Proxy, listening, parts, until_parts
from polars.testing import assert_frame_equal
from servers import eventually

import headwater as hw

pytestmark = [pytest.mark.fog, pytest.mark.integration]

START = datetime(2024, 3, 1, tzinfo=UTC)
STEPS = {
    "hourly": {"type": "resample", "input": "meters", "every": "1h"},
    "stats": {"type": "window", "input": "hourly", "over": "6h", "stats": ["mean", "var"]},
    "ahead": {"type": "forecast", "input": "stats", "target": "load", "horizon": "3h"},
    "site": {"type": "combine", "input": "hourly"},
}
RESULTS = ("ahead", "site")


def days_of_readings(days):
    """Device c falls silent for most of each day, so timers have to fire for it."""
    return [
        [
            {
                "key": key,
                "time": at,
                "arrived": at + timedelta(seconds=3),
                "load": round(10 + (step * 7 + n) % 23 / 7, 2),
            }
            for step in range(day * 48, day * 48 + 48)
            for n, key in enumerate("abc")
            if (at := START + timedelta(minutes=30 * step)) and (key != "c" or step % 48 < 10)
        ]
        for day in range(days)
    ]


def flow_with(url, **places):
    return {
        "send_every": "200ms",
        "sources": {"meters": {"type": "mqtt", "url": url, "topic": "meters", "arrived": "arrived"}},
        "steps": {name: step | ({"place": places[name]} if name in places else {}) for name, step in STEPS.items()},
        "sinks": {name: {"type": "store", "input": name} for name in RESULTS},
    }


def in_one_piece(days):
    pipeline = hw.Pipeline({"sources": {"meters": {"type": "input", "arrived": "arrived"}}, "steps": STEPS})
    made = [pipeline.push("meters", rows) for rows in days]
    return {name: pl.concat([own[name] for own in made if own[name].height]) for name in RESULTS}


def assert_same(user, pipeline, expected):
    for name, rows in expected.items():
        order = [column for column in ("key", "issued", "time") if column in rows]

        def stored(name=name):
            return user.frame("POST", "sql", {"query": f'from "{pipeline}".{name}'})

        def count(name=name):
            return next(own["rows"] for own in user.do("GET", f"results/{pipeline}") if own["table"] == name)

        eventually(lambda rows=rows: count() >= rows.height, 90, lambda: (count(), parts(user, pipeline)))
        assert_frame_equal(stored().sort(order), rows.sort(order), check_exact=True, check_dtypes=False)


def test_edge_cloud_and_split_agree_across_a_day_offline_kills_and_moves(cloud, user, line, broker):
    days = days_of_readings(7)
    placings = {"edge": {}, "cloud": {"hourly": "cloud"}, "split": {"stats": "cloud", "site": "cloud"}}
    placings["moving"] = {"stats": "auto", "site": "cloud"}

    def publish(day):
        broker.publish("meters", *days[day])

    def move(target):
        assert user.do("POST", "runs/moving/move", {"step": "stats", "to": target})[1]["host"] == target

    with Agent(user, line, "pi", "--cores=2") as agent:
        for name, places in placings.items():
            user.deploy(name, flow_with(broker.url, **places), site="pi")
        for name in placings:
            listening(user, name)
        publish(0)
        for name in placings:
            user.running(name)
        move("pi")
        line.cut()
        publish(1)
        agent.kill()
        agent.start()  # without a server
        eventually(lambda: agent.rows("edge", "meters").height == len(days[0] + days[1]), 60, agent.said)
        line.mend()
        agent.until("online")
        publish(2)
        until_parts(user, "moving", lambda now: now["stats"]["stage"] == "running")
        move("cloud")
        publish(3)
        cloud.kill()
        publish(4)
        cloud.start()
        agent.until("online")
        publish(5)
        move("pi")
        agent.kill()
        publish(6)
        agent.start()
        expected = in_one_piece(days)
        assert expected["ahead"].filter(key="c").height > 100 and expected["site"]["missing"].max() == 1
        for name in placings:
            assert_same(user, name, expected)
        agent.stop()
        assert hw.verify(agent.state_of("split")).same


def test_a_lost_agents_step_goes_on_from_the_copy_that_its_peer_holds(cloud, user, line, broker):
    days, flow = days_of_readings(5), flow_with(broker.url, stats="auto", site="cloud")
    with (
        Proxy(cloud) as other_line,
        Agent(user, line, "one", "--cores=3", site="home", listens=True),
        Agent(user, other_line, "two", "--cores=2", site="home") as two,
    ):
        user.deploy("p", flow, site="home")
        listening(user, "p")
        broker.publish("meters", *days[0])
        user.running("p")
        user.do("POST", "runs/p/move", {"step": "stats", "to": "two"})
        # Without its line to the server it is not lost, since its peer still hears from it.
        other_line.cut()
        broker.publish("meters", *days[1])
        time.sleep(8)
        assert {name: part["host"] for name, part in parts(user, "p").items()} == {
            "edge": "one",
            "stats": "two",
            "cloud": "cloud",
        }
        other_line.mend()
        two.until("online")
        broker.publish("meters", *days[2])
        assert_same(user, "p", in_one_piece(days[:3]))
        two.kill()
        broker.publish("meters", *days[3])
        assert "has been lost" in until_parts(user, "p", lambda now: now["stats"]["host"] == "one")["stats"]["why"]
        two.start()
        broker.publish("meters", *days[4])
        assert_same(user, "p", in_one_piece(days))
        assert two.shown()["parts"] == []
