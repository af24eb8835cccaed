"""What the two kernels behind `combine` have in common."""

from typing import NamedTuple

import numpy as np

from headwater.core.batch import Floats, Ints, Records
from headwater.core.kernel import hot

METHODS = ("sum", "mean", "min", "max")
SUM, MEAN, MIN, MAX = range(4)

MEMBER = np.dtype([("newest", "i8")])
GROUP = np.dtype([("done", "i8"), ("clock", "i8"), ("began", "i8"), ("laggard", "i8")])
"""The time of its last output row and when that was known; when its first row came; where to look for a slow member."""


class Members(NamedTuple):
    """Who belongs to which group. The members of the group in slot g are `slots[starts[g]:starts[g + 1]]`."""

    group: Ints
    weight: Floats
    named: bool
    """Whether the flow names the members, so that one is missed even before its first reading."""
    starts: Ints
    slots: Ints


class Rules(NamedTuple):
    columns: Ints
    methods: Ints
    """By column. Marks of made-up values come last, and are combined by their maximum."""
    numbers: int
    """How many columns come before those marks."""
    wait: int
    first_wait: int
    """How long unnamed members have to show themselves before the first interval goes out."""
    max_age: int


@hot
def is_expected(member: Records, members: Members, rules: Rules, slot: int, time: int) -> bool:
    return members.named or member[slot].newest >= time - rules.max_age


@hot
def add(method: int, combined: float, count: float, value: float, weight: float) -> float:
    if method in (SUM, MEAN):
        return value * weight + (combined if count else 0.0)
    return value if count == 0 else min(combined, value) if method == MIN else max(combined, value)


@hot
def result(method: int, combined: float, count: float, expected: int) -> float:
    if count == 0 or (method == SUM and count < expected):
        return np.nan
    return combined / count if method == MEAN else combined
