"""A process that runs jobs, each in a thread."""

import gc
import logging
import mmap
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from headwater.cluster.live import live_run
from headwater.connectors.pushed import Inbox
from headwater.core.errors import HeadwaterError
from headwater.core.kernel import compiling_apart
from headwater.flow.flow import Flow
from headwater.live.links.receiving import Offer, Receipt
from headwater.live.run import LiveOptions, LiveRun
from headwater.live.startup import links_of
from headwater.live.status import Status
from headwater.supervisor.channel import GoneError, Parent
from headwater.supervisor.job import MOST_JOBS, Job

_REPORT_SECONDS, _STARTING_SECONDS = 0.5, 10
_current = ContextVar[int]("job", default=0)


class _Running:
    _stage = ""

    def __init__(self, job: Job, on_rest: Callable[[bool], None], note: Callable[..., None]) -> None:
        """The supervisor hears of each new stage at once."""

        def show(status: Status) -> None:
            if status.stage != self._stage:
                self._stage = status.stage
                note("statuses", {job.id: status})

        self.options = LiveOptions(
            job.path,
            relearn=job.relearn,
            show=show,
            publishes=job.publishes,
            on_rest=on_rest,
            announce=partial(note, "departures", job.id),
        )
        os.environ.update(job.environment)
        self.run = live_run(Flow(job.flow, job.path, fence=job.fence), self.options, job.cluster)
        self.ended = Future[str | None]()
        """With the error that has ended it."""


class Worker(logging.Handler):
    def __init__(self, parent: Parent, busy: mmap.mmap) -> None:
        """`busy` has a byte for each job's place. After a crash it tells the supervisor which were at work."""
        super().__init__()
        self._parent, self._busy, self._running = parent, busy, dict[int, _Running]()

    def emit(self, record: logging.LogRecord) -> None:
        if job := _current.get():
            self._parent.note("log", job, record.levelname.lower(), record.getMessage())

    def run(self, given: Any, place: int) -> Future[str | None]:
        def on_rest(resting: bool) -> None:
            self._busy[place] = not resting

        job = msgspec.convert(given, Job)
        running = self._running[job.id] = _Running(job, on_rest, self._parent.note)
        threading.Thread(target=self._work, args=[job, running, on_rest], daemon=True, name=f"job {job.id}").start()
        return running.ended

    def stop(self, job: int) -> bool:
        """Say whether it was found."""
        if running := self._running.get(job):
            running.options.stop.set()
            running.run.bell.ring()
        return bool(running)

    def push(self, job: int, topic: str, payloads: list[bytes]) -> Future[None]:
        """It waits for a stream that is starting."""
        for _ in range(_STARTING_SECONDS * 20):
            running = self._running.get(job)
            if running and isinstance(inbox := next(iter(running.run.feeds.values()), None), Inbox):
                return inbox.post(topic, payloads)
            time.sleep(0.05)
        raise GoneError("it is starting")

    def offer(self, job: int, offer: Any) -> Future[Receipt]:
        if not (links := links_of(self._find(job).run.feeds)):
            raise GoneError("it is starting")
        return links.offer(msgspec.convert(offer, Offer))

    def write(self, job: int) -> Future[None]:
        run = self._find(job).run
        return run.between_turns(run.write)

    def copy(self, job: int, target: str) -> Future[dict[str, int]]:
        run = self._find(job).run
        return run.between_turns(lambda: run.folder.copy_to(Path(target)))

    def freeze(self, job: int, target: str) -> Future[dict[str, int]]:
        run = self._find(job).run
        return run.between_turns(lambda: run.folder.freeze(Path(target)))

    def report(self) -> None:
        while True:
            self._parent.note("statuses", {job: own.run.status() for job, own in list(self._running.items())})
            time.sleep(_REPORT_SECONDS)

    def _find(self, job: int) -> _Running:
        if not (running := self._running.get(job)):
            raise GoneError("it is not running")
        return running

    def _work(self, job: Job, running: _Running, on_rest: Callable[[bool], None]) -> None:
        _current.set(job.id)
        on_rest(False)
        error = None
        try:
            running.run.run()
            while running.run.is_outdated and not running.options.stop.is_set():
                running.options.relearn = False
                running.run = LiveRun(running.run.flow, running.options)
                running.run.run()
        except HeadwaterError as mistake:
            error = str(mistake)
        except MemoryError:
            error = "it has run out of memory"
        except BaseException as fault:
            traceback.print_exc()
            error = getattr(fault, "strerror", None) or f"{type(fault).__name__}: {fault}"
        self._parent.note("statuses", {job.id: running.run.status()})
        del self._running[job.id]
        on_rest(True)
        running.ended.set_result(error)


def warm_up() -> None:
    """Load, or compile, the kernels of the usual steps, so that a job's first result does not wait for that."""
    from headwater.engine.backtest import Options, backtest

    steps = {
        "hourly": {"type": "resample", "input": "rows", "every": "1h"},
        "means": {"type": "window", "input": "rows", "over": "6h"},
        "ahead": {"type": "forecast", "input": "hourly"},
    }
    flow = Flow.of({"sources": {"rows": {"type": "simulate", "devices": 1, "days": 3}}, "steps": steps})
    with suppress(HeadwaterError):
        backtest(flow, Options(threads=1, every_step=True))


def main(channel: int, busy: int) -> None:
    gc.set_threshold(50_000)
    parent = Parent(channel)
    worker = Worker(parent, mmap.mmap(busy, MOST_JOBS))
    logging.getLogger("headwater").setLevel(logging.INFO)
    logging.getLogger("headwater").addHandler(worker)
    threading.Thread(target=worker.report, daemon=True).start()
    with compiling_apart():
        calls = {name: getattr(worker, name) for name in ("run", "stop", "push", "offer", "write", "copy", "freeze")}
        parent.serve(calls | {"warm_up": warm_up})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
