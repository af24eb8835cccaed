"""Messages as common devices send them. Each dialect turns one message into rows with a `key` and perhaps a `time`."""

import re
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from headwater.core.schema import Kind
from headwater.formats.files.influx import point_of
from headwater.formats.nested import parse_json
from headwater.formats.records import Row, records

Dialect: TypeAlias = Literal["tasmota", "zigbee2mqtt", "shelly", "ttn", "senml", "line_protocol"]

_COUNTERS = {
    "tasmota": r"ENERGY\.(Total|ExportActive)(\.\d)?|COUNTER\.C\d",
    "zigbee2mqtt": r"(produced_)?energy(_\w+)?|power_outage_count",
    "shelly": r"(.*\.)?((ret_)?aenergy\.total|(\w_)?total_act(_ret)?(_energy)?|(returned_)?energy|total(_returned)?)",
}
_SHELLY_NOISE = ("id", "source", "by_minute", "minute_ts")
_SENML_RELATIVE = 2**28  # seconds: smaller times count from the present
_SET_CLOCK = 1e9  # seconds since 1970: a device that says less has not found the time yet


def kind_in(dialect: Dialect, column: str) -> Kind | None:
    return "counter" if dialect in _COUNTERS and re.fullmatch(_COUNTERS[dialect], column) else None


def rows_in(dialect: Dialect, payload: bytes, topic: str, arrival: float) -> list[Row] | None:
    """None if it is unreadable, and no rows if it holds no readings, like a command or a sign of being online."""
    # A topic that starts with a slash is a request's path, and follows no device's habits.
    rows = _READERS[dialect](payload, topic.split("/") if "/" in topic and topic[0] != "/" else [])
    for row in rows or () if dialect == "senml" else ():
        row["time"] += arrival if row["time"] < _SENML_RELATIVE else 0
    return rows


def _tasmota(payload: bytes, parts: list[str]) -> list[Row] | None:
    if parts and parts[-1] != "SENSOR":
        return []
    if not isinstance(row := parse_json(payload), dict):
        return None
    time, name = str(row.pop("Time", "")), "/".join(part for part in parts[:-1] if part != "tele")
    row = _without(row, lambda field: field == "TotalStartTime" or field.endswith("Unit"))
    return [row | _given(key=name, time=time if time >= "2001" else None)]


def _zigbee2mqtt(payload: bytes, parts: list[str]) -> list[Row] | None:
    if parts and (parts[1] == "bridge" or {"availability", "set", "get"} & set(parts[2:])):
        return []
    if not isinstance(row := parse_json(payload), dict):
        return None
    values = {name: value for name, value in row.items() if name not in ("device", "update", "last_seen")}
    return [values | _given(key="/".join(parts[1:]), time=row.get("last_seen"))]


def _shelly(payload: bytes, parts: list[str]) -> list[Row] | None:
    row, rows = parse_json(payload), []
    if parts[:1] == ["shellies"]:  # the first generation sends each number to a topic of its own
        row = {b"on": 1, b"off": 0}.get(payload, row) if parts[-1] != "command" else None
        rows = [{"key": parts[1], ".".join(parts[2:]): row}] if type(row) in (int, float) and parts[2:] else []
    elif isinstance(row, dict) and row.get("method") in ("NotifyStatus", "NotifyFullStatus"):
        values, time = dict(row["params"]), row["params"].get("ts", 0)
        parts_of_device = {name.replace(":", "_"): part for name, part in values.items() if ":" in name}
        rows = [parts_of_device | _given(key=row.get("src"), time=time if time > _SET_CLOCK else None)]
    elif isinstance(row, dict) and parts[-2:-1] == ["status"] and ":" in parts[-1]:
        rows = [{parts[-1].replace(":", "_"): row, "key": "/".join(parts[:-2])}]
    return [_without(row, _SHELLY_NOISE.__contains__) for row in rows]


def _ttn(payload: bytes, parts: list[str]) -> list[Row] | None:
    if not isinstance(message := parse_json(payload), dict):
        return None
    message = message.get("result", message)
    if not (uplink := message.get("uplink_message")):
        return []
    heard = uplink.get("rx_metadata") or []
    radio = {name: max((by[name] for by in heard if name in by), default=None) for name in ("rssi", "snr")}
    about = _given(key=message["end_device_ids"]["device_id"], time=message.get("received_at"))
    return [radio | (uplink.get("decoded_payload") or {}) | about]


def _senml(payload: bytes, parts: list[str]) -> list[Row] | None:
    return records(pack, None, "value") if isinstance(pack := parse_json(payload), list) else None


def _line_protocol(payload: bytes, parts: list[str]) -> list[Row] | None:
    lines = [line.strip() for line in payload.decode(errors="replace").splitlines()]
    rows = []
    for point in (point_of(line) for line in lines if line and line[0] != "#"):
        if point is None:
            return None
        series, time, fields = point
        tags = [value for name, value in sorted(series.items()) if name != "_measurement"]
        if tags:  # a device's measurements often have fields of the same name
            fields = {f"{series['_measurement']}.{name}".removesuffix(".value"): cell for name, cell in fields.items()}
        rows.append(fields | _given(key="/".join(tags) or series["_measurement"], time=time and int(time)))
    return rows


def _given(**fields: Any) -> Row:
    return {name: value for name, value in fields.items() if value}


def _without(row: Row, unwanted: Callable[[str], bool]) -> Row:
    return {n: _without(v, unwanted) if isinstance(v, dict) else v for n, v in row.items() if not unwanted(n)}


_READERS = {
    "tasmota": _tasmota,
    "zigbee2mqtt": _zigbee2mqtt,
    "shelly": _shelly,
    "ttn": _ttn,
    "senml": _senml,
    "line_protocol": _line_protocol,
}
