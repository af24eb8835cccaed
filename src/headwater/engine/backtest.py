"""A run on files, from the sources' tables to the results."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from headwater.connectors.protocol import Piece
from headwater.core.errors import HeadwaterError, quoted
from headwater.core.state import from_bytes
from headwater.core.times import length_of
from headwater.engine.engine import Engine
from headwater.engine.intake import Intake, find_pieces, sample_layout
from headwater.engine.ledger import Ledger, stored_layouts, stored_parts
from headwater.engine.overlap import sort_out
from headwater.engine.replay import Replay, sort_columns
from headwater.engine.results import Results
from headwater.engine.workers import Workers
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.store.checkpoint import Checkpoint
from headwater.store.folder import StateFolder
from headwater.store.staging import check_writable


@dataclass
class Options:
    inputs: Mapping[str, Any] = field(default_factory=dict)
    state: Path | None = None
    relearn: bool = False
    threads: int | None = None
    every_step: bool = False
    """Keep the results of every step, not only of the last ones and of those that sinks read."""
    progress: Callable[[str, float | None], None] = lambda stage, share: None


def backtest(flow: Flow, options: Options) -> Results:
    folder = StateFolder(options.state) if options.state else None
    with folder.locked() if folder else nullcontext():
        return _Backtest(flow, options, folder).run()


class _Backtest:
    def __init__(self, flow: Flow, options: Options, folder: StateFolder | None) -> None:
        self.options, self.folder = options, folder
        self.saved = folder.load() if folder else None
        about, context = self.saved.about if self.saved else {}, flow.context()
        if folder:
            folder.require(stored_parts(about))
        self.pieces, layouts = find_pieces(flow, options.inputs, context), stored_layouts(about)
        for name, source in flow.sources.items():
            with flow.blame("source", name):
                if name not in layouts and not self.pieces[name]:
                    raise HeadwaterError(f"it has no rows of its own. Give it some, as with --input {name}=FILE")
                layouts[name] = layouts.get(name) or sample_layout(self.pieces[name], source.settings)
        self.plan = Plan(flow, {name: layouts[name] for name in flow.sources}, context)
        self._check_targets()
        streams = {name: self.plan.with_actuals(name) for name in self._wanted()}
        workspace = TemporaryDirectory(prefix="headwater-")
        all_in_memory = len(options.inputs) == len(self.pieces) and not any(
            p.path for ps in self.pieces.values() for p in ps
        )
        place, memory = folder.parts if folder else Path(workspace.name), math.inf if all_in_memory else None
        self.ledger = Ledger(self.plan, list(streams.values()), about, place, memory)
        self.results = Results(self.ledger, streams, workspace=workspace)
        workers = Workers(options.threads)
        self.engine = Engine(self.plan, "files", partial(self.ledger.record, workers=workers), workers)
        if not (self.ledger.same_flow or options.relearn):
            raise HeadwaterError(
                f"the flow has changed since the state in {options.state} was saved. Add --relearn to learn again "
                "from the history stored there, or use a new folder"
            )

    def run(self) -> Results:
        # 1. Read what is new into the history.
        clocks = from_bytes(self.saved.arrays["engine"])["clocks"] if self.saved else {}
        start_over = [self._take_in(name, clocks.get(name)) for name in self.pieces]
        if not any(account.history for account in self.ledger.accounts.values()):
            names = [piece.name for pieces in self.pieces.values() for piece in pieces if piece.name]
            raise HeadwaterError(f"there are no readings in {quoted(names or self.pieces)}")
        # 2. Go on from the saved state, unless the history now has rows that it should have seen.
        if self.saved and not (self.options.relearn or any(start_over)):
            self.engine.restore(self.saved.arrays)
        else:
            self.ledger.forget_results()
        self.saved = None
        # 3. Play the rows.
        replay = Replay(self.engine, {name: account.history for name, account in self.ledger.accounts.items()})
        replay.play(lambda share: self.options.progress("Running", share))
        # 4. Save before the flush, so that the next run finds open buckets still open.
        if self.folder:
            self.options.progress("Saving the state", None)
            about = self.ledger.settle()
            self.folder.commit(Checkpoint(about, self.engine.snapshot()), stored_parts(about))
        # 5. Flush.
        replay.finish()
        self._note_unmatched_keys()
        return self.results

    def _wanted(self) -> list[str]:
        flow, steps = self.plan.flow, self.plan.steps
        if self.options.every_step and not self.folder:
            names = [name for name in flow.sources if name not in self.options.inputs or not steps] + list(flow.steps)
        else:
            read = {stream for step in steps for stream in step.reads + step.looks_up}
            names = [name for name in (*flow.sources, *flow.steps) if name not in read]
        names += [sink.settings.input for sink in flow.sinks.values()]
        return [name for name in dict.fromkeys(names) if name != "rejected"]

    def _check_targets(self) -> None:
        taken = {
            piece.path.resolve(): "a source reads" for pieces in self.pieces.values() for piece in pieces if piece.path
        }
        for name, sink in self.plan.sinks.items():
            with self.plan.flow.blame("sink", name):
                if sink.path and sink.path.resolve() in taken:
                    raise HeadwaterError(f"it would overwrite {sink.path}, which {taken[sink.path.resolve()]}")
                if sink.path:
                    check_writable(sink.path)
                    taken[sink.path.resolve()] = f'sink "{name}" writes'

    def _take_in(self, name: str, passed: int | None) -> bool:
        """Read a source's new tables, and say whether the run must start over to use them."""
        account, reader, start_over = self.ledger.accounts[name], self.plan.readers[name], False

        def progress(count: int) -> None:
            self.options.progress(f"Reading {name}: {account.count + count:,} rows", None)

        for piece in self.pieces[name]:
            version, label = piece.version() if self.folder else None, _label(piece)
            if version and version in account.versions.values():
                continue
            resumes = passed is not None and bool(account.history)
            rows = self.ledger.spool(sort_by=sort_columns(self.plan, name)) if resumes else account.history
            intake = Intake(rows, self.ledger.spool() if resumes else account.unreadable)
            intake.read(reader, piece, time.time_ns() // 1000, progress)
            account.count += intake.count
            if passed is not None:
                until = passed - length_of(reader.reading.delay)
                start_over |= not resumes or self._add_to_history(name, intake, until, label in account.versions)
            if label:
                account.versions[label] = version
        if start_over and not self.options.relearn:
            self.results.notes.append(
                f'"{name}" has new rows from before the end of the last run, so the run started over from the history.'
            )
        return start_over

    def _add_to_history(self, name: str, intake: Intake, until: int, read_before: bool) -> bool:
        """If the same file was read before and has grown, what it held then is not counted again."""
        account, history, catches_up, late = (
            self.ledger.accounts[name],
            self.ledger.accounts[name].history.scan(),
            False,
            0,
        )
        for rejected in intake.rejected.frames():
            if read_before and account.unreadable:
                same = ["key", "reason", "column", "detail"]
                new = rejected.lazy().join(account.unreadable.scan(), same, "anti", nulls_equal=True).collect()
                account.count -= rejected["column"].null_count() - new["column"].null_count()
                rejected = new
            account.unreadable.append(rejected)
        for rows in intake.rows.frames():
            overlap = sort_out(rows, history, until, self.plan.readers[name])
            account.history.append(overlap.new)
            self.ledger.results["rejected"].append(overlap.late)
            if read_before:
                account.count -= overlap.repeated.height
            else:
                account.unreadable.append(overlap.repeated)
            catches_up, late = catches_up or overlap.catches_up, late + overlap.late.height
        if late and not (catches_up or self.options.relearn):
            self.results.notes.append(
                f'{late:,} rows of "{name}" change the past. They are stored; --relearn uses them.'
            )
        return catches_up

    def _note_unmatched_keys(self) -> None:
        """A keyed stream that shares no key with the devices is silently of no use, and surely a mistake."""
        for name, step in self.plan.flow.steps.items():
            for side in getattr(step.settings, "sides", ()):
                if self.plan.schemas[side.input].keyed and not side.via:
                    ours, theirs = (
                        self.engine.keys_of(self.plan.origins[s]) for s in (step.settings.input, side.input)
                    )
                    if ours and theirs and not ours & theirs:
                        self.results.notes.append(
                            f'Step "{name}" got nothing from "{side.input}", whose keys ({quoted(sorted(theirs), 3)}) '
                            "are not the devices'. Map them with `via`, or give that source `key: []`."
                        )


def _label(piece: Piece) -> str | None:
    return str(piece.path.resolve()) if piece.path else "generated" if piece.version() else None
