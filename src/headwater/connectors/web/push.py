import hmac
import json
import socket
import ssl
import threading
import zlib
from base64 import b64decode
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from typing import Annotated, Any, cast
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator

from headwater.connectors.brokers import Tls
from headwater.connectors.live import Delivery, Feed, LiveSource, MessageSettings
from headwater.connectors.mqtt.topics import check_filter, labels_by
from headwater.core.errors import SettingError
from headwater.core.settings import Secret
from headwater.formats.bodies import payloads_in
from headwater.formats.messages import Labels, Messages

_LARGEST_BODY = 32_000_000  # bytes
_PATIENCE = 30  # seconds
_MOST_AT_ONCE = 20_000  # messages
_MOST_CONNECTIONS = 500


class HttpSource(LiveSource):
    """Takes [messages](live.md#messages) that are posted to it, and answers once they are on disk.

    See [the web](web.md#http-push).

    ```yaml
    meters: {type: http, listen: 8080, path: "/meters/{key}"}
    ```
    """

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
            return _Inbox(_Server(family, (address[0], int(port), *address[2:]), self, token, tls, wake))
        except (OSError, ValueError, OverflowError) as error:
            cause = getattr(error, "strerror", None) or "give a port, or HOST:PORT"
            raise SettingError("listen", f'it cannot listen at "{settings.listen}": {cause}') from None

    def labels(self, topic: str) -> Labels:
        """The path is no likely key: a client for InfluxDB, for one, posts everything to /write."""
        found = self.match(topic) or Labels()
        return Labels(found.key and unquote(found.key), found.column and unquote(found.column))

    def match(self, path: str) -> Labels | None:
        return labels_by(self.settings.path.strip("/") or "#", path.strip("/"))


@dataclass
class _Post:
    path: str
    payloads: list[bytes]
    safe: threading.Event = field(default_factory=threading.Event)


class _Inbox(Feed):
    impatient = True

    def __init__(self, server: "_Server") -> None:
        self._server, self._logged = server, list[_Post]()
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()

    def poll(self) -> Delivery | None:
        messages = Messages([], [])
        with suppress(IndexError):
            while len(messages.payloads) < _MOST_AT_ONCE:
                self._logged.append(post := self._server.posts.popleft())
                messages.payloads += post.payloads
                messages.topics += [post.path] * len(post.payloads)
            self._server.wake()
        self.unacknowledged = len(self._logged)
        return Delivery(messages) if messages.payloads else None

    def acknowledge(self) -> None:
        for post in self._logged:
            post.safe.set()
        self._logged, self.unacknowledged = [], 0

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Server(ThreadingHTTPServer):
    request_queue_size = _MOST_CONNECTIONS

    def __init__(
        self,
        family: socket.AddressFamily,
        address: Any,
        source: HttpSource,
        token: str,
        tls: ssl.SSLContext | None,
        wake: Callable[[], None],
    ) -> None:
        self.address_family, self.source, self.token, self.wake = family, source, token, wake
        self.posts, self.connections = deque[_Post](), set[socket.socket]()
        super().__init__(address, _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self.connections.add(request)
        return len(self.connections) <= _MOST_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self.connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A sender that hangs up or fails at TLS is its own problem."""


class _RefusalError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Handler(BaseHTTPRequestHandler):
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", _PATIENCE, True

    def do_POST(self) -> None:
        server, path = cast(_Server, self.server), urlsplit(self.path).path
        try:
            self._admit(server.token)
            if server.source.match(path) is None:
                raise _RefusalError(HTTPStatus.NOT_FOUND, f"post to {server.source.settings.path}")
            settings = server.source.settings
            try:
                payloads = payloads_in(self._body(), settings.messages, settings.max_size)
            except ValueError as error:
                raise _RefusalError(HTTPStatus.BAD_REQUEST, f"{error}. Nothing was taken") from None
            if payloads:
                server.posts.append(post := _Post(path, payloads))
                server.wake()
                if not post.safe.wait(_PATIENCE):
                    with suppress(ValueError):
                        server.posts.remove(post)
                    raise _RefusalError(HTTPStatus.SERVICE_UNAVAILABLE, "the run is not reading at the moment")
            self.send_response(HTTPStatus.NO_CONTENT)
            self.end_headers()
        except _RefusalError as refusal:
            body = json.dumps({"error": str(refusal)}).encode()
            self.send_response(refusal.status)
            for header in {
                "Content-Type": "application/json",
                "Content-Length": len(body),
                "Connection": "close",
            }.items():
                self.send_header(header[0], str(header[1]))
            self.end_headers()
            self.wfile.write(body)

    do_PUT = do_POST

    def log_message(self, *_: Any) -> None:
        pass

    def _admit(self, token: str) -> None:
        kind, _, given = self.headers.get("Authorization", "").partition(" ")
        if kind.lower() == "basic":
            with suppress(ValueError):
                given = b64decode(given).decode().partition(":")[2]
        if token and not hmac.compare_digest(given.encode(), token.encode()):
            raise _RefusalError(HTTPStatus.UNAUTHORIZED, "give the token, as in Authorization: Bearer TOKEN")
        if not token and "Origin" in self.headers:  # any page in the user's browser could post to loopback
            raise _RefusalError(HTTPStatus.FORBIDDEN, "a web page may post only to a source that has a `token`")

    def _body(self) -> bytes:
        body = bytearray()
        if self.headers.get("Transfer-Encoding", "").lower() == "chunked":
            while size := int(self.rfile.readline(100).partition(b";")[0], 16):
                body += self._read(size, len(body))
                self.rfile.readline(2)
            self.rfile.readline(2)
        else:
            body += self._read(int(self.headers.get("Content-Length", "0")), 0)
        if self.headers.get("Content-Encoding", "").lower() != "gzip":
            return bytes(body)
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
        with suppress(zlib.error):
            plain = unpacker.decompress(body, _LARGEST_BODY + 1)
            _check_size(len(plain))
            if unpacker.eof and not unpacker.unused_data:
                return plain
        raise ValueError("the body is not whole gzip")

    def _read(self, size: int, before: int) -> bytes:
        _check_size(before + size)
        if size < 0 or len(content := self.rfile.read(size)) < size:
            raise ValueError("the body is cut short")
        return content


def _check_size(size: int) -> None:
    if size > _LARGEST_BODY:
        raise _RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a body can have {_LARGEST_BODY:,} bytes at most")
