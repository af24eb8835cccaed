"""What may still be sent of a backlog, once something in it has become private."""

import msgspec

from headwater.engine.links.parcels import Parcel, as_released, decode_entry, encode_entry
from headwater.flow.part import Link, Part
from headwater.live.links.described import Description


def cleared(content: bytes, part: Part, receiver: str, description: bytes) -> bytes:
    """An entry with only the streams that the link carries now, and that were made as they are now."""
    link = part.sends.get(receiver, Link())
    if link.private or (entry := decode_entry(content)).version >= part.strict_since:
        return content
    schemas = msgspec.json.decode(description, type=Description).streams
    allowed = {s for s in link.streams if s in schemas and part.same_since[s.partition(".")[0]] <= entry.version}
    parcels = []
    for parcel in entry.parcels:
        rows = {stream: own for stream, own in parcel.rows.items() if stream in allowed}
        for stream, own in rows.items():
            columns = as_released(schemas[stream]).columns if stream in part.released else schemas[stream].columns
            own.columns = {name: values for name, values in own.columns.items() if name in columns}
            own.texts = {name: texts for name, texts in own.texts.items() if name in columns}
        keys = {key for own in rows.values() for key in own.keys}
        clocks = {stream: own for stream, own in parcel.clocks.items() if stream in allowed}
        for clock in clocks.values():
            clock.offsets = {key: offset for key, offset in clock.offsets.items() if key in keys}
        parcels.append(Parcel(clocks, rows))
    return encode_entry(msgspec.structs.replace(entry, parcels=parcels))
