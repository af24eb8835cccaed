import pytest
from bench import Bench
from sample import at

TIME, SECONDS = at("09:59"), at("09:59").timestamp()
TASMOTA = {
    "Time": "2024-01-01T09:59:00",
    "ENERGY": {"TotalStartTime": "2018-11-02T16:55:59", "Total": 94.5, "Power": 76},
}
SHELLY = {"switch:0": {"id": 0, "apower": 8.5, "aenergy": {"total": 12, "by_minute": [1, 2, 3], "minute_ts": 1}}}
UPLINK = {"decoded_payload": {"level": 3}, "rx_metadata": [{"rssi": -107, "snr": 2}, {"rssi": -90}], "f_cnt": 7}
CASES = [
    ("tasmota", "tele/plug/SENSOR", TASMOTA, {"key": "plug", "time": TIME, "ENERGY.Total": 94.5, "ENERGY.Power": 76}),
    (
        "zigbee2mqtt",
        "zigbee2mqtt/cellar/freezer",
        {"energy": 2, "temperature": -16.5, "last_seen": SECONDS * 1000, "update": {"state": "idle"}},
        {"key": "cellar/freezer", "time": TIME, "energy": 2, "temperature": -16.5},
    ),
    (
        "shelly",
        "plus-1/events/rpc",
        {"src": "plus-1", "method": "NotifyStatus", "params": {"ts": SECONDS, **SHELLY}},
        {"key": "plus-1", "time": TIME, "switch_0.apower": 8.5, "switch_0.aenergy.total": 12},
    ),
    (
        "shelly",
        "plus-1/status/switch:0",
        SHELLY["switch:0"],
        {"key": "plus-1", "switch_0.apower": 8.5, "switch_0.aenergy.total": 12},
    ),
    ("shelly", "shellies/em-1/emeter/0/total", "301.5", {"key": "em-1", "emeter.0.total": 301.5}),
    (
        "ttn",
        "v3/app@ttn/devices/tank/up",
        {
            "end_device_ids": {"device_id": "tank"},
            "received_at": "2024-01-01T09:59:00.000000025Z",
            "uplink_message": UPLINK,
        },
        {"key": "tank", "time": TIME, "rssi": -90, "snr": 2, "level": 3},
    ),
    (
        "senml",
        "a/b",
        [{"bn": "urn:dev:1:", "bt": SECONDS, "n": "volts", "v": 230}, {"n": "amps", "v": 1.5}],
        {"key": "urn:dev:1", "time": TIME, "volts": 230, "amps": 1.5},
    ),
    ("senml", "a/b", [{"bn": "m", "n": "volts", "v": 230, "t": -60}], {"key": "m", "volts": 230}),
    (
        "line_protocol",
        "a/b",
        f"air,site=north,room=a\\ 1 co2=410i,open=t {int(SECONDS)}000000000\n",
        {"key": "a 1/north", "time": TIME, "air.co2": 410, "air.open": True},
    ),
]


@pytest.mark.parametrize(("dialect", "topic", "message", "row"), CASES)
def test_a_devices_message_gives_its_readings_and_no_more(dialect, topic, message, row):
    bench = Bench(messages=dialect, lateness="0s").send(message, topic=topic)
    (found,) = bench["rows"].to_dicts()
    assert found == {"time": found["time"]} | row
    assert at("09:58") < found["time"] < at("10:01")
    kinds = {name for name, column in bench.processor.plan.schemas["rows"].columns.items() if column.kind == "counter"}
    assert kinds == {name for name in row if name.lower().endswith(("total", "energy"))}


@pytest.mark.parametrize(("dialect", "topic", "message", "row"), CASES)
def test_broken_messages_are_rejected_and_harm_no_other(dialect, topic, message, row):
    bench = Bench(messages=dialect, lateness="0s").send(
        b"\xff{", b'{"params": 1, "uplink_message": 1}'[:9], message, topic=topic
    )
    assert bench["rows"].height == 1 and bench["rejected"].height == 2


@pytest.mark.parametrize(
    ("case", "topic", "message"),
    [
        (0, "tele/plug/LWT", "Online"),
        (1, "zigbee2mqtt/bridge/state", {"state": "online"}),
        (2, "plus-1/online", "true"),
    ],
)
def test_signs_of_being_online_are_no_readings(case, topic, message):
    dialect, own_topic, own_message, _ = CASES[case]
    bench = Bench(messages=dialect).send(own_message, topic=own_topic).send(message, topic=topic)
    assert bench["rows"].height == 1 and bench["rejected"]["reason"].to_list() == ["no values"]


def test_a_tasmota_without_the_time_gets_its_arrival():
    bench = Bench(messages="tasmota").send(TASMOTA | {"Time": "1970-01-01T00:00:12"}, topic="tele/plug/SENSOR")
    assert bench["rows"]["time"].item() >= at("10:00")
