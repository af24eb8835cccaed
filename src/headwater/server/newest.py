"""Each device's latest values, kept up to date from the parts that a table has got since it was last asked."""

import json
import shutil
import threading
from collections import Counter, OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from headwater.store.staging import staged
from headwater.store.table import parts_of, read_steadily

_MOST_TABLES = 200
_LARGE = 20_000_000  # bytes
_SINCE = "\x1f"  # before a column's name: the time of its value


class _Known(NamedTuple):
    parts: set[str]
    """Those that have been seen, each with when it was written."""
    rows: pl.DataFrame


class Newest:
    def __init__(self, folder: Path) -> None:
        """What it knows of large tables lies in the server's `folder`, so that a start need not read them."""
        self._folder, self._lock = folder, threading.Lock()
        self._known, self._saved = OrderedDict[Path, _Known](), dict[Path, set[str]]()

    def of(self, table: Path) -> pl.DataFrame:
        """For each key its last time, and of each column its last value."""
        with self._lock:
            known = self._known
            before = known.get(table) or self._load(table)

        def read() -> _Known:
            parts = {f"{part.path.name} {part.path.stat().st_mtime_ns}": part.path for part in parts_of(table)}
            unseen = (parts[name] for name in sorted(parts.keys() - before.parts))
            new = [_last(_dated(pl.read_parquet(path, glob=False))) for path in unseen]
            frames = [rows for rows in (before.rows, *new) if rows.width]
            return _Known(
                {*parts}, _last(pl.concat(frames, how="diagonal_relaxed")).sort("key") if new else before.rows
            )

        found = read_steadily([table], read)
        with self._lock:
            known[table] = found
            known.move_to_end(table)
            if len(known) > _MOST_TABLES:
                known.popitem(last=False)
        return found.rows.drop(pl.selectors.starts_with(_SINCE))

    def keep_up(self) -> None:
        """Read the largest tables now, so that nobody has to wait for that."""
        sizes = Counter[Path]()
        for table in self._folder.glob("orgs/*/runs/*/store/*/"):
            with suppress(FileNotFoundError):
                sizes[table] = sum(part.path.stat().st_size for part in parts_of(table))
        for table in (table for table, size in sizes.most_common(_MOST_TABLES // 4) if size > _LARGE):
            with suppress(FileNotFoundError):
                self.of(table)
            with self._lock, staged() as stage:
                if (known := self._known.get(table)) and known.parts != self._saved.get(table):
                    parts = {"parts": json.dumps(sorted(known.parts))}
                    known.rows.write_parquet(stage(self._copy_of(table) / "rows.parquet"), metadata=parts)
                    self._saved[table] = known.parts

    def forget(self, folder: Path) -> None:
        """All tables in it, also one that is just being read."""
        with self._lock:
            self._known = OrderedDict(own for own in self._known.items() if not own[0].is_relative_to(folder))
            self._saved.clear()
            shutil.rmtree(self._copy_of(folder), ignore_errors=True)

    def _copy_of(self, folder: Path) -> Path:
        return self._folder / "latest" / folder.relative_to(self._folder)

    def _load(self, table: Path) -> _Known:
        with suppress(OSError, pl.exceptions.PolarsError), (self._copy_of(table) / "rows.parquet").open("rb") as file:
            rows = pl.read_parquet(file)
            file.seek(0)
            return _Known({*json.loads(pl.read_parquet_metadata(file)["parts"])}, rows)
        return _Known(set(), pl.DataFrame())


def _values(rows: pl.DataFrame) -> list[str]:
    return [name for name in rows.columns if name not in ("key", "time") and not name.startswith(_SINCE)]


def _dated(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.when(rows[name].is_not_null()).then("time").alias(_SINCE + name) for name in _values(rows)
    )


def _last(rows: pl.DataFrame) -> pl.DataFrame:
    values = [pl.col(name).max_by(_SINCE + name) for name in _values(rows)]
    return rows.group_by("key").agg(pl.max("time"), *values, pl.selectors.starts_with(_SINCE).max())
