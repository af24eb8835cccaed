"""A connection to Home Assistant's WebSocket API."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import msgspec
from websockets.sync.client import ClientConnection

from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.connectors.web.endpoint import Endpoint
from headwater.connectors.web.sockets import opened
from headwater.formats.nested import parse_json

_LARGEST_REPLY = 200_000_000  # bytes
_PATIENCE = 300  # seconds: a Raspberry Pi's recorder is slow


class Session:
    def __init__(self, connection: ClientConnection, host: str) -> None:
        self._connection, self.host, self._ids = connection, host, count(1)

    def ask(self, type_: str, **fields: Any) -> Any:
        """Events that come before the answer are dropped."""
        self.order(type_, **fields)
        while (reply := self.receive(_PATIENCE))["type"] != "result":
            pass
        if not reply["success"]:
            # That is also what it says while it starts.
            raise UnavailableError(f"{self.host} failed at {type_}: {reply['error']['message']}")
        return reply.get("result")

    def order(self, type_: str, **fields: Any) -> None:
        """Without waiting for the answer."""
        self.send(type=type_, id=next(self._ids), **fields)

    def send(self, **message: Any) -> None:
        self._connection.send(msgspec.json.encode(message), text=True)

    def receive(self, seconds: float) -> dict[str, Any]:
        """Raises `TimeoutError`."""
        message = parse_json(self._connection.recv(seconds, decode=False))
        if not isinstance(message, dict) or "type" not in message:
            raise RefusedError(f"{self.host} does not answer as Home Assistant does")
        return message


@contextmanager
def logged_in(endpoint: Endpoint) -> Iterator[Session]:
    url = "ws" + endpoint.url.removeprefix("http").rstrip("/").removesuffix("/api/websocket") + "/api/websocket"
    headers = {name: value for name, value in endpoint.headers.items() if name != "Authorization"}
    with opened(endpoint, url, headers, _LARGEST_REPLY) as connection:
        session = Session(connection, endpoint.host)
        session.receive(10)
        session.send(type="auth", access_token=endpoint.token)
        if session.receive(10)["type"] != "auth_ok":
            raise RefusedError(f"{endpoint.host} refused the token. Make a long-lived one, in your profile's Security")
        if session.ask("get_config")["state"] != "RUNNING":
            raise UnavailableError(f"{endpoint.host} is still starting")
        yield session
