"""What the kernels behind `window` have in common."""

from typing import NamedTuple

from headwater.core import queues
from headwater.core.batch import Ints
from headwater.core.kernel import part
from headwater.core.queues import Arrays

BURST = 128
"""A kernel makes room for at most this many rows at a time, so a queue follows its window's size, not a batch's."""


class Series(NamedTuple):
    """Every pair of a column and a window."""

    source: Ints
    period: Ints
    """Indexed [series, (unit, size)]."""
    target: Ints
    """Indexed [series, statistic]: the column to write, or -1."""


@part
def make_room(held: Arrays, place: int, extra: int, width: int, held_bytes: Ints, slot: int) -> int:
    """Make room in a queue and account for it. If it had to grow, say how many rows it holds; else 0."""
    old = held[place]
    new = queues.with_room(old, extra, width)
    if len(new) == len(old) and new.shape[1] == old.shape[1]:
        return 0
    held[place] = new
    held_bytes[slot] += new.nbytes - old.nbytes
    return queues.size(new) if len(new) > len(old) else 0
