import json

import pytest
from bench import Bench
from hypothesis import given
from hypothesis import strategies as st
from sample import at

TEN = "2024-01-01T10:00:00Z"


@pytest.fixture(params=[30, 0], ids=["one by one", "as a frame"], autouse=True)
def _both_ways_to_read(request, monkeypatch):
    monkeypatch.setattr("headwater.live.reading._FEW", request.param)


@pytest.mark.parametrize(
    ("source", "topic", "message", "expected"),
    [
        ({"topic": "m/{key}/{column}"}, "m/a/kw", "1.5", {"key": "a", "kw": 1.5}),
        ({"topic": "m/{key}/{column}"}, "m/a/mode", "eco", {"key": "a", "mode": "eco"}),
        ({"topic": "m/{key}/{column}"}, "m/a/kw", {"value": 2, "ts": TEN}, {"key": "a", "kw": 2}),
        ({"topic": "{key}/x/{key}"}, "hall/x/7", "3", {"key": "hall/7", "value": 3}),
        ({"topic": "m/+/power"}, "m/a/power", " +4 ", {"key": "a", "value": 4}),
        ({"topic": "m/#"}, "m/a", {"device_id": 17, "w": 1}, {"key": "17", "w": 1}),
        ({"key": ["site", "n"]}, "t", {"site": "s", "n": 2, "w": 1}, {"key": "s/2", "w": 1}),
        ({}, "a", {"E": {"P": 5, "V": [230, 231]}}, {"key": "a", "E.P": 5, "E.V.0": 230, "E.V.1": 231}),
        ({"ignore": "wifi"}, "a", {"w": 1, "wifi": {"rssi": -60}}, {"key": "a", "w": 1}),
        ({}, "a", '\ufeff{"w": 1, "v": NaN}\r\n', {"key": "a", "w": 1}),
        ({}, "a", {"w": "1.5", "on": True}, {"key": "a", "w": 1.5, "on": True}),
    ],
)
def test_a_message_becomes_a_row(source, topic, message, expected):
    (row,) = Bench(**source).send(message, topic=topic, now="10:00")["rows"].to_dicts()
    assert {name: value for name, value in row.items() if value is not None} == expected | {"time": at("10:00")}


@pytest.mark.parametrize(
    "stamp",
    [TEN, "2024-01-01 11:00:00", "2024-01-01T12:00+02:00", 1704103200, 1704103200.0, 1704103200000, "1704103200"],
)
def test_stamps_are_read_in_any_usual_form(stamp):
    bench = Bench(timezone="Europe/Berlin", now="10:05").send({"Time": stamp, "x": 1})
    assert bench["rows"]["time"].to_list() == [at("10:00")]


def test_a_list_holds_several_rows():
    rows = [{"time": f"2024-01-01T09:0{i}:00Z", "x": i} for i in range(3)]
    assert Bench().send(rows)["rows"]["x"].to_list() == [0, 1, 2]


def test_columns_that_come_apart_make_one_row():
    bench = Bench({"both": {"type": "derive", "input": "rows", "columns": {"w": "v * a"}}}, topic="{key}/{column}")
    bench.send({"value": 230, "time": TEN}, topic="plug/v").send({"value": 2, "time": TEN}, topic="plug/a")
    assert bench.wait("10:01")["both"]["w"].to_list() == [460]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (b"", "unreadable message"),
        (b"\xff\x00", "unreadable message"),
        ('{"x": 1', "unreadable message"),
        ("[" * 100_000, "unreadable message"),
        ('{"x":' * 50 + "1" + "}" * 50, "message too complex"),
        ({f"c{i}": i for i in range(1500)}, "message too complex"),
        ({"x": 1, "pad": "." * 1_000_000}, "message too large"),
        ({}, "no values"),
        ({"x": "high"}, "unreadable value"),
        ({"x": 1, "time": "soon"}, "unreadable time"),
        ({"x": 1, "time": -5}, "unreadable time"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_message_is_rejected_and_harms_no_neighbour(message, reason):
    bench = Bench().send({"x": 1}).wait("10:01").send({"x": 2}, message, {"x": 3})
    assert (bench["rows"]["x"].to_list(), bench["rejected"]["reason"].to_list()) == ([1, 2, 3], [reason])


def test_a_new_field_goes_to_the_store_with_a_notice():
    bench = Bench().send({"x": 1}).wait("10:01").send({"x": 2, "battery": 80})
    assert bench["rows"]["battery"].to_list() == [None, 80]
    assert '"battery"' in bench["notices"]["text"].item()


NAMES = st.sampled_from(["x", "on", "key", "time", "issued", "arrived", "known", "id", "value", "", "^.*$", "*", "0"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just(TEN)
DOCUMENTS = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4))


@given(st.lists(st.dictionaries(NAMES, DOCUMENTS, max_size=5) | DOCUMENTS, min_size=1, max_size=6), st.booleans())
def test_no_json_stops_a_run(documents, together):
    bench = Bench({"out": {"type": "lag", "input": "rows", "columns": "x", "lags": 1}}, lateness="0s")
    bench.send({"x": 1, "on": True, "value": "text"}).wait("10:00:01")
    for group in [documents] if together else [[document] for document in documents]:
        bench.send(*map(json.dumps, group))
    assert bench.send({"x": 5}, topic="last")["out"].filter(key="last")["x"].to_list() == [5]


def test_a_field_is_read_the_same_beside_a_message_that_takes_it_for_its_key():
    bench = Bench(topic="a").send({"device": "d", "sensor": 6, "x": 1}, {"sensor": 7, "x": 2})
    assert sorted(bench["rows"].select("key", "sensor").rows()) == [("7", None), ("d", 6)]


@pytest.mark.parametrize("message", ["0" * 300_000 + "ff", [{f"c{i % 900}": 1} for i in range(9000)]], ids=range(2))
def test_a_message_that_would_take_hours_or_gigabytes_is_rejected(message):
    assert Bench().send({"x": 1}).wait("10:01").send(message)["rejected"].height == 1


def test_the_key_and_the_time_that_a_file_had_give_way_to_the_topic_and_the_arrival():
    bench = Bench(topic="m/{key}", key="meter", time="stamp_utc", time_format="day-first")
    bench.send({"value": 1, "stamp_utc": "01/01/2024 09:00"}, topic="m/a").send("2", topic="m/a", now="10:00")
    assert bench["rows"].rows() == [("a", at("09:00"), 1), ("a", at("10:00"), 2)]


def test_a_field_can_hold_the_rows():
    message = {"device": "d", "sent": TEN, "data": {"samples": [{"ts": 1704099600 + i, "x": i} for i in range(2)]}}
    assert Bench(rows="data.samples", topic="a").send(message)["rows"]["key", "x"].rows() == [("d", 0), ("d", 1)]


def test_a_device_whose_clock_is_not_set_yet_is_rejected():
    bench = Bench().send({"x": 1, "time": TEN}).send({"x": 2, "time": "1970-01-01T00:00:12"}, topic="b")
    assert bench["rejected"]["reason"].to_list() == ["clock not set"]
