"""How good a run's forecasts were, summed piece by piece so that any number of rows fits in memory."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

import polars as pl

from headwater.core.times import DAY, HOUR, MINUTE, WEEK
from headwater.engine.results import Results

BASELINES = {"last_day": "the day before", "last_week": "the week before"}
"""The hidden columns with simple forecasts, and what they repeat."""

_OF_PERIODS = {"last_day": "pro rata", "last_week": "the period before"}

SCORED = {"forecast", "mean", "lower", "upper", "actual", *BASELINES}
"""The columns that a stream needs."""

_MOST_PERIODS = 130
_WILD = 100  # times the device's highest upper bound
_SUMS = [
    "rows",
    "size",
    "actual",
    "mean",
    "inside",
    "error",
    *(f"{b}{s}" for b in BASELINES for s in ("", "_ours", "_size")),
]


@dataclass
class Scores:
    """Each table has the sums in `_SUMS`, and the shares that `_with_shares` makes of them."""

    step: str
    devices: pl.DataFrame
    leads: pl.DataFrame
    periods: pl.DataFrame
    period: int
    fleet: dict[str, float | None]
    total: dict[str, float | None] | None
    count: int
    last_issued: datetime
    last_time: datetime
    until: str | None

    @property
    def baselines(self) -> dict[str, str]:
        return _OF_PERIODS if self.until else BASELINES

    @property
    def outcome(self) -> str:
        return "total" if self.until else "reading"


def is_wild() -> pl.Expr:
    """One glitch of 1e30 would drown every figure. The model has set it aside, and so do its reports."""
    reach = pl.max_horizontal(pl.col("lower").abs(), pl.col("upper").abs()).max().over("key")
    return ((reach > 0) & (pl.col("actual").abs() > _WILD * reach)).fill_null(False)


def score(results: Results, step: str) -> Scores:
    total_key = results.schema(step).total
    extent = results.scan(step).select(
        first=pl.min("issued"), issued=pl.max("issued"), time=pl.max("time"), count=pl.len()
    )
    first, last_issued, last_time, count = extent.collect().row(0)
    span = ((last_issued if results.schema(step).until else last_time) - first).total_seconds() * 1e6
    period = next((p for p in (MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, WEEK) if span <= _MOST_PERIODS * p), 4 * WEEK)
    start = pl.lit(first).dt.epoch("us")
    groups = {
        "key": pl.col("key"),
        "lead": (pl.col("time") - pl.col("issued")).dt.total_microseconds(),
        "period": (pl.col("issued").dt.epoch("us") - start) // period * period + start,
    }
    sums, wild_count = dict[str, pl.DataFrame](), 0
    for more, wild in results.of_pieces(step, partial(_sums_of, groups, total_key)):
        sums = {name: _added([sums.get(name, own.clear()), own], name) for name, own in more.items()}
        wild_count += wild
    devices, leads, periods = (sums[name].sort(name) for name in groups)
    is_total = pl.col("key") == total_key if total_key else pl.lit(False)
    if wild_count:
        results.notes.append(
            f"The figures leave out {wild_count:,} of the readings, which are over {_WILD} times any forecast."
        )
    total = _with_shares(devices.filter(is_total))
    return Scores(
        step=step,
        devices=_with_shares(devices).with_columns(is_total=is_total),
        leads=_with_shares(leads.filter(pl.col("rows") > 0.05 * pl.max("rows"))),
        periods=_with_shares(periods.filter(pl.col("rows") > 0)),
        period=period,
        fleet=_with_shares(devices.filter(~is_total).select(pl.sum(*_SUMS))).row(0, named=True),
        total=total.row(0, named=True) if total.height else None,
        count=count,
        last_issued=last_issued,
        last_time=last_time,
        until=results.schema(step).until,
    )


def _sums_of(groups: dict[str, pl.Expr], total: str | None, piece: pl.DataFrame) -> tuple[dict[str, pl.DataFrame], int]:
    """By group; and the number of wild readings."""
    sums, wild_count = {name: list[pl.DataFrame]() for name in groups}, 0
    for rows in piece.iter_slices(500_000):
        wild = rows.select(is_wild()).to_series()
        wild_count += int(wild.sum())
        errors = _errors(rows.with_columns(rows["actual"].set(wild, None)), groups)
        sums["key"].append(errors.group_by("key").agg(pl.sum(*_SUMS), pl.max("time")))
        scored = errors.filter(pl.col("key") != total) if total else errors
        for name in ("lead", "period"):
            sums[name].append(scored.group_by(name).agg(pl.sum(*_SUMS)))
    return {name: _added(parts, name) for name, parts in sums.items()}, wild_count


def _added(sums: list[pl.DataFrame], group: str) -> pl.DataFrame:
    return pl.concat(sums).group_by(group).agg(pl.sum(*_SUMS), pl.col("^time$").max())


def _errors(rows: pl.DataFrame, groups: dict[str, pl.Expr]) -> pl.DataFrame:
    actual = pl.col("actual")
    error, columns = (pl.col("forecast") - actual).abs(), {}
    for baseline in BASELINES:
        # A baseline is compared on the rows for which it had a value.
        columns[baseline] = (pl.col(baseline) - actual).abs()
        columns[f"{baseline}_ours"] = pl.when(pl.col(baseline).is_not_null()).then(error)
        columns[f"{baseline}_size"] = pl.when(pl.col(baseline).is_not_null()).then(actual.abs())
    return rows.select(
        "time",
        "actual",
        rows=actual.is_not_null().cast(pl.Float64),
        size=actual.abs(),
        mean=pl.when(actual.is_not_null()).then("mean"),
        inside=actual.is_between(pl.col("lower"), pl.col("upper")).cast(pl.Float64),
        error=error,
        **columns,
        **groups,
    )


def _with_shares(sums: pl.DataFrame) -> pl.DataFrame:
    def share(part: pl.Expr, whole: str) -> pl.Expr:
        return pl.when(pl.col(whole) > 0).then(part / pl.col(whole))

    return sums.with_columns(
        *(share(pl.col(name), f"{name}_size").alias(f"{name}_error") for name in BASELINES),
        *((share(pl.col(f"{name}_ours"), name) - 1).alias(f"versus_{name}") for name in BASELINES),
        relative_error=share(pl.col("error"), "size"),
        mean_error=share(pl.col("error"), "rows"),
        mean_size=share(pl.col("size"), "rows"),
        coverage=share(pl.col("inside"), "rows"),
        bias=share(pl.col("mean") - pl.col("actual"), "size"),
    )
