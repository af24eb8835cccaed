"""A fault that a test has found. It lasts for as long as the test keeps confirming it."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.core.times import WEEK

SILENT, OUTAGE, NO_VALUE, STUCK, NOISY, DRIFTING, OUT_OF_RANGE, INTERVAL, LAG, PATTERN, MISCOUNT = range(11)
"""The causes: which test spoke."""

CLEAR, FOUND, TOLD, JOINED = range(4)
"""A finding that has `JOINED` those of other columns has no event of its own."""

NEW_NORMAL = 2 * WEEK
"""After this long, what was a fault is how the device works."""

FINDING = np.dtype(
    [
        ("status", "i8"),
        ("cause", "i8"),
        ("start", "i8"),
        ("last", "i8"),  # when it was last confirmed
        ("expires", "i8"),
        ("excess", "f8"),  # the worst so far, in multiples of the test's limit
        ("facts", "f8", (3,)),  # of that moment, for the event's sentence
    ]
)


@hot
def confirm(
    finding: Record, cause: int, since: int, time: int, quiet: int, excess: float, facts: tuple[float, float, float]
) -> None:
    """Say that a fault is there. It ends once `quiet` has passed without another word."""
    if finding.status == CLEAR:
        finding.start = max(since, finding.last + 1) if finding.excess else since
        finding.status, finding.excess, finding.expires = FOUND, 0.0, time
    finding.last, finding.expires = time, max(finding.expires, time + quiet)
    if excess >= finding.excess:
        finding.cause, finding.excess = cause, excess
        finding.facts[0], finding.facts[1], finding.facts[2] = facts


@hot
def is_open(finding: Record) -> bool:
    return finding.status != CLEAR


@hot
def is_normal_by_now(finding: Record, time: int) -> bool:
    return is_open(finding) and time - finding.start > NEW_NORMAL
