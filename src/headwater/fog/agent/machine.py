"""What the machine has, and how much of it is in use."""

import os
import time

import psutil

from headwater.engine.workers import usable_cores
from headwater.fog.orders import Report

_FULL = 0.9
_LEAST_FREE = 0.05


class Gauge:
    def __init__(self, cores: float | None) -> None:
        """With `cores`, that is its share, whatever else the machine does."""
        self._is_given = cores is not None
        self.cores = cores or usable_cores()
        self.memory = psutil.virtual_memory().total
        self._before = time.monotonic(), time.process_time()
        psutil.cpu_percent()
        self.report = self._reported(load=0, idle=max(0, 1 - psutil.getloadavg()[0] / (os.cpu_count() or 1)))

    def measure(self) -> None:
        """Over the time since the last call."""
        (then, used), self._before = self._before, (time.monotonic(), time.process_time())
        self.report = self._reported(
            (self._before[1] - used) / (self._before[0] - then), 1 - psutil.cpu_percent() / 100
        )

    def _reported(self, load: float, idle: float) -> Report:
        free = self.cores - load if self._is_given else idle * self.cores
        free_memory, overload = psutil.virtual_memory().available, ""
        # Its runs share Python's lock, so more than one core is of little use to them.
        if load >= _FULL * min(self.cores, 1) or (free < _LEAST_FREE * self.cores and load > 0.25):
            overload = f"it keeps {load:.2f} of its {self.cores:g} cores busy"
        elif free_memory < _LEAST_FREE * self.memory:
            overload = f"it has only {free_memory / 1e6:,.0f} MB of memory left"
        return Report(round(load, 2), round(max(free, 0), 2), free_memory // 10**7 * 10**7, overload)
