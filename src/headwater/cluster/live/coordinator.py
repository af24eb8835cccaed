"""Keeps every shard on one worker. Ray places the workers, and says when one has died."""

import logging
import time
from dataclasses import dataclass, field
from typing import Any

from headwater.cluster.connection import cause_of, on_one_core
from headwater.cluster.live.scaling import Scaling, balance
from headwater.cluster.live.tally import Tally
from headwater.cluster.live.task import Answer, Task
from headwater.cluster.live.worker import Worker
from headwater.core.errors import HeadwaterError

SILENT_SECONDS = 30
"""A worker that has not answered for so long is taken for dead. If it is not, Kafka refuses what it writes."""
_STUCK_SECONDS = 900  # longer than any client's own time-outs
_TURN_SECONDS = 0.2
_GATHERING_SECONDS = 5  # for which shards wait for more workers that are starting
_MOST_FALSE_STARTS = 3
_ONE_HEAP = {"MALLOC_ARENA_MAX": "1"}  # or each shard's thread would keep the buffers of the slices that it has loaded

logger = logging.getLogger("headwater")


@dataclass(eq=False)
class _Actor:
    handle: Any
    ready: float | None = None
    """Since when. Until then it may be waiting for room in the cluster."""
    wanted: set[int] = field(default_factory=set)
    has: set[int] = field(default_factory=set)
    """The shards that it may be running."""
    question: Any = None
    asked: float = 0


class Coordinator:
    def __init__(self, ray: Any, task: Task, scaling: Scaling, tally: Tally) -> None:
        self._ray, self._task, self._scaling, self._tally = ray, ray.put(task), scaling, tally
        self._shards, self._actors = task.notes.partitions, list[_Actor]()
        self._class, self._false_starts = ray.remote(**on_one_core(**_ONE_HEAP))(Worker), 0

    def turn(self) -> None:
        size = self._scaling.size
        self._actors += [_Actor(self._class.remote(self._task)) for _ in range(size - len(self._actors))]
        self._actors.sort(key=lambda actor: actor.ready is None)
        for actor in self._actors[size:]:
            actor.wanted.clear()
            if not actor.has:
                self._dismiss(actor)
        ready, now = [actor for actor in self._actors[:size] if actor.ready], time.monotonic()
        if ready and (len(ready) == size or now - min(a.ready or now for a in ready) > _GATHERING_SECONDS):
            taken = {shard for actor in self._actors for shard in actor.wanted | actor.has}
            balance([actor.wanted for actor in ready], set(range(self._shards)) - taken, self._shards)
        self._hear()
        tally = self._tally
        tally.workers, tally.awaited = sum(bool(actor.has) for actor in self._actors), size - len(ready)
        if tally.is_running and all(actor.has == actor.wanted for actor in self._actors):
            self._scaling.observe(now, tally.lag, tally.read, tally.busy)
        else:
            self._scaling.unsettle()
        if self._scaling.size != size:
            logger.info(f"going from {size} to {self._scaling.size} workers, with {tally.lag:,} messages to read")

    def close(self) -> None:
        """Let every shard save its state."""
        try:
            for actor in self._actors:
                actor.wanted.clear()
            while any(actor.has for actor in self._actors):
                self._hear()
        finally:
            for actor in list(self._actors):
                self._dismiss(actor)

    def _hear(self) -> None:
        ray, began = self._ray, time.monotonic()
        for actor in (actor for actor in self._actors if actor.question is None):
            actor.question, actor.asked = actor.handle.steer.remote(set(actor.wanted), self._tally.front), began
            actor.has |= actor.wanted
        time.sleep(_TURN_SECONDS)
        questions = [actor.question for actor in self._actors]
        answered = set(ray.wait(questions, num_returns=len(questions), timeout=0)[0])
        for actor in list(self._actors):
            if actor.question in answered:
                try:
                    self._take(actor, ray.get(actor.question))
                except ray.exceptions.RayError as error:
                    self._lose(actor, cause_of(error))
            elif actor.ready and time.monotonic() - actor.asked > SILENT_SECONDS:
                self._lose(actor, f"it has not answered for {SILENT_SECONDS} s")

    def _take(self, actor: _Actor, answer: Answer) -> None:
        actor.question, actor.ready, self._false_starts = None, actor.ready or time.monotonic(), 0
        actor.has = {shard for shard, report in answer.reports.items() if not report.ended}
        self._tally.add(answer)
        if any(report.silent > _STUCK_SECONDS for report in answer.reports.values()):
            self._lose(actor, f"a partition has been stuck for {_STUCK_SECONDS} s")

    def _lose(self, actor: _Actor, cause: str) -> None:
        self._dismiss(actor)
        self._tally.lose(actor.has)
        self._false_starts += not actor.ready
        if self._false_starts >= _MOST_FALSE_STARTS * self._scaling.size:
            raise HeadwaterError(f"the cluster's workers cannot start: {cause}")
        if actor.ready:
            logger.warning(f"a worker is lost, and its partitions move to others: {cause}")

    def _dismiss(self, actor: _Actor) -> None:
        self._actors.remove(actor)
        self._ray.kill(actor.handle)
