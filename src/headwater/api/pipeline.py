"""A flow inside a program of your own."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl

from headwater.api.outputs import Outputs
from headwater.core.errors import HeadwaterError, quoted, suggest
from headwater.core.times import to_moment, wall_clock
from headwater.engine.driver import Driver, share_a_clock
from headwater.engine.graph import Parts
from headwater.flow.flow import Flow, FlowLike
from headwater.flow.plan import Plan
from headwater.formats.frames import as_frame
from headwater.formats.layout import SAMPLE_ROWS, TableLayout, declared_layout, infer_layout
from headwater.formats.rejected import rejected_frame
from headwater.formats.single import SingleRowReader
from headwater.store.checkpoint import Checkpoint, read_checkpoint, write_checkpoint

MOST_EARLY_PUSHES = 10_000


class Pipeline:
    """Takes rows as they come, and hands back each step's new rows. It neither reads sources nor writes sinks.

    Each device has its own clock, which its rows move on, and `tick` too. If the sources name an `arrived` column,
    all share the clock that it gives. One thread at a time may use a pipeline.
    """

    def __init__(self, flow: FlowLike, state: str | os.PathLike[str] | None = None) -> None:
        """With `state`, go on from what `save` wrote there."""
        self._flow = Flow.of(flow)
        self._names = [*self._flow.sources, *self._flow.steps, "rejected"]
        self._layouts: dict[str, TableLayout] = {}
        self._early: list[tuple[str, pl.DataFrame, int]] = []
        self._driver: Driver | None = None
        self._singles: dict[str, SingleRowReader] = {}
        self._outputs = Outputs(self._names, None)
        self._failure: BaseException | None = None
        self._shared = share_a_clock({name: source.settings for name, source in self._flow.sources.items()})
        if state is not None:
            about, arrays = read_checkpoint(Path(state))
            self._layouts = {name: TableLayout(**layout) for name, layout in about.get("layouts", {}).items()}
            if self._layouts.keys() != self._flow.sources.keys() or self._start().plan.fingerprint() != about["flow"]:
                raise HeadwaterError(f"{state} was not saved by a pipeline of this flow")
            self._running().engine.restore(arrays)

    def push(self, source: str, rows: Any, *, now: datetime | None = None) -> Outputs:
        """Give a source a row as a dict, a list of such, or a frame. `now` is their arrival, by default the present.

        Steps are built once every source's columns are known, from its settings or from its first rows. Rows that
        come sooner are kept, and their results come with the push that completes the picture.
        """
        arrival = wall_clock() if now is None else _moment(now)
        single = self._singles.get(source) if type(rows) is dict else None
        if single and self._driver and (batch := single.read(rows, arrival)):
            outputs = self._outputs = Outputs(self._names, self._driver.plan)
            try:
                self._driver.engine.arrive(source, batch, batch.slot, arrival)
            except BaseException as error:
                self._fail(error)
                raise
            return outputs
        if source not in self._flow.sources:
            raise HeadwaterError(f'there is no source "{source}". {suggest(source, self._flow.sources)}')
        table = as_frame(rows)
        pushes = [(source, table, arrival)] if table.height else []
        if self._driver is None and not self._failure:
            started = pushes and self._learn_columns(source, table)
            self._early += pushes
            pushes = []
            if not started:
                return Outputs(self._names, None)
        driver = self._running()
        new = [self._read(*push) for push in pushes]
        with self._changing() as outputs:
            while self._early:
                self._deliver_early(outputs, *self._early.pop(0))
            for usable, rejected in new:
                outputs.reject(rejected)
                driver.deliver({source: usable}, arrival)
        return outputs

    def tick(self, now: datetime | None = None) -> Outputs:
        """Let the clocks of silent devices run on: their buckets close, their forecasts are issued, and in the end
        they are forgotten. Call it every second or so when rows are live."""
        if self._driver is None and not self._failure:
            return Outputs(self._names, None)
        with self._changing() as outputs:
            self._running().engine.tick(_moment(now or datetime.now(UTC)))
        return outputs

    def flush(self) -> Outputs:
        """What would come out if the data ended here: open buckets and last forecasts. The state stays as it is."""
        with self._changing() as outputs:
            self._running().flush()
        return outputs

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file, for `Pipeline(flow, state=path)`."""
        engine = self._running().engine
        layouts = {name: asdict(layout) for name, layout in self._layouts.items()}
        write_checkpoint(
            Path(path), Checkpoint({"flow": engine.plan.fingerprint(), "layouts": layouts}, engine.snapshot())
        )

    def _learn_columns(self, source: str, table: pl.DataFrame) -> bool:
        """Start the engine if that is now possible."""
        layouts = dict(self._layouts)
        if source not in layouts:
            with self._flow.blame("source", source):
                layouts[source] = infer_layout(
                    table.head(SAMPLE_ROWS), self._flow.sources[source].settings, partial=True
                )
        unseen = {name: other.settings for name, other in self._flow.sources.items() if name not in layouts}
        if all(reading.columns and reading.key is not None for reading in unseen.values()):
            self._start(layouts | {name: declared_layout(reading) for name, reading in unseen.items()})
            return True
        if len(self._early) >= MOST_EARLY_PUSHES:
            self._running()
        self._layouts = layouts
        return False

    def _start(self, layouts: Mapping[str, TableLayout] | None = None) -> Driver:
        layouts = {name: (layouts or self._layouts)[name] for name in self._flow.sources}
        plan = Plan(self._flow, layouts, self._flow.context())
        self._layouts, self._driver = layouts, Driver(plan, self._shared, self._collect)
        self._singles = {name: SingleRowReader(reader) for name, reader in plan.readers.items()}
        return self._driver

    def _running(self) -> Driver:
        if self._failure:
            raise HeadwaterError(f"the pipeline has stopped, since a step failed halfway: {self._failure!r}")
        if self._driver is None:
            unseen = quoted(self._flow.sources.keys() - self._layouts.keys())
            raise HeadwaterError(
                f"the columns of {unseen} are not known yet. Push a row, or declare `key` and `columns`"
            )
        return self._driver

    def _read(self, source: str, table: pl.DataFrame, arrival: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        driver = self._running()
        reader = driver.plan.readers[source]
        rows, rejected, _ = reader.read_pushed(table, arrival, driver.newest(source))
        return rows.with_columns(pl.col("known").cum_max()) if reader.reading.arrived else rows, rejected

    def _deliver_early(self, outputs: Outputs, source: str, table: pl.DataFrame, arrival: int) -> None:
        """Whoever pushed these rows can no longer be told by an exception, so a faulty push is rejected instead."""
        try:
            usable, rejected = self._read(source, table, arrival)
        except HeadwaterError as error:
            outputs.reject(rejected_frame(table.height, source=source, reason="wrong columns", detail=str(error)))
        else:
            outputs.reject(rejected)
            self._running().deliver({source: usable}, arrival)

    def _collect(self, streams: dict[str, Parts]) -> None:
        self._outputs.add(streams)

    @contextmanager
    def _changing(self) -> Iterator[Outputs]:
        self._outputs = Outputs(self._names, self._running().plan)
        try:
            yield self._outputs
        except BaseException as error:
            self._fail(error)
            raise

    def _fail(self, error: BaseException) -> None:
        """Some steps have taken the rows and others have not, so no later result could be trusted."""
        self._failure, self._singles = error, {}


def _moment(now: datetime) -> int:
    if now.tzinfo is None:
        raise HeadwaterError("`now` needs a time zone, as in datetime.now(UTC)")
    return to_moment(now)
