"""A live run, from taking the folder's lock to the last checkpoint."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from headwater.connectors.live import Feed
from headwater.core.errors import HeadwaterError
from headwater.core.times import ALWAYS, SECOND, length_of
from headwater.flow.flow import Flow
from headwater.live.figures import Remarks, add_results, add_sources
from headwater.live.history import Past
from headwater.live.intake import TICK_SECONDS, Bell, Intake, open_feeds, positions
from headwater.live.links.described import Described
from headwater.live.links.sending import Announce, clear_lanes
from headwater.live.memory import give_back
from headwater.live.records import Arrival, Record, Tick, read_records
from headwater.live.saving import LONGEST_REPLAY, SAVE_SECONDS, Saver
from headwater.live.startup import Startup, is_informed, links_of
from headwater.live.status import STUCK_SECONDS, Requests, Status
from headwater.live.targets import check_sinks, stored_schemas
from headwater.store.folder import StateFolder
from headwater.store.log import Log
from headwater.store.news import News
from headwater.store.table import parts_of

T = TypeVar("T")

_MOST_NEW_TEXTS = 50_000
_EXACT_SINK_SECONDS = 0.02  # between two syncs for a sink that waits for them
_DRAIN_SECONDS = 5
_WEIGH_SECONDS = 2

logger = logging.getLogger("headwater")


@dataclass
class LiveOptions:
    state: Path
    inputs: Mapping[str, Any] = field(default_factory=dict)
    relearn: bool = False
    stop: threading.Event = field(default_factory=threading.Event)
    show: Callable[[Status], None] = lambda status: None
    publishes: bool = False
    """Whether other processes can follow its tables' new rows."""
    on_rest: Callable[[bool], None] = lambda resting: None
    """Told when the run begins to wait, and when it goes on."""
    announce: Announce = lambda lanes: None


class StopError(Exception):
    """The run was asked to stop before it was under way."""


class LiveRun:
    def __init__(self, flow: Flow, options: LiveOptions) -> None:
        self.flow, self.options, self.folder = flow.storing_by_default(), options, StateFolder(options.state)
        self.bell, self._requests = Bell(options.on_rest), Requests(self.folder)
        self._errands = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]()
        self._running, self._memory, self._weighed = False, 0, 0.0
        self._intake: Intake | None = None
        self._saver: Saver | None = None
        self._began = self._shown = self._saved = self._written = self._synced = time.monotonic()
        self._heard = dict.fromkeys(flow.live_sources, self._began)
        self._status, self._stalled = Status("starting"), list(flow.live_sources)
        self._remarks = Remarks()
        self._work, self._busy, self._save_took, self._texts = 0.0, 0.0, 0.0, 0

    def status(self) -> Status:
        """Any thread may ask."""
        stuck = time.monotonic() - self._shown
        return replace(self._status, problems=[f"stuck for {stuck:.0f} s"]) if stuck > STUCK_SECONDS else self._status

    @property
    def feeds(self) -> Mapping[str, Feed]:
        return self._intake.feeds if self._intake else {}

    @property
    def is_outdated(self) -> bool:
        """Whether other parts of its flow now send other columns. It then stops, for a new run to take over."""
        return bool((links := links_of(self.feeds)) and links.outdated)

    def between_turns(self, errand: Callable[[], T]) -> Future[T]:
        """Any thread may ask. Meanwhile the state folder is as a kill would leave it."""
        self._errands.put((errand, done := Future[T]()))
        self.bell.ring()
        return done

    def write(self) -> None:
        """As an errand: bring the store up to date."""
        if self._running and self._intake and self._saver:
            self._write(self._intake, self._saver)

    def run(self) -> None:
        check_sinks(self.flow)
        with self.folder.locked(), closing(self.bell), ExitStack() as cleanup, suppress(StopError):
            intake, saver = self._start(cleanup)
            if news := saver.processor.outputs.news:
                news.describe(stored_schemas(saver.processor.plan))
            self._catch_up(intake, saver)
            self._devices_at_start = len(saver.processor.engine.keys.slots)
            for outbox in saver.outboxes.values():
                outbox.start()
            self._running = True
            self._report("running")
            for credit in self.flow.credits():
                logger.info(credit)
            logger.info(f"running. The state is in {self.folder.path}")
            while not (self._is_to_stop() or self.is_outdated or (intake.ended and self._all_sent(saver))):
                self._turn(intake, saver)
            self._save(intake, saver)
            self._running = False
            self._do_errands()
            for remark in saver.processor.engine.conclude():
                logger.info(remark)
            for outbox in saver.outboxes.values():
                outbox.close(_DRAIN_SECONDS)
            self._report("stopped")

    def _start(self, cleanup: ExitStack) -> tuple[Intake, Saver]:
        flow, folder, relearn = self.flow, self.folder, self.options.relearn
        if folder.cluster.exists() and not flow.part:
            raise HeadwaterError(f"{folder.path} is of a run on a cluster. Name the cluster, or use another folder")
        # 1. Find the checkpoint, and make sure that the log's numbers go on from all that is stored.
        saved = folder.checkpoints.newest()
        for path in folder.checkpoints.damaged:
            logger.warning(f"{path} is damaged. The checkpoint before it and the input log make up for it")
        log = cleanup.enter_context(closing(Log(folder.log)))
        if log.cut:
            logger.warning(f"the last {log.cut:,} bytes of the input log were not whole, and have been cut off")
        stored = [parts_of(table)[-1].position for table in folder.tables().values()]
        log.rewind(max([log.end, *stored, saved.about["position"] if saved else 0]))
        # 2. If the flow has been edited, let the old one finish its work.
        past = Past(flow, self.options.inputs, saved.about["pasts"] if saved else {}, relearn)
        news = cleanup.enter_context(closing(News(folder.news))) if self.options.publishes else None
        startup = Startup(folder, log, self._pause, cleanup, news, self.options.announce)
        if not saved:
            clear_lanes(folder)
        about: dict[str, Any] = (
            saved.about if saved else {"position": max(stored, default=0), "now": ALWAYS, "feeds": {}}
        )
        same = about.get("flow") == flow.document and about["pasts"] == past.versions and is_informed(flow, about)
        same = same and not (flow.part and Described(flow.part, folder).differ_from(about["linked"]))
        if saved and not (same := same and not relearn and not about["retired"]):
            saved = startup.retire(saved, self.bell, flow.fence)
            about = saved.about
        # 3. Open the sources before any long work, so that their brokers need not keep much.
        fetched_again = {
            name for name, own in flow.live_sources.items() if own.code.past_depends_on and name in past.changed
        }
        known = {name: position for name, position in about["feeds"].items() if name not in fetched_again}
        feeds = open_feeds(flow, folder, known, self.bell, cleanup)
        since = (record for _, record, _ in read_records(log.folder, about["position"]))
        intake = self._intake = Intake(flow, feeds, log, self.bell, about["now"], since)
        # 4. Restore the state, or learn.
        if saved and same:
            self._saver = startup.resume(flow, saved, feeds)
        else:
            if news and not (saved or past.pieces):  # readers need wait for no history
                news.describe({})
            self._saver = startup.begin(intake, past, saved, about["position"], relearn)
        if links := links_of(feeds):
            links.built_for(self._saver.processor.plan.linked)
        return intake, self._saver

    def _catch_up(self, intake: Intake, saver: Saver) -> None:
        """Work through the log, which grows meanwhile."""
        processor, began, paused = saver.processor, time.monotonic(), time.monotonic()
        while processor.position < intake.log.end:
            end = intake.log.end
            intake.sync()
            for number, record, presents in read_records(intake.log.folder, processor.position):
                if number == intake.first:
                    processor.outputs.counts.clear()
                if number >= end:
                    break
                processor.replay(number, record, presents)
                processor.write_if_full()
                if time.monotonic() - paused > TICK_SECONDS:
                    self._pause("working through the input log")
                    paused = time.monotonic()
            processor.position = end
        self._work = time.monotonic() - began

    def _turn(self, intake: Intake, saver: Saver) -> None:
        processor, outboxes = saver.processor, saver.outboxes.values()
        awaited = any(outbox.awaits_sync for outbox in outboxes) or bool(
            (news := processor.outputs.news) and news.waiting
        )
        if intake.ended or any(outbox.is_full for outbox in outboxes):
            self._sync(intake, saver)
            self.bell.wait(0.05, [])
        else:
            for number, record in intake.gather(_EXACT_SINK_SECONDS if awaited else TICK_SECONDS):
                began, used = time.monotonic(), time.thread_time()
                processor.take(number, record, intake.present)
                self._work += time.monotonic() - began
                self._busy += time.thread_time() - used
                self._after(record, intake, saver)
        now = time.monotonic()
        awaited = (awaited and now - self._synced >= _EXACT_SINK_SECONDS) or bool(
            processor.departures and processor.departures.is_due()
        )
        if intake.log.durable == intake.log.end or awaited:
            self._sync(intake, saver)
        if processor.outputs.is_full:
            self._write(intake, saver)
        self._do_errands()
        if now - self._shown >= TICK_SECONDS / 2:
            self._look_after(intake, saver, now)

    def _do_errands(self) -> None:
        while not self._errands.empty():
            errand, done = self._errands.get()
            try:
                done.set_result(errand())
            except OSError as error:
                done.set_exception(error)

    def _after(self, record: Record, intake: Intake, saver: Saver) -> None:
        if isinstance(record, Arrival) and (record.delivery.content or record.delivery.table):
            self._heard[record.source] = time.monotonic()
        elif isinstance(record, Tick):
            self._stalled = [] if saver.processor.driver.shared else record.stalled
            intake.hold(saver.processor.merge.too_far_ahead())

    def _look_after(self, intake: Intake, saver: Saver, now: float) -> None:
        for name, outbox in saver.outboxes.items():
            if outbox.failure:
                self._save(intake, saver)
                with self.flow.blame("sink", name):
                    raise outbox.failure
        # A young run is usually being watched. An old one should spare its disk, and a server's readers ask.
        write_every = length_of(self.flow.settings.write_every) / SECOND
        write_every = write_every if self.options.publishes else min(write_every, max(1, (now - self._began) / 4))
        many_texts = len(saver.processor.plan.context.texts.by_code) > 2 * self._texts + _MOST_NEW_TEXTS
        if now - self._saved > SAVE_SECONDS or self._work > max(LONGEST_REPLAY, 20 * self._save_took) or many_texts:
            self._save(intake, saver)
        if (asked := self._requests.is_asked("write")) or now - self._written >= write_every:
            self._write(intake, saver)
            if asked:
                self._requests.done("write")
        give_back()
        if now - self._weighed > _WEIGH_SECONDS:
            self._memory, self._weighed = saver.processor.engine.weigh(), now
        if self._remarks.make(saver.processor.engine, now):
            self._doubt_keys()
        self._report("running")

    def _doubt_keys(self) -> None:
        new = self._status.devices - self._devices_at_start
        if self._status.stage == "running" and new > max(1000, 0.9 * sum(self._status.read.values())):
            logger.warning(
                "nearly every row has had a key of its own. If that is a message's id, set `key` or `ignore`"
            )

    def _sync(self, intake: Intake, saver: Saver) -> None:
        intake.sync()
        self._synced = time.monotonic()
        for outbox in saver.outboxes.values():
            outbox.input_is_safe()
        if saver.processor.departures:
            saver.processor.departures.publish(saver.processor.position)
        if saver.processor.outputs.news:
            saver.processor.outputs.news.publish()

    def _write(self, intake: Intake, saver: Saver) -> None:
        if saver.processor.outputs.cells:
            self._sync(intake, saver)
            saver.processor.outputs.write(saver.processor.position)
            self._written = time.monotonic()

    def _save(self, intake: Intake, saver: Saver) -> None:
        self._sync(intake, saver)
        self._write(intake, saver)
        began, saver.processor.position = time.monotonic(), intake.log.end
        saver.save(intake.clock.now, feeds=positions(self.flow, intake.feeds))
        self._saved, self._work = time.monotonic(), 0.0
        self._save_took, self._texts = self._saved - began, len(saver.processor.plan.context.texts.by_code)

    def _is_to_stop(self) -> bool:
        return self.options.stop.is_set()

    def _all_sent(self, saver: Saver) -> bool:
        return all(outbox.sent >= outbox.log.end for outbox in saver.outboxes.values())

    def _pause(self, stage: str, wait: float = 0, urgent_only: bool = True, problem: bool = False) -> list[Record]:
        if self.options.stop.is_set():
            if self._intake:
                self._intake.sync()
            raise StopError
        self._do_errands()
        records = []
        for _ in range(1 if wait else 20):
            new = [record for _, record in self._intake.gather(wait, urgent_only)] if self._intake else []
            records += new
            self._stalled = next((r.stalled for r in reversed(new) if isinstance(r, Tick)), self._stalled)
            if not new:
                break
        if time.monotonic() - self._shown >= TICK_SECONDS / 2:
            self._report(stage, [stage] * problem)
            if self._requests.is_asked("write"):
                self._requests.done("write")
        return records

    def _figures(self, stage: str, problems: list[str], now: float) -> Status:
        status = Status(
            stage, problems, now - self._began, memory=self._memory, unsaved=now - self._saved, busy=self._busy
        )
        if self._intake:
            add_sources(status, self._intake, {name: now - heard for name, heard in self._heard.items()}, self._stalled)
        if self._saver:
            add_results(status, self._saver, self._status)
        return status

    def _report(self, stage: str, problems: list[str] | None = None) -> None:
        now = time.monotonic()
        status = self._figures(stage, problems or [], now)
        self._status, self._shown = status, now
        self.options.show(status)
        if self._requests.is_asked("status"):
            self._requests.done("status", status)
