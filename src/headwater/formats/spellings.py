"""What one time stamp means, however it is spelled."""

import re
from datetime import date
from typing import NamedTuple

from headwater.core.times import DAY, HOUR, LATEST, MINUTE, SECOND

ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}

_LONGEST = 90
_MONTHS = {
    name: number
    for number, names in enumerate(
        [
            "jan ene gen jän",
            "feb fév fev",
            "mar mär mrz mrt maa",
            "apr avr abr",
            "may mai mei maj mag",
            "jun juin giu",
            "jul juil lug",
            "aug aoû ago",
            "sep set",
            "oct okt ott out",
            "nov",
            "dec dez déc dic des",
        ],
        1,
    )
    for name in names.split()
}
HOURS_AHEAD = {
    name: hours
    for hours, names in {
        0: "z utc gmt wet",
        1: "cet mez bst west",
        2: "cest mesz eet",
        3: "eest",
        9: "jst",
        10: "aest",
        11: "aedt",
        12: "nzst",
        13: "nzdt",
        -4: "edt",
        -5: "est cdt",
        -6: "mdt",
        -7: "mst pdt",
        -8: "pst",
    }.items()
    for name in names.split()
}
"""Names that several zones share, such as CST and IST, are left out."""

_OFFSET = r"(?:utc|gmt)?\ ?(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?"
_CLOCK = r"""(?P<H>\d\d?)(?:[:.h]?(?P<M>\d\d)(?:[:.]?(?P<S>\d\d)(?P<f>[.,]\d+)?)?)?
    (?:\s*(?P<p>[ap])\.?\ ?m\.?)?(?:\ uhr)?"""
_STAMP = re.compile(
    rf"""\s*(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?
    (?:(?P<a>\d{{1,4}}|[a-zäéû]{{3,10}})(?:st|nd|rd|th)?(?P<mark>[-/.\s年])\ ?(?P<b>\d\d?|[a-zäéû]{{3,10}}\.?)
       (?:st|nd|rd|th)?[-/.,\s月]\ ?(?P<c>\d{{1,4}})(?!\d)[.日]?
      |(?P<compact>(?:19|20)\d{{6}}))
    (?:(?:t|[\s,_:]*(?:-\ |at\ )?){_CLOCK})?
    \s*(?:{_OFFSET}(?:\ [a-z]{{3,4}})?|(?P<zone>[a-z]{{1,4}}))?\s*(?:\[[\w/+-]+\]|\([\w\ ]+\))?\s*""",
    re.IGNORECASE | re.VERBOSE,
)
_MONTH = re.compile(r"\s*(\d{4})-(0[1-9]|1[0-2])\s*")
_NUMBER = re.compile(r"\s*\d{9,19}(\.\d+)?\s*")
TIME_OF_DAY = re.compile(rf"\s*(?:1899-12-3\d\ )?(?=\d\d?[:h]\d\d){_CLOCK}\s*(?:z|{_OFFSET})?\s*", re.I | re.VERBOSE)
_ZONE_OFFSET = re.compile(_OFFSET, re.IGNORECASE)


class Stamp(NamedTuple):
    micros: int
    offset: int | None
    """It has been taken off. Without one, `micros` count local time."""


def read_stamp(text: str, order: str | None = None) -> Stamp | None:
    """Without an `order`, a date whose day and month could be swapped is read only if it has dots."""
    if len(text) > _LONGEST:
        return None
    if (found := _STAMP.fullmatch(text) or _STAMP.fullmatch(_MONTH.sub(r"\1-\2-01", text, count=1))) is not None:
        try:
            offset = _offset(found)
            return Stamp(_days(found, order) * DAY + _time_of_day(found) - (offset or 0), offset)
        except (ValueError, KeyError):
            pass
    micros = epoch_micros(float(text) if "." in text else int(text)) if _NUMBER.fullmatch(text) else None
    return None if micros is None else Stamp(micros, 0)


def is_date(text: str) -> bool:
    """Whether it is a stamp in some order of day and month, and no mere number."""
    found = _STAMP.fullmatch(text) if len(text) <= _LONGEST else None
    if not found or text.strip().replace(".", "", 1).isdigit():
        return bool(_MONTH.fullmatch(text))
    return any(read_stamp(text, order) for order in ORDERS)


def doubtful_date(text: str) -> str | None:
    """The date in a stamp, if only an order says what it means."""
    found = _STAMP.fullmatch(text) if len(text) <= _LONGEST else None
    numbers = found and found["a"] and (found["a"] + found["b"]).isdigit() and len(found["a"]) < 3
    return text[found.start("a") : found.end("c")] if found and numbers else None


def epoch_micros(number: float) -> int | None:
    """Between 1973 and 2200, a number's size says whether it counts seconds, milli-, micro- or nanoseconds."""
    for micros in (number * 1_000_000, number * 1000, number, number // 1000):
        if 1e14 <= micros < LATEST:
            return round(micros)
    return None


def fixed_offset(zone: str) -> int | None:
    """Of a zone like UTC+05:30."""
    return _signed(found) if (found := _ZONE_OFFSET.fullmatch(zone)) else None


def pattern_like(text: str, order: str | None) -> str | None:
    """A strptime pattern for stamps that are spelled like this one, and have its offset."""
    found = _STAMP.fullmatch(text)
    if not found or "%" in text or (found["H"] and not found["M"]) or (found["f"] or ".")[0] != ".":
        return None
    fields = {"H": "%I" if found["p"] else "%H", "M": "%M", "S": "%S", "f": "%.f", "p": "%p", "compact": "%Y%m%d"}
    for group, role in zip("abc", _order(found, order), strict=True) if found["a"] else ():
        word = not found[group].isdigit()
        fields[group] = "%b" if word else "%Y" if len(found[group]) == 4 else f"%{role}"
    spans = sorted((found.start(g), found.end(g) + (g == "p"), field) for g, field in fields.items() if found[g])
    for start, end, field in reversed(spans):
        text = text[:start] + field + text[end:]
    return text


def _order(found: re.Match[str], order: str | None) -> str:
    if len(found["a"]) == 4 and found["a"].isdigit():
        return "ymd"
    if not found["a"].isdigit():
        return "mdy"
    if not found["b"].isdigit():
        return "dmy"
    return ORDERS[order if order in ORDERS else {".": "day-first"}[found["mark"]]]


def _days(found: re.Match[str], order: str | None) -> int:
    if compact := found["compact"]:
        parts = {"y": compact[:4], "m": compact[4:6], "d": compact[6:]}
    else:
        parts = dict(zip(_order(found, order), found.group("a", "b", "c"), strict=True))
    year, month = int(parts["y"]), parts["m"].lower()
    if len(parts["y"]) not in (2, 4):
        raise ValueError
    year += 0 if len(parts["y"]) == 4 else 2000 if year < 70 else 1900
    number = int(month) if month.isdigit() else _MONTHS.get(month[:4]) or _MONTHS[month[:3]]
    return (date(year, number, int(parts["d"])) - date(1970, 1, 1)).days


def _time_of_day(found: re.Match[str]) -> int:
    hour, minute, second = (int(found[group] or 0) for group in "HMS")
    micros = int((found["f"] or ".")[1:7].ljust(6, "0"))
    if found["p"]:
        if hour > 12:
            raise ValueError
        hour = hour % 12 + 12 * (found["p"].lower() == "p")
    if minute > 59 or second > 60 or (elapsed := hour * HOUR + minute * MINUTE + second * SECOND + micros) > DAY:
        raise ValueError
    return elapsed


def _offset(found: re.Match[str]) -> int | None:
    return HOURS_AHEAD[found["zone"].lower()] * HOUR if found["zone"] else _signed(found) if found["sign"] else None


def _signed(found: re.Match[str]) -> int:
    hours, minutes = int(found["hours"]), int(found["minutes"] or 0)
    if hours > 14 or minutes > 59:
        raise ValueError
    return int(found["sign"] + "1") * (hours * HOUR + minutes * MINUTE)
