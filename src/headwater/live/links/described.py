"""The columns of the streams that a part receives, as their senders have described them.

During an update, and after a site has rolled one back, senders run other versions than the receiver.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec

from headwater.core.schema import Schema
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
                by_site = self._all.get(version, {})
                if schemas := [by_site[site][stream] for site in self.part.sites if stream in by_site.get(site, ())]:
                    found[stream] = _united(schemas)
                    break
        return found

    def differ_from(self, schemas: Any) -> bool:
        return msgspec.json.encode(schemas) != msgspec.json.encode(self.schemas())

    def _nearest_first(self) -> list[int]:
        own = self.part.version
        return sorted(self._all, key=lambda version: (abs(version - own), version))


def _united(schemas: Collection[Schema]) -> Schema:
    """Sites may have different sensors, and each has guessed its types from its first rows. Most sites are right."""
    columns = {}
    for name in dict.fromkeys(name for schema in schemas for name in schema.columns):
        found = Counter(schema.columns[name] for schema in schemas if name in schema.columns)
        texts, others = (
            Counter({own: n for own, n in found.items() if (own.type == "text") == t}) for t in (True, False)
        )
        if texts.total() > others.total():
            columns[name] = texts.most_common(1)[0][0]
        elif len({own.type for own in others}) == 1:
            columns[name] = others.most_common(1)[0][0]
        else:  # numbers can hold whole numbers, and true and false
            columns[name] = replace(max(others, key=lambda own: (own.type != "boolean", others[own])), type="number")
    rests = [replace(schema, columns={}) for schema in schemas]
    counts = Counter(map(repr, rests))
    return replace(max(rests, key=lambda rest: counts[repr(rest)]), columns=columns)
