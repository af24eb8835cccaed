"""The orders that an agent keeps for when it has no server, and the version to fall back on."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from headwater.core.fence import Fence
from headwater.fog.orders import Address, Duty, Orders
from headwater.store.staging import write_durably
from headwater.supervisor.supervisor import Standing

_MOST_CRASHES = 2

logger = logging.getLogger("headwater.fog")


class _Pipeline(msgspec.Struct):
    attempt: tuple[int, int]
    """The version that it has been ordered to run, and its `starts`."""
    good: list[Duty] = []
    """As they were when they last proved to work."""
    crashes: int = 0
    """How often the agent has started without having stopped, while this attempt was unproven."""
    failure: str = ""
    """In words that the server may hear."""


class _Kept(msgspec.Struct):
    orders: Orders = msgspec.field(default_factory=Orders)
    pipelines: dict[int, _Pipeline] = {}
    held: list[Address] = []
    running: bool = False


class Updates:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._kept = msgspec.msgpack.decode(file.read_bytes(), type=_Kept) if file.exists() else _Kept()
        self._since: dict[int, tuple[bool, float]] = {}
        """By pipeline on trial: whether it is well, and since when."""
        for pipeline, own in self._kept.pipelines.items():
            if self._kept.running and self._is_on_trial(pipeline):
                own.crashes += 1
                if own.crashes >= _MOST_CRASHES:
                    self._fail(pipeline, f"the agent has died {own.crashes} times with it")
        self._kept.running = True
        self._save()

    @property
    def orders(self) -> Orders:
        return self._kept.orders

    @property
    def held(self) -> list[Address]:
        return self._kept.held

    def take(self, orders: Orders) -> None:
        earlier = {duty.address: duty.job.fence for duty in self.orders.duties}
        for duty in orders.duties:
            if old := earlier.get(duty.address):  # after a crash, the flow from before has to finish its work
                duty.job.fence = _widened(duty.job.fence, old)
            attempt, own = (duty.version, duty.starts), self._kept.pipelines.get(duty.address.pipeline)
            if not own or own.attempt != attempt:
                self._kept.pipelines[duty.address.pipeline] = _Pipeline(attempt, own.good if own else [])
                self._since.pop(duty.address.pipeline, None)
        self._kept.pipelines = {number: own for number, own in self._kept.pipelines.items() if number in orders.names}
        self._kept.orders, self._kept.held = orders, [own for own in self.held if own in orders.moving]
        self._save()

    def hold(self, address: Address) -> None:
        self.held.append(address)
        self._save()

    def duties(self) -> list[Duty]:
        """Those ordered, or the last good ones."""
        found = []
        for pipeline, ordered in self._ordered().items():
            own, hosts, name = self._kept.pipelines[pipeline], self.orders.hosts[pipeline], self.orders.name
            ours = [duty for duty in own.good if hosts.get(duty.address.part, name) == name]
            found += [_instead(duty, ordered) for duty in ours] if own.failure else ordered
        return found

    def failure_of(self, pipeline: int) -> tuple[int, str] | None:
        """The version that has been rolled back, and why."""
        own = self._kept.pipelines.get(pipeline)
        return (own.attempt[0], own.failure) if own and own.failure else None

    def judge(self, standing_of: Callable[[Duty], Standing | None]) -> bool:
        """An update is good once it has worked on rows for a while. Say whether one has been rolled back."""
        now, patience, rolled_back = time.monotonic(), self.orders.patience, False
        for pipeline, ordered in self._ordered().items():
            own = self._kept.pipelines[pipeline]
            if own.failure or own.good == ordered:
                continue
            standings = [found for duty in ordered if (found := standing_of(duty)) and not found.outdated]
            statuses = [found.status for found in standings if found.status and found.worker]
            error = next((found.error for found in standings if found.error), None)
            problem = next((problem for status in statuses for problem in status.problems), None)
            at_work = len(statuses) == len(ordered) and all(s.stage == "running" for s in statuses)
            if not (error or problem or (at_work and any(any(s.read.values()) for s in statuses))):
                self._since.pop(pipeline, None)
                continue
            if self._since.setdefault(pipeline, (not problem, now))[0] != (not problem):
                self._since[pipeline] = not problem, now
            lasting = now - self._since[pipeline][1] > patience
            if (error or (problem and lasting)) and self._is_on_trial(pipeline):
                rolled_back |= self._fail(pipeline, str(error or problem))
            elif lasting and not (error or problem):
                if not own.good or own.good[0].version != ordered[0].version:
                    logger.info(f'"{ordered[0].name}": version {ordered[0].version} has proved itself')
                own.good = ordered
                self._save()
        return rolled_back

    def close(self) -> None:
        self._kept.running = False
        self._save()

    def _ordered(self) -> dict[int, list[Duty]]:
        grouped = defaultdict[int, list[Duty]](list)
        for duty in self.orders.duties:
            grouped[duty.address.pipeline].append(duty)
        return grouped

    def _is_on_trial(self, pipeline: int) -> bool:
        own = self._kept.pipelines[pipeline]
        is_update = bool(own.good) and own.good[0].version != own.attempt[0]
        return is_update and not own.failure and pipeline in self._ordered()

    def _fail(self, pipeline: int, cause: str) -> bool:
        """Never back to a version that lets out what the new one keeps private."""
        own, ordered = self._kept.pipelines[pipeline], self._ordered()[pipeline]
        if not own.good[0].marks.keep_all_that(ordered[0].marks):
            return False
        own.failure = max(ordered, key=lambda duty: duty.private).for_server(cause)
        logger.warning(
            f'"{own.good[0].name}": version {own.attempt[0]} is rolled back to {own.good[0].version}: {cause}'
        )
        self._save()
        return True

    def _save(self) -> None:
        write_durably(self._file, msgspec.msgpack.encode(self._kept))


def _widened(fence: Fence, other: Fence) -> Fence:
    return replace(fence, variables=other.variables | fence.variables, paths=other.paths | fence.paths)


def _instead(good: Duty, ordered: list[Duty]) -> Duty:
    """It may have to finish the work of the version that has failed, with that one's secrets."""
    failed = next((duty for duty in ordered if duty.address == good.address), good)
    job = msgspec.structs.replace(good.job, fence=_widened(good.job.fence, failed.job.fence))
    return msgspec.structs.replace(good, job=job, private=good.private or failed.private, relearns=failed.relearns)
