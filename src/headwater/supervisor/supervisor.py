"""Keeps jobs running: it places them in workers, starts them again after failures, and parts those that do harm."""

import logging
import mmap
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import psutil

from headwater.core.errors import HeadwaterError
from headwater.live.status import Status
from headwater.supervisor.channel import Child, GoneError, Inside
from headwater.supervisor.job import COPIES, MOST_JOBS, Job

_LOOK_SECONDS, _SPARE_SECONDS = 0.1, 1
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 300  # seconds before a job that has failed starts again
_SOUND_AFTER = 300  # seconds of running, after which earlier failures no longer count
_STOP_SECONDS = 60
_SPARE_ROOM = 24  # places, so that the next worker is warm before it is needed
_BASE_MEMORY = 1_000_000_000  # bytes that a worker may use beside its jobs' states


@dataclass
class Standing:
    """A job, and how it is doing."""

    job: Job
    wanted: bool = True
    status: Status | None = None
    """From its present or its last start."""
    earlier: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The counts of the starts before that one."""
    starts: int = 0
    error: str | None = None
    """Why it last ended, until it runs again."""
    failures: int = 0
    due: float = 0
    """When it may start again."""
    began: float = 0
    company: str = ""
    """Only jobs with the same share a process. Those that may have crashed one get another."""
    held: int = 0
    worker: "_Worker | None" = None
    stamp: bytes = b""
    """Of the job as it was started."""
    stopping_since: float | None = None
    outdated: bool = False

    @property
    def current_status(self) -> Status | None:
        """If it is running, and as it should be."""
        return self.status if self.worker and not self.outdated else None


@dataclass
class _Worker:
    company: str
    child: Child
    busy: mmap.mmap
    places: dict[int, Standing] = field(default_factory=dict)
    cause: str = "its process has crashed"
    suspects: list[Standing] | None = None


class Supervisor:
    def __init__(
        self, home: Path, on_log: Callable[[int, str, str], None], ready: Collection[str] = (), inside: bool = False
    ) -> None:
        """`on_log` gets a job's id, a level and a text. For the pools in `ready`, a worker with room always waits.

        With `inside` there is one worker, in this process.
        """
        self._home, self._on_log, self._ready, self._inside = home, on_log, ready, inside
        self.on_departures: Callable[[int, list[str]], None] = lambda job, lanes: None
        """Told of a job's links that have something new."""
        self._standings: dict[int, Standing] = {}
        self._workers: list[_Worker] = []
        self._changed, self._closing, self._partings = threading.Condition(), False, 0
        self._next_spares = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True, name="supervisor")
        self._thread.start()

    def want(self, job: Job) -> None:
        """Start it, or restart it if it has changed."""
        with self._changed:
            own = self._standings.setdefault(job.id, Standing(job, company=job.pool))
            if job.relearn or not own.wanted or job.stamp() != own.job.stamp():
                own.due = own.failures = 0
                own.error, own.outdated = None, own.worker is not None
            own.job, own.wanted = msgspec.structs.replace(job, relearn=job.relearn or own.job.relearn), True
            self._changed.notify_all()

    def stop(self, job: int, forget: bool = False) -> None:
        """Return once it has saved its state and ended."""
        with self._changed:
            if own := self._standings.get(job):
                own.wanted, own.error = False, None
                self._changed.notify_all()
                self._changed.wait_for(lambda: own.worker is None or own.wanted)
            if forget:
                self._standings.pop(job, None)

    @contextmanager
    def holding(self, jobs: Collection[int]) -> Iterator[None]:
        """Meanwhile these do not run."""
        with self._changed:
            held = [self._standings[job] for job in jobs if job in self._standings]
            for own in held:
                own.held += 1
            self._changed.notify_all()
            self._changed.wait_for(lambda: not any(own.worker for own in held))
        try:
            yield
        finally:
            with self._changed:
                for own in held:
                    own.held -= 1
                self._changed.notify_all()

    def counts(self, job: int) -> Counter[tuple[str, str]]:
        """Of all its starts."""
        with self._changed:
            own = self._standings.get(job)
            (counts := Counter(own.earlier if own else {})).update(own.status.counts() if own and own.status else {})
        return counts

    def standing(self, job: int) -> Standing | None:
        return self._standings.get(job)

    def call(self, job: int, name: str, *arguments: Any) -> Future[Any]:
        """Raises `GoneError`, now or from the future."""
        if not (worker := (own := self._standings.get(job)) and own.worker):
            raise GoneError("it is not running")
        return worker.child.call(name, job, *arguments)

    def placed(self, job: int, seconds: float) -> None:
        """Wait for a job that is about to start, or to start again."""

        def is_settled() -> bool:
            own = self._standings.get(job)
            return not own or bool((own.worker and not own.outdated) or own.error or own.held or not own.wanted)

        with self._changed:
            self._changed.wait_for(is_settled, seconds)

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()

    def _run(self) -> None:
        with self._changed:
            while not self._closing or any(worker.places for worker in self._workers):
                try:
                    for worker in list(self._workers):
                        self._watch(worker)
                    for own in list(self._standings.values()):
                        self._steer(own)
                    self._keep_spares()
                except Exception:  # all jobs depend on this thread
                    logging.getLogger("headwater").exception("the supervisor has failed, and goes on")
                    self._changed.wait(_SPARE_SECONDS)
                self._changed.wait(_LOOK_SECONDS)
            for worker in () if self._inside else self._workers:
                worker.child.kill()

    def _steer(self, own: Standing) -> None:
        now, should_run = time.monotonic(), own.wanted and not (own.held or self._closing)
        if own.worker is None:
            if should_run and now >= own.due:
                try:
                    self._start(own)
                except (HeadwaterError, OSError) as error:
                    self._settle(own, str(error))
        elif own.outdated or not should_run:
            own.stopping_since = own.stopping_since or now
            if own.status is None or own.status.stage != "stopped":
                own.worker.child.call("stop", own.job.id)  # again and again, since it may not have begun yet
            if now - own.stopping_since > _STOP_SECONDS:
                own.worker.cause, own.worker.suspects = "it did not stop when it was asked to", [own]
                own.worker.child.kill()

    def _start(self, own: Standing) -> None:
        own.began, own.outdated = time.monotonic(), False
        worker = self._with_room(own.company)
        place = min(set(range(MOST_JOBS)) - worker.places.keys())
        ended = worker.child.call("run", own.job, place)
        own.earlier.update(own.status.counts() if own.status else {})
        worker.places[place], own.worker, own.status, own.stopping_since = own, worker, None, None
        own.starts += 1
        ended.add_done_callback(lambda ended: self._ended(worker, place, ended))
        self._changed.notify_all()

    def _with_room(self, company: str, room: int = 1) -> _Worker:
        for worker in self._workers:
            if worker.company == company and len(worker.places) + room <= MOST_JOBS and not worker.child.gone:
                return worker
        if self._inside and self._workers:
            raise HeadwaterError(f"an agent runs {MOST_JOBS} parts of pipelines at most")
        self._home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile() as file:
            file.truncate(MOST_JOBS)
            child = (Inside if self._inside else Child)(
                "headwater.supervisor.worker", str(self._home), self._noted, (file.fileno(),), connects=True
            )
            self._workers.append(_Worker(company, child, mmap.mmap(file.fileno(), MOST_JOBS)))
        if company == "" and not self._inside:
            child.call("warm_up")
        return self._workers[-1]

    def _keep_spares(self) -> None:
        if time.monotonic() < self._next_spares or self._inside:
            return
        self._next_spares = time.monotonic() + _SPARE_SECONDS
        spares = [self._with_room(pool, _SPARE_ROOM) for pool in self._ready if not self._closing]
        for worker in self._workers:
            if not worker.places and not any(worker is spare for spare in spares):
                worker.child.kill()

    def _watch(self, worker: _Worker) -> None:
        jobs = list(worker.places.values())
        if worker.child.gone:
            self._workers = [other for other in self._workers if other is not worker]
            self._bury(worker)
        elif jobs and not self._inside:
            states = sum(own.status.memory for own in jobs if own.status)
            with suppress(psutil.Error):
                used = psutil.Process(worker.child.process.pid).memory_info().rss
                if used > _BASE_MEMORY + COPIES * (states + max(own.job.fence.memory for own in jobs)):
                    worker.cause = f"its process has taken {used / 1e6:,.0f} MB, which is far over its `memory`"
                    worker.child.kill()

    def _bury(self, worker: _Worker) -> None:
        """Those that were at work move to a process of their own. If that was all of them, they are split in two."""
        jobs = list(worker.places.values())
        suspects = worker.suspects or [own for place, own in worker.places.items() if worker.busy[place]]
        for own in jobs:
            alone = len(suspects) == 1 and own is suspects[0]
            if not alone:
                self._on_log(own.job.id, "warning", "its process has ended, and it starts again")
            self._settle(own, worker.cause if alone else None)
        for group in (suspects[::2], suspects[1::2]) if len(suspects) == len(jobs) else (suspects,):
            self._partings += 1
            for own in group:
                own.company = f"{own.job.pool} apart {self._partings}"

    def _ended(self, worker: _Worker, place: int, ended: Future[str | None]) -> None:
        with self._changed:
            if isinstance(failure := ended.exception(), GoneError) and worker.child.gone:
                return
            if (own := worker.places.pop(place, None)) and own.worker is worker:
                said = str(failure) if failure else ended.result()
                self._settle(own, said or (None if own.stopping_since else "its sources have ended"))

    def _settle(self, own: Standing, error: str | None) -> None:
        now, own.worker = time.monotonic(), None
        if now - own.began > _SOUND_AFTER:
            own.failures, own.company = 0, own.job.pool
        if error and not own.outdated:
            if error != own.error:
                self._on_log(own.job.id, "error", error)
            own.error, own.due = error, now + min(_FIRST_PAUSE * 2 ** min(own.failures, 20), _LONGEST_PAUSE)
            own.failures += 1
        self._changed.notify_all()

    def _noted(self, what: str, *values: Any) -> None:
        if what != "statuses":
            (self._on_log if what == "log" else self.on_departures)(*values)
            return
        for job, fields in values[0].items():
            if own := self._standings.get(job):
                own.status = Status(**fields)
                if own.status.stage == "running" and not own.outdated:
                    own.error, own.job.relearn = None, False
