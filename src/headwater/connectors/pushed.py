"""Messages that other threads hand to a live run, and whose senders wait until they are on disk."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from headwater.connectors.failures import UnavailableError
from headwater.connectors.live import Delivery, Feed, LiveSource, MessageSettings
from headwater.formats.messages import Labels, Messages

_MOST_AT_ONCE = 50_000  # messages
_MOST_WAITING = 1_000_000


class _Post(NamedTuple):
    topic: str
    payloads: list[bytes]
    safe: Future[None]


class Inbox(Feed):
    impatient = True

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake, self._posts, self._logged, self._closed = wake, deque[_Post](), list[_Post](), False

    def post(self, topic: str, payloads: list[bytes]) -> Future[None]:
        """Cancelling the result takes them back, unless they have been read. It may fail with `UnavailableError`."""
        post = _Post(topic, payloads, Future())
        if sum(len(other.payloads) for other in list(self._posts)) > _MOST_WAITING:
            raise UnavailableError("too many readings are waiting")
        self._posts.append(post)
        self._turn_away() if self._closed else self._wake()
        return post.safe

    def poll(self) -> Delivery | None:
        messages = Messages([], [])
        with suppress(IndexError):
            while len(messages.payloads) < _MOST_AT_ONCE:
                if (post := self._posts.popleft()).safe.set_running_or_notify_cancel():
                    self._logged.append(post)
                    messages.payloads += post.payloads
                    messages.topics += [post.topic] * len(post.payloads)
            self._wake()
        self.unacknowledged = len(self._logged)
        return Delivery(messages) if messages.payloads else None

    def acknowledge(self) -> None:
        for post in self._logged:
            post.safe.set_result(None)
        self._logged, self.unacknowledged = [], 0

    def close(self) -> None:
        self._closed = True
        self._posts += self._logged
        self._turn_away()

    def _turn_away(self) -> None:
        with suppress(IndexError):
            while True:
                if not (safe := self._posts.popleft().safe).done():
                    safe.set_exception(UnavailableError("it is stopping"))


class PushedSource(LiveSource):
    """Takes what is pushed to a stream of a [server](server.md#streams). The server writes such flows itself.

    ```yaml
    readings: {type: pushed, columns: {kwh: {kind: counter}}}
    ```
    """

    Settings = MessageSettings

    @property
    def names_keys(self) -> bool:  # type: ignore[override]
        return self.settings.key != [] and self.settings.layout == "long"

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        return Inbox(wake)

    def labels(self, topic: str) -> Labels:
        return Labels(topic[1:] or None)
