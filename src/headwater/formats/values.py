"""Columns of raw cells to numbers or text."""

import math

import polars as pl

from headwater.core.errors import SettingError
from headwater.core.schema import ValueType

_NO_NUMBER = ["nan", "na", "n/a", "#n/a", "null", "none", "unavailable", "unknown", "?", "-"]
_BOOLEANS = {"true": 1.0, "false": 0.0}
_COMMA_NUMBER = r"^[+-]?\d[\d.' ]*,[\d,.]*\d$"
_SPACED = r"^[+-]?\d{1,3}([\s'’]\d{3})+([.,]\d+)?$"
_DECIMAL_COMMA = r"^[+-]?\d+,\d+$"
_MAYBE_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"


def as_text(column: pl.Series, missing: list[str]) -> pl.Series:
    text = column.alias("cell").cast(pl.String).str.strip_chars()
    marks = ["", *(mark.lower() for mark in missing)]
    return text.set(text.str.to_lowercase().is_in(marks).fill_null(False), None)


def _ungrouped(text: pl.Series) -> pl.Series:
    """Spaces and apostrophes between thousands can mean nothing else."""
    return text.str.replace_all(r"[\s'’]", "").zip_with(text.str.contains(_SPACED).fill_null(False), text)


def as_key(column: pl.Series) -> pl.Series:
    if column.dtype.is_float() and (column.drop_nans() % 1 == 0).all():
        column = column.cast(pl.Int64, strict=False)  # pandas turns whole numbers into floats if one is missing
    keys, text = column.to_frame("key").lazy().select(pl.col("key").cast(pl.String)), pl.col("key").str.strip_chars()
    tidy = pl.when(text != "").then(text)
    # There are far fewer keys than rows, and usually none of them needs tidying.
    if keys.unique().select(tidy.eq_missing(pl.col("key")).all()).collect().item():
        return keys.collect().to_series()
    return keys.select(tidy).collect().to_series()


def infer_type(column: pl.Series, missing: list[str]) -> tuple[ValueType, bool]:
    """What most of a column's cells are, and whether its numbers have decimal commas."""
    if column.dtype == pl.Boolean:
        return "boolean", False
    if column.dtype.is_numeric() or column.dtype == pl.Null:
        return "number", False
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        raise SettingError("ignore", f'column "{column.name}" holds {column.dtype}. Name it in `ignore`')
    cells = _ungrouped(as_text(column, missing + _NO_NUMBER).drop_nulls())
    if len(cells) and cells.str.to_lowercase().is_in(list(_BOOLEANS)).all():
        return "boolean", False
    commas, plain = cells.filter(cells.str.contains(_COMMA_NUMBER)), cells.cast(pl.Float64, strict=False).drop_nulls()
    others = cells.filter(~cells.str.contains(r"\d"))
    # A device that is often "offline" or "ERR" is still a column of numbers: a few different words do not count.
    words = len(others) if others.n_unique() <= 3 and len(plain) + len(commas) else 0
    if 2 * (len(plain) + len(commas)) < len(cells) - words:
        return "text", False
    if len(commas):
        decimal = commas.str.contains(_DECIMAL_COMMA).all() and not commas.str.contains(_MAYBE_THOUSANDS).all()
        if not decimal or cells.str.contains(r"\d\.\d").any():
            raise SettingError(
                "columns",
                f'column "{column.name}" has numbers like "{commas[0]}", where the comma may mark decimals or '
                "thousands. Save them with a decimal point and no thousands mark",
            )
    _refuse_thousands_points(column.name, cells)
    return "number", len(commas) > 0


def _refuse_thousands_points(name: str, cells: pl.Series) -> None:
    """987 beside 1.012: every point has three digits after it, and the numbers without one are far larger."""
    points, whole = cells.filter(cells.str.contains(".", literal=True)), cells.cast(pl.Int64, strict=False).drop_nulls()
    hundreds = whole.filter(whole.abs().is_between(100, 999))
    if len(points) and 2 * len(hundreds) > len(whole) and points.str.contains(r"^[+-]?[1-9]\d?\.\d{3}$").all():
        problem = f'column "{name}" has "{points[0]}" beside "{hundreds[0]}", so its points may mark thousands'
        raise SettingError("columns", f"{problem}. Save its numbers without a thousands mark")


def as_numbers(column: pl.Series, missing: list[str], decimal_comma: bool) -> tuple[pl.Series, pl.Series | None]:
    """The numbers, null or NaN where missing; and which cells are neither a finite number nor marked as missing."""
    column, unreadable = column.alias("cell"), None
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
    else:
        text = column.cast(pl.String)
        numbers = text.cast(pl.Float64, strict=False)
        if decimal_comma or numbers.null_count() > text.null_count():
            text = _ungrouped(as_text(text, missing + _NO_NUMBER))
            if decimal_comma:  # a point would then be a thousands mark, which is not guessed at
                text = text.str.replace_many({".": "?", ",": "."})
            words = text.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Float64)
            numbers = text.cast(pl.Float64, strict=False).fill_null(words)
            unreadable = numbers.is_null() & text.is_not_null()
    if marks := pl.Series(missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_list():
        numbers = numbers.set(numbers.is_in(marks).fill_null(False), None)
    if not math.isfinite(numbers.sum()) and (infinite := numbers.is_infinite()).any():
        infinite = infinite.fill_null(False)
        numbers, unreadable = numbers.set(infinite, None), infinite if unreadable is None else unreadable | infinite
    return numbers, unreadable
