"""CSV and its like. All cells come as text: what they mean is decided later, in the same way for every format."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator

import polars as pl

from headwater.core.errors import HeadwaterError
from headwater.formats import piece
from headwater.formats.files.header import ROWS, find_header
from headwater.formats.files.text import LONGEST_LINE, Text
from headwater.formats.piece import FAULT, Piece
from headwater.formats.settings import FileSettings

TOO_MANY_CELLS = "more cells than the header"

_SEPARATORS = "\t;|,~^\x1f\x01"
_BYTES_PER_CELL = 8
_HEAD_BYTES = 2**18
_SPARE = 3  # cells beyond the header's that are looked at


def table(text: Text, settings: FileSettings) -> Piece:
    reader = _Reader(text, settings)
    found = {"separator": reader.separator} if reader.separator != "," else {}
    return Piece(
        text.name,
        reader.head,
        reader.chunks,
        reader.skipped + 1,
        typed_chunks=reader.chunks,
        found=found,
        zone=reader.header.zone,
        format="delimited text",
    )


class _Reader:
    def __init__(self, text: Text, settings: FileSettings) -> None:
        self._text = text
        self.skipped, self._last = settings.line_range
        lines = next(self._blocks(_HEAD_BYTES), b"").decode(errors="replace").split("\n")[:ROWS]
        self.separator = settings.separator or _sniff(lines)
        self._quote = "'" if re.match(rf"'[^']*'{re.escape(self.separator)}", lines[len(lines) // 2]) else '"'
        self._padded = any(f"{self.separator} {self._quote}" in line for line in lines)
        tidy = self._tidy("\n".join(lines).encode()).decode().replace("\r", "").split("\n")
        csv.field_size_limit(LONGEST_LINE)
        cells = csv.reader((line + "\n" for line in tidy), delimiter=self.separator, quotechar=self._quote)
        rows, starts = [], [0]
        for row in cells:
            rows.append(row)
            starts.append(cells.line_num)
        self.header = find_header(rows, settings)
        if len(self.header.names) < 2 - bool(getattr(settings, "first_time", None)):
            example = next((line.strip()[:80] for line in lines if line.strip()), "")
            raise HeadwaterError(
                f'expected a table of two or more columns, but found "{example}". If it is one, give its `separator`'
            )
        self.skipped += starts[self.header.start]

    def head(self, count: int) -> pl.DataFrame:
        frames, blocks = [self._parse(b"", ())], self._blocks(_HEAD_BYTES)
        while sum(map(len, frames)) < min(count, piece.chunk_rows(self.header.width)) and (block := next(blocks, None)):
            frames.append(self._parse(block, ()))
        return pl.concat(frames, how="diagonal").head(count)

    def chunks(self, numbers: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        for block in self._blocks(_BYTES_PER_CELL * piece.CHUNK_CELLS):
            try:
                chunk = self._parse(block, numbers)
            except pl.exceptions.ComputeError:  # some number is not plain
                chunk, numbers = self._parse(block, ()), ()
            yield chunk

    def _blocks(self, size: int) -> Iterator[bytes]:
        passed = 0
        for block in self._text.blocks(size):
            if passed < self.skipped or self._last is not None:
                first, passed = max(self.skipped - passed, 0), passed + block.count(b"\n")
                block = block.split(b"\n", first)[first] if passed > self.skipped else b""
                if self._last is not None and passed >= self._last:
                    yield b"\n".join(block.split(b"\n")[: self._last - passed - 1]) + b"\n"
                    return
            if block:
                yield block

    def _tidy(self, block: bytes) -> bytes:
        if self.separator == " ":
            return re.sub(rb" ?\n ?", b"\n", re.sub(rb"[ \t\r]+", b" ", block)).lstrip(b" ")
        separator, quote = re.escape(self.separator.encode()), self._quote.encode()
        return re.sub(rb"(?<=%s) +(?=%s)" % (separator, quote), b"", block) if self._padded else block

    def _parse(self, block: bytes, numbers: Collection[str]) -> pl.DataFrame:
        block, header, quote = self._tidy(block), self.header, self._quote.encode()
        width = header.width + _SPARE
        schema = {str(i): pl.Float64 if header.names.get(i) in numbers else pl.String for i in range(width)}
        # A quote inside a cell, as in 3" pipe, opens nothing.
        starts = (self.separator.encode() + quote, b"\n" + quote)
        quoted = quote in block and (block.startswith(quote) or any(start in block for start in starts))
        try:
            cells = pl.read_csv(
                self.separator.join(schema).encode() + b"\n" + block,
                separator=self.separator,
                quote_char=self._quote if quoted else None,
                schema=schema,
                truncate_ragged_lines=True,
            )
        except pl.exceptions.ComputeError:
            odd = None if numbers else next((line for line in block.split(b"\n") if line.count(quote) % 2), None)
            if odd is None:
                raise
            example = odd[:100].decode(errors="replace")
            raise HeadwaterError(f"its quotes do not pair up, as in: {example}. Correct that line") from None
        if quoted and cells.height < block.count(b"\n"):
            self._refuse_swallowed_rows(cells)
        columns = [cells[str(place)].alias(name) for place, name in header.names.items()]
        if any((spare := cells[:, [*header.unnamed, *range(header.width, width)]]).count().row(0)):
            beyond = pl.any_horizontal(pl.all().str.strip_chars().fill_null("") != "")
            columns.append(spare.select(pl.when(beyond).then(pl.lit(TOO_MANY_CELLS)).alias(FAULT)).to_series())
        return pl.DataFrame(columns)

    def _refuse_swallowed_rows(self, cells: pl.DataFrame) -> None:
        """Two stray quotes make one cell of all between them."""
        marks = r"\n.*\d\d"
        for column in cells.select(pl.col(pl.String)):
            for cell in column.filter(column.str.contains(marks).fill_null(False)).head(100):
                if any(line.count(self.separator) >= self.header.width - 1 for line in cell.split("\n")[1:]):
                    raise HeadwaterError(
                        f'its quotes do not pair up, as at: "{cell[:60].splitlines()[0]}. Correct that line'
                    )


def _sniff(lines: list[str]) -> str:
    """From the lines of the commonest shape, which leaves out titles and ragged rows. Without any, spaces separate."""
    bare = [re.sub(r'"[^"]*"', "x", line[:2000]).strip(" \r") for line in lines if line.strip()]
    bare = [line for line in bare[1:] if re.search(r"\d", line)] or bare
    shapes = [re.sub(rf"[^{re.escape(_SEPARATORS)}]", "", line) for line in bare]
    usual = max((counts := Counter(shapes)), key=lambda shape: (counts[shape], len(shape)), default="")
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(bare[shapes.index(usual)].replace('"', "").replace("'", ""), _SEPARATORS).delimiter
    except (csv.Error, ValueError):
        return " "
