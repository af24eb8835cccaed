"""What sinks on databases share: their messages are blocks of many rows, in the form that the database loads."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import groupby

import polars as pl

from headwater.connectors.outlets import FrameSink
from headwater.formats.encoding import Message


class BlockSink(FrameSink):
    """A message's key is its number of rows, and then a heading that the outlet needs to load it."""

    rows_at_once = 50_000

    @abstractmethod
    def block(self, rows: pl.DataFrame, serial: int | None) -> tuple[str, bytes]:
        """A heading, and the rows as text."""

    def of_frame(self, rows: pl.DataFrame, serial: int | None) -> list[Message]:
        heading, text = self.block(rows, serial)
        return [(f"{rows.height} {heading}", text)] if text else []

    def rows_in(self, messages: list[Message]) -> int:
        return sum(int(key.partition(" ")[0]) for key, _ in messages)


def by_heading(messages: list[Message]) -> Iterator[tuple[str, bytes]]:
    for heading, run in groupby(messages, lambda message: message[0].partition(" ")[2]):
        yield heading, b"".join(text for _, text in run)
