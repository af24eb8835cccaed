"""What the machine has, and how much of it is in use."""

import os
import time

import psutil

from headwater.fog.orders import Report

_FULL = 0.9
_LEAST_FREE = 0.05


class Gauge:
    def __init__(self, cores: float | None) -> None:
        """With `cores`, that is its share, whatever else the machine does."""
        self._is_given = cores is not None
        self.cores = cores or (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        self.memory = psutil.virtual_memory().total
        self._before, self._load, self._idle = (time.monotonic(), time.process_time()), 0.0, 1.0
        psutil.cpu_percent()

    def measure(self) -> None:
        (then, used), self._before = self._before, (time.monotonic(), time.process_time())
        self._load, self._idle = (self._before[1] - used) / (self._before[0] - then), 1 - psutil.cpu_percent() / 100

    def report(self) -> Report:
        free = self.cores - self._load if self._is_given else self._idle * self.cores
        free_memory, overload = psutil.virtual_memory().available, ""
        # Its runs share Python's lock, so more than one core is of little use to them.
        if self._load >= _FULL * min(self.cores, 1) or (free < _LEAST_FREE * self.cores and self._load > 0.25):
            overload = f"it keeps {self._load:.2f} of its {self.cores:g} cores busy"
        elif free_memory < _LEAST_FREE * self.memory:
            overload = f"it has only {free_memory / 1e6:,.0f} MB of memory left"
        return Report(round(self._load, 2), round(max(free, 0), 2), free_memory // 10**7 * 10**7, overload)
