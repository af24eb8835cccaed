"""Online models beside River's and MOA's: predict each row and then learn it, on the same streams and one core.

Each stream is 10,000 rows. The peers get them ready in their own form, and so does our `learn` step, with its screening
and running figures. Ours is also timed through `hw.run`, from frame to frame. For both, 30 devices have the stream.
"""

import subprocess
import sys
import time
from itertools import chain
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import finish, seconds, show
from river import datasets, forest, linear_model, preprocessing, tree
from river.datasets import synth

import headwater as hw
from headwater.core.batch import Batch
from headwater.store.checkpoint import read_checkpoint

ROWS, COPIES, UNSCORED = 10_000, 30, 200
HERE, DATA = Path(__file__).parent, Path(sys.argv[1]).resolve() / "data"


def lagged(fleet):
    """The first device's reading three steps ahead, from 22 earlier ones, the hour and the weekday."""
    rows = pl.read_parquet(DATA / "fleets" / fleet / "readings.parquet").filter(key=pl.min("key")).sort("time")
    lags = [pl.nth(2).shift(lag).alias(f"lag {lag}") for lag in (*range(3, 19), 24, 25, 48, 72, 168, 336)]
    clock = {"hour": pl.col("time").dt.hour(), "day": pl.col("time").dt.weekday()}
    table = rows.select(*lags, **clock, y=pl.nth(2)).drop_nulls().head(ROWS).to_numpy()
    return table[:, :-1], table[:, -1], 0


def friedman():
    """Five of 24 features matter, and halfway through they become five others."""
    random = np.random.default_rng(0)
    x = random.random((ROWS, 24))
    a, b, c, d, e = np.where(np.arange(ROWS) < ROWS // 2, x.T[:5], x.T[5:10])
    return x, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + random.normal(size=ROWS), 0


def engines():
    table = np.loadtxt(DATA / "maintenance/train_FD001.txt.gz")
    unit = table[:, 0].astype(int)
    return table[:ROWS, 2:], 1.0 * (np.bincount(unit)[unit] - table[:, 1] <= 30)[:ROWS], 2


def of_river(*streams):
    x, y = zip(*chain(*(stream.take(ROWS // len(streams)) for stream in streams)), strict=True)
    labels, numbers = np.unique(y, return_inverse=True)
    return np.array([list(row.values()) for row in x], float), numbers * 1.0, len(labels)


STREAMS = {name: lagged(name) for name in ("campus", "homes", "water")} | {
    "Friedman": friedman(),
    "C-MAPSS": engines(),
    "Agrawal": of_river(*(synth.Agrawal(function, seed=2, perturbation=0.05) for function in (3, 6))),
    "RandomRBF": of_river(synth.RandomRBF(2, 2, n_classes=4, n_features=24)),
    "Bananas": of_river(datasets.Bananas()),
}


def error(answers, y, classes):
    return ((answers != y) if classes else np.abs(answers - y))[UNSCORED:].mean()


def ours(model, x, y, classes):
    rows = pl.DataFrame(x).with_columns(y=y, time=pl.int_range(len(y)).cast(pl.Datetime("ms")))
    rows = pl.concat(rows.with_columns(key=pl.lit(f"{copy:02}")) for copy in range(COPIES))
    step = {"type": "learn", "input": "rows", "target": "y", "model": model, "classes": [*range(classes)] or None}
    flow = {"sources": {"rows": {"type": "input"}}, "steps": {"step": step}}
    (taken,) = seconds(lambda: hw.run(flow, {"rows": rows}, threads=1)["step"], repeats=3)
    plan, ends = hw.check(flow, {"rows": rows}), np.arange(rows.height) % len(y)
    operator, keys = plan.steps[0].operator, plan.context.keys
    batch = Batch(
        keys.slots_of(rows["key"]), ends, ends, ends, np.array(rows.drop("key", "time").to_numpy().T, order="C")
    )
    parts = [batch.take(np.arange(len(y)) + copy * len(y)) for copy in range(COPIES)]

    def work():
        state = {name: entry.grown(None, keys.capacity) for name, entry in operator.layout.items()}
        for part in parts:
            operator.step(state, [part], None)

    (stepping,) = seconds(work, repeats=3)
    with TemporaryDirectory() as state:
        answers = hw.run(flow, {"rows": rows.head(len(y))}, state=state)["step"]["prediction"].to_numpy()
        size = sum(array.nbytes for array in read_checkpoint(next(Path(state).glob("*.npz"))).arrays.values()) / 2
    return (
        error(answers, y, classes),
        rows.height / stepping,
        rows.height / taken,
        size / 1e6,
    )  # the keyless slot has a model too


def rivers(model, x, y, classes):
    rows, answers, start = [dict(enumerate(row)) for row in x.tolist()], [], time.perf_counter()
    for row, label in zip(rows, y.tolist(), strict=True):
        answers.append(model.predict_one(row) or 0)
        model.learn_one(row, label)
    return error(np.array(answers), y, classes), len(y) / (time.perf_counter() - start)


def moas(x, y, classes):
    with TemporaryDirectory() as folder:
        rows, answers = Path(folder, "rows"), Path(folder, "answers")
        np.column_stack([x, y]).astype(">f8").tofile(rows)
        command = ["java", "-cp", HERE.parent / ".tools/moa/*", HERE / "MoaPeer.java", rows, x.shape[1] + 1, classes]
        rate = subprocess.run([*map(str, command), answers], check=True, capture_output=True).stdout
        return error(np.nan_to_num(np.fromfile(answers, ">f8")), y, classes), float(rate)


def scaled(model):
    return preprocessing.StandardScaler() | model


def peers_of(model, stream):
    classes = stream[2]
    if model == "forest":
        river = forest.ARFClassifier(seed=0) if classes else scaled(forest.ARFRegressor(seed=0))
        return {"River": rivers(river, *stream), "MOA": moas(*stream)}
    if model == "tree":
        return {
            "River": rivers(
                tree.HoeffdingTreeClassifier() if classes else scaled(tree.HoeffdingTreeRegressor()), *stream
            )
        }
    exact, descent = linear_model.BayesianLinearRegression(), scaled(linear_model.LinearRegression())
    return {
        "River, exact": rivers(exact, np.c_[stream[0], np.ones(len(stream[0]))], *stream[1:]),
        "River, by descent": rivers(descent, *stream),
    }


TARGETS = {"forest": (1.02, {"River": 100, "MOA": 5}), "tree": (1.0, {}), "least_squares": (1.0, {})}
for model, (most_error, least_speed) in TARGETS.items():
    errors, speeds = [], {}
    for name, stream in STREAMS.items():
        if stream[2] and model == "least_squares":
            continue
        (own_error, rate, whole_rate, megabytes), peers = ours(model, *stream), peers_of(model, stream)
        errors.append(own_error / min(peer_error for peer_error, _ in peers.values()))
        show(f"{model}, {name}: error over the best peer's", errors[-1], at_most=most_error)
        show(f"{model}, {name}: the step", rate, "rows/s")
        show(f"{model}, {name}: hw.run", whole_rate, "rows/s")
        for peer, (_, peer_rate) in peers.items():
            speeds.setdefault(peer, []).append(rate / peer_rate)
            show(f"{model}, {name}: {peer}", peer_rate, "rows/s")
        if model == "forest":
            show(f"{model}, {name}: one model", megabytes, "MB", at_most=0.5)
    show(f"{model}: error, as a geometric mean", geometric_mean(errors), at_most=most_error)
    for peer, ratios in speeds.items():
        show(f"{model}: speed over {peer}, as a geometric mean", geometric_mean(ratios), "times")
        show(f"{model}: speed over {peer}, at least", min(ratios), "times", at_least=least_speed.get(peer, 30))
finish()
