"""How an operator reports what it could not use."""

import numpy as np

from headwater.core import queues
from headwater.core.batch import Batch, Floats, Ints, grouped, joined
from headwater.core.kernel import hot, part
from headwater.core.schema import Column, Schema

USED, DUPLICATE, REPLACED, LATE, GLITCH, TOO_FINE, OUTLIER, OUT_OF_RANGE, SPARSE = range(9)
FILLED, CLIPPED, MARKED, RESET = range(9, 13)
"""Changes that lose nothing."""
REASONS = {
    DUPLICATE: "duplicate",
    REPLACED: "duplicate with other values",
    LATE: "late",
    GLITCH: "counter glitch",
    TOO_FINE: "step too short for the horizon",
    OUTLIER: "outlier",
    OUT_OF_RANGE: "out of range",
    SPARSE: "sparse column",
    FILLED: "filled",
    CLIPPED: "clipped",
    MARKED: "marked as an outlier",
    RESET: "counter reset",
}

WHOLE_ROW = -1
REASON, COLUMN, VALUES = 0, 1, 2
"""A rejected row's values: the reason, the place of the column at fault or `WHOLE_ROW`, and the input's values."""


def rejected_schema(source: Schema) -> Schema:
    columns = {"rejected because": Column(), "rejected column": Column(), **source.columns}
    return Schema(columns, keyed=source.keyed, revised=source.revised)


def rejected_rows(rows: Batch, verdicts: Ints) -> Batch:
    """The rows whose verdict is not `USED`."""
    places = verdicts.nonzero()[0]
    rejected = rows.take(places)
    return rejected.with_values(np.vstack([verdicts[places], np.full(len(places), WHOLE_ROW), rejected.values]))


_SLOT, _TIME, _KNOWN, _REASON, _COLUMN, _VALUE, FLAG_WIDTH = range(7)


@part
def flag(flags: Floats, slot: int, time: int, known: int, reason: int, column: int, value: float) -> Floats:
    """Add a complaint about one value, which may be an earlier batch's, to a queue for `with_flags`."""
    flags = queues.with_room(flags, 1, FLAG_WIDTH)
    put_flag(flags, slot, time, known, reason, column, value)
    return flags


@hot
def put_flag(flags: Floats, slot: int, time: int, known: int, reason: int, column: int, value: float) -> None:
    """The same, where there is room."""
    row = queues.append(flags)
    flags[row, _SLOT], flags[row, _TIME], flags[row, _KNOWN] = slot, time, known
    flags[row, _REASON], flags[row, _COLUMN], flags[row, _VALUE] = reason, column, value


def with_flags(rejected: Batch, flags: Floats) -> Batch:
    """Rejected rows, together with the rows of such a queue."""
    if not len(flags):
        return rejected
    slot, time, known, column = (flags[:, field].astype(np.int64) for field in (_SLOT, _TIME, _KNOWN, _COLUMN))
    values = np.full((len(rejected.values), len(flags)), np.nan)
    values[REASON], values[COLUMN] = flags[:, _REASON], column
    values[VALUES + column, np.arange(len(flags))] = flags[:, _VALUE]
    both = joined([rejected, Batch(slot, time, known, time, values)])
    return grouped(both.take(np.argsort(both.known, kind="stable")))
