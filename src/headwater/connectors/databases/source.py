"""What sources on databases share. On files they read once; live they go on to look for new rows."""

import time
from abc import abstractmethod
from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from datetime import date
from typing import Any, ClassVar, NamedTuple

import polars as pl
from pydantic import model_validator

from headwater.connectors.databases.seen import Seen
from headwater.connectors.live import Delivery, Feed, FollowingSettings, LiveSource
from headwater.connectors.threaded import ThreadedFeed, as_table
from headwater.core.errors import SettingError, quoted
from headwater.core.settings import PositiveLength
from headwater.core.times import ALWAYS, DAY, EPOCH, HOUR, MINUTE, SECOND, describe_length, length_of, wall_clock
from headwater.formats.layout import SAMPLE_ROWS, infer_roles
from headwater.formats.piece import Piece

CONDITION = "\x1fcondition"

_NEAR = HOUR  # devices that are further behind the newest are asked for by name
_MOST_NAMED = 200
_DEEP_SHARE = 0.05  # of the time that looks for devices that are behind may take


class Span(NamedTuple):
    time: str
    """The column."""
    after: int | None
    until: int | None = None
    devices: Sequence[str] = ()
    """Conditions, of which a row must meet one."""


class Roles(NamedTuple):
    time: str
    key: list[str]
    overlap: int
    """How far behind its device's newest row another may still be written. Local stamps repeat an hour in autumn."""


class DatabaseSettings(FollowingSettings):
    since: date | None = None
    """Leave out the rows before this day, in UTC."""
    every: PositiveLength = "5s"
    """Live: how often to look for new rows. It adds to the default `lateness`."""
    look_back: PositiveLength = "14d"
    """Live: how far behind the table's newest row a device's new rows are still found."""

    @model_validator(mode="before")
    @classmethod
    def _later_by_a_look(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("arrived"):
            return values
        try:
            return {"lateness": describe_length(length_of(values.get("every", "5s")) + 10 * SECOND)} | values
        except (ValueError, TypeError):  # the field says what is wrong
            return values


class DatabaseSource(LiveSource):
    Settings: ClassVar[type[DatabaseSettings]]
    when_empty = "it has no rows. Check its names, `since` and `where`"
    title: str
    """What messages call its table."""

    @abstractmethod
    def rows(self, span: Span | None = None, limit: int | None = None) -> Iterator[pl.DataFrame]:
        """In chunks; and with a span, in order of time."""

    @abstractmethod
    def lasts(self, span: Span, key: list[str]) -> pl.DataFrame:
        """For each device: its key's columns, its last stamp, and as `CONDITION` what picks its rows in a query."""

    def roles(self, sample: pl.DataFrame, live: bool) -> Roles:
        layout = infer_roles(sample, self.settings, self.rows)
        if layout.time not in sample or (dtype := sample[layout.time].dtype) not in (pl.Datetime, pl.Date):
            advice = "A `query` can make one, as with to_timestamp(seconds)"
            raise SettingError("time", f'live, or with `since`, "{layout.time}" must be a column of stamps. {advice}')
        others = sample.drop(layout.roles(self.settings), strict=False).select(
            pl.selectors.string(), pl.selectors.integer()
        )
        if live and others.width and not layout.key and self.settings.key is None and not layout.wide:
            advice = f"If one of {quoted(others.columns)} names the device, give it as `key`; and else `key: []`"
            raise SettingError("key", f"so far {self.title} has only one device. {advice}")
        local = not getattr(dtype, "time_zone", True) and (self.settings.timezone or self.context.timezone) != "UTC"
        return Roles(layout.time, layout.key, MINUTE + HOUR * local)

    @property
    def start(self) -> int | None:
        """The last moment to leave out."""
        return self.settings.since and (self.settings.since - EPOCH.date()).days * DAY - 1

    def sample(self) -> pl.DataFrame:
        return pl.concat(list(self.rows(limit=SAMPLE_ROWS)) or [pl.DataFrame()], how="diagonal_relaxed")

    def pieces(self) -> list[Piece]:
        sample = self.sample()
        if not sample.height:
            return super().pieces()
        span = Span(self.roles(sample, live=False).time, self.start) if self.start else None
        return [*super().pieces(), Piece(self.title, sample.head, lambda: self.rows(span))]

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        return _Follower(self, position, wake)


class _Follower(ThreadedFeed):
    def __init__(self, source: DatabaseSource, position: Any, wake: Callable[[], None]) -> None:
        """Without a position, what the table has now counts as seen: the run is about to read it as history."""
        super().__init__(wake)
        self._source, self._logged = source, Seen()
        self._seen: Seen | None = None
        """It runs ahead of `_logged`."""
        self._found: Roles | None = None
        self._look_back, self._next_deep = length_of(source.settings.look_back), 0.0
        if position is None:
            self._pass_over_the_past()
        else:
            self.note([position[0], b64decode(position[1])])

    def note(self, receipt: Any) -> None:
        if receipt[0]:
            self._found = Roles(*receipt[0])
            self._logged.add(pl.read_ipc(receipt[1]), self._found.overlap)

    def position(self) -> Any:
        return self._found, b64encode(_packed(self._logged.rows)).decode()

    def deliveries(self) -> Iterator[Delivery | None]:
        seen = self._seen = self._seen or copy(self._logged)
        while True:
            began, deep = time.monotonic(), time.monotonic() >= self._next_deep
            for rows, new in self._look(seen, deep):
                yield Delivery(table=as_table(self._source.title, rows), receipt=[self._found, _packed(new)])
            if deep:
                self._next_deep = began + (time.monotonic() - began) / _DEEP_SHARE
            yield from self.idle_for(length_of(self._source.settings.every) / SECOND)

    def _pass_over_the_past(self) -> None:
        if roles := self._roles():
            lasts = self._source.lasts(Span(roles.time, self._source.start, wall_clock()), roles.key)
            floors = Seen.marks(lasts, roles.time, roles.key).with_columns(digest=pl.lit(None, pl.UInt64))
            self._logged.add(floors, roles.overlap)
            deque(self._look(self._logged, deep=False), 0)  # for what lies in the future

    def _look(self, seen: Seen, deep: bool) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """New rows, and their marks. Unless `deep`, only those of devices that have recent ones."""
        if not (roles := self._roles()):
            return
        for span, keys in self._spans(seen, deep, *roles):
            for rows in self._source.rows(span):
                marks = Seen.marks(rows, roles.time, roles.key)
                # The span may leave a gap in the rows of a device that has turned up since it was chosen.
                if (new := seen.are_new(marks) & marks["key"].is_in(keys.implode())).any():
                    seen.add(marks.filter(new), roles.overlap)
                    yield rows.filter(new), marks.filter(new)

    def _spans(
        self, seen: Seen, deep: bool, time: str, key: list[str], overlap: int
    ) -> Iterator[tuple[Span, pl.Series]]:
        """What to fetch, for which devices."""
        newest, start = seen.newest, self._source.start
        earliest = start if newest is None else max(newest - self._look_back, start or ALWAYS)
        recent = earliest if newest is None else max(newest - overlap, earliest or ALWAYS)
        lasts = self._source.lasts(Span(time, earliest if deep else recent), key)
        devices = Seen.marks(lasts, time, key).with_columns(lasts[CONDITION])
        devices = devices.with_columns(front=seen.fronts_of(devices).fill_null(ALWAYS))
        devices = devices.filter((pl.col("time") > pl.col("front")) | (pl.col("time") > (recent or ALWAYS)))
        far = pl.col("front") < (newest or ALWAYS) - _NEAR
        for group, named in ((devices.filter(far), True), (devices.filter(~far), False)):
            if group.height:
                after = max(group["front"].min() - overlap, earliest or ALWAYS)  # type: ignore[operator]
                conditions = (
                    group[CONDITION].unique().to_list() if named and key and group.height <= _MOST_NAMED else ()
                )
                yield Span(time, None if after == ALWAYS else after, None, conditions), group["key"]  # type: ignore[arg-type]

    def _roles(self) -> Roles | None:
        """Once the table has rows."""
        if not self._found and (sample := self._source.sample()).height:
            self._found = self._source.roles(sample, live=True)
        return self._found


def _packed(marks: pl.DataFrame) -> bytes:
    return marks.write_ipc(None, compression="zstd").getvalue()
