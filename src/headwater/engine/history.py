"""All that one source has given, in this run and in those before it."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import polars as pl

from headwater.engine.intake import checked_rows
from headwater.engine.overlap import compare_with_stored
from headwater.formats.piece import Piece
from headwater.formats.rows import RowReader
from headwater.store.spool import Spool

SPOOLS = ("rows", "unusable", "changes", "changes_rejected")


class History:
    def __init__(self, reader: RowReader, stored: dict[str, Any], new_spool: Callable[..., Spool]) -> None:
        """`stored` is what `settle` gave in the run before, if there was one."""
        self.reader, self._new_spool = reader, new_spool
        self.rows = new_spool(stored.get("rows", ()), reader.order)
        """What the engine is fed."""
        self.unusable = new_spool(stored.get("unusable", ()))
        """Rejected rows that will never be used."""
        self.changes = new_spool(stored.get("changes", ()))
        """Late rows and corrections. They wait for `adopt_changes`, and until then are listed as rejected."""
        self.changes_rejected = new_spool(stored.get("changes_rejected", ()))
        self.count: int = stored.get("count", 0)
        self.versions: dict[str, str] = stored.get("versions", {})
        """The tables that have been read, by name."""
        self.catches_up = False
        """Whether `rows` now has some that the saved state should have seen."""
        self.new_changes = 0
        self._before = self.rows.scan() if self.rows else None

    def take_in(self, piece: Piece, version: str | None, passed: int | None, progress: Callable[[int], None]) -> None:
        """Read a table, unless this version of it has been read. `passed` is how far the saved state has got."""
        if version and version in self.versions.values():
            return
        name = (
            str(piece.path.resolve()) + (piece.name or "").removeprefix(str(piece.path)) if piece.path else "generated"
        )
        for rows, rejected in checked_rows(self.reader, piece):
            if name in self.versions and self.unusable:  # the same file has grown, and its old faults are on record
                fault = ["key", "reason", "column", "detail"]
                rejected = rejected.lazy().join(self.unusable.scan(), fault, "anti", nulls_equal=True).collect()
            self.unusable.append(rejected)
            self.count += rows.height + rejected["column"].null_count()
            if passed is not None and rows.height:
                rows = self._without_the_past(rows, passed - self.reader.delay, grown=name in self.versions)
            self.rows.append(rows)
            progress(self.count)
        if version:
            self.versions[name] = version

    def adopt_changes(self) -> None:
        for rows in self.changes.frames():
            self.rows.append(rows)
        self.changes, self.changes_rejected = self._new_spool(), self._new_spool()

    def settle(self) -> dict[str, Any]:
        spools = {name: getattr(self, name).settle() for name in SPOOLS}
        reading = {"layout": asdict(self.reader.layout), "meaning": self.reader.meaning}
        return {**reading, **spools, "count": self.count, "versions": self.versions}

    def _without_the_past(self, rows: pl.DataFrame, passed: int, grown: bool) -> pl.DataFrame:
        if self._before is None:
            self.catches_up = True
            return rows
        changes = [self.changes.scan()] if self.changes else []
        overlap = compare_with_stored(rows, self._before, changes, passed, self.reader)
        self.changes.append(overlap.changes)
        self.changes_rejected.append(overlap.changes_rejected)
        self.new_changes += overlap.changes.height
        self.catches_up |= overlap.catches_up
        if grown:
            self.count -= overlap.repeated.height
        else:
            self.unusable.append(overlap.repeated)
        return overlap.new
