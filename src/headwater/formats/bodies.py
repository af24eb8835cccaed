"""The body of a request as messages. Its sender waits for an answer, so it can be told what is wrong."""

import re

import msgspec

from headwater.formats.dialects import Dialect
from headwater.formats.files.influx import point_of
from headwater.formats.nested import parse_json

_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_WORD = re.compile(rb"[\w .:+-]{1,200}")


def payloads_in(body: bytes, dialect: Dialect | None, largest: int) -> list[bytes]:
    """One JSON value, a list of them, one on each line, or a bare value. Raises `ValueError`."""
    body = body.removeprefix(b"\xef\xbb\xbf").strip()
    payloads = _points(body) if dialect == "line_protocol" else _values(body, whole=dialect == "senml")
    if max(map(len, payloads), default=0) > largest:
        raise ValueError(f"a message is longer than the source's `max_size` of {largest:,} bytes")
    return payloads


def _points(body: bytes) -> list[bytes]:
    lines = [line.strip() for line in body.splitlines()]
    for number, line in enumerate(lines, 1):
        if line and line[:1] != b"#" and not point_of(line.decode(errors="replace")):
            raise ValueError(f"line {number} is not in line protocol")
    return [line for line in lines if line and line[:1] != b"#"]


def _values(body: bytes, whole: bool) -> list[bytes]:
    try:
        if body[:1] == b"[" and not whole:
            return list(map(bytes, _items(body)))
    except (ValueError, RecursionError):
        pass
    if _WORD.fullmatch(body) or parse_json(body) is not None:
        return [body]
    lines = [line.strip() for line in body.splitlines()]
    for number, line in enumerate(lines, 1):
        if line and parse_json(line) is None:
            raise ValueError(f"the body is neither JSON nor lines of JSON: see line {number}")
    return list(filter(None, lines))
