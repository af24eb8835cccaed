"""A sink's messages on their way out: a log on disk, and a thread that sends from it.

The log needs no sync of its own between checkpoints, since a restart makes the same entries again from the input.
"""

import logging
import threading
import time
import zlib
from contextlib import closing
from contextvars import copy_context
from pathlib import Path

import msgspec

from headwater.connectors.failures import RefusedError, UnavailableError, pause_after
from headwater.connectors.outlets import MessageSink, Outlet, Position, by_size
from headwater.formats.encoding import Message
from headwater.store.log import Cursor, Log, read_log

encode_entry = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(list[Message]).decode

_BYTES_AT_ONCE = 4 * 2**20
_NOTE_SECONDS = 1
_MOST_REASONS = 100

logger = logging.getLogger("headwater")


class Outbox:
    def __init__(self, name: str, sink: MessageSink, folder: Path, identity: str, end: int | None) -> None:
        """`end` is where the log ended at the checkpoint, if that knew the sink."""
        self.name, self.sink, self._identity = name, sink, identity
        self.log, self._note = Log(folder), folder / "sent"
        if end is not None:
            self.log.rewind(end)
        noted = self._note.read_bytes() if self._note.exists() else b""
        self.sent = self._noted = int(noted) if noted.isdigit() else 0
        """The sink has all entries before this one."""
        self.safe = self.log.end
        """The input that led to the entries before this one is on disk."""
        self.rows_sent = self.set_aside = 0
        self.problem: str | None = None
        self.failure: BaseException | None = None
        self._bytes_before = self._bytes_sent = 0
        self._done = 0
        """How many messages from the entry `sent` on have gone out, before a failure."""
        self._reasons: set[str] = set()
        self._more, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=[self._run], daemon=True, name=f"sink {name}")

    @property
    def waiting_bytes(self) -> int:
        return self._bytes_before + self.log.written - self._bytes_sent if self.sent < self.log.end else 0

    @property
    def is_full(self) -> bool:
        return self.waiting_bytes > self.sink.settings.buffer

    @property
    def awaits_sync(self) -> bool:
        return self.sink.exactly_once and self.safe < self.log.end

    def put(self, messages: list[Message]) -> None:
        if messages:
            self.log.append(encode_entry(messages))
            if not self.sink.exactly_once:
                self._more.set()

    def input_is_safe(self) -> None:
        if self.safe < self.log.end:
            self.safe = self.log.end
            self._more.set()

    def start(self) -> None:
        """Call it once the log has all entries that a restart makes again."""
        if self.sent > self.log.end:
            self.log.skip_to(self.sent)
        self._bytes_before = sum(len(entry) + 8 for _, entry in read_log(self.log.folder, self.sent)) - self.log.written
        self._thread.start()

    def prune(self, before: int) -> None:
        self.log.prune(min(before, self._noted))

    def close(self, seconds: float = 0) -> None:
        """Give the sink this long to take what is waiting."""
        deadline = time.monotonic() + seconds
        while self._thread.is_alive() and self.sent < self.log.end and not self.problem and time.monotonic() < deadline:
            time.sleep(0.01)
        self._closing.set()
        self._more.set()
        if self._thread.is_alive():
            self._thread.join(1)
        self.log.close()

    def _run(self) -> None:
        failures, has_connected, wait = 0, False, 0.0
        while not self._closing.wait(max(pause_after(failures), wait)):
            before = self.sent
            try:
                with closing(self.sink.outlet(self._identity)) as outlet:
                    has_connected, outlet.set_aside = True, self._set_aside
                    self._send_all(outlet)
            except UnavailableError as error:
                if isinstance(error, RefusedError) and not has_connected:
                    self.failure = error
                    return
                if not self.problem:
                    logger.warning(f'sink "{self.name}": {error}. Its rows wait on disk')
                self.problem, failures = str(error), 1 if self.sent > before or error.done else failures + 1
                self._done, wait = self._done + error.done, error.wait
            except BaseException as error:
                self.failure = error
                return

    def _send_all(self, outlet: Outlet) -> None:
        with closing(Cursor(self.log, self.sent)) as cursor:
            confirmed, noted_at = self._confirmed(outlet.position()), 0.0
            while not self._closing.is_set():
                self._more.clear()
                messages, size = list[Message](), 0
                end = self.safe if self.sink.exactly_once else self.log.end
                while size < _BYTES_AT_ONCE and (entry := cursor.take(end)) is not None:
                    messages += decode_entry(entry) if cursor.number > confirmed else ()
                    size, last = size + len(entry) + 8, entry
                rest = messages[self._done :]
                if size > outlet.largest:
                    rest, oversized = by_size(rest, outlet.largest)
                    for _, payload in oversized:
                        self._set_aside(payload, f"it takes no message of over {outlet.largest:,} bytes")
                if rest:
                    outlet.send(rest, Position(cursor.number, zlib.crc32(last)))
                self.sent, self._bytes_sent, self._done = cursor.number, self._bytes_sent + size, 0
                self.rows_sent += self.sink.rows_in(messages)
                if self.problem:
                    logger.warning(f'sink "{self.name}": it is back')
                    self.problem = None
                if time.monotonic() - noted_at > _NOTE_SECONDS:
                    noted_at = self._note_sent()
                if not size and not self._more.wait(1):
                    outlet.idle()
            self._note_sent()

    def _confirmed(self, position: Position) -> int:
        """The entries that the other side has, if its position is one of this log's."""
        if position.number <= self.sent:
            return 0
        _, entry = next(read_log(self.log.folder, position.number - 1), (0, None))
        if entry is not None and zlib.crc32(entry) == position.check:
            return position.number
        logger.warning(
            f'sink "{self.name}" has had results that this state folder does not know, as after restoring a backup. '
            "Some may now be sent twice"
        )
        return 0

    def _set_aside(self, payload: bytes, reason: str) -> None:
        """It would block all that follow, so it goes into a file."""
        file = self.log.folder / "refused.txt"
        with file.open("ab") as lines:
            lines.write(payload.removesuffix(b"\n") + b"\n")
        self.set_aside += 1
        if reason not in self._reasons and len(self._reasons) < _MOST_REASONS:
            self._reasons.add(reason)
            logger.warning(f'sink "{self.name}": {reason}. What it will not take goes into {file}')

    def _note_sent(self) -> float:
        """Only as far as the input is safe: after a power cut, later numbers may go to other entries."""
        if (sent := min(self.sent, self.safe)) > self._noted:
            self._note.touch()
            with self._note.open("r+b") as file:
                file.write(b"%020d" % sent)
            self._noted = sent
        return time.monotonic()
