"""An engine holds a plan's state, and moves it on as rows come and time passes."""

from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice, pairwise
from typing import TypeAlias

import numpy as np
import polars as pl

from headwater.core.batch import Batch, Ints, order_by_slot
from headwater.core.errors import HeadwaterError
from headwater.core.keys import MOST_TEXTS
from headwater.core.state import Saved, as_bytes, from_bytes
from headwater.core.times import ALWAYS, NEVER, length_of
from headwater.engine.clocks import DeviceClocks, SharedClock, Timing
from headwater.engine.gate import Gate
from headwater.engine.graph import WHOLE, Graph, Node, Parts, Pass
from headwater.engine.links.entrance import Entrance
from headwater.engine.links.exit import Exit
from headwater.engine.links.parcels import Parcel
from headwater.engine.merge import Merged
from headwater.engine.workers import Workers
from headwater.flow.plan import CELLS_AT_WORK, Plan, Step
from headwater.formats.frames import RowArrays, coded, slots_of

Frames: TypeAlias = Mapping[str, pl.DataFrame]
"""Rows by source."""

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
        self.entrance, self.exits = Entrance(plan), list[Exit]()
        self.graph = Graph(nodes, {**self.shared, **self.own, **self.entrance.clocks}, workers or Workers(), plan.flow)
        self.constants, self._texts_kept = set(plan.context.texts.by_code), 0
        """The codes of the flow's own texts."""
        self.on_drop: Callable[[Ints], None] = lambda slots: None
        self._grow()

    def feed(self, frames: Frames, until: Mapping[str, int]) -> int:
        """Take rows from `RowReader`, sorted by known, and move each source's shared clock on to `until`.

        Returns the most cells that one stream took, by which a caller can size the next batch.
        Devices are forgotten at fixed moments, so that it does not depend on how rows are cut into batches.
        """
        moving = [clock.moment for name, clock in self.shared.items() if until[name] > clock.moment]
        sweep, largest = min(moving, default=NEVER), 0
        while (sweep := self._next_sweep(sweep, frames.values(), until)) <= max(until.values()):
            known, frames = self.split(frames, sweep)
            largest = max(largest, self._advance(known, {name: min(sweep, moment) for name, moment in until.items()}))
            self._forget(self._last_active(sweep, until), sweep)
        return max(largest, self._advance(frames, until))

    def split(self, frames: Frames, moment: int) -> tuple[Frames, Frames]:
        """Of rows as `feed` takes them, those that are known by a moment and the rest."""
        known, rest = {}, {}
        for name, rows in frames.items():
            cut = rows["known"].search_sorted(moment - self.plan.readers[name].delay, "right")
            known[name], rest[name] = rows[:cut], rows[cut:]
        return known, rest

    def arrive(self, source: str, rows: Batch, slots: Ints, now: int) -> None:
        """Take rows of these slots, each of which has its own clock."""
        if len(self.keys.names) != self._capacity:
            self._grow()
        self.own[source].hear(rows, now)
        self._pass({self._gates[source].reads[0]: [rows]}, Pass(WHOLE, source, slots))

    def cross(self, parcel: Parcel, site: str = "") -> None:
        """Go on with the passes of another part of the flow."""
        if jump := parcel.jump:
            for stream in jump.exempt.keys() & self.plan.linked.keys():
                exempt = self.entrance.slots(jump.exempt[stream], site)
                among = self.entrance.slots_at(site) if jump.among is None else self.entrance.slots(jump.among, site)
                self._grow()
                self._excuse(stream, np.setdiff1d(among, exempt), jump.length)
        elif parcel.ending:
            self.close(self.entrance.open(parcel, site))
        elif parcel.closing:
            self._seal()
            self._leave(np.unique(self.entrance.slots(parcel.closing, site)), self.entrance.open(parcel, site))
        else:
            self.take(self.entrance.open(parcel, site))

    def take(self, streams: dict[str, Parts]) -> None:
        """Rows of linked streams, whose clocks have been set."""
        self._grow()
        self._pass(streams, Pass())

    def tick(self, now: int, stalled: Collection[str] = ()) -> None:
        """Let time pass without rows, except for `stalled` sources, which may have some on the way.

        A shared clock stops just short of now, since rows may yet arrive at it.
        """
        if self.shared:
            self.feed({}, dict.fromkeys(self.shared, now - 1))
            return
        for name, clocks in self.own.items():
            if name not in stalled:
                clocks.tick(now)
        self._pass({}, Pass())
        if stalled or not self.own:
            return
        ahead = [gate.state["active"] for name, gate in self._gates.items() if self.plan.schemas[name].ahead]
        self._forget(np.max([*ahead, *(clocks.last_arrival() for clocks in self.own.values())], axis=0), now)

    def jump(self, length: int) -> None:
        """The host's clock was set forward by this much."""
        self.graph.note(self.keys.in_use())
        for source, clocks in self.own.items():
            self._excuse(source, clocks.jump(length), length)

    def close(self, linked: Mapping[str, Parts] = {}) -> None:
        """Hand over all that is held back. To go on afterwards, restore a snapshot from before."""
        self._grow()
        self._seal()
        self._pass(dict(linked), Pass(closing=self.keys.in_use(), ending=True))

    def remarks(self) -> list[str]:
        return [remark for node in self.graph.nodes for remark in node.operator.remarks(node.state)]

    def conclude(self) -> list[str]:
        return [remark for node in self.graph.nodes for remark in node.operator.conclude(node.state)]

    def snapshot(
        self,
        keys: Iterable[str] | None = None,
        constants: Iterable[float] | None = None,
        only: Collection[str] | None = None,
        texts_from: int = 0,
    ) -> Saved:
        """The state of some keys, or of all. It names no slots, so any engine of the same plan can restore it.

        With the codes of the flow's own `constants`, all other texts that the state does not hold are forgotten.
        It may be `only` of some sources and steps, and leave out the texts that came before a place.
        """
        slots = self.keys.in_use() if keys is None else np.array([self.keys.slots[key] for key in keys], np.int64)
        arrays = self.graph.save(slots, only) | self.entrance.save(slots)
        if constants is not None:
            self.plan.context.texts.keep_only(arrays.values(), constants)
        about = {
            "keys": self.keys.names[slots].tolist(),
            "clocks": {name: clock.moment for name, clock in self.shared.items()},
            "texts": list(islice(self.plan.context.texts.by_code.values(), texts_from, None)),
        }
        return {"engine": as_bytes(about), **arrays}

    def prune_texts(self) -> None:
        """Each event has a sentence of its own, which is not needed once it is among the results."""
        texts = self.plan.context.texts
        if len(texts.by_code) > self._texts_kept + MOST_TEXTS // 4:
            self._seal()
            shares = np.array_split(slots := self.keys.in_use(), len(slots) // _SMALLEST_PART + 1)
            texts.keep_only((array for own in shares for array in self.graph.save(own).values()), self.constants)
            self._texts_kept = len(texts.by_code)

    def restore(self, saved: Saved, only: Collection[str] | None = None) -> None:
        """Take over a snapshot's state: all of it, or `only` that of some sources and steps."""
        about = from_bytes(saved["engine"])
        slots = self.keys.slots_of(about["keys"])
        self._grow()
        self.graph.load(slots, saved, only)
        self.entrance.load(slots, saved)
        for name, moment in about["clocks"].items():
            if only is None or name in only:
                self.shared[name].set(moment)
        for text in about["texts"]:
            self.plan.context.texts.code(text)

    def catch_up(self, saved: Saved, sources: Collection[str]) -> None:
        """After the same rows as a snapshot's engine has had from these sources, let as much time pass as it has."""
        about = from_bytes(saved["engine"])
        slots = self.keys.slots_of(about["keys"])
        self._grow()
        self.entrance.load(slots, saved)
        if self.shared:
            self.feed({}, {name: about["clocks"][name] if name in sources else ALWAYS for name in self.shared})
            return
        for name in sources:
            self.own[name].catch_up(slots, saved[f"{name}/clock/values"], saved[f"{name}/heard/values"])
        self._pass({}, Pass())

    def seen_by(self, source: str) -> Ints:
        """The slots that have had rows of it."""
        return np.flatnonzero(self._gates[source].state["active"] > ALWAYS)

    def newest(self, source: str) -> Ints:
        """By slot, the time of the last row that a source has passed on, or `ALWAYS`."""
        return self._gates[source].state["passed"]["time"]

    def weigh(self) -> int:
        """The state's bytes, if a server limits them."""
        if not (fence := self.plan.context.fence):
            return 0
        if (size := self.graph.size()) > fence.memory:
            raise HeadwaterError(
                f"its state needs {size / 1e6:,.1f} MB, over its `memory` of {fence.memory / 1e6:,g} MB"
            )
        return size

    def drop(self, slots: Ints) -> None:
        """Free some slots, as after their keys have moved to another engine."""
        for exit in self.exits:
            exit.part_with(slots)
        self.on_drop(slots)
        self.graph.clear(slots)
        self.keys.release(slots)

    def _pass(self, streams: dict[str, Parts], this: Pass) -> None:
        self._emit(self.graph.run(streams, this))
        for exit in self.exits:
            exit.add(streams)

    def _seal(self) -> None:
        for exit in self.exits:
            exit.seal_all()

    def _leave(self, slots: Ints, streams: dict[str, Parts]) -> None:
        self._grow()
        self._pass(streams, Pass(closing=slots))
        self.drop(slots)

    def _excuse(self, origin: str, slots: Ints, length: int) -> None:
        for exit in self.exits:
            exit.jump(origin, slots, length)
        for node in self.graph.nodes:
            if node.origin == origin:
                node.operator.excuse(node.state, slots, length)

    def _advance(self, frames: Frames, until: Mapping[str, int]) -> int:
        plan = self.plan
        tables = {
            name: RowArrays(rows, self._slots(rows["key"]), plan.schemas[name], plan.readers[name].delay, plan.context)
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
        self._pass(streams, Pass(bounds))
        cells = (sum(rows.values.size + rows.size * CELLS_AT_WORK for rows in parts) for parts in streams.values())
        return max(cells, default=0)

    def _slots(self, keys: pl.Series) -> Ints:
        size = max(_SMALLEST_PART, -(-len(keys) // self.graph.workers.count))
        pieces = [keys[start : start + size] for start in range(0, len(keys), size)]
        return slots_of(self.graph.workers.map(coded, pieces), self.keys)

    def _bounds(self, tables: list[tuple[Ints, Ints]]) -> list[int]:
        """Ranges of slots that share out the largest table's rows."""
        slots, order = max(tables, key=lambda table: len(table[0]), default=((), ()))
        count = min(self.graph.workers.count, len(slots) // _SMALLEST_PART)
        return sorted({*WHOLE, *(int(slots[order[len(slots) * part // count]]) for part in range(1, count))})

    def _next_sweep(self, passed: int, coming: Iterable[pl.DataFrame], until: Mapping[str, int]) -> int:
        """The first of the fixed moments at which some device can have been silent for long enough."""
        active, period = self._last_active(passed + 1, until), max(1, self._forget_after // 2)
        oldest = [int(active[active > ALWAYS].min(initial=NEVER))]
        for rows in (rows for rows in coming if rows.height):
            oldest.append(rows["known"][0] if rows["known"][0] > ALWAYS else rows["time"].min())  # type: ignore[arg-type]
        return (max(min(oldest) + self._forget_after - 1, passed) // period + 1) * period

    def _last_active(self, moment: int, until: Mapping[str, int]) -> Ints:
        """By slot. A source whose clock stops before the moment keeps its devices."""
        actives = {name: gate.state["active"] for name, gate in self._gates.items()}
        return np.max(
            [a if until[name] >= moment else np.where(a > ALWAYS, NEVER, a) for name, a in actives.items()], axis=0
        )

    def _forget(self, last_active: Ints, now: int) -> None:
        silent = np.flatnonzero((last_active > ALWAYS) & (last_active <= now - self._forget_after))
        if len(silent):
            self._seal()
            self._leave(silent, {})

    def _grow(self) -> None:
        if self._capacity != self.keys.capacity:
            self._capacity = self.keys.capacity
            self.graph.grow(self._capacity)
            self.weigh()

    def _gate(self, source: str, timing: Timing) -> Node:
        reader, schema = self.plan.readers[source], self.plan.schemas[source]
        gate = Gate(schema, timing, reader.lateness, self.plan.is_ordered(source))
        layout = {**gate.layout, **(DeviceClocks.layout if timing == "devices" else {})}
        node = Node(Step(source, gate, [f"{source} as read"], []), gate, [schema.width], source, layout)
        if timing == "devices":
            self.own[source] = DeviceClocks(node.state, reader.lateness, reader.delay)
        else:
            self.shared[source] = SharedClock()
        return node

    def _node(self, step: Step) -> Node:
        operator = Merged(step.operator, len(step.reads), self.keys) if step.operator.crosses_keys else step.operator
        widths = [self.plan.schemas[stream].width for stream in step.reads]
        return Node(step, operator, widths, self.plan.origins[step.reads[0]], operator.layout)
