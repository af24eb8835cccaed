"""Rows of many devices, as the engine and the operators pass them around."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from headwater.core.kernel import at, hot, kernel

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Records: TypeAlias = NDArray[Any]
Record: TypeAlias = Any

NO_INTS: Ints = np.empty(0, np.int64)
_BLOCK = 64  # rows


class Batch(NamedTuple):
    """Rows grouped by ascending slot. Each slot's rows are in the order in which they became known.

    Nobody changes a batch once it is made. All its arrays are contiguous, so a kernel compiles only once.
    """

    slot: Ints
    time: Ints
    known: Ints
    issued: Ints
    """Equal to `time`, except in a stream of forecasts."""
    values: Floats
    """Indexed [column, row], with NaN for a missing value."""

    @property
    def size(self) -> int:
        return len(self.slot)

    def take(self, rows: Ints) -> "Batch":
        time = self.time[rows]
        issued = time if self.issued is self.time else self.issued[rows]
        return Batch(self.slot[rows], time, self.known[rows], issued, self.values.take(rows, axis=1))

    def where(self, keep: NDArray[np.bool_]) -> "Batch":
        return self if keep.all() else self.take(keep.nonzero()[0])

    def with_values(self, values: Floats) -> "Batch":
        return Batch(self.slot, self.time, self.known, self.issued, values)

    def widened(self, columns: int) -> "Batch":
        """A copy with room for more columns, for an operator to fill in."""
        values = np.empty((len(self.values) + columns, len(self.slot)))
        values[: len(self.values)] = self.values
        return self.with_values(values)


def empty_batch(width: int) -> Batch:
    return Batch(NO_INTS, NO_INTS, NO_INTS, NO_INTS, np.empty((width, 0)))


def joined(batches: Sequence[Batch]) -> Batch:
    """One batch after the other. The result is grouped by slot only if their slots follow each other."""
    if len(batches) == 1:
        return batches[0]
    return Batch(*(np.concatenate(arrays, axis=-1) for arrays in zip(*batches, strict=True)))


def grouped(rows: Batch) -> Batch:
    """Group rows by slot, keeping each slot's order."""
    return rows.take(order_by_slot(rows.slot)) if rows.size > 1 else rows


@kernel
def order_by_slot(slot: Ints) -> Ints:
    """A stable counting sort."""
    highest = 0
    for value in slot:
        highest = max(highest, value)
    place = np.empty(highest + 2, np.int64)
    for i in range(len(place)):
        place[i] = 0
    for value in slot:
        place[value + 1] += 1
    for i in range(1, len(place)):
        place[i] += place[i - 1]
    order = np.empty(len(slot), np.int64)
    for row in range(len(slot)):
        order[place[slot[row]]] = row
        place[slot[row]] += 1
    return order


@hot
def run_end(slots: Ints, start: int, slot: int) -> int:
    """Where the rows of a slot end, given where they would start."""
    while start < len(slots) and slots[start] == slot:
        start += 1
    return start


@hot
def has_value(rows: Batch, row: int, columns: Ints) -> bool:
    found = False
    for column in columns:
        found |= not np.isnan(rows.values[column, row])
    return found


@kernel
def by_row(values: Floats, columns: Ints) -> Floats:
    """Some columns, indexed [row, column]. It goes in blocks that stay in the cache."""
    table = np.empty((values.shape[1], len(columns)))
    for start in range(0, len(table), _BLOCK):
        for place in range(len(columns)):
            column = values[columns[place]]
            for row in range(at(start), at(min(start + _BLOCK, len(table)))):
                table[row, place] = column[row]
    return table


def new_batch(size: int, width: int) -> Batch:
    """A batch for a kernel to fill."""
    slot, time, known, issued = np.empty((4, size), np.int64)
    return Batch(slot, time, known, issued, np.empty((width, size)))
