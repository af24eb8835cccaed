"""The clock that stamps a run's records."""

import time

from headwater.core.times import SECOND, wall_clock

_SMALLEST_JUMP = 2 * SECOND
_SLOW = 0.9


class RunClock:
    """It shows the host's time, but never goes back: while it is ahead of the host's, it runs a little slow."""

    def __init__(self, last: int) -> None:
        """`last` is what it showed before a restart."""
        self.now, self._steady = max(last, wall_clock()), _steady()

    def read(self, room: int = 1) -> int:
        """Move `now` on, by `room` microseconds at least. Say by how much the host's clock has been set forward."""
        wall, steady = wall_clock(), _steady()
        elapsed, before = steady - self._steady, self.now
        self.now, self._steady = max(wall, before + int(_SLOW * elapsed), before + room), steady
        jump = wall - before - elapsed
        return jump if jump >= _SMALLEST_JUMP else 0

    def ahead(self) -> int:
        return self.now - wall_clock()

    def peek(self) -> int:
        """The present, without moving on. A jump is left for `read` to find."""
        return self.now + _steady() - self._steady


def _steady() -> int:
    return time.monotonic_ns() // 1000
