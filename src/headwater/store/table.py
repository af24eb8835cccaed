"""A table that a live run adds to: a folder of Parquet parts, which other processes can read at any time.

A part is named `FIRST-LAST-POSITION.parquet`. It holds the writes numbered FIRST to LAST, and with them the results of
all input before POSITION in the log. Renaming a part into the folder commits it, so there is no manifest to keep in
step. A part whose writes another one covers has been compacted, and no longer counts.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import polars as pl

from headwater.core.times import to_datetime, to_moment, wall_clock
from headwater.formats.frames import by_key
from headwater.store.staging import flush_folder, flush_to_disk

T = TypeVar("T")

WHOLE = "00000000-00000000-0-open.parquet"
"""The one part of a table that a run on files writes."""

_NAME = re.compile(r"(\d+)-(\d+)-(\d+)(-open)?\.parquet")
_FEWEST_TO_MERGE = 8
_MERGE_LIMITS = (600_000, 32_000_000)  # cells in memory at once: on a gateway, and for a table of very many parts
_CELLS_PER_PART = 100_000
_ROW_GROUP = 16_384
_ATTEMPTS = 5


class Part(NamedTuple):
    first: int
    last: int
    position: int
    provisional: bool
    """It holds what was flushed at the end of the data. The next run deletes it."""
    path: Path


def parts_of(folder: Path) -> list[Part]:
    """Those that count, oldest first."""
    parts: list[Part] = []
    for part in sorted(_all_parts(folder), key=lambda part: (part.first, -part.last)):
        if not parts or part.last > parts[-1].last:
            parts.append(part)
    return parts


def scan_parts(parts: list[Part]) -> pl.LazyFrame:
    """An edit of the flow may have changed the columns between parts."""
    return pl.concat([pl.scan_parquet(part.path, glob=False) for part in parts], how="diagonal_relaxed")


def is_about(key: str, columns: list[str]) -> pl.Expr:
    """A device's rows; and of rejected messages that have no key, those that hold its name."""
    if "key" not in columns:
        return pl.lit(False)
    texts = [
        pl.col(name).str.contains(rf"(^|[^\w-]){pl.escape_regex(key)}($|[^\w-])")
        for name in ("detail", "file")
        if {name, "reason"} <= {*columns}
    ]
    return pl.coalesce(pl.col("key") == key, pl.any_horizontal(False, *texts), False)


def rows_since(folder: Path, position: int) -> tuple[pl.DataFrame | None, int]:
    """The parts that can hold results of the input from a position on, and the table's position."""

    def read() -> tuple[pl.DataFrame | None, int]:
        parts = [part for part in parts_of(folder) if not part.provisional and part.position > position]
        return (scan_parts(parts).collect(), parts[-1].position) if parts else (None, position)

    return read_steadily([folder], read)


def read_steadily(folders: list[Path], read: Callable[[], T]) -> T:
    """Read again if that failed while a run was changing these tables."""
    for _ in range(_ATTEMPTS - 1):
        before = [parts_of(folder) for folder in folders]
        try:
            return read()
        except Exception:
            if before == [parts_of(folder) for folder in folders]:
                raise
    return read()


class Table:
    """The writer's side."""

    def __init__(self, folder: Path, retention: int | None = None) -> None:
        self.folder, self.name, self._retention = folder, folder.name, retention
        self.parts = [part for part in parts_of(folder) if not part.provisional]
        self._sizes: dict[Part, _Size] = {}
        self._tidy()

    @property
    def position(self) -> int:
        return self.parts[-1].position if self.parts else 0

    def append(self, rows: pl.DataFrame, position: int, provisional: bool = False) -> None:
        self._tidy()
        number = self.parts[-1].last + 1 if self.parts else 0
        part = self._write(rows, number, number, position, provisional)
        if not provisional:
            self.parts.append(part)
            self._compact()
            self._expire()

    def replace(self, rows: pl.DataFrame, same: list[str]) -> None:
        """Put rows in place of the stored ones with the `same` columns, which include the time."""
        oldest, newest = _Size.of(rows.lazy())[1:]
        for part in self.parts:
            if self._size(part).oldest <= newest and self._size(part).newest >= oldest:
                old = pl.read_parquet(part.path, glob=False)
                both = pl.concat([old, rows.join(old, same, "semi")], how="diagonal_relaxed")
                self._write(both.group_by(same, maintain_order=True).last().select(both.columns), *part[:3])

    def erase(self, key: str) -> int:
        count = 0
        for part in self.parts:
            rows = scan_parts([part])
            if (
                found := rows.filter(theirs := is_about(key, rows.collect_schema().names()))
                .select(pl.len())
                .collect()
                .item()
            ):
                self._write(rows.filter(~theirs).collect(), *part[:3])
                count += found
        return count

    def _tidy(self) -> None:
        for leftover in set(_all_parts(self.folder)) - set(self.parts):
            leftover.path.unlink()

    def _write(self, rows: pl.DataFrame, first: int, last: int, position: int, provisional: bool = False) -> Part:
        name = f"{first:08}-{last:08}-{position}{'-open' * provisional}.parquet"
        part = Part(first, last, position, provisional, self.folder / name)
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True)
            flush_folder(self.folder.parent)
        if rows.height > _ROW_GROUP and "key" in rows and not rows["key"].has_nulls():
            rows = by_key(rows)[0].select(rows.columns)  # so that a reader of one device skips most row groups
        temporary = self.folder.with_name(f".{self.folder.name}.part")
        with temporary.open("wb") as file:
            rows.write_parquet(file, compression="lz4", row_group_size=_ROW_GROUP)
        flush_to_disk(temporary)
        temporary.replace(part.path)
        flush_folder(self.folder)
        self._sizes[part] = _Size.of(rows.lazy())
        return part

    def _size(self, part: Part) -> "_Size":
        if part not in self._sizes:
            self._sizes[part] = _Size.of(scan_parts([part]))
        return self._sizes[part]

    def _compact(self) -> None:
        """Merge the newest parts once enough are of like size. So a row is rewritten only a few times."""
        merging: list[Part] = []
        cells, (least, most) = 0, _MERGE_LIMITS
        largest = min(max(least, _CELLS_PER_PART * len(self.parts)), most)
        for part in reversed(self.parts):
            more = self._size(part).cells
            if cells + more > largest or (merging and more > max(2 * cells, 20_000)):
                break
            merging.insert(0, part)
            cells += more
        if len(merging) >= _FEWEST_TO_MERGE:
            rows = pl.concat([pl.read_parquet(part.path, glob=False) for part in merging], how="diagonal_relaxed")
            merged = self._write(rows, merging[0].first, merging[-1].last, merging[-1].position)
            self._remove(merging)
            self.parts.append(merged)

    def _expire(self) -> None:
        """Rows go once they are older than the retention, counted back from the newest, or a tenth more than that."""
        if self._retention is None:
            return
        newest = min(wall_clock(), max(self._size(part).newest for part in self.parts))
        cut = newest - self._retention
        for part in list(self.parts):
            if self._size(part).newest < cut and part != self.parts[-1]:
                self._remove([part])
            elif self._size(part).oldest < cut - self._retention // 10:
                kept = scan_parts([part]).filter((pl.col("time") >= to_datetime(cut)).fill_null(True))
                self._write(kept.collect(), part.first, part.last, part.position)

    def _remove(self, parts: list[Part]) -> None:
        for part in parts:
            part.path.unlink()
            self.parts.remove(part)
            del self._sizes[part]


class _Size(NamedTuple):
    cells: int
    oldest: int
    newest: int

    @classmethod
    def of(cls, rows: pl.LazyFrame) -> "_Size":
        times = rows.select("time").collect(engine="in-memory").to_series()
        ends = [wall_clock() if end is None else to_moment(end) for end in (times.min(), times.max())]  # type: ignore[arg-type]
        return cls(len(times) * len(rows.collect_schema()), *ends)


def _all_parts(folder: Path) -> list[Part]:
    names = filter(None, (_NAME.fullmatch(path.name) for path in folder.glob("*.parquet")))
    return [Part(int(name[1]), int(name[2]), int(name[3]), bool(name[4]), folder / name[0]) for name in names]
