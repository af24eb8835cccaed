"""The commands that need only files."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from headwater.cli.options import (
    MODEL,
    PLACE,
    READING,
    RUNNING,
    WHAT,
    Forecasting,
    Output,
    Place,
    Reading,
    Running,
    pairs,
    settings_as_options,
)
from headwater.cli.terminal import progress, show, show_table
from headwater.core.errors import HeadwaterError

if TYPE_CHECKING:
    from headwater.engine.results import Results

_INFERRED, _USUAL, _USUAL_OUTPUT, _TOMORROW, _NOWHERE = Reading(), Running(), Output(), Forecasting(), Place()
_DEVICES_SHOWN, _EXAMPLES = 10, 3


def demo(*, out: Path = Path("headwater-demo")) -> None:
    """Forecast ten real water meters, and write a report.

    Args:
        out: The folder for the data and the results; by default headwater-demo.
    """
    from headwater.api import demo as data

    readings, weather = data.write_demo_data(out)
    place = {"with_": [weather], "timezone": data.TIMEZONE, "holidays": data.HOLIDAYS}
    print(data.CREDIT, end="\n\n")
    _forecast([str(readings)], {"layout": "wide", "target": "flow", **place}, Running(out=out), data.CREDIT)


def forecast(
    files: list[str],
    /,
    *,
    task: Annotated[Forecasting, WHAT] = _TOMORROW,
    until: Annotated[Literal["day", "week", "month", "year"] | None, WHAT] = None,
    total: Annotated[bool, WHAT] = False,
    quantiles: Annotated[str | None, WHAT] = None,
    model: Annotated[str | None, MODEL] = None,
    per: Annotated[Literal["key", "fleet"] | None, MODEL] = None,
    features: Annotated[str | None, MODEL] = None,
    top: Annotated[int | None, MODEL] = None,
    place: Annotated[Place, PLACE] = _NOWHERE,
    reading: Annotated[Reading, READING] = _INFERRED,
    running: Annotated[Running, RUNNING] = _USUAL,
) -> None:
    """Forecast every device in some files, and report how good such forecasts have been.

    Args:
        files: Files of readings, with a key column or a column per device.
        until: Forecast the total of the current period, in place of a horizon.
        total: Add the sum of all devices, under the key "total".
        quantiles: More columns, like 0.1,0.9 for q10 and q90.
        model: In place of the default, like forest, lightgbm, sklearn:Ridge or "{type: forest, trees: 5}".
        per: Whether each device has its own such model, or the fleet shares one.
        features: For it: some of measurements,history,weather,forecasts,calendar; by default all.
        top: Keep only this many of those features.
    """
    options = _options(locals())
    with settings_as_options(options):
        _forecast(files, options, running)


def evaluate(
    files: list[str],
    /,
    *,
    task: Annotated[Forecasting, WHAT] = _TOMORROW,
    model: Annotated[tuple[str, ...], MODEL, Parameter(json_list=False, json_dict=False)] = (),
    per: Annotated[Literal["key", "fleet"] | None, MODEL] = None,
    top: Annotated[int | None, MODEL] = None,
    warm_up: Annotated[float | None, MODEL] = None,
    place: Annotated[Place, PLACE] = _NOWHERE,
    reading: Annotated[Reading, READING] = _INFERRED,
    running: Annotated[Output, RUNNING] = _USUAL_OUTPUT,
) -> None:
    """Compare models, and what each group of features adds to them, on one backtest.

    Args:
        files: Files of readings, with a key column or a column per device.
        model: Like forest, lightgbm or sklearn:Ridge. Repeatable. Else default, last_week, least_squares, forest.
        per: Whether each device has its own model, or the fleet shares one.
        top: The size of the selected group; by default 20. 0 leaves that out.
        warm_up: The share of the time, at the start, that the figures leave out; by default 0.2.
    """
    options = _options(locals())
    from headwater.api.evaluate import EvaluateRequest, run_evaluation
    from headwater.api.run import run_options
    from headwater.report.evaluation import FIGURES
    from headwater.report.summary import percent

    with settings_as_options(options), progress() as update:
        run = run_options(state=None, threads=running.threads, progress=update)
        results, evaluation = run_evaluation(files, EvaluateRequest.of(options), running.out, run)
    rows = [
        [name, features, f"{mae:.4g}", f"{rmse:.4g}", percent(mape), "unknown" if r2 is None else f"{r2:.3f}"]
        for _, name, features, mae, rmse, mape, r2, _ in evaluation.scores.rows()
    ]
    show_table(rows, ["Model", "Features", *FIGURES.values()])
    print()
    summarize(results, [("Report", str((running.out / "report.html").resolve()))])


def detect(
    files: list[str],
    /,
    *,
    column: Annotated[tuple[str, ...], WHAT] = (),
    train: Annotated[int | None, WHAT] = None,
    sensitivity: Annotated[float | None, WHAT] = None,
    every: Annotated[str | None, WHAT] = None,
    holidays: Annotated[str | None, PLACE] = None,
    closed: Annotated[tuple[str, ...], PLACE] = (),
    devices: Annotated[str | None, PLACE] = None,
    reading: Annotated[Reading, READING] = _INFERRED,
    running: Annotated[Running, RUNNING] = _USUAL,
) -> None:
    """List the anomalies and the broken sensors in some files, and say what was seen.

    Args:
        files: Files of readings. A device's columns are watched together.
        column: A column to watch; by default all numbers. Repeatable.
        train: Take each device's first so many rows as normal, and learn no more.
        sensitivity: 2 finds more, and 0.5 less; by default 1.
        every: Look for anomalies in buckets of this length, like 1h.
        holidays: Whose public holidays apply, like SE or GB-ENG.
        closed: A further day off, or a range like 2024-12-24..2025-01-02. Repeatable.
        devices: A table that gives each key its timezone, holidays, or any attributes for the graph.
    """
    options = _options(locals())
    from headwater.api.detect import DetectRequest, run_detect
    from headwater.api.run import run_options
    from headwater.report.events import event_lines

    options["columns"] = options.pop("column")
    with settings_as_options(options), progress() as update:
        results = run_detect(
            files, DetectRequest.of(options), running.out, run_options(**running.options(), progress=update)
        )
    written = ", ".join(str(running.out / f"{name}.{running.format}") for name in ("events", "scores"))
    summarize(
        results, [*event_lines(results), ("Wrote", written), ("Report", str((running.out / "report.html").resolve()))]
    )


def clean(
    files: list[str],
    /,
    *,
    every: Annotated[str | None, WHAT] = None,
    outliers: Annotated[Literal["drop", "clip", "mark", "keep"] | None, WHAT] = None,
    range: Annotated[tuple[str, ...], WHAT] = (),
    fill: Annotated[str | None, WHAT, Parameter(allow_leading_hyphen=True)] = None,
    max_gap: Annotated[str | None, WHAT] = None,
    max_missing: Annotated[float | None, WHAT] = None,
    convert: Annotated[tuple[str, ...], WHAT] = (),
    scale: Annotated[Literal["minmax", "zscore", "integer"] | None, WHAT] = None,
    split: Annotated[str | None, WHAT] = None,
    reading: Annotated[Reading, READING] = _INFERRED,
    running: Annotated[Running, RUNNING] = _USUAL,
) -> None:
    """Repair counters, drop duplicates and spikes, fill short gaps, and report every change.

    Args:
        files: Files of readings.
        every: Resample to this step, like 1h. A counter then gives what was used in each.
        outliers: What to do with spikes; by default drop.
        range: COLUMN=LOW..HIGH, outside which values are outliers. One end may be left out. Repeatable.
        fill: linear, hold, seasonal, kalman, a number, or none. By default linear, and hold for a state.
        max_gap: The longest gap to fill, between two readings; by default 3h, or three steps.
        max_missing: Drop columns in which more than this share is missing, like 0.5.
        convert: Units, like "energy=Wh to kWh". Repeatable.
        scale: Bring the columns to a common scale, by each device's past.
        split: Also write train and test, divided at a moment like 2024-10-01 or at a share like 0.8.
    """
    options = _options(locals())
    from headwater.api.clean import CleanRequest, run_clean
    from headwater.api.run import run_options
    from headwater.report.cleaning import change_counts
    from headwater.report.summary import counted

    options["range"] = {name: _ends(text) for name, text in pairs(range, "--range", "kw=0..50").items()}
    options["convert"] = pairs(convert, "--convert", '"energy=Wh to kWh"')
    with settings_as_options(options), progress() as update:
        results, _ = run_clean(
            files, CleanRequest.of(options), running.out, run_options(**running.options(), progress=update)
        )
    changes = [f"{count:,} {change}" for change, count in change_counts(results)] or ["nothing"]
    lines = [("Read", counted(results.rows_read["readings"], "row")), *(("Note", note) for note in results.notes)]
    lines += [("" if place else "Changed", change) for place, change in enumerate(changes)]
    for name, sink in results.ledger.plan.flow.sinks.items():
        lines += [("Wrote", f"{sink.settings.path} ({counted(results.count(sink.settings.input), 'row')})")] * (
            name != "rejected"
        )
    show([*lines, ("Report", str((running.out / "report.html").resolve()))])


def inspect(
    files: list[str],
    /,
    *,
    format: Literal["text", "csv", "json"] = "text",
    reading: Annotated[Reading, READING] = _INFERRED,
) -> None:
    """Say how files are read and, for each column and device, what is wrong in the data.

    Args:
        files: Files of readings.
        format: text shows each column's ten most troubled devices. csv and json give all, and nothing else.
    """
    from zoneinfo import ZoneInfo

    import polars as pl

    from headwater.api.inspect import run_inspection
    from headwater.api.run import run_options
    from headwater.api.shortcut import Request
    from headwater.formats.writing import csv_text
    from headwater.report.findings import finding_rows
    from headwater.report.summary import counted, reading_lines

    with settings_as_options(options := reading.options()), progress() as update:
        found = run_inspection(files, Request.of(options), run_options(state=None, progress=update))
    table, results = found.findings, found.results
    if format != "text":
        table = table.with_columns(pl.col(pl.Duration).dt.total_seconds(fractional=True))
        print(csv_text(table) if format == "csv" else table.write_ndjson(), end="")
        return
    reader, zone = results.ledger.plan.readers["readings"], ZoneInfo(results.ledger.plan.context.timezone)
    settings = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in found.settings.items()]
    span = " to ".join(
        f"{end.astimezone(zone):%Y-%m-%d %H:%M:%S}"
        for end in table.select(pl.min("first"), pl.max("last")).row(0)
        if end
    )
    local = reader.layout.zone or reader.reading.timezone or zone.key
    lines = [("Format", found.format), *(("" if place else "Read with", line) for place, line in enumerate(settings))]
    lines += [("Time", f"{span} ({zone.key}). Stamps without an offset are taken to be in {local}")]
    show([*lines, ("Devices", f"{table['key'].n_unique():,}"), *reading_lines(results)])
    for row in (
        results.scan("rejected").group_by("reason", maintain_order=True).head(_EXAMPLES).collect().iter_rows(named=True)
    ):
        where = (
            f"line {row['line']}"
            if row["line"]
            else f"{row['key']} at {row['time'].astimezone(zone):%Y-%m-%d %H:%M:%S}"
        )
        show([("", f"  {where}: {row['reason']} ({row['detail'][:100]})")])
    print()
    show_table(
        list(results.scan("readings").head(_EXAMPLES).collect()[:, :8].cast(pl.String).fill_null("").rows()),
        results.scan("readings").collect_schema().names()[:8],
    )
    print()
    header, *rows = finding_rows(table, zone, _DEVICES_SHOWN)
    show_table(rows, header)
    if len(rows) < table.height:
        print(f"and {counted(table.height - len(rows), 'more line')}, which --format csv shows")


def summarize(results: "Results", lines: list[tuple[str, str]]) -> None:
    from headwater.report.summary import reading_lines

    show([*reading_lines(results), *(("Note", note) for note in results.notes), *lines])


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    own = {name: value for name, value in arguments.items() if name not in ("files", "reading", "running")}
    for group in ("task", "place"):
        own |= vars(own.pop(group)) if group in own else {}
    return own | arguments["reading"].options() | {"format": arguments["running"].format}


def _forecast(files: list[str], options: dict[str, Any], running: Running, credit: str = "") -> None:
    from headwater.api.forecast import ForecastRequest, run_forecast
    from headwater.api.run import run_options
    from headwater.report.summary import forecast_lines

    out, request = running.out, ForecastRequest.of(options)
    with progress() as update:
        results, _, scores = run_forecast(
            files, request, out, run_options(**running.options(), progress=update), credit
        )
    written = [("Wrote", str(out / f"forecasts.{request.format}")), ("Report", str((out / "report.html").resolve()))]
    summarize(results, (forecast_lines(results, scores) if scores else []) + written)


def _ends(text: str) -> tuple[float | None, ...]:
    try:
        low, high = (float(end) if end else None for end in text.split(".."))
    except ValueError:
        raise HeadwaterError(f'--range must be written like kw=0..50 or kw=0.., not with "{text}"') from None
    return low, high
