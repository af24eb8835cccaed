"""A reservoir run over an array, whose items are their positions."""

import numpy as np

from headwater.core.batch import Floats, Ints, Records
from headwater.core.kernel import kernel
from headwater.models.sampling import reservoir, seeds


@kernel
def choose(length: int, weights: Floats, count: int, replace: bool, seed: int, stream: int) -> Ints:
    """Positions below `length`, in no particular order. No weights mean equal ones."""
    state, entries = np.empty(1, reservoir.RESERVOIR), np.empty(min(count, length), reservoir.ENTRY)
    own, positions = state[0], np.empty(len(entries), np.int64)
    reservoir.start(own, seeds.branch(seed, stream))
    position = 0 if count else length
    while position < length:
        place = reservoir.offer(own, entries, weights[position] if len(weights) else 1.0)
        if place != reservoir.PASSED_OVER:
            positions[place] = position
        position += 1
        if len(weights):
            position += reservoir.skip_weighted(own, weights, position)
        else:
            position += reservoir.skip(own, length - position)
    chosen = reservoir.drawn(own, entries, count, replace)
    for i in range(len(chosen)):
        chosen[i] = positions[chosen[i]]
    return chosen


@kernel
def begin(state: Records, seed: int) -> None:
    reservoir.start(state[0], seeds.branch(seed, 0))


@kernel
def feed(state: Records, entries: Records, weights: Floats, first: int, positions: Ints) -> None:
    """Offer the next part of a stream, which starts at position `first`."""
    for i in range(len(weights)):
        place = reservoir.offer(state[0], entries, weights[i])
        if place != reservoir.PASSED_OVER:
            positions[place] = first + i


@kernel
def finish(state: Records, entries: Records, replace: bool) -> Ints:
    """The places of the sample."""
    return reservoir.drawn(state[0], entries, len(entries), replace)
