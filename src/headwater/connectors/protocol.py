"""What a source and a sink must offer. A subclass's docstring is its entry in the reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import polars as pl
from pydantic import Field

from headwater.core.context import Context
from headwater.core.schema import Schema
from headwater.core.settings import Settings
from headwater.formats.piece import Piece
from headwater.formats.settings import ReadingSettings


class Source(ABC):
    Settings: ClassVar[type[ReadingSettings]]
    local: ClassVar[bool] = False
    """Whether it uses the machine's own files, pipes or ports, which rules it out on a server."""
    when_empty: ClassVar[str] = ""
    """What to say if a run on files finds no rows, in place of the usual advice."""
    credit: str = ""
    """What must be said where its data is shown."""

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings, self.context = settings, context

    @classmethod
    def check_live(cls, settings: Any, context: Context) -> None:
        """Raise for what would stop a live run, without connecting."""
        return

    @abstractmethod
    def pieces(self) -> list[Piece]:
        """Its tables. Where they overlap, the later one's values stand."""


class SinkSettings(Settings):
    input: str
    """The source or step to write, or `rejected` for the rows that could not be used."""
    place: Literal["edge", "cloud"] | None = Field(None, exclude=True)
    """[Where it runs](gateways.md#placement), in a pipeline with gateways. By default with its input; but the store
    is the cloud's, unless its input is private."""


class Sink(ABC):
    Settings: ClassVar[type[SinkSettings]]
    local: ClassVar[bool] = False
    """As for a source."""
    path: Path | None = None
    """The file that it writes, if any."""

    @abstractmethod
    def __init__(self, name: str, settings: Any, schema: Schema, context: Context) -> None:
        """Check the settings against the input, raising `SettingError`."""

    @classmethod
    def check_live(cls, settings: Any, context: Context) -> None:
        """Raise for what would stop a live run later, once its first rows have shown the columns."""
        return

    @abstractmethod
    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        """Write all results of a run on files. A file goes to `stage(path)`, and takes its place in the end."""


class Archive(Protocol):
    """Where a live run puts rows on disk, each once."""

    @property
    def position(self) -> int:
        """It has the results of all entries of the input log before this one."""

    def append(self, rows: pl.DataFrame, position: int, provisional: bool = False) -> None:
        """Commit rows and the position together. `provisional` rows are gone when it is next opened."""


class ArchiveSink(Sink):
    """A sink on this machine's disk."""

    retention: str | None = None

    @abstractmethod
    def archive(self, notes: Path, new: bool) -> Archive:
        """`notes` is a folder of its own in the state. It is `new` if no checkpoint has known it."""

    @abstractmethod
    def written(self, notes: Path, position: int) -> tuple[pl.DataFrame | None, int]:
        """For `verify`: its last rows, with at least the results of the input from a position on; and its position."""

    def as_written(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows in the form that `written` gives."""
        return rows
