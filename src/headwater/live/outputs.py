"""Where a live run's rows go: onto shelves, from which they are written to disk together, and into outboxes."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl

from headwater.connectors.outlets import MessageSink
from headwater.connectors.protocol import Archive
from headwater.core.batch import Batch, joined
from headwater.core.schema import Schema
from headwater.core.times import ALWAYS
from headwater.engine.graph import Parts
from headwater.flow.plan import Plan
from headwater.formats.encoding import Message
from headwater.formats.frames import UTC_TIME, to_frame
from headwater.formats.rejected import rejected_by_step
from headwater.live.links.past import as_kept, with_known
from headwater.store.news import News

NOTICES = "notices"

_MOST_CELLS = 500_000
_JOINED_AT = 32
_CELLS_PER_PIECE = 150  # what a batch or a frame costs beside its values

logger = logging.getLogger("headwater")


class Targets(NamedTuple):
    readings: Mapping[str, Archive]
    """By source."""
    archives: list[tuple[str, Archive]]
    """Each with its stream, which may also be "rejected" or `NOTICES`."""
    outboxes: Sequence[tuple[str, MessageSink, Callable[[list[Message]], None]]]
    news: News | None = None
    linked: Mapping[str, Archive] = {}
    """By stream that comes over a link."""


class _Shelf:
    def __init__(self, archive: Archive, schema: Schema | None, is_news: bool = True) -> None:
        self.archive, self.schema = archive, schema
        self.table: str | None = getattr(archive, "name", None) if is_news else None
        self.pieces: list[tuple[Any, Any]] = []
        """Batches, each with its slots' keys; and frames, with None."""
        self._loose = 0

    def put(self, rows: Batch | pl.DataFrame, names: Any) -> None:
        """A batch of one row takes ten times its values' memory, so runs of them are joined."""
        is_small = names is not None and isinstance(rows, Batch) and rows.size < _JOINED_AT
        self._loose = self._loose + 1 if is_small and self.pieces and self.pieces[-1][1] is names else 0
        self.pieces.append((rows, names))
        if self._loose == _JOINED_AT:
            self.pieces[-_JOINED_AT:], self._loose = [(joined([own for own, _ in self.pieces[-_JOINED_AT:]]), names)], 0


class Outputs:
    def __init__(self, plan: Plan, targets: Targets) -> None:
        self.plan, self._context = plan, plan.context
        self.number: int | None = None
        """Of the record at work. None while history is read, whose results most sinks of messages leave out."""
        self.muted = False
        self.counts: Counter[tuple[str, ...]] = Counter()
        self.cells = self.cells_ever = 0
        """On the shelves; and all that were ever put there."""
        self._readings = {name: _Shelf(archive, plan.schemas[name]) for name, archive in targets.readings.items()}
        self._shelves = [(stream, _Shelf(archive, plan.schemas.get(stream))) for stream, archive in targets.archives]
        self._linked = {s: _Shelf(own, as_kept(plan.schemas[s]), is_news=False) for s, own in targets.linked.items()}
        self.on_reject: Callable[[pl.DataFrame], None] = lambda rows: None
        self._outboxes, self.news = targets.outboxes, targets.news
        self.newest: dict[str, int] = {}
        """By source or step, the latest stamp that it has given, or issue that it has made."""
        self._rejecting = {f"{step}.rejected": (step, schema) for step, schema in plan.rejecting.items()}

    @property
    def is_full(self) -> bool:
        return self.cells >= _MOST_CELLS

    def add(self, streams: dict[str, Parts]) -> None:
        """The results of one pass of the engine."""
        names, texts = self._context.keys.names, self._context.texts
        if self.muted or not streams:
            return
        for stream, sink, put in self._outboxes:
            for rows in streams.get(stream, ()):
                serial = self.number if sink.repeats else None
                for messages in sink.of_batch(rows, self.plan.schemas[stream], names, serial, past=self.number is None):
                    put(messages)
        for stream, shelf in self._shelves:
            for rows in streams.get(stream, ()):
                self._shelve(shelf, rows, names)
        for stream, parts in streams.items():
            if stream in self._rejecting:
                step, schema = self._rejecting[stream]
                self.reject(rejected_by_step(step, joined(parts), schema, texts, names))
            elif stream in self.plan.flow.steps:
                self.counts["made", stream] += parts[0].size
            elif stream in self.plan.linked:
                self.counts["read", stream] += parts[0].size
                if stream in self._linked:
                    self._shelve(self._linked[stream], with_known(parts[0]), names)
            if self.news and stream in self.plan.schemas and parts[0].size:
                self.newest[stream] = max(int(parts[0].issued.max()), self.newest.get(stream, ALWAYS))

    def add_readings(self, source: str, rows: Batch | pl.DataFrame) -> None:
        self.counts["read", source] += rows.size if isinstance(rows, Batch) else rows.height
        self._shelve(self._readings[source], rows, self._context.keys.names if isinstance(rows, Batch) else None)

    def reject(self, rows: pl.DataFrame) -> None:
        if not rows.height:
            return
        for (source, reason), count in Counter(zip(rows["source"], rows["reason"], strict=True)).items():
            before = self.counts["rejected", source, reason]
            self.counts["rejected", source, reason] += count
            if not before and self.number is not None:
                example = rows.filter(source=source, reason=reason).row(0, named=True)
                place = " ".join(filter(None, [example["file"], example["key"], example["detail"]]))
                logger.warning(
                    f'"{source}" has rejected a row: {reason} ({place}). The table "rejected" lists them all'
                )
        for stream, sink, put in self._outboxes if self.number is not None else ():
            if stream == "rejected":
                put(sink.of_frame(rows, self.number))
        self._shelve_frame("rejected", rows)
        self.on_reject(rows)

    def notice(self, now: int, source: str, text: str, lost: int = 0) -> None:
        self.counts["lost", source] += lost
        row = {"time": pl.Series([now]).cast(UTC_TIME), "source": source, "text": text, "lost": pl.Series([lost])}
        self._shelve_frame(NOTICES, pl.DataFrame(row))

    def warn(self, now: int, source: str, text: str) -> None:
        logger.warning(f'source "{source}": {text}')
        self.notice(now, source, text)

    def write(self, position: int, provisional: bool = False) -> None:
        """The input before the position must be safe on disk."""
        for shelf in (*self._readings.values(), *self._linked.values(), *(shelf for _, shelf in self._shelves)):
            if shelf.pieces:
                frames, shelf.pieces = list(self._frames(shelf.pieces, shelf.schema)), []
                shelf.archive.append(pl.concat(frames, how="diagonal_relaxed"), position, provisional)
        self.cells = 0

    @contextmanager
    def provisionally(self, position: int) -> Iterator[None]:
        """What is added meanwhile was flushed at the end of the data."""
        self.write(position)
        self.number = position
        yield
        self.write(position, provisional=True)

    def _shelve_frame(self, name: str, rows: pl.DataFrame) -> None:
        for stream, shelf in self._shelves:
            if stream == name:
                self._shelve(shelf, rows, None)

    def _shelve(self, shelf: _Shelf, rows: Batch | pl.DataFrame, names: Any) -> None:
        """After a restart, an archive may already have the results of the first records."""
        height, width = (rows.size, len(rows.values) + 4) if isinstance(rows, Batch) else rows.shape
        if height and self.news and self.number is not None and shelf.table:
            self.news.add(self.number, shelf.table, *self._frames([(rows, names)], shelf.schema))
        if height and (self.number is None or self.number >= shelf.archive.position):
            shelf.put(rows, names)
            cells = height * width + _CELLS_PER_PIECE * (1 if names is not None else width)
            self.cells, self.cells_ever = self.cells + cells, self.cells_ever + cells

    def _frames(self, held: list[tuple[Any, Any]], schema: Schema | None) -> Iterator[pl.DataFrame]:
        for _, run in groupby(held, lambda piece: id(piece[1])):
            pieces, names = zip(*run, strict=True)
            if names[0] is None or schema is None:
                yield from pieces
            else:
                frame = to_frame(joined(pieces), schema, self._context.texts, names[0])
                yield frame.drop(set(frame.columns) - schema.blank_row.keys())
