"""In a sandbox: what a look at a whole fleet needs from its tables."""

from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from headwater.api.graph import graph_in
from headwater.formats.frames import UTC_TIME
from headwater.graph.facts import EVENT_COLUMNS, Facts
from headwater.report.scores import is_wild
from headwater.server import views
from headwater.server.answers import MOST_ROWS, encoded
from headwater.store.folder import StateFolder
from headwater.store.table import parts_of, read_steadily, scan_parts

_EVENTS_DRAWN, _CLUSTERS_DRAWN = 8, 8


def forecast_errors(forecasts: str, actuals: str, since: datetime) -> bytes:
    """By device, the summed distance between forecast and reading over the summed size of the readings."""

    def read() -> pl.DataFrame:
        if not all(parts := [parts_of(Path(table)) for table in (forecasts, actuals)]):
            return pl.DataFrame(schema={"key": pl.String, "error": pl.Float64})
        said, true = (scan_parts(own).filter(pl.col("time") > since) for own in parts)
        both = said.select("key", "time", "forecast", "lower", "upper").join(true, ["key", "time"])
        size = pl.col("actual").abs().sum()
        error = pl.when(size > 0).then((pl.col("forecast") - pl.col("actual")).abs().sum() / size)
        return both.filter(~is_wild()).group_by("key").agg(error=error).collect()

    return encoded(read_steadily([Path(forecasts), Path(actuals)], read), "arrow")


def all_events(tables: list[tuple[str, str]], asked: str) -> bytes:
    """`tables` are runs and folders. The newest come first."""

    def read() -> pl.DataFrame:
        view, frames = (
            views.Events.model_validate_json(asked),
            [pl.LazyFrame(schema={"run": pl.String} | EVENT_COLUMNS)],
        )
        for run, parts in ((run, parts_of(Path(table))) for run, table in tables):
            if parts:
                rows = view.of(scan_parts(parts), {}).select(pl.lit(run).alias("run"), *EVENT_COLUMNS)
                frames.append(rows.cast({"end": UTC_TIME}))
        events = pl.concat(frames, how="vertical_relaxed").unique(["run", "id"])
        return events.sort("start", "id", descending=True).head(MOST_ROWS).collect()

    return encoded(read_steadily([Path(table) for _, table in tables], read), "arrow")


def device_facts(folder: str, key: str) -> dict[str, Any] | None:
    """Its corner of the knowledge graph, with its last events and its largest clusters."""
    if not StateFolder(Path(folder)).checkpoints.paths():
        return None
    facts = graph_in(Path(folder), fresh=True, key=key)
    assert isinstance(facts, Facts)
    clusters = facts.clusters.sort("size", descending=True) if facts.clusters.height else facts.clusters
    return {
        "sensors": list(dict.fromkeys(facts.sensors.get(key, ()))),
        "attributes": facts.attributes.get(key, {}),
        "events": facts.events.tail(_EVENTS_DRAWN).to_dicts(),
        "event_count": facts.events.height,
        "clusters": clusters.head(_CLUSTERS_DRAWN).to_dicts(),
    }


ERRANDS = (forecast_errors, all_events, device_facts)
