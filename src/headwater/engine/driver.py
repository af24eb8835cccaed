"""Hands rows to an engine as they come, from a program or from a live source."""

from collections.abc import Callable, Mapping

import numpy as np
import polars as pl

from headwater.core.batch import order_by_slot
from headwater.core.errors import HeadwaterError
from headwater.core.times import ALWAYS
from headwater.engine.engine import Engine, Frames
from headwater.engine.graph import Parts
from headwater.flow.plan import Plan
from headwater.formats.frames import RowArrays, coded, slots_of
from headwater.formats.settings import ReadingSettings


def share_a_clock(readings: Mapping[str, ReadingSettings]) -> bool:
    """Whether rows that come from these sources one by one say when they arrived."""
    arrived = {bool(reading.arrived) for reading in readings.values() if not reading.known_ahead}
    if len(arrived) > 1:
        raise HeadwaterError("where rows come one by one, either all sources name an `arrived` column or none does")
    return any(arrived)


class Driver:
    def __init__(self, plan: Plan, shared: bool, emit: Callable[[dict[str, Parts]], None]) -> None:
        self.plan, self.shared = plan, shared
        self.engine = Engine(plan, "arrivals" if shared else "devices", emit)
        sides = {side for source in plan.readers for side in plan.sides(source)}
        self._in_turn = sorted(plan.readers, key=lambda source: source not in sides)

    def newest(self, source: str) -> Callable[[str], int]:
        """For `RowReader.read_pushed`."""
        newest, slots = self.engine.newest(source), self.engine.keys.slots
        return lambda key: newest[slots[key]] if slots.get(key, len(newest)) < len(newest) else ALWAYS

    def deliver(self, frames: Frames, arrival: int) -> None:
        """Take rows from `RowReader` that have come together. They have no order but that of their stamps."""
        frames = {
            name: frames[name].sort(self.plan.readers[name].order, maintain_order=True)
            for name in self._in_turn
            if name in frames and frames[name].height
        }
        if self.shared and frames:
            self._feed(frames)
        for source, rows in () if self.shared else frames.items():
            rows = rows.with_columns(pl.col("known").clip(upper_bound=arrival))
            slots, delay = slots_of([coded(rows["key"])], self.engine.keys), self.plan.readers[source].delay
            table = RowArrays(rows, slots, self.plan.schemas[source], delay, self.plan.context)
            self.engine.arrive(source, table.take(order_by_slot(slots)), np.unique(slots), arrival)

    def flush(self) -> None:
        """Emit what would come out if the data ended here, and leave the state as it is."""
        engine, context = self.engine, self.plan.context
        context.rehearsing = True
        try:
            before = engine.snapshot()
            if self.shared:  # the last moment is complete now
                engine.feed({}, {name: clock.moment + 1 for name, clock in engine.shared.items()})
            engine.close()
            engine.restore(before)
        finally:
            context.rehearsing = False

    def _feed(self, frames: dict[str, pl.DataFrame]) -> None:
        passed, last = max(clock.moment for clock in self.engine.shared.values()), ALWAYS
        for name, rows in frames.items():
            if self.plan.readers[name].reading.arrived:  # a row cannot arrive before what has already happened
                frames[name] = rows.with_columns(pl.col("known").clip(lower_bound=passed + 1))
                last = max(last, frames[name]["known"][-1] - 1)  # more rows may come for that very moment
        self.engine.feed(frames, dict.fromkeys(self.engine.shared, last))
