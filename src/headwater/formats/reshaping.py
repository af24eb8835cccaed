"""Tables that are laid out in some other way, to tables with a stamp in each row and a value in each cell."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from headwater.core.errors import HeadwaterError, SettingError
from headwater.core.times import length_of
from headwater.formats.nested import MOST_FIELDS, plain_name
from headwater.formats.piece import LINE, Piece
from headwater.formats.settings import FILE, ReadingSettings
from headwater.formats.spellings import TIME_OF_DAY, is_date, read_stamp

Change = Callable[[pl.DataFrame, int], pl.DataFrame]
"""It gets a chunk, and the number of rows before it."""

_RANGE = r"^(.*?\d:\d\d(?::\d\d)?)(?:\s+[-–]\s+|[-–])(\d\d?:\d\d(?::\d\d)?|\d{1,4}[-/.].+:\d\d)$"
_FEWEST_CLOCKS = 12


def reshaped(piece: Piece, reading: ReadingSettings) -> Piece:
    head = piece.head(3)
    if any(dtype.is_nested() for dtype in head.dtypes) or any(name != plain_name(name) for name in head.columns):
        piece = _changed(piece, lambda chunk, _: _unnested(chunk))
    if len(clocks := [name for name in head.columns if _end_of(name)]) >= _FEWEST_CLOCKS:
        piece = _changed(piece, partial(_by_clock, clocks, reading.value, piece.first_line))
    for name in (
        cells.name
        for cells in head
        if cells.dtype == pl.String
        and _is_range(cells.first())
        and f"{cells.name} to" not in head
        and f"{cells.name} from" not in head
    ):
        piece = _changed(piece, partial(_split_range, name))
    if reading.first_time:
        piece = _changed(piece, partial(_stamped, reading), keeps_types=True)
    if FILE in (reading.key or ()) and piece.stem:
        stem = pl.lit(piece.stem).alias(FILE)
        piece = _changed(piece, lambda chunk, _: chunk.with_columns(stem), keeps_types=True)
    return piece


def _changed(piece: Piece, change: Change, keeps_types: bool = False) -> Piece:
    def changed(chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        before = 0
        for chunk in chunks:
            yield change(chunk, before)
            before += chunk.height

    typed = piece.typed_chunks if keeps_types else None
    return replace(
        piece,
        head=lambda count: change(piece.head(count), 0),
        chunks=lambda: changed(piece.chunks()),
        typed_chunks=(lambda numbers: changed(typed(numbers))) if typed else None,
    )


def _unnested(table: pl.DataFrame) -> pl.DataFrame:
    """Structs and lists become columns, named as a message's would be."""

    def parts(cells: pl.Series) -> Iterator[pl.Series]:
        if cells.dtype == pl.Struct:
            inner = [part.alias(f"{cells.name}.{part.name}") for part in cells.struct.unnest()]
        elif cells.dtype.is_nested():
            lists = cells.arr.to_list() if cells.dtype == pl.Array else cells
            if (longest := int(lists.list.len().max() or 0)) > MOST_FIELDS:  # type: ignore[arg-type]
                raise HeadwaterError(f'column "{cells.name}" has lists of over {MOST_FIELDS:,} values')
            inner = [lists.list.get(i, null_on_oob=True).alias(f"{cells.name}.{i}") for i in range(longest)]
        else:
            yield cells.alias(plain_name(cells.name))
            return
        yield from (part for cells in inner for part in parts(cells))

    return pl.DataFrame([part for cells in table for part in parts(cells)])


def _end_of(name: str) -> str | None:
    """Of a column that is called like 00:30, or like 00:00-00:30."""
    if hour := re.fullmatch(r"(?:h|he|hr|hour)[ _]?(\d\d?)", name, re.IGNORECASE):
        return f"{hour[1]}:00"
    last = re.split(r"\s*[-–]\s*(?=\d\d?:)", name[:60].removeprefix("1899-12-31 "))[-1]
    return last if TIME_OF_DAY.fullmatch(last) else None


def _by_clock(clocks: list[str], value: str, first_line: int, table: pl.DataFrame, before: int) -> pl.DataFrame:
    """A row for each day, with a column for each time of day."""
    ends = [_end_of(name) for name in clocks]
    if re.fullmatch(r"0?0:00(:00)?", ends[-1] or ""):
        ends[-1] = "24:00"
    rest = table.drop(clocks).with_columns(pl.int_range(pl.len()).add(first_line + before).alias(LINE))
    totals = [
        name for name in rest.columns if re.fullmatch(r"(daily |day )?(total|sum|summe)\b.*", name, re.IGNORECASE)
    ]
    cells = pl.concat_list(pl.col(name).cast(pl.String) for name in clocks)
    days = rest.drop(totals).with_columns(
        pl.lit(ends).alias("time of day"), table.select(cells.alias(value)).to_series()
    )
    return days.explode("time of day", value)


def _is_range(cell: object) -> bool:
    """Like 10:00-10:15, or two whole stamps. A stamp with an offset is none."""
    found = re.match(_RANGE, cell) if isinstance(cell, str) and len(cell) < 90 else None
    if not found or not (is_date(found[1]) or TIME_OF_DAY.fullmatch(found[1])):
        return False
    return is_date(found[2]) or not is_date(found[1]) or " - " in found[0]


def _split_range(name: str, table: pl.DataFrame, _: int) -> pl.DataFrame:
    start, end = (table[name].str.extract(_RANGE, group) for group in (1, 2))
    end = end.zip_with(end.str.len_chars().fill_null(9) > 8, start.str.replace(r"\d\d?:\d\d(:\d\d)?$", "") + end)
    place, columns = table.columns.index(name), table.get_columns()
    columns[place : place + 1] = [start.fill_null(table[name]).alias(f"{name} from"), end.alias(f"{name} to")]
    return pl.DataFrame(columns)


def _stamped(reading: ReadingSettings, table: pl.DataFrame, before: int) -> pl.DataFrame:
    first = read_stamp(reading.first_time or "")
    if first is None:
        raise SettingError("first_time", "`first_time` must be a stamp like 2024-01-31 13:00")
    if "time" in table:
        raise SettingError("first_time", 'its rows have a column "time", so `first_time` does not apply')
    micros = (
        pl.int_range(before, before + table.height, eager=True) * length_of(reading.interval or "1s") + first.micros
    )
    stamps = micros.cast(pl.Datetime("us", None if first.offset is None else "UTC"))
    return table.with_columns(time=stamps)
