"""Takes a partition over, and brings its processor as far as the last commit."""

import gc
import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from headwater.cluster.live import recovery
from headwater.cluster.live.journal import Journal
from headwater.cluster.live.slices import Round, Slices, read_file, read_round, write_file
from headwater.cluster.live.task import Task, broker_of
from headwater.connectors.kafka.reader import Reader
from headwater.connectors.outlets import MessageSink
from headwater.core.batch import Batch
from headwater.core.times import ALWAYS, SECOND, wall_clock
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.formats.encoding import Message
from headwater.live.intake import Bell, Intake, note_receipt
from headwater.live.memory import give_back
from headwater.live.outputs import Outputs, Targets
from headwater.live.processor import Processor
from headwater.live.records import Record, Start
from headwater.live.startup import recall_from, saved_flow, saved_plan
from headwater.store.checkpoint import Checkpoint
from headwater.store.folder import StateFolder


class Opened(NamedTuple):
    journal: Journal
    intake: Intake
    processor: Processor
    """Its outputs are still muted."""
    slices: Slices
    about: dict[str, Any]
    """What each of its checkpoints has to say of the flow."""
    is_new: bool
    """A log is only ever replayed with one flow, so a new one has to begin with a whole checkpoint."""


class _Outputs(Outputs):
    """It stores nothing. Kafka has the readings, and the centre lists what was rejected."""

    def add_readings(self, source: str, rows: Batch | pl.DataFrame) -> None:
        self.counts["read", source] += rows.size if isinstance(rows, Batch) else rows.height

    def reject(self, rows: pl.DataFrame) -> None:
        self.on_reject(rows)


class Opening:
    def __init__(
        self,
        task: Task,
        number: int,
        bell: Bell,
        send: Callable[[str, list[Message]], None],
        pause: Callable[[], None],
        turn: Callable[[], AbstractContextManager[None]],
        cleanup: ExitStack,
    ) -> None:
        """`send` gets a sink's name and its messages. `pause` is called often, and may raise to give up.

        It loads a checkpoint only within a `turn`.
        """
        self._task, self._number, self._folder = task, number, task.storage / str(number)
        self._bell, self._send, self._pause, self._cleanup = bell, send, pause, cleanup
        self._turn = turn

    def open(self) -> Opened:
        task, notes, flow = self._task, self._task.notes, self._task.division.shard_flow(self._task.flow)
        # 1. Fence off whoever had it, and find its checkpoint.
        journal = self._kept(Journal(broker_of(task.flow, task.sinks), task.identity, self._number))
        pages = journal.pages()
        name = recovery.last_checkpoint(pages, self._folder)
        saved = read_round(self._folder / name) if name else None
        before: dict[str, Any] = saved.about if saved else {"feeds": {}, "now": ALWAYS}
        records = recovery.records_since(pages, saved.position) if saved else []
        feeds = self._feeds(flow, before["feeds"])
        # 2. Replay with the flow that wrote the log. If that has been edited since, hand over to the new one.
        processor = self._processor(self._plan(), feeds, saved.position if saved else 0)
        slices = self._kept(self._slices(processor))
        described = {
            "flow": flow.document,
            "folder": str(flow.folder),
            "layouts": notes.layouts,
            "loaded": notes.loaded,
        }
        plan = f"plan-{hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]}.npz"
        relearn = before.get("relearns", 0) < notes.relearns
        if saved and before["plan"] == plan and not relearn:
            self._replay(processor, slices, saved, records)
        elif saved:
            old = self._old_processor(before["plan"], saved.position)
            with closing(self._slices(old)) as old_slices:
                self._replay(old, old_slices, saved, records)
            for _, record in records:
                note_receipt(flow, feeds, record)
            now = records[-1][1].now if records else before["now"]
            recovery.take_over(processor, old, feeds, relearn, now, self._pause)
            del old, old_slices
            gc.collect()
        for key in notes.erased if before.get("erasures") != notes.erasures else ():
            processor.forget(key)
        # 3. Go on.
        intake = Intake(flow, dict(feeds), journal, self._bell, before["now"], (record for _, record in records))
        for source in feeds if saved else ():  # it may have been closed because Kafka was away
            intake.excuse(source, (wall_clock() - (records[-1][1].now if records else before["now"])) / SECOND)
        processor.replay(intake.first, Start(intake.clock.now), [])
        about = {"plan": plan, "relearns": notes.relearns, "erasures": notes.erasures}
        if is_new := any(before.get(name) != value for name, value in about.items()):
            write_file(self._folder / plan, Checkpoint(described, {}))
        return Opened(journal, intake, processor, slices, about, is_new)

    def _replay(self, processor: Processor, slices: Slices, saved: Round, records: list[tuple[int, Record]]) -> None:
        with self._turn():
            slices.load(saved)
            for number, record in records:
                slices.load_due()
                processor.replay(number, record, [])
                self._pause()
            slices.load_due()
        give_back()

    def _feeds(self, flow: Flow, known: Mapping[str, Any]) -> dict[str, Reader]:
        feeds = {}
        for name, source in flow.sources.items():
            made, (_, position) = source.code(source.settings, flow.context()), known.get(name, (None, None))
            feeds[name] = self._kept(made.feed(f"hw-{self._task.identity}-{name}", position, self._bell.ring))
            feeds[name].only = None if name in self._task.division.shared else self._number
        return feeds

    def _plan(self) -> Plan:
        task, division = self._task, self._task.division
        sinks = [own for own in task.sinks if division.is_of_shard(task.flow.sinks[own].settings.input, self._number)]
        context = task.flow.context(task.state)
        context.loaded |= task.notes.loaded
        return Plan(division.shard_flow(task.flow, sinks), task.layouts, context)

    def _old_processor(self, plan: str, position: int) -> Processor:
        described = read_file(self._folder / plan).about
        flow = saved_flow(described, self._task.flow.fence)
        return self._processor(
            saved_plan(flow, described, StateFolder(self._task.state)), self._feeds(flow, {}), position
        )

    def _processor(self, plan: Plan, feeds: Mapping[str, Reader], position: int) -> Processor:
        sending = [
            (sink.settings.input, sink, partial(self._send, name))
            for name, sink in plan.sinks.items()
            if isinstance(sink, MessageSink)
        ]
        outputs = _Outputs(plan, Targets({}, [], sending))
        outputs.muted = True
        return Processor(plan, outputs, recall_from(feeds, lambda _: self._pause()), position)

    def _slices(self, processor: Processor) -> Slices:
        return Slices(self._folder, processor, self._task.division.shared, self._bell.ring)

    def _kept(self, thing: Any) -> Any:
        return self._cleanup.enter_context(closing(thing))
