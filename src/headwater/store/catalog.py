"""The store's tables for readers, whether live runs wrote them or runs on files.

A run on files keeps its sources' rows in the form that the engine takes, so those are renamed on the way out.
"""

from typing import Any, NamedTuple

import polars as pl

from headwater.formats.frames import UTC_TIME
from headwater.store.folder import StateFolder
from headwater.store.table import parts_of, scan_parts


class Entry(NamedTuple):
    files: list[str]
    stamps: dict[str, str] = {}
    """If the files are in the engine's form: the columns that count microseconds, with the names that users see."""
    values: dict[str, str] = {}
    """The same for the other columns."""


def catalog(folder: StateFolder) -> dict[str, Entry]:
    entries = {name: _as_read(folder, source) for name, source in folder.about().get("sources", {}).items()}
    tables = {name: Entry([str(part.path) for part in parts_of(path)]) for name, path in folder.tables().items()}
    return {name: entry for name, entry in (entries | tables).items() if entry.files}


def table_names(folder: StateFolder) -> list[str]:
    return list(catalog(folder))


def scan_table(folder: StateFolder, name: str) -> pl.LazyFrame:
    entry = catalog(folder)[name]
    return scan_as_read(entry) if entry.stamps else scan_parts(parts_of(folder.store / name))


def read_from_files(folder: StateFolder, source: str) -> pl.LazyFrame | None:
    """What runs on files have read from a source."""
    about = folder.about().get("sources", {}).get(source)
    return scan_as_read(_as_read(folder, about)) if about and about["rows"] else None


def scan_as_read(entry: Entry) -> pl.LazyFrame:
    stamps = (pl.col(stored).cast(UTC_TIME).alias(name) for stored, name in entry.stamps.items())
    values = (pl.col(stored).alias(name) for stored, name in entry.values.items())
    return pl.scan_parquet(entry.files, glob=False).select("key", *stamps, *values)


def _as_read(folder: StateFolder, source: dict[str, Any]) -> Entry:
    stamps = {"issued": "issued"} if source["layout"]["issued"] else {}
    stamps |= {"time": "time"} | ({"known": "arrived"} if source["meaning"]["arrived"] else {})
    values = {str(place): name for place, name in enumerate(source["layout"]["types"])}
    return Entry([str(folder.parts / part) for part in source["rows"] + source["changes"]], stamps, values)
