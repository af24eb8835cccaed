"""Queues of rows for kernels, each in one array whose first row says which of the others are in use.

The rows in use are contiguous, so a queue can be searched like any sorted array.
"""

from typing import Any, TypeAlias

import numpy as np

from headwater.core.batch import Floats
from headwater.core.kernel import at, hot, part

Arrays: TypeAlias = Any
"""A Numba list of two-dimensional float arrays: what a `Ragged` entry of a layout becomes."""

_HEAD, _SIZE = 0, 1  # both zero in an array that was never used


@hot
def head(queue: Floats) -> int:
    return int(queue[0, _HEAD]) + 1


@hot
def tail(queue: Floats) -> int:
    """One past the last row."""
    return head(queue) + int(queue[0, _SIZE])


@hot
def size(queue: Floats) -> int:
    return int(queue[0, _SIZE])


@hot
def set_bounds(queue: Floats, first: int, end: int) -> None:
    queue[0, _HEAD] = first - 1
    queue[0, _SIZE] = end - first


@hot
def copy_row(source: Floats, row: int, target: Floats, place: int) -> None:
    for field in range(source.shape[1]):
        target[place, field] = source[row, field]


@hot
def insert(queue: Floats, place: int) -> None:
    """Open a row at `place`, which may be the tail. There must be room."""
    for row in range(tail(queue), place, -1):
        copy_row(queue, row - 1, queue, row)
    queue[0, _SIZE] += 1


@hot
def append(queue: Floats) -> int:
    """Open a row at the tail, and say which it is. There must be room."""
    queue[0, _SIZE] += 1
    return tail(queue) - 1


@hot
def first_after(queue: Floats, field: int, value: float) -> int:
    """The first row whose field exceeds a value, in a queue that is sorted by that field."""
    low, high = head(queue), tail(queue)
    while low < high:
        middle = (low + high) >> 1
        if queue[middle, field] <= value:
            low = middle + 1
        else:
            high = middle
    return low


@hot
def row_with(queue: Floats, field: int, value: float) -> tuple[int, bool]:
    """The row with a value in the field that the queue is sorted by, and whether it is new and otherwise zero."""
    place = first_after(queue, field, value)
    if place > head(queue) and queue[place - 1, field] == value:
        return place - 1, False
    insert(queue, place)
    for other in range(queue.shape[1]):
        queue[place, other] = 0.0
    queue[place, field] = value
    return place, True


@part
def zeros(rows: int, width: int) -> Floats:
    array = np.empty((rows, width))
    cells = array.flat
    for cell in range(at(rows * width)):
        cells[cell] = 0.0
    return array


@part
def with_room(queue: Floats, extra: int, width: int) -> Floats:
    """The queue, or a copy that must take its place, with room for more rows and not much more than that."""
    count, capacity = size(queue), len(queue) - 1
    needed = count + extra
    wasteful = capacity > 4 * needed + 16
    if tail(queue) + extra <= len(queue) and not wasteful:
        return queue
    # Some slack after each move keeps the cost per row constant.
    target = zeros(1 + needed + count // 2 + 2, width) if wasteful or needed + count // 4 > capacity else queue
    old, new, first = queue.flat, target.flat, head(queue) * width
    for cell in range(count * width):
        new[at(width + cell)] = old[at(first + cell)]
    set_bounds(target, 1, 1 + count)
    return target
