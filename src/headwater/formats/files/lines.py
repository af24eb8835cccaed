"""Formats with a record on each line, whose columns show only as the lines are read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import polars as pl

from headwater.formats import piece
from headwater.formats.files.text import Text
from headwater.formats.piece import Piece, piece_of

_BYTES_PER_CELL = 10


def table_of_lines(
    text: Text,
    format: str,
    parse: Callable[[list[bytes], int], pl.DataFrame],
    key: Callable[[pl.DataFrame], list[str] | None] = lambda first: None,
) -> Piece:
    """`parse` gets some lines and the first one's number, and `key` the first chunk."""

    def chunks() -> Iterator[pl.DataFrame]:
        number = 1
        for block in text.blocks(_BYTES_PER_CELL * piece.CHUNK_CELLS):
            lines = block.split(b"\n")[:-1]
            yield parse(lines, number)
            number += len(lines)

    first, *more = islice(chunks(), 2)
    start = piece_of(first, text.name, key=key(first), format=format)
    return replace(start, chunks=chunks, may_widen=True) if more else start
