"""A run on files, from the sources' tables to the results."""

import logging
import math
import shutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from headwater.core.errors import HeadwaterError, quoted
from headwater.core.rejects import REASONS, REPLACED
from headwater.core.times import ALWAYS
from headwater.engine.engine import Engine
from headwater.engine.intake import check_overwriting, find_pieces, reading_of, sample_layout
from headwater.engine.ledger import Ledger, stored_layouts, stored_parts
from headwater.engine.replay import Replay
from headwater.engine.results import Results
from headwater.engine.workers import Workers
from headwater.flow.cluster import Cluster
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.store.checkpoint import Checkpoint
from headwater.store.folder import StateFolder


@dataclass
class Options:
    inputs: Mapping[str, Any] = field(default_factory=dict)
    state: Path | None = None
    relearn: bool = False
    threads: int | None = None
    cluster: Cluster | None = None
    also: Sequence[str] = ()
    """More streams to keep."""
    every_step: bool = False
    """Keep the results of every step, not only of the last ones and of those that sinks read."""
    progress: Callable[[str, float | None], None] = lambda stage, share: None


def backtest(flow: Flow, options: Options) -> Results:
    folder = StateFolder(options.state) if options.state else None
    flow = flow.storing_by_default(last_only=True) if folder else flow
    with folder.locked() if folder else nullcontext():
        return Backtest(flow, options, folder).run()


class Backtest:
    def __init__(self, flow: Flow, options: Options, folder: StateFolder | None, shared: Path | None = None) -> None:
        """On a cluster, the rows go to a `shared` folder."""
        self.options, self.folder = options, folder
        for name, sink in flow.sinks.items():
            if sink.type == "store" and not folder:
                error = HeadwaterError("the store is in the state folder. Name one with --state")
                raise flow.located(error, "sink", name)
        if folder and folder.checkpoints.paths():
            raise HeadwaterError(f"{folder.path} holds a live run's state. Use another folder for a run on files")
        self.saved = folder.load() if folder else None
        about, context = self.saved.about if self.saved else {}, flow.context(options.state)
        context.loaded |= {} if options.relearn else about.get("loaded", {})
        if folder:
            folder.require(stored_parts(about))
        self.pieces, layouts = find_pieces(flow, options.inputs, context), stored_layouts(about)
        for name, source in flow.sources.items():
            with flow.blame("source", name):
                if name not in layouts and not self.pieces[name]:
                    raise HeadwaterError(
                        source.code.when_empty
                        or f"it has no rows of its own. Give it some, as with --input {name}=FILE"
                    )
                layouts[name] = layouts.get(name) or sample_layout(
                    self.pieces[name], reading_of(self.pieces[name][0], source.settings)
                )
        self.plan = Plan(flow, {name: layouts[name] for name in flow.sources}, context)
        streams = {name: self.plan.with_actuals(name) for name in self._wanted()}
        paths = [piece.path for pieces in self.pieces.values() for piece in pieces if piece.path]
        self.plan.check_targets(paths)
        in_memory = len(options.inputs) == len(self.pieces) and not paths
        place = folder.parts if folder else shared or Path(mkdtemp(prefix="headwater-"))
        self.ledger = Ledger(self.plan, list(streams.values()), about, place, math.inf if in_memory else None)
        if not (folder or shared):
            weakref.finalize(self.ledger, shutil.rmtree, place, ignore_errors=True)
        self.results = Results(self.ledger, streams)
        workers = Workers(options.threads)
        self.engine = Engine(self.plan, "files", partial(self.ledger.record, workers=workers), workers)
        if self.saved and not (options.relearn or (self.saved.arrays and self.ledger.same_flow)):
            cause = "the flow has changed" if self.saved.arrays else f"the checkpoint in {options.state} is damaged"
            logging.getLogger("headwater").warning(f"{cause}, so the run starts over from the stored history")

    def run(self) -> Results:
        # 1. Read what is new into the history.
        histories = self.ledger.histories
        for name in histories:
            self._take_in(name)
        if not any(history.rows for history in histories.values()):
            raise self.nothing_read()
        # 2. Go on from the saved state, unless the history now has rows that it should have seen.
        starts_over = self.options.relearn or any(history.catches_up for history in histories.values())
        if self.saved and self.saved.arrays and self.ledger.same_flow and not starts_over:
            self.engine.restore(self.saved.arrays)
        else:
            self.ledger.forget_results()
        self.saved = None
        # 3. Play the rows.
        replay = Replay(self.engine, {name: own.rows.scan() for name, own in histories.items() if own.rows})
        replay.play(lambda share: self.options.progress("Running", share))
        self.check_inferred_keys()
        # 4. Save before the flush, so that the next run finds open buckets still open.
        if self.folder:
            self.options.progress("Saving the state", None)
            about = self.ledger.settle() | {
                "passed": {name: clock.moment for name, clock in self.engine.shared.items()}
            }
            self.folder.commit(Checkpoint(about, self.engine.snapshot()), stored_parts(about))
        # 5. Flush.
        replay.await_forecasts()
        self.engine.close()
        self.results.notes += self.engine.remarks() + self.engine.conclude()
        self.results.devices = {
            name: set(self.engine.keys.names[self.engine.newest(name) > ALWAYS]) for name in histories
        }
        return self.results

    def nothing_read(self) -> HeadwaterError:
        names = [piece.name for pieces in self.pieces.values() for piece in pieces if piece.name]
        return HeadwaterError(f"there are no readings in {quoted(names or self.pieces)}")

    def _wanted(self) -> list[str]:
        flow, steps = self.plan.flow, self.plan.steps
        if self.options.every_step and not self.folder:
            names = [name for name in flow.sources if name not in self.options.inputs or not steps] + list(flow.steps)
            names += [
                stream
                for stream in self.plan.schemas
                if stream.endswith((".scores", ".changes", ".clusters", ".scored", ".training"))
            ]
        else:
            read = {stream for step in steps for stream in step.reads + step.looks_up}
            names = [name for name in (*flow.sources, *flow.steps) if name not in read]
        names += [*self.options.also] + [sink.settings.input for sink in flow.sinks.values()]
        return [name for name in dict.fromkeys(names) if name != "rejected"]

    def _take_in(self, name: str) -> None:
        history = self.ledger.histories[name]
        passed = self.saved.about["passed"].get(name) if self.saved else None

        def progress(count: int) -> None:
            self.options.progress(f"Reading {name}: {count:,} rows", None)

        for piece in self.pieces[name]:
            history.take_in(piece, piece.version() if self.folder else None, passed, progress)
        if self.options.relearn:
            history.adopt_changes()
            return
        if history.catches_up:
            self.results.notes.append(
                f'"{name}" has new rows from before the end of the last run, so the run started over from the history.'
            )
        if history.new_changes:
            self.results.notes.append(
                f'{history.new_changes:,} rows of "{name}" change the past. They are stored; --relearn uses them.'
            )

    def check_inferred_keys(self) -> None:
        if not self.ledger.results["rejected"]:
            return
        clashes = self.ledger.results["rejected"].scan().filter(reason=REASONS[REPLACED]).group_by("source").len()
        for name, count in clashes.collect().rows():
            with self.plan.flow.blame("source", name):
                check_overwriting(self.plan.readers[name], count, self.ledger.histories[name].count)
