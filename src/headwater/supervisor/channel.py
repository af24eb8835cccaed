"""Calls between a process and its child, in MessagePack over a pair of sockets."""

import importlib
import itertools
import os
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import msgspec

from headwater.core.cache import cache_folder
from headwater.core.errors import HeadwaterError

_KEPT = ("PATH", "PYTHON", "LANG", "LC_", "TZ", "TMPDIR", "XDG_CACHE_HOME", "NUMBA_", "SSL_CERT_", "COVERAGE_")
_THREADS = 64
_NOTE, _ANSWER = -2, -1


class GoneError(Exception):
    """The other process has ended, or cannot do this at the moment."""


_ERRORS = (HeadwaterError, GoneError, RuntimeError)
"""Any other kind is a fault, and arrives as the last."""


class Child:
    """It gets none of its parent's secrets: only a few environment variables, and an empty home.

    One that `connects` to servers also learns of the proxies.
    """

    def __init__(
        self, module: str, home: str, on_note: Callable[..., None], files: tuple[int, ...] = (), connects: bool = False
    ) -> None:
        ours, theirs = socket.socketpair()
        self._start(module, home, theirs, files, connects)
        self._connection, self._on_note = Connection(ours.detach()), on_note
        self._numbers, self._open = itertools.count(1), dict[int, Future[Any]]()
        self._sending = ThreadPoolExecutor(1)  # so that a child which has stopped reading blocks no caller
        self.gone = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _start(self, module: str, home: str, theirs: socket.socket, files: tuple[int, ...], connects: bool) -> None:
        kept = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(_KEPT) or (connects and name.lower().endswith("_proxy"))
        }
        environment = kept | {"HOME": home, "XDG_CACHE_HOME": str(cache_folder().parent), "OPENBLAS_NUM_THREADS": "1"}
        environment |= {"_RJEM_MALLOC_CONF": "background_thread:true", "MALLOC_ARENA_MAX": "2"}
        environment |= {"POLARS_MAX_THREADS": "1"} if connects else {}  # a worker's runs mostly get few rows at once
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *map(str, (theirs.fileno(), *files))],
                stdin=subprocess.DEVNULL,
                pass_fds=(theirs.fileno(), *files),
                env=environment,
                cwd=home,
                start_new_session=True,  # Ctrl-C is for the parent, which then stops it in order
            )

    def call(self, name: str, *arguments: Any) -> Future[Any]:
        number = next(self._numbers)
        try:
            content = msgspec.msgpack.encode([number, name, arguments])
        except (OverflowError, UnicodeError, RecursionError):
            raise HeadwaterError(
                "it holds a number that is too long, a text that is not Unicode, or too many levels"
            ) from None
        answer = self._open[number] = Future()
        answer.set_running_or_notify_cancel()  # it cannot be taken back
        with suppress(RuntimeError):
            self._sending.submit(self._connection.send_bytes, content)
        if self.gone:
            self._give_up()
        return answer

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.gone = True

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                kind, number, value = msgspec.msgpack.decode(self._connection.recv_bytes())
                if kind == _NOTE:
                    self._on_note(*value)
                elif kind == _ANSWER:
                    self._open.pop(number).set_result(value)
                else:
                    self._open.pop(number).set_exception(_ERRORS[kind](value))
        self.kill()
        self._give_up()
        self._sending.shutdown()
        self._connection.close()

    def _give_up(self) -> None:
        with suppress(KeyError):
            while True:
                self._open.popitem()[1].set_exception(GoneError("its process has ended"))


class Inside(Child):
    """A module's `main` in a thread, for a machine that has no memory for a second process."""

    def _start(self, module: str, home: str, theirs: socket.socket, files: tuple[int, ...], connects: bool) -> None:
        main = importlib.import_module(module).main
        threading.Thread(target=main, args=[theirs.detach(), *map(os.dup, files)], daemon=True).start()

    def kill(self) -> None:
        """A thread cannot be killed. The process ends as a crash would end it."""
        os._exit(1)


class Parent:
    def __init__(self, descriptor: int) -> None:
        self._connection, self._lock = Connection(descriptor), threading.Lock()

    def note(self, *value: Any) -> None:
        self._send(_NOTE, 0, value)

    def serve(self, functions: Mapping[str, Callable[..., Any]]) -> NoReturn:
        """A function that returns a future holds no thread. Without its parent the process ends as if killed."""
        threads = ThreadPoolExecutor(_THREADS)
        with suppress(EOFError, OSError):
            while True:
                number, name, arguments = msgspec.msgpack.decode(self._connection.recv_bytes())
                self._answer_with(number, threads.submit(functions[name], *arguments))
        os._exit(0)

    def _answer_with(self, number: int, result: Future[Any]) -> None:
        def answer(result: Future[Any]) -> None:
            if error := result.exception():
                if isinstance(error, HeadwaterError | GoneError):
                    self._send(int(isinstance(error, GoneError)), number, str(error))
                else:
                    traceback.print_exception(error)
                    self._send(2, number, f"{type(error).__name__}: {error}")
            elif isinstance(result.result(), Future):
                self._answer_with(number, result.result())
            else:
                self._send(_ANSWER, number, result.result())

        result.add_done_callback(answer)

    def _send(self, *message: Any) -> None:
        content = msgspec.msgpack.encode(message)
        with self._lock, suppress(OSError):
            self._connection.send_bytes(content)
