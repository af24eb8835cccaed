"""What all steps that find events share: their two outputs, and the way from a kernel's rows to a batch of events."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats
from headwater.core.context import Context
from headwater.core.kernel import part
from headwater.core.keys import text_code
from headwater.core.schema import Column, Schema

EVENTS = {
    "id": Column("state", "integer"),
    "kind": Column("state", "text"),
    "start": Column("state", "time"),
    "end": Column("state", "time"),
    "score": Column(),
    "detail": Column("state", "text"),
    "sensor": Column("state", "text"),
}
SCORES = {"score": Column(), "alarm": Column("state", "boolean")}

SLOT, TIME, KNOWN, START, END, SCORE, CAUSE = range(7)
"""The columns of a kernel's event rows. From `CAUSE` on, each step keeps what it needs to put the event into words."""


def events_schema(readings: Schema) -> Schema:
    return replace(readings, columns=EVENTS, step=0, punctual=False, repeats=True, on_change=True)


class Scores:
    """A step's input with `score` and `alarm`, which take the place of any columns of those names."""

    def __init__(self, readings: Schema) -> None:
        kept = {name: column for name, column in readings.columns.items() if name not in SCORES}
        self.schema = replace(readings, columns=kept).extended(SCORES.items(), "input")
        self._kept = [readings.index(name, "input") for name in kept]

    def blank(self, rows: Batch) -> Batch:
        """A copy of the rows whose last two columns are for a kernel to fill in."""
        values = np.empty((self.schema.width, rows.size))
        values[: len(self._kept)] = rows.values[self._kept]
        return rows.with_values(values)


@part
def added(
    found: Floats, slot: int, time: int, known: int, start: int, end: float, score: float, cause: tuple[float, ...]
) -> Floats:
    """A queue of event rows with one more. The `end` of an opening row is NaN."""
    found = queues.with_room(found, 1, CAUSE + len(cause))
    event = found[queues.append(found)]
    event[SLOT], event[TIME], event[KNOWN] = slot, time, known
    event[START], event[END], event[SCORE] = start, end, score
    for field in range(len(cause)):
        event[CAUSE + field] = cause[field]
    return found


class Words(NamedTuple):
    topic: str
    """An event's two rows need the same, and a device's events that start together need different ones."""
    kind: str
    detail: str
    sensor: str | None = None
    """The column that it is about, unless that is the whole device."""


def as_batch(found: Floats, step: str, context: Context, words: Iterable[Words]) -> Batch:
    """A step's event rows as a batch of `EVENTS`."""
    slot, time, known, start = (found[:, field].astype(np.int64) for field in (SLOT, TIME, KNOWN, START))
    topics, *texts = zip(*words, strict=True)
    identities = zip(context.keys.names[slot], topics, start.tolist(), strict=True)
    ids = [text_code(repr((step, *identity))) for identity in identities]
    codes = {text: np.nan if text is None else context.texts.code(text) for column in texts for text in set(column)}
    kind, detail, sensor = ([codes[text] for text in column] for column in texts)
    values = ids, kind, start, found[:, END], found[:, SCORE], detail, sensor
    return Batch(slot, time, known, time, np.array(values, float))
