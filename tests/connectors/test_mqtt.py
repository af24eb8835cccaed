import time
from datetime import UTC, datetime

import pytest
from sample import MINUTE, START
from servers import PASSWORD, USER, eventually

import headwater as hw


def flow_on(broker, **source):
    return {"sources": {"rows": {"type": "mqtt", "url": broker.url, "topic": "in/{key}", "lateness": "0s", **source}}}


def reading(number):
    return {"time": START + number * MINUTE, "x": number}


@pytest.mark.parametrize("version", [5, "3.1.1"])
def test_a_retained_value_is_no_sign_of_life(version, mosquitto, live):
    broker = mosquitto()
    broker.publish("in/old", "21.5", retain=True)
    for count in (1, 2, 3):
        run = live(flow_on(broker, version=version)).listening()
        broker.publish("in/new", "7")
        assert run.rows("rows", count)["key"].unique().to_list() == ["new"]
        run.stop()
    assert set(run.table("rejected")["reason"]) == {"retained without a time"}


def test_data_resumes_after_the_broker_forgets_its_sessions(mosquitto, live):
    broker = mosquitto()
    run = live(flow_on(broker)).listening()
    broker.publish("in/a", reading(0))
    run.rows("rows", 1)
    broker.kill()
    run.wait(lambda: run.status().problems)
    broker.start()
    assert "has forgotten our session" in run.rows("notices", 1)["text"].item()
    broker.publish("in/a", reading(1))
    run.rows("rows", 2)


def test_a_topic_that_is_edited_away_stops(mosquitto, live):
    broker = mosquitto()
    run = live(flow_on(broker, topic="a/{key}")).listening()
    broker.publish("a/x", reading(0))
    run.rows("rows", 1)
    run.stop()
    run = live(flow_on(broker, topic="b/{key}")).listening()
    broker.publish("a/x", reading(1))
    broker.publish("b/x", reading(2))
    assert run.rows("rows", 2)["x"].to_list() == [0, 2]


@pytest.mark.parametrize("version", [5, "3.1.1"])
def test_malformed_and_oversized_messages_are_rejected_and_acknowledged(version, mosquitto, live):
    broker = mosquitto("max_queued_messages 10000")
    run = live(flow_on(broker, version=version)).listening()
    broker.publish("in/a", *["{oops"] * 2000, b"1" * 5_000_000, reading(1))
    run.rows("rows", 1)
    run.wait(lambda: run.status().rejected == {"rows": {"unreadable message": 2000, "message too large": 1}})
    run.stop()
    run = live(flow_on(broker, version=version)).listening()
    assert (run.table("rejected").height, run.status().rejected) == (2001, {})


def test_messages_that_the_broker_drops_are_reported(mosquitto, live):
    broker = mosquitto("max_queued_messages 100", "sys_interval 1")
    run = live(flow_on(broker)).listening()
    broker.publish("in/a", reading(0))
    run.rows("rows", 1)
    time.sleep(1.5)
    run.stop()
    broker.publish("in/a", *map(reading, range(1, 301)))
    run = live(flow_on(broker))
    run.wait(lambda: run.status().lost == {"rows": 200})
    assert "max_queued_messages" in run.table("notices")["text"][0]
    run.rows("rows", 101)


def secured_flow(broker, **changes):
    tls = {"ca": broker.ca, "certificate": str(broker.folder / "client.pem")}
    access = {"url": broker.url, "username": USER, "password": "$BROKER_PASSWORD", "tls": tls} | changes
    return flow_on(broker, **access) | {"sinks": {"out": {"type": "mqtt", "input": "rows", "topic": "out", **access}}}


def test_tls_and_a_password_work_and_the_password_is_written_nowhere(mosquitto, live, tmp_path, monkeypatch, caplog):
    broker = mosquitto(secured=True)
    monkeypatch.setenv("BROKER_PASSWORD", PASSWORD)
    flow = secured_flow(broker)
    run = live(flow).listening()
    sending = {"sources": {"rows": {"type": "input"}}, "sinks": {"to": flow["sinks"]["out"] | {"topic": "in/{key}"}}}
    hw.run(sending, {"rows": [reading(number) | {"key": "a"} for number in range(500)]})
    run.wait(lambda: run.status().sent == {"out": 500})
    run.stop()
    assert PASSWORD not in caplog.text
    assert [path for path in tmp_path.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("password", "changes", "words"),
    [
        ("wr0ng", {}, "refused us: Not authorized"),
        (PASSWORD, {"tls": None}, "certificate that is not trusted"),
        (None, {}, "BROKER_PASSWORD"),
        (PASSWORD, {"password": PASSWORD}, "environment variable"),
        (PASSWORD, {"url": f"mqtts://{USER}:{PASSWORD}@127.0.0.1"}, "leave the password out"),
    ],
    ids=range(5),
)
def test_wrong_access_stops_the_run_with_the_cause_and_no_secret(
    password, changes, words, mosquitto, live, monkeypatch
):
    if password:
        monkeypatch.setenv("BROKER_PASSWORD", password)
    failure = live(secured_flow(mosquitto(secured=True), **changes)).failure()
    assert words in failure
    assert str(password) not in failure


def test_a_flow_that_would_hear_itself_is_refused(mosquitto, live):
    broker = mosquitto()
    sinks = {"out": {"type": "mqtt", "input": "rows", "url": broker.url, "topic": "in/{key}"}}
    assert "would read what it writes" in live(flow_on(broker) | {"sinks": sinks}).failure()


def test_a_bare_value_goes_in_and_out_with_the_latency_of_this_machine(mosquitto, live):
    broker = mosquitto()
    heard = broker.listen("out/#")
    steps = {"timed": {"type": "latency", "input": "rows"}}
    sinks = {"out": {"type": "mqtt", "input": "timed", "url": broker.url, "topic": "out/{key}", "value": "latency"}}
    live(flow_on(broker) | {"steps": steps, "sinks": sinks}).listening()
    broker.publish("in/a", {"time": datetime.now(UTC) - MINUTE, "x": 1})
    ((topic, seconds),) = eventually(lambda: heard)
    assert topic == "out/a"
    assert 60 <= float(seconds) < 120


def test_weather_whose_topic_gives_it_a_key_of_no_device_is_pointed_out(mosquitto, live, monkeypatch, caplog):
    monkeypatch.setattr("headwater.live.figures._FIRST_REMARKS_SECONDS", 4)
    monkeypatch.setattr("headwater.live.figures._REMARKS_APART", 0.2)  # the first look may come before the rows
    broker = mosquitto()
    flow = flow_on(broker) | {"steps": {"both": {"type": "fuse", "input": "rows", "with": "weather", "wait": "0s"}}}
    flow["sources"]["weather"] = flow["sources"]["rows"] | {"topic": "weather/#"}
    live(flow).listening()
    broker.publish("weather/town", {"time": START, "celsius": 4})
    broker.publish("in/a", reading(1))
    eventually(lambda: '"weather" had values for only 0%' in caplog.text)


def test_odd_names_and_a_result_too_large_for_the_broker_block_nothing(mosquitto, live):
    broker, far = mosquitto(), mosquitto("max_packet_size 400")
    heard = far.listen("out/#")
    sinks = {"out": {"type": "mqtt", "input": "rows", "url": far.url, "topic": "out/{key}"}}
    run = live(flow_on(broker, topic="in") | {"sinks": sinks}).listening()
    odd = {"key": "a\U0002ffff", "*": 1, "^x$": 2, "": 3, "note": "short"}
    broker.publish("in", reading(0) | odd, reading(0) | odd, reading(1) | odd | {"note": "x" * 500}, reading(2) | odd)
    assert run.rows("rows", 3)["* (field)"].to_list() == [1, 1, 1]
    eventually(lambda: len(heard) == 2)
    assert "x" * 500 in (run.state / "sinks/out/refused.txt").read_text()


@pytest.mark.parametrize("topics", [["z/+", "z/#"], ["z/#", "z"], ["+/a", "b/{key}"]])
def test_topics_that_overlap_are_refused(topics):
    with pytest.raises(hw.HeadwaterError, match="count twice"):
        hw.check({"sources": {"rows": {"type": "mqtt", "url": "mqtt://127.0.0.1", "topic": topics}}})
