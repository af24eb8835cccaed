"""The inputs and flows that several benchmarks share."""

import math
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import headwater as hw
from headwater.api.replay import replay as play

COLUMNS = [f"c{i}" for i in range(6)]
HOURS = [1, 6, 24, 168]
STATS = ["mean", "var", "min", "max"]

WINDOWS = {
    "sources": {"rows": {"type": "input"}},
    "steps": {"out": {"type": "window", "input": "rows", "over": [f"{hours}h" for hours in HOURS], "stats": STATS}},
}
FORECASTS = {"sources": {"rows": {"type": "input"}}, "steps": {"out": {"type": "forecast", "input": "rows"}}}


def sensors(rows, keys):
    """Six columns of noise from each key in turn, about every five minutes."""
    random, turn = np.random.default_rng(0), np.arange(rows)
    moments = 1_600_000_000_000_000 + turn // keys * 300_000_000 + random.integers(0, 10_000_000, rows)
    return pl.DataFrame(
        {
            "key": pl.Series([f"sensor-{i}" for i in range(keys)]).gather(turn % keys),
            "time": pl.Series(moments).cast(pl.Datetime("us", "UTC")),
            **{name: random.normal(20, 5, rows) for name in COLUMNS},
        }
    ).sort("time")


def fleet(devices, days):
    source = {"type": "simulate", "devices": devices, "days": days, "start": "2015-01-01"}
    return hw.run({"sources": {"rows": source}})["rows"].rechunk()


def run(flow, rows, threads=1):
    return hw.run(flow, {"rows": rows}, threads=threads)["out"]


def replay(rows, to, speed=math.inf):
    with TemporaryDirectory() as folder:
        rows.write_parquet(f"{folder}/rows.parquet")
        play([f"{folder}/rows.parquet"], to, speed, {}, {})
