"""Where a table begins among titles, units and empty rows, and what its columns are called."""

import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.formats import names
from headwater.formats.nested import plain_name
from headwater.formats.piece import MOST_COLUMNS
from headwater.formats.settings import FileSettings
from headwater.formats.spellings import is_date
from headwater.formats.stated_zones import zone_among

ROWS = 1000
"""It is looked for among so many."""

_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
_UNIT = re.compile(
    r"[\[(].*[\])]|[-%°].?|deg\w*|[kMmµhG]?(Wh?|VAh?|varh?|V|A|Pa|bar|Hz|J|m[²³23]?|l|g|s|K|C|ppm|lx)(/\w+[²³]?)?|Smp|Avg"
)
_UNIT_OF_TIME = re.compile(r"|ts|-|units?|einheit|utc|iso.*|[\[(].*[\])]|[ydmjths:./ -]{5,}", re.IGNORECASE)
_MOST_DATED_TITLES, _MOST_HEADER_ROWS, _WIDEST_PROBE = 10, 6, 60


class Header(NamedTuple):
    names: dict[int, str]
    """By place, the columns to read."""
    width: int
    start: int
    """The first row of data."""
    dated: bool
    unnamed: list[int]
    """Places with neither a name nor, so far, a cell."""
    zone: str | None


def find_header(rows: list[list[str]], settings: FileSettings) -> Header:
    rows = [[cell.strip() for cell in row] for row in rows]
    grid = _Grid(rows)
    place, start = (0, 1) if settings.lines and not grid.is_data(0) else grid.header_and_start()
    if place is not None:
        between = range(place + 1, start)  # units, and any first rows whose stamps are spoilt
        start = next((row for row in between if not grid.is_subtitle(row)), start)
    labels = list(settings.names) or ([] if place is None else grid.labels(place, start))
    width = max(_filled_width(labels), grid.width if place is None or settings.names else 0)
    if len(labels) + 1 == grid.width and not settings.names:
        labels, width = grid.with_missing_label(labels)
    if width > MOST_COLUMNS:
        raise HeadwaterError(f"it has {width:,} columns, over the limit of {MOST_COLUMNS:,}")
    if settings.names and len(settings.names) < grid.width:
        raise SettingError("names", f"it has {grid.width} columns, and `names` only {len(settings.names)}")
    labels += [""] * (width - len(labels))
    columns = {i: plain_name(label or f"column {i + 1}") for i, label in enumerate(labels[:width])}
    columns = _one_table(columns, grid, settings.table)
    unnamed = [i for i in columns if not labels[i] and i not in grid.used]
    titles = pairwise([*rows[: place or 0], []])
    zone = zone_among(pair for row, below in titles for pair in (*pairwise(row), *zip(row, below, strict=False)))
    columns = _told_apart({i: name for i, name in columns.items() if i not in unnamed}, grid)
    return Header(columns, width, start, grid.dated, unnamed, zone)


class _Grid:
    """The first rows. The `anchor` is the column that best shows which are data: one of stamps, or else of numbers."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        probe = [row[:_WIDEST_PROBE] for row in rows[-200:]]
        dates = Counter(i for row in probe for i, cell in enumerate(row) if cell[:90].count(" ") < 8 and is_date(cell))
        numbers = Counter(i for row in probe for i, cell in enumerate(row) if _NUMBER.fullmatch(cell[:40]))
        self.dated = 2 * max(dates.values(), default=0) >= max(numbers.values(), default=1)
        self.dates, self.numbers = dates, [i for i, count in numbers.items() if 2 * count >= max(numbers.values())]
        digits = Counter({i: sum(len(row[i].partition(".")[0]) for row in probe if i < len(row)) for i in self.numbers})
        best = dates if self.dated else digits
        self.anchor = min(best, key=lambda i: (-best[i], i), default=None)
        data = [row for i, row in enumerate(rows) if self.is_data(i)] or [row for row in rows if any(row)]
        self.used = {i for row in data for i, cell in enumerate(row) if cell}
        widths = Counter(map(_filled_width, data))
        self.width = max((w for w, count in widths.items() if 10 * count >= len(data)), default=max(widths, default=0))

    def cell(self, row: int, column: int | None) -> str:
        return (
            self.rows[row][column]
            if column is not None and row < len(self.rows) and column < len(self.rows[row])
            else ""
        )

    def is_data(self, row: int) -> bool:
        cell = self.cell(row, self.anchor)
        return is_date(cell) if self.dated else bool(_NUMBER.fullmatch(cell[:40]))

    def is_subtitle(self, row: int) -> bool:
        """Whether a row below the header says more about the columns, and is no reading with a spoilt stamp."""
        numbers = any(_NUMBER.fullmatch(self.cell(row, column)[:40]) for column in self.numbers)
        return not numbers and (bool(self.numbers) or self._gives_units(row))

    def header_and_start(self) -> tuple[int | None, int]:
        data = [row for row in range(len(self.rows)) if self.is_data(row)]
        if not data:
            first = next((row for row in range(len(self.rows)) if self._is_full(row)), None)
            return first, 0 if first is None else first + 1
        # A title may have a date where the data has its stamps. Then the real header is still to come.
        for start in data[:_MOST_DATED_TITLES]:
            if (place := self._header_above(start)) is not None and self._names_time(place):
                return place, start
        return self._header_above(data[0]), data[0]

    def labels(self, place: int, start: int) -> list[str]:
        """Gaps are filled from the rows below, and repeated names are told apart by a row above."""
        labels = [re.sub(r"^#+\s*(?=\S)|\s+", " ", cell).strip() for cell in self.rows[place]]
        own = labels
        for row in range(place + 1, start):
            labels = [label or self.cell(row, i) for i, label in enumerate(labels)]
        if not (repeated := _repeated(labels)) or self.cell(place, self.anchor) in repeated:
            return labels
        if own != labels and place + 1 < start:  # merged cells, with what each column holds below them
            both = [f"{name} {self.cell(place + 1, i)}".strip() for i, name in enumerate(_spread(own))]
            return [own[i] if i == self.anchor else name for i, name in enumerate(both)]
        for row in range(place - 1, max(place - _MOST_HEADER_ROWS, -1), -1):
            above = _spread([self.cell(row, i) for i in range(len(labels))])
            longer = [f"{above[i]} {label}".strip() if label in repeated else label for i, label in enumerate(labels)]
            if not _repeated(longer):
                return longer
        return labels

    def with_missing_label(self, labels: list[str]) -> tuple[list[str], int]:
        """Between spaces, a stamp is two cells under one name."""
        clocks = [
            i
            for i in range(1, self.width)
            if all(":" in self.cell(r, i) for r in range(len(self.rows)) if self.is_data(r))
        ]
        if self.anchor is not None and self.anchor + 1 in clocks and not self.dates[self.anchor + 1]:
            return [*labels[: self.anchor + 1], "time of day", *labels[self.anchor + 1 :]], self.width
        return labels, _filled_width(labels)

    def _header_above(self, start: int) -> int | None:
        above = [row for row in range(start - 1, -1, -1) if any(self.rows[row])]
        above = [row for row in above if not self.cell(row, self.anchor)[:2].isdigit()][:_MOST_HEADER_ROWS]
        full = [row for row in above if self._is_full(row) and not self.is_data(row)]
        worded = [row for row in full if not self._gives_units(row)]
        timed = [row for row in worded if self._names_time(row)]
        # "time,kWh" gives units too, and yields only to a row that names the time as well.
        plain = [row for row in timed if not self._has_only_units(row) and row in full[:2]]
        return next(iter(plain or timed or worded or full), None)

    def _is_full(self, row: int) -> bool:
        others = self.used - {self.anchor}
        return sum(bool(self.cell(row, column)) for column in others) >= max(1, len(others) / 2) or (
            not others and any(self.rows[row])
        )

    def _names_time(self, row: int) -> bool:
        cell = self.cell(row, self.anchor)
        return bool(names.TIME.search(cell)) and not re.search(
            r"\d{4}|zone|range|export|generat|:$", cell, re.IGNORECASE
        )

    def _gives_units(self, row: int) -> bool:
        cell = self.cell(row, self.anchor)
        if (
            not names.TIME.search(cell)
            and 3 * sum(bool(_UNIT.fullmatch(c)) for c in self.rows[row]) >= len(self.rows[row]) > 4
        ):
            return True
        return bool(_UNIT_OF_TIME.fullmatch(cell)) and (cell != "ts" or self._has_only_units(row))

    def _has_only_units(self, row: int) -> bool:
        return all(_UNIT.fullmatch(cell) for i, cell in enumerate(self.rows[row]) if cell and i != self.anchor)


def _repeated(labels: list[str]) -> set[str]:
    return {label for label, count in Counter(labels).items() if label and count > 1}


def _spread(cells: list[str]) -> list[str]:
    """Each empty cell like the one to its left."""
    spread: list[str] = []
    for cell in cells:
        spread.append(cell or "".join(spread[-1:]))
    return spread


def _filled_width(row: list[str]) -> int:
    return next((len(row) - place for place, cell in enumerate(reversed(row)) if cell), 0)


def _one_table(columns: dict[int, str], grid: _Grid, wanted: str | None) -> dict[int, str]:
    """Tables side by side each have their own stamps, under the same name."""
    first = min(grid.dates, default=0) if grid.dated else None
    starts = [i - first for i, name in columns.items() if first is not None and name == columns.get(first)]
    if len(starts) < 2:
        return columns
    if wanted not in [str(number + 1) for number in range(len(starts))]:
        raise SettingError(
            "table", f"it has {len(starts)} tables side by side. Choose one, as with `table: 1` for the leftmost"
        )
    start, end = [*starts, len(columns)][int(wanted or 0) - 1 :][:2]
    return {i: name for i, name in columns.items() if start <= i < end}


def _told_apart(columns: dict[int, str], grid: _Grid) -> dict[int, str]:
    """Words such as a status may repeat their name. Nobody could tell which of two columns of numbers is meant."""
    counts, seen = Counter(columns.values()), Counter[str]()
    if repeated := sorted({name for i, name in columns.items() if counts[name] > 1 and i in grid.numbers}):
        raise SettingError("names", f"its header has {quoted(repeated)} more than once. Give all columns' `names`")
    for i, name in columns.items():
        seen[name] += 1
        columns[i] = name if seen[name] == 1 else f"{name} (column {i + 1})"
    return columns
