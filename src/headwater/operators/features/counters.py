"""What was used between two readings of a cumulative counter."""

import numpy as np

from headwater.core.batch import Record
from headwater.core.kernel import hot

COUNTER = np.dtype(
    [
        ("seen", "i8"),
        ("time", "i8"),  # of the last trusted reading
        ("level", "f8"),
        ("rate", "f8"),  # about the highest of late
        ("dipped", "i8"),
        ("dip_time", "i8"),
        ("dip", "f8"),
        ("dip_top", "f8"),
        ("dip_rises", "i8"),
    ]
)

FIRST, ROSE, DOUBTED, RECOVERED, RESTARTED = range(5)

_DEEP = 0.9  # of the level: a counter that goes on from further down has been reset
_RISES_AFTER_SHALLOW_DIP = 3
_LEAP = 100  # times the usual rise or, if none is known, the level
_SWAP = 2000  # times the rise before and after it: such a leap is another meter, or the first true reading


@hot
def read_counter(counter: Record, time: int, value: float, wraps_at: float) -> tuple[int, float, float]:
    """Take a reading. Say what it means, what was used up to `dip_time` if it restarted, and what since.

    A reading below the last trusted one is in doubt until later ones either return to that level, which makes it a
    glitch, or count on from it, which makes it a reset. So is a leap, until the counter counts on from there. Without
    `wraps_at`, a reset just short of a round number counts as a wrap-around.
    """
    meaning, before, used = ROSE, 0.0, value - counter.level
    if not counter.seen:
        meaning, used = FIRST, 0.0
    elif used >= 0 and not _leaps(counter, time, used):
        meaning = RECOVERED if counter.dipped else ROSE
    elif counter.dipped and value > counter.dip > counter.level:
        usual = max(counter.rate, (value - counter.dip) / max(time - counter.dip_time, 1))
        if counter.dip - counter.level > _SWAP * usual * (counter.dip_time - counter.time):
            meaning, used = RESTARTED, value - counter.dip
    elif used >= 0 or not counter.dipped or value <= counter.dip:
        counter.dipped, counter.dip_time, counter.dip, counter.dip_top, counter.dip_rises = 1, time, value, value, 0
        return DOUBTED, 0.0, 0.0
    else:
        counter.dip_rises += value > counter.dip_top
        counter.dip_top = max(counter.dip_top, value)
        if value >= _DEEP * counter.level and counter.dip_rises < _RISES_AFTER_SHALLOW_DIP:
            return DOUBTED, 0.0, 0.0
        meaning, used = RESTARTED, value - counter.dip
        # A counter that restarted from zero has used what it showed. One that was swapped for an old one has not.
        plausible = 3 * max(counter.rate, used / (time - counter.dip_time)) * (counter.dip_time - counter.time)
        before = counter.dip if 0 <= counter.dip <= min(plausible, _DEEP * counter.level) else 0.0
        to_go = (wraps_at or _next_round(counter.level)) - counter.level
        if 0 <= counter.dip <= _DEEP * counter.level and 0 <= to_go <= (0.5 * wraps_at or plausible - counter.dip):
            before = counter.dip + to_go
    if counter.seen and time > counter.time:
        counter.rate = max(0.99 * counter.rate, (before + used) / (time - counter.time))
    counter.seen, counter.time, counter.level, counter.dipped = 1, time, value, 0
    return meaning, before, used


@hot
def _next_round(level: float) -> float:
    """Where a register or a row of digits may end."""
    digits, bits = 1000.0, 65_536.0
    while digits <= level:
        digits *= 10
    while bits <= level:
        bits *= 256
    return min(digits, bits)


@hot
def _leaps(counter: Record, time: int, used: float) -> bool:
    usual = counter.rate * (time - counter.time) if counter.rate > 0 else abs(counter.level) or 1.0
    return usual > 0 and used > _LEAP * usual
