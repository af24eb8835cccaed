"""Replays the input log from the oldest checkpoint, and compares the results with what went out."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import polars as pl

from headwater.connectors.outlets import MessageSink
from headwater.connectors.protocol import ArchiveSink
from headwater.core.errors import HeadwaterError
from headwater.core.times import length_of, to_datetime
from headwater.formats.encoding import Message
from headwater.live.intake import Bell, open_feeds
from headwater.live.outbox import decode_entry
from headwater.live.outputs import Outputs, Targets
from headwater.live.processor import Processor
from headwater.live.records import Replies, read_records
from headwater.live.startup import saved_flow, saved_plan
from headwater.live.status import Requests
from headwater.live.targets import archive_sinks, retention_of
from headwater.store.folder import StateFolder
from headwater.store.log import read_log
from headwater.store.readings import identity
from headwater.store.table import parts_of, read_steadily, scan_parts

_DEVICE, _FROM_END = "\x1fdevice", "\x1ffrom the end"


@dataclass
class Comparison:
    what: str
    rows: int = 0
    different: int = 0
    example: str = ""


class Verdict(NamedTuple):
    since: datetime
    until: datetime
    comparisons: list[Comparison]

    @property
    def same(self) -> bool:
        return not any(comparison.different for comparison in self.comparisons)


def verify(folder: StateFolder) -> Verdict:
    Requests(folder).ask("write")
    saved = folder.checkpoints.oldest()
    if saved is None:
        raise HeadwaterError(f"{folder.path} has no checkpoint of a live run")
    about, newest = saved.about, list(folder.checkpoints.descriptions().values())[-1]
    flow, start = saved_flow(about), about["position"]
    plan = saved_plan(flow, about, folder)
    # What went out is looked at first. A run that is under way only adds to it, and the log is never behind it.
    tables = {
        name: _Table(name, sink, folder.sinks / name, start, newest["position"])
        for name, sink in archive_sinks(plan).items()
    }
    readings = {
        name: _Readings(name, folder.store / name, newest["position"], retention_of(flow, name))
        for name in flow.sources
    }
    sinks = {name: sink for name, sink in plan.sinks.items() if isinstance(sink, MessageSink)}
    outboxes = {name: _Outbox(name, sinks[name], folder.sinks / name, end) for name, end in about["outboxes"].items()}
    outputs = Outputs(
        plan,
        Targets(
            readings,
            [(flow.sinks[name].settings.input, table) for name, table in tables.items()],
            [(flow.sinks[name].settings.input, sinks[name], outbox.put) for name, outbox in outboxes.items()],
        ),
    )
    with ExitStack() as cleanup:
        bell, now = cleanup.enter_context(closing(Bell())), about["now"]
        feeds = open_feeds(flow, folder, {}, bell, cleanup, recall_only=True)
        plan.context.outside = Replies(folder.log, start, None)
        processor = Processor(plan, outputs, lambda source, receipt: feeds[source].recall(receipt), start)
        processor.engine.restore(saved.arrays)
        processor.load(*saved)
        ends = sorted({table.end for table in (*tables.values(), *readings.values())})
        for number, record, presents in read_records(folder.log, start):
            if newest["retired"] and number >= newest["position"]:
                break
            if outputs.is_full or (ends and number >= ends[0]):
                outputs.write(processor.position)
                ends = [end for end in ends if end > number]
            processor.replay(number, record, presents)
            now = record.now
        outputs.write(processor.position)
    checks: list[_Readings | _Table | _Outbox] = [*readings.values(), *tables.values(), *outboxes.values()]
    return Verdict(to_datetime(min(about["now"], now)), to_datetime(now), [check.compared() for check in checks])


class _Collector:
    """Stands in for an archive, and keeps the rows that the real one should have."""

    position = 0

    def __init__(self, end: int, retention: int | None) -> None:
        self.end, self._retention, self._frames = end, retention, list[pl.DataFrame]()

    def append(self, rows: pl.DataFrame, position: int, provisional: bool = False) -> None:
        if position <= self.end and not provisional:
            self._frames.append(rows)

    def expected(self) -> pl.DataFrame | None:
        return pl.concat(self._frames, how="diagonal_relaxed") if self._frames else None

    def retained(self, rows: pl.DataFrame, newest: datetime) -> pl.DataFrame:
        kept = None if self._retention is None else pl.col("time") >= newest - timedelta(microseconds=self._retention)
        return rows if kept is None else rows.filter(kept.fill_null(True))


class _Table(_Collector):
    def __init__(self, name: str, sink: ArchiveSink, notes: Path, start: int, saved: int) -> None:
        """It must have the results of all input before the position `saved`."""
        self._name, self._sink = name, sink
        self._written, end = sink.written(notes, start)
        super().__init__(max(end, saved), length_of(sink.retention) if sink.retention else None)

    def compared(self) -> Comparison:
        result, expected = Comparison(f'sink "{self._name}"'), self.expected()
        if expected is None:
            return result
        written = self._sink.as_written(expected.clear()) if self._written is None else self._written
        if self._retention is not None:
            newest = pl.concat([expected["time"], written["time"]]).max()
            expected, written = self.retained(expected, newest), self.retained(written, newest)  # type: ignore[arg-type]
        expected = self._sink.as_written(expected)
        # A device's older rows may come first. Missing ones show as nulls.
        by = pl.col("key") if "key" in expected and "key" in written else pl.lit("")
        ranks = {_DEVICE: by, _FROM_END: pl.int_range(pl.len()).reverse().over(by)}
        written = expected.select(**ranks).join(
            written.with_columns(**ranks), list(ranks), "left", nulls_equal=True, maintain_order="left"
        )
        written = pl.concat([expected.clear(), written], how="diagonal_relaxed")
        differs = pl.DataFrame([written[n].ne_missing(expected[n].cast(written[n].dtype)) for n in expected.columns])
        places = differs.select(pl.any_horizontal(pl.all())).to_series().arg_true()
        result.rows, result.different = expected.height, len(places)
        if len(places):
            found = written.select(pl.selectors.by_name(expected.columns))
            result.example = f"expected {expected[places[-1]].write_ndjson()}, found {found[places[-1]].write_ndjson()}"
            result.example = result.example.replace("\n", "")
        return result


class _Readings(_Collector):
    def __init__(self, name: str, folder: Path, start: int, retention: int | None) -> None:
        self._name, self._folder = name, folder
        super().__init__(max([start, *(part.position for part in parts_of(folder))]), retention)

    def compared(self) -> Comparison:
        result, expected = Comparison(f'stored rows of "{self._name}"'), self.expected()
        if expected is None:
            return result
        same = identity(expected.columns)
        expected = expected.select(same).unique()

        def count() -> tuple[pl.DataFrame, datetime]:
            stored = scan_parts(parts_of(self._folder))
            found = stored.join(expected.lazy(), same, "semi").group_by(same).len()
            return expected.join(found.collect(), same, "left"), stored.select(pl.max("time")).collect().item()

        counts = self.retained(*read_steadily([self._folder], count))
        wrong = counts.filter(pl.col("len").ne_missing(1))
        result.rows, result.different = counts.height, wrong.height
        if wrong.height:
            *reading, times = wrong.row(0)
            result.example = f"{' '.join(map(str, reading))} is stored {times or 0} times"
        return result


class _Outbox:
    def __init__(self, name: str, sink: MessageSink, folder: Path, start: int) -> None:
        self._result, self._sink = Comparison(f'sink "{name}"'), sink
        count = sum(1 for _ in read_log(folder, start))
        self._entries: Iterator[tuple[int, bytes]] = islice(read_log(folder, start), count)

    def put(self, messages: list[Message]) -> None:
        if messages and (entry := next(self._entries, None)):
            self._compare(messages, decode_entry(entry[1]))

    def compared(self) -> Comparison:
        for _, entry in self._entries:
            self._compare([], decode_entry(entry))
        return self._result

    def _compare(self, expected: list[Message], sent: list[Message]) -> None:
        self._result.rows += self._sink.rows_in(sent)
        for ours, theirs in zip_longest(expected, sent, fillvalue=("", b"nothing")) if expected != sent else ():
            if ours != theirs:
                self._result.different += 1
                self._result.example = (
                    self._result.example or f"expected {ours[1].decode()[:1000]}, found {theirs[1].decode()[:1000]}"
                )
