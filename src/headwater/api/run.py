"""Running a flow on files and frames."""

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, cast

from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError, quoted
from headwater.engine.backtest import Options, backtest
from headwater.engine.driver import share_a_clock
from headwater.engine.intake import find_pieces, reading_of, sample_layout
from headwater.engine.results import Results
from headwater.flow.cluster import Cluster
from headwater.flow.flow import Flow, FlowLike
from headwater.flow.plan import Plan
from headwater.formats.layout import declared_layout
from headwater.report.forecasts import write_report
from headwater.report.scores import SCORED, Scores, score
from headwater.store.folder import state_path
from headwater.store.parts import publish
from headwater.store.staging import check_writable, staged


def run(
    flow: FlowLike,
    inputs: Mapping[str, Any] | None = None,
    *,
    state: str | os.PathLike[str] | None = None,
    relearn: bool = False,
    report: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    cluster: str | Cluster | None = None,
    parameters: Mapping[str, Any] = {},
) -> Results:
    """Run a flow, write its sinks, and return a frame for each step and one for "rejected".

    Args:
        flow: A flow file's path, or its content as a dict.
        inputs: For some sources, a frame or paths to read in place of their own.
        state: A folder in which to keep the state, and from which to go on.
        relearn: Start over from the history in that folder.
        report: An HTML file to write, on the flow's last forecasts.
        threads: By default, one for each core.
        cluster: A Ray cluster to run on: its address, "local", or a `Cluster`.
        parameters: Values for the flow's parameters.
    """
    options = run_options(state, cluster, inputs=inputs or {}, relearn=relearn, threads=threads, every_step=True)
    return run_flow(Flow.of(flow, parameters), options, None if report is None else path_of(report))[0]


def run_flow(flow: FlowLike, options: Options, report: Path | None) -> tuple[Results, Scores | None]:
    flow = Flow.of(flow)
    if live := flow.driving_sources.keys() - options.inputs.keys():
        raise HeadwaterError(f"source {quoted(live)} is live. Run the flow with hw.run_live, or give it an input")
    if report:
        check_writable(report)
        if not any(step.type in ("forecast", "period_end") for step in flow.steps.values()):
            raise HeadwaterError("a report is about forecasts, and the flow has no forecast step")
    with backtested(flow, options) as results:
        scores, write_report = forecast_report(results) if report else (None, "")
    write_outputs(results, options, {report: write_report} if report else {})
    return results, scores


def backtested(flow: Flow, options: Options) -> AbstractContextManager[Results]:
    """Forecasts must be scored within the block."""
    if not options.cluster:
        return nullcontext(backtest(flow, options))
    from headwater.cluster.files.run import backtest_on

    return backtest_on(options.cluster, flow, options)


def run_options(state: str | os.PathLike[str] | None, cluster: str | Cluster | None = None, **others: Any) -> Options:
    options = Options(state=None if state is None else state_path(state), cluster=Cluster.of(cluster), **others)
    if options.threads is not None and options.threads < 1:
        raise HeadwaterError(f"there must be at least one thread, not {options.threads}")
    if options.relearn and not options.state:
        raise HeadwaterError("--relearn starts over from the history in a state folder. Name it with --state")
    return options


def write_outputs(results: Results, options: Options, files: Mapping[Path, str | Callable[[Path], None]]) -> None:
    """Write the sinks and some more files, each a text or what writes it: all of them, or none."""
    options.progress("Writing the results", None)
    plan = results.ledger.plan
    with staged() as stage:
        for name, sink in plan.sinks.items():
            if is_rehearsed(plan, name):
                results.notes.append(f'Sink "{name}" got nothing, since this was a live flow\'s trial on files.')
                continue
            if name not in results.parts:
                with plan.flow.blame("sink", name):
                    sink.write(results.scan(plan.flow.sinks[name].settings.input), stage)
        for path, content in files.items():
            content(stage(path)) if callable(content) else stage(path).write_text(content, encoding="utf-8")
        for name, parts in results.parts.items():
            publish(parts, cast(Path, plan.sinks[name].path))


def forecast_report(results: Results, credit: str = "") -> tuple[Scores, Callable[[Path], None]]:
    """The figures of the last forecasts, and what writes their page."""
    scorable = [name for name in results.streams if results.schema(name).columns.keys() >= SCORED]
    if not scorable or not results.count(scorable[-1]):
        raise HeadwaterError("there are no forecasts to report on. A sink must read the forecast step")
    scores = score(results, scorable[-1])
    return scores, lambda path: write_report(path, results, scores, credit)


def is_rehearsed(plan: Plan, sink: str) -> bool:
    """The results of a backtest must not reach those who listen to the live ones."""
    return bool(plan.flow.live_sources) and getattr(plan.sinks[sink], "remote", False)


def check(flow: FlowLike, inputs: Mapping[str, Any] | None = None) -> Plan:
    """Raise `HeadwaterError` for the mistakes in a flow. It reads the start of each source, and runs nothing."""
    flow = Flow.of(flow)
    context, inputs, layouts = flow.context(), inputs or {}, {}
    for name, pieces in find_pieces(flow, inputs, context).items():
        reading, live = flow.sources[name].settings, name in flow.live_sources and name not in inputs
        with flow.blame("source", name):
            if pieces:
                layouts[name] = sample_layout(pieces, reading_of(pieces[0], reading, live), partial=live)
            elif reading.columns:
                layouts[name] = declared_layout(reading, keyed=live)
            if live and name in layouts:
                layouts[name] = flow.sources[name].code(reading, context).informed(layouts[name])
    if flow.live_sources:
        share_a_clock({name: source.settings for name, source in flow.live_sources.items()})
    return Plan(flow, layouts, context)
