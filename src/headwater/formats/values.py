"""Columns of raw cells to numbers or text."""

import math
from collections.abc import Mapping, Sequence

import polars as pl

from headwater.core.errors import SettingError, quoted
from headwater.core.schema import ValueType

NO_NUMBER = ["nan", "na", "n/a", "n.a.", "#n/a", "#nv", "null", "none", "nil", "undefined", "unavailable", "unknown"]
NO_NUMBER += ["?", "-", "--", "---", "mm", "–", "—", "\\n"]
_BOOLEANS = dict.fromkeys(["true", "on", "yes", "open", "wahr"], 1.0)
_BOOLEANS |= dict.fromkeys(["false", "off", "no", "closed", "falsch"], 0.0)
_SPACED = r"^[+-]?\d{1,3}([\s'’]\d{3})+([.,]\d+)?$"
_UNIT = r"^[+−-]?[\d.,'’\s]*\d\s?(°?[A-Za-zµΩ]{1,4}[²³]?(?:/[a-z]{1,3}[²³]?)?|[%°€])$"
_GUARDED = r'^="(.*)"$'
"""How exports keep a spreadsheet from taking a long name for a number."""
_OTHER = {".": ",", ",": "."}


def _written_with(decimal: str) -> str:
    point, group = (f"[{mark}]" for mark in (decimal, _OTHER[decimal]))
    return rf"^[+-]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({point}\d*)?|{point}\d+)([eE][+-]?\d+)?$"


def share_of(flags: pl.Series) -> float:
    return int(flags.sum()) / max(flags.count(), 1)


def as_text(column: pl.Series, missing: list[str]) -> pl.Series:
    text = column.alias("cell").cast(pl.String).str.strip_chars()
    marks = ["", *(mark.lower() for mark in missing)]
    return text.set(text.str.to_lowercase().is_in(marks).fill_null(False), None)


def as_key(column: pl.Series) -> pl.Series:
    if column.dtype.is_float() and (column.drop_nans() % 1 == 0).all():
        column = column.cast(pl.Int64, strict=False)  # pandas turns whole numbers into floats if one is missing
    keys = column.to_frame("key").lazy().select(pl.col("key").cast(pl.String))
    text = pl.col("key").str.replace(_GUARDED, "$1").str.strip_chars()
    tidy = pl.when(text != "").then(text)
    # There are far fewer keys than rows, and usually none of them needs tidying.
    if keys.unique().select(tidy.eq_missing(pl.col("key")).all()).collect().item():
        return keys.collect().to_series()
    return keys.select(tidy).collect().to_series()


def infer_type(column: pl.Series, missing: list[str]) -> ValueType:
    """What most of a column's cells are."""
    if column.dtype == pl.Boolean:
        return "boolean"
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration):
        raise SettingError("ignore", f'column "{column.name}" holds {column.dtype}. Name it in `ignore`')
    if _is_plain(column):
        return "number"
    cells = _bare(column, missing, _unit(column, missing)).drop_nulls()
    if len(cells) and cells.str.to_lowercase().is_in(list(_BOOLEANS)).all():
        return "boolean"
    numbers = (cells.str.contains(_written_with(".")) | cells.str.contains(_written_with(","))).sum()
    others = cells.filter(~cells.str.contains(r"\d"))
    # A device that is often "offline" or "ERR" is still a column of numbers: a few different words do not count.
    words = len(others) if others.n_unique() <= 3 and numbers else 0
    return "text" if 2 * numbers < len(cells) - words else "number"


def infer_styles(
    columns: Mapping[str, pl.Series], missing: list[str], decimal: str | None, wary: bool = False
) -> dict[str, list[str]]:
    """For columns of numbers that are text: the decimal mark and the unit after each, or "" where none shows."""
    units = {name: _unit(cells, missing) for name, cells in columns.items() if not cells.dtype.is_numeric()}
    texts = {name: _bare(columns[name], missing, unit).drop_nulls() for name, unit in units.items()}
    marks = {name: decimal or _sure_mark(name, cells) for name, cells in texts.items()}
    sure = set(marks.values()) - {""}
    return {name: [marks[name] or _likely_mark(name, texts[name], sure, wary), unit] for name, unit in units.items()}


def as_numbers(
    column: pl.Series, missing: list[str], style: Sequence[str] = ("", "")
) -> tuple[pl.Series, pl.Series | None]:
    """The numbers, null or NaN where missing; and which cells are neither a finite number nor marked as missing."""
    column, unreadable, (decimal, unit) = column.alias("cell"), None, style
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column.cast(pl.Float64)
    else:
        text = column.cast(pl.String)
        numbers = _cast(text, decimal)
        if numbers.null_count() > text.null_count():
            rest = (numbers.is_null() & text.is_not_null()).arg_true()
            odd = _bare(text.gather(rest), missing, unit)
            found = odd.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Float64)
            if decimal:
                grouped = odd.str.contains(_written_with(decimal)).fill_null(False)
                odd = odd.str.replace_all(_OTHER[decimal], "", literal=True).zip_with(grouped, odd)
            found = _cast(odd, decimal).fill_null(found)
            numbers.scatter(rest, found)
            unreadable = pl.repeat(False, len(text), eager=True).scatter(rest, found.is_null() & odd.is_not_null())
    written = pl.Series(missing, dtype=pl.String).str.replace(",", ".", literal=True) if missing else None
    if written is not None and (marks := written.cast(pl.Float64, strict=False).drop_nulls().to_list()):
        numbers = numbers.set(numbers.is_in(marks).fill_null(False), None)
    if not math.isfinite(numbers.sum()) and (infinite := numbers.is_infinite()).any():
        infinite = infinite.fill_null(False)
        numbers, unreadable = numbers.set(infinite, None), infinite if unreadable is None else unreadable | infinite
    return numbers, unreadable


def _cast(text: pl.Series, decimal: str) -> pl.Series:
    return (text.str.replace_many({".": "?", ",": "."}) if decimal == "," else text).cast(pl.Float64, strict=False)


def _is_plain(column: pl.Series) -> bool:
    plain = column.dtype.is_numeric() or column.dtype == pl.Null
    return plain or column.cast(pl.String).cast(pl.Float64, strict=False).null_count() == column.null_count()


def _unit(column: pl.Series, missing: list[str]) -> str:
    """The one that most cells end with, as in "21.5 °C". A lone letter after a whole number makes a name."""
    if _is_plain(column):
        return ""
    cells = as_text(column, missing + NO_NUMBER).drop_nulls()
    units = cells.str.extract(_UNIT).drop_nulls()
    unit = str(units.mode().min() or "")
    name_like = len(unit) == 1 and unit.isalpha() and not cells.str.contains(r"[\s.,]").any()
    if (
        len(prefixed := units.filter(units.str.strip_chars_start("kMm") == unit.lstrip("kMm")).unique()) > 1
        and not name_like
    ):
        raise SettingError(
            "ignore", f'column "{column.name}" mixes the units {quoted(prefixed.sort())}. Export it unformatted'
        )
    return unit if 2 * len(units) > len(cells) and not name_like else ""


def _bare(column: pl.Series, missing: list[str], unit: str) -> pl.Series:
    """Without units and marks for missing. Spaces and apostrophes between thousands can mean nothing else."""
    text = as_text(column, missing + NO_NUMBER).str.replace(_GUARDED, "$1").str.replace("−", "-", literal=True)
    text = text.str.strip_suffix(unit).str.strip_chars() if unit else text
    text = text.str.replace(r"^(-?)[$£€] ?", "$1").str.replace(r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", "-$1$2")
    return text.str.replace_all(r"[\s'’]", "").zip_with(text.str.contains(_SPACED).fill_null(False), text)


def _sure_mark(name: str, cells: pl.Series) -> str:
    point, comma = (cells.str.contains(_written_with(mark)) for mark in ".,")
    points, commas = cells.filter(point & ~comma), cells.filter(comma & ~point)
    if min(len(points), len(commas)) > 0.02 * len(cells):
        raise SettingError(
            "decimal", f'column "{name}" has both "{points[0]}" and "{commas[0]}". Give the right mark as `decimal`'
        )
    return "," if len(commas) > len(points) else "." if len(points) else ""


def _likely_mark(name: str, cells: pl.Series, sure: set[str], wary: bool) -> str:
    """For a column in which every point or comma has three digits after it. `sure` are the other columns' marks."""
    marked = cells.filter(cells.str.contains(r"^[+-]?\d+[.,]\d{3}$"))
    if not len(marked):
        return next(iter(sure)) if len(sure) == 1 else ""
    mark, whole = marked[0][-4], cells.cast(pl.Int64, strict=False).drop_nulls()
    # 987 beside 1.012: the numbers without a mark would be far larger than those with one.
    hundreds = 2 * whole.abs().is_between(100, 999).sum() > len(whole) and marked.str.len_chars().min() < 7  # type: ignore[operator]
    if sure == {_OTHER[mark]} and hundreds:
        return _OTHER[mark]
    if not hundreds and (sure == {mark} or (mark == "." and not (sure or wary))):
        return mark
    raise SettingError(
        "decimal",
        f'column "{name}" has numbers like "{marked[0]}", where the {"point" if mark == "." else "comma"} may mark '
        'decimals or thousands. Give the decimal mark as `decimal: .` or `decimal: ","`',
    )
