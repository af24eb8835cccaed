"""One partition's devices, on whichever worker has them."""

import hashlib
import json
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import polars as pl

from headwater.cluster.live import recovery
from headwater.cluster.live.journal import Journal, Shipment
from headwater.cluster.live.slices import Slices, needless, read_file, read_round
from headwater.cluster.live.task import Report, Task, broker_of
from headwater.connectors.kafka.reader import Reader
from headwater.connectors.outlets import MessageSink
from headwater.core.batch import Batch
from headwater.core.times import ALWAYS, SECOND, length_of
from headwater.engine.links.exit import Exit
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.formats.encoding import Message
from headwater.live.figures import add_sources
from headwater.live.intake import TICK_SECONDS, Bell, Intake, note_receipt, positions
from headwater.live.outputs import Outputs, Targets
from headwater.live.processor import Processor
from headwater.live.records import Arrival, Start, Tick
from headwater.live.startup import recall_from, saved_flow, saved_plan
from headwater.live.status import Status
from headwater.store.checkpoint import Checkpoint, write_checkpoint
from headwater.store.folder import StateFolder

SAVE_SECONDS = 3600
LONGEST_REPLAY = 10  # seconds of work that a restart may have to repeat, unless saving takes nearly as long
_RESULT_SECONDS, _IDLE_SECONDS = 0.05, 10  # between commits
_MOST_CELLS = 500_000  # of a parcel
_CENSUS_SECONDS = 1


class _StopError(Exception):
    """It was asked to stop before it was under way."""


class _Outputs(Outputs):
    """It stores nothing. Kafka has the readings, and the centre lists what was rejected."""

    def add_readings(self, source: str, rows: Batch | pl.DataFrame) -> None:
        self.counts["read", source] += rows.size if isinstance(rows, Batch) else rows.height

    def reject(self, rows: pl.DataFrame) -> None:
        self.on_reject(rows)


class Shard:
    def __init__(self, task: Task, number: int, turn: threading.Lock) -> None:
        """A worker's shards take `turn`s at the work."""
        self._task, self._number, self._turn = task, number, turn
        self._folder, self._division = task.storage / str(number), task.division
        self.stop, self.bell = threading.Event(), Bell()
        self.front: int | None = None
        """The latest row of any shard, if they share a clock."""
        self._report, self._reporting = Report(), threading.Lock()
        self._stalled = list(task.flow.sources)
        self._committed = self._saved = self._shown = self._counted = time.monotonic()
        self._heard = dict.fromkeys(task.flow.sources, self._shown)
        self._work = self._last_saving_took = 0.0
        self._keys_version = self._round_offset = 0

    def report(self) -> Report:
        """Any thread may ask."""
        with self._reporting:
            report, self._report = self._report, replace(self._report, counts=Counter(), hashes=None)
        return report

    def run(self) -> None:
        with ExitStack() as cleanup, suppress(_StopError):
            self._open(cleanup)
            while not self.stop.is_set():
                self._take_turn()
            self._finish_round()
            self._save_all()

    def _open(self, cleanup: ExitStack) -> None:
        task, flow = self._task, self._division.shard_flow(self._task.flow)
        # 1. Fence off whoever had it, and find its checkpoint.
        journal = Journal(broker_of(task.flow, task.sinks), task.identity, self._number)
        self._journal, pages = cleanup.enter_context(closing(journal)), journal.pages()
        name = recovery.last_checkpoint(pages, self._folder)
        saved = read_round(self._folder / name) if name else None
        about: dict[str, Any] = saved.about if saved else {"feeds": {}, "now": ALWAYS}
        records = recovery.records_since(pages, saved.position) if saved else []
        feeds = {name: cleanup.enter_context(closing(self._feed(name, about["feeds"]))) for name in flow.sources}
        # 2. Replay with the flow that wrote the log. If that has been edited since, hand over to the new one.
        self._processor = self._new_processor(self._plan(), feeds, saved.position if saved else 0)
        described = self._description(flow)
        self._about: dict[str, Any] = {
            "plan": f"plan-{hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]}.npz"
        }
        self._about |= {"relearns": task.notes.relearns, "erasures": task.notes.erasures}
        self._slices = cleanup.enter_context(closing(self._slices_of(self._processor)))
        relearn = about.get("relearns") != task.notes.relearns
        if saved and about["plan"] == self._about["plan"] and not relearn:
            recovery.replay(self._processor, self._slices, saved, records, self._pause)
        elif saved:
            old = self._old_processor(about, saved.position, cleanup)
            recovery.replay(old, cleanup.enter_context(closing(self._slices_of(old))), saved, records, self._pause)
            for _, record in records:
                note_receipt(flow, feeds, record)
            now = records[-1][1].now if records else about["now"]
            recovery.take_over(self._processor, old, feeds, relearn, now, self._pause)
        for key in task.notes.erased if about.get("erasures") != task.notes.erasures else ():
            self._processor.forget(key)
        # 3. Go on. A log is only ever replayed with one flow, so a new one begins with a checkpoint.
        self._intake = Intake(flow, dict(feeds), journal, self.bell, about["now"], (record for _, record in records))
        self._processor.replay(self._intake.first, Start(self._intake.clock.now), [])
        self._connect()
        if any(about.get(name) != value for name, value in self._about.items()):
            write_checkpoint(self._folder / self._about["plan"], Checkpoint(described, {}))
            self._begin_round(everything=True)
            self._finish_round()

    def _feed(self, name: str, known: Mapping[str, Any]) -> Reader:
        source, (_, position) = self._task.flow.sources[name], known.get(name, (None, None))
        made = source.code(source.settings, self._task.flow.context())
        feed: Reader = made.feed(f"hw-{self._task.identity}-{name}", position, self.bell.ring)
        feed.only = None if name in self._division.shared else self._number
        return feed

    def _description(self, flow: Flow) -> dict[str, Any]:
        notes = self._task.notes
        return {"flow": flow.document, "folder": str(flow.folder), "layouts": notes.layouts, "loaded": notes.loaded}

    def _plan(self) -> Plan:
        task, division = self._task, self._division
        sinks = [
            name for name in task.sinks if division.is_of_shard(task.flow.sinks[name].settings.input, self._number)
        ]
        context = task.flow.context(task.state)
        context.loaded |= task.notes.loaded
        return Plan(division.shard_flow(task.flow, sinks), task.layouts, context)

    def _old_processor(self, about: Mapping[str, Any], position: int, cleanup: ExitStack) -> Processor:
        described = read_file(self._folder / about["plan"]).about
        flow = saved_flow(described, self._task.flow.fence)
        feeds = {
            name: cleanup.enter_context(
                closing(own.code(own.settings, flow.context()).feed("hw-", None, self.bell.ring))
            )
            for name, own in flow.sources.items()
        }
        return self._new_processor(saved_plan(flow, described, StateFolder(self._task.state)), feeds, position)

    def _new_processor(self, plan: Plan, feeds: Mapping[str, Reader], position: int) -> Processor:
        sending = [
            (sink.settings.input, sink, partial(self._send, name, sink.settings.topic))
            for name, sink in plan.sinks.items()
            if isinstance(sink, MessageSink)
        ]
        outputs = _Outputs(plan, Targets({}, [], sending))
        outputs.muted = True
        return Processor(plan, outputs, recall_from(feeds, lambda _: self._pause()), position)

    def _slices_of(self, processor: Processor) -> Slices:
        return Slices(self._folder, processor, self._division.shared, self.bell.ring)

    def _connect(self) -> None:
        """From here on, results go out."""
        engine, outputs = self._processor.engine, self._processor.outputs
        self._exit = Exit(engine.plan, engine.graph, self._division.link(self._number), [""])
        if self._exit.link.timed:
            self._exit.lanes[0].meet(engine.keys.in_use().tolist())
        engine.exits.append(self._exit)
        outputs.muted, outputs.on_reject = False, self._reject
        outputs.counts.clear()

    def _send(self, sink: str, topic: str, messages: list[Message]) -> None:
        self._journal.send(topic, messages)
        self._processor.outputs.counts["sent", sink] += len(messages)

    def _reject(self, rows: pl.DataFrame) -> None:
        if (rows := rows.filter(~pl.col("source").is_in(self._division.shared)) if self._number else rows).height:
            self._exit.reject(rows.with_columns(pl.col("time").dt.epoch("us")).rows())

    def _take_turn(self) -> None:
        intake, processor, slices = self._intake, self._processor, self._slices
        intake.front = (self.front or ALWAYS) if processor.driver.shared else None
        for number, record in intake.gather(_RESULT_SECONDS if self._journal.has_results else TICK_SECONDS):
            with self._turn:
                began = time.monotonic()
                processor.replay(number, record, [])
                self._work += time.monotonic() - began
            if isinstance(record, Tick):
                self._stalled = [] if processor.driver.shared else record.stalled
                intake.hold(processor.merge.too_far_ahead())
            elif isinstance(record, Arrival) and record.delivery.content:
                self._heard[record.source] = time.monotonic()
        now = time.monotonic()
        if self._is_due(now - self._committed):
            self._commit()
        if slices.round and not slices.is_writing:
            self._go_on_saving()
        elif not slices.round and (
            now - self._saved > SAVE_SECONDS or self._work > max(LONGEST_REPLAY, 2 * self._last_saving_took)
        ):
            self._begin_round()
        if now - self._shown >= TICK_SECONDS / 2:
            self._show(now)

    def _is_due(self, waited: float) -> bool:
        linger = length_of(self._task.flow.settings.send_every) / SECOND
        if self._journal.has_results or self._exit.cells > _MOST_CELLS:
            return waited >= _RESULT_SECONDS
        has_news = self._exit.loaded or self._exit.link.timed or self._processor.outputs.counts.total()
        return waited >= (max(linger, _RESULT_SECONDS) if has_news else _IDLE_SECONDS)

    def _commit(self, checkpoint: str | None = None) -> None:
        (lane,), processor = self._exit.lanes, self._processor
        self._exit.seal(lane, always=bool(self._exit.link.timed))
        for parcel in lane.parcels:
            self._journal.ship(Shipment(parcel, bool(self._stalled)))
        lane.parcels, self._exit.loaded, self._exit.cells = [], {}, 0
        self._journal.commit(checkpoint)
        self._committed, counts, processor.outputs.counts = time.monotonic(), processor.outputs.counts, Counter()
        with self._reporting:
            self._report.counts.update(
                {
                    own: n
                    for own, n in counts.items()
                    if own[0] == "sent" or self._division.is_of_shard(own[1], self._number)
                }
            )

    def _begin_round(self, everything: bool = False) -> None:
        if not everything:
            self._commit()
            self._processor.engine.prune_texts()
        self._round_offset, self._round_began = self._journal.offset, time.monotonic()
        about = {"feeds": positions(self._processor.plan.flow, self._intake.feeds), "now": self._intake.clock.now}
        with self._turn:
            self._slices.begin(self._about | about, everything)
        self._work = 0

    def _go_on_saving(self) -> None:
        with self._turn:
            name = self._slices.go_on()
        if name:
            files = list(needless(self._folder, name))
            self._commit(name)
            threading.Thread(target=self._clear_away, args=[files, self._round_offset]).start()
            self._saved = time.monotonic()
            self._last_saving_took = self._saved - self._round_began

    def _clear_away(self, files: list[Any], offset: int) -> None:
        self._journal.prune(offset)
        with suppress(OSError):
            for file in files:
                file.unlink(missing_ok=True)

    def _finish_round(self) -> None:
        while self._slices.round:
            self.bell.wait(0.05, []) if self._slices.is_writing else self._go_on_saving()

    def _save_all(self) -> None:
        """So that the next worker has nothing to replay."""
        self._begin_round()
        self._finish_round()
        self._show(time.monotonic())

    def _pause(self) -> None:
        if self.stop.is_set():
            raise _StopError

    def _show(self, now: float) -> None:
        engine, slices, feeds = self._processor.engine, self._slices, cast(dict[str, Reader], self._intake.feeds)
        status = Status(unsaved=now - self._saved, devices=len(engine.keys.slots) - 1)
        add_sources(status, self._intake, {name: now - heard for name, heard in self._heard.items()}, self._stalled)
        status.lag = sum(feed.lag() for feed in feeds.values())
        status.saved_bytes, status.longest_pause = slices.bytes, slices.longest_pause
        hashes = None
        if engine.keys.version != self._keys_version and now - self._counted > _CENSUS_SECONDS:
            own = [engine.seen_by(name) for name in feeds.keys() - self._division.shared]
            names = {key for slots in own for key in engine.keys.names[slots].tolist()}
            hashes, self._keys_version, self._counted = (
                pl.Series(list(names), dtype=pl.String).hash().to_numpy(),
                engine.keys.version,
                now,
            )
            engine.weigh()
        with self._reporting:
            report, self._shown = self._report, now
            report.status, report.hashes = status, report.hashes if hashes is None else hashes
            report.front = self._processor.merge.front if self._processor.driver.shared else None
