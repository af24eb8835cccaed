import os
import select
import sys
from collections.abc import Callable
from typing import Any

from headwater.connectors.live import Delivery, Feed, LiveSource, MessageSettings
from headwater.connectors.outlets import START, MessageSink, MessageSinkSettings, Outlet, Position
from headwater.core.errors import HeadwaterError
from headwater.formats.encoding import Message
from headwater.formats.messages import Messages

_BYTES_AT_ONCE = 2**20


class StdinSource(LiveSource):
    """Reads standard input, a [message](live.md#messages) on each line. The run ends when the input does.

    ```yaml
    meters: {type: stdin}
    ```
    """

    local = True

    Settings = MessageSettings

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        return _Lines(sys.stdin.fileno(), self.settings.max_size)


class _Lines(Feed):
    def __init__(self, descriptor: int, longest: int) -> None:
        self._descriptor, self._longest, self._rest = descriptor, longest, b""

    def fileno(self) -> int | None:
        return None if self.ended else self._descriptor

    def poll(self) -> Delivery | None:
        text = b""
        while len(text) < _BYTES_AT_ONCE and self.behind():
            more = os.read(self._descriptor, _BYTES_AT_ONCE)
            text, self.ended = text + (more or b"\n"), not more
        *lines, rest = (self._rest + text).split(b"\n")
        self._rest = rest[: self._longest + 1]
        lines = [line for line in lines if line and not line.isspace()]
        return Delivery(Messages(lines, ["standard input"] * len(lines))) if lines else None

    def behind(self) -> list[str]:
        return [""] if not self.ended and select.select([self._descriptor], [], [], 0)[0] else []


class StdoutSink(MessageSink):
    """Writes each row as a line of JSON to standard output, at least once.

    ```yaml
    out: {type: stdout, input: meters}
    ```
    """

    local = True

    Settings = MessageSinkSettings
    remote = False

    def outlet(self, identity: str) -> Outlet:
        return _Printer()


class _Printer(Outlet):
    def send(self, messages: list[Message], position: Position = START) -> None:
        text = memoryview(b"".join(payload + b"\n" for _, payload in messages))
        try:
            while text:  # past Python's buffer, whose lock a blocked thread would hold against the exit
                text = text[os.write(sys.stdout.fileno(), text) :]
        except BrokenPipeError:
            raise HeadwaterError("standard output has been closed") from None
