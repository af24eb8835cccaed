"""Rows to the JSON messages that sinks send."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, TypeAlias

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from headwater.core.batch import Batch, Ints
from headwater.core.keys import Texts
from headwater.core.schema import Schema
from headwater.core.times import to_datetime
from headwater.formats.messages import ROW_ID

Message: TypeAlias = tuple[str, bytes]
"""A key and a payload."""
Columns: TypeAlias = dict[str, Sequence[Any]]

_encode = msgspec.json.Encoder().encode
_ID = f',"{ROW_ID}":"%s"}}'.encode()


def columns_of_batch(rows: Batch, schema: Schema, texts: Texts, keys: NDArray[Any]) -> Columns:
    columns: Columns = {"key": keys[rows.slot].tolist()}
    if schema.revised:
        columns["issued"] = _stamps(rows.issued)
    columns["time"] = _stamps(rows.time)
    for (name, column), cells in zip(schema.columns.items(), rows.values.tolist(), strict=True):
        if not column.hidden:
            columns[name] = cells if column.type == "number" else [texts.value(cell, column.type) for cell in cells]
    return columns


def columns_of_frame(rows: pl.DataFrame) -> Columns:
    return {column.name: column.to_list() for column in rows.iter_columns()}


def as_json(columns: Columns) -> list[bytes]:
    """A missing value becomes null."""
    names = list(columns)
    return [_encode(dict(zip(names, row, strict=False))) for row in zip(*columns.values(), strict=True)]


def as_messages(columns: Columns, value: str | None, serial: int | None) -> list[Message]:
    """Objects with an id that follows from their content, or one column's bare values.

    Where a stream can hold the same row twice, `serial` numbers this batch, and enters the ids.
    """
    keys = [key or "" for key in columns["key"]]
    if value:
        cells = zip(keys, columns[value], strict=True)
        return [(k, c.encode() if isinstance(c, str) else _encode(c)) for k, c in cells if c is not None and c == c]
    payloads = as_json(columns)
    named = payloads if serial is None else (b"%d %d %s" % (serial, i, p) for i, p in enumerate(payloads))
    ids = (blake2b(text, digest_size=10).hexdigest().encode() for text in named)
    return [(key, payload[:-1] + _ID % id_) for key, payload, id_ in zip(keys, payloads, ids, strict=True)]


def _stamps(moments: Ints) -> list[Any]:
    if len(moments) < 20:
        return list(map(to_datetime, moments.tolist()))
    different, places = np.unique(moments, return_inverse=True)
    return np.array(list(map(to_datetime, different.tolist())), object)[places].tolist()
