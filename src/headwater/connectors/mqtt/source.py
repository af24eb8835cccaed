from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from headwater.connectors.live import Feed, LiveSource, MessageSettings
from headwater.connectors.mqtt.connection import Broker, MqttSettings
from headwater.connectors.mqtt.sink import MqttSink
from headwater.connectors.mqtt.subscriber import Subscriber
from headwater.connectors.mqtt.topics import check_apart, check_filter, labels_by, subscription, topic_for
from headwater.connectors.protocol import SinkSettings
from headwater.core.context import Context
from headwater.core.settings import Several
from headwater.formats.messages import Labels


class MqttSource(LiveSource):
    """Subscribes with QoS 1 and a lasting session, and acknowledges a [message](live.md#messages) once it is on disk.

    In a topic, `{key}` and `{column}` are like `+`, and name the device and the column; several of either are joined.
    Without `{key}`, a message that names no device gets what the wildcards stand for. See [brokers](brokers.md#mqtt).

    ```yaml
    meters: {type: mqtt, url: "mqtt://localhost:1883", topic: "meters/{key}"}
    ```
    """

    class Settings(MqttSettings, MessageSettings):
        topic: Annotated[Several[Annotated[str, AfterValidator(check_filter)]], AfterValidator(check_apart)] = Field(
            min_length=1
        )
        """One or several, with or without wildcards."""
        watch_drops: bool = True
        """Read Mosquitto's count of dropped messages from `$SYS`. Some hosted brokers hang up on that."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._matched = lru_cache(100_000)(self._match)
        self.names_keys = all("{key}" in topic for topic in settings.topic)

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Broker(settings, context)

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        filters = sorted({subscription(topic) for topic in self.settings.topic})
        broker, wanted = Broker(self.settings, self.context), lambda topic: self._matched(topic) is not None
        return Subscriber(broker, identity, filters, wanted, self.settings.watch_drops, position, wake)

    def labels(self, topic: str) -> Labels:
        return self._matched(topic) or Labels()

    def hears(self, sink: SinkSettings) -> bool:
        if not isinstance(sink, MqttSink.Settings) or sink.url != self.settings.url:
            return False
        return self._match(topic_for(sink.topic, "any key")) is not None

    def _match(self, topic: str) -> Labels | None:
        matches = (labels_by(pattern, topic) for pattern in self.settings.topic)
        return next((labels for labels in matches if labels is not None), None)
