"""Entities' states as readings: frames with the columns entity, time and number."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any

import polars as pl

from headwater.connectors.home_assistant.session import Session
from headwater.core.times import DAY, HOUR, MINUTE, SECOND, to_datetime, to_moment, wall_clock

OURS = "headwater_"
"""What the sink's entities are called, after their domain."""
BARE = {"no_attributes": True, "minimal_response": True, "include_start_time_state": False}

_SCHEMA = pl.Schema({"entity": pl.String, "time": pl.Int64, "number": pl.Float64})
_WORDS = dict.fromkeys(["on", "open", "home"], "1") | dict.fromkeys(["off", "closed", "not_home"], "0")
GONE, _SWITCHES = ("unavailable", "unknown"), ("binary_sensor.", "switch.")
_QUIET = 10 * MINUTE
_STATISTICS_AT_ONCE = 50_000  # rows


class Entities:
    """Those that match, as they are now."""

    def __init__(self, session: Session, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self.all = {state["entity_id"]: state for state in session.ask("get_states")}
        # A wildcard passes over texts, and over our own results, which would go round for ever.
        wild = [name for name in self.all if f".{OURS}" not in name and self._matches(name)]
        self.states = {
            name: self.all[name] for name in sorted({*filter(self.measures, wild), *self.all.keys() & patterns})
        }
        classes = {name: str(state["attributes"].get("state_class")) for name, state in self.states.items()}
        self.counters = {name for name, class_ in classes.items() if class_.startswith("total")}
        self.moment = max((_moment(state["last_updated"]) for state in self.all.values()), default=wall_clock())
        """The present or a little earlier, by Home Assistant's clock."""

    def measures(self, name: str) -> bool:
        state, attributes = self.all[name]["state"], self.all[name]["attributes"]
        if state in GONE:
            return bool({"state_class", "unit_of_measurement"} & attributes.keys()) or name.startswith(_SWITCHES)
        return _frame([(name, 0, state)])["number"].item() is not None

    def awaited(self, seen: Iterable[str]) -> list[str]:
        """Those that are named or have been seen, and are away. A slow integration brings its entities late."""
        wanted = {name for name in (*self._patterns, *seen) if "*" not in name and self._matches(name)}
        return sorted(
            name for name in wanted - self.states.keys() if name not in self.all or self.all[name]["state"] in GONE
        )

    def now(self) -> pl.DataFrame:
        return _frame([(name, _moment(state["last_changed"]), state["state"]) for name, state in self.states.items()])

    def unchanged(self) -> pl.DataFrame:
        """Old states once more, stamped now. Else nothing would tell steps that a quiet device has used nothing."""
        return self.now().filter(pl.col("time") < self.moment - _QUIET).with_columns(time=pl.lit(self.moment, pl.Int64))

    def _matches(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._patterns)


def any_is_back(event: Mapping[str, Any]) -> bool:
    """By an event of `subscribe_entities`, which has added entities under "a" and changed ones under "c"."""
    news = [*event.get("a", {}).values(), *(change.get("+", {}) for change in event.get("c", {}).values())]
    return any("s" in own and own["s"] not in GONE for own in news)


def _moment(stamp: str) -> int:
    return to_moment(datetime.fromisoformat(stamp))


def readings(states: Mapping[str, list[dict[str, Any]]]) -> pl.DataFrame:
    """From the recorder's short form."""
    return _frame(
        [
            (name, int(s["lu"]) * SECOND + round(s["lu"] % 1 * SECOND), s["s"])
            for name, own in states.items()
            for s in own
        ]
    )


def _frame(rows: list[tuple[str, int, Any]]) -> pl.DataFrame:
    texts = pl.DataFrame(rows, _SCHEMA | {"number": pl.String}, orient="row")
    numbers = pl.col("number").replace(_WORDS).cast(pl.Float64, strict=False)
    return texts.with_columns(pl.when(numbers.is_finite()).then(numbers).alias("number"))


def past(session: Session, entities: Entities, start: int, end: int, holds: bool) -> pl.DataFrame:
    """The recorded states in order of time; and before those, the hourly statistics that outlast them.

    An hour's mean is stamped with its end; or, if it `holds` and is to be resampled, with its start.
    """
    states = pl.concat([_frame([]), *_recorded(session, list(entities.states), start, end)])
    if end - start > 2 * DAY:
        firsts = dict(pl.concat([states, entities.now()]).group_by("entity").agg(pl.min("time")).rows())
        for name, first in firsts.items():
            states.vstack(_statistics(session, name, name in entities.counters, start, first, holds), in_place=True)
    return states.sort("time", maintain_order=True)


def _recorded(session: Session, names: list[str], start: int, end: int) -> Iterator[pl.DataFrame]:
    """Backwards, a day at a time while there are any."""
    step = DAY
    while names and end > start:
        begin = max(start, end - step)
        span = {"start_time": to_datetime(begin - 1), "end_time": to_datetime(end)}
        found = readings(session.ask("history/history_during_period", entity_ids=names, **span, **BARE))
        yield found.filter(pl.col("time").is_between(begin, end, "left"))
        step, end = DAY if found.height else 2 * step, begin


def _statistics(session: Session, name: str, counts: bool, start: int, end: int, holds: bool) -> pl.DataFrame:
    field, stamp = ("state", "end") if counts else ("mean", "start" if holds else "end")
    rows = []
    for begin in range(start, end, _STATISTICS_AT_ONCE * HOUR):
        span = {"start_time": to_datetime(begin), "end_time": to_datetime(min(begin + _STATISTICS_AT_ONCE * HOUR, end))}
        found = session.ask(
            "recorder/statistics_during_period", statistic_ids=[name], period="hour", types=[field], **span
        )
        rows += [(name, int(h[stamp]) * 1000, h.get(field)) for h in found.get(name, ()) if h["end"] * 1000 < end]
    return pl.DataFrame(rows, _SCHEMA, orient="row").drop_nulls()
