"""How many workers a run should have, and which shards each."""

from collections.abc import Collection, Sequence

_CALM_SPELLS = 20
"""Times the patience. By default that outlasts the lull between two rounds of 15-minute readings."""
_ROOM = 0.5  # of their time, which the workers that remain would still have free
_SHORTEST_BACKLOG = 0.05  # of what is read within the patience


class Scaling:
    """It doubles the workers when a backlog will outlast its patience, and takes one away after a long calm."""

    def __init__(self, low: int, high: int, patience: float) -> None:
        self.size, self._low, self._high, self._patience = low, low, high, patience
        self._began: tuple[float, int, int, float] | None = None
        self._least, self._calm = 0, 0

    def unsettle(self) -> None:
        """While shards are starting or moving, the figures say nothing."""
        self._began = None

    def observe(self, now: float, lag: int, read: int, busy: float) -> None:
        """`read` and `busy` are running totals, of messages and of the workers' seconds."""
        self._least = min(self._least, lag) if self._began else lag
        began, lag_before, read_before, busy_before = self._began = self._began or (now, lag, read, busy)
        if now - began < self._patience:
            return
        backlog = self._least > _SHORTEST_BACKLOG * (read - read_before)
        idle = not backlog and busy - busy_before < (1 - _ROOM) * (now - began) * (self.size - 1)
        self._began, self._calm = None, self._calm + 1 if idle else 0
        if backlog and lag > lag_before - lag:
            self.size = min(2 * self.size, self._high)
        elif self._calm >= _CALM_SPELLS:
            self.size, self._calm = max(self.size - 1, self._low), 0


def balance(wanted: Sequence[set[int]], free: Collection[int], shards: int) -> None:
    """Even out the workers' shards with the fewest moves. One that is taken away is `free` only once it has closed."""
    each, more = divmod(shards, len(wanted))
    left = sorted(free, reverse=True)
    for place, own in enumerate(sorted(wanted, key=len, reverse=True)):
        while len(own) > each + (place < more):
            own.remove(max(own))
        while left and len(own) < each + (place < more):
            own.add(left.pop())
