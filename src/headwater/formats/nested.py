"""JSON objects to flat columns, named like `ENERGY.Power` and `phases.0`."""

import json
from itertools import chain
from typing import Any

import msgspec
import polars as pl

MOST_FIELDS = 1000
DEEPEST = 12
_MOST_CELLS = 2_000_000
_EXACT = 2**53


class TooComplexError(Exception):
    """Some object has more fields or levels than the limits."""


def parse_json(text: bytes) -> Any:
    """None if it is not JSON. Python writes NaN, which JSON lacks."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        try:
            return msgspec.json.decode(msgspec.json.encode(json.loads(text.decode("utf-8-sig").strip("\0"))))
        except (ValueError, RecursionError, OverflowError):
            return None


def plain_name(name: str) -> str:
    """Polars would take some names for patterns."""
    return f"{name} (field)" if name in ("", "*") or (name[0], name[-1]) == ("^", "$") else name


def flat(documents: list[dict[str, Any]], most_cells: float = _MOST_CELLS) -> dict[str, list[Any]]:
    return {plain_name(name): cells for name, cells in _flat(documents, most_cells, 0).items()}


def _flat(documents: list[dict[str, Any]], most_cells: float, depth: int) -> dict[str, list[Any]]:
    names = dict.fromkeys(chain.from_iterable(documents))
    fields: dict[str, list[Any]] = {}
    for name in names:
        if depth > DEEPEST or len(names) + len(fields) > 2 * MOST_FIELDS or len(fields) * len(documents) > most_cells:
            raise TooComplexError
        cells = [document.get(name) for document in documents]
        if {dict, list}.isdisjoint(map(type, cells)):
            fields[name] = cells
            continue
        inner = [
            c if type(c) is dict else {str(i): v for i, v in enumerate(c)} if type(c) is list else {} for c in cells
        ]
        fields |= {f"{name}.{part}": parts for part, parts in _flat(inner, most_cells, depth + 1).items()}
        if any(plain := [None if type(cell) in (dict, list) else cell for cell in cells]) or 0 in plain:
            fields[name] = plain
    if len(fields) > MOST_FIELDS:
        raise TooComplexError
    return fields


def as_series(name: str, cells: list[Any]) -> pl.Series:
    """Cells of several types become text, like a CSV file's. So do ids and stamps that are too long for a float."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds <= {str} or kinds == {bool}:
        return pl.Series(name, cells)
    if kinds <= {int, float} and name != "key":
        try:
            numbers = pl.Series(name, cells, pl.Float64)
            if float in kinds or numbers.abs().max() < _EXACT:  # type: ignore[operator]
                return numbers
        except (OverflowError, TypeError):
            pass
    return pl.Series(name, [cell if cell is None else str(cell) for cell in cells], pl.String)
