"""One pushed row to a batch, without Polars, whose set-up alone would cost fifty times as much.

It takes only rows about which there is nothing to say. Any other goes through `RowReader`.
"""

from collections.abc import Mapping
from datetime import datetime
from math import inf, nan
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from headwater.core.batch import Batch
from headwater.core.keys import KEYLESS
from headwater.core.times import DAY, EPOCH, MICROSECOND
from headwater.formats.rows import UNSET_CLOCK, RowReader
from headwater.formats.spellings import ORDERS


class SingleRowReader:
    def __init__(self, reader: RowReader) -> None:
        reading, layout = reader.reading, reader.layout
        self.context, self.zone, self.delay = reader.context, reading.timezone, reader.delay
        self.time, self.key = layout.time, layout.key[0] if layout.key else None
        self.fields = {*layout.types, *layout.roles(reading)}
        self.columns = []
        for name, type_ in layout.types.items():
            limits = reading.columns.get(name)
            low, high = (limits.min, limits.max) if limits else (None, None)
            low, high = -1e308 if low is None else low, 1e308 if high is None else high
            self.columns.append((name, type_, low, high, dict(layout.unlikely.get(name, ()))))
        special = (
            reading.missing,
            reading.known_ahead,
            reading.arrived,
            layout.time_format not in (None, *ORDERS),
            layout.time_parts,
            layout.zone,
            layout.issued,
            layout.key[1:],
        )
        plain = not layout.wide and not layout.interval
        self.applies = plain and not any(special)

    def read(self, row: Mapping[str, Any], now: int) -> Batch | None:
        if not (self.applies and self.fields.issuperset(row)):
            return None
        key, stamp = row.get(self.key) if self.key else KEYLESS, row.get(self.time)
        if isinstance(key, int) and not isinstance(key, bool):
            key = str(key)
        if not isinstance(key, str) or not key or key != key.strip():
            return None
        time = self._moment(stamp, key)
        if not UNSET_CLOCK.stop < time <= now + DAY:
            return None
        values = []
        for name, type_, low, high, unlikely in self.columns:
            value = row.get(name)
            if value is None:
                value = nan
            elif type_ == "text":
                if not isinstance(value, str) or not value or value != value.strip():
                    return None
                value = self.context.texts.code(value)
            elif (
                not isinstance(value, float | int)
                or value < low
                or value > high
                or value in unlikely
                or (type_ == "boolean" and value not in (0, 1))
            ):
                return None
            values.append(value)
        stamps = np.array([self.context.keys.slot(key), time, min(time, now) + self.delay])
        return Batch(stamps[:1], stamps[1:2], stamps[2:], stamps[1:2], np.array(values, float)[:, None])

    def _moment(self, stamp: object, key: str) -> float:
        if isinstance(stamp, str) and stamp[4:5] == stamp[7:8] == "-" and stamp[13:14] == ":":
            try:
                stamp = datetime.fromisoformat(stamp)
            except ValueError:
                return inf
        if not isinstance(stamp, datetime) or stamp != stamp:  # pandas' NaT is a datetime
            return inf
        if stamp.tzinfo is None:
            stamp = stamp.replace(tzinfo=ZoneInfo(self.zone or self.context.zone_name(key)), fold=0)
            if stamp.utcoffset() != stamp.replace(fold=1).utcoffset():
                return inf
        return (stamp - EPOCH) // MICROSECOND
