"""The commands. Each imports what it needs when it runs, so that `--help` stays quick."""

import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Group, Parameter

from headwater.cli.live import query, replay, run_live, status, verify
from headwater.cli.terminal import progress, show
from headwater.core.errors import HeadwaterError

if TYPE_CHECKING:
    from headwater.api.shortcut import ForecastRequest
    from headwater.engine.results import Results

app = App(
    name="headwater",
    help="Online machine learning for sensor streams. Try: headwater demo",
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    suppress_keyboard_interrupt=False,
)

_WHAT, _PLACE, _READING, _RUNNING = (
    Parameter(group=Group.create_ordered(title))
    for title in ("What to forecast", "Weather and calendar", "How to read the readings", "Output and state")
)


@app.command
def demo(*, out: Path = Path("headwater-demo")) -> None:
    """Forecast ten real water meters, and write a report.

    Args:
        out: The folder for the data and the results; by default headwater-demo.
    """
    from headwater.api import demo as data
    from headwater.api.shortcut import ForecastRequest

    readings, weather = data.write_demo_data(out)
    request = ForecastRequest(
        layout="wide", target="flow", with_=[weather], timezone=data.TIMEZONE, holidays=data.HOLIDAYS
    )
    print(data.CREDIT, end="\n\n")
    _forecast([str(readings)], request, out, {"state": None}, data.CREDIT)


@app.command
def forecast(
    files: list[str],
    /,
    *,
    target: Annotated[str | None, _WHAT] = None,
    horizon: Annotated[str | None, _WHAT] = None,
    every: Annotated[str | None, _WHAT] = None,
    at: Annotated[str | None, _WHAT] = None,
    for_: Annotated[Literal["today", "tomorrow"] | None, _WHAT] = None,
    total: Annotated[bool, _WHAT] = False,
    step: Annotated[str | None, _WHAT] = None,
    with_: Annotated[tuple[str, ...], _PLACE] = (),
    with_delay: Annotated[str | None, _PLACE] = None,
    ahead: Annotated[tuple[str, ...], _PLACE] = (),
    timezone: Annotated[str | None, _PLACE] = None,
    holidays: Annotated[str | None, _PLACE] = None,
    closed: Annotated[tuple[str, ...], _PLACE] = (),
    devices: Annotated[str | None, _PLACE] = None,
    kind: Annotated[tuple[str, ...], _READING] = (),
    delay: Annotated[str | None, _READING] = None,
    stamp: Annotated[Literal["end", "start"] | None, _READING] = None,
    interval: Annotated[str | None, _READING] = None,
    time: Annotated[str | None, _READING] = None,
    key: Annotated[list[str] | None, _READING] = None,
    time_format: Annotated[str | None, _READING] = None,
    layout: Annotated[Literal["long", "wide"] | None, _READING] = None,
    missing: Annotated[tuple[str, ...], _READING, Parameter(allow_leading_hyphen=True)] = (),
    ignore: Annotated[tuple[str, ...], _READING] = (),
    out: Annotated[Path, _RUNNING] = Path("out"),
    format: Annotated[Literal["parquet", "csv"], _RUNNING] = "parquet",
    state: Annotated[Path | None, _RUNNING] = None,
    relearn: Annotated[bool, _RUNNING] = False,
    threads: Annotated[int | None, _RUNNING] = None,
) -> None:
    """Forecast every device in some files, and report how good such forecasts have been.

    Args:
        files: CSV or Parquet files of readings, with a key column or a column per device.
        target: The column to forecast, if there are several.
        horizon: How far ahead, from 1s to 2w; by default 24h.
        every: How often to issue; by default the horizon. 24h is at midnight UTC, 1d at local midnight.
        at: Issue daily at this local time, like 09:00.
        for_: Forecast that local day, in place of a horizon.
        total: Add the sum of all devices, under the key "total".
        step: Resample to this step first, like 1h.
        with_: A file of weather, measured or forecast, or of other covariates. Repeatable.
        with_delay: How long after their time, or their issue, those rows become known.
        ahead: A file that is known in advance, such as a tariff or a shift plan. Repeatable.
        timezone: The zone of local days and of stamps without an offset, like Europe/London; by default UTC.
        holidays: Whose public holidays apply, like SE or GB-ENG.
        closed: A further day off, or a range like 2024-12-24..2025-01-02. Repeatable.
        devices: A table that gives each key its timezone, holidays or weather station.
        kind: COLUMN=gauge, state, amount or counter. Repeatable.
        delay: How long after its time a reading becomes known, like 24h.
        stamp: Whether a stamp is the end (the default) or the start of its interval.
        interval: With --stamp start, the length of that interval, if it cannot be inferred.
        time: The column of stamps, if it cannot be inferred.
        key: The column that names the device, or "none". Repeatable.
        time_format: For stamps that are not ISO 8601: a pattern like "%d/%m/%Y %H:%M", epoch-s or epoch-ms.
        layout: wide means a column per device.
        missing: A value that means "no reading", like -999. Repeatable.
        ignore: A column not to read. Repeatable.
        out: The folder for the results; by default out.
        format: Of the forecasts and the rejected rows; by default parquet.
        state: Keep what was learned in this folder, and go on from it.
        relearn: Start over from the history in that folder.
        threads: By default, one for each core.
    """
    options = dict(locals())
    from headwater.api.shortcut import ForecastRequest

    running = {name: options.pop(name) for name in ("state", "relearn", "threads")}
    del options["files"], options["out"]
    options["kind"] = _pairs(kind, "--kind", "kwh=counter")
    try:
        _forecast(files, ForecastRequest(**options), out, running)
    except HeadwaterError as error:
        raise HeadwaterError(_with_option_names(str(error), options)) from None


@app.command
def run(
    flow: Path,
    /,
    *,
    input: tuple[str, ...] = (),
    state: Path | None = None,
    relearn: bool = False,
    report: Path | None = None,
    threads: int | None = None,
    metrics: str | None = None,
) -> None:
    """Run a flow: on its files, or live until Ctrl-C or SIGTERM.

    Args:
        flow: The flow file.
        input: NAME=FILE feeds a source from a file or pattern. Repeatable.
        state: Keep the state in this folder, and go on from it. Live, by default NAME.state beside the flow file.
        relearn: Start over from the history in that folder.
        report: On files: write a report on the flow's forecasts to this HTML file.
        threads: On files: by default, one for each core.
        metrics: Live: serve /metrics and /health at this port on loopback, or at HOST:PORT.
    """
    from headwater.flow.flow import Flow

    checked, inputs = Flow.of(flow), _inputs(input)
    live = bool(checked.live_sources.keys() - inputs.keys())
    for option, value in ({"report": report, "threads": threads} if live else {"metrics": metrics}).items():
        if value is not None:
            raise HeadwaterError(f"--{option} is for {'runs on files' if live else 'live runs'}, and this is none")
    if live:
        run_live(checked, state, inputs, relearn, metrics)
        return

    from headwater.api.run import is_rehearsed, run_flow, run_options
    from headwater.report.summary import counted, forecast_lines

    with progress() as update:
        options = run_options(inputs=inputs, state=state, relearn=relearn, threads=threads, progress=update)
        results, scores = run_flow(checked, options, report)
    plan, lines = results.ledger.plan, forecast_lines(results, scores) if scores else []
    for name, sink in plan.sinks.items():
        rows = counted(results.count(plan.flow.sinks[name].settings.input), "row")
        lines += [] if is_rehearsed(plan, name) else [("Wrote", f"{sink.path or name} ({rows})")]
    if not plan.sinks and not report:
        lines.append(("Wrote", "nothing: the flow has no `sinks`"))
    with redirect_stdout(sys.stderr if any(sink.type == "stdout" for sink in checked.sinks.values()) else sys.stdout):
        _summarize(results, lines + ([("Report", str(report.resolve()))] if report else []))


@app.command
def check(flow: Path, /, *, input: tuple[str, ...] = ()) -> None:
    """Check a flow against the start of its sources, and list each step's columns.

    Args:
        flow: The flow file.
        input: NAME=FILE feeds a source from a file or pattern. Repeatable.
    """
    from headwater.api.run import check

    plan = check(flow, _inputs(input))
    for name in (*plan.flow.sources, *plan.flow.steps):
        schema = plan.schemas.get(name)
        columns = ", ".join(schema.blank_row) if schema else "not checked: its input's columns are not known"
        show([(f"{name} ", columns)])
    print(f"{flow} is valid.")


@app.command
def schema() -> None:
    """Print the JSON Schema of flow files, for an editor."""
    from headwater.flow.json_schema import flow_schema

    print(json.dumps(flow_schema(), indent=1))


for command in (query, replay, status, verify):
    app.command(command)


def _forecast(
    files: list[str], request: "ForecastRequest", out: Path, running: dict[str, Any], credit: str = ""
) -> None:
    from headwater.api.forecast import run_forecast
    from headwater.api.run import run_options
    from headwater.report.summary import forecast_lines

    with progress() as update:
        results, _, scores = run_forecast(files, request, out, run_options(**running, progress=update), credit)
    written = [("Wrote", str(out / f"forecasts.{request.format}")), ("Report", str((out / "report.html").resolve()))]
    _summarize(results, (forecast_lines(results, scores) if scores else []) + written)


def _summarize(results: "Results", lines: list[tuple[str, str]]) -> None:
    from headwater.report.summary import reading_lines

    show([*reading_lines(results), *(("Note", note) for note in results.notes), *lines])


def _pairs(values: tuple[str, ...], option: str, example: str) -> dict[str, str]:
    for value in values:
        if "=" not in value.strip("="):
            raise HeadwaterError(f'{option} "{value}" must be written like {example}')
    return dict(value.rsplit("=", 1) for value in values)


def _inputs(values: tuple[str, ...]) -> dict[str, list[str]]:
    _pairs(values, "--input", "meters=readings.csv")
    inputs: dict[str, list[str]] = {}
    for name, _, path in (value.partition("=") for value in values):
        inputs.setdefault(name, []).append(path)
    return inputs


def _with_option_names(message: str, options: dict[str, Any]) -> str:
    """Messages name a flow's settings. Somebody who wrote no flow knows them as options."""

    def option(found: re.Match[str]) -> str:
        name, value = found[1], (found[2] or "").replace("[]", "none")
        known = name in options or f"{name}_" in options
        return f"--{name.replace('_', '-')} {value}".strip() if known else found[0]

    message = re.sub(r'^(source|step|sink) "[\w-]+": ', "", message, flags=re.MULTILINE)
    return re.sub(r"`(\w+)(?:: (\S+))?`", option, message).replace("Resample first", "Use a longer --step")
