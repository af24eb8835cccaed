"""A table as it was found: raw cells under their columns' names, before anything is known of what they mean."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

CHUNK_CELLS = 3_000_000
MOST_COLUMNS = 100_000

LINE, FAULT = "\x1fline", "\x1ffault"
"""Two columns that a table may have beside its own: each row's line, and why a row is unusable."""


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
    stored: bool = False
    """Whether headwater has read its rows before, so that they have the columns key and time, and end stamps."""
    typed_chunks: Callable[[Collection[str]], Iterable[pl.DataFrame]] | None = None
    """Like `chunks`, but quicker for being told which columns hold plain numbers."""
    key: list[str] | None = None
    """The columns that name a series, if its format says so."""
    found: Mapping[str, Any] = field(default_factory=dict)
    """How its file is written, as settings."""
    zone: str | None = None
    """The one that its titles give."""
    may_widen: bool = False
    """Whether later chunks can have columns that its head has not."""
    is_whole: Callable[[], bool] = lambda: True
    """Once it has been read: whether nothing was missing. Else a live run reads it again at its next start."""
    format: str = "frame"
    stem: str | None = None
    """What `{file}` stands for."""


def chunk_rows(width: int) -> int:
    return max(100, CHUNK_CELLS // max(width, 1))


def piece_of(frame: pl.DataFrame, name: str | None = None, **more: Any) -> Piece:
    """Its head also has the first rows of columns that start late."""

    def head(count: int) -> pl.DataFrame:
        first, rest = frame[:count], frame[count:]
        late = [rest[cells.name] for cells in first if rest.height and not cells.count()]
        places = {place for cells in late for place in cells.is_not_null().arg_true().head(20)}
        return pl.concat([first, rest[sorted(places)]]) if places else first

    def chunks() -> Iterator[pl.DataFrame]:
        return frame.iter_slices(4 * chunk_rows(frame.width))

    return Piece(name, head, chunks, **more)
