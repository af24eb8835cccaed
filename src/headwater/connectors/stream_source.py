import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import polars as pl
from pydantic import Field

from headwater.connectors.failures import UnavailableError
from headwater.connectors.live import Delivery, Feed, LiveSettings, LiveSource
from headwater.connectors.threaded import as_table
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError
from headwater.core.keys import KEYLESS
from headwater.core.settings import Length, Several
from headwater.formats.layout import TableLayout
from headwater.formats.piece import Piece
from headwater.store import news
from headwater.store.folder import StateFolder
from headwater.store.log import log_start
from headwater.store.staging import write_durably
from headwater.store.table import parts_of, read_steadily, scan_parts

Rows = TypeVar("Rows", pl.DataFrame, pl.LazyFrame)

READINGS = "readings"
"""The table of a stream or an import."""

_BYTES_AT_ONCE = 2 * 2**20
_WATCH_SECONDS = 0.05


class StreamSource(LiveSource):
    """On a [server](server.md): reads a stream of pushed readings, an import, or a step of another pipeline.

    It learns from the rows that are stored there, and then takes each new one once. Columns keep their kinds.

    ```yaml
    meters: {type: stream, name: meters, devices: [kitchen, garage]}
    ```
    """

    class Settings(LiveSettings):
        name: str = Field(pattern=r"^[a-z0-9][a-z0-9_-]*(\.\w[\w-]*)?$")
        """A stream's or an import's; or `PIPELINE.STEP`."""
        devices: Several[str] | None = None
        """The keys to take. By default, all."""
        lateness: Length | None = "0s"
        """Raise it if devices send their rows out of order."""

    past_depends_on = ("name", "devices")

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.run, _, table = settings.name.partition(".")
        self.table, self._is_chosen = table or READINGS, pl.col("key").is_in([*(settings.devices or ()), KEYLESS])

    @property
    def folder(self) -> StateFolder:
        if not self.context.fence:
            raise HeadwaterError("streams are a server's. To try the flow here, give the source an --input")
        return StateFolder(Path(self.context.fence.runs, self.run))

    def pieces(self) -> list[Piece]:
        if not self.context.fence:
            return []
        # Open files stay readable when their run merges them.
        opened, folder = ExitStack(), self.folder.store / self.table
        files = read_steadily([folder], lambda: [opened.enter_context(p.path.open("rb")) for p in parts_of(folder)])

        def chunks(newest_first: bool = False) -> Iterator[pl.DataFrame]:
            frames = (self.chosen(_scan(file)).collect() for file in (files[::-1] if newest_first else files))
            return (rows for rows in frames if rows.height)

        if (last := next(chunks(newest_first=True), None)) is None:
            return []
        columns = pl.concat([self.chosen(_scan(file)).clear() for file in files], how="diagonal_relaxed").collect()
        head = pl.concat([columns, last], how="diagonal_relaxed")
        return [Piece(f'"{self.settings.name}"', head.head, chunks, stored=True)]

    def chosen(self, rows: Rows) -> Rows:
        rows = rows.drop("arrived") if "arrived" in rows.collect_schema() and not self.settings.arrived else rows
        return rows if self.settings.devices is None else rows.filter(self._is_chosen)

    def informed(self, layout: TableLayout) -> TableLayout:
        if not self.context.fence:
            return layout
        table = self.folder.store / self.table
        stored = read_steadily([table], lambda: scan_parts(p).collect_schema() if (p := parts_of(table)) else {})
        texts = [name for name in layout.types if stored.get(name) == pl.String and name not in self.settings.columns]
        layout = replace(layout, types=layout.types | dict.fromkeys(texts, "text"))
        known = (news.description(self.folder.news) or {}).get(self.table)
        return replace(layout, kinds=known["kinds"], on_change=known["on_change"]) if known else layout

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        if position is None and news.description(self.folder.news) is None:
            raise UnavailableError(f'it waits for "{self.run}" to start')
        return _Follower(self, identity, position, wake)


def _scan(file: BinaryIO) -> pl.LazyFrame:
    file.seek(0)
    return pl.scan_parquet(file)


class _Follower(Feed):
    def __init__(self, source: StreamSource, identity: str, position: Any, wake: Callable[[], None]) -> None:
        """Without a position it starts where the table ends, which the run is about to read as history."""
        self._source, self._news, self.wake = source, source.folder.news, wake
        self._bookmark = news.bookmark(self._news, identity)
        self._reader: news.Reader | None = None
        if position is None:
            write_durably(self._bookmark, b"%d" % (start := log_start(self._news)))
            position = start, max((part.position for part in parts_of(source.folder.store / source.table)), default=0)
        self._next, self._record = position
        self._marked, self._behind, self._known = self._next, True, dict[str, Any]()
        self._check_kinds()

    def poll(self) -> Delivery | None:
        if self._reader is None:
            self._reader = news.Reader(self._news, self._source.table, self._next, self._record)
            _watched.add(self)
            if log_start(self._news) > self._next:
                return Delivery(notice=f'"{self._source.run}" no longer has some rows. Learn them with `relearn`')
        if not self.has_more():
            self._behind = False
            return None
        self._check_kinds()
        before, rows = self._reader.next, self._reader.read(_BYTES_AT_ONCE)
        if behind := self._reader.next > before and self.has_more():
            self.wake()
        self._behind &= behind
        if rows is None or not (rows := self._source.chosen(rows)).height:
            self._next = self._reader.next
            return None
        return Delivery(table=as_table(self._source.settings.name, rows), receipt=self._reader.next)

    def _check_kinds(self) -> None:
        """Steps are built for the kinds of their columns, so the run has to start again before it takes more rows."""
        known = (news.description(self._news) or {}).get(self._source.table)
        if known and self._known:
            same = all(known["kinds"].get(name, kind) == kind for name, kind in self._known["kinds"].items())
            if not same or known["on_change"] != self._known["on_change"]:
                raise HeadwaterError(f'the kinds of "{self._source.settings.name}" have changed, so it starts again')
        self._known = known or self._known

    def has_more(self) -> bool:
        return self._reader is not None and self._reader.tail.has_more()

    def note(self, receipt: int) -> None:
        self._next = receipt

    def position(self) -> Any:
        """It is asked for a checkpoint, when all before it is safe in the input log."""
        if self._next != self._marked:
            write_durably(self._bookmark, b"%d" % self._next)
            self._marked = self._next
        return self._next, self._record

    def mark(self) -> None:
        self._behind = True

    def behind(self) -> list[str]:
        return [""] if self._behind else []

    def close(self) -> None:
        _watched.discard(self)


class _Watched(set[_Follower]):
    """One thread wakes all runs of a process that have something to read."""

    _thread: threading.Thread | None = None

    def add(self, follower: _Follower) -> None:
        super().add(follower)
        if self._thread is None:
            self._thread = threading.Thread(target=self._watch, daemon=True, name="streams")
            self._thread.start()

    def _watch(self) -> None:
        while True:
            time.sleep(_WATCH_SECONDS)
            for follower in filter(_Follower.has_more, list(self)):
                follower.wake()


_watched = _Watched()
