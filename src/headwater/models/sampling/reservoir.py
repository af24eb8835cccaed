"""A weighted sample of a stream of unknown length. With equal weights it is uniform.

The paper keeps the largest keys u^(1/w). The same items have the smallest ranks -log(u)/w, which do not round to 0 or 1
for extreme weights. In order of rank, the items are successive draws without replacement.
"""

import numpy as np

from headwater.core.batch import Floats, Ints, Record, Records
from headwater.core.kernel import at, hot, inline, part
from headwater.models.sampling import seeds

RESERVOIR = np.dtype(
    [("seed", "i8"), ("draws", "i8"), ("seen", "i8"), ("size", "i8"), ("weight", "f8"), ("luck", "f8"), ("bar", "f8")]
)
"""`seen` and `weight` cover all that was offered. `bar` is the rank to beat."""
ENTRY = np.dtype([("rank", "f8"), ("weight", "f8"), ("place", "i8")])
"""Once they are all in use, the entries are a heap with the highest rank first. The caller keeps items by `place`."""

PASSED_OVER = -1


@hot
def start(reservoir: Record, seed: int) -> None:
    reservoir.seed, reservoir.draws, reservoir.seen, reservoir.size = seed, 1, 0, 0
    reservoir.weight, reservoir.luck, reservoir.bar = 0.0, seeds.exponential(seed, 0), np.inf


@inline
def offer(reservoir: Record, entries: Records, weight: float) -> int:
    """The place at which to keep the next item, or `PASSED_OVER`. Only finite, positive weights count."""
    if not 0 < weight < np.inf:
        return PASSED_OVER
    reservoir.seen += 1
    reservoir.weight += weight
    # What is left of an exponential number is one again. So only items that get in need a new one.
    if reservoir.luck >= weight * reservoir.bar:
        reservoir.luck -= weight * reservoir.bar
        return PASSED_OVER
    return _admit(reservoir, entries, weight)


@inline
def skip(reservoir: Record, most: int) -> int:
    """Pass over the coming items of weight 1 that would not get in, all at once, and count them."""
    count = int(min(reservoir.luck / reservoir.bar, most))
    if count:
        reservoir.seen += count
        reservoir.weight += count
        reservoir.luck = max(reservoir.luck - count * reservoir.bar, 0.0)
    return count


@inline
def skip_weighted(reservoir: Record, weights: Floats, first: int) -> int:
    """The same for the positive weights from `first` on. Unlike with `offer`, the sums stay in registers."""
    luck, total, count = reservoir.luck, reservoir.weight, 0
    for position in range(first, len(weights)):
        weight = weights[at(position)]
        if not (weight > 0 and luck >= weight * reservoir.bar):
            break
        luck, total, count = luck - weight * reservoir.bar, total + weight, count + 1
    reservoir.luck, reservoir.weight, reservoir.seen = luck, total, reservoir.seen + count
    return count


@inline
def _admit(reservoir: Record, entries: Records, weight: float) -> int:
    rank, reservoir.luck = reservoir.luck / weight, seeds.exponential(reservoir.seed, reservoir.draws)
    reservoir.draws += 1
    if reservoir.size == len(entries):
        place = entries[0].place
        _sink(entries, len(entries), 0, rank, weight, place)
    else:
        place = reservoir.size
        _put(entries[place], rank, weight, place)
        reservoir.size += 1
        if reservoir.size < len(entries):
            return place
        _make_heap(entries, len(entries))
    reservoir.bar = entries[0].rank
    return place


@part
def drawn(reservoir: Record, entries: Records, count: int, replace: bool) -> Ints:
    """The places of a sample no larger than the entries. Afterwards the reservoir must `start` anew."""
    size = reservoir.size
    if replace or count < size:
        _sort(entries, size)
    places = np.empty(count if replace and size else min(count, size), np.int64)
    if replace:
        _repeat(reservoir, entries, np.empty(size), places)
    else:
        for i in range(len(places)):
            places[i] = entries[i].place
    return places


@hot
def _repeat(reservoir: Record, entries: Records, sums: Floats, places: Ints) -> None:
    """With replacement, a draw hits an item drawn before, by its share of all weight, or else the next in rank."""
    used, covered = 0, 0.0
    for i in range(len(places)):
        target = seeds.uniform(reservoir.seed, reservoir.draws + i) * reservoir.weight
        if target >= covered and used < reservoir.size:
            covered += entries[used].weight
            sums[used], places[i] = covered, entries[used].place
            used += 1
        else:
            low, length = 0, used
            while length > 1:
                half = length >> 1
                low, length = low + half * (sums[low + half - 1] <= target), length - half
            places[i] = entries[low].place


@inline
def _put(entry: Record, rank: float, weight: float, place: int) -> None:
    entry.rank, entry.weight, entry.place = rank, weight, place


@inline
def _sink(entries: Records, size: int, hole: int, rank: float, weight: float, place: int) -> None:
    """Put an entry into a hole of the heap, or as far below as it belongs."""
    child = 2 * hole + 1
    while child < size:
        child += entries[at(min(child + 1, size - 1))].rank > entries[at(child)].rank
        higher = entries[at(child)]
        if higher.rank <= rank:
            break
        _put(entries[at(hole)], higher.rank, higher.weight, higher.place)
        hole, child = child, 2 * child + 1
    _put(entries[at(hole)], rank, weight, place)


@hot
def _make_heap(entries: Records, size: int) -> None:
    for hole in range(size // 2 - 1, -1, -1):
        _sink(entries, size, hole, entries[hole].rank, entries[hole].weight, entries[hole].place)


@hot
def _sort(entries: Records, size: int) -> None:
    _make_heap(entries, size)
    for last in range(size - 1, 0, -1):
        rank, weight, place = entries[last].rank, entries[last].weight, entries[last].place
        _put(entries[last], entries[0].rank, entries[0].weight, entries[0].place)
        _sink(entries, last, 0, rank, weight, place)
