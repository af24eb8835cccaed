"""A flow as boxes and wires, however unfinished it is. Their places are kept in one comment of its text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from headwater.flow.document import Place
from headwater.flow.editing import inline
from headwater.server.jobs import components
from headwater.web.layout import Box, Drawing, Wire

SIDE_PORTS = ("with", "others", "labels")
"""The settings that name more streams than a step's `input`."""

_PLACES = re.compile(r"^# canvas:(.*)\n?", re.MULTILINE)
_UNTOLD = ("type", "input", *SIDE_PORTS, "connection", "url", "columns")

Places = Mapping[str, tuple[int, int]]


class Node(NamedTuple):
    role: str
    name: str
    settings: dict[str, Any]

    @property
    def id(self) -> str:
        """A sink may have the name of a step."""
        return id_of(self.role, self.name)

    @property
    def place(self) -> Place:
        return f"{self.role}s", self.name

    def reads(self) -> Iterator[tuple[str, str]]:
        """Its ports, each with a stream."""
        for port in ("input", *SIDE_PORTS) if self.role != "source" else ():
            for entry in entries(self.settings.get(port)):
                yield port, stream_of(entry)


def id_of(role: str, name: str) -> str:
    return f">{name}" if role == "sink" else name


def entries(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def stream_of(entry: Any) -> str:
    return str(entry.get("input") if isinstance(entry, dict) else entry)


def nodes_in(document: Any) -> dict[str, Node]:
    nodes = [Node(*own) for own in components(document)] if isinstance(document, Mapping) else []
    return {node.id: node for node in nodes}


def upstream(nodes: Mapping[str, Node], id: str) -> set[str]:
    """With itself."""
    found, waiting = set[str](), [id]
    while waiting:
        if (own := waiting.pop()) in nodes and own not in found:
            found.add(own)
            waiting += [stream.partition(".")[0] for _, stream in nodes[own].reads()]
    return found


def drawing_of(nodes: Mapping[str, Node], places: Places, sides: Mapping[str, list[str]] = {}) -> Drawing:
    """`sides` are by type of step."""
    boxes, wires = [], []
    for node in nodes.values():
        type_, read = str(node.settings.get("type", "")), list(node.reads())
        ports = ["input", *sides.get(type_, ())] if node.role == "step" else ["input"] * (node.role == "sink")
        told = [f"{name} {inline(value)}" for name, value in node.settings.items() if name not in _UNTOLD]
        box = Box(node.id, node.name, node.role, type_, [", ".join(told[:3])], at=places.get(node.id))
        box.ports, box.gives = list(dict.fromkeys([*ports, *(port for port, _ in read)])), node.role != "sink"
        boxes.append(box)
        for port, (origin, _, output) in ((port, stream.partition(".")) for port, stream in read):
            wires += [Wire(origin, node.id, port, output)] * (origin in nodes)
    return Drawing(boxes, wires)


def places_in(text: str) -> dict[str, tuple[int, int]]:
    found = re.findall(r"([>\w-]+) (-?\d{1,6}),(-?\d{1,6})", " ".join(_PLACES.findall(text)))
    return {id: (int(x), int(y)) for id, x, y in found}


def with_places(text: str, places: Places) -> str:
    line = f"# canvas: {'; '.join(f'{id} {x},{y}' for id, (x, y) in places.items())}\n" if places else ""
    if found := _PLACES.search(text):
        return text[: found.start()] + line + text[found.end() :]
    return text + "\n" * bool(line and not text.endswith("\n")) + line
