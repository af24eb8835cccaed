"""Requests that give up in time, and try again where that can help."""

import logging
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx
import stamina

from headwater.core.errors import HeadwaterError

LARGEST_REPLY = 50_000_000  # bytes
LONGEST_WAIT = 86_400  # seconds
_USUAL_WAIT = 600  # seconds after a 429
_EXPLANATION = 300  # bytes of a refusal's body

# httpx logs whole addresses, and ours may hold keys.
_sending = ContextVar("sending", default=False)
logging.getLogger("httpx").addFilter(lambda record: not _sending.get())


class RequestError(Exception):
    """Its message names the cause, and no secret. `wait` is how many seconds the server wants to be left alone."""

    def __init__(self, message: str, wait: float = 0, status: int = 0, body: str = "") -> None:
        super().__init__(message)
        self.wait, self.status, self.body = wait, status, body


class _PassingError(RequestError):
    pass


class UntrustedError(RequestError):
    """The server's certificate is not good."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be written like http://localhost:8080/predict")
    if parts.password:
        raise ValueError("flows are stored and shared, so leave the password out, and name a variable in `token`")
    return url


def place_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme in ("https", "wss") else 80)


@cache
def _usual_trust() -> ssl.SSLContext:
    """Reading the authorities' certificates takes 25 ms, and some sources make a client for each query."""
    return httpx.create_ssl_context()


class Client:
    """Only a GET follows redirects, since those could lead data elsewhere."""

    def __init__(
        self,
        timeout: float,
        retries: int,
        headers: Mapping[str, str],
        reach: Callable[[str, int], None],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """`reach` is asked before each request, also after a redirect."""

        def admit(request: httpx.Request) -> None:
            try:
                reach(*place_of(str(request.url)))
            except HeadwaterError as error:
                raise RequestError(str(error)) from None

        def again(error: BaseException) -> bool | float:
            return isinstance(error, _PassingError) and error.wait <= timeout and (error.wait or True)

        self.headers = dict(headers)
        self._client = httpx.Client(timeout=timeout, verify=tls or _usual_trust(), event_hooks={"request": [admit]})
        self._retried = stamina.retry(on=again, attempts=retries + 1, timeout=None, wait_jitter=0.1)(self._send)
        stamina.instrumentation.set_on_retry_hooks([])

    def post(self, url: str, body: bytes, content_type: str = "application/json") -> bytes:
        return self._retried("POST", url, {"Content-Type": content_type}, body).content

    def get(self, url: str, headers: Mapping[str, str]) -> Reply:
        """A 429 is not tried again: public services ban those who do."""
        return self._retried("GET", url, headers, None)

    def lines(self, url: str) -> Iterator[bytes]:
        """A long reply as it comes."""
        with self._opened("GET", url, {}, None) as reply:
            rest = bytearray()
            for chunk in reply.iter_bytes():
                rest += chunk
                if b"\n" in chunk:
                    *lines, rest = rest.split(b"\n")
                    yield from map(bytes, filter(None, lines))
                _check_length(rest)
            yield from [bytes(rest)] if rest else ()

    def close(self) -> None:
        self._client.close()

    def _send(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> Reply:
        content = bytearray()
        with self._opened(method, url, headers, body) as reply:
            for chunk in reply.iter_bytes():
                content += chunk
                _check_length(content)
        return Reply(reply.status_code, reply.headers, bytes(content))

    @contextmanager
    def _opened(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> Iterator[httpx.Response]:
        reads, all_headers = method == "GET", httpx.Headers(headers)
        try:
            all_headers.update(self.headers)
            _sending.set(True)
            with self._client.stream(method, url, content=body, headers=all_headers, follow_redirects=reads) as reply:
                if not (reply.is_success or (reads and reply.status_code == 304)):
                    raise _refusal(reply, reads)
                if reply.status_code == 203:
                    logging.getLogger("headwater").warning(f"{reply.url.host} says that this interface is to change")
                yield reply
        except httpx.TimeoutException:
            raise _PassingError("it did not answer in time") from None
        except (httpx.LocalProtocolError, UnicodeEncodeError):
            raise RequestError("a token or a header holds a character that HTTP cannot") from None
        except httpx.InvalidURL as error:
            raise RequestError(f"its address cannot be used ({error})") from None
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise UntrustedError(f"its certificate is not trusted ({error})") from None
            raise _PassingError(f"it cannot be reached ({error})") from None
        finally:
            _sending.set(False)


def _check_length(content: bytearray) -> None:
    if len(content) > LARGEST_REPLY:
        raise RequestError(f"its reply is longer than {LARGEST_REPLY:,} bytes")


def _refusal(reply: httpx.Response, reads: bool) -> RequestError:
    status, asked = reply.status_code, reply.headers.get("Retry-After", "")
    message, wait = f"it answered {status} {reply.reason_phrase}", asked.isdecimal() and min(int(asked), LONGEST_WAIT)
    body = " ".join(next(reply.iter_bytes(_EXPLANATION), b"").decode(errors="replace").split())
    if reads and (status == 429 or asked):
        return RequestError(message, float(wait if asked.isdecimal() else _USUAL_WAIT), status, body)
    passing = reply.is_server_error or status in (408, 429)
    return (_PassingError if passing else RequestError)(message, float(wait), status, body)
