"""A run in a few lines."""

from zoneinfo import ZoneInfo

import polars as pl

from headwater.engine.results import Results
from headwater.report.scores import Scores


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}" if abs(share) < 10 else f"{share:,.0%}"


def compared(change: float | None) -> str:
    return "no comparison yet" if change is None else f"{abs(change):,.0%} {'less' if change <= 0 else 'more'}"


def rejected_counts(results: Results) -> pl.DataFrame:
    """The columns source, reason, whole (rows, and not single values) and count."""
    rejected = results.scan("rejected").group_by("source", "reason", whole=pl.col("column").is_null()).len("count")
    return rejected.sort("count", "source", "reason", descending=[True, False, False]).collect()


def rejection_lines(results: Results) -> list[str]:
    """The first few reasons, with their counts."""
    return [
        f'{counted(count, "row" if whole else "value")} of "{source}": {reason}'
        for source, reason, whole, count in rejected_counts(results).rows()
    ][:8]


def reading_lines(results: Results) -> list[tuple[str, str]]:
    lines = [("Read", ", ".join(f'{counted(count, "row")} of "{name}"' for name, count in results.rows_read.items()))]
    lines += [("Data", credit) for credit in results.ledger.plan.flow.credits()]
    reasons = rejection_lines(results) or ["nothing"]
    return lines + [("" if place else "Rejected", reason) for place, reason in enumerate(reasons)]


def forecast_lines(results: Results, scores: Scores) -> list[tuple[str, str]]:
    zone, fleet = ZoneInfo(results.ledger.plan.context.timezone), scores.fleet
    issued, end = (f"{stamp.astimezone(zone):%Y-%m-%d %H:%M}" for stamp in (scores.last_issued, scores.last_time))
    devices = scores.devices.filter(~pl.col("is_total"))
    lines = [
        ("Forecast", f"{counted(devices.height, 'device')}, {counted(scores.count, 'row')}"),
        ("Latest", f"issued {issued}, up to {end} ({zone.key})"),
    ]
    if not fleet["rows"]:
        return [*lines, ("Error", "not known yet: no forecast has met its " + scores.outcome)]
    share = fleet["relative_error"]
    lines.append(
        (
            "Error",
            "none to speak of: every reading is zero"
            if share is None
            else f"{percent(share)} of the mean {scores.outcome}",
        )
    )
    for name, label in scores.baselines.items():
        if fleet[f"versus_{name}"] is not None:
            lines.append(
                ("", f"{compared(fleet[f'versus_{name}'])} than {'' if label == 'pro rata' else 'repeating '}{label}")
            )
    lines.append(("90% interval", f"held {percent(fleet['coverage'])} of the {scores.outcome}s"))
    if scores.total and scores.total["rows"]:
        lines.append(
            ("Total", f"error {percent(scores.total['relative_error'])}, bias {percent(scores.total['bias'])}")
        )
    return lines
