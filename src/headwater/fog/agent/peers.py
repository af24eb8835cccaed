"""Lines to the other agents of a site, which work without the server.

Each agent makes a certificate, and trusts just those that the server has said to be its peers'.
"""

import asyncio
import logging
import socket
import ssl
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from websockets.exceptions import WebSocketException

from headwater.connectors.failures import pause_after
from headwater.core.errors import HeadwaterError
from headwater.fog.line import PIECE, PING_SECONDS, SILENT_SECONDS, Functions, Line
from headwater.fog.orders import Peer
from headwater.store.staging import write_durably

SOCKET: dict[str, Any] = {
    "compression": None,
    "max_size": PIECE,
    "ping_interval": PING_SECONDS,
    "ping_timeout": SILENT_SECONDS,
    "close_timeout": 1,
    "logger": logging.Logger("websockets", logging.CRITICAL),
}


class Peers:
    def __init__(self, folder: Path, functions: Callable[[str], Functions], on_line: Callable[[], None]) -> None:
        """`functions` are those that a peer of some name may call."""
        self._file, self._functions, self._on_line = folder / "certificate.pem", functions, on_line
        if not self._file.exists():
            maker = [sys.executable, "-P", "-m", "headwater.fog.agent.certificate"]
            write_durably(self._file, subprocess.run(maker, stdout=subprocess.PIPE, check=True).stdout)
        self.certificate = self._file.read_text().partition("-----BEGIN PRIVATE")[0]
        self.lines: dict[str, Line] = {}
        self._known: dict[str, Peer] = {}
        self._tasks: dict[str, list[asyncio.Task[Any]]] = {}
        self._serving = self._context(ssl.PROTOCOL_TLS_SERVER)

    async def listen(self, address: str) -> Any:
        from websockets.asyncio.server import serve

        host, port = host_and_port(address)
        try:
            return await serve(self._talk, host, port, ssl=self._serving, server_header=None, **SOCKET)
        except OSError as error:
            raise HeadwaterError(f"it cannot listen at {address}: {error.strerror or error}") from None

    def know(self, peers: Mapping[str, Peer], own_name: str, listens: bool) -> None:
        """Of two that both listen, the first by name dials."""
        for name in [name for name, peer in self._known.items() if peers.get(name) != peer]:
            del self._known[name]
            for task in self._tasks.pop(name):
                task.cancel()
        for name in peers.keys() - self._known.keys():
            try:
                self._serving.load_verify_locations(cadata=(peer := peers[name]).certificate)
            except (ssl.SSLError, ValueError, TypeError):
                continue
            self._known[name] = peer
            dials = peer.address and (not listens or own_name < name)
            self._tasks[name] = [asyncio.create_task(self._dial(peer))] if dials else []

    async def _dial(self, peer: Peer) -> None:
        from websockets.asyncio.client import connect

        context, failures = self._context(ssl.PROTOCOL_TLS_CLIENT), 0
        context.load_verify_locations(cadata=peer.certificate)
        while True:
            with suppress(OSError, WebSocketException, ValueError):
                async with connect(f"wss://{peer.address}", ssl=context, proxy=None, **SOCKET) as connection:
                    failures = 0
                    await self._talk(connection)
            await asyncio.sleep(pause_after(failures := failures + 1))

    async def _talk(self, connection: Any) -> None:
        shown = connection.transport.get_extra_info("ssl_object").getpeercert(binary_form=True)
        name = next((n for n, peer in self._known.items() if ssl.PEM_cert_to_DER_cert(peer.certificate) == shown), None)
        if name is None:  # one that has been revoked
            return
        line = self.lines[name] = Line(connection.send, self._functions(name))
        self._tasks[name] = [*(task for task in self._tasks[name] if not task.done()), asyncio.current_task()]  # type: ignore[list-item]
        self._on_line()
        try:
            with suppress(WebSocketException):
                await line.serve(connection)
        finally:
            if self.lines.get(name) is line:
                del self.lines[name]

    def _context(self, protocol: Any) -> ssl.SSLContext:
        context = ssl.SSLContext(protocol)
        context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_cert_chain(self._file)
        return context


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16) or host in ("0.0.0.0", "[::]"):
        raise HeadwaterError(f"--listen needs an address that its peers can reach, like {socket.gethostname()}:8471")
    return host.strip("[]"), int(port)
