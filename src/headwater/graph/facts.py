"""What the graph is made of, gathered from any tables of results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from headwater.formats.frames import UTC_TIME

EVENT_COLUMNS = {
    "id": pl.Int64(),
    "key": pl.String(),
    "kind": pl.String(),
    "start": UTC_TIME,
    "end": UTC_TIME,
    "score": pl.Float64(),
    "detail": pl.String(),
    "sensor": pl.String(),
}
CLUSTER_COLUMNS = {"key", "time", "cluster", "size", "rows", "sse"}
CENTRE = "_centre"


@dataclass
class Facts:
    sensors: Mapping[str, Sequence[str]]
    """By device, the columns in which it has values."""
    attributes: Mapping[str, Mapping[str, str]]
    events: pl.DataFrame
    """One row for each, with the `step` or table that it is from, and perhaps a `cluster`."""
    clusters: pl.DataFrame
    """Each as it last was."""


def gathered(
    readings: Iterable[pl.LazyFrame], results: Mapping[str, pl.LazyFrame], attributes: Mapping[str, Mapping[str, str]]
) -> Facts:
    """Tables of events and of clusters are known by their columns."""
    sensors: dict[str, list[str]] = {}
    for table in readings:
        counts = table.group_by("key").agg(pl.exclude("time", "issued", "arrived").count()).sort("key").collect()
        for key, *own in counts.rows():
            sensors.setdefault(key, []).extend(
                name for name, count in zip(counts.columns[1:], own, strict=True) if count
            )
    events = [pl.LazyFrame(schema=EVENT_COLUMNS | {"step": pl.String(), "cluster": pl.Int64()})]
    clusters = [pl.LazyFrame(schema={"key": pl.String, "cluster": pl.Int64})]
    for name, table in results.items():
        columns = set(table.collect_schema())
        if columns >= EVENT_COLUMNS.keys():
            events.append(table.select(*EVENT_COLUMNS, *columns & {"cluster"}, step=pl.lit(name)))
        elif columns >= CLUSTER_COLUMNS:
            clusters.append(table.sort("time"))
    by_end = pl.concat(events, how="diagonal_relaxed").sort("end", maintain_order=True)
    return Facts(
        sensors,
        attributes,
        by_end.unique("id", keep="last").sort("start", "key", "id").collect(),
        pl.concat(clusters, how="diagonal_relaxed")
        .unique(["key", "cluster"], keep="last")
        .sort("key", "cluster")
        .collect(),
    )
