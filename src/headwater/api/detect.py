"""Anomalies and broken sensors in one call."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from headwater.api.graph import GRAPH_FILE
from headwater.api.read import warn_of_results
from headwater.api.run import run_options, write_outputs
from headwater.api.shortcut import Request, Shortcut
from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError, quoted
from headwater.engine.backtest import Options
from headwater.engine.results import Results
from headwater.flow.cluster import Cluster
from headwater.formats.frames import by_key
from headwater.graph.facts import EVENT_COLUMNS, Facts, gathered
from headwater.report.events import write_events_report

_SCORES, _CLUSTERS = "anomalies.scores", "patterns.clusters"


@dataclass
class DetectRequest(Request):
    columns: Sequence[str] | str = ()
    train: int | None = None
    sensitivity: float | None = None
    every: str | None = None


class Detection(NamedTuple):
    scores: pl.DataFrame
    """A row for each reading: key, time, the values, score and alarm."""
    events: pl.DataFrame
    """A row for each event: id, key, kind, start, end, score, detail and sensor."""


def detect(
    readings: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    relearn: bool = False,
    threads: int | None = None,
    cluster: str | Cluster | None = None,
    **options: Any,
) -> Detection:
    """Find anomalies and broken sensors, as `headwater detect` does.

    Args:
        readings: A Polars or pandas frame, a path or pattern, or a list of paths.
        out: A folder for the scores, the events, the clusters, the graph, the flow and the report.
        state: A folder in which to keep what was learned, and from which to go on.
        relearn: Start over from the history in that folder.
        threads: By default, one for each core.
        cluster: A Ray cluster to run on: its address, "local", or a `Cluster`.
        options: The command's other options, such as `train=400` or `timezone="Europe/Oslo"`.
    """
    run = run_options(state, cluster, relearn=relearn, threads=threads)
    results = run_detect(readings, DetectRequest.of(options), None if out is None else path_of(out), run)
    warn_of_results(results, out)
    return Detection(by_key(results[_SCORES])[0], results["events"].select(*EVENT_COLUMNS).sort("start", "key", "id"))


def run_detect(readings: Any, request: DetectRequest, out: Path | None, options: Options) -> Results:
    # Error codes are what a sensor's health is about.
    request = replace(request, reading={"sentinels": "keep", **request.reading})
    shortcut = Shortcut(readings, request, out, options)
    _add_steps(shortcut, request, clusters=bool(out or options.state))
    kept = {"scores": _SCORES, "events": "events"} | ({"clusters": _CLUSTERS} if out or options.state else {})
    shortcut.options = replace(options, also=[*kept.values(), "readings"] if out or options.state else [*kept.values()])
    if options.state:
        shortcut.flow["sinks"] = {
            f"all_{name}": {"type": "store", "input": kept[name]} for name in ("events", "clusters")
        }
    results = shortcut.run(**kept)
    files: dict[Path, Any] = {}
    if out is not None:
        tables = {name: results.scan(kept[name]) for name in ("events", "clusters")}
        facts = gathered([results.scan("readings")], tables, results.ledger.plan.context.devices)
        files[out / "report.html"] = lambda path: write_events_report(path, results, facts, _SCORES, _CLUSTERS)
        files |= {out / GRAPH_FILE: lambda path: _write_graph(path, facts)} if find_spec("pyoxigraph") else {}
        files |= shortcut.flow_file(results)
    write_outputs(results, options, files)
    return results


def _add_steps(shortcut: Shortcut, request: DetectRequest, clusters: bool) -> None:
    found = shortcut.readings
    if found.layout.issued:
        raise HeadwaterError(f'{found.where}: "{found.layout.issued}" makes it a table of forecasts, not of readings')
    if not (numbers := found.layout.schema(found.reading).measures):
        raise HeadwaterError(
            f"{found.where}: {quoted(found.layout.types)} holds text, so there are no numbers to watch"
        )
    own = dict.fromkeys(numbers, found.layout.numbers) if found.layout.wide else {name: [name] for name in numbers}
    kinds = shortcut.declare_kinds(own, ", and its rise is watched")
    shortcut.add_step("faults", "health", columns=request.columns, at_end=True)
    judged = "readings"
    if request.every:
        shortcut.add_step(judged := "resampled", "resample", input="readings", every=request.every)
    elif "counter" in kinds.values():
        shortcut.add_step(judged := "rates", "counter", input="readings", gives="rate")
    columns = {"input": judged, "columns": request.columns}
    shortcut.add_step(
        "anomalies", "detect", **columns, train=request.train, sensitivity=request.sensitivity, at_end=True
    )
    if clusters:
        shortcut.add_step("patterns", "cluster", **columns)
    shortcut.add_step("events", "shortlist", input="faults", others=["anomalies"], once=True)


def _write_graph(path: Path, facts: Facts) -> None:
    from headwater.graph import rdf

    path.write_bytes(rdf.turtle(facts))
