"""Requests that give up in time, and try again where that can help."""

from collections.abc import Mapping
from urllib.parse import urlsplit

import httpx
import stamina

LARGEST_REPLY = 50_000_000  # bytes


class RequestError(Exception):
    """Its message names the cause, and no secret."""


class _PassingError(RequestError):
    pass


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must be written like http://localhost:8080/predict")
    if parts.password:
        raise ValueError("flows are stored and shared, so leave the password out, and name a variable in `token`")
    return url


class Client:
    """It follows no redirects, since those could lead the data and the headers elsewhere."""

    def __init__(self, timeout: float, retries: int, headers: Mapping[str, str]) -> None:
        self._client, self._attempts = httpx.Client(timeout=timeout, headers=headers), retries + 1
        stamina.instrumentation.set_on_retry_hooks([])

    def post_json(self, url: str, body: bytes) -> bytes:
        send = stamina.retry(on=_PassingError, attempts=self._attempts, timeout=None, wait_jitter=0.1)(self._post)
        return send(url, body)

    def _post(self, url: str, body: bytes) -> bytes:
        content = bytearray()
        try:
            with self._client.stream("POST", url, content=body, headers={"Content-Type": "application/json"}) as reply:
                if not reply.is_success:
                    error = _PassingError if reply.is_server_error or reply.status_code == 429 else RequestError
                    raise error(f"it answered {reply.status_code} {reply.reason_phrase}")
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
        return bytes(content)
