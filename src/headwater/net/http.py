"""Requests that give up in time, and try again where that can help."""

import logging
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

import httpx
import stamina

LARGEST_REPLY = 50_000_000  # bytes


_USUAL_WAIT, _LONGEST_WAIT = 600, 86_400  # seconds after a 429


class RequestError(Exception):
    """Its message names the cause, and no secret. `wait` is how many seconds the server wants to be left alone."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class _PassingError(RequestError):
    pass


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


class Client:
    def __init__(self, timeout: float, retries: int, headers: Mapping[str, str]) -> None:
        self._client = httpx.Client(timeout=timeout, headers=headers)
        self._retried = stamina.retry(on=_PassingError, attempts=retries + 1, timeout=None, wait_jitter=0.1)(self._send)
        stamina.instrumentation.set_on_retry_hooks([])

    def post_json(self, url: str, body: bytes) -> bytes:
        """It follows no redirects, since those could lead the data elsewhere."""
        return self._retried("POST", url, {"Content-Type": "application/json"}, body).content

    def get(self, url: str, headers: Mapping[str, str]) -> Reply:
        """A 429 is not tried again: public services ban those who do."""
        return self._retried("GET", url, headers, None)

    def _send(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> Reply:
        content, reads = bytearray(), method == "GET"
        try:
            with self._client.stream(method, url, content=body, headers=headers, follow_redirects=reads) as reply:
                if not (reply.is_success or (reads and reply.status_code == 304)):
                    raise _refusal(reply, reads)
                if reply.status_code == 203:
                    logging.getLogger("headwater").warning(f"{reply.url.host} says that this interface is to change")
                for chunk in reply.iter_bytes():
                    content += chunk
                    if len(content) > LARGEST_REPLY:
                        raise RequestError(f"its reply is longer than {LARGEST_REPLY:,} bytes")
        except httpx.TimeoutException:
            raise _PassingError("it did not answer in time") from None
        except httpx.LocalProtocolError:
            raise RequestError("the token holds a character that a header cannot") from None
        except httpx.RequestError as error:
            raise _PassingError(f"it cannot be reached ({error})") from None
        return Reply(reply.status_code, reply.headers, bytes(content))


def _refusal(reply: httpx.Response, reads: bool) -> RequestError:
    message, asked = f"it answered {reply.status_code} {reply.reason_phrase}", reply.headers.get("Retry-After", "")
    if reads and (reply.status_code == 429 or asked):
        return RequestError(message, min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else _USUAL_WAIT)
    return (_PassingError if reply.is_server_error or reply.status_code == 429 else RequestError)(message)
