"""A source's table in the store, which holds each reading once however often it is sent."""

from pathlib import Path

import polars as pl

from headwater.store.table import Table, scan_parts

CORRECTIONS = ".corrections"
"""After a source's name: its table of rows that gave a stored reading other values."""

_MOST_KEYS = 2_000_000


def identity(columns: list[str]) -> list[str]:
    return [name for name in ("key", "issued", "time") if name in columns]


class Readings:
    def __init__(self, folder: Path, retention: int | None) -> None:
        self.table = Table(folder, retention)
        self.corrections = Table(folder.with_name(folder.name + CORRECTIONS), retention)
        self._newest: pl.DataFrame | None = None
        """For the keys seen since the start, a stamp that no stored row exceeds. Later rows need no search."""

    @property
    def position(self) -> int:
        return self.table.position

    def append(self, rows: pl.DataFrame, position: int, provisional: bool = False) -> None:
        same = identity(rows.columns)
        stamp, values = same[1], [name for name in rows.columns if name not in (*same, "arrived")]
        stored = self._stored(rows, same, stamp)
        if stored.height or rows.select(pl.struct(same).n_unique()).item() < rows.height:
            # Columns of one reading may come in several messages, so of each the first value stands.
            everything = pl.concat([stored, rows], how="diagonal_relaxed")
            firsts = everything.group_by(same, maintain_order=True).agg(pl.all().drop_nulls().first())
            fresh = firsts.join(stored, same, "anti", maintain_order="left").select(rows.columns)
            standing = pl.concat([stored, fresh], how="diagonal_relaxed")
            beside = everything[stored.height :].join(standing, same, suffix=" stands", maintain_order="left")
            differs = (
                pl.col(name).is_not_null() & pl.col(name).ne_missing(pl.col(f"{name} stands")) for name in values
            )
            changes = beside.filter(pl.any_horizontal(differs)).select(rows.columns)
            if changes.height and (position > self.corrections.position or position == self.position):
                self.corrections.append(changes, position)
            rows = fresh
        if rows.height:
            self.table.append(rows.sort(stamp, maintain_order=True), position)

    def scan(self) -> pl.LazyFrame | None:
        """All rows, and after them the corrections."""
        parts = self.table.parts + self.corrections.parts
        return scan_parts(parts) if parts else None

    def _stored(self, rows: pl.DataFrame, same: list[str], stamp: str) -> pl.DataFrame:
        """The stored rows that have the key and the stamps of one of these."""
        seen = rows.select("key", newest=stamp)
        known = seen.clear() if self._newest is None or self._newest.height > _MOST_KEYS else self._newest
        doubtful = (
            rows.select(same).join(known, "key", "left").filter((pl.col(stamp) <= pl.col("newest")).fill_null(True))
        )
        stored = rows.clear()
        if doubtful.height and self.table.parts:
            since = scan_parts(self.table.parts).filter(pl.col(stamp) >= doubtful[stamp].min())
            since = since.join(doubtful.lazy().select("key").unique(), "key", "semi")
            stored = since.join(doubtful.lazy(), same, "semi").collect()
            seen = pl.concat([seen, since.group_by("key").agg(newest=pl.max(stamp)).collect()])
        self._newest = pl.concat([known, seen]).group_by("key").max()
        return stored
