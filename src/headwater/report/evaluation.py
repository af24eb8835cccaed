"""The figures and the report of `evaluate`."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from headwater.core.errors import HeadwaterError
from headwater.engine.results import Results
from headwater.models.importance import rank
from headwater.report.rendering import shortened, write_page
from headwater.report.scores import is_wild

FIGURES = {"mae": "MAE", "rmse": "RMSE", "mape": "MAPE", "r2": "R²"}

_POINTS = 40  # of a learning curve
_SAMPLED_DEVICES, _SAMPLED_ROWS = 20, 2000  # for the importance


class Entry(NamedTuple):
    step: str
    model: str
    features: str


@dataclass
class Evaluation:
    scores: pl.DataFrame
    """An entry's fields, its `FIGURES` after the warm-up, and `fallback`."""
    curves: pl.DataFrame
    """By `step` and `time`, the same figures."""
    importance: pl.DataFrame
    start: datetime
    """The end of the warm-up."""
    rows: int
    devices: int


def evaluated(results: Results, entries: list[Entry], training: str | None, warm_up: float) -> Evaluation:
    first_rows = _scored(results, entries[0].step)
    first, last = first_rows.select(pl.min("time"), last=pl.max("time")).collect().row(0)
    if first is None:
        raise HeadwaterError("no forecast has met its reading, so there is nothing to compare. It takes more data")
    start, width = first + warm_up * (last - first), max(int((last - first).total_seconds() * 1e6) // _POINTS + 1, 1)
    offset = (pl.col("time") - first).dt.total_microseconds() // width * width + width // 2
    # A device's variance is that over all its scored time, so that R² means the same at each point of a curve.
    variances = first_rows.filter(pl.col("time") >= start).group_by("key").agg(variance=pl.var("actual", 0)).collect()
    scores, curves = [], []
    for entry in entries:
        rows = _scored(results, entry.step).join(variances.lazy(), "key", "left")
        curve = rows.group_by(time=first + pl.duration(microseconds=offset)).agg(_figures()).sort("time")
        score, curve_rows = pl.collect_all(
            [rows.filter(pl.col("time") >= start).select(_figures()), curve], engine="streaming"
        )
        scores.append(entry._asdict() | score.row(0, named=True))
        curves.append(curve_rows.with_columns(step=pl.lit(entry.step)))
    table, importance = pl.DataFrame(scores), _importance(results, training, variances["key"].sort(), start)
    return Evaluation(table.drop("rows"), pl.concat(curves), importance, start, table["rows"][0], variances.height)


def _scored(results: Results, step: str) -> pl.LazyFrame:
    rows = results.scan(step).drop_nulls("actual").filter(~is_wild())
    return rows if "fallback" in results.schema(step).columns else rows.with_columns(fallback=False)


def _figures() -> list[pl.Expr]:
    actual, error = pl.col("actual"), pl.col("forecast") - pl.col("actual")
    figures = {
        "mae": error.abs().mean(),
        "rmse": (error**2).mean().sqrt(),
        "mape": pl.when(actual != 0).then(error.abs() / actual.abs()).mean(),
        "r2": 1 - (error**2).mean() / pl.mean("variance"),
        "fallback": pl.mean("fallback"),
    }
    return [
        *(pl.when(figure.is_finite()).then(figure).alias(name) for name, figure in figures.items()),
        pl.len().alias("rows"),
    ]


def _importance(results: Results, training: str | None, keys: pl.Series, start: datetime) -> pl.DataFrame:
    """The mean over some devices."""
    schema = pl.Schema({"feature": pl.String(), "alone": pl.Float64(), "added": pl.Float64()})
    if not training:
        return pl.DataFrame(schema=schema)
    some = keys.gather_every(-(-len(keys) // _SAMPLED_DEVICES))
    rows = results.scan(training).filter(pl.col("key").is_in(some.implode()), pl.col("time") >= start).collect()
    rankings, names = [], rows.columns[2:-1]
    for device in rows.partition_by("key"):
        # In a random order, since every n-th row could always be of the same hour.
        table = device.sample(min(device.height, _SAMPLED_ROWS), seed=0)[:, 2:].to_numpy()
        label = table[:, -1].clip(*np.quantile(table[:, -1], [0.002, 0.998]))
        rankings.append(rank(table[:, :-1], label[None])[1:])
    alone, added = np.mean(rankings, axis=0) if rankings else np.zeros((2, len(names)))
    return pl.DataFrame([names, alone, added], schema, orient="col").sort("added", "alone", descending=True)


def write_report(path: Path, results: Results, evaluation: Evaluation) -> None:
    scores = evaluation.scores.with_columns(pl.col("model").map_elements(shortened, pl.String))
    curves = evaluation.curves.with_columns(pl.col("time").dt.epoch("ms"), pl.col(*FIGURES).round_sig_figs(5))
    by_step = {
        step: rows.select("time", *FIGURES).to_dict(as_series=False) for (step,), rows in curves.group_by("step")
    }
    best = scores.sort(pl.col("fallback") > 0.5, "mae", maintain_order=True).row(0, named=True)
    data = {
        "figures": FIGURES,
        "best": best["step"],
        "entries": [row | {"curve": by_step[row["step"]]} for row in scores.to_dicts()],
        "importance": evaluation.importance.to_dict(as_series=False),
        "start": evaluation.start.timestamp() * 1000,
    }
    write_page(path, "evaluation", results, data, evaluation=evaluation, best=best, figures=FIGURES)
