"""A real `headwater serve` on loopback, and its users, for the tests and the benchmarks."""

import json
import ssl
import sys
import uuid
from contextlib import suppress

import httpx
import polars as pl
import psutil
from servers import PASSWORD, Server, eventually, payload

WITH_CHEAP_HASHES = """
from pwdlib import PasswordHash
from pwdlib.hashers.argon2 import Argon2Hasher

PasswordHash.recommended = lambda: PasswordHash([Argon2Hasher(time_cost=1, memory_cost=8, parallelism=1)])
import headwater.__main__
"""


def reading(name, step=None, **source):
    """A flow on a stream, with one step or none."""
    steps = {"step": {"input": "rows", **step}} if step else {}
    return {"sources": {"rows": {"type": "stream", "name": name, **source}}, "steps": steps}


class User(httpx.Client):
    def __init__(self, server, token, name="", org=""):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(
            base_url=server.url, headers=headers, timeout=90, verify=ssl.create_default_context(cafile=server.ca)
        )
        self.server, self.token, self.name, self.org = server, token, name, org

    def do(self, method, path, body=None, status=None, **params):
        """A path without a slash in front is within the user's organisation. It must succeed, or give the status."""
        content = None if body is None else payload(body)
        reply = self.request(
            method, path if path[0] == "/" else f"/orgs/{self.org}/{path}", content=content, params=params
        )
        assert reply.status_code == status if status else reply.is_success, (reply.status_code, reply.text)
        return reply.json()["error"] if status else reply.json() if reply.content else None

    def frame(self, method, path, body=None, **params):
        own = {"params": params | {"format": "arrow"}} if body is None else {"json": body | {"format": "arrow"}}
        reply = self.request(method, f"/orgs/{self.org}/{path}", **own)
        assert reply.is_success, reply.text
        return pl.read_ipc_stream(reply.content)

    def push(self, stream, rows):
        self.do("POST", f"streams/{stream}/readings", rows.write_json() if isinstance(rows, pl.DataFrame) else rows)

    def deploy(self, name, flow, status=None, **wanted):
        self.do("PUT", f"flows/{name}", {"text": flow if isinstance(flow, str) else json.dumps(flow, indent=1)})
        return self.do("PUT", f"pipelines/{name}", {"flow": name, **wanted}, status)

    def until(self, run, condition, seconds=60):
        def show():
            return self.do("GET", f"runs/{run}")

        return eventually(
            lambda: condition(now := show()) and now, seconds, lambda: (show(), self.do("GET", f"runs/{run}/logs"))
        )

    def running(self, run):
        return self.until(run, lambda now: now["stage"] == "running")

    def rows(self, table, count):
        """A table like `pipeline/step`, once it has this many rows."""

        def read():
            return self.frame("GET", f"results/{table}/range")

        eventually(
            lambda: read().height >= count, 90, lambda: (read(), self.do("GET", f"runs/{table.split('/')[0]}/logs"))
        )
        found = read()
        assert found.height == count, found
        return found


def _is_alive(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE


class Headwater(Server):
    def __init__(self, *options, tls=False, cheap_hashes=False):
        """With the real hashes of passwords, a new user who logs in costs half a second."""
        super().__init__()
        options += ("--certificate=server.pem",) * tls
        self.url, self.state = f"http{'s' * tls}://127.0.0.1:{self.port}", self.folder / "state"
        program = ["-c", WITH_CHEAP_HASHES] if cheap_hashes else ["-m", "headwater"]
        self.command = [sys.executable, *program, "serve", "--state=state", f"--port={self.port}", *options]

    def __enter__(self):
        self.start()
        self.admin = self.log_in("admin", (self.state / "first-password").read_text(), "main")
        return self

    def _listens(self):
        return super()._listens() and (self.folder / "output").read_text().count("serving at") > self._starts

    def start(self):
        self._starts = self.said().count("serving at") if self.process else 0
        super().start()

    def kill(self):
        """Its processes must end with it."""
        children = self.children() if self.process.poll() is None else []
        super().kill()
        eventually(lambda: not any(map(_is_alive, children)), 30)

    def said(self):
        return (self.folder / "output").read_text()

    def children(self):
        return psutil.Process(self.process.pid).children()

    def worker_of(self, run):
        """The process that has a run's state folder open."""
        return next(c for c in self.children() if any(f"/runs/{run}/" in file.path for file in c.open_files()))

    def log_in(self, name, password=PASSWORD, org=""):
        token = User(self, "").do("POST", "/login", {"user": name, "password": password})["token"]
        return User(self, token, name, org)

    def user(self, role="owner", org=None, **limits):
        """A new one, by default in a new organisation."""
        name = f"user-{uuid.uuid4().hex[:8]}"
        self.admin.do("PUT", f"/users/{name}", {"password": PASSWORD})
        self.admin.do("PUT", f"/orgs/{(org := org or f'org-{uuid.uuid4().hex[:8]}')}", limits)
        self.admin.do("PUT", f"/orgs/{org}/members/{name}", {"role": role})
        return self.log_in(name, org=org)
