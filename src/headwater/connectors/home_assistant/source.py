import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date
from typing import Any, Literal

import polars as pl
from pydantic import Field

from headwater.connectors.home_assistant.session import Session, logged_in
from headwater.connectors.home_assistant.states import BARE, GONE, Entities, any_is_back, past, readings
from headwater.connectors.live import Delivery, Feed, FollowingSettings, LiveSource
from headwater.connectors.threaded import ThreadedFeed, as_table
from headwater.connectors.web.endpoint import Endpoint, EndpointSettings
from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.schema import Kind
from headwater.core.settings import Length, Secret, Several
from headwater.core.times import ALWAYS, DAY, EPOCH, MINUTE, to_datetime
from headwater.formats.frames import UTC_TIME
from headwater.formats.piece import Piece, piece_of

VALUE, TOTAL = "value", "total"

_SESSION_SECONDS = 900  # then it looks for new entities, and for quiet ones
_ROWS_AT_ONCE = 100_000


class HomeAssistantSource(LiveSource):
    """Reads entities of [Home Assistant](home-assistant.md): first their history, and then each change.

    An entity is a device. Its states are the column `total`, a counter, if its `state_class` says so; and else `value`.

    ```yaml
    home: {type: home_assistant, url: "http://homeassistant.local:8123", token: $HA_TOKEN, entities: sensor.*_energy}
    ```
    """

    class Settings(EndpointSettings, FollowingSettings):
        token: Secret
        """An environment variable with a long-lived access token."""
        entities: Several[str] = Field(min_length=1)
        """Their ids. `*` stands for any text, and takes only entities with numbers, or on and off."""
        since: date = date(2015, 1, 1)
        """The first day of history to read."""
        live: bool = True
        """With `false` it is read once, like a file, unless another source makes the flow live."""
        key: Several[str] | None = None
        """With `[]` each entity is a column, which applies to all devices."""
        reports: Literal["regularly", "on_change"] = "on_change"
        """Home Assistant tells of changes only."""
        lateness: Length | None = "2s"
        sentinels: Literal["reject", "keep"] = "keep"

        def usual_kind(self, column: str) -> Kind | None:
            return "counter" if column.rpartition(".")[2] == TOTAL else None

    past_depends_on = ("entities", "since", "key")

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.names_keys, self.start = settings.key != [], (settings.since - EPOCH.date()).days * DAY
        if settings.key:
            raise SettingError("key", "entities are its devices, so `key` can only be []")

    def pieces(self) -> list[Piece]:
        with logged_in(Endpoint(self.settings, self.context)) as session:
            entities = self.entities(session)
            rows = self.table(pl.concat([self.past(session, entities, self.start), self.present(entities)]), entities)
        return [*super().pieces(), piece_of(rows, session.host, key=["key"] * self.names_keys)]

    def feed(self, identity: str, position: Any, wake: Callable[[], None]) -> Feed:
        return _Stream(self, position, wake)

    def entities(self, session: Session) -> Entities:
        """For the first start. Later an entity may be gone for a while."""
        found = Entities(session, self.settings.entities)
        for name in self.settings.entities:
            if "*" not in name and name not in found.all:
                raise SettingError("entities", f'{session.host} has no entity "{name}". {suggest(name, found.all)}')
            if name in found.all and found.all[name]["state"] not in GONE and not found.measures(name):
                raise SettingError("entities", f'"{name}" is "{found.all[name]["state"]}", not a number, on or off')
        if not found.states:
            raise SettingError("entities", f"none of them matches. {suggest(self.settings.entities[0], found.all)}")
        return found

    def past(self, session: Session, entities: Entities, start: int) -> pl.DataFrame:
        holds = self.names_keys and self.settings.reports == "on_change"
        return past(session, entities, start, entities.moment + MINUTE, holds)

    def present(self, entities: Entities) -> pl.DataFrame:
        return pl.concat([entities.now(), *[entities.unchanged()] * (self.settings.reports == "on_change")])

    def table(self, states: pl.DataFrame, entities: Entities) -> pl.DataFrame:
        states = states.unique(["entity", "time"], keep="last", maintain_order=True).sort("time", maintain_order=True)
        stamps, counters = pl.col("time").cast(UTC_TIME), sorted(entities.counters)
        if not self.names_keys:
            own = {name + f".{TOTAL}" * (name in counters): pl.col("entity") == name for name in entities.states}
            columns = {column: pl.col("number").filter(rows).last() for column, rows in own.items()}
            return states.group_by("time", maintain_order=True).agg(**columns).with_columns(stamps)
        counts = pl.col("entity").is_in(counters)
        kinds = ({VALUE: ~counts} if len(counters) < len(entities.states) else {}) | (
            {TOTAL: counts} if counters else {}
        )
        return states.select(
            stamps, key="entity", **{name: pl.when(rows).then("number") for name, rows in kinds.items()}
        )


class _Stream(ThreadedFeed):
    def __init__(self, source: HomeAssistantSource, position: dict[str, int] | None, wake: Callable[[], None]) -> None:
        """Without a position, the present states count as seen: the run is about to read them as history."""
        super().__init__(wake)
        self._source, self._endpoint = source, Endpoint(source.settings, source.context)
        if position is None:
            with logged_in(self._endpoint) as session:
                position = _newest(source.present(source.entities(session)))
        self._logged, self._fetched = dict(position), dict[str, int]()
        """By entity, the stamp of its newest state."""

    def note(self, receipt: dict[str, int]) -> None:
        self._logged |= {name: max(stamp, self._logged.get(name, stamp)) for name, stamp in receipt.items()}

    def position(self) -> Any:
        return self._logged

    def deliveries(self) -> Iterator[Delivery | None]:
        self._fetched = self._fetched or dict(self._logged)
        with logged_in(self._endpoint) as session:
            entities, began = Entities(session, self._source.settings.entities), time.monotonic()
            # The stream would send a long gap as one message. It has the last minutes, which may not be on disk yet.
            start = max(self._fetched.values(), default=self._source.start) - MINUTE
            if start < (recent := entities.moment - 5 * MINUTE):
                gap = self._source.past(session, entities, start).filter(pl.col("time") <= recent)
                for states in gap.iter_slices(_ROWS_AT_ONCE):
                    yield from self._new(states, entities, self._fetched)
            before, start = dict(self._fetched), max(start, recent)
            present = self._source.present(entities)
            yield from self._new(present.filter(pl.min("time").over("entity") <= start), entities, before)
            if entities.states:
                session.ask("history/stream", entity_ids=list(entities.states), start_time=to_datetime(start), **BARE)
            if awaited := entities.awaited(self._fetched):
                session.order("subscribe_entities", entity_ids=awaited)
            has_history = not entities.states
            while time.monotonic() - began < _SESSION_SECONDS:
                with suppress(TimeoutError):
                    event = session.receive(0.5).get("event", {})
                    if any_is_back(event):
                        return
                    if "states" in event:
                        yield from self._new(readings(event["states"]), entities, before)
                        has_history = True
                if has_history:
                    yield None

    def _new(self, states: pl.DataFrame, entities: Entities, seen: dict[str, int]) -> Iterator[Delivery]:
        states = states.filter(
            states["time"] > states["entity"].replace_strict(seen, default=ALWAYS, return_dtype=pl.Int64)
        )
        if states.height:
            newest = _newest(states)
            self._fetched |= {name: max(stamp, self._fetched.get(name, stamp)) for name, stamp in newest.items()}
            yield Delivery(table=as_table(self._endpoint.host, self._source.table(states, entities)), receipt=newest)


def _newest(states: pl.DataFrame) -> dict[str, int]:
    return dict(states.group_by("entity").agg(pl.max("time")).rows())
