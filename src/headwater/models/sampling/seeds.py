"""Random numbers from SplitMix64. A stream is its seed plus a count, so a state needs only one integer for it."""

import numpy as np

from headwater.core.kernel import at, inline

_GOLDEN, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
_BITS = 52


@inline
def branch(seed: int, number: int) -> int:
    """A seed that has nothing in common with those of other numbers. It is not negative."""
    mixed = (at(seed) + at(number)) * _GOLDEN
    mixed = (mixed ^ (mixed >> at(30))) * _FIRST
    mixed = (mixed ^ (mixed >> at(27))) * _SECOND
    return np.int64((mixed ^ (mixed >> at(31))) >> at(64 - _BITS))  # type: ignore[return-value]


@inline
def uniform(seed: int, number: int) -> float:
    """Between 0 and 1, and neither of them."""
    return (branch(seed, number) + 0.5) / (1 << _BITS)


@inline
def exponential(seed: int, number: int) -> float:
    return -np.log(uniform(seed, number))
