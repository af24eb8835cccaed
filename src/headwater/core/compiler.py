"""Compiles kernels in another process. Compiling takes some 200 MB, which a process never gets back."""

import os
import pickle
import pkgutil
import select
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_IDLE_SECONDS = 10


class Compiler:
    def __init__(self) -> None:
        self._process: Any = None

    def compile(self, function: Callable[..., Any], signature: Any) -> None:
        """Put a kernel into the cache. If that fails, the caller finds it missing and compiles it itself."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self._process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
            )
        with suppress(OSError):
            self._process.stdin.write(pickle.dumps((f"{function.__module__}:{function.__qualname__}", signature)))
            self._process.stdout.read(1)

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None


if __name__ == "__main__":
    while select.select([sys.stdin], [], [], _IDLE_SECONDS)[0]:
        name, wanted = pickle.load(sys.stdin.buffer)
        pkgutil.resolve_name(name).compile(wanted)
        os.write(sys.stdout.fileno(), b"!")
