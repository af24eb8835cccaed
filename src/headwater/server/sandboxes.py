"""Processes that run what users have written, such as queries, and are killed if that takes too much."""

import time
from collections import defaultdict
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import Empty, LifoQueue
from threading import Semaphore
from typing import Any

import psutil

from headwater.net.posts import RefusalError
from headwater.supervisor.channel import Child

_COUNT, _FOR_ONE_USER, _MOST_WAITING = 4, 2, 30
_WAIT_SECONDS = 10
_START_SECONDS = 60
_MOST_MEMORY = 3_000_000_000  # bytes


class Sandboxes:
    def __init__(self, home: Path) -> None:
        self._home, self._idle = home, LifoQueue[Child | None]()
        self._turns = defaultdict[int, Any](lambda: (Semaphore(_MOST_WAITING), Semaphore(_FOR_ONE_USER)))
        for child in (*[None] * (_COUNT - 1), self._start()):
            self._idle.put(child)

    def call(self, user: int, seconds: float, name: str, *arguments: Any) -> Any:
        """A function of `errands`. No user can take all the processes."""
        waiting, working = self._turns[user]
        with ExitStack() as turn:
            for semaphore, patience in ((waiting, 0), (working, _WAIT_SECONDS)):
                if not semaphore.acquire(timeout=patience):
                    raise RefusalError(
                        429, f"a user's queries run {_FOR_ONE_USER} at a time, and yours are still busy", 1
                    )
                turn.callback(semaphore.release)
            return self._call(seconds, name, arguments)

    def _call(self, seconds: float, name: str, arguments: tuple[Any, ...]) -> Any:
        try:
            child = self._idle.get(timeout=_WAIT_SECONDS)
        except Empty:
            raise RefusalError(503, "the server is busy with other queries", 1) from None
        try:
            child = child if child and not child.gone else self._start()
            child.call("ready").result(_START_SECONDS)
            answer, deadline = child.call(name, *arguments), time.monotonic() + seconds
            while not wait([answer], 0.05).done:
                if time.monotonic() > deadline or _memory_of(child) > _MOST_MEMORY:
                    child.kill()
                    limit = f"{seconds:g} s" if time.monotonic() > deadline else f"{_MOST_MEMORY / 1e9:g} GB"
                    child = self._start()
                    raise RefusalError(422, f"it was stopped at the limit of {limit}. Ask for less")
            return answer.result()
        finally:
            self._idle.put(child)

    def close(self) -> None:
        while not self._idle.empty():
            if child := self._idle.get():
                child.kill()

    def _start(self) -> Child:
        return Child("headwater.server.errands", str(self._home), lambda *note: None)


def _memory_of(child: Child) -> int:
    with suppress(psutil.Error):
        return psutil.Process(child.process.pid).memory_info().rss
    return 0
