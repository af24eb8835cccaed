"""Columns of time stamps to UTC microseconds."""

from typing import NamedTuple

import polars as pl

from headwater.core.errors import SettingError
from headwater.core.times import DAY

_CLOCKS = ("%H:%M:%S%.f", "%H:%M")
_ISO = (
    *(f"%Y-%m-%d{middle}{clock}{offset}" for offset in ("%#z", "") for middle in "T " for clock in _CLOCKS),
    "%Y-%m-%d",
    *(f"%Y/%m/%d {clock}" for clock in _CLOCKS),
    "%Y/%m/%d",
)
_END_OF_DAY = r"([T ])24:00"
_EPOCHS = {"epoch-s": 1e6, "epoch-ms": 1e3, "epoch-us": 1.0, "epoch-ns": 1e-3}


class Stamps(NamedTuple):
    micros: pl.Series
    """Null where a stamp cannot be read."""
    local: pl.Series | bool
    """Which stamps have no offset, and so still count local time."""


def parse_stamps(column: pl.Series, time_format: str | None) -> Stamps:
    column = column.alias("stamp")
    if column.dtype in (pl.Datetime, pl.Date):
        return Stamps(column.dt.epoch("us"), getattr(column.dtype, "time_zone", None) is None)
    if time_format in _EPOCHS:
        micros = column.cast(pl.Float64, strict=False) * _EPOCHS[time_format]
        return Stamps(micros.round().cast(pl.Int64, strict=False), False)
    text = column.cast(pl.String)
    if time_format:
        return _with_pattern(text.str.strip_chars(), time_format)
    first = text.drop_nulls().head(1)
    usual = next((pattern for pattern in _ISO if _with_pattern(first, pattern).micros.count()), _ISO[0])
    micros, local = _with_pattern(text, usual)
    if micros.null_count() == text.null_count():
        return Stamps(micros, local)
    # The rest is tried against every pattern, so a row reads the same whatever its neighbours look like.
    rest = (micros.is_null() & text.is_not_null()).arg_true()
    odd = text.gather(rest).str.strip_chars().str.replace(r"\s*(UTC|GMT)$", "Z")
    flags = pl.repeat(local, len(text), eager=True)
    for pattern in _ISO:
        found = _with_pattern(odd, pattern)
        read = found.micros.is_not_null()
        if read.any():
            micros.scatter(rest.filter(read), found.micros.filter(read))
            flags.scatter(rest.filter(read), bool(found.local))
            rest, odd = rest.filter(~read), odd.filter(~read)
    return Stamps(micros, flags)


def _with_pattern(text: pl.Series, pattern: str) -> Stamps:
    stamps = _parsed(text, pattern)
    if stamps.micros.null_count() > text.null_count() and text.str.contains(_END_OF_DAY).any():
        midnights = _parsed(text.str.replace(_END_OF_DAY, "${1}00:00"), pattern).micros
        return stamps._replace(micros=stamps.micros.fill_null(midnights + DAY))
    return stamps


def _parsed(text: pl.Series, pattern: str) -> Stamps:
    try:
        parsed = text.str.to_datetime(pattern, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        raise SettingError(
            "time_format", f'"{pattern}" is no pattern for stamps: {str(error).splitlines()[0]}'
        ) from None
    return Stamps(parsed.dt.epoch("us"), parsed.dtype.time_zone is None)  # type: ignore[attr-defined]


def from_local(micros: pl.Series, zone: str, ambiguous: str) -> pl.Series:
    """Local microseconds to UTC. A time that the clock skipped becomes null."""
    stamps = micros.cast(pl.Datetime("us")).dt.replace_time_zone(zone, ambiguous=ambiguous, non_existent="null")  # type: ignore[arg-type]
    return stamps.dt.epoch("us")
