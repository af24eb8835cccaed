"""Stamps that keep a new, steady distance from the moments at which their rows arrive."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot
from headwater.core.times import MINUTE
from headwater.models.health.finding import LAG, confirm, is_normal_by_now

LAGS = np.dtype(
    [
        ("settled", "i8"),
        ("usual", "i8"),
        ("last", "i8"),
        ("jitter", "f8"),  # the mean change from one row to the next
        ("level", "i8"),  # the lag at the start of the present spell of like lags
        ("rows", "i8"),
        ("first_time", "i8"),
        ("first_arrival", "i8"),
    ]
)

_LEAST_ERROR = 5 * MINUTE
_JITTERS = 6.0
_FEWEST_ROWS, _SHORTEST_SPELL = 4, 10 * MINUTE  # a backlog is late too, but it comes at once and catches up
_MEMORY = 100  # rows


@hot
def judge(lags: Record, finding: Record, time: int, arrival: int, step: int) -> None:
    lag, limit = arrival - time, max(_LEAST_ERROR, _JITTERS * lags.jitter)
    lags.jitter += (min(abs(lag - lags.last), limit / 2) - lags.jitter) / _MEMORY
    if not lags.rows or abs(lag - lags.level) > limit / 2:
        lags.level, lags.rows, lags.first_time, lags.first_arrival = lag, 0, time, arrival
    lags.last, lags.rows = lag, lags.rows + 1
    if lags.rows < _FEWEST_ROWS or arrival - lags.first_arrival < _SHORTEST_SPELL:
        return
    # A lag that was always there may be transport, and one that goes away is no fault. But no row comes early.
    if not lags.settled or abs(lag) < limit / 2:
        lags.settled, lags.usual = 1, max(lag, 0)
    if is_normal_by_now(finding, time):
        lags.usual = lag
    if abs(lag - lags.usual) > limit:
        facts = float(lag), float(lags.usual), 0.0
        quiet = 2 * max(_FEWEST_ROWS * step, _SHORTEST_SPELL)
        confirm(finding, LAG, lags.first_time, time, quiet, abs(lag - lags.usual) / limit, facts)
