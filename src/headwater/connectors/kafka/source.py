import re
from collections.abc import Callable
from fnmatch import translate
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from headwater.connectors.kafka.client import Cluster, KafkaSettings
from headwater.connectors.kafka.reader import Reader
from headwater.connectors.kafka.sink import KafkaSink
from headwater.connectors.live import LiveSource, MessageSettings
from headwater.connectors.protocol import SinkSettings
from headwater.core.context import Context
from headwater.core.settings import Several

_INTERNAL = re.compile(r"__|hw-[0-9a-f]{10}-(log|parcels)$")  # the broker's own topics, and those of runs on a cluster


def _pattern(topic: str) -> re.Pattern[str]:
    return re.compile(topic if topic.startswith("^") else translate(topic))


def _check_topic(topic: str) -> str:
    try:
        _pattern(topic)
    except re.error as error:
        raise ValueError(f'"{topic}" is no regular expression: {error}') from None
    return topic


class KafkaSource(LiveSource):
    """Reads every partition of some topics, and keeps the offsets with its state. Needs the extra `kafka`.

    A [message](live.md#messages) that names no device or time gets its Kafka key and time stamp. See
    [brokers](brokers.md#kafka).

    ```yaml
    meters: {type: kafka, url: "kafka://localhost:9092", topic: "meters.*"}
    ```
    """

    class Settings(KafkaSettings, MessageSettings):
        topic: Several[Annotated[str, AfterValidator(_check_topic)]] = Field(min_length=1)
        """Names, patterns with `*`, or regular expressions that start with `^`. New topics that match are read too."""
        start: Literal["earliest", "latest"] = "earliest"
        """Where the first run begins: `earliest` learns from the topics' past."""
        group: str | None = None
        """A group to which offsets are also committed, for tools that watch the lag. They are never read from it."""

    keeps_past = True

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Cluster(settings, context)

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Reader:
        cluster, skips_past = Cluster(self.settings, self.context), self.settings.start == "latest"
        return Reader(cluster, self.reads, identity, self.settings.group, skips_past, position or {}, wake)

    def hears(self, sink: SinkSettings) -> bool:
        return isinstance(sink, KafkaSink.Settings) and sink.url == self.settings.url and self.reads(sink.topic)

    def reads(self, topic: str) -> bool:
        return not _INTERNAL.match(topic) and any(_pattern(wanted).match(topic) for wanted in self.settings.topic)
