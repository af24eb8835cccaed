"""Brokers' messages to columns of raw cells, which `RowReader` takes like a file's.

A payload is a JSON object, a list of such, or a bare value. Nested fields are named like `ENERGY.Power` and `phases.0`.
Which field is the key or the time is decided for each message, by the fields' names alone.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import polars as pl

from headwater.core.times import SECOND, to_datetime
from headwater.formats.dialects import rows_in
from headwater.formats.frames import UTC_TIME
from headwater.formats.nested import as_series, flat, parse_json
from headwater.formats.records import records
from headwater.formats.settings import ReadingSettings
from headwater.formats.spellings import ORDERS, epoch_micros

ROW_ID = "row_id"

_TIME = re.compile(r"time|time_?stamp|ts|date_?time|valid(_time)?|last_seen|(measured|received|recorded)_at", re.I)
_KEY = re.compile(r"key|(device|meter|sensor)([ _-]?(id|no|nr|number|name|key))?", re.I)
_OTHER_KEY = re.compile(r"id|(station|site|building|household|asset|machine|entity|node|farm|plant)([ _-]?id)?", re.I)
_SHOWN = 200  # bytes of a rejected message
_NOTHING = type(None)
_decode = msgspec.json.Decoder().decode


class Messages(msgspec.Struct, array_like=True):
    payloads: list[bytes]
    topics: list[str]
    keys: list[bytes | None] = []
    stamps: list[int] = []
    """When the broker got each, if it says so."""
    retained: list[int] = []
    """The places of those that the broker has kept from some earlier time."""
    sizes: dict[int, int] = {}
    """By place, the size of those that are too large, and of which only the start is kept."""
    lanes: list[tuple[str, int]] = []
    """If they come through several ordered lanes, such as partitions: each in turn, with its number of messages."""

    @property
    def places(self) -> range:
        return range(len(self.payloads))

    def cut_to(self, most: int) -> None:
        if max(map(len, self.payloads), default=0) > most:
            large = {place: len(payload) for place, payload in enumerate(self.payloads) if len(payload) > most}
            self.sizes = large | self.sizes
            for place in large:
                self.payloads[place] = self.payloads[place][:_SHOWN]

    def shown(self, place: int) -> str:
        return self.payloads[place][:_SHOWN].decode(errors="replace")


class Labels(NamedTuple):
    """What a topic says about its messages."""

    key: str | None = None
    column: str | None = None
    likely_key: str | None = None
    """The key, unless the message names one."""


@dataclass
class Cells:
    columns: dict[str, list[Any]]
    """First key, time and, if there are such, issued and arrived. Stamps that are numbers count microseconds."""
    places: list[int] | range
    """For each row, its message's."""
    faults: dict[int, str]
    """By place, why a message gave no row."""
    origins: dict[str, str]
    """For the key and the time, where they came from, in words."""
    stamped: bool

    def frame(self, stamps: list[str]) -> pl.DataFrame:
        return pl.DataFrame(
            [(_stamp_series if name in stamps else as_series)(name, cells) for name, cells in self.columns.items()]
        )


class Decoder:
    def __init__(self, reading: ReadingSettings, labels: Callable[[str], Labels], bare: Mapping[str, str]) -> None:
        """`bare` are the columns known so far, with their types. They say where a bare value may go."""
        self.reading, self._labels = reading, labels
        self._bare = (
            next(iter(bare)) if len(bare) == 1 else reading.value if not bare or reading.value in bare else None
        )
        self._words_count = bare.get(self._bare or "") == "text"
        self._ignored = re.compile("|".join(f"{re.escape(name)}(\\..*)?" for name in (*reading.ignore, ROW_ID)), re.S)
        self._dialect: Any = getattr(reading, "messages", None)
        self.stamps = ["time", "issued", *filter(None, [reading.arrived])]

    def cells(self, messages: Messages, places: range, arrival: int) -> Cells:
        topics = {topic: self._labels(topic) for topic in set(messages.topics[places.start : places.stop])}
        documents, rows, faults = (
            self._in_dialect(messages, places, arrival) if self._dialect else self._documents(messages, places, topics)
        )
        fields = {name: cells for name, cells in flat(documents).items() if not self._ignored.fullmatch(name)}
        key, key_origin = self._keys(fields, messages, rows, topics)
        time, time_origin = self._stamps(fields, self.reading.time, "time")
        stamped = bool(time_origin)
        # If `time` names a field, an object without it has a fault. A bare value cannot have one.
        if (time is None or None in time) and not (self.reading.time and _has_objects(messages, rows)):
            time = time or [None] * len(rows)
            faults |= {rows[i]: "retained without a time" for i in _retained(messages, rows) if time[i] is None}
            # Messages that arrive together still need an order, and times of their own.
            own = messages.stamps or range(arrival + 1 - len(messages.payloads), arrival + 1)
            time = [own[place] if stamp is None else stamp for place, stamp in zip(rows, time, strict=True)]
        columns = {"key": key, "time": time or [None] * len(rows)}
        if self.reading.issued or "issued" in fields:
            columns["issued"] = self._stamps(fields, self.reading.issued, "issued")[0] or [None] * len(rows)
        arrived = self._stamps(fields, self.reading.arrived or "arrived", "arrived")[0]
        if self.reading.arrived:
            columns[self.reading.arrived] = arrived or [None] * len(rows)
        columns |= {f"{name}_" if name in (*self.stamps, "key") else name: cells for name, cells in fields.items()}
        if all(None in cells for cells in fields.values()):
            valued = {rows[i] for cells in fields.values() for i, cell in enumerate(cells) if cell is not None}
            faults |= dict.fromkeys(sorted(set(rows) - valued), "no values")
        if faults and not faults.keys().isdisjoint(rows):
            kept = [i for i, place in enumerate(rows) if place not in faults]
            columns, rows = {name: [cells[i] for i in kept] for name, cells in columns.items()}, [rows[i] for i in kept]
        origins = {"key": key_origin, "time": time_origin or ("the broker's stamp" if messages.stamps else "arrival")}
        return Cells(columns, rows, faults, origins, stamped)

    def _documents(
        self, messages: Messages, places: range, topics: dict[str, Labels]
    ) -> tuple[list[dict[str, Any]], list[int] | range, dict[int, str]]:
        payloads = messages.payloads[places.start : places.stop]
        try:
            values = list(map(_decode, payloads))
        except (ValueError, RecursionError):
            values = list(map(_lenient, payloads))
        if set(map(type, values)) == {dict} and not (
            messages.sizes or self.reading.rows or any(t.column for t in topics.values())
        ):
            return values, places, {}
        documents, rows, faults = [], [], {}
        for place, value in zip(places, values, strict=True):
            column = topics[messages.topics[place]].column
            if isinstance(value, int | float) or (isinstance(value, str) and (column or self._words_count)):
                value = {column or self._bare: value} if column or self._bare else None
            several = value if isinstance(value, list) else [value]
            several = (records(value, self.reading.rows, self.reading.value) or []) if self.reading.rows else several
            if place in messages.sizes:
                faults[place] = "message too large"
            elif not several or not all(type(one) is dict for one in several):
                faults[place] = "unreadable message"
            else:
                for one in several:
                    documents.append({(column if column and name == "value" else name): v for name, v in one.items()})
                    rows.append(place)
        return documents, rows, faults

    def _in_dialect(
        self, messages: Messages, places: range, arrival: int
    ) -> tuple[list[dict[str, Any]], list[int] | range, dict[int, str]]:
        documents, rows, faults = list[dict[str, Any]](), list[int](), dict[int, str]()
        for place in places:
            now = (messages.stamps[place] if messages.stamps else arrival) / SECOND
            if place in messages.sizes:
                faults[place] = "message too large"
            elif found := rows_in(self._dialect, messages.payloads[place], messages.topics[place], now):
                documents += found
                rows += [place] * len(found)
            else:
                faults[place] = "unreadable message" if found is None else "no values"
        return documents, rows, faults

    def _keys(
        self, fields: dict[str, list[Any]], messages: Messages, rows: list[int] | range, topics: dict[str, Labels]
    ) -> tuple[list[Any], str]:
        """Take the key's fields out. Each row gets the first that it has of the candidates."""
        named, candidates = self.reading.key, dict[str, list[Any] | None]()
        if named and (all(name in fields for name in named) or "key" not in fields):
            parts = [fields.pop(name, [None] * len(rows)) for name in named]
            whole = (None if None in p else "/".join(map(str, p)) for p in zip(*parts, strict=True))
            cells = parts[0] if len(parts) == 1 else list(whole)
            candidates[" and ".join(f'"{name}"' for name in named)] = cells if cells.count(None) < len(cells) else None

        def from_topics(role: str) -> list[Any] | None:
            found = any(getattr(labels, role) for labels in topics.values())
            return [getattr(topics[messages.topics[place]], role) for place in rows] if found else None

        candidates["the topic"] = from_topics("key")

        def try_field(name: str) -> None:
            """In rows that have their key already it stays a value, as it would if they had come alone."""
            before = _first(list(candidates.values()), len(rows))
            if name == "key" or None in before:
                cells = candidates[f'"{name}"'] = fields.pop(name)
                if name != "key" and before.count(None) < len(before):
                    fields[name] = [None if key is None else cell for key, cell in zip(before, cells, strict=True)]

        for name in sorted(filter(_KEY.fullmatch, fields), key=lambda name: (name != "key", name)):
            try_field(name)
        if None in _first(list(candidates.values()), len(rows)):
            keys = map(messages.keys.__getitem__, rows) if messages.keys else ()
            own = [key.decode(errors="replace") if key else None for key in keys]
            candidates |= {
                "the message's key": own if any(own) else None,
                "the topic ": from_topics("likely_key"),
            }
        for name in sorted(filter(_OTHER_KEY.fullmatch, fields)) if named is None else ():
            try_field(name)
        origin = next((name.strip() for name, cells in candidates.items() if cells), "")
        return _first(list(candidates.values()), len(rows)), origin

    def _stamps(self, fields: dict[str, list[Any]], named: str | None, role: str) -> tuple[list[Any] | None, str]:
        """Take a stamp's fields out. headwater's own messages call them by their roles, whatever the setting."""
        names = [name for name in dict.fromkeys([named, role]) if name and name in fields]
        if role == "time" and not (named and names):
            names = [name for name in fields if _TIME.fullmatch(name.rpartition(".")[2])]
            names.sort(key=lambda name: (name.count("."), name != "time", name))
        if not names:
            return None, ""
        cells = _first([fields.pop(name) for name in names], 0)
        if self.reading.time_format not in (None, *ORDERS) and role != "arrived":
            cells = [cell if cell is None else str(cell) for cell in cells]
        elif not set(map(type, cells)) <= {str, _NOTHING}:
            cells = list(map(_from_epoch, cells))
        return cells, f'"{names[0]}"'


def as_stamp(cell: Any) -> datetime | Any:
    return to_datetime(cell) if type(cell) is int else cell


def _has_objects(messages: Messages, rows: list[int] | range) -> bool:
    return any(messages.payloads[place].lstrip()[:1] in (b"{", b"[") for place in rows)


def _retained(messages: Messages, rows: list[int] | range) -> list[int]:
    places = set(messages.retained)
    return [i for i, place in enumerate(rows) if place in places] if places else []


def _first(candidates: list[list[Any] | None], count: int) -> list[Any]:
    present = [cells for cells in candidates if cells] or [[None] * count]
    if len(present) == 1 or None not in present[0]:
        return present[0]
    return [next((cell for cell in cells if cell is not None), None) for cells in zip(*present, strict=True)]


def _from_epoch(cell: Any) -> Any:
    micros = epoch_micros(cell) if type(cell) in (int, float) else None
    return cell if cell is None else str(cell) if micros is None else micros


def _lenient(payload: bytes) -> Any:
    """Devices also send words without quotes. None if it is neither that nor JSON."""
    if (value := parse_json(payload)) is not None:
        return value
    try:
        text = payload.decode("utf-8-sig").strip(" \t\r\n\0")
    except ValueError:
        return None
    if text[:1] in '{["' or text == "null":
        return None
    return float(text) if re.fullmatch(r"[+-]?(\d+(\.\d*)?|\.\d+)", text) else text


def _stamp_series(name: str, cells: list[Any]) -> pl.Series:
    kinds = set(map(type, cells)) - {_NOTHING}
    if kinds <= {int}:
        return pl.Series(name, cells, pl.Int64).cast(UTC_TIME)
    return as_series(name, [as_stamp(c).isoformat() if type(c) is int else c for c in cells] if int in kinds else cells)
