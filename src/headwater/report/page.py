"""report.html: one file that opens offline."""

from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from headwater.core.times import DAY, describe_length
from headwater.engine.results import Results
from headwater.report import summary
from headwater.report.curves import packed_curves
from headwater.report.scores import BASELINES, Scores

MOST_DEVICES = 10_000
"""Of a larger fleet the page lists the largest. Its figures are still those of all."""

_LONGEST_NAME = 100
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
    from jinja2 import Environment, StrictUndefined

    context = results.ledger.plan.context
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.globals |= {"percent": summary.percent, "compared": summary.compared, "counted": summary.counted}
    fleet = scores.devices.filter(~pl.col("is_total"))
    page = environment.from_string(_asset("report.html")).render(
        title=results.ledger.plan.flow.title,
        scores=scores,
        baselines=BASELINES,
        device_count=fleet.height,
        most_devices=MOST_DEVICES,
        wins={name: (int((fleet[f"versus_{name}"] < 0).sum()), fleet[f"versus_{name}"].count()) for name in BASELINES},
        period=f"{scores.period // DAY}d" if scores.period >= DAY else describe_length(scores.period),
        zone=ZoneInfo(context.timezone),
        rows_read=results.rows_read,
        rejected=summary.rejected_counts(results).rows(named=True),
        examples=_rejected_examples(results),
        notes=results.notes,
        credit=credit,
        data=_data(results, scores),
        style=_asset("report.css"),
        script=_asset("report.js"),
        plotly=_plotly(),
    )
    path.write_text(page, encoding="utf-8")


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _plotly() -> str:
    """The script that the package ships. Importing the package is not needed, and would take time."""
    origin = getattr(find_spec("plotly"), "origin", "")
    return (Path(origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")


def _rounded(names: list[str]) -> pl.Expr:
    return pl.when(pl.col(names).is_finite()).then(pl.col(names).round_sig_figs(4))


def _data(results: Results, scores: Scores) -> dict[str, Any]:
    listed = scores.devices.sort("is_total", "size", "key", descending=[True, True, False])
    listed = listed.head(MOST_DEVICES + (scores.total is not None))
    longest_lead = (scores.last_time - scores.last_issued).total_seconds() * 1e6
    curves = packed_curves(results, scores.step, listed, int(longest_lead))
    rows = listed.select("key", _rounded(_DEVICE_FIGURES)).rows()

    def chart(table: pl.DataFrame, x: str) -> dict[str, list[Any]]:
        thinned = table.gather_every(-(-table.height // _MOST_POINTS) or 1)
        return thinned.select(_rounded(_CHART_FIGURES), x=pl.col(x) / 1000).to_dict(as_series=False)

    return {
        "zone": results.ledger.plan.context.timezone,
        "lastIssued": scores.last_issued.timestamp() * 1000,
        "baselines": BASELINES,
        "leads": chart(scores.leads, "lead"),
        "periods": chart(scores.periods, "period"),
        "figures": _DEVICE_FIGURES,
        "devices": [[_shortened(key), figures, curves.get(key)] for key, *figures in rows],
    }


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2]}…{name[-_LONGEST_NAME // 2 :]}"


def _rejected_examples(results: Results) -> list[dict[str, Any]]:
    examples = [
        results.scan("rejected").filter(source=source, reason=reason).head(_EXAMPLES).collect()
        for source, reason in summary.rejected_counts(results)
        .select("source", "reason")
        .unique(maintain_order=True)
        .rows()
    ]
    return [row for frame in examples for row in frame.with_columns(pl.col("key").str.head(_LONGEST_NAME)).to_dicts()]
