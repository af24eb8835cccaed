"""Runs one partition's devices, on whichever worker has them."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

import polars as pl

from headwater.cluster.live.journal import Shipment
from headwater.cluster.live.opening import Opening
from headwater.cluster.live.task import Report, Task
from headwater.connectors.kafka.reader import Reader
from headwater.connectors.outlets import by_size
from headwater.core.times import ALWAYS, SECOND, length_of
from headwater.engine.links.exit import Exit
from headwater.formats.encoding import Message
from headwater.formats.rejected import rejected_frame
from headwater.live.figures import Remarks, add_sources
from headwater.live.intake import TICK_SECONDS, Bell, positions
from headwater.live.records import Arrival, Tick
from headwater.live.run import StopError
from headwater.live.saving import LONGEST_REPLAY, SAVE_SECONDS
from headwater.live.status import Status

_RESULT_SECONDS, _IDLE_SECONDS = 0.05, 10  # between commits
_MOST_CELLS = 500_000  # of a parcel
_CENSUS_SECONDS = 1


@dataclass
class Turns:
    """What a worker's shards have to share."""

    work: threading.Lock = field(default_factory=threading.Lock)
    rounds: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(2))
    """For saving or loading checkpoints. One works while another waits for the storage; more would only take memory."""


class Shard:
    def __init__(self, task: Task, number: int, turns: Turns) -> None:
        self._task, self._number, self._turns, self._division = task, number, turns, task.division
        self.stop, self.bell = threading.Event(), Bell()
        self.front: int | None = None
        """The latest row of any shard, if they share a clock."""
        self._report, self._reporting = Report(), threading.Lock()
        self._stalled, self._remarks = list(task.flow.sources), Remarks()
        self._committed = self._saved = self._shown = self._counted = time.monotonic()
        self._heard = dict.fromkeys(task.flow.sources, self._shown)
        self._work = self._last_saving_took = 0.0
        self._keys_version = self._round_offset = self._memory = 0
        self._saving = ExitStack()

    def report(self) -> Report:
        """Any thread may ask."""
        with self._reporting:
            report, self._report = self._report, replace(self._report, counts=Counter(), hashes=None)
        report.silent = time.monotonic() - self._shown
        if report.status.stage == "running" and (problem := self._journal.problem):
            report.status = replace(report.status, problems=[problem])
        return report

    def run(self) -> None:
        with ExitStack() as cleanup, suppress(StopError):
            self._open(cleanup)
            while not self.stop.is_set():
                self._take_turn()
            self._finish_round()
            self._save()

    def _open(self, cleanup: ExitStack) -> None:
        cleanup.enter_context(self._saving)
        opened = Opening(self._task, self._number, self.bell, self._send, self._pause, self._loading, cleanup).open()
        self._journal, self._intake, self._processor, self._slices, self._about, is_new = opened
        engine, outputs = self._processor.engine, self._processor.outputs
        self._exit = Exit(engine.plan, engine.graph, self._division.link(self._number), [""])
        if self._exit.link.timed:
            self._exit.lanes[0].meet(engine.keys.in_use().tolist())
        self._exit.is_one_of_many = True
        engine.exits.append(self._exit)
        outputs.muted, outputs.on_reject = False, self._reject
        outputs.counts.clear()
        if is_new:
            self._save(everything=True)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        while not self._turns.rounds.acquire(timeout=1):
            self._pause()
        try:
            yield
        finally:
            self._turns.rounds.release()

    def _send(self, sink: str, messages: list[Message]) -> None:
        fitting, oversized = by_size(messages, self._journal.largest)
        self._journal.send(self._task.flow.sinks[sink].settings.topic, fitting)
        self._processor.outputs.counts.update({("sent", sink): len(fitting), ("refused", sink): len(oversized)})
        for key, payload in oversized:
            self._reject(rejected_frame(1, source=sink, key=key, reason="too large", detail=payload.decode()))

    def _reject(self, rows: pl.DataFrame) -> None:
        if (rows := rows.filter(~pl.col("source").is_in(self._division.shared)) if self._number else rows).height:
            self._exit.reject(rows.with_columns(pl.col("time").dt.epoch("us")).rows())

    def _take_turn(self) -> None:
        intake, processor, slices = self._intake, self._processor, self._slices
        intake.front = (self.front or ALWAYS) if processor.driver.shared else None
        for number, record in intake.gather(_RESULT_SECONDS if self._journal.has_results else TICK_SECONDS):
            with self._turns.work:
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
        (lane,), outputs = self._exit.lanes, self._processor.outputs
        self._exit.seal(lane, always=bool(self._exit.link.timed))
        for parcel in lane.parcels:
            self._journal.ship(Shipment(parcel, bool(self._stalled)))
        lane.parcels, self._exit.loaded, self._exit.cells = [], {}, 0
        self._journal.commit(checkpoint)
        self._committed, counts, outputs.counts = time.monotonic(), outputs.counts, Counter()
        ours = {
            (what, name): count
            for (what, name), count in counts.items()
            if what in ("sent", "refused") or self._division.is_of_shard(name, self._number)
        }
        with self._reporting:
            self._report.counts.update(ours)

    def _begin_round(self, everything: bool = False, patience: float = 0) -> None:
        """If it gets its turn."""
        if not self._turns.rounds.acquire(timeout=patience):
            return
        self._saving.callback(self._turns.rounds.release)
        if not everything:
            self._commit()
        self._round_offset, self._round_began = self._journal.offset, time.monotonic()
        about = {"feeds": positions(self._processor.plan.flow, self._intake.feeds), "now": self._intake.clock.now}
        with self._turns.work:
            self._slices.begin(self._about | about, everything)
        self._work = 0

    def _go_on_saving(self) -> None:
        with self._turns.work:
            name = self._slices.go_on()
        if name:
            files = self._slices.needless()
            self._commit(name)
            self._saving.close()
            threading.Thread(target=self._clear_away, args=[files, self._round_offset]).start()
            self._saved = time.monotonic()
            self._last_saving_took = self._saved - self._round_began

    def _clear_away(self, files: list[Path], offset: int) -> None:
        self._journal.prune(offset)
        with suppress(OSError):
            for file in files:
                file.unlink(missing_ok=True)

    def _finish_round(self) -> None:
        while self._slices.round:
            if self._slices.is_writing:
                self.bell.wait(0.05, [])
            else:
                self._go_on_saving()
                self._shown = time.monotonic()

    def _save(self, everything: bool = False) -> None:
        """And do nothing else meanwhile."""
        while not self._slices.round:
            self._begin_round(everything, patience=1)
            self._shown = time.monotonic()
        self._finish_round()
        self._show(time.monotonic())

    def _pause(self) -> None:
        self._shown = time.monotonic()
        if self.stop.is_set():
            raise StopError

    def _show(self, now: float) -> None:
        engine, slices, feeds = self._processor.engine, self._slices, cast(dict[str, Reader], self._intake.feeds)
        hashes = None
        if now - self._counted > _CENSUS_SECONDS:
            self._memory, self._counted = engine.weigh(), now
            if engine.keys.version != self._keys_version:
                own = [engine.seen_by(name) for name in feeds.keys() - self._division.shared]
                names = {key for slots in own for key in engine.keys.names[slots].tolist()}
                hashes, self._keys_version = (
                    pl.Series(list(names), dtype=pl.String).hash().to_numpy(),
                    engine.keys.version,
                )
        if not self._number:  # the others would say much the same
            self._remarks.make(engine, now)
        status = Status(unsaved=now - self._saved, devices=len(engine.keys.slots) - 1, memory=self._memory)
        add_sources(status, self._intake, {name: now - heard for name, heard in self._heard.items()}, self._stalled)
        status.lag = sum(feed.lag() for feed in feeds.values())
        status.saved_bytes, status.longest_pause = slices.bytes, slices.longest_pause
        with self._reporting:
            report, self._shown = self._report, now
            report.status, report.hashes = status, report.hashes if hashes is None else hashes
            report.front = self._processor.merge.front if self._processor.driver.shared else None
