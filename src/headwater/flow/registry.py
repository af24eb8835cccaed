"""Finds components by their type's name. Other packages add theirs through entry points of the same groups."""

from typing import Any, Literal, TypeAlias

from headwater.core.plugins import Plugins

Role: TypeAlias = Literal["source", "step", "sink"]
ROLES: tuple[Role, ...] = ("source", "step", "sink")

_BUILT_IN: dict[Role, dict[str, str]] = {
    "source": {
        "bright_sky": "connectors.imports.bright_sky:BrightSky",
        "dwd_pollen": "connectors.imports.dwd_pollen:DwdPollen",
        "file": "connectors.file_source:FileSource",
        "folder": "connectors.folder_source:FolderSource",
        "home_assistant": "connectors.home_assistant.source:HomeAssistantSource",
        "http": "connectors.web.push:HttpSource",
        "influxdb": "connectors.databases.influx_source:InfluxSource",
        "input": "connectors.input_source:InputSource",
        "json_url": "connectors.imports.json_url:JsonUrl",
        "kafka": "connectors.kafka.source:KafkaSource",
        "met_norway": "connectors.imports.met_norway:MetNorway",
        "mqtt": "connectors.mqtt.source:MqttSource",
        "open_meteo": "connectors.imports.open_meteo:OpenMeteo",
        "postgres": "connectors.databases.postgres_source:PostgresSource",
        "pushed": "connectors.pushed:PushedSource",
        "simulate": "connectors.simulate:Simulate",
        "stdin": "connectors.stdio:StdinSource",
        "store": "connectors.store_source:StoreSource",
        "stream": "connectors.stream_source:StreamSource",
        "uba_air": "connectors.imports.uba_air:UbaAir",
        "websocket": "connectors.web.websocket:WebSocketSource",
    },
    "step": {
        "calendar": "operators.features.calendar:Calendar",
        "cluster": "operators.events.cluster:Cluster",
        "combine": "operators.basic.combine:Combine",
        "convert": "operators.clean.convert:Convert",
        "counter": "operators.clean.counter:Counter",
        "deduplicate": "operators.clean.deduplicate:Deduplicate",
        "derive": "operators.basic.derive:Derive",
        "detect": "operators.events.detect:Detect",
        "drift": "operators.events.drift:Drift",
        "drop_sparse": "operators.clean.drop_sparse:DropSparse",
        "fill": "operators.clean.fill:Fill",
        "filter": "operators.basic.filter:Filter",
        "flatten": "operators.clean.flatten:Flatten",
        "forecast": "operators.learn.forecast:Forecast",
        "fuse": "operators.features.fuse:Fuse",
        "health": "operators.events.health:Health",
        "lag": "operators.features.lag:Lag",
        "latency": "operators.basic.latency:Latency",
        "learn": "operators.learn.learn:Learn",
        "outliers": "operators.clean.outliers:Outliers",
        "period_end": "operators.learn.period_end:PeriodEnd",
        "python": "operators.basic.python:Python",
        "resample": "operators.features.resample:Resample",
        "sample": "operators.events.sample:Sample",
        "scale": "operators.clean.scale:Scale",
        "select": "operators.basic.select:Select",
        "service": "operators.basic.service:ServiceStep",
        "shortlist": "operators.events.shortlist:Shortlist",
        "sun": "operators.features.sun:Sun",
        "threshold": "operators.events.threshold:Threshold",
        "total": "operators.learn.total:Total",
        "window": "operators.features.window:Window",
    },
    "sink": {
        "file": "connectors.file_sink:FileSink",
        "home_assistant": "connectors.home_assistant.sink:HomeAssistantSink",
        "influxdb": "connectors.databases.influx_sink:InfluxSink",
        "kafka": "connectors.kafka.sink:KafkaSink",
        "mqtt": "connectors.mqtt.sink:MqttSink",
        "postgres": "connectors.databases.postgres_sink:PostgresSink",
        "stdout": "connectors.stdio:StdoutSink",
        "store": "connectors.store_sink:StoreSink",
        "webhook": "connectors.web.webhook:WebhookSink",
    },
}
_GROUPS = {"source": "headwater.sources", "step": "headwater.operators", "sink": "headwater.sinks"}
_PLUGINS = {role: Plugins(_GROUPS[role], _BUILT_IN[role]) for role in ROLES}


def type_names(role: Role) -> list[str]:
    return _PLUGINS[role].names()


def find(role: Role, name: str) -> Any:
    return _PLUGINS[role].find(name)
