"""Calls in both directions over one WebSocket.

Each direction is one deflate stream, so a message costs only what the ones before it have not said already.
"""

import asyncio
import itertools
import logging
import zlib
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from headwater.core.errors import HeadwaterError
from headwater.supervisor.channel import GoneError

PIECE = 8192
"""The most bytes in a message of the WebSocket."""
PING_SECONDS, SILENT_SECONDS = 30, 60

_LARGEST, _MOST_AT_ONCE = 256 * 2**20, 1000
_FLUSHED = b"\0\0\xff\xff"  # how every flush ends, so it need not be sent
_ANSWER, _FAILURE = 0, 1

Functions: TypeAlias = Mapping[str, Callable[..., Awaitable[Any]]]
_Message: TypeAlias = tuple[int, str | int, Any]


class Unpacker:
    def __init__(self) -> None:
        self._inflater, self._content = zlib.decompressobj(-15), bytearray()

    def messages(self, piece: bytes) -> Iterator[_Message]:
        """A piece that is not full ends a message."""
        self._content += self._inflater.decompress(piece + _FLUSHED * (len(piece) < PIECE))
        if len(self._content) > _LARGEST:
            raise ValueError("a message is too large")
        if len(piece) < PIECE:
            content, self._content = self._content, bytearray()
            yield msgspec.msgpack.decode(content, type=_Message)


class Line:
    def __init__(self, send: Callable[[bytes], Awaitable[None]], functions: Functions) -> None:
        self._send, self._functions = send, functions
        self._deflater, self._sending = zlib.compressobj(6, wbits=-15), asyncio.Lock()
        self._open, self._tasks = dict[int, asyncio.Future[Any]](), set[asyncio.Task[Any]]()
        self._is_down = False

    async def call(self, name: str, *arguments: Any) -> Any:
        """Raises `GoneError` if the line goes down, and `HeadwaterError` if the other side will not do it."""
        number = next(number for number in itertools.count() if number not in self._open)
        if self._is_down:
            raise GoneError("the line is down")
        answer = self._open[number] = asyncio.get_running_loop().create_future()
        await self._say(number, name, arguments)
        return await answer

    def tell(self, name: str, *arguments: Any) -> None:
        """A call without an answer. If the line goes down, it is lost."""
        self._spawn(self._say(-1, name, arguments))

    async def serve(self, pieces: AsyncIterable[bytes]) -> None:
        """Until the other side hangs up, or talks nonsense."""
        unpacker = Unpacker()
        try:
            with suppress(ValueError, TypeError, KeyError, zlib.error):
                async for piece in pieces:
                    for number, what, content in unpacker.messages(piece):
                        self._hear(number, what, content)
        finally:
            self._is_down = True
            for answer in self._open.values():
                if not answer.done():
                    answer.set_exception(GoneError("the line is down"))
                    answer.exception()  # its caller may have been cancelled

    def _hear(self, number: int, what: str | int, content: Any) -> None:
        if isinstance(what, str):
            if len(self._tasks) > _MOST_AT_ONCE:
                raise ValueError("too many calls")
            self._spawn(self._answer(number, what, content))
        elif not (answer := self._open.pop(number)).done():
            answer.set_result(content) if what == _ANSWER else answer.set_exception(HeadwaterError(str(content)))

    async def _answer(self, number: int, name: str, arguments: Any) -> None:
        try:
            if name not in self._functions:
                raise HeadwaterError(f'the other side does not know "{name}". Upgrade it')
            what, content = _ANSWER, await self._functions[name](*arguments)
        except (HeadwaterError, GoneError, msgspec.ValidationError) as error:
            what, content = _FAILURE, str(error)
        except Exception as error:  # its text stays here, where it can hold anything
            logging.getLogger("headwater.fog").exception(f'"{name}" has failed')
            what, content = _FAILURE, getattr(error, "strerror", None) or type(error).__name__
        if number >= 0:
            await self._say(number, what, content)

    async def _say(self, *message: Any) -> None:
        await asyncio.shield(self._spawn(self._write(msgspec.msgpack.encode(message))))  # half of one would garble all

    async def _write(self, content: bytes) -> None:
        async with self._sending:
            packed = (self._deflater.compress(content) + self._deflater.flush(zlib.Z_SYNC_FLUSH))[: -len(_FLUSHED)]
            with suppress(Exception):  # whatever the socket's library calls it, `serve` sees that it is closed
                for start in range(0, len(packed) + 1, PIECE):
                    await self._send(packed[start : start + PIECE])

    def _spawn(self, work: Any) -> asyncio.Task[Any]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task
