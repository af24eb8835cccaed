"""Moments and lengths of time. Inside headwater both are microseconds, and moments count from 1970 in UTC."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY

NEVER = 2**62
ALWAYS = -NEVER
"""Before every moment: when a `known_ahead` row became known."""

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime(1800, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
LATEST = (datetime(2200, 1, 1, tzinfo=UTC) - EPOCH) // MICROSECOND
"""Stamps lie between these two, where a float64 holds every microsecond exactly."""

SILENCE = 14 * DAY
"""Nothing more is issued for a device that has been silent for longer."""

FIXED, DAYS, MONTHS = 0, 1, 2

_FIXED_UNITS = {"h": HOUR, "m": MINUTE, "min": MINUTE, "s": SECOND, "ms": 1000, "us": 1}
_CALENDAR_UNITS = {"d": (DAYS, 1), "w": (DAYS, 7), "mo": (MONTHS, 1), "y": (MONTHS, 12)}
_LENGTHS = {**_FIXED_UNITS, "d": DAY, "w": WEEK}
_TERM = r"(\d{1,12}(?:\.\d+)?)\s*(min|mo|ms|us|[smhdwy])\s*"
_LONGEST = 40 * 366 * DAY


class Period(NamedTuple):
    """A number of microseconds, of local days or of local months."""

    unit: int
    size: int

    @property
    def length(self) -> int:
        """The usual length in microseconds."""
        return self.size * (1, DAY, 2_629_800 * SECOND)[self.unit]


def parse_period(text: str) -> Period:
    """Read `90s`, `1h30m` or `24h` as fixed lengths, and `1d`, `1w`, `1mo` or `1y` as calendar periods."""
    terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text.strip()) else []
    if len(terms) == 1 and terms[0][1] in _CALENDAR_UNITS and terms[0][0].isdigit():
        unit, size = _CALENDAR_UNITS[terms[0][1]]
        period = Period(unit, size * int(terms[0][0]))
    elif terms and all(name in _LENGTHS for _, name in terms):
        period = Period(FIXED, round(sum(float(number) * _LENGTHS[name] for number, name in terms)))
    else:
        raise ValueError(f'"{text}" is not a length of time. Write it like 10s, 15m, 24h, 1d, 1w, 1mo or 1y')
    if period.length > _LONGEST:
        raise ValueError(f'"{text}" is longer than the limit of 40 years')
    return period


def length_of(text: str) -> int:
    return parse_period(text).length


def describe_length(length: int) -> str:
    name = next(name for name, size in _FIXED_UNITS.items() if length % size == 0)
    return f"{length // _FIXED_UNITS[name]}{name}"


def wall_clock() -> int:
    return time.time_ns() // 1000


def to_moment(stamp: datetime) -> int:
    return (stamp - EPOCH) // MICROSECOND


def to_datetime(moment: int) -> datetime:
    return EPOCH + timedelta(microseconds=moment)
