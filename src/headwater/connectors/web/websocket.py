from collections.abc import Callable, Iterator
from typing import Any, Self

import msgspec
from pydantic import model_validator
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from headwater.connectors.live import Delivery, Feed, LiveSource, MessageSettings
from headwater.connectors.threaded import ThreadedFeed
from headwater.connectors.web.endpoint import Endpoint, EndpointSettings
from headwater.connectors.web.sockets import opened
from headwater.core.context import Context
from headwater.core.settings import Several
from headwater.formats.messages import Messages

_MOST_AT_ONCE = 5000
_LEEWAY = 16  # times `max_size`: up to there a message is rejected, and beyond it the connection is cut


class WebSocketSource(LiveSource):
    """Connects to a server's WebSocket, and reads its [messages](live.md#messages). See [the web](web.md#websockets).

    ```yaml
    meters: {type: websocket, url: "wss://example.org/stream", send: {subscribe: meters, key: $KEY}, columns: {kw: {}}}
    ```
    """

    class Settings(EndpointSettings, MessageSettings):
        send: Several[str | dict[str, Any]] = []
        """What to send after each connection: texts, or objects as JSON. Their values may be environment variables.
        The source then needs its `columns`, and passes over the messages that have none of them."""

        @model_validator(mode="after")
        def _tells_readings_from_answers(self) -> Self:
            if self.send and not (self.columns or self.messages):
                raise ValueError("name its `columns`, so that readings can be told from the answers to `send`")
            return self

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Endpoint(settings, context, "ws")

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        greetings = [self._expanded(greeting) for greeting in self.settings.send]
        texts = [text if isinstance(text, str) else msgspec.json.encode(text).decode() for text in greetings]
        return _Listener(Endpoint(self.settings, self.context, "ws"), texts, self.settings, wake)

    def _expanded(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._expanded(part) for name, part in value.items()}
        if isinstance(value, list):
            return list(map(self._expanded, value))
        return self.context.expanded(value, "send") if isinstance(value, str) else value


class _Listener(ThreadedFeed):
    def __init__(
        self, endpoint: Endpoint, greetings: list[str], settings: WebSocketSource.Settings, wake: Callable[[], None]
    ) -> None:
        super().__init__(wake)
        self._endpoint, self._greetings, self._largest, self._was_connected = (
            endpoint,
            greetings,
            settings.max_size,
            False,
        )
        fields = [[part for part in name.split(".") if not part.isdecimal()] or [name] for name in settings.columns]
        self._signs = (
            [msgspec.json.encode(parts[-1]) for parts in fields] if greetings and not settings.messages else []
        )

    def deliveries(self) -> Iterator[Delivery | None]:
        endpoint = self._endpoint
        with opened(endpoint, endpoint.url, endpoint.headers, _LEEWAY * self._largest) as connection:
            for greeting in self._greetings:
                connection.send(greeting)
            if self._was_connected:
                yield Delivery(notice=f"what {endpoint.host} sent while it was cut off is lost")
            self._was_connected = True
            yield None
            while True:
                frames = self._waiting_on(connection)
                if payloads := [frame for frame in frames if self._is_reading(frame)]:
                    yield Delivery(Messages(payloads, [endpoint.host] * len(payloads)))
                if len(frames) < _MOST_AT_ONCE:
                    yield None

    def _is_reading(self, frame: bytes) -> bool:
        return not self._signs or any(sign in frame for sign in self._signs)

    def _waiting_on(self, connection: ClientConnection) -> list[bytes]:
        payloads, size = list[bytes](), 0
        try:
            while len(payloads) < _MOST_AT_ONCE and size < _LEEWAY * self._largest:
                payloads.append(connection.recv(0 if payloads else 0.5, decode=False))
                size += len(payloads[-1])
        except TimeoutError:
            pass
        except ConnectionClosed:
            if not payloads:
                raise
        return payloads
