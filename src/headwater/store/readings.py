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
        self.name, self.table = folder.name, Table(folder, retention)
        self.corrections = Table(folder.with_name(folder.name + CORRECTIONS), retention)
        self._newest: pl.DataFrame | None = None
        """For the keys seen since the start, a stamp that no stored row exceeds. Later rows need no search."""

    @property
    def position(self) -> int:
        return self.table.position

    def append(self, rows: pl.DataFrame, position: int, provisional: bool = False) -> None:
        same = identity(rows.columns)
        stamp, stored = same[1], self._stored(rows, same, same[1])
        if stored.height or rows.select(pl.struct(same).n_unique()).item() < rows.height:
            # Columns of one reading may come in several messages, so of each the first value stands.
            everything = pl.concat([stored, rows], how="diagonal_relaxed")
            standing = everything.group_by(same, maintain_order=True).agg(pl.all().drop_nulls().first())
            if (completed := standing[: stored.height]).count().sum_horizontal()[0] > stored.count().sum_horizontal()[
                0
            ]:
                self.table.replace(completed, same)
            new = everything[stored.height :]
            beside = new.select(same).join(standing, same, maintain_order="left")
            values = [name for name in rows.columns if name not in (*same, "arrived")]
            differs = pl.DataFrame([new[name].is_not_null() & new[name].ne_missing(beside[name]) for name in values])
            self._correct(new.filter(differs.max_horizontal()).select(rows.columns), position)
            rows = standing[stored.height :].select(rows.columns)
        if rows.height:
            self.table.append(rows.sort(stamp, maintain_order=True), position)

    def scan(self) -> pl.LazyFrame | None:
        """All rows, and after them the corrections."""
        parts = self.table.parts + self.corrections.parts
        return scan_parts(parts) if parts else None

    def _correct(self, changes: pl.DataFrame, position: int) -> None:
        """A restart may bring the same again. A correction that says what the last one did is none."""
        same = identity(changes.columns)
        if changes.height and self.corrections.parts:
            earlier = scan_parts(self.corrections.parts).join(changes.lazy(), same, "semi", maintain_order="left")
            both = pl.concat([last := earlier.unique(same, keep="last").collect(), changes], how="diagonal_relaxed")
            changes = both[last.height :].join(both[: last.height], both.columns, "anti", nulls_equal=True)
        if changes.height:
            self.corrections.append(changes, position)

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
