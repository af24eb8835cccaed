"""What a source and a sink must offer. A subclass's docstring is its entry in the reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from headwater.core.context import Context
from headwater.core.schema import Schema
from headwater.core.settings import Settings
from headwater.formats.settings import ReadingSettings


@dataclass(frozen=True)
class Piece:
    """One table of a source, such as a file."""

    name: str | None
    head: Callable[[int], pl.DataFrame]
    chunks: Callable[[], Iterable[pl.DataFrame]]
    first_line: int = 1
    path: Path | None = None
    version: Callable[[], str | None] = lambda: None
    """Changes with the content. A run that goes on from a state skips the versions that it has read."""


class Source(ABC):
    Settings: ClassVar[type[ReadingSettings]]

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings, self.context = settings, context

    @abstractmethod
    def pieces(self) -> list[Piece]:
        """Its tables. Where they overlap, the later one's values stand."""


class SinkSettings(Settings):
    input: str
    """The source or step to write, or `rejected` for the rows that could not be used."""


class Sink(ABC):
    Settings: ClassVar[type[SinkSettings]]
    path: Path | None = None
    """The file that it writes, if any."""

    @abstractmethod
    def __init__(self, settings: Any, schema: Schema, context: Context) -> None:
        """Check the settings against the input, raising `SettingError`."""

    @abstractmethod
    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        """Write all results. A file goes to `stage(path)`, and takes its place once every sink has succeeded."""
