"""Forecasts for a fleet in one call."""

import os
from dataclasses import fields, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import polars as pl

from headwater.api.read import warn_of_rejected
from headwater.api.run import run_options, write_outputs
from headwater.api.shortcut import ForecastRequest, Shortcut
from headwater.core.errors import HeadwaterError, quoted, suggest
from headwater.engine.backtest import Options, backtest
from headwater.engine.ledger import stored_layouts
from headwater.engine.results import Results
from headwater.flow.document import dump_document
from headwater.flow.flow import Flow
from headwater.operators.learn.schedule import MOST_STEPS
from headwater.report.scores import Scores
from headwater.report.summary import counted
from headwater.store.folder import StateFolder
from headwater.store.staging import check_writable


def forecast(
    readings: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    relearn: bool = False,
    threads: int | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Backtest and forecast every device, as `headwater forecast` does.

    Args:
        readings: A Polars or pandas frame, a path or pattern, or a list of paths.
        out: A folder for the forecasts, the rejected rows, the flow and the report.
        state: A folder in which to keep what was learned, and from which to go on.
        relearn: Start over from the history in that folder.
        threads: By default, one for each core.
        options: The command's other options, such as `horizon="24h"`, `with_=[weather]`, `for_="tomorrow"` or
            `kind={"kwh": "counter"}`.

    Returns:
        The columns key, issued, time, forecast, mean, lower, upper and actual, sorted by the first three.
    """
    known = [field.name for field in fields(ForecastRequest)]
    options = {f"{name}_" if name in ("with", "for") else name: value for name, value in options.items()}
    for name in options.keys() - known:
        raise HeadwaterError(f'there is no option "{name}". {suggest(name, known)}')
    run = run_options(state=state, relearn=relearn, threads=threads)
    results, name, _ = run_forecast(readings, ForecastRequest(**options), None if out is None else Path(out), run)
    warn_of_rejected(results, "With `out`, they are written there" if out is None else f"They are listed in {out}")
    return results[name].sort("key", maintain_order=True)


def run_forecast(
    readings: Any, request: ForecastRequest, out: Path | None, options: Options, credit: str = ""
) -> tuple[Results, str, Scores | None]:
    """The results, the name of the forecasts among them and, if a report was written, its figures."""
    for name in ("flow.yaml", "report.html") if out else ():
        check_writable(Path(out or "", name))
    stored = stored_layouts(StateFolder(options.state).about()) if options.state else {}
    shortcut = Shortcut(readings, request, out, stored)
    results = backtest(Flow.of(shortcut.flow), replace(options, inputs=shortcut.inputs))
    results.notes[:0] = shortcut.notes
    _check_every_device(results, shortcut.result)
    if out is None:
        return results, shortcut.result, None
    flow = dump_document(shortcut.written(results.ledger.plan, out))
    scores = write_outputs(results, options, out / "report.html", {out / "flow.yaml": flow}, credit)
    return results, shortcut.result, scores


def _check_every_device(results: Results, step: str) -> None:
    schema, latest = results.schema(step), results.scan(step).group_by("key").agg(pl.max("issued")).collect()
    if not latest.height:
        raise HeadwaterError(
            "no device could be forecast. Each needs two or more readings, and a horizon of between one and "
            f"{MOST_STEPS:,} of its steps"
        )
    if schema.total and schema.total not in latest["key"]:
        raise HeadwaterError(
            "there is no total, because the devices' steps or stamps differ. Give them one with `step`"
        )
    slack = timedelta(days=0 if schema.in_step else 1)
    current = latest.filter(pl.col("issued") >= pl.max("issued") - slack)["key"]
    if left_out := sorted({*latest["key"], *results.devices["readings"]} - {*current, schema.total}):
        results.notes.append(
            f"The latest issue lacks {counted(len(left_out), 'device')}, silent for over 14 days by then or with too "
            f"few readings: {quoted(left_out, 5)}."
        )
