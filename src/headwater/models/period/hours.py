"""How a device's use is shared among the hours of a working day and of a free one."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot

_HOURS = 24
HOURS = np.dtype(
    [
        ("used", "f8", (_HOURS,)),  # today
        ("measured", "f8", (_HOURS,)),  # today, in hours
        ("days", "f8"),
        ("counts", "f8", (2, _HOURS)),
        ("usual", "f8", (2, _HOURS)),
        ("shares", "f8", (2, _HOURS)),
    ]
)

_RATE = 0.07
_EVEN = 0.005  # of a day's use is spread evenly, so that no hour is thought impossible


@hot
def share(hours: Record, free: bool, hour: int) -> float:
    return hours.shares[int(free), hour] or 1 / _HOURS


@hot
def note(hours: Record, hour: int, length: float, used: float) -> None:
    hours.measured[hour] += length
    hours.used[hour] += abs(used)


@hot
def end_day(hours: Record, free: bool) -> None:
    """Learn what was noted. Shares change only here, so that those of one day add up to 1."""
    counts, usual = hours.counts[int(free)], hours.usual[int(free)]
    for hour in range(_HOURS):
        if hours.measured[hour] > 0:
            counts[hour] += 1
            usual[hour] += max(1 / counts[hour], _RATE) * (hours.used[hour] / hours.measured[hour] - usual[hour])
        hours.used[hour] = hours.measured[hour] = 0.0
    hours.days += 1
    for kind in range(2):
        _share_out(hours, kind)


@hot
def _share_out(hours: Record, kind: int) -> None:
    shares, total, unseen = hours.shares[kind], 0.0, 0
    for hour in range(_HOURS):
        source = kind if hours.counts[kind, hour] else 1 - kind
        shares[hour] = hours.usual[source, hour] if hours.counts[source, hour] else np.nan
        total += hours.usual[source, hour]
        unseen += np.isnan(shares[hour])
    # An hour that never has readings, like an inverter's night, turns out to have no use.
    guess = total / (_HOURS - unseen) / hours.days**2
    for hour in range(_HOURS):
        usual = guess if np.isnan(shares[hour]) else shares[hour]
        shares[hour] = (1 - _EVEN) * usual / (total + unseen * guess) + _EVEN / _HOURS if total else 0.0
