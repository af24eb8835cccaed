"""The rows that a live run adds to its tables, as a log that other processes follow.

An entry holds the results of one record of the input log, and is written once that record is safe on disk. A reader
leaves a bookmark, and nothing beyond the oldest one is pruned.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from headwater.core.schema import Schema
from headwater.store.log import Log, Tail, log_start, read_log, rewrite_log
from headwater.store.staging import write_durably
from headwater.store.table import is_about

_TABLES, _BOOKMARKS = "tables.json", "bookmarks"
_COMPRESSED_FROM = 1000  # rows


class Entry(msgspec.Struct, array_like=True):
    record: int
    tables: dict[str, bytes]
    """Each one's new rows, as Arrow IPC."""


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Entry).decode


class News:
    """The writer's side."""

    def __init__(self, folder: Path) -> None:
        self._log = Log(folder)
        self.waiting: dict[int, dict[str, list[pl.DataFrame]]] = {}
        last = next(read_log(folder, self._log.end - 1), None)
        self._position = _decode(last[1]).record + 1 if last else 0
        """A restart makes the results of earlier records again."""
        self._settled = log_start(folder)

    def add(self, record: int, table: str, rows: pl.DataFrame) -> None:
        if record >= self._position:
            self.waiting.setdefault(record, {}).setdefault(table, []).append(rows)

    def publish(self) -> None:
        for record, tables in self.waiting.items():
            packed = {name: _packed(_joined(parts)) for name, parts in tables.items()}
            self._log.append(_encode(Entry(record, packed)))
            self._position = record + 1
        self.waiting = {}

    def settle(self) -> None:
        """For a checkpoint, when the tables have all rows. A reader that is just starting may need the last ones."""
        self.publish()
        self._log.sync()
        marks = []
        for file in (self._log.folder / _BOOKMARKS).glob("[!.]*"):
            with suppress(FileNotFoundError):
                marks.append(int(file.read_bytes()))
        self._log.prune(min([self._settled, *marks]))
        self._settled = max(self._log.end - 1, 0)

    def describe(self, schemas: Mapping[str, Schema]) -> None:
        """This also says that the tables have the results of the run's history."""
        about = {
            table: {
                "kinds": {name: schema.columns[name].kind for name in schema.visible},
                "on_change": schema.on_change,
            }
            for table, schema in schemas.items()
        }
        if about != description(self._log.folder):
            write_durably(self._log.folder / _TABLES, json.dumps(about).encode())

    def close(self) -> None:
        self._log.close()


class Reader:
    def __init__(self, folder: Path, table: str, start: int, record: int = 0) -> None:
        """It takes one table's rows from the entry `start` on, leaving out the results of input before `record`."""
        self.tail, self._table, self._record = Tail(folder, start), table, record
        self.next = start

    def read(self, most_bytes: int) -> pl.DataFrame | None:
        frames = [pl.read_ipc(content) for content in self._contents(most_bytes)]
        return _joined(frames) if frames else None

    def _contents(self, room: int) -> Iterator[bytes]:
        for number, content in self.tail.entries():
            entry, self.next = _decode(content), number + 1
            if entry.record >= self._record and self._table in entry.tables:
                yield entry.tables[self._table]
            if (room := room - len(content)) <= 0:
                return


def description(folder: Path) -> dict[str, Any] | None:
    """By table: the `kinds` of its columns, and `on_change`."""
    return json.loads((folder / _TABLES).read_bytes()) if (folder / _TABLES).exists() else None


def bookmark(folder: Path, reader: str) -> Path:
    """A file with the number of the first entry that a reader still needs."""
    return folder / _BOOKMARKS / reader


def erase_news(folder: Path, key: str) -> None:
    def without(content: bytes) -> bytes:
        entry = _decode(content)
        for table, packed in entry.tables.items():
            rows = pl.read_ipc(packed)
            if (kept := rows.filter(~is_about(key, rows.columns))).height < rows.height:
                # By way of a list, since Polars would write the buffer that still holds the key.
                entry.tables[table] = _packed(pl.DataFrame(kept.to_dict(as_series=False), kept.schema))
        return _encode(entry)

    rewrite_log(folder, without)


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal_relaxed")


def _packed(rows: pl.DataFrame) -> bytes:
    return rows.write_ipc(None, compression="lz4" if rows.height >= _COMPRESSED_FROM else "uncompressed").getvalue()
