"""The report of `detect`."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from headwater.engine.results import Results
from headwater.graph.facts import CENTRE, Facts
from headwater.report import summary
from headwater.report.rendering import shortened, write_page

MOST_LISTED = 3000

_DRAWN, _POINTS, _SENSORS = 60, 400, 3  # events; and of each
_GAP = 5  # long steps: a line is broken there
_AROUND = 72  # readings on either side of an event
_CLUSTERED_DEVICES, _WINDOWS, _CLUSTERED_COLUMNS = 30, 100, 10
_PICTURED = 12  # devices
_MONTH = timedelta(days=30.44)


def worst_first(events: pl.DataFrame) -> pl.DataFrame:
    """Scores of different kinds do not compare, so the kinds take turns. Within each, those still open come first."""
    ranked = events.sort(pl.col("end").is_null(), "score", "start", descending=True, nulls_last=True)
    return ranked.sort(pl.int_range(pl.len()).over("kind"), pl.col("end").is_not_null(), "kind", maintain_order=True)


def write_events_report(path: Path, results: Results, facts: Facts, scores: str, clusters: str) -> None:
    events, rows = worst_first(facts.events), results.scan("readings")
    spans = rows.group_by("key").agg(first=pl.min("time"), last=pl.max("time"), count=pl.len()).collect()
    first, last, watched = spans.select(
        pl.min("first"), pl.max("last"), (pl.col("last") - pl.col("first")).sum().alias("sum")
    ).row(0)
    listed = events.head(MOST_LISTED)
    contexts = _contexts(results.scan(scores), listed.head(_DRAWN), spans, facts)
    busiest = events["key"].value_counts().sort("count", "key", descending=[True, False])["key"].to_list()
    devices = list(dict.fromkeys([*busiest, *sorted(facts.sensors)]))
    data = {
        "last": last.timestamp() * 1000,
        "events": [
            [shortened(key), kind, start, end, score, detail, contexts.get(id_)]
            for id_, key, kind, start, end, score, detail in listed.select(
                "id", "key", "kind", pl.col("start", "end").dt.epoch("ms"), pl.col("score").round_sig_figs(3), "detail"
            ).rows()
        ],
        "clusters": _clusters(results.scan(clusters), devices[:_CLUSTERED_DEVICES]),
        "graph": _picture(facts, devices[:_PICTURED]),
    }
    write_page(
        path,
        "events",
        results,
        data,
        count=events.height,
        most_listed=MOST_LISTED,
        still_open=events["end"].null_count(),
        devices=spans.height,
        affected=len(set(busiest) & set(spans["key"])),
        monthly=events.height / (watched / _MONTH) if watched >= _MONTH else None,
        first=first,
        last=last,
        rejected=summary.rejected_counts(results).rows(named=True),
    )


def _contexts(rows: pl.LazyFrame, events: pl.DataFrame, spans: pl.DataFrame, facts: Facts) -> dict[int, dict[str, Any]]:
    """By id, the readings around an event."""
    step = (pl.col("last") - pl.col("first")) / pl.col("count")
    end = pl.col("end").fill_null(pl.col("last"))
    margin = pl.max_horizontal(_AROUND * step, (end - pl.col("start")) / 2)
    windows = events.join(spans, "key").select("id", "key", "sensor", low=pl.col("start") - margin, high=end + margin)
    own = rows.filter(pl.col("key").is_in(windows["key"].implode())).collect().partition_by("key", as_dict=True)
    contexts = {}
    for id_, key, sensor, low, high in windows.rows():
        near = own[key,].filter(pl.col("time").is_between(low, high)) if (key,) in own else pl.DataFrame()
        names = [
            name
            for name in ([sensor] if sensor else facts.sensors[key])
            if near.schema.get(name, pl.String).is_numeric()
        ]
        contexts[id_] = {shortened(name): _thinned(near, name) for name in names[:_SENSORS]}
    return contexts


def _thinned(rows: pl.DataFrame, name: str) -> list[list[Any]]:
    """Times and values. Each stretch keeps its lowest and its highest, so that no spike is lost."""
    rows = rows.select(pl.col("time").dt.epoch("ms"), value=pl.col(name).cast(pl.Float64).round_sig_figs(6))
    if rows.height > _POINTS:
        stretch, place, value = (
            pl.int_range(pl.len()) * _POINTS // 2 // pl.len(),
            pl.int_range(pl.len()),
            pl.col("value"),
        )
        extreme = ((place == value.arg_min()) | (place == value.arg_max())).fill_null(place == 0)
        rows = rows.filter(extreme.over(stretch))
    times = pl.col("time")
    gaps = rows.filter(times.diff() > _GAP * times.diff().quantile(0.9)).select(times - 1, value=None)
    return [column.to_list() for column in pl.concat([rows, gaps], how="vertical_relaxed").sort("time")]


def _clusters(rows: pl.LazyFrame, keys: list[str]) -> list[list[Any]]:
    """For each device its name, and its clusters' centres over time."""
    centres = [name for name in rows.collect_schema() if name.endswith(CENTRE)][:_CLUSTERED_COLUMNS]
    window = pl.col("time").rank("dense").over("key")
    kept = rows.filter(pl.col("key").is_in(keys)).filter(window % (window.max().over("key") // _WINDOWS + 1) == 0)
    share = (pl.col("size") / pl.sum("size").over("key", "time")).round(3)
    frames = kept.sort("time").with_columns(share=share).collect().partition_by("key", as_dict=True)

    def own(frame: pl.DataFrame) -> dict[str, Any]:
        values = {shortened(name.removesuffix(CENTRE)): frame[name].round_sig_figs(4).to_list() for name in centres}
        return frame.select(pl.col("time").dt.epoch("ms"), "cluster", "share").to_dict(as_series=False) | {
            "centres": values
        }

    return [[shortened(key), own(frames[key,])] for key in keys if (key,) in frames]


def _picture(facts: Facts, keys: list[str]) -> list[dict[str, Any]]:
    """Some devices, each with what it is linked to."""

    def linked(key: str) -> dict[str, Any]:
        kinds = facts.events.filter(key=key)["kind"].value_counts().sort("kind").rows()
        return {
            "name": shortened(key),
            "kinds": dict(kinds),
            "attributes": [shortened(f"{name}: {value}") for name, value in facts.attributes.get(key, {}).items()][:3],
            "sensors": [shortened(name) for name in facts.sensors.get(key, ())][:8],
            "clusters": facts.clusters.filter(key=key)["cluster"].to_list()[:8],
        }

    return [linked(key) for key in keys]


def event_lines(results: Results, most: int = 5) -> list[tuple[str, str]]:
    """For the terminal."""
    events, zone = worst_first(results["events"]), results.ledger.plan.context.timezone
    kinds = events["kind"].value_counts().sort("count", "kind", descending=[True, False]).rows()
    lines = [
        (
            "Found",
            summary.counted(events.height, "event")
            + ": " * bool(kinds)
            + ", ".join(f"{count:,} {kind}" for kind, count in kinds),
        )
    ]
    worst = events.head(most).select("key", pl.col("start").dt.convert_time_zone(zone), "kind", "detail").rows()
    return lines + [("" if place else "Worst", _line(*event)) for place, event in enumerate(worst)]


def _line(key: str, start: datetime, kind: str, detail: str) -> str:
    return f"{start:%Y-%m-%d %H:%M} {shortened(key)}, {kind}: {detail}"
