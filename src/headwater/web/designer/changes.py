"""What can be done on the canvas, each as an edit of the flow's text."""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from headwater.core.errors import HeadwaterError
from headwater.flow.editing import ABSENT, parsed, renamed, with_value, with_values
from headwater.flow.flow import OWN_TABLES
from headwater.flow.registry import Role
from headwater.web import forms
from headwater.web.designer.outline import (
    SIDE_PORTS,
    Node,
    drawing_of,
    entries,
    id_of,
    nodes_in,
    places_in,
    stream_of,
    upstream,
    with_places,
)

Coordinate = Annotated[int, Field(gt=-(10**6), lt=10**6)]


class Change(BaseModel):
    do: Literal["add", "connect", "disconnect", "set", "rename", "delete", "move", "arrange"]
    id: str = ""
    """The box that it is about. To `set` without one is for the whole flow."""
    start: str = ""
    """The box at which a wire starts."""
    name: str = ""
    """Of a setting or a port; or the box's new one."""
    text: str = Field("", max_length=50_000)
    role: Role = "step"
    settings: dict[str, str] = Field({}, max_length=2)
    at: tuple[Coordinate, Coordinate] | None = None


class Draft:
    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def nodes(self) -> dict[str, Node]:
        return nodes_in(parsed(self.text))

    def apply(self, change: Change, fields: Mapping[str, forms.Field]) -> str | None:
        """`fields` are those of the change's box. It gives the box to pick next, if that is another."""
        if not isinstance(parsed(self.text) or {}, dict):
            raise HeadwaterError("a flow is a mapping with `sources`, `steps` and `sinks`")
        match change.do:
            case "add":
                return self._add(change)
            case "connect":
                self._connect(self._node(change.start), self._node(change.id), change.name)
            case "disconnect":
                self._redirect([self._node(change.id)], change.start, None, change.name)
            case "set":
                self._set(change, fields.get(change.name) or forms.Field(change.name))
            case "rename":
                return self._rename(self._node(change.id), change.name.strip())
            case "delete":
                self._delete(self._node(change.id))
                return ""
            case "move":
                self.text = with_places(self.text, self._places() | ({change.id: change.at} if change.at else {}))
            case "arrange":
                self.text = with_places(self.text, {})
        return None

    def _node(self, id: str) -> Node:
        if id not in (nodes := self.nodes):
            raise HeadwaterError(f'the flow no longer has "{id}"')
        return nodes[id]

    def _places(self) -> dict[str, tuple[int, int]]:
        """Of all boxes, so that none moves by itself."""
        return {box.id: box.at for box in drawing_of(self.nodes, places_in(self.text)).arranged().boxes if box.at}

    def _add(self, change: Change) -> str:
        nodes, places = self.nodes, self._places()
        taken, stem = {*OWN_TABLES, *(node.name for node in nodes.values())}, re.sub(r"[^\w-]+", "-", change.name)
        name = next(own for n in count(1) if (own := stem if n == 1 else f"{stem}-{n}") not in taken)
        follows = change.role != "source" and change.start in nodes and nodes[change.start].role != "sink"
        self.text = with_value(
            self.text,
            (f"{change.role}s", name),
            change.settings | {"input": change.start} if follows else change.settings,
        )
        if change.at:
            self.text = with_places(self.text, places | {id_of(change.role, name): change.at})
        return id_of(change.role, name)

    def _connect(self, start: Node, end: Node, port: str) -> None:
        if start.role == "sink" or end.role == "source" or port not in ("input", *SIDE_PORTS):
            raise HeadwaterError("a wire goes from a source or a step, to a step or a sink")
        if end.id in upstream(self.nodes, start.id):
            raise HeadwaterError(f'"{end.name}" would read its own results')
        if port in ("input", "labels"):
            self.text = with_value(self.text, (*end.place, port), start.name)
        elif start.name not in map(stream_of, before := entries(end.settings.get(port))):
            self.text = with_value(self.text, (*end.place, port), [*before, start.name])

    def _set(self, change: Change, field: forms.Field) -> None:
        place = (*(self._node(change.id).place if change.id else ()), change.name)
        self.text = with_value(self.text, place, field.value_of(change.text) if change.text.strip() else ABSENT)

    def _rename(self, node: Node, name: str) -> str:
        if name == node.name:
            return node.id
        if not re.fullmatch(r"\w[\w-]*", name):
            raise HeadwaterError("a name may hold only letters, digits, _ and -")
        if (id := id_of(node.role, name)) in self.nodes:
            raise HeadwaterError(f'"{name}" is taken. Choose another name')
        places, self.text = places_in(self.text), renamed(self.text, node.place, name)
        self._redirect(self.nodes.values(), node.id, name)
        self.text = with_places(self.text, {id if own == node.id else own: at for own, at in places.items()})
        return id

    def _delete(self, node: Node) -> None:
        self.text = with_value(self.text, node.place, ABSENT)
        self._redirect(self.nodes.values(), node.id, None)
        self.text = with_places(self.text, {id: at for id, at in places_in(self.text).items() if id != node.id})

    def _redirect(self, nodes: Iterable[Node], old: str, new: str | None, only: str = "") -> None:
        """Let them read another box in place of one, or none."""

        def moved(entry: Any) -> Any:
            origin, dot, output = stream_of(entry).partition(".")
            if origin != old or new is None:
                return entry if origin != old else None
            return entry | {"input": new + dot + output} if isinstance(entry, dict) else new + dot + output

        values = {}
        for node in nodes:
            for port in (port for port in dict(node.reads()) if only in ("", port)):
                before = node.settings[port]
                kept = [own for own in map(moved, entries(before)) if own is not None]
                values[*node.place, port] = ABSENT if not kept else kept if isinstance(before, list) else kept[0]
        self.text = with_values(self.text, values)
