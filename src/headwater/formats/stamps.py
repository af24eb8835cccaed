"""Columns of time stamps to UTC microseconds."""

from typing import NamedTuple

import polars as pl

from headwater.core.errors import SettingError
from headwater.core.times import DAY, EARLIEST
from headwater.formats.spellings import ORDERS, fixed_offset, pattern_like, read_stamp

EPOCHS = {"epoch-s": 1_000_000, "epoch-ms": 1000, "epoch-us": 1, "epoch-ns": 1e-3}
EXCEL = "excel"

_EXCEL_DAYS_TO_1970 = 25_569
_END_OF_DAY = r"([T ])24:00"
_MOST_PATTERNS = 6
_FEW = 40  # stamps: up to here Python is quicker than Polars


class Stamps(NamedTuple):
    micros: pl.Series
    """Null where a stamp cannot be read."""
    local: pl.Series | bool
    """Which stamps have no offset, and so still count local time."""


def parse_stamps(column: pl.Series, time_format: str | None) -> Stamps:
    column = column.alias("stamp")
    if column.dtype in (pl.Datetime, pl.Date):
        return Stamps(column.dt.epoch("us"), getattr(column.dtype, "time_zone", None) is None)
    if time_format in (*EPOCHS, EXCEL):
        micros = _counted(column, time_format)
        if micros.count() or column.dtype.is_numeric():
            return Stamps(micros, time_format == EXCEL)
    elif time_format and time_format not in ORDERS:
        return _with_pattern(_as_text(column).str.strip_chars(), time_format)
    return _in_any_spelling(_as_text(column), time_format)


def joined_stamps(columns: list[pl.Series], parts: list[str]) -> pl.Series:
    """Columns that each hold a part of the stamp, as one."""
    cells = {
        part: _as_text(column).str.strip_chars().alias("stamp") for part, column in zip(parts, columns, strict=True)
    }
    if parts[-1] in ("half", "zone"):
        start = joined_stamps(columns[:-1], parts[:-1]) if len(parts) > 2 else cells[parts[0]]
        return start + " " + cells[parts[-1]]
    if "date" in cells:
        date = cells["date"].str.replace(r"[T ]00:00(:00(\.0+)?)?$", "")
    elif "day of year" in cells:
        date = (cells["year"] + " " + cells["day of year"]).str.to_date("%Y %j", strict=False).cast(pl.String)
    else:
        date = cells["year"].str.replace(r"^([0-6]?\d)$", "20$1").str.replace(r"^([7-9]\d)$", "19$1")
        date = date + "-" + cells["month"] + "-" + cells["day"]
    if "clock" in cells:  # a spreadsheet's time of day lies on its day zero
        return date + " " + cells["clock"].str.replace(r"^1899-12-3\d ", "").str.replace(r"^1900-01-01 00", "24")
    if "hhmm" in cells:
        return date + " " + cells["hhmm"].str.zfill(4)
    for part, before in (("hour", " "), ("minute", ":"), ("second", ":")):
        date = date + before + cells[part].str.zfill(2) if part in cells else date
    return date


def from_local(micros: pl.Series, zone: str, ambiguous: str) -> pl.Series:
    """Local microseconds to UTC. A time that the clock skipped becomes null."""
    if (offset := fixed_offset(zone)) is not None:
        return micros - offset
    stamps = micros.cast(pl.Datetime("us")).dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null")  # type: ignore[arg-type]
    return stamps.dt.epoch("us")


def _as_text(column: pl.Series) -> pl.Series:
    text = column.cast(pl.String)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def _counted(column: pl.Series, unit: str) -> pl.Series:
    if not column.dtype.is_numeric():
        text = column.cast(pl.String)
        column = text.cast(pl.Int64, strict=False)
        if column.null_count() > text.null_count():
            column = text.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if unit == "epoch-ns" and column.dtype.is_integer():
        return (column // 1000).cast(pl.Int64, strict=False)
    if unit != EXCEL:
        return (column.cast(pl.Float64) * EPOCHS[unit]).round().cast(pl.Int64, strict=False)
    # Serials are often saved with only five or six decimals, so they are taken to the second.
    seconds = ((column.cast(pl.Float64) - _EXCEL_DAYS_TO_1970) * 86_400).round()
    return (seconds * 1e6).cast(pl.Int64, strict=False)


def _in_any_spelling(text: pl.Series, order: str | None) -> Stamps:
    """`read_stamp` says what a stamp means. Polars reads all that are spelled like a few examples, much faster."""
    stamps = _like_the_first(text, order)
    if stamps and stamps.micros.null_count() == text.null_count():
        return stamps
    micros = stamps.micros if stamps else pl.repeat(None, len(text), dtype=pl.Int64, eager=True).alias("stamp")
    local = pl.repeat(bool(stamps and stamps.local), len(text), eager=True)
    rest = (micros.is_null() & text.is_not_null()).arg_true()
    for attempt in range(_MOST_PATTERNS, -1, -1):
        cells = text.gather(rest)
        found = (attempt and _like_the_first(cells, order)) or _one_by_one(cells, order)
        micros.scatter(rest, found.micros)
        local.scatter(rest, found.local)
        rest = rest.filter(found.micros.is_null())
        if not (len(rest) and isinstance(found.local, bool)):
            break
    return Stamps(micros, local)


def _like_the_first(text: pl.Series, order: str | None) -> Stamps | None:
    if text.count() <= _FEW:
        return None
    for example in text.head(1000).drop_nulls().head(5):
        if (meant := read_stamp(example, order)) and (pattern := pattern_like(example, order)):
            micros = _parsed(text, pattern).micros
            first = _parsed(pl.Series([example]), pattern).micros.item()
            if first is not None and first == meant.micros + (meant.offset or 0):
                if micros.min() < EARLIEST:  # type: ignore[operator]  # %Y also takes a year of two digits
                    micros = micros.set((micros < EARLIEST).fill_null(False), None)
                return Stamps(micros - meant.offset if meant.offset else micros, meant.offset is None)
    return None


def _one_by_one(text: pl.Series, order: str | None) -> Stamps:
    cells = text.to_list()
    meant = {cell: read_stamp(cell, order) for cell in set(cells) - {None}}
    stamps = list(map(meant.get, cells))
    micros = pl.Series("stamp", [stamp and stamp.micros for stamp in stamps], pl.Int64)
    return Stamps(micros, pl.Series([bool(stamp and stamp.offset is None) for stamp in stamps], dtype=pl.Boolean))


def _with_pattern(text: pl.Series, pattern: str) -> Stamps:
    stamps = _parsed(text, pattern)
    if stamps.micros.null_count() > text.null_count() and text.str.contains(_END_OF_DAY).any():
        midnights = _parsed(text.str.replace(_END_OF_DAY, "${1}00:00"), pattern).micros
        return stamps._replace(micros=stamps.micros.fill_null(midnights + DAY))
    return stamps


def _parsed(text: pl.Series, pattern: str) -> Stamps:
    try:
        parsed = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
    except pl.exceptions.PolarsError as error:
        raise SettingError(
            "time_format", f'"{pattern}" is no pattern for stamps: {str(error).splitlines()[0]}'
        ) from None
    return Stamps(parsed.dt.epoch("us"), parsed.dtype.time_zone is None)  # type: ignore[attr-defined]
