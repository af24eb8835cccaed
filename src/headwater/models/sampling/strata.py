"""How many rows each stratum gets: the paper's equations 1 to 4."""

import numpy as np

from headwater.core.batch import Ints
from headwater.core.kernel import hot, kernel


@kernel
def allocate(counts: Ints, limit: int, margin: float) -> Ints:
    """What each needs for the margin of error or, if the limit does not allow that, a share in proportion to it."""
    needed, whole_rows = 0.0, 0
    for count in counts:
        needed += _needs(count, margin)
        whole_rows += int(np.ceil(_needs(count, margin)))
    sizes, left = np.empty(len(counts), np.int64), limit
    for i in range(len(counts)):
        need = _needs(counts[i], margin)
        sizes[i] = np.ceil(need) if whole_rows <= limit else min(np.floor(limit * need / needed), np.ceil(need))
        left -= sizes[i]
    for i in range(len(counts)):  # rounding down must not lose the rare strata while there is room
        if left and counts[i] and not sizes[i]:
            sizes[i], left = 1, left - 1
    return sizes


def largest_share(limit: int, margin: float) -> int:
    """No stratum gets more, however many rows it has."""
    return int(min(limit, np.ceil(1 / margin**2))) if margin**2 else limit


@hot
def _needs(count: int, margin: float) -> float:
    """Yamane's formula."""
    return count / (1 + count * margin**2)
