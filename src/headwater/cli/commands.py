"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from cyclopts import App, Parameter

from headwater.cli.agent import agent
from headwater.cli.live import graph, query, replay, run_live, status, verify
from headwater.cli.options import OnCluster, pairs, parameters
from headwater.cli.remote import remote
from headwater.cli.server import reset_password, restore, serve
from headwater.cli.shortcuts import clean, demo, detect, evaluate, forecast, inspect, summarize
from headwater.cli.terminal import progress, show, show_table
from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError

app = App(
    name="headwater",
    help="Online machine learning for sensor streams. Try: headwater demo",
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    suppress_keyboard_interrupt=False,
)

_HERE = OnCluster()

for shortcut in (demo, inspect, clean, forecast, evaluate, detect):
    app.command(shortcut)


@app.command
def run(
    flow: Path,
    /,
    *,
    input: tuple[str, ...] = (),
    set: tuple[str, ...] = (),
    state: Path | None = None,
    relearn: bool = False,
    report: Path | None = None,
    threads: int | None = None,
    metrics: str | None = None,
    on: OnCluster = _HERE,
) -> None:
    """Run a flow: on its files, or live until Ctrl-C or SIGTERM.

    Args:
        flow: The flow file.
        input: NAME=FILE feeds a source from a file or pattern. Repeatable.
        set: NAME=VALUE gives one of the flow's parameters. Repeatable.
        state: Keep the state in this folder, and go on from it. Live, by default NAME.state beside the flow file.
        relearn: Start over from the history in that folder.
        report: On files: write a report on the flow's forecasts to this HTML file.
        threads: On files: by default, one for each core.
        metrics: Live: serve /metrics and /health at this port on loopback, or at HOST:PORT.
    """
    from headwater.flow.flow import Flow

    checked, inputs = Flow.of(flow, parameters(set)), _inputs(input)
    report = report and path_of(report)
    live = bool(checked.driving_sources.keys() - inputs.keys())
    for option, value in ({"report": report, "threads": threads} if live else {"metrics": metrics}).items():
        if value is not None:
            raise HeadwaterError(f"--{option} is for {'runs on files' if live else 'live runs'}, and this is none")
    if live:
        run_live(checked, state, inputs, relearn, metrics, on.chosen())
        return

    from headwater.api.run import is_rehearsed, run_flow, run_options
    from headwater.report.summary import counted, forecast_lines

    with progress() as update:
        options = run_options(state, on.chosen(), inputs=inputs, relearn=relearn, threads=threads, progress=update)
        results, scores = run_flow(checked, options, report)
    plan, lines = results.ledger.plan, forecast_lines(results, scores) if scores else []
    for name, sink in plan.sinks.items():
        rows = counted(results.count(plan.flow.sinks[name].settings.input), "row")
        lines += [] if is_rehearsed(plan, name) else [("Wrote", f"{sink.path or name} ({rows})")]
    if not plan.sinks and not report:
        lines.append(("Wrote", "nothing: the flow has no `sinks`"))
    with redirect_stdout(sys.stderr if any(sink.type == "stdout" for sink in checked.sinks.values()) else sys.stdout):
        summarize(results, lines + ([("Report", str(report.resolve()))] if report else []))


@app.command
def check(flow: Path, /, *, input: tuple[str, ...] = (), set: tuple[str, ...] = ()) -> None:
    """Check a flow against the start of its sources, and list each step's columns.

    Args:
        flow: The flow file.
        input: NAME=FILE feeds a source from a file or pattern. Repeatable.
        set: NAME=VALUE gives one of the flow's parameters. Repeatable.
    """
    from headwater.api.run import check
    from headwater.flow.flow import Flow

    plan = check(Flow.of(flow, parameters(set)), _inputs(input))
    for name in (*plan.flow.sources, *plan.flow.steps):
        schema = plan.schemas.get(name)
        columns = ", ".join(schema.blank_row) if schema else "not checked: its input's columns are not known"
        show([(f"{name} ", columns)])
    print(f"{flow} is valid.")


@app.command
def models(folder: Path = Path("models"), /) -> None:
    """List the versions in a model store, with their scores.

    Args:
        folder: The store; by default models.
    """
    import polars as pl

    from headwater.api.models import list_models

    table = list_models(folder).with_columns(pl.col("features").list.len(), pl.col(pl.Float64).round_sig_figs(4))
    table = table.select(column for column in table if column.count() or not table.height)
    show_table(list(table.cast(pl.String).fill_null("").rows()), table.columns)


@app.command
def schema() -> None:
    """Print the JSON Schema of flow files, for an editor."""
    from headwater.flow.json_schema import flow_schema

    print(json.dumps(flow_schema(), indent=1))


for command in (query, graph, replay, status, verify, serve, restore, reset_password, agent):
    app.command(command)
app.command(remote, help_flags=[], version_flags=[])


def _inputs(values: tuple[str, ...]) -> dict[str, list[str]]:
    pairs(values, "--input", "meters=readings.csv")
    inputs: dict[str, list[str]] = {}
    for name, _, path in (value.partition("=") for value in values):
        inputs.setdefault(name, []).append(path)
    return inputs
