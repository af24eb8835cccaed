"""Brings all devices' rows into one order for a step that crosses keys."""

from collections.abc import Sequence

import numpy as np

from headwater.core import held
from headwater.core.batch import Batch, Ints, grouped
from headwater.core.keys import Keys
from headwater.core.operator import Operator, Turn
from headwater.core.queues import Arrays
from headwater.core.state import TIMER, Entry, Ragged, State
from headwater.core.times import NEVER


class Merged(Operator):
    """Where devices have their own clocks, it holds the rows of those that are ahead until the others catch up."""

    crosses_keys = True

    def __init__(self, inner: Operator, inputs: int, keys: Keys) -> None:
        self.inner, self.keys = inner, keys
        self.outputs, self.patience, self.fan_out = inner.outputs, inner.patience, inner.fan_out
        layout: dict[str, Entry] = dict(inner.layout)
        for place in range(inputs if self.patience else 0):
            layout |= {f"ahead {place}": Ragged(), f"ahead {place} due": TIMER}
        self.layout = layout

    def remarks(self, state: State) -> list[str]:
        return self.inner.remarks(state)

    def conclude(self, state: State) -> list[str]:
        return self.inner.conclude(state)

    def excuse(self, state: State, slots: Ints, length: int) -> None:
        self.inner.excuse(state, slots, length)

    def receive(self, state: State, stream: str, rows: Batch, present: int) -> None:
        self.inner.receive(state, stream, rows, present)

    def step(self, state: State, inputs: Sequence[Batch], turn: Turn) -> dict[str, Batch]:
        if self.patience:
            until = NEVER - 1 if turn.closing else int(turn.until[0])
            inputs = [
                _in_time(state[f"ahead {i}"], state[f"ahead {i} due"], rows, until, turn.slots)
                for i, rows in enumerate(inputs)
            ]
        ranks = self.keys.ranks()
        inputs = [rows.take(np.lexsort((ranks[rows.slot], rows.time, rows.known))) for rows in inputs]
        return {name: grouped(rows) for name, rows in self.inner.step(state, inputs, turn).items()}


def _in_time(ahead: Arrays, due: Ints, rows: Batch, until: int, leaving: Ints) -> Batch:
    if due.min() == NEVER and rows.known.max(initial=until) <= until:
        return rows
    held.hold(ahead, rows)
    slots = np.unique(np.concatenate([rows.slot, leaving, np.flatnonzero(due <= until)]))
    return held.release_known(ahead, slots, np.where(np.isin(slots, leaving), NEVER, until), len(rows.values), due)
