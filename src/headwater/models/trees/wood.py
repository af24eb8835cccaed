"""The arrays that hold one model's trees. Zeros are trees that have seen nothing."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headwater.core.batch import Records
from headwater.models.tasks import Singles

TREE = np.dtype([("age", "i8"), ("splits", "i4"), ("hand", "i4")])
"""`hand` goes round the trials, in search of one that is free."""

NODE = np.dtype([("cut", "f4"), ("feature", "i2"), ("next", "i2")])
"""Features count from one. Rows above the cut go to the node after `next`. Without a feature, `next` is a leaf."""

LEAF = np.dtype([("lessons", "f4"), ("trial", "i4")])
"""Trials count from one."""

TRIAL = np.dtype(
    [("ends", "i8"), ("leaf", "i2"), ("plain", "i2"), ("rows", "i4"), ("squares", "f4"), ("weight_squares", "f4")]
)
"""A leaf's search for a split. It is free from the tree's age at which it ends.

A `plain` one tallies targets in place of residuals, which do not show a feature that only changes the others' slopes.
"""

CUT, WEIGHT, RESIDUALS = range(3)
"""The rows of a feature's tally: its cuts; the weight at or below each; and there, each output's summed residuals."""

CUTS = 8
"""For each feature of a trial. The last is infinite, and so has the totals."""

POOL = 64


class Wood(NamedTuple):
    """All but the pool are indexed by tree first."""

    trees: Records
    nodes: Records
    leaves: Records
    lines: Singles
    """[leaf, output, weight]: each leaf's linear model, with the constant last."""
    trials: Records
    tried: NDArray[np.int16]
    """[trial, place]: the features."""
    tallies: Singles
    """[trial, place, row, cut]"""
    pool: Singles
    """[row, feature]: past rows, among whose values the cuts are chosen."""


class Row(NamedTuple):
    """The task at hand, and room to work in."""

    shifted: Singles
    standardized: Singles
    target: Singles
    """By output."""
    residuals: Singles


class Rules(NamedTuple):
    classifies: bool
    grace: int
    """Rows between two looks at a trial."""
    doubt: float
    """Half the logarithm of one over the chance of a wrong split."""
    tie: float
    rate: float
    """What the leaves' rate of learning settles at."""
