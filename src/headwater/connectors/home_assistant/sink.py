import re
import sys
import time
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from numpy.typing import NDArray
from pydantic import Field

from headwater.connectors.home_assistant import sensors
from headwater.connectors.home_assistant.sensors import Entity, State
from headwater.connectors.home_assistant.states import OURS
from headwater.connectors.mqtt.connection import Broker, Connection, MqttSettings
from headwater.connectors.mqtt.sink import Publisher
from headwater.connectors.outlets import START, FrameSink, Outlet, Position, SendingSettings
from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.keys import KEYLESS
from headwater.core.schema import Schema
from headwater.core.times import HOUR, SECOND, WEEK, wall_clock
from headwater.formats.encoding import Message

_EVENT_COLUMNS = {"id", "kind", "start", "end", "score", "detail", "sensor"}
_AMOUNTS = ("energy", "gas", "water", "volume")
_SHORTEST_REACH = 48 * HOUR
_FRESH = 3 * HOUR  # for how long a forecast is shown
_SUBSCRIBING = 1  # seconds that Home Assistant gets between learning of the alerts and the first one

_encode = msgspec.json.encode


class HomeAssistantSink(FrameSink):
    """Shows forecasts, events or any columns as entities of [Home Assistant](home-assistant.md), through MQTT.

    ```yaml
    shown: {type: home_assistant, input: meters, url: "mqtt://localhost:1883", unit: kWh}
    ```
    """

    class Settings(MqttSettings, SendingSettings):
        unit: str | None = None
        """Of the sensors, like `kWh`."""
        device_class: str | None = None
        """Of the sensors, like `energy`."""
        prefix: str = Field("homeassistant", pattern=r"^[\w/-]+$")
        """Home Assistant's discovery prefix."""

    rows_at_once = sys.maxsize  # a forecast is never cut

    def __init__(self, name: str, settings: Settings, schema: Schema, context: Context) -> None:
        super().__init__(name, settings, schema, context)
        self._schema, self._of_events = schema, schema.columns.keys() >= _EVENT_COLUMNS
        if not schema.columns:
            raise SettingError("input", "rejected rows make no entities")
        if schema.revised and not schema.until:
            curves = schema.curves
            if not curves or "mean" not in schema.columns:
                raise SettingError("input", "of forecasts, it shows those of a `forecast` or a `period_end` step")
            if curves.every > HOUR or curves.reach < _SHORTEST_REACH:
                advice = "Give the forecast step `every: 1h` or less, and `horizon: 49h` or more"
                raise SettingError("input", f"its sensors need fresh forecasts up to the end of tomorrow. {advice}")
            if not curves.add_up and (settings.device_class in _AMOUNTS or str(settings.unit).endswith("Wh")):
                advice = "In the source's `columns`, give its target the `kind` amount or counter"
                raise SettingError("unit", f"its sensors would show means, and this is a unit of sums. {advice}")

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Broker(settings, context)

    def outlet(self, identity: str) -> Outlet:
        return _Announcer(Connection(Broker(self.settings, self.context), identity), self, self._of_events)

    def of_batch(
        self, rows: Batch, schema: Schema, keys: NDArray[Any], serial: int | None, past: bool
    ) -> Iterator[list[Message]]:
        """History's last forecasts are shown, so that there is something to see at once."""
        if past:
            rows = rows.where((rows.issued > wall_clock() - (WEEK if schema.until else HOUR)) & schema.revised)
        return super().of_batch(rows, schema, keys, serial, False) if rows.size else iter(())

    def of_frame(self, rows: pl.DataFrame, serial: int | None) -> list[Message]:
        return [(state.key, _encode(state)) for state in self._states(rows)]

    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        """Only what holds at the end of the data."""
        if self._of_events:
            rows = rows.unique(["key", "kind", "sensor"], keep="last", maintain_order=True)
        else:
            stamp = pl.col("issued" if self._schema.revised else "time")
            rows = rows.filter(stamp == stamp.max().over("key"))
        outlet = _Announcer(Connection(Broker(self.settings, self.context), ""), self, alerts=False)
        try:
            outlet.send(self.of_frame(rows.collect(), None))
        finally:
            outlet.close()

    def _states(self, rows: pl.DataFrame) -> Iterator[State]:
        schema = self._schema
        if self._of_events:
            yield from map(sensors.of_event, rows.iter_rows(named=True))
        elif schema.until:
            last = rows.unique("key", keep="last", maintain_order=True)
            yield from (sensors.of_period(row, schema.until) for row in last.iter_rows(named=True))
        elif schema.curves:
            last = rows.filter(pl.col("issued") == pl.max("issued").over("key"))
            for curve in last.partition_by("key"):
                yield sensors.of_curves(curve.sort("time"), schema.curves, self.context.zone_name(curve["key"][0]))
        else:
            types = {name: schema.columns[name].type for name in schema.visible}
            last = rows.group_by("key", maintain_order=True).agg(pl.all().drop_nulls().last())
            yield from (state for row in last.iter_rows(named=True) for state in sensors.of_readings(row, types))


class _Announcer(Publisher):
    def __init__(self, connection: Connection, sink: HomeAssistantSink, alerts: bool) -> None:
        super().__init__(connection)
        self._settings, self._name, self._alerts = sink.settings, sink.name, alerts
        self._announced: set[str] = set()
        self._root = f"headwater/{_slug(sink.name)}"
        if alerts:
            config = {"state_topic": f"{self._root}/alerts", "event_types": ["opened", "closed"]}
            self.publish([self._config(KEYLESS, "", Entity("event", "Alert", ""), config)], 1, self._root)
            time.sleep(_SUBSCRIBING)

    def send(self, messages: list[Message], position: Position = START) -> None:
        states = [msgspec.json.decode(payload, type=State) for _, payload in messages]
        self.publish((message for state in states for message in self._messages(state)), 1, self._root)

    def _messages(self, state: State) -> Iterator[tuple[str, bytes, bool]]:
        topic = f"{self._root}/{_id(state.key)}/{_id(state.part)}"
        for entity in state.entities if topic not in self._announced else ():
            yield self._config(state.key, state.part, entity, self._reading(entity, topic, state.part == "forecast"))
        self._announced.add(topic)
        yield topic, _encode(state.fields), True
        if self._alerts:
            alert = {"event_type": "opened" if state.fields["open"] else "closed", **state.fields["about"]}
            yield f"{self._root}/alerts", _encode(alert), False

    def _reading(self, entity: Entity, topic: str, expires: bool) -> dict[str, Any]:
        value = f"value_json.{entity.field}"
        config: dict[str, Any] = {"state_topic": topic, "value_template": f"{{{{ {value} }}}}"}
        if entity.platform == "binary_sensor":
            config["value_template"] = f"{{{{ 'ON' if {value} else 'OFF' }}}}"
            config |= {"device_class": "problem"} if entity.field == "open" else {}
        if entity.attributes:
            template = f"{{{{ value_json.{entity.attributes} | tojson }}}}"
            config |= {"json_attributes_topic": topic, "json_attributes_template": template}
        if entity.has_unit:
            given = {"unit_of_measurement": self._settings.unit, "device_class": self._settings.device_class}
            config |= {name: value for name, value in given.items() if value}
        return config | ({"expire_after": _FRESH // SECOND} if expires else {})

    def _config(self, key: str, part: str, entity: Entity, config: dict[str, Any]) -> tuple[str, bytes, bool]:
        device, own = f"{OURS}{_id(self._name)}_{_id(key)}", _id(f"{part} {entity.name}")
        words = [self._name, key.removeprefix("sensor.") * (key != KEYLESS), entity.name]
        config = config | {
            "name": entity.name,
            "unique_id": f"{device}_{own}",
            "default_entity_id": f"{entity.platform}.{OURS}{_slug(' '.join(words))}",
            "device": {"identifiers": [device], "name": " ".join(filter(None, ["headwater", *words[:2]]))},
            "origin": {"name": "headwater"},
            "qos": 1,
        }
        return f"{self._settings.prefix}/{entity.platform}/{device}/{own}/config", _encode(config), True


def _slug(text: str) -> str:
    letters = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub("[^a-z0-9]+", "_", letters)[:150].strip("_") or "x"


def _id(text: str) -> str:
    """Different texts may have one slug."""
    return f"{_slug(text)[:40]}_{zlib.crc32(text.encode()):08x}"
