"""Models and groups of features side by side, on one backtest."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import polars as pl

from headwater.api.forecast import ForecastRequest, forecast_settings
from headwater.api.read import warn_of_results
from headwater.api.run import run_options, write_outputs
from headwater.api.shortcut import Shortcut
from headwater.core.errors import HeadwaterError
from headwater.core.validation import validated
from headwater.engine.backtest import Options
from headwater.engine.results import Results
from headwater.formats.writing import Format, write_table
from headwater.learners.model import ModelSettings
from headwater.learners.registry import DEFAULT, MODELS
from headwater.operators.learn.table import GROUPS, Table
from headwater.report.evaluation import Entry, Evaluation, evaluated, write_report

USUAL_MODELS = (DEFAULT, "last_week", "least_squares", "forest")
_LABELS = ("measurements", "+ own history", "+ current weather", "+ forecast weather", "+ calendar")


@dataclass
class EvaluateRequest(ForecastRequest):
    top: int | None = 20
    warm_up: float = 0.2


def evaluate(
    readings: Any, *, out: str | os.PathLike[str] | None = None, threads: int | None = None, **options: Any
) -> pl.DataFrame:
    """Compare models and groups of features, as `headwater evaluate` does.

    Args:
        readings: A Polars or pandas frame, a path or pattern, or a list of paths.
        out: A folder for the figures, the training table, the flow and the report.
        threads: By default, one for each core.
        options: The command's other options, such as `model=["forest", "lightgbm"]` or `with_=[weather]`.

    Returns:
        The columns model, features, mae, rmse, mape, r2 and fallback, the share of rows in which the default stood in.
    """
    request, run = EvaluateRequest.of(options), run_options(state=None, threads=threads)
    results, evaluation = run_evaluation(readings, request, None if out is None else Path(out), run)
    warn_of_results(results, out)
    return evaluation.scores.drop("step")


def run_evaluation(
    readings: Any, request: EvaluateRequest, out: Path | None, options: Options
) -> tuple[Results, Evaluation]:
    for option in ("until", "total", "quantiles", "features"):
        if getattr(request, option):
            raise HeadwaterError(f"`{option}` is for forecast, and not for evaluate")
    if not 0 <= request.warm_up < 1:
        raise HeadwaterError(f"`warm_up` is a share of the time, from 0 to under 1, and not {request.warm_up}")
    shortcut, entries, training = Shortcut(readings, request, out, options), list[Entry](), None
    shared = forecast_settings(shortcut, request) | {"input": shortcut.last}
    table = Table(shortcut.side_columns(future=True), shortcut.side_columns(future=False), bool(request.location))
    for model, features, settings in _trials(request, table.groups):
        entries.append(Entry(f"trial-{len(entries) + 1}", model, features))
        if features == _LABELS[-1] and not training:
            training, settings = f"{entries[-1].step}.training", settings | {"training": True}
        shortcut.add_step(entries[-1].step, "forecast", **shared, **settings)
    shortcut.options = replace(options, also=[*(entry.step for entry in entries), *filter(None, [training])])
    results = shortcut.run(**({"training": training} if training else {}))
    results.notes[:] = [note for note in dict.fromkeys(results.notes) if "too few labels" not in note]
    options.progress("Scoring", None)
    evaluation = evaluated(results, entries, training, request.warm_up)
    if out is not None:
        tables = {"scores": evaluation.scores, "importance": evaluation.importance}
        files: dict[Path, Any] = {
            out / f"{name}.{request.format}": partial(write_table, table.lazy(), format=cast(Format, request.format))
            for name, table in tables.items()
        }
        files[out / "report.html"] = lambda path: write_report(path, results, evaluation)
        write_outputs(results, options, files | shortcut.flow_file(results))
    return results, evaluation


def _trials(request: EvaluateRequest, groups: dict[str, list[str]]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's model and features in words, and its settings."""
    wanted = request.model or USUAL_MODELS
    names: list[str] = []
    for model in wanted if isinstance(wanted, list | tuple) else [wanted]:
        choice, name = validated(ModelSettings, {"model": model}).model, _name_of(model)
        names.append(name)
        name += f" ({names.count(name)})" * (names.count(name) > 1)
        if choice is None or MODELS.find(choice["type"]).is_baseline:
            yield name, "its own", {"model": choice and model}
            continue
        own = {"model": model, "per": request.per}
        for count, (group, label) in enumerate(zip(GROUPS, _LABELS, strict=True), 1):
            if groups[group]:
                yield name, label, own | {"features": list(GROUPS[:count])}
        if request.top and request.top < sum(map(len, groups.values())):
            yield name, f"top {request.top}", own | {"top": request.top}


def _name_of(model: Any) -> str:
    if isinstance(model, dict):
        return " ".join(str(value) if name == "type" else f"{name}={value}" for name, value in model.items())
    return model if isinstance(model, str) else type(model).__name__
