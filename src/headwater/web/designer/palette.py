"""What a flow can be made of, and the form of each."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from headwater.core.operator import StepSettings
from headwater.flow.flow import FlowSettings
from headwater.formats.settings import ReadingSettings
from headwater.net.posts import RefusalError
from headwater.server.access import Caller
from headwater.server.platform import Platform
from headwater.server.routes.connections import OperatorShown, services_of
from headwater.server.tables import Org
from headwater.supervisor.channel import GoneError
from headwater.web.designer.outline import SIDE_PORTS, Node
from headwater.web.forms import Field, fields_of

_GROUPS = {"basic": "Rows and columns", "clean": "Cleaning", "features": "Features", "learn": "Learning"}
_ORDER = [
    "Your streams",
    "Sources",
    "Learning",
    "Events",
    "Cleaning",
    "Features",
    "Rows and columns",
    "More steps",
    "Sinks",
]
_RARE = {
    "per",
    "top",
    "training",
    "save",
    "load",
    "frozen",
    "buffer",
    "max_size",
    "mechanism",
    "watch_drops",
    "username",
}
_NOT_ON_SERVERS = {"history", "tls", "password", "token", "models", "sources", "steps", "sinks"}
_OF_FILES = {"table", "lines", "names", "separator", "encoding"}
_ALSO = {
    "forecast": "predict tomorrow",
    "period_end": "predict bill month year",
    "detect": "anomaly anomalies unusual",
    "threshold": "alert alarm limit",
    "window": "average rolling moving mean",
    "resample": "average hourly daily",
    "derive": "formula calculate expression",
    "fuse": "join merge weather",
    "stream": "weather import csv file",
    "postgres": "database sql",
    "influxdb": "database",
    "store": "database table csv",
}
_FIRST = {"input", "connection", "url", "topic", "target", "columns", "column", "horizon", "every", "over", "with"}
_SERVICE = {"properties": {"input": {"type": "string"}, "options": {"type": "object"}}, "required": ["input"]}


@dataclass
class Offer:
    group: str
    name: str
    role: str
    summary: str
    settings: dict[str, str]
    words: str = ""
    """More by which it is found."""


class Palette:
    """Loading all operators takes a moment, so it is done once, and before anybody waits."""

    def __init__(self, platform: Platform) -> None:
        self._platform, self._lock, self._known = platform, threading.Lock(), list[OperatorShown]()

    def warm(self) -> None:
        def load() -> None:
            with suppress(RefusalError, GoneError):
                self._installed()

        if not self._known and not self._lock.locked():
            threading.Thread(target=load, daemon=True).start()

    def operators(self, caller: Caller, org: Org) -> dict[tuple[str, str], OperatorShown]:
        """By role and type."""
        return {(own.role, own.name): own for own in (*self._installed(), *services_of(caller, org))}

    def _installed(self) -> list[OperatorShown]:
        with self._lock:
            if not self._known:
                self._known = list(map(OperatorShown.model_validate, self._platform.sandboxes.call(0, 60, "operators")))
            return self._known


def offers(operators: Mapping[tuple[str, str], OperatorShown], streams: list[str]) -> list[Offer]:
    found = [
        Offer(_ORDER[0], own, "source", "Its stored rows, and each new one.", {"type": "stream", "name": own})
        for own in streams
    ]
    for own in operators.values():
        if own.role != "import" and own.name not in ("simulate", "input", "service"):
            group = (
                _GROUPS.get(own.group, own.group.capitalize() or "More steps")
                if own.role == "step"
                else f"{own.role.capitalize()}s"
            )
            found.append(Offer(group, own.name, own.role, summary_of(own), {"type": own.name}, _ALSO.get(own.name, "")))
    return sorted(found, key=lambda offer: _ORDER.index(offer.group))


def summary_of(operator: OperatorShown) -> str:
    return operator.description.partition("\n\n")[0].partition(" See [")[0].partition(" Needs the extra")[0]


def sides_of(operators: Mapping[tuple[str, str], OperatorShown]) -> dict[str, list[str]]:
    steps = (own for own in operators.values() if own.role == "step")
    return {own.name: [port for port in SIDE_PORTS if port in own.settings.get("properties", ())] for own in steps}


def form_of(node: Node, operator: OperatorShown | None, connections: list[str]) -> dict[str, Field]:
    schema = {} if not operator else _SERVICE if operator.origin == "service" else operator.settings
    fields = _for_servers(schema, node.settings)
    if "url" in fields:
        advice = "An address with its secrets, in place of `url`. Owners add them under Sources."
        connection = Field("connection", advice, suggestions=connections).show(node.settings.get("connection", ""))
        fields["url"].required, fields = (
            fields["url"].required and not connection.text,
            {"connection": connection, **fields},
        )
    return dict(sorted(fields.items(), key=lambda own: (own[0] not in _FIRST, not own[1].required)))


def flow_form(document: Any) -> dict[str, Field]:
    return _for_servers(_flow_schema(), document if isinstance(document, dict) else {})


def is_rare(field: Field) -> bool:
    is_common = field.name in ("input", "key", "time") or field.text or field.required
    return not is_common and (field.name in _RARE or _is_inherited(field))


def _is_inherited(field: Field) -> bool:
    """Every source or step has it, with that meaning."""
    shared = ReadingSettings.model_fields.get(field.name) or StepSettings.model_fields.get(field.name)
    return bool(shared and shared.description == field.help)


def _for_servers(schema: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Field]:
    """With whatever the flow sets, even by mistake, so that it can be taken out."""
    own = fields_of(schema, values)
    useless = _NOT_ON_SERVERS | {name for name in _OF_FILES & own.keys() if _is_inherited(own[name])}
    own = {name: field for name, field in own.items() if name not in useless or field.text}
    unknown = values.keys() - schema.get("properties", {}).keys() - {"type", "connection"}
    return own | fields_of({"properties": {name: {} for name in sorted(unknown)}}, values)


@cache
def _flow_schema() -> dict[str, Any]:
    return FlowSettings.model_json_schema()
