"""JSON and JSON Lines."""

import re
from typing import Any

import msgspec
import polars as pl

from headwater.core.errors import HeadwaterError
from headwater.formats.files.lines import table_of_lines
from headwater.formats.files.text import Text
from headwater.formats.nested import DEEPEST, MOST_FIELDS, TooComplexError, as_series, flat, parse_json
from headwater.formats.piece import FAULT, LINE, Piece, piece_of
from headwater.formats.records import records
from headwater.formats.settings import FileSettings
from headwater.formats.stated_zones import zone_among

_START = re.compile(rb'(?:(?:#|//|```).*\n\s*)*(\{\s*["}]|\[\s*[\[{\]])')
_MOST_CELLS = 200_000_000


def recognises(start: bytes) -> bool:
    return bool(_START.match(start))


def table(text: Text, settings: FileSettings) -> Piece:
    lines = [line for line in text.start.splitlines()[:20] if line.strip()]
    if not (
        len(lines) > 1 and any(line[:1] in b"{[" and isinstance(parse_json(line), dict | list) for line in lines)
    ) or lines[0].strip() in (b"[", b"{"):
        data = text.read()
        if (document := parse_json(data)) is not None or len(lines) > 1 or data.count(b"\n") < 2:
            return piece_of(
                _frame([(1, _whole(data, document))], settings).drop(LINE),
                text.name,
                format="JSON",
                zone=zone_among(document.items() if type(document) is dict else ()),
            )

    def parse(lines: list[bytes], first: int) -> pl.DataFrame:
        wanted = ((n, line) for n, line in enumerate(lines, first) if line.strip()[:1] not in b"#/`")
        return _frame([(n, parse_json(line.rstrip(b", \r"))) for n, line in wanted], settings)

    return table_of_lines(text, "JSON Lines", parse)


def _whole(data: bytes, document: Any) -> Any:
    try:
        return msgspec.json.decode(data) if document is None else document
    except RecursionError:
        raise _too_complex() from None
    except msgspec.DecodeError as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, int(place[1]) if place else len(data)) + 1
        raise HeadwaterError(f"line {line}: {str(error).partition(' (byte')[0]}") from None


def _frame(documents: list[tuple[int, Any]], settings: FileSettings) -> pl.DataFrame:
    rows, lines, faults = list[dict[str, Any]](), list[int](), list[str | None]()
    try:
        for line, document in documents:
            found = records(document, settings.rows, settings.value) if isinstance(document, dict | list) else None
            rows += [{}] if found is None else found
            count = 1 if found is None else len(found)
            lines += [line] * count
            faults += ["unreadable line" if found is None else None] * count
        columns = [as_series(name.strip(), cells) for name, cells in flat(rows, _MOST_CELLS).items()]
    except (TooComplexError, RecursionError):
        raise _too_complex() from None
    return pl.DataFrame([*columns, pl.Series(LINE, lines, pl.Int64), *[pl.Series(FAULT, faults)] * any(faults)])


def _too_complex() -> HeadwaterError:
    return HeadwaterError(
        f"a row has over {MOST_FIELDS:,} fields or {DEEPEST} levels, which is the limit. If it holds a list of rows, "
        "name that as `rows`"
    )
