"""Two places where rows wait before the engine gets them. Both belong to the state."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from headwater.core.times import ALWAYS, DAY, HOUR, NEVER
from headwater.formats.frames import UTC_TIME
from headwater.formats.rejected import described, rejected_frame
from headwater.formats.rows import FUTURE

_TICKS_TO_SETTLE = 4
_MOST_MERGING = 1_000_000  # rows
_MOST_EARLY = 500_000
_FURTHEST_BEHIND = 400 * DAY


class _Waiting:
    def __init__(self) -> None:
        self.rows: dict[str, pl.DataFrame] = {}
        """By source. None is empty."""

    def _add(self, source: str, rows: pl.DataFrame) -> None:
        if rows.height:
            self.rows[source] = (
                pl.concat([self.rows[source], rows], how="diagonal_relaxed") if source in self.rows else rows
            )

    def _take(self, source: str, which: pl.Series) -> pl.DataFrame:
        rows = self.rows.pop(source)
        if which.all():
            return rows
        self.rows[source] = rows.filter(~which)
        return rows.filter(which)

    def count(self) -> int:
        return sum(rows.height for rows in self.rows.values())


class Merge(_Waiting):
    """Brings the rows of several lanes, such as partitions, into the order in which they became known.

    A lane that has a backlog holds the others at its newest row. If rows say when they arrived, the order must be
    exact, so each also waits for a few ticks, by when all that was sent before it has reached its broker.
    """

    def __init__(self, delays: Mapping[str, int], exact: bool) -> None:
        super().__init__()
        self._delays, self._exact = delays, exact
        self._fronts: dict[str, int] = {}
        self._awaited: list[str] = []
        self._settling = [ALWAYS] * (_TICKS_TO_SETTLE + 1)
        """The newest row's moment at each of the last ticks."""

    @property
    def is_open(self) -> bool:
        return not (self._exact or self._awaited or self.rows)

    def add(self, source: str, rows: pl.DataFrame, fronts: Mapping[str, int]) -> None:
        self._add(source, rows)
        for lane, known in fronts.items():
            self._fronts[lane] = max(self._fronts.get(lane, ALWAYS), known + self._delays[source])

    @property
    def front(self) -> int:
        return max(self._fronts.values(), default=ALWAYS)

    @property
    def limit(self) -> int:
        """All rows known by then have come."""
        return min(self._slowest(), self._settling[0] if self._exact else NEVER)

    def tick(self, awaited: list[str], elsewhere: int | None = None) -> None:
        """Lanes that other processes read may have got as far as `elsewhere`."""
        self._awaited = awaited
        if self._fronts.keys() >= set(awaited):
            self._settling = [*self._settling[1:], max(self.front, elsewhere or ALWAYS)]

    def release(self, everything: bool = False) -> dict[str, pl.DataFrame]:
        limit = NEVER if everything else self.limit
        ready = {source: rows["known"] <= limit - self._delays[source] for source, rows in self.rows.items()}
        return {source: self._take(source, which) for source, which in ready.items() if which.any()}

    def too_far_ahead(self) -> list[str]:
        """Lanes that had better pause."""
        slowest = self._slowest()
        return [lane for lane, front in self._fronts.items() if front > slowest] if self.count() > _MOST_MERGING else []

    def save(self) -> Any:
        return self._fronts, self._awaited, self._settling

    def load(self, saved: Any) -> None:
        fronts, self._awaited, self._settling = saved
        self._fronts = dict(fronts)

    def _slowest(self) -> int:
        return min((self._fronts.get(lane, ALWAYS) for lane in self._awaited), default=NEVER)


class Early(_Waiting):
    """Rows from the future, while it is not yet clear that the host's clock is right.

    A gateway without a battery boots with an old time. Its clock counts as right once a device's stamp agrees with it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.clock_is_right = False

    def latest(self, now: int) -> int:
        """What to give `RowReader` as the present."""
        return now if self.clock_is_right else now + _FURTHEST_BEHIND

    def hear(self, stamp: int, now: int) -> None:
        self.clock_is_right |= abs(stamp - now) < HOUR

    def admit(self, source: str, rows: pl.DataFrame, now: int) -> pl.DataFrame:
        """Keep the rows from the future, and return the others."""
        if self.clock_is_right or not (early := _is_early(rows, now)).any():
            return rows
        self._add(source, rows.filter(early))
        return rows.filter(~early)

    def release(self, now: int) -> dict[str, pl.DataFrame]:
        ready = {source: ~_is_early(rows, now) for source, rows in self.rows.items()}
        return {source: self._take(source, which) for source, which in ready.items() if which.any()}

    def give_up(self) -> list[pl.DataFrame]:
        """The rejected rows, if the fault has turned out to be theirs or there are too many."""
        rejected = []
        for source in list(self.rows) if self.clock_is_right or self.count() > _MOST_EARLY else ():
            rows = self.rows.pop(source)
            detail = described([cells.alias(cells.name[1:]) for cells in rows.get_columns()[4:]])
            about = {"key": rows["key"], "time": rows["time"].cast(UTC_TIME), "detail": detail}
            rejected.append(rejected_frame(rows.height, source=source, reason=FUTURE, **about))
        return rejected


def _is_early(rows: pl.DataFrame, now: int) -> pl.Series:
    return (rows["known"] > now + DAY) | ((rows["issued"] > now + DAY) & (rows["known"] > ALWAYS))
