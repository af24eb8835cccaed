"""What a sink that sends its rows elsewhere must offer. A live run owns the buffer on disk and the retries."""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import polars as pl
from numpy.typing import NDArray
from pydantic import ByteSize, Field

from headwater.connectors.protocol import Sink, SinkSettings
from headwater.core.batch import Batch
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError
from headwater.core.schema import Schema
from headwater.formats.encoding import Columns, Message, as_messages, columns_of_batch, columns_of_frame
from headwater.formats.frames import to_frame


class Position(NamedTuple):
    """In an outbox: the next entry's number, and the checksum of the one before."""

    number: int
    check: int


START = Position(0, 0)


def by_size(messages: list[Message], largest: float) -> tuple[list[Message], list[Message]]:
    """Those that fit, and the others."""
    fitting, oversized = list[Message](), list[Message]()
    for message in messages:
        (fitting if len(message[0].encode()) + len(message[1]) <= largest else oversized).append(message)
    return fitting, oversized


def _give_up(payload: bytes, reason: str) -> None:
    raise HeadwaterError(reason)


class Outlet(ABC):
    """A connection of a sink. It has a thread of its own, so it may block. It raises `UnavailableError`."""

    largest: float = math.inf
    """The most bytes of key and payload that the other side takes in one message."""
    set_aside: Callable[[bytes, str], None] = staticmethod(_give_up)
    """For a payload that the other side will never take, with the reason. A live run keeps it, and goes on."""

    @abstractmethod
    def send(self, messages: list[Message], position: Position = START) -> None:
        """Return once the other side has them all. They bring it to this position."""

    def position(self) -> Position:
        """If the other side keeps it with the messages, the last position sent."""
        return START

    def idle(self) -> None:
        """Called about once a second while there is nothing to send."""
        return

    def close(self) -> None:
        return


class SendingSettings(SinkSettings):
    buffer: ByteSize = Field("1GB", validate_default=True)
    """How much may wait on disk while the sink is slow or dead. Beyond that, the run stops reading its sources."""


class MessageSinkSettings(SendingSettings):
    value: str | None = None
    """Send this column as a bare value, in place of the row as JSON. Such a message has no `row_id`."""


class MessageSink(Sink):
    """By default it sends each row as a message."""

    Settings: ClassVar[type[SendingSettings]]
    exactly_once: ClassVar[bool] = False
    """Whether its outlet keeps the position. It then gets only results whose input is safe on disk."""
    remote: ClassVar[bool] = True
    rows_at_once: ClassVar[int] = 5000

    def __init__(self, name: str, settings: Any, schema: Schema, context: Context) -> None:
        self.name, self.settings, self.context = name, settings, context
        self.repeats, self._value = schema.repeats or not schema.columns, getattr(settings, "value", None)
        if self._value and schema.columns:
            schema.index(self._value, "value")

    @abstractmethod
    def outlet(self, identity: str) -> Outlet:
        """Connect. `identity` is this sink's in this state folder, for good."""

    def of_batch(
        self, rows: Batch, schema: Schema, keys: NDArray[Any], serial: int | None, past: bool
    ) -> Iterator[list[Message]]:
        """An outbox's entries. `serial` is as for `as_messages`. Results of the `past` are history's, and no news."""
        for start in range(0, 0 if past else rows.size, self.rows_at_once):
            part = Batch._make(array[..., start : start + self.rows_at_once] for array in rows)
            yield self._of_part(part, schema, keys, serial)

    def of_frame(self, rows: pl.DataFrame, serial: int | None) -> list[Message]:
        return self._of_columns(columns_of_frame(rows), serial)

    def rows_in(self, messages: list[Message]) -> int:
        return len(messages)

    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        with closing(self.outlet(f"headwater-{uuid.uuid4().hex[:10]}")) as outlet:
            for serial, frame in enumerate(rows.collect_batches(chunk_size=self.rows_at_once)):
                outlet.send(self.of_frame(frame, serial if self.repeats else None))

    def _of_part(self, rows: Batch, schema: Schema, keys: NDArray[Any], serial: int | None) -> list[Message]:
        return self._of_columns(columns_of_batch(rows, schema, self.context.texts, keys), serial)

    def _of_columns(self, columns: Columns, serial: int | None) -> list[Message]:
        return as_messages(columns, self._value, serial)


class FrameSink(MessageSink):
    """It makes its messages from whole frames, in `of_frame`."""

    def _of_part(self, rows: Batch, schema: Schema, keys: NDArray[Any], serial: int | None) -> list[Message]:
        frame = to_frame(rows, schema, self.context.texts, keys)
        return self.of_frame(frame if schema.all_visible else frame[list(schema.blank_row)], serial)
