"""The columns of the streams that a part receives, as their senders have described them.

During an update, and after a site has rolled one back, senders run other versions than the receiver.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec

from headwater.core.schema import Column, Schema
from headwater.flow.part import Part
from headwater.store.folder import StateFolder
from headwater.store.staging import write_durably

_VERSIONS_KEPT = 10


class Description(msgspec.Struct):
    version: int
    streams: dict[str, Schema]


class Described:
    def __init__(self, part: Part, folder: StateFolder) -> None:
        self.part, self._file = part, folder.links / "described.json"
        content = self._file.read_bytes() if self._file.exists() else b"{}"
        self._all = msgspec.json.decode(content, type=dict[int, dict[str, dict[str, Schema]]])
        """By version, site and stream."""

    def add(self, site: str, said: Description) -> bool:
        """Say whether it was news."""
        known = self._all.setdefault(said.version, {}).setdefault(site, {})
        if all(repr(known.get(stream)) == repr(schema) for stream, schema in said.streams.items()):
            return False
        known |= said.streams
        self._all = {version: self._all[version] for version in self._nearest_first()[:_VERSIONS_KEPT]}
        write_durably(self._file, msgspec.json.encode(self._all))
        return True

    def schemas(self, current: bool = False) -> dict[str, Schema]:
        """Of this version if its senders have got that far. Else, unless it must be `current`, of the nearest."""
        found = {}
        for stream in self.part.receives:
            for version in [self.part.version] if current else self._nearest_first():
                if schemas := [own[stream] for _, own in sorted(self._all.get(version, {}).items()) if stream in own]:
                    found[stream] = _united(schemas)
                    break
        return found

    def differ_from(self, schemas: Any) -> bool:
        return msgspec.json.encode(schemas) != msgspec.json.encode(self.schemas())

    def _nearest_first(self) -> list[int]:
        own = self.part.version
        return sorted(self._all, key=lambda version: (abs(version - own), version))


def _united(schemas: Collection[Schema]) -> Schema:
    """Sites may have different sensors."""
    columns: dict[str, Column] = {}
    for name, column in (item for schema in schemas for item in schema.columns.items()):
        first = columns.setdefault(name, column)
        if {first.type, column.type} == {"integer", "number"}:
            columns[name] = replace(first, type="number")
    return replace(next(iter(schemas)), columns=columns)
