"""In a sandbox: the commands on files, for one that was uploaded."""

import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from headwater.api.detect import DetectRequest, run_detect
from headwater.api.forecast import ForecastRequest, run_forecast
from headwater.api.inspect import run_inspection
from headwater.api.run import run
from headwater.api.shortcut import Request
from headwater.core.errors import HeadwaterError
from headwater.core.keys import KEYLESS
from headwater.engine.backtest import Options
from headwater.flow.document import read_document
from headwater.formats.writing import write_table
from headwater.report.findings import finding_rows
from headwater.report.summary import rejection_lines
from headwater.server.answers import encoded
from headwater.server.trials import Trial
from headwater.store.table import WHOLE

_SHOWN = 6  # rows; and devices, of each column
_CELLS_AT_ONCE = 100_000
_LIVE_EVERY = {"6h": "1h", "24h": "3h", "48h": "6h", "168h": "24h"}
"""By horizon. Issued only as often as that, a live forecast would mostly reach far less."""
_ONLY_FOR_FILES = ("at_end", "once")


def read_upload(folder: str, options: dict[str, Any]) -> dict[str, Any]:
    trial = Trial(Path(folder))
    found = run_inspection(str(trial.file), Request.of(options), Options())
    results, table = found.results, found.findings
    schema, zone = results.schema("readings"), results.ledger.plan.context.timezone
    trial.rows.mkdir(exist_ok=True)
    write_table(rows := results.scan("readings"), trial.rows / WHOLE, "parquet")
    head = rows.drop([] if schema.keyed else "key").head(_SHOWN).collect()[:, :12]
    (trial.folder / "head.arrow").write_bytes(encoded(head, "arrow"))
    first, last = table.select(pl.min("first"), pl.max("last")).row(0)
    return {
        "format": found.format,
        "settings": found.settings,
        "zone": zone,
        "rows": results.rows_read["readings"],
        "devices": table["key"].n_unique(),
        "keyed": schema.keyed,
        "numbers": schema.measures,
        "span": [stamp and f"{stamp.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}" for stamp in (first, last)],
        "notes": [
            *results.notes,
            *(f"Rejected: {line}" for line in rejection_lines(results)),
        ],
        "findings": list(finding_rows(table, ZoneInfo(zone), _SHOWN)),
    }


def run_upload(folder: str, task: str, options: dict[str, Any]) -> None:
    trial = Trial(Path(folder))
    shutil.rmtree(out := trial.folder / task, ignore_errors=True)
    if task == "forecast":
        run_forecast(str(trial.file), ForecastRequest.of(options | {"format": "csv"}), out, Options())
    else:
        run_detect(str(trial.file), DetectRequest.of(options | {"format": "csv"}), out, Options())


def prepare_live(folder: str, task: str) -> tuple[dict[str, Any], dict[str, Any], int]:
    """The settings of a stream for the rows, the flow without its source, and the number of devices."""
    trial = Trial(Path(folder))
    if not (file := trial.folder / task / "flow.yaml").exists():
        raise HeadwaterError("there is no such result. Run it first")
    flow = read_document(file)[0]
    source = flow.pop("sources")["readings"] | {"path": str(trial.file)}
    steps, written, _ = flow.pop("steps"), flow.pop("sinks"), flow.pop("name")
    sinks = {name: {"type": "store", "input": own["input"]} for name, own in written.items() if name != "rejected"}
    results = run(flow | {"sources": {"readings": source}, "steps": {"rows": {"type": "select", "input": "readings"}}})
    _write_bodies(trial, rows := results["rows"].filter(pl.any_horizontal(pl.exclude("key", "time").is_not_null())))
    settings = {name: source[name] for name in ("columns", "reports", "sentinels") if name in source}
    steps = {name: {own: step[own] for own in step if own not in _ONLY_FOR_FILES} for name, step in steps.items()}
    for step in (step for step in steps.values() if step.get("horizon") in _LIVE_EVERY):
        step["every"] = _LIVE_EVERY[step["horizon"]]
    return (
        settings | ({"key": []} if (rows["key"] == KEYLESS).all() else {}),
        flow | {"steps": steps} | ({"sinks": sinks} if task == "detect" else {}),
        rows["key"].n_unique(),
    )


def prepare_example(folder: str) -> None:
    """Twelve buildings up to now, of which one has a stuck sensor and one a burst of load."""
    now, days = datetime.now(UTC), 56
    source = {"type": "simulate", "devices": 12, "days": days + 1, "start": now.date() - timedelta(days=days)}
    rows = run({"sources": {"all": source}, "steps": {"rows": {"type": "select", "input": "all"}}})["rows"]

    def during(key: str, first: float, last: float) -> pl.Expr:
        return (pl.col("key") == key) & pl.col("time").is_between(now - timedelta(first), now - timedelta(last))

    load = pl.when(during("meter-3", 2.5, 0)).then(4.2).when(during("meter-7", 3, 2.8)).then(3 * pl.col("load"))
    _write_bodies(Trial(Path(folder)), rows.filter(pl.col("time") <= now).with_columns(load=load.otherwise("load")))


def _write_bodies(trial: Trial, rows: pl.DataFrame) -> None:
    """To be pushed in order of their names."""
    shutil.rmtree(folder := trial.folder / "bodies", ignore_errors=True)
    folder.mkdir()
    for number, part in enumerate(rows.sort("time", maintain_order=True).iter_slices(_CELLS_AT_ONCE // rows.width + 1)):
        part.write_json(folder / f"{number:06}.json")


ERRANDS = (read_upload, run_upload, prepare_live, prepare_example)
