"""A feed whose work blocks, and so has a thread of its own."""

import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import Full, Queue

import polars as pl

from headwater.connectors.failures import RefusedError, UnavailableError, pause_after
from headwater.connectors.live import Delivery, Feed, Table

_MOST_WAITING = 4  # deliveries
_SOUND_AFTER = 10  # seconds: a server may take a connection only to drop it
_CUT_OFF = -1


class ThreadedFeed(Feed):
    def __init__(self, wake: Callable[[], None]) -> None:
        self.closing, self._wake = threading.Event(), wake
        self._waiting = Queue[Delivery | Exception | int](_MOST_WAITING)
        """A number says that all up to that mark has come."""
        self._thread = threading.Thread(target=copy_context().run, args=[self._run], daemon=True)
        self._mark, self._reached = 0, _CUT_OFF

    @abstractmethod
    def deliveries(self) -> Iterator[Delivery | None]:
        """Those of one connection; and None, twice a second, while there is nothing more. It is called again when
        it ends, or raises `UnavailableError`."""

    def poll(self) -> Delivery | None:
        if self._thread.ident is None:
            self._thread.start()
        while not self._waiting.empty():
            found = self._waiting.get()
            if isinstance(found, Exception):
                raise found
            if isinstance(found, Delivery):
                self._wake()
                return found
            self._reached = found
        return None

    def mark(self) -> None:
        self._mark += self._reached == self._mark

    def behind(self) -> list[str]:
        return [] if self._reached == self._mark else [""]

    def close(self) -> None:
        self.closing.set()
        if self._thread.is_alive():
            self._thread.join(1)

    def idle_for(self, seconds: float) -> Iterator[None]:
        while seconds > 0 and not self.closing.is_set():
            yield None
            self.closing.wait(min(seconds, 0.5))
            seconds -= 0.5
        if self.closing.is_set():
            yield None  # the thread can end only at a yield

    def _run(self) -> None:
        failures, wait, has_connected, told = 0, 0.0, False, _CUT_OFF
        while not self.closing.wait(max(pause_after(failures), wait)):
            began = time.monotonic()
            try:
                for delivery in self.deliveries():
                    self.problem, wait, has_connected = None, 0, True
                    failures *= time.monotonic() - began < _SOUND_AFTER
                    if delivery:
                        self._put(delivery)
                    elif told != self._mark:
                        self._put(told := self._mark)
                    if self.closing.is_set():
                        return
            except Exception as error:
                if not isinstance(error, UnavailableError) or (isinstance(error, RefusedError) and not has_connected):
                    self._put(error)
                    return
                self.problem, failures, wait = str(error), failures + 1, error.wait
                self._put(told := _CUT_OFF)

    def _put(self, found: Delivery | Exception | int) -> None:
        while not self.closing.is_set():
            with suppress(Full):
                self._waiting.put(found, timeout=0.5)
                self._wake()
                return


def as_table(name: str, rows: pl.DataFrame) -> Table:
    return Table(name, 1, rows.write_ipc(None, compression="lz4" if rows.height > 100 else "uncompressed").getvalue())
