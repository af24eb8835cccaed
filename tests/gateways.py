"""Real agents behind a line that can be cut and slowed down, for the tests and the benchmarks."""

import asyncio
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import polars as pl
from servers import eventually, free_port
from websockets.server import ServerProtocol

import headwater as hw
from headwater.fog.line import Unpacker


class Proxy:
    """Between agents and a server. One that `taps` opens the TLS, and keeps all that goes up."""

    def __init__(self, server, delay=0.0, taps=False):
        self.server, self.delay, self.port = server, delay, free_port()
        self.url = server.url.replace(str(server.port), str(self.port))
        self.is_cut, self.up, self.down, self.recorded, self._writers = False, 0, 0, [], set()
        self._outer = self._inner = None
        if taps:
            self._outer, self._inner = (
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
                ssl.create_default_context(cafile=server.ca),
            )
            self._outer.load_cert_chain(server.folder / "server.pem")
        self._loop = asyncio.new_event_loop()
        self._listener = self._loop.run_until_complete(
            asyncio.start_server(self._relay, "127.0.0.1", self.port, ssl=self._outer)
        )
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self._loop.call_soon_threadsafe(self._listener.close)

    def cut(self):
        self.is_cut = True
        self._loop.call_soon_threadsafe(lambda: [writer.transport.abort() for writer in list(self._writers)])

    def mend(self):
        self.is_cut = False

    def messages(self):
        """All that agents have said, decompressed."""
        for content in self.recorded:
            protocol, unpacker, (head, _, frames) = ServerProtocol(), Unpacker(), bytes(content).partition(b"\r\n\r\n")
            protocol.receive_data(head + b"\r\n\r\n")
            for request in protocol.events_received():
                protocol.send_response(protocol.accept(request))
                protocol.receive_data(frames)
            for frame in (frame for frame in protocol.events_received() if frame.opcode.name == "BINARY"):
                yield from unpacker.messages(bytes(frame.data))

    async def _relay(self, reader, writer):
        writers = {writer}
        with suppress(OSError):
            if not self.is_cut:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.server.port, ssl=self._inner)
                self._writers |= (writers := {writer, far_writer})
                self.recorded += [record := bytearray()] * bool(self._outer)
                ways = [self._pass(reader, far_writer, "up", record), self._pass(far_reader, writer, "down", None)]
                await asyncio.wait(map(asyncio.create_task, ways), return_when=asyncio.FIRST_COMPLETED)
                await asyncio.sleep(self.delay + 0.01)
        self._writers -= writers
        for own in writers:
            own.close()

    async def _pass(self, reader, writer, way, record):
        with suppress(OSError):
            while (content := await reader.read(2**16)) and not self.is_cut:
                setattr(self, way, getattr(self, way) + len(content))
                if self._outer and record is not None:
                    record += content
                self._loop.call_later(self.delay, lambda c=content: writer.is_closing() or writer.write(c))


class Agent:
    def __init__(self, user, line, name, *options, site=None, listens=False, python=sys.executable):
        self.user, self.name, self.folder = user, name, Path(tempfile.mkdtemp(prefix="agent-"))
        self.token = user.do("POST", f"agents/{name}", {"site": site})["token"]
        self.command = [python, "-m", "headwater", "agent", "--state=state", *options]
        self.command += [f"--listen=127.0.0.1:{free_port()}"] * listens
        self._joining = [line.url, f"--token={self.token}", f"--ca={user.server.ca}"]

    def __enter__(self):
        self.start(*self._joining)
        self.until("online", "overloaded")
        return self

    def __exit__(self, *_):
        self.kill()
        assert "Traceback" not in self.said(), self.said()
        shutil.rmtree(self.folder)

    def start(self, *options, **process):
        with (self.folder / "output").open("a") as output:
            self.process = subprocess.Popen([*self.command, *options], stderr=output, cwd=self.folder, **process)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.said()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def said(self):
        return (self.folder / "output").read_text()

    def shown(self):
        return next(own for own in self.user.do("GET", "agents") if own["name"] == self.name)

    def until(self, *states):
        eventually(lambda: self.shown()["state"] in states, 60, self.said)

    def state_of(self, pipeline, part="edge"):
        return eventually(lambda: next(self.folder.glob(f"state/pipelines/{pipeline}-*/{part}"), None), 60, self.said)

    def rows(self, pipeline, table):
        with suppress(hw.HeadwaterError):
            return hw.query(self.state_of(pipeline), f'from "{table}"')
        return pl.DataFrame()


def parts(user, pipeline, site=None):
    return {own["part"]: own for own in user.do("GET", f"runs/{pipeline}/parts", **({"site": site} if site else {}))}


def until_parts(user, pipeline, condition, site=None, seconds=90):
    def explain():
        return parts(user, pipeline, site), user.do("GET", f"runs/{pipeline}/logs")

    return eventually(lambda: condition(now := parts(user, pipeline, site)) and now, seconds, explain)


def listening(user, pipeline, site=None):
    """Its broker keeps what is published from now on."""
    until_parts(user, pipeline, lambda now: now["edge"]["stage"].startswith(("waiting", "running")), site)
    time.sleep(0.7)
