"""Adds up what the shards report."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from headwater.cluster.live.task import Answer
from headwater.core.errors import HeadwaterError
from headwater.live.status import STUCK_SECONDS, Status

_REPEAT_SECONDS = 60  # for which a line that one shard has logged is not shown for others
_CENSUS_SECONDS = 1
_MOST_STRAYS = 0.01  # of the devices

logger = logging.getLogger("headwater")


class Tally:
    def __init__(self, shards: int) -> None:
        self._statuses = {shard: Status("starting") for shard in range(shards)}
        self._counts, self._lock = Counter[tuple[str, ...]](), threading.Lock()
        self._hashes, self._next_census = dict[int, Any](), 0.0
        self._said, self._strays, self._has_news = dict[str, float](), list[str](), False
        self._has_run = False
        self.front: int | None = None
        self.workers = self.awaited = self._saved_bytes = 0
        self.busy = self._longest_pause = 0.0

    @property
    def is_running(self) -> bool:
        return all(own.stage == "running" for own in self._statuses.values())

    @property
    def lag(self) -> int:
        return sum(own.lag for own in self._statuses.values())

    @property
    def memory(self) -> int:
        return sum(own.memory for own in self._statuses.values())

    @property
    def read(self) -> int:
        return sum(count for (what, *_), count in self._counts.items() if what == "read")

    def add(self, answer: Answer) -> None:
        self.busy += answer.busy
        for level, line in answer.logged:
            self._say(level, line)
        for shard, report in answer.reports.items():
            status, before = report.status, self._statuses[shard]
            if report.failure or (report.refused and not self._has_run):
                raise HeadwaterError(report.failure or status.problems[0])
            if report.silent > STUCK_SECONDS and not status.problems:
                status.problems = [f"partition {shard} is stuck"]
            for problem in status.problems if report.ended else ():
                self._say(logging.WARNING, f"{problem}. The partition goes back to its checkpoint")
            if status.stage == "starting" and not status.problems:
                status.problems = before.problems
            with self._lock:
                self._statuses[shard] = status
                self._counts.update(report.counts)
            self._saved_bytes += status.saved_bytes - before.saved_bytes * (before.stage == "running")
            self._longest_pause = max(self._longest_pause, status.longest_pause)
            self.front = self.front if report.front is None else max(report.front, self.front or report.front)
            if report.hashes is not None:
                self._hashes[shard], self._has_news = report.hashes, True
        self._has_run = self._has_run or self.is_running
        if self._has_news and (began := time.monotonic()) >= self._next_census:
            self._find_strays()
            self._has_news, self._next_census = False, began + max(_CENSUS_SECONDS, 50 * (time.monotonic() - began))

    def lose(self, shards: Iterable[int]) -> None:
        with self._lock:
            self._statuses |= {shard: Status("starting", ["a worker was lost"]) for shard in shards}

    def add_to(self, status: Status) -> None:
        """Any thread may call it. The status is the centre's."""
        with self._lock:
            statuses, counts = list(self._statuses.values()), self._counts.copy()
        status.read = dict.fromkeys(status.quiet, 0)
        for (what, name), count in counts.items():
            getattr(status, what)[name] = count
        for name in status.quiet:
            status.quiet[name] = min(own.quiet.get(name, status.uptime) for own in statuses)
        status.behind = sorted({name for own in statuses for name in own.behind})
        status.problems += [*dict.fromkeys(problem for own in statuses for problem in own.problems), *self._strays]
        status.devices, status.lag, status.workers = sum(own.devices for own in statuses), self.lag, self.workers
        status.unsaved, status.busy = max(status.unsaved, *(own.unsaved for own in statuses)), status.busy + self.busy
        status.saved_bytes, status.longest_pause = self._saved_bytes, self._longest_pause
        status.memory += self.memory
        if status.stage == "running" and (starting := sum(own.stage != "running" for own in statuses)):
            waiting = not self.workers and self.awaited
            status.stage = "waiting for a worker" if waiting else f"starting {starting} of {len(statuses)} partitions"

    def _say(self, level: int, line: str) -> None:
        now = time.monotonic()
        self._said = {said: when for said, when in self._said.items() if now - when < _REPEAT_SECONDS}
        if line not in self._said:
            self._said[line] = now
            logger.log(level, line)

    def _find_strays(self) -> None:
        """A device in two partitions has two models, each with a part of its readings."""
        hashes = np.sort(np.concatenate(list(self._hashes.values())))
        count = len(np.unique(hashes[1:][hashes[1:] == hashes[:-1]]))
        problem = f"{count:,} of the devices have messages in several partitions"
        if count > _MOST_STRAYS * len(hashes):
            raise HeadwaterError(
                f"{problem}, so their results are wrong. Have all producers key each message by its device, with one "
                "partitioner. Then start with a new state folder"
            )
        if count and not self._strays:
            logger.warning(f"{problem}. Each of those is run as several devices of one name")
        self._strays = [problem] * bool(count)
