"""Random chains of steps on ragged data: gaps, missing values, resets and uneven arrivals."""

import numpy as np
import polars as pl
from sample import MINUTE, START


class Echo:
    def row(self, row, state):
        return {"x": row["x"]}


STEPS = [
    {"type": "resample", "every": "1h"},
    {"type": "resample", "every": "2h", "how": "linear"},
    {"type": "resample", "every": "1h", "max_gap": "3h"},
    {"type": "window", "over": "5h", "columns": "x", "stats": ["mean", "ema", "extremes", "peak_duration"]},
    {"type": "lag", "lags": [2, "3h"], "columns": "x"},
    {"type": "combine", "columns": "x", "how": "mean"},
    {"type": "combine", "columns": "x", "per": "message"},
    {"type": "combine", "columns": "x", "weights": {"a": 1, "b": -1}, "wait": "20m", "key": "net"},
    {"type": "fuse", "with": "weather", "wait": "90m"},
    {"type": "fuse", "with": "hourly"},
    {"type": "filter", "where": "x > 20"},
    {"type": "python", "code": Echo, "columns": "x"},
]


def ragged(random, name):
    frames = []
    for key in "abc":
        minutes = random.choice(
            [10, 29, 60, 60, 60, 61, 120, 600, 4000], 40, p=[0.1] * 2 + [0.15] * 5 + [0.04, 0.01]
        ).cumsum()
        values = random.integers(0, 5, 40).cumsum() * random.choice([1, 0, np.nan], 40, p=[0.87, 0.05, 0.08])
        delays = random.choice([0, 5, 40, 200], 40, p=[0.6, 0.2, 0.1, 0.1])
        times = {"time": START + minutes * MINUTE, "got": START + (minutes + delays) * MINUTE}
        frames.append(pl.DataFrame({"key": key, name: values, **{role: list(t) for role, t in times.items()}}))
    return pl.concat(frames)


def scenario(seed):
    random = np.random.default_rng(seed)
    arrives = seed % 2 == 0

    def source(column):
        timing = (
            {"arrived": "got", "lateness": random.choice(["0s", "1h"])}
            if arrives
            else {"delay": "30m", "ignore": "got"}
        )
        return {
            "type": "input",
            "columns": {column: {"kind": str(random.choice(["gauge", "state", "counter"]))}},
            **timing,
        }

    steps, previous = {"hourly": {"type": "resample", "input": "weather", "every": "1h"}}, "meters"
    chosen = [STEPS[i] for i in random.choice(len(STEPS), random.integers(1, 4), replace=False)]
    if seed % 3 == 0:
        chosen.append({"type": "forecast", "target": "x", "with": "weather", "every": "6h"})
    for i, step in enumerate(chosen):
        steps[f"step-{i}"], previous = {"input": previous, **step}, f"step-{i}"
    flow = {"sources": {"meters": source("x"), "weather": source("t")}, "steps": steps}
    return flow, {"meters": ragged(random, "x"), "weather": ragged(random, "t")}, previous


def rejections(results):
    return results["rejected"].drop("file", "line").sort(pl.all())
