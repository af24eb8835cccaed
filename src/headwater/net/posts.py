"""A small server for requests that bring data."""

import hmac
import json
import socket
import ssl
import threading
import zlib
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, cast
from urllib.parse import urlsplit

LARGEST_BODY = 32_000_000  # bytes
PATIENCE = 30  # seconds
_MOST_CONNECTIONS = 500


class PostServer(ThreadingHTTPServer):
    request_queue_size = _MOST_CONNECTIONS

    def __init__(
        self,
        family: socket.AddressFamily,
        address: Any,
        token: str,
        tls: ssl.SSLContext | None,
        take: Callable[[str, bytes], None],
    ) -> None:
        """`take` gets each request's path and body, and may raise `RefusalError`."""
        self.address_family, self.token, self.take, self._connections = family, token, take, set[socket.socket]()
        super().__init__(address, _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._connections.add(request)
        return len(self._connections) <= _MOST_CONNECTIONS

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A sender that hangs up or fails at TLS is its own problem."""


class RefusalError(Exception):
    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class _Handler(BaseHTTPRequestHandler):
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", PATIENCE, True

    error_message_format, error_content_type = "%(message)s\n", "text/plain"

    def do_POST(self) -> None:
        server, path = cast(PostServer, self.server), urlsplit(self.path).path
        try:
            self._admit(server.token)
            try:
                server.take(path, self._body())
            except ValueError as error:
                raise RefusalError(HTTPStatus.BAD_REQUEST, f"{error}. Nothing was taken") from None
            self.send_response(HTTPStatus.NO_CONTENT)
            self.end_headers()
        except RefusalError as refusal:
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

    def do_GET(self) -> None:
        self.send_error(HTTPStatus.METHOD_NOT_ALLOWED, "Post readings here")

    def log_message(self, *_: Any) -> None:
        pass

    def _admit(self, token: str) -> None:
        given = credential(self.headers.get("Authorization", ""))
        if token and not hmac.compare_digest(given.encode(), token.encode()):
            raise RefusalError(HTTPStatus.UNAUTHORIZED, "give the token, as in Authorization: Bearer TOKEN")
        if not token and "Origin" in self.headers:  # any page in the user's browser could post to loopback
            raise RefusalError(HTTPStatus.FORBIDDEN, "a web page may post only to a source that has a `token`")

    def _body(self) -> bytes:
        body = bytearray()
        if self.headers.get("Transfer-Encoding", "").lower() == "chunked":
            while size := int(self.rfile.readline(100).partition(b";")[0], 16):
                body += self._read(size, len(body))
                self.rfile.readline(2)
            self.rfile.readline(2)
        else:
            body += self._read(int(self.headers.get("Content-Length", "0")), 0)
        return unpacked(bytes(body), self.headers.get("Content-Encoding", ""))

    def _read(self, size: int, before: int) -> bytes:
        _check_size(before + size)
        if size < 0 or len(content := self.rfile.read(size)) < size:
            raise ValueError("the body is cut short")
        return content


def credential(authorization: str) -> str:
    """A bearer token, or any user's password."""
    kind, _, given = authorization.partition(" ")
    if kind.lower() == "basic":
        with suppress(ValueError):
            return b64decode(given).decode().partition(":")[2]
    return given.strip()


def unpacked(body: bytes, encoding: str) -> bytes:
    if encoding.lower() != "gzip":
        return body
    unpacker = zlib.decompressobj(zlib.MAX_WBITS | 16)
    with suppress(zlib.error):
        plain = unpacker.decompress(body, LARGEST_BODY + 1)
        _check_size(len(plain))
        if unpacker.eof and not unpacker.unused_data:
            return plain
    raise ValueError("the body is not whole gzip")


def _check_size(size: int) -> None:
    if size > LARGEST_BODY:
        raise RefusalError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a body can have {LARGEST_BODY:,} bytes at most")
