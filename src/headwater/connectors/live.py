"""What a source must offer to a live run, which owns the log and the acknowledgements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import msgspec
from pydantic import ByteSize, Field

from headwater.connectors.file_source import file_pieces
from headwater.connectors.protocol import SinkSettings, Source
from headwater.connectors.store_source import stored_piece
from headwater.core.schema import Kind
from headwater.core.settings import Settings, Several
from headwater.formats.dialects import Dialect, kind_in
from headwater.formats.layout import TableLayout
from headwater.formats.messages import Labels, Messages
from headwater.formats.piece import Piece
from headwater.formats.settings import ReadingSettings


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
    impatient: bool = False
    """Whether its senders wait for each acknowledgement, so that the log should be synced at once."""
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


class FollowingSettings(LiveSettings):
    live: bool = False
    """Run live, even if no other source does."""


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
    past_depends_on: ClassVar[tuple[str, ...]] = ()
    """The settings beside `history` after whose change its `pieces` are read again, and its feed starts anew."""
    names_keys: bool = False
    """Whether its labels give every message a key."""

    @classmethod
    def past_version(cls, settings: LiveSettings) -> Any:
        values = settings.model_dump(mode="json")
        return (
            [values[name] for name in ("history", *cls.past_depends_on)] if cls.past_depends_on else values["history"]
        )

    def pieces(self) -> list[Piece]:
        """Its history."""
        history = self.settings.history
        if isinstance(history, StoredHistory):
            return [stored_piece(self.context.path(history.store), history.table)]
        return file_pieces(self.context.files(history), self.settings)

    def history(self) -> list[Piece]:
        """Its `pieces` for a live run, whose feed may bring some of those anyway."""
        return self.pieces()

    @abstractmethod
    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        """`identity` is this source's in this state folder, for good. `position` is None at first."""

    def informed(self, layout: TableLayout) -> TableLayout:
        """With what it knows of its rows by the time that the steps are built."""
        return layout

    def labels(self, topic: str) -> Labels:
        return Labels()

    def hears(self, sink: SinkSettings) -> bool:
        """Whether it would get the messages of a sink with these settings, which would go round for ever."""
        return False
