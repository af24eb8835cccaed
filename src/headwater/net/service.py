"""A program behind HTTP that a step asks. In a live run its replies go into the input log, so a replay asks nothing."""

import time
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
from pydantic import Field

from headwater.core.batch import Ints
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.settings import PositiveLength, Secret, Settings
from headwater.core.times import SECOND, length_of
from headwater.net.http import Client, RequestError, check_url, place_of

_MOST_ROWS = 1000  # of a request
_REST = 30  # seconds without requests after a failure, so that a dead service holds up only few rows


class ServiceSettings(Settings):
    url: str
    """Where to post, or an environment variable that holds that."""
    token: Secret | None = None
    """An environment variable, like `$SERVICE_TOKEN`, with a bearer token."""
    timeout: PositiveLength = "5s"
    """How long to wait for a connection, and for each part of a reply."""
    retries: int = Field(2, ge=0, le=10)
    """How often to try again after a time-out, a refused connection, a 429 or a 5xx."""


class Service:
    def __init__(self, settings: ServiceSettings, context: Context, complain: Callable[[str], None]) -> None:
        try:
            self._url = check_url(context.expanded(settings.url, "url"))
        except ValueError as error:
            raise SettingError("url", f"`url`: {error}") from None
        self._place, self._context, self._complain, self._rests_until = place_of(self._url), context, complain, 0.0
        context.reach(*self._place)
        headers = {"Authorization": f"Bearer {context.expanded(settings.token, 'token')}"} if settings.token else {}
        self._client = Client(length_of(settings.timeout) / SECOND, settings.retries, headers, context.reach)

    def requests(self, slots: Ints) -> Iterator[Ints]:
        """The rows' places, request by request. Slots differ between a run and its replay, so names decide."""
        order = np.argsort(self._context.keys.ranks()[slots], kind="stable")
        return (order[start : start + _MOST_ROWS] for start in range(0, len(order), _MOST_ROWS))

    def ask(self, body: bytes, slots: Ints, times: Ints) -> bytes:
        """The reply to a request about these rows. It is empty after a failure."""
        occasion = msgspec.json.encode([self._url, times.tolist(), *self._context.keys.names[slots]])
        return self._context.outside(occasion + body, lambda: self._post(body))

    def blame(self, cause: str) -> None:
        self._complain("{}:{} failed: {}".format(*self._place, cause))

    def _post(self, body: bytes) -> bytes:
        if time.monotonic() >= self._rests_until:
            try:
                return self._client.post(self._url, body) or b"null"
            except RequestError as error:
                self._rests_until = time.monotonic() + _REST
                self.blame(str(error))
        return b""
