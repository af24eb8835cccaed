"""In a sandbox: checks a flow that is being drawn, and tries it on a few devices' rows."""

from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from headwater.api import run as backtests
from headwater.connectors.imports.base import Import
from headwater.core.errors import HeadwaterError, suggest
from headwater.core.keys import KEYLESS
from headwater.engine.backtest import Options, backtest
from headwater.engine.results import Results
from headwater.flow.flow import Flow
from headwater.live.targets import check_sinks
from headwater.report.summary import forecast_lines, reading_lines, rejection_lines
from headwater.server.answers import encoded
from headwater.server.jobs import FORECASTING
from headwater.server.views import View
from headwater.store.table import parts_of, read_steadily, scan_parts
from headwater.supervisor.job import Job

PREVIEW, BACKTEST = (3, 2000), (20, 20_000)
"""How many devices they take, and of each at most how many of its last rows."""

_ABOUT_ROWS = {"delay", "known_ahead", "reports", "ignore"}


class Sample(msgspec.Struct):
    """Rows that stand in for a source's."""

    table: str | None
    """Without one, they are simulated."""
    kinds: dict[str, str] = {}


def check_sources(flow: Flow, kind: str) -> None:
    for name, source in flow.sources.items():
        own = "import" if issubclass(source.code, Import) else "stream" if source.type == "pushed" else "pipeline"
        with flow.blame("source", name):
            if own != kind:
                advice = f"Register it as {'an' if own == 'import' else 'a'} {own}, which `type: stream` reads"
                raise HeadwaterError(advice if kind == "pipeline" else f'"{source.type}" is no {kind}')
            source.code.check_live(source.settings, flow.context())


def check_draft(given: Any, samples: Any) -> dict[str, list[str]]:
    """By stream, its columns, as far as those are known."""
    check_sources(flow := _flow_of(given), "pipeline")
    check_sinks(flow)
    plan = backtests.check(*_on_samples(flow, samples, None))
    return {stream: schema.visible for stream, schema in plan.schemas.items()}


def preview_draft(given: Any, samples: Any, stream: str) -> tuple[bytes, list[str]]:
    """Its rows, and what should be said of them."""
    results = _tried(given, samples, PREVIEW, stream)
    rejected = [f"Rejected: {line}" for line in rejection_lines(results)]
    return encoded(results.scan(stream).tail(100_000).collect(), "arrow"), [*rejected, *results.notes]


def backtest_draft(given: Any, samples: Any, report: str) -> list[tuple[str, str]]:
    """Lines of figures. If it has forecasts, it writes their report."""
    results = _tried(given, samples, BACKTEST)
    steps, lines = results.ledger.plan.flow.steps, reading_lines(results)
    lines += [(f"Rows of {name}", f"{results.count(name):,}") for name in steps]
    if any(step.type in FORECASTING and results.count(name) for name, step in steps.items()):
        scores, write_report = backtests.forecast_report(results)
        write_report(Path(report))
        lines += forecast_lines(results, scores)
    return lines + [("Note", note) for note in results.notes]


def _flow_of(given: Any) -> Flow:
    job = msgspec.convert(given, Job)
    return Flow(job.flow, job.path, fence=job.fence)


def _tried(given: Any, samples: Any, size: tuple[int, int], *streams: str) -> Results:
    flow, inputs = _on_samples(_flow_of(given), samples, size)
    for name in (name for name, source in flow.sources.items() if name not in inputs and source.type != "simulate"):
        advice = "Choose a file or simulated meters as the sample, or deploy the flow and let some readings come"
        raise HeadwaterError(f'"{name}" has no rows yet. {advice}')
    for stream in streams:
        if stream not in (known := backtests.check(flow, inputs).schemas):
            raise HeadwaterError(f'there is no "{stream}". {suggest(stream, known)}')
    return backtest(flow, Options(inputs, also=streams, every_step=not streams))


def _on_samples(flow: Flow, samples: Any, size: tuple[int, int] | None) -> tuple[Flow, dict[str, pl.DataFrame]]:
    """With a `size` it is to be run, so it sends nothing and saves no model.

    Every source with a sample becomes a `simulate`, which reaches nothing, and gets its rows as an input.
    """
    document, inputs = dict(flow.document), {}
    document["sources"] = dict(document["sources"])
    for name, sample in msgspec.convert(samples, dict[str, Sample]).items():
        own = flow.sources[name].settings
        if not sample.table:
            document["sources"][name] = {"type": "simulate", "devices": (size or PREVIEW)[0]}
        elif (rows := _rows(Path(sample.table), getattr(own, "devices", None) or [], size)).height:
            keyless = (rows["key"] == KEYLESS).all()
            rows = inputs[name] = rows.drop("arrived", *["key"] * keyless, strict=False)
            columns = {column: {"kind": kind} for column, kind in sample.kinds.items() if column in rows}
            for column, settings in own.columns.items():
                if column in rows:
                    columns[column] = columns.get(column, {}) | settings.model_dump(exclude_none=True)
            reading = {"key": [] if keyless else ["key"], "columns": columns, "sentinels": "keep", "ties": "last"}
            document["sources"][name] = {"type": "simulate", **own.model_dump(include=_ABOUT_ROWS), **reading}
    if size:
        steps = (document.get("steps") or {}).items()
        document |= {"sinks": {}, "steps": {name: {k: v for k, v in own.items() if k != "save"} for name, own in steps}}
    return Flow(document, flow.folder, fence=flow.fence), inputs


def _rows(table: Path, devices: list[str], size: tuple[int, int] | None) -> pl.DataFrame:
    def read() -> pl.DataFrame:
        if not (parts := parts_of(table)):
            return pl.DataFrame()
        if not size:
            return pl.concat(
                [scan_parts([own]).head(100) for own in {parts[0], parts[-1]}], how="diagonal_relaxed"
            ).collect()
        keys = (
            devices or scan_parts([parts[0], *parts[1:][-8:]]).select("key").unique().collect()["key"].sort().to_list()
        )
        rows = View(key=keys[: size[0]]).of(scan_parts(parts), {}).group_by("key").tail(size[1])
        return rows.collect().sort("time", "key")

    return read_steadily([table], read)


ERRANDS = (check_draft, preview_draft, backtest_draft)
