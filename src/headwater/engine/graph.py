"""Passes rows through the steps.

Within one pass every stream is cut into the same parts: ranges of slots with about equally many rows. Threads take
parts, and share each step's state, of which they touch different slots. Joined in order, the parts are the same rows
in the same order, however many threads there are.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from headwater.core.batch import NO_INTS, Batch, Ints, empty_batch, grouped, joined
from headwater.core.errors import HeadwaterError
from headwater.core.keys import PerKey
from headwater.core.operator import Operator, Turn
from headwater.core.state import Entry, Layout, Saved, State, as_bytes, bytes_in, from_bytes
from headwater.core.times import NEVER
from headwater.engine.clocks import Clock, ClockFace
from headwater.engine.workers import Workers
from headwater.flow.flow import Flow
from headwater.flow.plan import Step

Parts: TypeAlias = list[Batch]
WHOLE = (0, NEVER)
"""The bounds of a single part that holds every slot."""

_NO_TURN = Turn(NO_INTS, NO_INTS, False)


class Node:
    """A step with its state."""

    def __init__(self, step: Step, operator: Operator, widths: Iterable[int], origin: str, layout: Layout) -> None:
        self.name, self.reads, self.looks_up, self.origin = step.name, step.reads, step.looks_up, origin
        self.operator, self.layout = operator, layout
        self.state: State = dict.fromkeys(layout)
        self.timed = "due" in layout
        self.nothing = [empty_batch(width) for width in widths]
        self.writes = {output: (step.stream(output), empty_batch(s.width)) for output, s in operator.outputs.items()}


class Pass(NamedTuple):
    bounds: Sequence[int] = WHOLE
    source: str | None = None
    touched: Ints | None = None
    """If rows were pushed to a source: their slots, whose own clocks are the only ones that have moved."""
    closing: Ints | None = None
    """The slots that get no more rows."""
    ending: bool = False
    """Whether that is all of them."""


class Graph:
    def __init__(self, nodes: list[Node], clocks: Mapping[str, Clock], workers: Workers, flow: Flow) -> None:
        self.nodes, self.clocks, self.workers, self.flow = nodes, clocks, workers, flow
        self.crossed: dict[str, int] | None = None
        """From the last pass. Downstream of a step that crosses keys, all slots share its moment."""
        self.changed: PerKey | None = None
        """If given, it gets a 1 for each slot that a step has worked on. Steps that cross keys do not tell."""

    def face(self, stream: str, origin: str, site: str) -> tuple[ClockFace, int | Ints]:
        """The clock that a step on a stream would see, and its `until`."""
        clock, moment = self.clocks[origin], (self.crossed or {}).get(stream)
        if moment is None:
            return clock.face(site), clock.until()
        return ClockFace(moment, moment, moment, moment, clock.present()), moment

    def blamed(self, error: HeadwaterError, node: Node) -> HeadwaterError:
        return self.flow.located(error, "source" if node.name in self.flow.sources else "step", node.name)

    def grow(self, capacity: int) -> None:
        for node, name, entry in self._entries():
            node.state[name] = entry.grown(node.state[name], capacity)

    def size(self) -> int:
        """Of the state, in bytes."""
        return sum(bytes_in(node.state[name]) for node, name, _ in self._entries())

    def clear(self, slots: Ints) -> None:
        for node, name, entry in self._entries():
            entry.clear(node.state[name], slots)

    def save(self, slots: Ints, only: Collection[str] | None = None) -> Saved:
        saved = {"layouts": as_bytes(self._layouts())}
        for node, name, entry in self._entries(only):
            try:
                arrays = entry.save(node.state[name], slots)
            except HeadwaterError as error:
                raise self.blamed(error, node) from error
            saved |= {f"{node.name}/{name}/{label}": array for label, array in arrays.items()}
        return saved

    def load(self, slots: Ints, saved: Saved, only: Collection[str] | None = None) -> None:
        """Load the state of all nodes, or `only` of some."""
        layouts = from_bytes(saved["layouts"])
        for node, name, entry in self._entries(only):
            if layouts.get(f"{node.name}/{name}") != entry.describe():
                raise HeadwaterError("the saved state does not fit this version's steps. Learn again with --relearn")
            prefix = f"{node.name}/{name}/"
            arrays = {path.removeprefix(prefix): array for path, array in saved.items() if path.startswith(prefix)}
            entry.load(node.state[name], slots, arrays)

    def _entries(self, only: Collection[str] | None = None) -> list[tuple[Node, str, Entry]]:
        nodes = [node for node in self.nodes if only is None or node.name in only]
        return [(node, name, entry) for node in nodes for name, entry in node.layout.items()]

    def _layouts(self) -> dict[str, str]:
        return {f"{node.name}/{name}": entry.describe() for node, name, entry in self._entries()}

    def run(self, streams: dict[str, Parts], this: Pass) -> dict[str, Parts]:
        """Add every step's outputs to `streams`. A stream without rows is left out."""
        crossed = self.crossed = {}
        for node in self.nodes:
            clock = self.clocks[node.origin]
            try:
                for name in node.looks_up:
                    if name in streams:
                        node.operator.receive(node.state, name, joined(streams[name]), clock.present())
                inputs = [streams.get(name) for name in node.reads]
                shared = crossed.get(node.reads[0])
                if node.operator.crosses_keys:
                    shared = clock.together(node.operator.patience) if shared is None else shared
                    results = self._step_across(node, inputs, shared, this)
                elif node.timed or any(inputs):
                    until = clock.until() if shared is None else shared
                    touched = this.touched if node.origin == this.source else None
                    step = partial(self._step_part, node, inputs, until, touched, this)
                    results = self.workers.map(step, range(len(this.bounds) - 1))
                else:
                    results = []
            except HeadwaterError as error:
                raise self.blamed(error, node) from error.__cause__
            for output, (stream, nothing) in node.writes.items():
                parts = [result.get(output, nothing) for result in results]
                for part in parts:
                    if len(part.slot):
                        streams[stream] = parts
                        break
                if shared is not None:
                    crossed[stream] = shared
        for parts in streams.values() if self.changed else ():
            for rows in parts:
                self.note(rows.slot)
        return streams

    def note(self, slots: Ints) -> None:
        if self.changed:
            self.changed.values[slots] = 1

    def _step_part(
        self, node: Node, inputs: list[Parts | None], until: int | Ints, touched: Ints | None, this: Pass, part: int
    ) -> dict[str, Batch]:
        batches = [parts[part] if parts else nothing for parts, nothing in zip(inputs, node.nothing, strict=True)]
        if not node.timed:
            return node.operator.step(node.state, batches, _NO_TURN)
        if touched is not None and not isinstance(until, int):
            slots = touched  # no other slot has rows, and no other clock has moved
        else:
            low, high = this.bounds[part], this.bounds[part + 1]
            visit = node.state["due"][low:high] <= (until if isinstance(until, int) else until[low:high])
            for rows in batches:
                visit[rows.slot - low] = True
            slots = visit.nonzero()[0] + low
        self.note(slots)
        if this.closing is not None:
            return self._close_part(node, batches, until, slots, this.closing, this.ending)
        return node.operator.step(node.state, batches, _turn(slots, until)) if len(slots) else {}

    def _close_part(
        self, node: Node, batches: list[Batch], until: int | Ints, slots: Ints, closing: Ints, ending: bool
    ) -> dict[str, Batch]:
        """Closing a few devices can wake others, such as their group. Those get an ordinary step."""
        ours = [np.isin(rows.slot, closing) for rows in batches]
        closed = [rows.where(mask) for rows, mask in zip(batches, ours, strict=True)]
        results = node.operator.step(node.state, closed, _turn(closing, until)._replace(closing=True, ending=ending))
        if len(others := np.setdiff1d(slots, closing)):
            going_on = [rows.where(~mask) for rows, mask in zip(batches, ours, strict=True)]
            for output, rows in node.operator.step(node.state, going_on, _turn(others, until)).items():
                results[output] = grouped(joined([results[output], rows])) if output in results else rows
        return results

    def _step_across(self, node: Node, inputs: list[Parts | None], until: int, this: Pass) -> list[dict[str, Batch]]:
        batches = [joined(parts) if parts else nothing for parts, nothing in zip(inputs, node.nothing, strict=True)]
        leaving = NO_INTS if this.closing is None or this.ending else this.closing
        results = node.operator.step(node.state, batches, Turn(leaving, np.array([until]), this.ending, this.ending))
        if len(this.bounds) == 2:
            return [results]
        return [
            {output: rows.take(np.arange(*np.searchsorted(rows.slot, limits))) for output, rows in results.items()}
            for limits in pairwise(this.bounds)
        ]


def _turn(slots: Ints, until: int | Ints) -> Turn:
    return Turn(slots, np.full(len(slots), until) if isinstance(until, int) else until[slots], False)
