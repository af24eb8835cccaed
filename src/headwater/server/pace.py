"""Limits on how often something may happen."""

import threading
import time
from collections.abc import Hashable

from headwater.net.posts import RefusalError

_MOST_BUCKETS = 100_000


class Pace:
    """A token bucket for each party."""

    def __init__(self, what: str, seconds: float) -> None:
        """A party can save up for so many `seconds`."""
        self._what, self._seconds, self._lock = what, seconds, threading.Lock()
        self._spent_until: dict[Hashable, float] = {}

    def take(self, party: Hashable, rate: float, count: float = 1) -> None:
        """It may overdraw once, so that a large request can pass at all."""
        with self._lock:
            now = time.monotonic()
            until = max(self._spent_until.get(party, 0), now - self._seconds)
            if until > now or not rate:
                raise RefusalError(429, f"too many {self._what}: the limit is {rate:,g} a second", max(until - now, 1))
            if len(self._spent_until) > _MOST_BUCKETS:
                self._spent_until = {p: t for p, t in self._spent_until.items() if t > now - self._seconds}
            self._spent_until[party] = until + count / rate

    def give_back(self, party: Hashable, rate: float) -> None:
        with self._lock:
            self._spent_until[party] = self._spent_until.get(party, 0) - 1 / rate
