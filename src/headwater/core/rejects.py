"""How an operator reports what it could not use."""

import numpy as np

from headwater.core.batch import Batch, Ints
from headwater.core.schema import Column, Schema

USED, DUPLICATE, LATE, DIP = 0, 1, 2, 3
REASONS = {DUPLICATE: "duplicate", LATE: "late", DIP: "counter dip"}

WHOLE_ROW = -1
REASON, COLUMN, VALUES = 0, 1, 2
"""A rejected row's values: the reason, the place of the column at fault or `WHOLE_ROW`, and the input's values."""


def rejected_schema(source: Schema) -> Schema:
    columns = {"rejected because": Column(), "rejected column": Column(), **source.columns}
    return Schema(columns, keyed=source.keyed, revised=source.revised)


def rejected_rows(rows: Batch, verdicts: Ints, columns: Ints | None = None) -> Batch:
    """The rows whose verdict is not `USED`."""
    places = verdicts.nonzero()[0]
    rejected = rows.take(places)
    at_fault = np.full(len(places), WHOLE_ROW) if columns is None else columns[places]
    return rejected.with_values(np.vstack([verdicts[places], at_fault, rejected.values]))
