"""Signs that a table is not what it was taken for. A few bad rows are rejected, but these stop the run."""

import re
from collections import Counter
from typing import Any

import polars as pl

from headwater.core.errors import HeadwaterError
from headwater.formats import names
from headwater.formats.files.delimited import TOO_MANY_CELLS
from headwater.formats.layout import TableLayout
from headwater.formats.piece import FAULT, LINE
from headwater.formats.sentinels import SENTINEL
from headwater.formats.spellings import doubtful_date, read_stamp

_FEW = 10  # rows
_MOST_LOOKED_AT = 200
_OPPOSITE = {"day-first": "month-first", "month-first": "day-first"}
_CURES = {
    "unreadable time": "Give the stamps' pattern as `time_format`",
    "unreadable value": "If such cells stand for no reading, list them in `missing`",
    "in the future": "A table of forecasts needs an `issued` column, and a plan `known_ahead: true`",
    "no key": "Check that `key` names the right column",
    TOO_MANY_CELLS: "Quote values that hold the separator, or give all columns' `names`",
}


def check_unreadable_stamps(chunk: pl.DataFrame, lines: pl.Series, layout: TableLayout, where: str) -> None:
    """Among them may be another table's header, or dates in the other order, whose neighbours would be misread."""
    odd = chunk.filter(pl.col(LINE).is_in(lines.unique().sort().head(_MOST_LOOKED_AT).implode()))
    stamps, own = layout.timing.cells(odd).cast(pl.String), {name.lower() for name in chunk.columns}
    for stamp, line, cells in zip(stamps, odd[LINE], odd.drop(LINE, FAULT, strict=False).iter_rows(), strict=True):
        if (
            stamp
            and doubtful_date(stamp)
            and read_stamp(stamp, other := _OPPOSITE.get(layout.time_format or ""))
            and other
        ):
            raise HeadwaterError(
                f'{where}:{line}: "{stamp}" is {other}, but other dates were read {layout.time_format}. Give each kind '
                "of file a source of its own, or correct the dates"
            )
        words = [str(cell).strip().lower() for cell in cells if cell is not None]
        is_header = (
            len(words) > 1 and not any(re.match(r"[+-]?\d", word) for word in words) and names.TIME.search(stamp or "")
        )
        order = [name.lower() for name in chunk.columns if name.lower() in words]
        if (
            is_header
            and (not own.issuperset(words) or order != words)
            and (chunk[LINE] > line).sum() > (lines > line).sum()
        ):
            raise HeadwaterError(
                f"{where}:{line}: another table starts here. Choose one, with `lines: 1-{line - 1}` or `lines: {line}-`"
            )


class Tally:
    """Counts one table's rejected rows."""

    def __init__(self, file: str | None, source: str) -> None:
        self._file, self._source, self._used = file, source, 0
        self._counts, self._examples = Counter[str](), dict[str, dict[str, Any]]()

    def add(self, used: int, rejected: pl.DataFrame) -> None:
        self._used += used
        if not rejected.height:
            return
        whole = rejected.filter(pl.col("column").is_null(), ~pl.col("reason").is_in(["out of range", SENTINEL]))
        marks = rejected.filter(pl.col("detail").str.contains(r"=[+-]?\d+([.,]\d+)+(,\s|$)"), reason="unreadable value")
        marks = marks.filter(pl.col("detail").str.contains(r"\d,\d") | pl.col("column").is_null())
        for kind, rows in (("any", whole), ("marks", marks), ("cells", whole.filter(reason=TOO_MANY_CELLS))):
            self._counts[kind] += rows.height
            if rows.height:
                self._examples.setdefault(kind, rows.row(0, named=True))
        if self._counts["marks"] > _FEW:
            raise self._error("marks", "Its numbers are not all written alike. Give the decimal mark as `decimal`")

    def check(self) -> None:
        unusable, total = self._counts["any"], self._used + self._counts["any"]
        if self._counts["cells"] > 0.02 * total:
            raise self._error("cells", _CURES[TOO_MANY_CELLS])
        if unusable > self._used and (unusable > _FEW or not self._used):
            cure = _CURES.get(self._examples["any"]["reason"], "Check the file")
            raise self._error("any", f"{unusable:,} of {total:,} rows are unusable. {cure}")

    def _error(self, kind: str, advice: str) -> HeadwaterError:
        row = self._examples[kind]
        place = f"{self._file}:{row['line']}" if self._file else f'row {row["line"]} of "{self._source}"'
        return HeadwaterError(f"{place}: {row['reason']} ({row['detail']}). {advice}")
