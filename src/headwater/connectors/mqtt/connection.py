"""One connection to a broker, driven by its owner's thread. A new one is made after each loss."""

import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, cast

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from headwater.connectors.brokers import BrokerSettings, Tls
from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.waiting import readable

IN_FLIGHT = 20_000
"""How many unacknowledged messages an MQTT 5 broker may send. They count as room in its queue."""

_SESSION_SECONDS = 30 * 86_400
_KEEPALIVE_SECONDS = 30
_ANSWER_SECONDS = 10
_PASSING = ("Server unavailable", "Server busy", "Quota exceeded", "Connection rate exceeded")


class MqttSettings(BrokerSettings):
    version: Literal[5, "3.1.1"] = 5
    """Of the protocol."""
    client_id: str | None = None
    """By default one that the state folder keeps. No two runs may share one."""


class Broker:
    def __init__(self, settings: MqttSettings, context: Context) -> None:
        self.settings, self.address = settings, settings.address(context, "mqtt", 1883, 8883)
        self.is_5, self.tls = settings.version == 5, None
        if len(self.address.servers) > 1:
            raise SettingError("url", "`url` must name one broker")
        if self.address.secure:
            self.tls = (settings.tls or Tls()).ssl_context(context)


class Connection:
    def __init__(self, broker: Broker, identity: str, on_message: Callable[..., None] | None = None) -> None:
        """Block until the broker has accepted it. With `on_message`, the session outlasts the connection."""
        self.address, lasting = broker.address, on_message is not None
        client = self.client = paho.Client(
            CallbackAPIVersion.VERSION2,
            broker.settings.client_id or identity,
            clean_session=None if broker.is_5 else not lasting,
            protocol=paho.MQTTv5 if broker.is_5 else paho.MQTTv311,
            manual_ack=True,
            reconnect_on_failure=False,
        )
        client.max_inflight_messages = 0
        client.on_message, answers = on_message, []
        client.on_connect = lambda _, __, *answer: answers.append(answer)
        if self.address.username:
            client.username_pw_set(self.address.username, self.address.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        options: dict[str, Any] = {"clean_start": not lasting, "properties": _session(lasting)} if broker.is_5 else {}
        try:
            client.connect(*self.address.servers[0], keepalive=_KEEPALIVE_SECONDS, **options)
            self.socket: Any = cast(Any, client.socket())
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.wait_for(lambda: bool(answers))
        except ssl.SSLCertVerificationError as error:
            raise RefusedError(
                f"{self.address} has a certificate that is not trusted: {error.verify_message}"
            ) from None
        except (OSError, ValueError) as error:
            raise UnavailableError(
                f"{self.address} cannot be reached: {getattr(error, 'strerror', error) or error}"
            ) from None
        except UnavailableError:
            if not answers:
                hint = "Check whether it needs TLS, a certificate or another `version`"
                raise UnavailableError(f"{self.address} did not answer as an MQTT broker. {hint}") from None
        flags, reason, properties = answers[0]
        if reason.is_failure:
            self.close()
            raise (UnavailableError if str(reason) in _PASSING else RefusedError)(
                f"{self.address} refused us: {reason}"
            )
        self.session_present: bool = flags.session_present
        self.largest_packet: int = getattr(properties, "MaximumPacketSize", 2**28)
        self.takes_at_once: int = getattr(properties, "ReceiveMaximum", 65_535) if broker.is_5 else 20

    def has_input(self, seconds: float = 0) -> bool:
        if self.client.socket() is None:
            raise UnavailableError(f"the connection to {self.address} was lost")
        if isinstance(self.socket, ssl.SSLSocket) and self.socket.pending():
            return True
        writing = [self.socket] if seconds and self.client.want_write() else []
        return bool(readable([self.socket], seconds, writing))

    def turn(self, seconds: float = 0) -> None:
        """Read a packet if one comes in time, and write what is due."""
        if self.has_input(seconds):
            self.client.loop_read()
        if self.client.want_write():
            self.client.loop_write()
        self.client.loop_misc()

    def wait_for(self, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not done():
            if time.monotonic() > deadline:
                raise UnavailableError(f"{self.address} has stopped answering")
            self.turn(1)

    def confirm_receipt(self) -> None:
        """By default Mosquitto holds a message back until TCP has confirmed the last, which Linux delays by 40 ms."""
        if hasattr(socket, "TCP_QUICKACK"):
            with suppress(OSError):
                self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def close(self) -> None:
        self.client.disconnect()
        with suppress(OSError, AttributeError):
            self.socket.close()


def _session(lasting: bool) -> Properties:
    properties = Properties(PacketTypes.CONNECT)
    if lasting:
        properties.SessionExpiryInterval, properties.ReceiveMaximum = _SESSION_SECONDS, IN_FLIGHT
    return properties
