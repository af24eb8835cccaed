"""Turns the log's records into results. It reads no clock and no source, so a replay gives the same."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from headwater.connectors.live import Delivery
from headwater.core.errors import quoted
from headwater.core.state import Saved, as_bytes, from_bytes
from headwater.core.times import DAY
from headwater.engine.driver import Driver, share_a_clock
from headwater.engine.links.parcels import decode_entry
from headwater.flow.part import LINKS, prefix_of
from headwater.flow.plan import Plan
from headwater.formats.rejected import rejected_from_rows
from headwater.live.holding import Early, Merge
from headwater.live.links.receiving import accepted_in
from headwater.live.links.sending import Departures
from headwater.live.outputs import Outputs
from headwater.live.reading import Read, SourceReader, for_steps, for_store
from headwater.live.records import Arrival, End, Jump, Record, Start, Tick, lane_name
from headwater.store.checkpoint import Checkpoint

Recall = Callable[[str, Any], Delivery]


class Processor:
    def __init__(self, plan: Plan, outputs: Outputs, recall: Recall, position: int) -> None:
        self.plan, self.outputs, self._recall = plan, outputs, recall
        self.position = position
        """The number of the next record."""
        live = plan.flow.live_sources
        shared = share_a_clock({name: source.settings for name, source in live.items()})
        self.driver = Driver(plan, shared, outputs.add)
        self.engine, self._timeless = self.driver.engine, shared or bool(plan.flow.part and plan.flow.part.arrived)
        self._readers = {n: SourceReader(s.code(s.settings, plan.context), plan.readers[n]) for n, s in live.items()}
        several_lanes = len(live) > 1 or any(source.code.keeps_past for source in live.values())
        self.merge = Merge({name: plan.readers[name].delay for name in live}, exact=shared and several_lanes)
        self.early = Early()
        self.departures: Departures | None = None
        self.stalled: list[str] = list(live)

    def take(self, number: int, record: Record, present: Callable[[], int]) -> None:
        """`present` answers the steps that ask for the time."""
        self.outputs.number, now = number, record.now
        self.plan.context.now = (lambda: None) if self._timeless else present
        match record:
            case Arrival() if record.source in self._readers:
                self._arrive(record)
            case Arrival() if record.source == LINKS:
                self._cross(record)
            case Tick():
                self.merge.tick(record.awaited, record.front)
                self._let_in(now)
                self.stalled = [*record.stalled, *self.merge.rows, *self.early.rows]
                if not self.driver.shared:
                    self.engine.tick(now, self.stalled)
                elif record.front is not None:
                    self.engine.tick(self.merge.limit)
            case Jump():
                self.engine.jump(record.length)
                self._let_in(now)
            case Start():
                self.early.clock_is_right, self.stalled = False, list(self._readers)
            case End():
                self.deliver(self.merge.release(everything=True), now)
                with self.outputs.provisionally(number + 1):
                    self.driver.flush()
        self.position = number + 1

    def replay(self, number: int, record: Record, presents: list[int]) -> None:
        answers = iter(presents)
        self.take(number, record, lambda: next(answers, record.now))

    def write_if_full(self) -> None:
        """The input so far must be safe on disk."""
        if self.outputs.news:
            self.outputs.news.publish()
        if self.departures and self.departures.is_full:
            self.departures.publish(self.position)
        if self.outputs.is_full:
            self.outputs.write(self.position)

    def deliver(self, frames: Mapping[str, pl.DataFrame], now: int, store: bool = True) -> None:
        readers = self.plan.readers
        for source, rows in frames.items() if store else ():
            self.outputs.add_readings(source, for_store(rows, readers[source]))
        self.driver.deliver({source: for_steps(rows, readers[source].layout) for source, rows in frames.items()}, now)

    def forget(self, key: str) -> None:
        """At once, and without the results that it still holds."""
        if key in self.engine.keys.slots:
            self.engine.drop(np.array([self.engine.keys.slots[key]]))
        for _, waiting in self._places():
            for source, rows in list(waiting.items()):
                waiting[source] = rows.filter(pl.col("key") != key)
                if not waiting[source].height:
                    del waiting[source]

    def save(self) -> Checkpoint:
        """The outputs must have been written, since the texts that only they hold are forgotten."""
        carried = self.departures.settle(self.position) if self.departures else {}
        about, arrays = self.save_waiting()
        arrays |= self.engine.snapshot(constants=self.engine.constants)
        return Checkpoint(about, arrays | ({"carried": as_bytes(carried)} if carried else {}))

    def save_waiting(self) -> Checkpoint:
        """All but the engine's state."""
        arrays = {}
        for place, waiting in self._places():
            for source, rows in waiting.items():
                arrays[f"{place} {source}"] = np.frombuffer(rows.write_ipc(None).getvalue(), np.uint8)
        about = {
            "position": self.position,
            "merge": self.merge.save(),
            "stalled": self.stalled,
            "clock is right": self.early.clock_is_right,
            "more columns": {name: reader.more_columns for name, reader in self._readers.items()},
        }
        return Checkpoint(about, arrays)

    def load(self, about: dict[str, Any], arrays: Saved) -> None:
        """All that `save` gave but the engine's state."""
        self.merge.load(about["merge"])
        if self.departures and "carried" in arrays:
            self.departures.load(from_bytes(arrays["carried"]))
        self.stalled, self.early.clock_is_right = about["stalled"], about["clock is right"]
        for name, reader in self._readers.items():
            reader.more_columns = list(about["more columns"].get(name, ()))
            for place, waiting in self._places():
                if f"{place} {name}" in arrays:
                    waiting[name] = pl.read_ipc(arrays[f"{place} {name}"].tobytes())

    def _places(self) -> Iterator[tuple[str, dict[str, pl.DataFrame]]]:
        yield from (("merging", self.merge.rows), ("early", self.early.rows))

    def _cross(self, record: Arrival) -> None:
        entrance, sites = self.engine.entrance, self.plan.flow.part.sites if self.plan.flow.part else ()
        if record.delivery.notice:
            self.outputs.notice(record.now, LINKS, record.delivery.notice)
        for taken in (taken for taken in accepted_in(record.delivery.receipt) if taken.offer.site in sites):
            site, told = taken.offer.site, set[str]()
            entrance.start_over(site, taken.repeats)
            for parcel in (parcel for entry in taken.offer.entries for parcel in decode_entry(entry).parcels):
                self.engine.cross(parcel, site)
                told.update(parcel.clocks)
                if parcel.rejected:
                    self.outputs.reject(
                        rejected_from_rows(parcel.rejected).with_columns(key=pl.lit(prefix_of(site)) + pl.col("key"))
                    )
            while entrance.rejected:
                self.outputs.reject(entrance.rejected.pop(0))
            for stream in told & entrance.clocks.keys():
                entrance.clocks[stream].hear(site, record.now, taken.offer.behind)

    def _arrive(self, record: Arrival) -> None:
        source, now, delivery = record.source, record.now, record.delivery
        reader, messages = self._readers[source], delivery.content
        if delivery.notice:
            self.outputs.notice(now, source, delivery.notice, delivery.lost)
        if record.to_recall:
            recalled = self._recall(source, delivery.receipt)
            if messages := recalled.content:
                messages.cut_to(self.plan.flow.sources[source].settings.max_size)
            if recalled.notice:
                self.outputs.warn(now, source, recalled.notice)
        few = None
        if self.merge.is_open and (messages or delivery.table):
            few = reader.read_few(messages, now) if messages else reader.read_few_rows(delivery.table, now)  # type: ignore[arg-type]
        if few:
            rows, stamped = few
            self._hear(source, stamped, rows.time.item(-1), now)
            self.outputs.add_readings(source, rows)
            self.engine.arrive(source, rows, rows.slot if rows.size == 1 else np.unique(rows.slot), now)
            return
        known, latest, newest = len(reader.more_columns), self.early.latest(now), self.driver.newest(source)
        if messages:
            self._take_in(source, reader.read_messages(messages, now, latest, newest), now)
        elif delivery.table:
            self._take_in(source, reader.read_table(delivery.table, latest, newest), now)
        if new := reader.more_columns[known:]:
            advice = "To give it to the steps too, name it in the source's `columns`"
            self.outputs.warn(now, source, f"there is a new column {quoted(new)}, which goes to the store. {advice}")

    def _take_in(self, source: str, read: Read, now: int) -> None:
        for rejected in read.rejected:
            self.outputs.reject(rejected)
        if read.rows is None or not read.rows.height:
            return
        self._hear(source, read.stamped, read.rows["issued"][-1], now)
        waited = source in self.early.rows
        rows = self.early.admit(source, read.rows, now)
        if not waited and source in self.early.rows:
            self.outputs.warn(
                now, source, "rows are stamped in the future. They wait, in case the host's clock is behind"
            )
        self.merge.add(
            source, rows, {lane_name(source, lane): min(known, now + DAY) for lane, known in read.fronts.items()}
        )
        self.deliver(self.merge.release(), now)

    def _hear(self, source: str, stamped: bool, stamp: int, now: int) -> None:
        if stamped and source not in self.stalled:  # a backlog's stamps may agree with a clock that stood still
            self.early.hear(stamp, now)

    def _let_in(self, now: int) -> None:
        for source, rows in self.early.release(now).items():
            self.merge.add(source, rows, {})
        for rejected in self.early.give_up():
            self.outputs.reject(rejected)
        self.deliver(self.merge.release(), now)
