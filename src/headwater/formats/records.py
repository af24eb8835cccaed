"""The rows in a JSON document, wherever it keeps them."""

from itertools import islice
from typing import Any

from headwater.core.errors import SettingError, quoted
from headwater.formats import names
from headwater.formats.spellings import is_date, read_stamp

Row = dict[str, Any]

_SENML_VALUES = ("v", "vb", "vs", "vd", "s")
_DEEPEST = 5


def records(document: Any, path: str | None, value: str, depth: int = 0) -> list[Row] | None:
    """None if it has none. `path` leads to them, and `value` is the name for bare values.

    An object without a stamp of its own is searched for its table. Its other plain fields go into every row.
    """
    if isinstance(document, list):
        return _of_list(document, path, value, depth)
    if not isinstance(document, dict):
        return None
    if path:
        name = path if path in document else path.partition(".")[0]
        found = records(document.get(name), path[len(name) + 1 :], value, depth + 1)
        return _with_context(found, document, name) if found else found
    if _has_stamp(document) or depth > _DEEPEST:
        return [document]
    if (table := _of_table(document, value)) is not None:
        return table
    inner = {
        n: records(part, None, value, depth + 1) or [] for n, part in document.items() if type(part) in (dict, list)
    }
    inner = {name: rows for name, rows in inner.items() if rows and _has_stamp(rows[0]) and rows != [document[name]]}
    tables = [name for name, rows in inner.items() if len(rows) > 1 or type(document[name]) is list]
    if len(tables) > 1 and len({tuple(inner[name][0]) for name in tables}) == 1:
        return [{"series": name} | row for name in tables for row in inner[name]]
    if len(tables) > 1:
        raise SettingError("rows", f"it has the tables {quoted(tables)}. Name one as `rows`")
    largest = max(inner, key=lambda name: len(inner[name]), default=None)
    return [document] if largest is None else _with_context(inner[largest], document, largest)


def _of_list(items: list[Any], path: str | None, value: str, depth: int) -> list[Row] | None:
    first = items[0] if items else {}
    if type(first) is dict and ({"bn", "bt"} & first.keys() or ("n" in first and {"v", "vb", "vs"} & first.keys())):
        return _of_senml([item for item in items if type(item) is dict], value)
    if type(first) is list and first and not {dict, list} & set(map(type, first)):
        rows = [item for item in items if type(item) is list]
        if any(map(_is_stamp, first)):
            stamp = next(place for place, cell in enumerate(first) if _is_stamp(cell))
            labels = [value if len(first) == 2 else f"column {place + 1}" for place in range(len(first))]
            return _zipped([*labels[:stamp], "time", *labels[stamp + 1 :]], rows)
        return _zipped(first, rows[1:])
    if not path and type(first) is dict and _has_stamp(first) and set(map(type, items)) == {dict}:
        return items
    parts = [records(item, path, value, depth + 1) for item in items] if depth <= _DEEPEST else [None]
    return None if all(part is None for part in parts) and items else [row for part in parts for row in part or ()]


def _of_table(document: Row, value: str) -> list[Row] | None:
    """Values by time, lists by column, or column names beside rows."""
    if document and all(map(_is_stamp, islice(document, 5))):
        return [{"time": time, **(cell if type(cell) is dict else {value: cell})} for time, cell in document.items()]
    lists = {name: cells for name, cells in document.items() if type(cells) is list and cells}
    body = lists.get("data") or lists.get("values")
    if "columns" in lists and body and all(type(row) is list for row in body):
        rows = _zipped(lists["columns"], body)
        if "index" in lists and _is_stamp(lists["index"][0]):
            rows = [{"time": time} | row for time, row in zip(lists["index"], rows, strict=False)]
        return _with_context(rows, document)
    columns = {name: cells for name, cells in lists.items() if type(cells[0]) not in (dict, list)}
    stamps = next((cells for name, cells in columns.items() if names.TIME.search(name) and _is_stamp(cells[0])), None)
    if stamps:
        columns = {name: cells for name, cells in columns.items() if len(cells) == len(stamps)}
        return _with_context(_zipped(list(columns), zip(*columns.values(), strict=True)), document)
    by_index = list(document.values())  # as pandas writes by default
    if by_index and all(type(cells) is dict and cells and cells.keys() == by_index[0].keys() for cells in by_index):
        index = list(by_index[0])
        if _is_stamp(index[0]) or index[0] == "0":
            rows = [{name: cells[label] for name, cells in document.items()} for label in index]
            return rows if index[0] == "0" else [{"time": time} | row for time, row in zip(index, rows, strict=True)]
    return None


def _of_senml(items: list[Row], value: str) -> list[Row]:
    """RFC 8428. The base name is the key, and a record's name or else its unit the column."""
    base: Row = {"bn": "", "bt": 0, "bu": None, "bv": 0, "bs": 0}
    rows: dict[tuple[str, Any], Row] = {}
    for item in items:
        base |= {name: item[name] for name in base.keys() & item.keys()}
        if (field := next((name for name in _SENML_VALUES if name in item), None)) is None:
            continue
        cell, time = _sum(base.get(f"b{field}", 0), item[field]), _sum(base["bt"], item.get("t", 0))
        key = str(base["bn"]).rstrip(":/") or None
        row = rows.setdefault((str(key), str(time)), ({"key": key} if key else {}) | {"time": time})
        row[str(item.get("n") or item.get("u") or base["bu"] or value)] = cell
    return list(rows.values())


def _sum(base: Any, cell: Any) -> Any:
    return base + cell if {type(base), type(cell)} <= {int, float} else cell


def _zipped(labels: list[Any], rows: Any) -> list[Row]:
    labels = list(map(str, labels))
    return [dict(zip(labels, row, strict=False)) for row in rows]


def _with_context(rows: list[Row], document: Row, without: str | None = None) -> list[Row]:
    """Of what surrounds a table, only the names of things matter."""
    around = {name: cell for name, cell in document.items() if name != without}
    around |= {n: c for part in around.values() if type(part) is dict for n, c in part.items() if n not in around}
    context = {
        name: cell
        for name, cell in around.items()
        if type(cell) in (str, int)
        and (names.KEY.search(name) or name in ("key", "name", "target"))
        and name != "statement_id"
    }
    for labels in (document.get(name) for name in ("metric", "tags", "labels")):
        if type(labels) is dict and labels:
            context = {"key": "/".join(str(labels[name]) for name in sorted(labels))}
    return [context | row for row in rows] if context else rows


def _has_stamp(document: Row) -> bool:
    return any(names.TIME.search(name) and _is_stamp(cell) for name, cell in document.items())


def _is_stamp(cell: Any) -> bool:
    return type(cell) in (str, int, float) and bool(read_stamp(text := str(cell)) or is_date(text))
