"""Each device's latest values, kept up to date from the parts that a table has got since it was last asked."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl

from headwater.store.table import parts_of, read_steadily

_MOST_TABLES = 200
_LARGE = 20_000_000  # bytes
_SINCE = "\x1f"  # before a column's name: the time of its value


class Newest:
    def __init__(self) -> None:
        self._known = OrderedDict[Path, tuple[set[tuple[Path, int]], pl.DataFrame]]()
        """By table: the parts that have been seen, each with when it was written; and what has come of them."""
        self._lock = threading.Lock()

    def of(self, table: Path) -> pl.DataFrame:
        """For each key its last time, and of each column its last value."""
        with self._lock:
            known = self._known
            before = known.get(table, (set(), pl.DataFrame()))

        def read() -> tuple[set[tuple[Path, int]], pl.DataFrame]:
            parts = {(part.path, part.path.stat().st_mtime_ns) for part in parts_of(table)}
            new = [_last(_dated(pl.read_parquet(path, glob=False))) for path, _ in sorted(parts - before[0])]
            frames = [rows for rows in (before[1], *new) if rows.width]
            return parts, _last(pl.concat(frames, how="diagonal_relaxed")).sort("key") if new else before[1]

        found = read_steadily([table], read)
        with self._lock:
            known[table] = found
            known.move_to_end(table)
            if len(known) > _MOST_TABLES:
                known.popitem(last=False)
        return found[1].drop(pl.selectors.starts_with(_SINCE))

    def keep_up(self, tables: Iterable[Path]) -> None:
        """Read the largest now, so that nobody has to wait for that."""
        sizes = Counter[Path]()
        for table in tables:
            with suppress(FileNotFoundError):
                sizes[table] = sum(part.path.stat().st_size for part in parts_of(table))
        for table in (table for table, size in sizes.most_common(_MOST_TABLES // 4) if size > _LARGE):
            with suppress(FileNotFoundError):
                self.of(table)

    def forget(self) -> None:
        """Also what is just being read."""
        with self._lock:
            self._known = OrderedDict()


def _values(rows: pl.DataFrame) -> list[str]:
    return [name for name in rows.columns if name not in ("key", "time") and not name.startswith(_SINCE)]


def _dated(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.when(rows[name].is_not_null()).then("time").alias(_SINCE + name) for name in _values(rows)
    )


def _last(rows: pl.DataFrame) -> pl.DataFrame:
    values = [pl.col(name).max_by(_SINCE + name) for name in _values(rows)]
    return rows.group_by("key").agg(pl.max("time"), *values, pl.selectors.starts_with(_SINCE).max())
