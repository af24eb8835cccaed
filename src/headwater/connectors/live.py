"""What a source and a sink must offer to a live run. The run owns the log, the buffers and the retries."""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import msgspec
import polars as pl
from pydantic import ByteSize, Field

from headwater.connectors.file_source import file_pieces
from headwater.connectors.protocol import Sink, SinkSettings, Source
from headwater.connectors.store_source import stored_piece
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError
from headwater.core.schema import Kind, Schema
from headwater.core.settings import Settings, Several
from headwater.formats.dialects import Dialect, kind_in
from headwater.formats.encoding import Message, as_messages, columns_of_frame
from headwater.formats.messages import Labels, Messages
from headwater.formats.piece import Piece
from headwater.formats.settings import ReadingSettings

_ROWS_AT_ONCE = 5000


class UnavailableError(HeadwaterError):
    """The other side cannot be reached, or will not take the work. A live run tries again."""


class RefusedError(UnavailableError):
    """It does not accept these settings. That stops a run which has not got through to it yet."""


def pause_after(failures: int) -> float:
    """The seconds until the next attempt to connect."""
    return min(0.1 * (2 ** min(failures, 10) - 1), 5)


class Table(msgspec.Struct, array_like=True):
    """Rows of a file, as Arrow IPC."""

    name: str
    first_line: int
    content: bytes


class Delivery(msgspec.Struct, array_like=True):
    content: Messages | None = None
    table: Table | None = None
    receipt: Any = None
    """What `Feed.note` and `Feed.recall` get. MessagePack must be able to hold it."""
    notice: str = ""
    """Something that the user should know, such as a loss."""
    lost: int = 0
    """Messages that will never come."""


class Feed(ABC):
    """A live source while it runs. Its methods are called from one thread, and none but `recall` may block."""

    problem: str | None = None
    """Why nothing can come at the moment."""
    ended: bool = False
    unacknowledged: int = 0
    held: Collection[str] = ()
    """The run sets it: the lanes that should deliver nothing for now. With "" among them it is not polled."""

    def fileno(self) -> int | None:
        """What becomes readable when there is something to poll. Without it, the feed calls `wake`."""
        return None

    @abstractmethod
    def poll(self) -> Delivery | None:
        """What has come. It is called twice a second at least, and first after `note` has had all earlier receipts."""

    def note(self, receipt: Any) -> None:
        """A delivery has been logged, just now or before a restart."""
        return

    def position(self) -> Any:
        """All that `note` has learned, as JSON, for `LiveSource.feed`."""
        return None

    def acknowledge(self) -> None:
        """All deliveries are safe on disk."""
        return

    def recall(self, receipt: Any) -> Delivery:
        """Fetch a delivery again, or raise `UnavailableError`."""
        raise NotImplementedError

    def mark(self) -> None:
        """Begin to find out whether all that the other side has now has been delivered."""
        return

    def behind(self) -> list[str]:
        """The lanes that have not yet got as far as the last mark. A feed with one lane calls it ""."""
        return []

    def close(self) -> None:
        return


class StoredHistory(Settings):
    """A table of another state folder's store."""

    store: str
    """The state folder."""
    table: str
    """The table."""


class LiveSettings(ReadingSettings):
    history: Several[str] | StoredHistory = []
    """Files, or a stored table, to learn from before the first live row. See [live runs](live.md#history-then-live)."""


class MessageSettings(LiveSettings):
    max_size: ByteSize = Field("1MB", validate_default=True)
    """A larger message is rejected."""
    messages: Dialect | None = None
    """For messages as [such devices](live.md#devices-messages) send them. By default, plain JSON or bare values."""

    def usual_kind(self, column: str) -> Kind | None:
        return kind_in(self.messages, column) if self.messages else None


class LiveSource(Source):
    Settings: ClassVar[type[LiveSettings]]
    keeps_past: ClassVar[bool] = False
    """Whether the other side keeps its messages. Then only receipts are logged, for `Feed.recall`."""
    follows: ClassVar[bool] = False
    """Whether it is live only in a flow that is live anyway, or if its setting `live` says so."""
    names_keys: bool = False
    """Whether its labels give every message a key."""

    def pieces(self) -> list[Piece]:
        """Its history."""
        history = self.settings.history
        if isinstance(history, StoredHistory):
            return [stored_piece(self.context.path(history.store), history.table)]
        return file_pieces(self.context.files(history), self.settings)

    @abstractmethod
    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        """`identity` is this source's in this state folder, for good. `position` is None at first."""

    def labels(self, topic: str) -> Labels:
        return Labels()

    def hears(self, sink: SinkSettings) -> bool:
        """Whether it would get the messages of a sink with these settings, which would go round for ever."""
        return False


class Position(NamedTuple):
    """In an outbox: the next entry's number, and the checksum of the one before."""

    number: int
    check: int


START = Position(0, 0)


class Outlet(ABC):
    """A connection of a sink. It has a thread of its own, so it may block. It raises `UnavailableError`."""

    largest: float = math.inf
    """The most bytes of key and payload that the other side takes in one message."""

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


class MessageSinkSettings(SinkSettings):
    value: str | None = None
    """Send this column as a bare value, in place of the row as JSON. Such a message has no `row_id`."""
    buffer: ByteSize = Field("1GB", validate_default=True)
    """How much may wait on disk while the sink is slow or dead. Beyond that, the run stops reading its sources."""


class MessageSink(Sink):
    """A sink that sends each row as a message."""

    Settings: ClassVar[type[MessageSinkSettings]]
    exactly_once: ClassVar[bool] = False
    """Whether its outlet keeps the position. It then gets only results whose input is safe on disk."""
    remote: ClassVar[bool] = True

    def __init__(self, name: str, settings: Any, schema: Schema, context: Context) -> None:
        self.settings, self.context, self.repeats = settings, context, schema.repeats or not schema.columns
        if settings.value and schema.columns:
            schema.index(settings.value, "value")

    @abstractmethod
    def outlet(self, identity: str) -> Outlet:
        """Connect. `identity` is this sink's in this state folder, for good."""

    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        outlet = self.outlet(f"headwater-{uuid.uuid4().hex[:10]}")
        try:
            for serial, frame in enumerate(rows.collect_batches(chunk_size=_ROWS_AT_ONCE)):
                messages = as_messages(columns_of_frame(frame), self.settings.value, serial if self.repeats else None)
                outlet.send(messages)
        finally:
            outlet.close()
