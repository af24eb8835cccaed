"""The threads of a run."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self, threads: int | None = 1) -> None:
        """None means one for each core that this process may use."""
        self.count = threads or usable_cores()
        self._pool = ThreadPoolExecutor(self.count, "headwater")

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if self.count == 1 or len(items) == 1:
            return [function(item) for item in items]
        return list(self._pool.map(function, items))
