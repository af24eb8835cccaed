"""Plays files to a broker, as devices would have sent them."""

import math
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headwater.connectors.outlets import MessageSink
from headwater.core.errors import HeadwaterError
from headwater.core.keys import KEYLESS
from headwater.core.schema import Schema
from headwater.core.times import ALWAYS, SECOND, wall_clock
from headwater.engine.intake import checked_rows, given_pieces, sample_layout
from headwater.flow.flow import Flow
from headwater.formats.encoding import Message, as_json, columns_of_frame
from headwater.formats.frames import UTC_TIME
from headwater.formats.rows import RowReader
from headwater.live.reading import for_store, named

_MOST_AT_ONCE = 2000
_TYPES = {"mqtt": "mqtt", "mqtts": "mqtt", "kafka": "kafka", "kafkas": "kafka", "-": "stdout"}


def replay(
    files: list[str],
    to: str,
    speed: float,
    reading: Mapping[str, Any],
    sink: Mapping[str, Any],
    now: bool = False,
    progress: Callable[[str, float | None], None] = lambda stage, share: None,
) -> tuple[int, int]:
    """Send each row as JSON, with `arrived`, the moment at which it became known. Say how many went, and how many not.

    `reading` and `sink` hold more settings of the source and the sink. With `now`, stamps are moved so that each row
    is known at the moment at which it is sent.
    """
    if not speed > 0 or (now and math.isinf(speed)):
        raise HeadwaterError("the speed must be above zero, and with --now it cannot be inf")
    # With {file} in the topic, each file is a table of its own. All are played by one clock.
    groups: dict[str, list[str]] = {}
    for file in files:
        groups.setdefault(to.replace("{file}", Path(file).name.partition(".")[0]), []).append(file)
    targets = [_sink(address, sink) for address in groups]
    tables, rejected = zip(*(_rows(group, reading) for group in groups.values()), strict=True)
    arrivals = [rows["arrived"].dt.epoch("us").to_numpy() for rows in tables]
    moments, sent, passed = np.sort(np.concatenate(arrivals)), 0, ALWAYS
    due = (moments - moments[:1]) / SECOND / speed
    with ExitStack() as cleanup:
        outlets = [cleanup.enter_context(closing(t.outlet(f"headwater-{uuid.uuid4().hex[:10]}"))) for t in targets]
        began, start = time.monotonic(), wall_clock()
        while sent < len(moments):
            ready = min(int(np.searchsorted(due, time.monotonic() - began, "right")), sent + _MOST_AT_ONCE)
            if ready == sent:
                time.sleep(min(max(due[sent] - (time.monotonic() - began), 0), 1))
            reached = moments[ready - 1] if ready else passed
            for outlet, rows, arrived in zip(outlets, tables, arrivals, strict=True):
                part = rows[slice(*np.searchsorted(arrived, [passed, reached], "right"))]
                if now:
                    elapsed = (pl.col(UTC_TIME).dt.epoch("us") - moments[0]) / speed
                    part = part.with_columns(elapsed.cast(pl.Int64).add(start).cast(UTC_TIME))
                sent += part.height
                outlet.send(_messages(part)) if part.height else outlet.idle()
            passed = reached
            progress(f"Sent {sent:,} rows", sent / len(moments))
    return sent, sum(rejected)


def _messages(rows: pl.DataFrame) -> list[Message]:
    fields = rows.drop("key") if (rows["key"] == KEYLESS).all() else rows
    return list(zip(rows["key"], as_json(columns_of_frame(fields)), strict=True))


def _rows(files: list[str], settings: Mapping[str, Any]) -> tuple[pl.DataFrame, int]:
    """In the order in which they became known, duplicates and all; and the number of unreadable ones."""
    flow = Flow.of({"sources": {"rows": {"type": "input", **settings}}})
    pieces = given_pieces(files, reading := flow.sources["rows"].settings)
    if not (reading.arrived or "delay" in settings) and "arrived" in pieces[0].head(1):
        reading = reading.model_copy(update={"arrived": "arrived"})
    reader = RowReader("rows", reading, sample_layout(pieces, reading), flow.context())
    usable, rejected = zip(*(chunk for piece in pieces for chunk in checked_rows(reader, piece)), strict=True)
    rows = pl.concat(usable).sort(*reader.order, "key", maintain_order=True)
    arrived = (rows["known"] + reader.delay).cast(UTC_TIME)
    rows = for_store(named(rows, reader.layout), reader).with_columns(arrived=arrived)
    return rows, sum(part["column"].null_count() for part in rejected)


def _sink(to: str, settings: Mapping[str, Any]) -> MessageSink:
    scheme, _, rest = to.partition("://")
    if scheme not in _TYPES:
        raise HeadwaterError("--to must be like mqtt://host:1883/meters/{key}, kafka://host:9092/meters, or - to print")
    type_, (host, _, topic) = _TYPES[scheme], rest.partition("/")
    if type_ != "stdout":
        settings = {
            "url": f"{scheme}://{host}",
            "topic": topic or ("readings/{key}" if type_ == "mqtt" else "readings"),
            **settings,
        }
    flow = Flow.of(
        {"sources": {"rows": {"type": "input"}}, "sinks": {"to": {"type": type_, "input": "rows", **settings}}}
    )
    return flow.sinks["to"].code("to", flow.sinks["to"].settings, Schema({}), flow.context())
