"""What a link carries. A parcel names keys, columns and texts, so any engine can open it."""

from collections.abc import Iterable
from dataclasses import replace

import msgspec
import numpy as np
from msgspec import Struct

from headwater.core.batch import Batch, Ints, grouped
from headwater.core.keys import Texts
from headwater.core.schema import Column, Schema, filled_mark
from headwater.core.times import ALWAYS, EARLIEST, LATEST
from headwater.formats.packing import Packed, PackedFloats, pack_floats, pack_ints, unpack_floats, unpack_ints

MOST_ROWS, _MOST_CELLS = 5_000_000, 50_000_000
"""Of a parcel. A pass has a few million cells at most."""


class Rows(Struct, array_like=True, omit_defaults=True):
    keys: list[str]
    counts: Packed
    time: Packed
    known: Packed
    """From `issued`."""
    columns: dict[str, PackedFloats]
    issued: Packed | None = None
    texts: dict[str, list[str]] = {}
    """By column of text, those that its values are places in."""


class ClockUpdate(Struct, array_like=True, omit_defaults=True):
    """A stream's clock: a `ClockFace`, and the devices whose clocks have moved against its base."""

    base: int
    present_hours: int
    extent: tuple[int, int, int] = (0, 0, 0)
    """The slowest, the front and the top, from the base."""
    offsets: dict[str, int | None] = {}
    """By key, in seconds. None is a clock that has not started."""


class Jump(Struct, array_like=True):
    length: int
    exempt: dict[str, list[str]]
    """By stream whose clock has jumped, the keys that did not go along."""
    among: list[str] | None = None
    """The sender's keys, if its site has other senders with clocks of their own."""


class Parcel(Struct, array_like=True, omit_defaults=True):
    """One pass of the engine that gets it, for any number of the sender's."""

    clocks: dict[str, ClockUpdate] = {}
    rows: dict[str, Rows] = {}
    rejected: list[list[str | int | None]] = []
    closing: list[str] = []
    """Devices that are forgotten with this pass."""
    jump: Jump | None = None
    ending: bool = False
    """Whether the data ends with it, as files do."""


class Entry(Struct, array_like=True):
    """Of a link's log."""

    position: int
    """With it, the link has the results of all records before this one in the sender's input log."""
    parcels: list[Parcel]
    version: int = 0


encode_entry = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode


def as_released(schema: Schema) -> Schema:
    """Hidden columns may hold readings, such as a forecast's of the day before. Marks of filled values do not."""
    kept = {*schema.visible, *map(filled_mark, schema.visible)}
    return replace(schema, columns={name: column for name, column in schema.columns.items() if name in kept})


def packed(rows: Batch, keys: Iterable[str], counts: Ints, schema: Schema, sent: Schema, texts: Texts) -> Rows:
    """Rows of these keys, one after the other, with the columns of `sent`."""
    columns, words = {}, {}
    for name, column in sent.columns.items():
        values = rows.values[schema.names.index(name)]
        if column.type == "text":
            codes = np.unique(values[~np.isnan(values)])
            words[name] = [texts.by_code[code] for code in codes.tolist()]
            values = np.where(np.isnan(values), np.nan, codes.searchsorted(values))
        columns[name] = pack_floats(values)
    issued = None if np.array_equal(rows.issued, rows.time) else pack_ints(rows.issued)
    stamps = pack_ints(counts), pack_ints(rows.time), pack_ints(rows.known - rows.issued)
    return Rows(list(keys), *stamps, columns, issued, words)


def check_size(rows: Rows) -> int:
    """Before rows from a gateway are unpacked. It gives their number."""
    counts = unpack_ints(rows.counts, len(rows.keys))
    if counts.min() < 1 or counts.sum(dtype=float) > min(MOST_ROWS, _MOST_CELLS / (len(rows.columns) + 4)):
        raise ValueError("it has too many rows, or too few")
    return int(counts.sum())


def unpacked(rows: Rows, slots: Ints, schema: Schema, texts: Texts) -> Batch:
    """`slots` are those of its keys. Its sender may have other columns, as during an update."""
    counts = unpack_ints(rows.counts, len(slots))
    time = unpack_ints(rows.time, size := int(counts.sum()))
    issued = unpack_ints(rows.issued, size) if rows.issued else time
    known, values = unpack_ints(rows.known, size) + issued, np.full((schema.width, size), np.nan)
    if min(time.min(), issued.min()) < EARLIEST or max(time.max(), issued.max()) > 2 * LATEST or known.min() < ALWAYS:
        raise ValueError("its stamps are out of range")
    for out, (name, column) in zip(values, schema.columns.items(), strict=True):
        if name in rows.columns and (name in rows.texts) == (column.type == "text"):
            out[:] = unpack_floats(rows.columns[name], size)
            if column.type == "text":
                codes = np.array([*map(texts.code, rows.texts[name]), np.nan])
                out[:] = codes[np.nan_to_num(out, nan=-1).astype(np.int64)]
    batch = Batch(slots.repeat(counts), time, known, issued, values)
    return batch if (slots[1:] > slots[:-1]).all() else grouped(batch)


def opened(rows: Rows) -> tuple[Batch, Schema, Texts]:
    """With its own columns, and its keys' places as slots."""
    schema = Schema({name: Column(type="text" if name in rows.texts else "number") for name in rows.columns})
    return unpacked(rows, np.arange(len(rows.keys)), schema, texts := Texts()), schema, texts


def without_device(key: str, content: bytes) -> bytes:
    entry = decode_entry(content)
    for parcel in entry.parcels:
        for stream, rows in [item for item in parcel.rows.items() if key in item[1].keys]:
            batch, schema, texts = opened(parcel.rows.pop(stream))
            if (batch := batch.where(batch.slot != rows.keys.index(key))).size:
                keys, counts = [other for other in rows.keys if other != key], np.unique_counts(batch.slot).counts
                parcel.rows[stream] = packed(batch, keys, counts, schema, schema, texts)
        for told in parcel.clocks.values():
            told.offsets.pop(key, None)
        parcel.rejected = [row for row in parcel.rejected if key not in row]
        parcel.closing = [other for other in parcel.closing if other != key]
        if parcel.jump:
            parcel.jump.exempt = {s: [other for other in own if other != key] for s, own in parcel.jump.exempt.items()}
            parcel.jump.among = parcel.jump.among and [other for other in parcel.jump.among if other != key]
    return encode_entry(entry)
