"""Parquet and CSV files as chunks of raw columns."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from headwater.core.errors import HeadwaterError, quoted

CHUNK_CELLS = 3_000_000
MOST_COLUMNS = 100_000
_STAMP = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{2,4}($|[T ]\d)")
_LONGEST_HEADER = 8 * 2**20
_NOT_TEXT = {
    b"PK\x03\x04": "a zip or Excel file",
    b"\x1f\x8b": "compressed",
    b"\xd0\xcf\x11\xe0": "an Excel file",
    b"\xff\xfe": "UTF-16 text",
    b"\xfe\xff": "UTF-16 text",
    b"{": "JSON",
    b"[{": "JSON",
    b"[\n": "JSON",
}


class TableFile:
    """A CSV file's columns all come as text: what they mean is decided later, in the same way for every format."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._explained():
            with path.open("rb") as file:
                start = file.readline(_LONGEST_HEADER)
            self.is_text = not start.startswith(b"PAR1")
            self._scan = self._scan_text(start) if self.is_text else pl.scan_parquet(path, glob=False)
            width = len(self._scan.collect_schema())
        if width > MOST_COLUMNS:
            raise HeadwaterError(f"{path}: it has {width:,} columns, over the limit of {MOST_COLUMNS:,}")
        self._chunk_rows = max(100, CHUNK_CELLS // max(width, 1))

    def head(self, rows: int) -> pl.DataFrame:
        with self._explained():
            return _tidy(self._scan.head(min(rows, self._chunk_rows)).collect())

    def chunks(self) -> Iterator[pl.DataFrame]:
        with self._explained():
            if self.is_text:
                yield from map(_tidy, self._scan.collect_batches(chunk_size=self._chunk_rows))
                return
            for start in range(0, self._scan.select(pl.len()).collect().item(), self._chunk_rows):
                yield self._scan.slice(start, self._chunk_rows).collect()

    def _scan_text(self, start: bytes) -> pl.LazyFrame:
        if not start:
            raise HeadwaterError(f"{self.path}: the file is empty")
        for signature, what in _NOT_TEXT.items():
            if start.startswith(signature):
                raise HeadwaterError(f"{self.path}: this is {what}. Save it as UTF-8 CSV, or as Parquet")
        if self.path.suffix.lower() == ".parquet":
            raise HeadwaterError(f"{self.path}: this is not a Parquet file, although it is named like one")
        header = start.decode("utf-8-sig").splitlines()[0] if start.strip() else ""
        separator = self._separator = max(",;\t|", key=lambda mark: len(next(csv.reader([header], delimiter=mark), [])))
        names = [name.strip() for name in next(csv.reader([header], delimiter=separator), [])]
        if len([name for name in names if name]) < 2:
            raise HeadwaterError(
                f'{self.path}:1: expected a header with the names of two or more columns, but found "{header[:80]}". '
                "Remove any lines above the header, and separate columns with commas"
            )
        if any(map(_STAMP.match, names)):
            raise HeadwaterError(
                f'{self.path}:1: expected a header, but found "{header[:80]}". Add a line that names the columns'
            )
        if repeated := sorted({name for name, count in pl.Series(names).value_counts().rows() if name and count > 1}):
            raise HeadwaterError(f"{self.path}:1: the header has {quoted(repeated)} more than once. Rename them")
        names = [name or f"column {place + 1}" for place, name in enumerate(names)]
        line_end = "\r" if b"\r" in start.rstrip(b"\r\n") else "\n"
        return pl.scan_csv(
            self.path, separator=separator, eol_char=line_end, infer_schema=False, new_columns=names, glob=False
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, OSError, UnicodeDecodeError, csv.Error) as error:
            cause = (getattr(error, "strerror", None) or str(error)).splitlines()[0]
            if "utf-8" in cause.lower() or "utf8" in cause.lower():
                cause = "it is not UTF-8 text. Save it as UTF-8"
            elif "more fields" in cause or "more columns" in cause or "does not match" in cause:
                cause = f"{self._overlong_line()} has more cells than the header. Quote values that hold the separator"
            raise HeadwaterError(f"{self.path}: cannot be read: {cause}") from error

    def _overlong_line(self) -> str:
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            lines = csv.reader(file, delimiter=self._separator)
            width = len(next(lines))
            return next((f"line {lines.line_num}" for cells in lines if len(cells) > width), "a line")


def _tidy(frame: pl.DataFrame) -> pl.DataFrame:
    """Without the nameless, empty column that a trailing separator makes."""
    last = frame.to_series(-1)
    return frame[:, :-1] if last.name == f"column {frame.width}" and last.null_count() == len(last) else frame
