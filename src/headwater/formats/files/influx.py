"""InfluxDB's line protocol and annotated CSV. In both, the tags say which series a row belongs to."""

import csv
import io
import re
from functools import lru_cache, partial
from typing import Any

import polars as pl

from headwater.formats.files.lines import table_of_lines
from headwater.formats.files.text import Text
from headwater.formats.nested import MOST_FIELDS, as_series, plain_name
from headwater.formats.piece import FAULT, LINE, Piece, piece_of
from headwater.formats.settings import FileSettings

_NAME = r"(?:[^\\ ,=]|\\.)++"
_FIELD = rf'({_NAME})=("(?:[^\\"]|\\.)*+"|[^ ,"]++)'
_LINE = re.compile(rf"((?:[^\\ ]|\\.)++) +({_FIELD}(?:,{_FIELD})*+)(?: +(?P<time>-?\d+))? *")
_PAIR, _TAG = re.compile(_FIELD), re.compile(rf"(?<!\\),({_NAME})=({_NAME})")
_ANNOTATIONS = (b"#group,", b"#datatype,", b"#default,", b",result,table,")
_NO_DATA = ("", "result", "table", "_start", "_stop")
_BOOLEANS = {"t": True, "true": True, "f": False, "false": False}


def recognises(start: bytes) -> bool:
    lines = [line for line in start.decode(errors="replace").splitlines()[:50] if line.strip() and line[0] != "#"]
    return start.startswith(_ANNOTATIONS) or 2 * sum(bool(_LINE.fullmatch(line)) for line in lines) > len(lines)


def table(text: Text, settings: FileSettings) -> Piece:
    tags: dict[str, None] = {}
    if text.start.startswith(_ANNOTATIONS):
        rows = _annotated(text.read().decode(), tags)
        return piece_of(rows, text.name, key=_key(rows, tags, "_time"), format="InfluxDB annotated CSV")
    return table_of_lines(text, "InfluxDB line protocol", partial(_points, tags), lambda rows: _key(rows, tags, "time"))


def _key(rows: pl.DataFrame, tags: dict[str, None], time: str) -> list[str]:
    """Without a measurement or field that is the only one, and tags that are more like values than names."""
    key = [n for n in tags if n in rows and rows[n].count() and (n[0] != "_" or rows[n].drop_nulls().n_unique() > 1)]
    for name in key[::-1] if time in rows else ():
        rest = [other for other in key if other != name]
        if (
            rest
            and rows[name].n_unique() > max(20, rows.height / 20)
            and rows.n_unique([time, *rest]) == rows.n_unique([time, *key])
        ):
            key = rest
    return key


def _points(tags: dict[str, None], lines: list[bytes], first: int) -> pl.DataFrame:
    """Lines with the same series and time are one point."""
    points: dict[Any, dict[str, Any]] = {}
    for number, line in enumerate((raw.decode(errors="replace").strip() for raw in lines), first):
        if found := point_of(line):
            series, time, fields = found
            tags.update(dict.fromkeys(series))
            points.setdefault((*series.items(), time or number), {LINE: number, "time": time, **series}).update(fields)
        elif line and line[0] != "#":
            points[number] = {LINE: number, FAULT: "unreadable line"}
    return _frame(list(points.values()), tags)


def point_of(line: str) -> tuple[dict[str, str], str | None, dict[str, Any]] | None:
    """A line's measurement and tags, its stamp, and its fields."""
    if not (found := _LINE.fullmatch(line)):
        return None
    return _series(found[1]), found["time"], {_unescaped(name): _value(cell) for name, cell in _PAIR.findall(found[2])}


@lru_cache(100_000)
def _series(text: str) -> dict[str, str]:
    measurement = re.match(r"(?:[^\\,]|\\.)*", text)[0]  # type: ignore[index]
    pairs = _TAG.findall(text, len(measurement))
    return {"_measurement": _unescaped(measurement)} | {_unescaped(name): _unescaped(cell) for name, cell in pairs}


def _unescaped(text: str) -> str:
    return re.sub(r'\\([ ,="\\])', r"\1", text) if "\\" in text else text


def _value(text: str) -> Any:
    if text[0] == '"':
        return _unescaped(text[1:-1])
    try:
        return float(text.rstrip("iu"))
    except ValueError:
        return _BOOLEANS.get(text.lower(), text)


def _annotated(text: str, tags: dict[str, None]) -> pl.DataFrame:
    """Its tables follow one another, each with its own header."""
    rows: list[dict[str, Any]] = []
    notes: dict[str, list[str]] = {}
    header: list[str] = []
    lines = csv.reader(io.StringIO(text, newline=None))
    for cells in lines:
        if not any(cells) or cells[0].startswith("#"):
            notes, header = ({} if header else notes) | ({cells[0]: cells} if any(cells) else {}), []
        elif not header or cells == header:
            header = cells
            usual = [str(name not in ("_time", "_value")).lower() for name in header]
            grouped = zip(header, notes.get("#group", usual if "_value" in header else []), strict=False)
            tags.update({name: None for name, group in grouped if group == "true" and name not in _NO_DATA})
        else:
            row = {name: cell for name, cell in zip(header, notes.get("#default", []), strict=False) if cell}
            row |= {name: cell for name, cell in zip(header, cells, strict=False) if cell}
            rows.append({name: cell for name, cell in row.items() if name not in _NO_DATA} | {LINE: lines.line_num})
    return _frame(rows, tags)


def _frame(rows: list[dict[str, Any]], tags: dict[str, None]) -> pl.DataFrame:
    names = list(dict.fromkeys(name for row in rows for name in row))
    if len(names) > MOST_FIELDS:
        raise pl.exceptions.ComputeError(f"it has over {MOST_FIELDS:,} tags and fields, which is the limit")
    columns = [as_series(plain_name(n), [row.get(n, "-" if n in tags else None) for row in rows]) for n in names]
    return pl.DataFrame(columns).with_columns(pl.selectors.by_name(LINE, require_all=False).cast(pl.Int64))
