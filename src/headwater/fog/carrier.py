"""Takes the entries of one lane's log to the part that they are for, wherever that runs at the moment."""

import asyncio
import time
import zlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from headwater.connectors.failures import pause_after
from headwater.live.links.receiving import Offer, Receipt
from headwater.live.links.sending import DESCRIPTION
from headwater.store.folder import identity_in
from headwater.store.log import Tail, log_end, log_start, prune_log, read_log, sync_log

_FEWEST_BYTES, _MOST_BYTES = 2**14, 2**20  # in an offer: as many as the line takes in about a second
_PRUNE_SECONDS = 60
_SPARE_SECONDS = 3600  # of what has been delivered, since a receiver that is lost goes on from a copy


class Carrier:
    def __init__(self, folder: Path, sender: str, deliver: Callable[[Offer], Awaitable[Receipt]]) -> None:
        self._folder, self._sender, self._deliver = folder, sender, deliver
        self._identity_file, self._note = folder / "identity", folder / "sent"
        self._more, self._retry = asyncio.Event(), asyncio.Event()
        self._failures, self._room, self._pruned = 0, _FEWEST_BYTES, 0.0
        self.bytes_sent = 0
        self.problem = ""
        self.stuck_since: float | None = None
        self.task = asyncio.create_task(self._run())

    def wake(self) -> None:
        self._more.set()

    def ask_again(self) -> None:
        """The way may be open again, or lead to a receiver that has less."""
        self._failures = 0
        self._retry.set()
        self._more.set()

    async def _run(self) -> None:
        while True:
            self._retry.clear()
            try:
                await self._carry()
            except Exception as error:  # whatever it was, the rows must go on
                self.problem, self._failures = str(error), self._failures + 1
                self.stuck_since = self.stuck_since or time.monotonic()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._retry.wait(), pause_after(self._failures))

    async def _carry(self) -> None:
        """Until it has to ask again where the receiver stands."""
        described = (self._folder / DESCRIPTION).read_bytes()
        identity = await asyncio.to_thread(identity_in, self._identity_file)
        receipt = await self._deliver(Offer(self._sender, "", identity, description=described))
        if (wanted := await asyncio.to_thread(self._start, receipt)) is None:
            return
        tail = Tail(self._folder, wanted)
        self.problem, self.stuck_since, self._failures = "", None, 0
        while True:
            self._more.clear()
            first, entries = await asyncio.to_thread(self._read, tail) if tail.has_more() else (wanted, [])
            # After the entries have been read, so that none overtakes the description of its columns.
            if (self._folder / DESCRIPTION).read_bytes() != described or self._identity_file.read_text() != identity:
                return
            if self._retry.is_set():
                return
            if not entries:
                await self._more.wait()
                continue
            began = time.monotonic()
            offer = Offer(self._sender, "", identity, first, entries, tail.has_more(), oldest=first > wanted)
            if (wanted := (await self._deliver(offer)).next) != first + len(entries):
                return
            self.bytes_sent += sum(map(len, entries))
            self._room = min(
                max(self._room * 2 if time.monotonic() - began < 1 else self._room // 2, _FEWEST_BYTES), _MOST_BYTES
            )
            self._note.write_bytes(b"%d" % wanted)
            if began - self._pruned > _PRUNE_SECONDS:
                self._pruned = began
                prune_log(self._folder, wanted - 1, spare=_SPARE_SECONDS)

    def _start(self, receipt: Receipt) -> int | None:
        """If the receiver has entries that this log does not know, the log goes on under a new identity."""
        noted = self._note.read_bytes() if self._note.exists() else b""
        sent = max(min(int(noted) if noted.isdigit() else 0, log_end(self._folder)), log_start(self._folder))
        if receipt.next < 0:
            return sent
        if receipt.next > sent:
            last_taken = next(read_log(self._folder, receipt.next - 1), None)
            if not last_taken or zlib.crc32(last_taken[1]) != receipt.check:
                self._identity_file.unlink()
                return None
        return receipt.next

    def _read(self, tail: Tail) -> tuple[int, list[bytes]]:
        found, room = [], self._room
        for number, entry in tail.entries():
            found.append((number, entry))
            if (room := room - len(entry)) <= 0:
                break
        if found:
            sync_log(self._folder)
        return found[0][0] if found else 0, [entry for _, entry in found]
