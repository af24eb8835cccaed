"""Requests to a server, and the login that is remembered for them."""

import json
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx

from headwater.core.errors import HeadwaterError

_ATTEMPTS, _LONGEST_WAIT = 5, 10


class StatusError(HeadwaterError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Client:
    url: str = ""
    token: str = ""
    org: str = ""
    ca: str = ""

    @classmethod
    def remembered(cls) -> "Client":
        """With HEADWATER_URL, the last login counts for nothing, so that its token goes to no other server."""
        known = json.loads(_file().read_bytes()) if _file().exists() and "HEADWATER_URL" not in os.environ else {}
        given = {name: os.environ.get(f"HEADWATER_{name.upper()}") for name in asdict(cls())}
        return cls(**known | {name: value for name, value in given.items() if value})

    def remember(self) -> None:
        _file().parent.mkdir(parents=True, exist_ok=True)
        _file().touch(0o600)
        _file().write_text(json.dumps(asdict(self)), encoding="utf-8")

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca or None)

    @cached_property
    def _http(self) -> httpx.Client:
        return httpx.Client(timeout=httpx.Timeout(3600, connect=10), verify=self.tls)

    def ask(self, method: str, path: str, **request: Any) -> Any:
        with self.opened(method, path, **request) as reply:
            return json.loads(content) if (content := reply.read()) else None

    @contextmanager
    def opened(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        """It waits for some seconds where the server asks for that."""
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            for left in reversed(range(_ATTEMPTS)):
                with self._http.stream(method, self.url.rstrip("/") + path, headers=headers, **request) as reply:
                    if reply.is_success:
                        yield reply
                        return
                    if not (
                        left
                        and (wait := reply.headers.get("Retry-After", "")).isdecimal()
                        and int(wait) <= _LONGEST_WAIT
                    ):
                        raise StatusError(reply.status_code, self._explanation(reply))
                time.sleep(int(wait))
        except (httpx.RequestError, httpx.InvalidURL) as error:
            raise HeadwaterError(f"{self.url} cannot be reached: {error}") from None

    def _explanation(self, reply: httpx.Response) -> str:
        try:
            said = json.loads(reply.read())["error"]
        except (ValueError, LookupError, TypeError):
            if reply.status_code == 500:
                return "the server has failed at that. Its own log says why"
            return f"{self.url} answered {reply.status_code}, and not as a headwater server does"
        return f"log in again, with: headwater remote login {self.url} USER" if "Bearer" in said else said


def _file() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "headwater", "login.json").expanduser()
