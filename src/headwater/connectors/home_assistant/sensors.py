"""Results as the states of Home Assistant's entities."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta
from math import ceil
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from headwater.core.schema import Curves
from headwater.core.times import HOUR, to_moment

_MOST_POINTS = 200  # the recorder keeps no attributes of over 16 kB


class Entity(NamedTuple):
    platform: str
    name: str
    field: str
    """Of the state."""
    has_unit: bool = False
    attributes: str | None = None
    """The state's field that holds them."""


class State(NamedTuple):
    key: str
    part: str
    """Tells a device's states apart."""
    entities: list[Entity]
    fields: dict[str, Any]


def of_curves(rows: pl.DataFrame, curves: Curves, zone: str) -> State:
    """The rows are one device's, of one issue."""
    issued, ends = rows["issued"][0], rows["time"].dt.epoch("us").to_numpy()
    today = issued.astimezone(ZoneInfo(zone)).date()
    midnights = [to_moment(datetime.combine(today + timedelta(days), time(), ZoneInfo(zone))) for days in (1, 2)]
    now, means = to_moment(issued), rows["mean"].to_numpy()
    spans = {"next_hour": (now, now + HOUR), "rest_of_today": (now, midnights[0]), "tomorrow": tuple(midnights)}
    fields: dict[str, Any] = {name: _over(ends, means, now, span, curves.add_up) for name, span in spans.items()}
    shown = rows.gather_every(ceil(rows.height / _MOST_POINTS))
    values = {name: shown[name].round_sig_figs(5).to_list() for name in ("forecast", "lower", "upper")}
    fields["curve"] = {"issued": issued, "time": shown["time"].to_list(), **values}
    entities = [Entity("sensor", name.replace("_", " ").capitalize(), name, True) for name in spans]
    return State(rows["key"][0], "forecast", [entities[0]._replace(attributes="curve"), *entities[1:]], fields)


def _over(ends: Any, means: Any, now: int, span: tuple[int, ...], add_up: bool) -> float | None:
    """A step that lies partly in the span counts in part. None if the curve does not cover it."""
    first = ends[0] - (ends[1] - ends[0]) if len(ends) > 1 else now
    starts = np.concatenate([[first], ends[:-1]])
    inside = np.clip(np.minimum(ends, span[1]) - np.maximum(starts, span[0]), 0, None)
    used = inside > 0
    if ends[-1] < span[1] or not used.any() or np.isnan(means[used]).any():
        return None
    weights = inside / (ends - starts) if add_up else inside / inside.sum()
    return float(f"{(means * weights)[used].sum():.6g}")


def of_period(row: dict[str, Any], period: str) -> State:
    about = {name: row[name] for name in ("lower", "upper", "issued")} | {"until": row["time"]}
    entity = Entity("sensor", f"This {period}", "total", True, "about")
    return State(row["key"], period, [entity], {"total": row["forecast"], "about": about})


def of_event(row: dict[str, Any]) -> State:
    name = " ".join(filter(None, [row["kind"], row["sensor"]]))
    about = {name: row[name] for name in ("key", "kind", "sensor", "detail", "start", "end", "score", "id")}
    entity = Entity("binary_sensor", name.capitalize(), "open", attributes="about")
    return State(row["key"], name, [entity], {"open": row["end"] is None, "about": about})


def of_readings(row: dict[str, Any], types: dict[str, Any]) -> Iterator[State]:
    for name, type_ in types.items():
        if (value := row.get(name)) is not None:
            entity = Entity("binary_sensor" if type_ == "boolean" else "sensor", name, "value", type_ == "number")
            yield State(row["key"], name, [entity], {"value": value[:255] if type_ == "text" else value})
