import socket
from collections.abc import Callable
from concurrent.futures import CancelledError, wait
from functools import partial
from http import HTTPStatus
from ipaddress import ip_address
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator

from headwater.connectors.brokers import Tls
from headwater.connectors.failures import UnavailableError
from headwater.connectors.live import Feed, LiveSource, MessageSettings
from headwater.connectors.mqtt.topics import check_filter, labels_by
from headwater.connectors.pushed import Inbox
from headwater.core.errors import SettingError
from headwater.core.settings import Secret
from headwater.formats.bodies import payloads_in
from headwater.formats.messages import Labels
from headwater.net.posts import PATIENCE, PostServer, RefusalError


class HttpSource(LiveSource):
    """Takes [messages](live.md#messages) that are posted to it, and answers once they are on disk.

    See [the web](web.md#http-push).

    ```yaml
    meters: {type: http, listen: 8080, path: "/meters/{key}"}
    ```
    """

    local = True

    class Settings(MessageSettings):
        listen: Annotated[str, BeforeValidator(lambda port: str(port), json_schema_input_type=int | str)]
        """A port on loopback, or HOST:PORT. Beyond loopback it needs a `token`."""
        path: Annotated[str, AfterValidator(check_filter)] = "#"
        """Where to post, written like an MQTT topic. `{key}` and `{column}` name the device and the column."""
        token: Secret | None = None
        """An environment variable with what senders must give as a bearer token, or as their password."""
        tls: Tls | None = None
        """Our `certificate` and `key`. With a `ca`, senders need a certificate that it has signed."""

    @property
    def names_keys(self) -> bool:  # type: ignore[override]
        return "{key}" in self.settings.path

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        settings, (host, _, port) = self.settings, self.settings.listen.rpartition(":")
        token = self.context.expanded(settings.token or "", "token").strip()
        if settings.tls and not settings.tls.certificate:
            raise SettingError("tls", "to serve TLS, give a `certificate`")
        tls = settings.tls and settings.tls.ssl_context(self.context, serving=True)
        if settings.token and not token:
            raise SettingError("token", f"{settings.token} is empty")
        try:
            family, *_, address = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", int(port))[0]
            if not (token or ip_address(address[0]).is_loopback or (settings.tls and settings.tls.ca)):
                raise SettingError("listen", "anyone who reaches that address could send readings. Give a `token`")
            return _Listener(self, partial(PostServer, family, (address[0], int(port), *address[2:]), token, tls), wake)
        except (OSError, ValueError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or "give a port, or HOST:PORT"
            raise SettingError("listen", f'it cannot listen at "{settings.listen}": {cause}') from None

    def labels(self, topic: str) -> Labels:
        """A path is no likely key, unless devices of a kind that names none in its messages post to it."""
        found, unnamed = self.match(topic) or Labels(), self.settings.messages in ("tasmota", "zigbee2mqtt")
        return Labels._make(part and unquote(part) for part in (found if unnamed else (*found[:2], None)))

    def match(self, path: str) -> Labels | None:
        return labels_by(self.settings.path.strip("/") or "#", path.strip("/"))


class _Listener(Inbox):
    def __init__(
        self, source: HttpSource, server: Callable[[Callable[[str, bytes], None]], PostServer], wake: Callable[[], None]
    ) -> None:
        super().__init__(wake)
        self._source, self._server = source, server(self._take)

    def close(self) -> None:
        super().close()
        self._server.close()

    def _take(self, path: str, body: bytes) -> None:
        settings = self._source.settings
        if self._source.match(path) is None:
            raise RefusalError(HTTPStatus.NOT_FOUND, f"post to {settings.path}")
        if payloads := payloads_in(body, settings.messages, settings.max_size):
            try:
                safe = self.post(path, payloads)
                wait([safe], PATIENCE)
                safe.cancel()
                safe.result(PATIENCE)
            except (UnavailableError, CancelledError, TimeoutError):
                raise RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the run is not reading at the moment") from None
