"""Plays stored rows through an engine, in the order in which they became known."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from headwater.core.batch import NO_INTS, Ints
from headwater.core.times import ALWAYS, DAY
from headwater.engine.engine import Engine, Frames
from headwater.flow.plan import Plan

BLOCK_CELLS = 16_000_000
"""About how many input values are read and sorted at a time."""
BATCH_CELLS = 50_000_000
"""About how many values the widest step gives for one batch."""

_SAMPLE_EVERY = 256
_STRIDE = 16
_FRESH_FORECAST = 2 * DAY


class Ends(NamedTuple):
    """By source, where its clock stops."""

    of_rows: dict[str, int]
    of_flush: dict[str, int]
    """If the newest weather forecast came a little after the last reading, the last issue waits for it."""

    @classmethod
    def of(cls, plan: Plan, last: Mapping[str, int]) -> "Ends":
        """`last` is, by source that has rows, their latest `known`."""
        latest = dict.fromkeys(plan.readers, ALWAYS) | {name: last[name] + plan.readers[name].delay for name in last}
        flush = dict(ends := _with_looked_up(plan, dict(latest)))
        for step in plan.steps:
            own = plan.origins[step.reads[0]]
            for source in (plan.origins[stream] for stream in step.looks_up if plan.schemas[stream].revised):
                if latest[source] <= ends[own] + _FRESH_FORECAST:
                    flush[own] = max(flush[own], latest[source])
        return cls(ends, _with_looked_up(plan, flush))


def _with_looked_up(plan: Plan, ends: dict[str, int]) -> dict[str, int]:
    """A source's clock runs for as long as that of any other that looks values up in it."""
    for step in [*reversed(plan.steps)] * 2:
        for source in (plan.origins[stream] for stream in step.looks_up):
            ends[source] = max(ends[source], ends[plan.origins[step.reads[0]]])
    return ends


class Replay:
    def __init__(self, engine: Engine, rows: Mapping[str, pl.LazyFrame], ends: Ends | None = None) -> None:
        """If it has only a share of the rows or of the steps, it needs the `ends` of them all."""
        self.engine, self.plan, self.rows = engine, engine.plan, rows
        self.delays = {name: reader.delay for name, reader in self.plan.readers.items()}
        self.ends, self._flush = ends or Ends.of(
            self.plan, {name: own.select(pl.col("known").max()).collect().item() for name, own in rows.items()}
        )
        self._most_rows = max(1, int(BATCH_CELLS / self.plan.cells_per_row()))
        self._batch_rows = max(1, self._most_rows // 200)

    def play(self, progress: Callable[[float], None]) -> None:
        """Feed every row that the engine's clocks have not passed. Each source's clock stops where its data ends."""
        begun = {name: clock.moment for name, clock in self.engine.shared.items()}
        sample = [self._known(name, begun[name], self.ends[name]).gather_every(_SAMPLE_EVERY) for name in self.rows]
        moments = pl.concat(sample).sort("known").collect().to_series().to_numpy() if sample else NO_INTS
        block_rows = BLOCK_CELLS // (max(self.plan.schemas[name].width for name in self.delays) + 6)
        last = max(self.ends.values())
        for low, high in pairwise([ALWAYS - 1, *_cuts(moments, block_rows // _SAMPLE_EVERY, last)]):
            block = {name: self._sorted(name, max(low, begun[name]), high) for name in self.rows}
            for frames, until in self._batches(block, high):
                cells = self.engine.feed(frames, {name: min(until, end) for name, end in self.ends.items()})
                self.engine.prune_texts()
                self._resize(sum(rows.height for rows in frames.values()), cells)
                progress(np.searchsorted(moments, until, "right") / max(len(moments), 1))

    def await_forecasts(self) -> None:
        """Before the flush."""
        if self._flush != self.ends:
            self.engine.feed({}, self._flush)

    def _between(self, source: str, low: int, high: int) -> pl.LazyFrame:
        delay = self.delays[source]
        return self.rows[source].filter(pl.col("known") > low - delay, pl.col("known") <= high - delay)

    def _known(self, source: str, low: int, high: int) -> pl.LazyFrame:
        return self._between(source, low, high).select(pl.col("known") + self.delays[source])

    def _sorted(self, source: str, low: int, high: int) -> pl.DataFrame:
        rows, order = self._between(source, low, high).collect(), self.plan.readers[source].order
        return rows if order == ["known"] and rows["known"].is_sorted() else rows.sort(order, maintain_order=True)

    def _batches(self, block: Frames, last: int) -> Iterator[tuple[Frames, int]]:
        moments = [rows["known"].gather_every(_STRIDE).to_numpy() + self.delays[name] for name, rows in block.items()]
        sample, place = np.append(np.sort(np.concatenate([NO_INTS, *moments])), last), 0
        while place < len(sample):
            until = int(sample[min(place + self._batch_rows // _STRIDE, len(sample) - 1)])
            place = int(sample.searchsorted(until, "right"))
            frames, block = self.engine.split(block, until)
            yield frames, until

    def _resize(self, fed: int, cells: int) -> None:
        """How much a row swells often shows only in the data, so batches start small and grow while that is safe."""
        affordable = fed * BATCH_CELLS // max(cells, 1) if fed else self._batch_rows
        self._batch_rows = max(1, min(self._most_rows, 6 * self._batch_rows, affordable))


def _cuts(moments: Ints, every: int, last: int) -> list[int]:
    every = max(1, every)
    return sorted({*moments[every::every].tolist(), last})
