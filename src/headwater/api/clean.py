"""Clean readings in one call."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from headwater.api.read import warn_of_results
from headwater.api.run import run_options, write_outputs
from headwater.api.shortcut import Request, Shortcut
from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError
from headwater.core.times import describe_length, length_of, to_datetime
from headwater.engine.backtest import Options
from headwater.engine.results import Results
from headwater.flow.cluster import Cluster
from headwater.formats import names
from headwater.formats.frames import by_key
from headwater.formats.writing import write_table
from headwater.report.cleaning import all_changes, write_cleaning_report

_USUAL_GAP = "3h"


@dataclass
class CleanRequest(Request):
    every: str | None = None
    outliers: Literal["drop", "clip", "mark", "keep"] = "drop"
    range: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    fill: str | float | None = None
    max_gap: str | None = None
    max_missing: float | None = None
    convert: Mapping[str, str] = field(default_factory=dict)
    scale: str | None = None
    split: str | float | None = None


def clean(
    readings: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    relearn: bool = False,
    threads: int | None = None,
    cluster: str | Cluster | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Repair counters, drop spikes and fill short gaps, as `headwater clean` does.

    Args:
        readings: A Polars or pandas frame, a path or pattern, or a list of paths.
        out: A folder for the clean rows, the changes, the rejected rows, the flow and the report.
        state: A folder in which to keep the state, and from which to go on.
        relearn: Start over from the history in that folder.
        threads: By default, one for each core.
        cluster: A Ray cluster to run on: its address, "local", or a `Cluster`.
        options: The command's other options, such as `every="1h"`, `range={"kw": (0, 50)}` or `fill="hold"`.

    Returns:
        The columns key and time, the values, and `{column}_filled`, sorted by key and time.
    """
    run = run_options(state, cluster, relearn=relearn, threads=threads)
    results, name = run_clean(readings, CleanRequest.of(options), None if out is None else path_of(out), run)
    warn_of_results(results, out)
    return by_key(results[name])[0]


def run_clean(readings: Any, request: CleanRequest, out: Path | None, options: Options) -> tuple[Results, str]:
    """The results, and the name of the clean rows among them."""
    shortcut = Shortcut(readings, request, out, options)
    layout = shortcut.readings.layout
    if layout.issued:
        raise HeadwaterError(
            f'{shortcut.readings.where}: "{layout.issued}" makes it a table of forecasts, which are not cleaned'
        )
    if request.split is not None and out is None:
        raise HeadwaterError("`split` writes two files, so it needs `out`")
    _add_steps(shortcut, request, layout.numbers)
    last, parts = shortcut.last, {}
    if request.split is not None:
        cut = _moment_of_split(shortcut, request.split)
        for name, sign in (("train", "<="), ("test", ">")):
            shortcut.add_step(name, "filter", input=last, where=f'time {sign} "{cut}"')
            parts[name] = name
    steps = [name for name, step in shortcut.flow["steps"].items() if step["type"] in ("counter", "outliers", "fill")]
    shown = ["readings", *(f"{name}.changes" for name in steps)]
    shortcut.options = replace(options, also=[last, *shown] if out else [last])
    results = shortcut.run(clean=last, **parts)
    if out is not None:
        changes = all_changes(results)
        files = {
            out / f"changes.{request.format}": lambda path: write_table(changes, path, request.format),  # type: ignore[arg-type]
            out / "report.html": lambda path: write_cleaning_report(path, results, last),
        }
        write_outputs(results, options, {**files, **shortcut.flow_file(results)})
    return results, last


def _add_steps(shortcut: Shortcut, request: CleanRequest, numbers: list[str]) -> None:
    """Counters come before any gap is filled, and filling before anything changes the scale."""
    kinds = shortcut.declare_kinds({name: [name] for name in numbers}, "")
    for number, (name, (low, high)) in enumerate(request.range.items(), 1):
        action = "drop" if request.outliers == "keep" else request.outliers
        shortcut.add_step(f"in-range-{number}", "outliers", columns=[name], min=low, max=high, action=action)
    if request.max_missing is not None:
        shortcut.add_step("dense", "drop_sparse", max_missing=request.max_missing)
    if "counter" in kinds.values():
        shortcut.add_step("counters", "counter")
    marked = request.range if request.outliers == "mark" else ()
    spiky = [name for name in numbers if kinds.get(name, "gauge") in ("gauge", "amount") and name not in marked]
    if spiky and request.outliers != "keep":
        shortcut.add_step("spikes", "outliers", columns=spiky, action=request.outliers)
    if request.every:
        shortcut.add_step("resampled", "resample", every=request.every)
        for name in (name for name in numbers if name not in kinds and names.AMOUNT.search(name)):
            shortcut.notes.append(
                f'"{name}" was averaged. If it is used up in each interval, sum it with --kind {name}=amount.'
            )
    if numbers and request.fill != "none":
        gap = request.max_gap or describe_length(max(length_of(_USUAL_GAP), 3 * length_of(request.every or "0s")))
        method = isinstance(request.fill, str | None) and (request.fill or "a").isalpha()
        shortcut.add_step(
            "filled", "fill", columns=numbers, max_gap=gap, **{"how" if method else "value": request.fill}
        )
    if request.convert:
        shortcut.add_step("converted", "convert", columns=dict(request.convert))
    if request.scale:
        shortcut.add_step("scaled", "scale", columns=numbers, how=request.scale)


def _moment_of_split(shortcut: Shortcut, split: str | float) -> str:
    """A share becomes the moment up to which so many of the readings lie."""
    try:
        share = float(str(split).rstrip("%")) / (100 if str(split).endswith("%") else 1)
    except ValueError:
        return str(split).replace('"', "")
    if not 0 < share < 1:
        raise HeadwaterError(f"`split` must be a share like 0.8, or a moment like 2024-10-01, not {split}")
    times = shortcut.times()
    return to_datetime(int(times[max(round(share * len(times)) - 1, 0)])).isoformat()
