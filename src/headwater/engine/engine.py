"""An engine holds a plan's state, and moves it on as rows come and time passes."""

from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from headwater.core.batch import Batch, Ints, order_by_slot
from headwater.core.errors import HeadwaterError
from headwater.core.state import Saved, as_bytes, from_bytes
from headwater.core.times import ALWAYS, NEVER, length_of
from headwater.engine.clocks import DeviceClocks, SharedClock
from headwater.engine.gate import Gate
from headwater.engine.graph import WHOLE, Graph, Node, Parts, Pass
from headwater.engine.merge import Merged
from headwater.engine.workers import Workers
from headwater.flow.plan import Plan, Step
from headwater.formats.frames import Unsorted

Timing: TypeAlias = Literal["files", "arrivals", "devices"]
"""Rows come complete and in order of known; or one by one, saying when they arrived; or by each device's own clock."""

_SMALLEST_PART = 8_000  # rows: below that, a thread costs more than it gains


class Engine:
    def __init__(
        self, plan: Plan, timing: Timing, emit: Callable[[dict[str, Parts]], None], workers: Workers | None = None
    ) -> None:
        """`emit` gets each pass's streams, while their slots still stand for the same keys."""
        self.plan, self.keys, self._emit = plan, plan.context.keys, emit
        self._forget_after = length_of(plan.flow.settings.forget_after)
        self._capacity = 0
        self.shared: dict[str, SharedClock] = {}
        self.own: dict[str, DeviceClocks] = {}
        self._gates = {name: self._gate(name, timing) for name in plan.readers}
        nodes = [*self._gates.values(), *map(self._node, plan.steps)]
        self.graph = Graph(nodes, {**self.shared, **self.own}, workers or Workers(), plan.flow)
        self._grow()

    def feed(self, frames: Mapping[str, pl.DataFrame], until: Mapping[str, int]) -> None:
        """Take rows from `RowReader`, sorted by known, and move each source's shared clock on to `until`.

        Devices are forgotten at fixed moments, so that it does not depend on how rows are cut into batches.
        """
        frames = dict(frames)
        delays = {name: length_of(self.plan.readers[name].reading.delay) for name in frames}
        while (sweep := self._next_sweep(frames.values())) <= min(until.values()):
            cuts = {name: rows["known"].search_sorted(sweep - delays[name], "right") for name, rows in frames.items()}
            self._advance({name: rows[: cuts[name]] for name, rows in frames.items()}, dict.fromkeys(until, sweep))
            frames = {name: rows[cuts[name] :] for name, rows in frames.items()}
            self._forget(self._last_active(), sweep)
        self._advance(frames, until)

    def arrive(self, source: str, rows: Batch, slots: Ints, now: int) -> None:
        """Take rows of these slots, each of which has its own clock."""
        if len(self.keys.names) != self._capacity:
            self._grow()
        self.own[source].hear(rows, now)
        self._emit(self.graph.run({self._gates[source].reads[0]: [rows]}, Pass(WHOLE, slots)))

    def tick(self, now: int) -> None:
        """Let time pass without rows."""
        if self.shared:
            return self.feed({}, dict.fromkeys(self.shared, now))
        for clocks in self.own.values():
            clocks.tick(now)
        self._emit(self.graph.run({}, Pass()))
        ahead = [gate.state["active"] for name, gate in self._gates.items() if self.plan.schemas[name].ahead]
        return self._forget(np.max([*ahead, *(clocks.last_arrival() for clocks in self.own.values())], axis=0), now)

    def close(self) -> None:
        """Hand over all that is held back. To go on afterwards, restore a snapshot from before."""
        self._emit(self.graph.run({}, Pass(closing=self.keys.in_use(), ending=True)))

    def snapshot(self, keys: Iterable[str] | None = None) -> Saved:
        """The state of some keys, or of all. It names no slots, so any engine of the same plan can restore it."""
        slots = self.keys.in_use() if keys is None else np.array([self.keys.slots[key] for key in keys], np.int64)
        clocks = {name: clock.moment for name, clock in self.shared.items()}
        texts = list(self.plan.context.texts.by_code.values())
        saved = {"engine": as_bytes({"keys": self.keys.names[slots].tolist(), "clocks": clocks, "texts": texts})}
        for node in self.graph.nodes:
            for name, entry in node.layout.items():
                try:
                    parts = entry.save(node.state[name], slots)
                except HeadwaterError as error:
                    raise self.graph.blamed(error, node) from error
                saved |= {f"{node.name}/{name}/{part}": array for part, array in parts.items()}
        return saved

    def restore(self, saved: Saved) -> None:
        about = from_bytes(saved["engine"])
        slots = self.keys.slots_of(about["keys"])
        self._grow()
        for name, moment in about["clocks"].items():
            self.shared[name].advance(moment)
        for text in about["texts"]:
            self.plan.context.texts.code(text)
        for node in self.graph.nodes:
            for name, entry in node.layout.items():
                prefix = f"{node.name}/{name}/"
                parts = {path.removeprefix(prefix): array for path, array in saved.items() if path.startswith(prefix)}
                entry.load(node.state[name], slots, parts)

    def keys_of(self, source: str) -> set[str]:
        return set(self.keys.names[self._gates[source].state["active"] > ALWAYS])

    def drop(self, slots: Ints) -> None:
        """Free some slots, as after their keys have moved to another engine."""
        for node in self.graph.nodes:
            for name, entry in node.layout.items():
                entry.clear(node.state[name], slots)
        self.keys.release(slots)

    def _advance(self, frames: Mapping[str, pl.DataFrame], until: Mapping[str, int]) -> None:
        plan = self.plan
        tables = {
            name: Unsorted(rows, plan.schemas[name], length_of(plan.readers[name].reading.delay), plan.context)
            for name, rows in frames.items()
            if rows.height
        }
        self._grow()
        orders = {name: order_by_slot(table.slot) for name, table in tables.items()}
        bounds = self._bounds([(table.slot, orders[name]) for name, table in tables.items()])
        streams = {}
        for name, table in tables.items():
            cuts = np.searchsorted(table.slot, bounds, sorter=orders[name])
            parts = [orders[name][start:end] for start, end in pairwise(cuts)]
            streams[self._gates[name].reads[0]] = self.graph.workers.map(table.take, parts)
        for name, moment in until.items():
            self.shared[name].advance(moment)
        self._emit(self.graph.run(streams, Pass(bounds)))

    def _bounds(self, tables: list[tuple[Ints, Ints]]) -> list[int]:
        """Ranges of slots that share out the largest table's rows."""
        slots, order = max(tables, key=lambda table: len(table[0]), default=((), ()))
        count = min(self.graph.workers.count, len(slots) // _SMALLEST_PART)
        return sorted({*WHOLE, *(int(slots[order[len(slots) * part // count]]) for part in range(1, count))})

    def _next_sweep(self, coming: Iterable[pl.DataFrame]) -> int:
        """The first of the fixed moments at which some device can have been silent for long enough."""
        active, period = self._last_active(), max(1, self._forget_after // 2)
        oldest = [int(active[active > ALWAYS].min(initial=NEVER))]
        for rows in (rows for rows in coming if rows.height):
            oldest.append(rows["known"][0] if rows["known"][0] > ALWAYS else rows["time"].min())  # type: ignore[arg-type]
        passed = min(clock.moment for clock in self.shared.values())
        return (max(min(oldest) + self._forget_after - 1, passed) // period + 1) * period

    def _last_active(self) -> Ints:
        return np.max([gate.state["active"] for gate in self._gates.values()], axis=0)

    def _forget(self, last_active: Ints, now: int) -> None:
        silent = np.flatnonzero((last_active > ALWAYS) & (last_active <= now - self._forget_after))
        if len(silent):
            self._emit(self.graph.run({}, Pass(closing=silent)))
            self.drop(silent)

    def _grow(self) -> None:
        if self._capacity != self.keys.capacity:
            self._capacity = self.keys.capacity
            for node in self.graph.nodes:
                for name, entry in node.layout.items():
                    node.state[name] = entry.grown(node.state[name], self._capacity)

    def _gate(self, source: str, timing: Timing) -> Node:
        reading, schema = self.plan.readers[source].reading, self.plan.schemas[source]
        lateness = length_of(reading.lateness)
        gate = Gate(schema, timing == "files" and not reading.arrived, lateness, waits=timing != "devices")
        layout = {**gate.layout, **(DeviceClocks.layout if timing == "devices" else {})}
        node = Node(Step(source, gate, [f"{source} as read"], []), gate, [schema.width], source, layout)
        if timing == "devices":
            self.own[source] = DeviceClocks(node.state, lateness)
        else:
            self.shared[source] = SharedClock()
        return node

    def _node(self, step: Step) -> Node:
        operator = Merged(step.operator, len(step.reads), self.keys) if step.operator.crosses_keys else step.operator
        widths = [self.plan.schemas[stream].width for stream in step.reads]
        return Node(step, operator, widths, self.plan.origins[step.reads[0]], operator.layout)
