"""A subscription that loses nothing and repeats nothing across restarts and lost connections."""

import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

from headwater.connectors.failures import RefusedError, UnavailableError, pause_after
from headwater.connectors.live import Delivery, Feed
from headwater.connectors.mqtt.connection import IN_FLIGHT, Broker, Connection
from headwater.formats.messages import Messages

_Heard: TypeAlias = tuple[str, bytes, int, bool, bool]
"""A topic, a payload, the packet's id or 0 with QoS 0, and whether it is sent again and is retained."""

_DROPPED = "$SYS/broker/publish/messages/dropped"
_NO_SUBSCRIPTION = "headwater/nothing"
_MOST_AT_ONCE = 5000
_FEW = 10  # messages: fewer than any usual broker sends before it waits for acknowledgements
_LONGEST_CATCH_UP = 60  # seconds, after which a stream that never pauses counts as current


class Subscriber(Feed):
    def __init__(
        self,
        broker: Broker,
        identity: str,
        filters: list[str],
        wanted: Callable[[str], bool],
        watch_drops: bool,
        position: dict[str, Any] | None,
        wake: Callable[[], None],
    ) -> None:
        self._broker, self._identity, self._filters, self._wanted = broker, identity, filters, wanted
        self._watch_drops, self._wake = watch_drops, wake
        self._session: dict[str, Any] = {"filters": [], "dropped": None}
        self._recent: deque[int] = deque(maxlen=IN_FLIGHT)
        """The fingerprints of the last messages logged. A broker sends again what it saw no acknowledgement of."""
        self.note(position or {})
        self._inbox: list[_Heard] = []
        self._to_acknowledge: list[int] = []
        self._connection: Connection | None = None
        self._attempt: threading.Thread | None = None
        self._outcome: Connection | Exception | None = None
        self._failures, self._has_connected = 0, False
        self._logged: set[int] = set()
        self._marked: float | None = None
        self._probe: int | None = None
        self._probe_answered, self._ahead_of_answer = False, 0

    def fileno(self) -> int | None:
        return self._connection.socket.fileno() if self._connection and self._connection.client.socket() else None

    def poll(self) -> Delivery | None:
        try:
            return self._receive(self._connection) if self._connection else self._connect()
        except UnavailableError as error:
            if isinstance(error, RefusedError) and not self._has_connected:
                raise
            self.close()
            self.problem, self._failures = str(error), self._failures + 1
            self._wake()
            return None

    def note(self, receipt: dict[str, Any]) -> None:
        if receipt.get("new session"):
            self._recent.clear()
        self._recent.extend(receipt.get("recent", ()))
        self._session |= {name: receipt[name] for name in self._session.keys() & receipt.keys()}

    def position(self) -> Any:
        return {**self._session, "recent": list(self._recent)}

    def acknowledge(self) -> None:
        if self._connection:
            for mid in self._to_acknowledge:
                self._connection.client.ack(mid, 1)
            self._probe_for_backlog(self._connection)
        self._to_acknowledge, self.unacknowledged = [], 0

    def mark(self) -> None:
        self._marked = time.monotonic()

    def behind(self) -> list[str]:
        waiting = self._marked is not None and time.monotonic() - self._marked < _LONGEST_CATCH_UP
        return [""] if waiting or not self._connection else []

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        # Packet ids mean nothing to the next connection, and what was not acknowledged comes again.
        self._connection, self._to_acknowledge, self.unacknowledged = None, [], 0
        self._inbox = [heard for heard in self._inbox if not heard[2]]

    def _connect(self) -> Delivery | None:
        """Connecting blocks, so another thread does it."""
        if self._attempt is None:
            self._attempt = threading.Thread(target=self._try, daemon=True)
            self._attempt.start()
        if (outcome := self._outcome) is None:
            return None
        self._attempt = self._outcome = None
        if isinstance(outcome, Exception):
            raise outcome
        self._connection, self._failures, self.problem, self._has_connected = outcome, 0, None, True
        self._logged = set(self._recent) if outcome.session_present else set()
        outcome.client.on_unsubscribe, self._probe = self._answered, None
        self.mark()
        self._wake()
        forgotten = self._session["filters"] and not outcome.session_present
        notice = f"{outcome.address} has forgotten our session, so what was published meanwhile is lost"
        receipt = {"filters": self._filters, "new session": not outcome.session_present}
        return Delivery(receipt=receipt, notice=notice if forgotten else "")

    def _try(self) -> None:
        time.sleep(pause_after(self._failures))
        try:
            connection = Connection(self._broker, self._identity, self._heard)
            self._subscribe(connection)
            self._outcome = connection
        except Exception as error:
            self._outcome = error
        self._wake()

    def _heard(self, client: Any, data: Any, message: Any) -> None:
        """paho's own object takes over 2 kB."""
        try:
            topic, payload = message.topic, message.payload
        except UnicodeDecodeError:
            topic, payload = "", b""
        self._inbox.append((topic, payload, message.mid if message.qos else 0, message.dup, message.retain))

    def _subscribe(self, connection: Connection) -> None:
        client, answers = connection.client, []
        if stale := sorted(set(self._session["filters"]) - set(self._filters)):
            client.unsubscribe(stale)
        client.on_subscribe = lambda _, __, mid, reasons, ___: answers.append(reasons)
        client.subscribe([*((topic, 1) for topic in self._filters), *[(_DROPPED, 0)] * self._watch_drops])
        connection.wait_for(lambda: bool(answers) or len(self._inbox) >= IN_FLIGHT)
        for topic, reason in zip(self._filters, answers[0] if answers else (), strict=False):
            if reason.is_failure:
                connection.close()
                raise RefusedError(f'{connection.address} refused the subscription to "{topic}": {reason}')

    def _receive(self, connection: Connection) -> Delivery | None:
        inbox, read = self._inbox, connection.client.loop_read
        while len(inbox) < _MOST_AT_ONCE:
            count = len(inbox)
            read()
            if len(inbox) == count and not connection.has_input():
                break
        connection.confirm_receipt()
        connection.turn()
        if connection.has_input():
            self._wake()
        self._inbox = []
        self._ahead_of_answer += len(inbox)
        if self._probe is not None and self._probe_answered:
            self._probe, self._marked = None, self._marked if self._ahead_of_answer >= _FEW else None
        if not (inbox or self._to_acknowledge):
            self._probe_for_backlog(connection)
        return self._delivery(inbox) if inbox else None

    def _probe_for_backlog(self, connection: Connection) -> None:
        """The answer to a request queues behind the messages on their way. If those are few, no more are waiting."""
        if self._marked is not None and self._probe is None:
            self._probe, self._ahead_of_answer = connection.client.unsubscribe(_NO_SUBSCRIPTION)[1], 0
            self._probe_answered = False

    def _answered(self, client: Any, data: Any, mid: int, *_: Any) -> None:
        self._probe_answered = mid == self._probe

    def _delivery(self, inbox: list[_Heard]) -> Delivery:
        messages, recent, delivery = Messages([], []), list[int](), Delivery()
        receipt: dict[str, Any] = {"recent": recent}
        for topic, payload, mid, again, retained in inbox:
            if mid:
                self._to_acknowledge.append(mid)
                recent.append(zlib.crc32(payload, zlib.crc32(topic.encode())) << 16 | mid)
                if again and recent[-1] in self._logged:
                    recent.pop()
                    continue
            if self._wanted(topic):
                if retained:
                    messages.retained.append(len(messages.topics))
                messages.topics.append(topic)
                messages.payloads.append(payload)
            elif topic == _DROPPED and payload.isdigit():
                receipt["dropped"] = int(payload)
        if "dropped" in receipt and self._session["dropped"] is not None:
            total, before = receipt["dropped"], self._session["dropped"]
            if lost := total - before if total >= before else total:  # it counts from the broker's start
                delivery.lost = lost
                delivery.notice = (
                    f"{self._broker.address} has dropped {lost:,} messages, for us or for another of its clients. "
                    "Raise its max_queued_messages"
                )
        self.unacknowledged = len(self._to_acknowledge)
        delivery.content, delivery.receipt = messages if messages.topics else None, receipt
        return delivery
