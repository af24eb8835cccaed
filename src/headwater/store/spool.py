"""A table that only grows, and moves to disk when it gets large."""

import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from headwater.store.staging import flush_to_disk

MEMORY = 160 * 2**20
"""Bytes that a spool holds before it writes a part."""

_ROW_GROUP = 16_384


class Spool:
    def __init__(
        self, folder: Path, parts: Sequence[str] = (), sort_by: Sequence[str] = (), memory: float | None = None
    ) -> None:
        """With `sort_by`, each part is sorted, so that a range of those columns reads little of it."""
        self.folder, self.parts = folder, list(parts)
        self._sort_by, self._memory = list(sort_by), MEMORY if memory is None else memory
        self._frames: list[pl.DataFrame] = []
        self._bytes = 0
        self._durable = len(self.parts)

    def append(self, frame: pl.DataFrame) -> None:
        if frame.height:
            self._frames.append(frame)
            self._bytes += frame.height * (frame.width + 1) * 8
            if self._bytes > self._memory:
                self.spill()

    def settle(self) -> list[str]:
        """Put everything safely on disk, and name the parts."""
        self.spill()
        for part in self.parts[self._durable :]:
            flush_to_disk(self.folder / part)
        self._durable = len(self.parts)
        return list(self.parts)

    def __bool__(self) -> bool:
        return bool(self.parts or self._frames)

    def scan(self, empty: pl.DataFrame | None = None) -> pl.LazyFrame:
        """All rows. `empty` says what to give if there are none."""
        scans = [pl.scan_parquet([str(self.folder / part) for part in self.parts], glob=False)] if self.parts else []
        if self._frames:
            scans.append(pl.concat(self._frames, rechunk=False).lazy())
        return pl.concat(scans) if scans else (pl.DataFrame() if empty is None else empty).lazy()

    def frames(self) -> Iterator[pl.DataFrame]:
        """All rows, in pieces that fit in memory."""
        for part in self.parts:
            yield pl.read_parquet(str(self.folder / part), glob=False)
        if self._frames:
            yield pl.concat(self._frames, rechunk=False)

    def spill(self) -> list[str]:
        """Write what it holds, and name the parts."""
        if self._frames:
            frame = pl.concat(self._frames, rechunk=False)
            self._frames, self._bytes = [], 0
            if self._sort_by:
                frame = frame.sort(self._sort_by, maintain_order=True)
            self.folder.mkdir(parents=True, exist_ok=True)
            self.parts.append(f"{uuid.uuid4().hex}.parquet")
            rows_per_group = _ROW_GROUP if self._sort_by else 8 * _ROW_GROUP
            frame.write_parquet(str(self.folder / self.parts[-1]), compression="lz4", row_group_size=rows_per_group)
        return list(self.parts)
