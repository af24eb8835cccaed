"""The report of `forecast`."""

from pathlib import Path
from typing import Any

import polars as pl

from headwater.core.times import DAY, describe_length
from headwater.engine.results import Results
from headwater.report import summary
from headwater.report.curves import packed_curves
from headwater.report.rendering import LONGEST_NAME, shortened, write_page
from headwater.report.scores import BASELINES, Scores

MOST_DEVICES = 10_000
"""Of a larger fleet the page lists the largest. Its figures are still those of all."""

_MOST_POINTS = 400
_EXAMPLES = 10  # of each reason for rejecting
_DEVICE_FIGURES = [
    "mean_size",
    "mean_error",
    "relative_error",
    "versus_last_day",
    "versus_last_week",
    "coverage",
    "bias",
]
_CHART_FIGURES = ["relative_error", "last_day_error", "last_week_error", "coverage"]


def write_report(path: Path, results: Results, scores: Scores, credit: str = "") -> None:
    fleet = scores.devices.filter(~pl.col("is_total"))
    write_page(
        path,
        "forecast",
        results,
        _data(results, scores),
        scores=scores,
        baselines=scores.baselines,
        device_count=fleet.height,
        most_devices=MOST_DEVICES,
        wins={name: (int((fleet[f"versus_{name}"] < 0).sum()), fleet[f"versus_{name}"].count()) for name in BASELINES},
        period=f"{scores.period // DAY}d" if scores.period >= DAY else describe_length(scores.period),
        rejected=summary.rejected_counts(results).rows(named=True),
        examples=_rejected_examples(results),
        credit=credit,
    )


def _rounded(names: list[str]) -> pl.Expr:
    return pl.when(pl.col(names).is_finite()).then(pl.col(names).round_sig_figs(4))


def _data(results: Results, scores: Scores) -> dict[str, Any]:
    listed = scores.devices.sort("is_total", "size", "key", descending=[True, True, False])
    listed = listed.head(MOST_DEVICES + (scores.total is not None))
    longest_lead = (scores.last_time - scores.last_issued).total_seconds() * 1e6
    curves = packed_curves(results, scores.step, listed, int(longest_lead), scores.until)
    rows = listed.select("key", _rounded(_DEVICE_FIGURES)).rows()

    def chart(table: pl.DataFrame, x: str) -> dict[str, list[Any]]:
        thinned = table.gather_every(-(-table.height // _MOST_POINTS) or 1)
        return thinned.select(_rounded(_CHART_FIGURES), x=pl.col(x) / 1000).to_dict(as_series=False)

    return {
        "lastIssued": scores.last_issued.timestamp() * 1000,
        "baselines": scores.baselines,
        "until": scores.until,
        "leads": chart(scores.leads, "lead"),
        "periods": chart(scores.periods, "period"),
        "figures": _DEVICE_FIGURES,
        "devices": [[shortened(key), figures, curves.get(key)] for key, *figures in rows],
    }


def _rejected_examples(results: Results) -> list[dict[str, Any]]:
    examples = [
        results.scan("rejected").filter(source=source, reason=reason).head(_EXAMPLES).collect()
        for source, reason in summary.rejected_counts(results)
        .select("source", "reason")
        .unique(maintain_order=True)
        .rows()
    ]
    return [row for frame in examples for row in frame.with_columns(pl.col("key").str.head(LONGEST_NAME)).to_dicts()]
