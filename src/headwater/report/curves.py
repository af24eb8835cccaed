"""Each device's latest forecasts and readings, packed small enough for one page."""

import base64
from typing import Any

import numpy as np
import polars as pl

from headwater.core.times import DAY
from headwater.engine.results import Results

SERIES = ["forecast", "lower", "upper", "actual"]
BUDGET = 6_500_000
"""Bytes of the page for all curves."""

_BYTES_PER_POINT = (len(SERIES) * 2 + 2) * 4 / 3
_MOST_POINTS = 1500
_PERIOD_SPANS = {"day": 15 * DAY, "week": 105 * DAY, "month": 400 * DAY, "year": 1100 * DAY}
_MISSING = 0xFFFF


def packed_curves(
    results: Results, step: str, devices: pl.DataFrame, longest_lead: int, until: str | None
) -> dict[str, list[Any]]:
    """For each key: its first time and its step in ms, its lowest and highest value, and base64 of 16-bit numbers.

    Those are the steps since the first time, and then each of `SERIES` on a scale from the lowest to the highest.
    The totals of periods are drawn by the time of their issue.
    """
    points = int(min(_MOST_POINTS, BUDGET / _BYTES_PER_POINT / devices.height))
    horizons = min(max(points // 24, 2), 15)
    span = max(min(horizons * max(longest_lead, 1), 56 * DAY), min(longest_lead * 200, DAY))
    span = _PERIOD_SPANS[until] if until else span
    starts = devices.select("key", start=pl.col("time") - pl.duration(microseconds=span))
    recent = results.scan(step).with_columns(time="issued") if until else results.scan(step)
    recent = recent.filter(pl.col("time") > starts["start"].min())
    recent = recent.join(starts.lazy(), "key").filter(pl.col("time") > pl.col("start"))
    latest = recent.group_by("key", "time").agg(pl.col(SERIES).get(pl.col("issued").arg_max()))
    place, count = pl.int_range(pl.len()).over("key"), pl.len().over("key")
    rows = latest.sort("key", "time").filter((count - 1 - place) % ((count + points - 1) // points) == 0).collect()
    times, values = rows["time"].dt.epoch("ms").to_numpy(), rows.select(SERIES).to_numpy().T
    curves, start = {}, 0
    for count_, key in rows["key"].rle().struct.unnest().rows():
        curves[key] = _packed(times[start : start + count_], values[:, start : start + count_])
        start += count_
    return curves


def _packed(times: np.ndarray, values: np.ndarray) -> list[Any]:
    passed = times - times[0]
    step = max(int(np.gcd.reduce(passed)), -(-int(passed[-1]) // _MISSING), 1)
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    scaled = np.round((values - low) / ((high - low) or 1.0) * (_MISSING - 1))
    numbers = np.vstack([passed // step, np.where(np.isfinite(scaled), scaled, _MISSING)]).astype("<u2")
    return [int(times[0]), step, low, high, base64.b64encode(numbers.tobytes()).decode()]
