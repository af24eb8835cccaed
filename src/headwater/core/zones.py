"""Local time for kernels: a zone is a table of the moments at which its offset from UTC changes."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from headwater.core.batch import Ints
from headwater.core.kernel import hot, kernel
from headwater.core.times import ALWAYS, DAY, DAYS, FIXED, MICROSECOND, NEVER, SECOND, Period

_SINCE, _OFFSET = 0, 1
_SCANNED_SECONDS = range(-631_152_000, 4_102_444_800, 6 * 86_400)  # 1950 to 2100; outside, the nearest offset holds
_FIRST_MONDAY = 4  # 1970-01-05


def zone_tables(names: list[str]) -> Ints:
    """The zones as one array [zone, change, (since, offset)], padded with changes that never come."""
    changes = [_changes(name) for name in names]
    tables = np.full((len(names), max(map(len, changes)), 2), NEVER, np.int64)
    for table, rows in zip(tables, changes, strict=True):
        table[: len(rows)] = rows
    return tables


@cache
def _changes(name: str) -> list[tuple[int, int]]:
    zone = ZoneInfo(name)

    def offset(second: int) -> int:
        utc = datetime(1970, 1, 1, tzinfo=zone) + second * SECOND * MICROSECOND
        return (zone.fromutc(utc).utcoffset() or 0 * MICROSECOND) // MICROSECOND

    changes = [(ALWAYS, offset(_SCANNED_SECONDS.start))]
    for after in _SCANNED_SECONDS if name != "UTC" else ():
        if offset(after) != changes[-1][1]:
            before = after - _SCANNED_SECONDS.step
            while after - before > 1:
                middle = (before + after) // 2
                before, after = (middle, after) if offset(middle) == changes[-1][1] else (before, middle)
            changes.append((after * SECOND, offset(after)))
    return changes


@hot
def to_local(zone: Ints, moment: int) -> int:
    low, high = 0, len(zone)
    while high - low > 1:
        middle = (low + high) >> 1
        if zone[middle, _SINCE] <= moment:
            low = middle
        else:
            high = middle
    return moment + zone[low, _OFFSET]


@kernel
def local_times(zones: Ints, zone_of: Ints, slots: Ints, moments: Ints) -> Ints:
    local = np.empty(len(slots), np.int64)
    for i in range(len(slots)):
        local[i] = to_local(zones[zone_of[slots[i]]], moments[i])
    return local


@hot
def from_local(zone: Ints, local: int) -> int:
    """A repeated local time is its first occurrence. A skipped one moves forward by the gap."""
    with_old_offset = local - (to_local(zone, local - DAY) - (local - DAY))
    with_new_offset = local - (to_local(zone, local + DAY) - (local + DAY))
    if to_local(zone, with_old_offset) != local and to_local(zone, with_new_offset) == local:
        return with_new_offset
    return with_old_offset


@hot
def weekday_of(day: int) -> int:
    """Monday is 0."""
    return (day - _FIRST_MONDAY) % 7


@hot
def first_day_of(month: int) -> int:
    """Months and days both count from January 1970."""
    # In a year that starts in March the leap day comes last, and five months always hold 153 days.
    year, since_march = divmod(month + 1970 * 12 - 2, 12)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * since_march + 2) // 5 - 719_468


@hot
def month_of(day: int) -> int:
    month = day * 4800 // 146_097 + 1  # 400 years hold 4,800 months and 146,097 days
    while first_day_of(month) > day:
        month -= 1
    return month


@hot
def shift(zone: Ints, moment: int, period: Period, times: int) -> int:
    """The moment a number of periods later. Calendar periods keep the local time of day."""
    if period.unit == FIXED:
        return moment + times * period.size
    day, clock = divmod(to_local(zone, moment), DAY)
    if period.unit == DAYS:
        day += times * period.size
    else:
        month = month_of(day)
        target = month + times * period.size
        day = min(first_day_of(target) + day - first_day_of(month), first_day_of(target + 1) - 1)
    return from_local(zone, day * DAY + clock)


@hot
def next_boundary(zone: Ints, moment: int, period: Period, offset: int) -> int:
    """The first boundary between periods at or after a moment. Boundaries lie `offset` after the periods' starts."""
    if period.unit == FIXED:
        return moment + (offset - moment) % period.size
    day = (to_local(zone, moment) - offset) // DAY - 1
    index = (day - _FIRST_MONDAY if period.unit == DAYS else month_of(day)) // period.size
    while True:
        first = index * period.size
        start = first + _FIRST_MONDAY if period.unit == DAYS else first_day_of(first)
        boundary = from_local(zone, start * DAY + offset)
        if boundary >= moment:
            return boundary
        index += 1
