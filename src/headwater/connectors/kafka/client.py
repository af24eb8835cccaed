"""librdkafka's settings and errors."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from headwater.connectors.brokers import BrokerSettings, Tls
from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.core.context import Context
from headwater.core.errors import SettingError, needs_extra
from headwater.core.settings import check_secret

ANSWER_SECONDS = 10

_RECORD_BYTES = 100  # beside the key and the payload
_SECRET_OPTION = re.compile(r"password|secret|passphrase|key\.pem|oauthbearer\.config", re.IGNORECASE)
_TUNING = re.compile(r"[a-z.]+\.(ms|bytes|kbytes|size|messages)|compression\.(type|codec|level)|partitioner")
_QUIET = logging.getLogger("headwater.librdkafka")
_QUIET.propagate = False
_QUIET.addHandler(logging.NullHandler())


def _secrets_named(options: dict[str, Any]) -> dict[str, Any]:
    for name in filter(_SECRET_OPTION.search, options):
        check_secret(options[name])
    return options


class KafkaSettings(BrokerSettings):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """Of SASL, with a `username`."""
    options: Annotated[dict[str, Any], AfterValidator(_secrets_named)] = {}
    """More of librdkafka's settings. A value may be an environment variable, and a secret must."""


class Cluster:
    """Makes clients, and puts their errors into words."""

    def __init__(self, settings: KafkaSettings, context: Context) -> None:
        with needs_extra("kafka"):
            import confluent_kafka.admin

        self.library: Any = confluent_kafka
        address = self.address = settings.address(context, "kafka", 9092, 9093)
        protocol = ("SASL_" if address.username else "") + ("SSL" if address.secure else "PLAINTEXT")
        tls = settings.tls or Tls()
        self._config = {
            "bootstrap.servers": repr(address),
            "security.protocol": protocol,
            "reconnect.backoff.max.ms": 1000,
            "allow.auto.create.topics": False,
            **{f"ssl.{name}.location": path for name, path in tls.files(context).items()},
        }
        if tls.password:
            self._config["ssl.key.password"] = context.expanded(tls.password, "tls.password")
        if address.username:
            self._config |= {"sasl.mechanism": settings.mechanism, "sasl.username": address.username}
            self._config["sasl.password"] = address.password or ""
        for name in settings.options:
            if not _TUNING.fullmatch(name):
                context.require_trust(f"the option `{name}`", "options")
        self.options = {name: context.expanded(str(value), "options") for name, value in settings.options.items()}
        self.last_error: Any = None

    @property
    def largest(self) -> int:
        """The most bytes of key and payload in a message."""
        return int(self.options.get("message.max.bytes", 1_000_000)) - _RECORD_BYTES

    def client(self, kind: str, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        """A `Consumer` or a `Producer`. Users' options may replace the defaults, but not what the promises rest on."""
        config = self._config | defaults | self.options | fixed
        try:
            return attrgetter(kind)(self.library)({**config, "error_cb": self._failed}, logger=_QUIET)
        except self.library.KafkaException as error:
            raise SettingError("options", error.args[0].str()) from None

    def topic_ids(self, topics: Collection[str]) -> dict[str, int]:
        if not topics:
            return {}
        admin = self.client("admin.AdminClient", {}, {})
        answers = admin.describe_topics(self.library.TopicCollection(sorted(topics)), request_timeout=ANSWER_SECONDS)
        return {topic: answer.result().topic_id.get_most_significant_bits() for topic, answer in answers.items()}

    @contextmanager
    def explaining(self, client: Any) -> Iterator[None]:
        """A client reports an error's cause when it is polled."""
        try:
            yield
        except self.library.KafkaException as error:
            with suppress(self.library.KafkaException):
                client.poll(0)
            raise self.explained(error.args[0]) from None

    def explained(self, error: Any) -> UnavailableError:
        """A time-out's cause is usually the error before it."""
        codes = self.library.KafkaError
        cause = self.last_error if self.last_error and error.code() in (codes._TRANSPORT, codes._TIMED_OUT) else error
        text = re.sub(r"^\S+://\S+ |\s*\(after \d+ms.*", "", cause.str())
        if re.search("AUTHENTICATION|AUTHORIZATION", cause.name()) or "certificate verify failed" in text:
            return RefusedError(f"{self.address} refused us: {text}")
        return UnavailableError(f"{self.address} cannot be used: {text}")

    def _failed(self, error: Any) -> None:
        if error.code() != self.library.KafkaError._ALL_BROKERS_DOWN:
            self.last_error = error
