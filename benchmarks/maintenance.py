"""Failure within 30 cycles, on NASA's C-MAPSS FD001: trained on 100 engines, stored, and used frozen on 100 others."""

import sys
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measuring import finish, show
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score

import headwater as hw

DATA, SOON = Path(sys.argv[1]) / "data/maintenance", 30
SENSORS = [f"s{number}" for number in range(1, 22)]
RECENT = {"type": "window", "input": "engines", "columns": SENSORS, "over": "20h", "stats": "mean"}


def engines(name):
    """A cycle is an hour, and an engine fails in the one after its last. Every ten hours another engine starts."""
    table = np.loadtxt(DATA / f"{name}_FD001.txt.gz")
    rows = pl.DataFrame(table[:, 5:], SENSORS).with_columns(unit=table[:, 0].astype(int), cycle=table[:, 1])
    hours = pl.duration(hours=10 * pl.col("unit") + pl.col("cycle").cast(int))
    return rows.select("cycle", *SENSORS, key=pl.col("unit").cast(str).str.zfill(3), time=datetime(2020, 1, 1) + hours)


def run(folder, inputs, **step):
    steps = {"recent": RECENT, "soon": {"type": "learn", "input": "recent", **step}}
    flow = {"models": folder, "sources": {name: {"type": "input"} for name in inputs}, "steps": steps}
    return hw.run(flow, inputs)["soon"].sort("key", "time")


training, testing = engines("train"), engines("test")
failures = training.group_by("key").agg(pl.max("time") + pl.duration(hours=1), failed=True)
to_go = (pl.max("cycle").over("key") - pl.col("cycle")).alias("to_go")
left = np.loadtxt(DATA / "RUL_FD001.txt")[testing["key"].cast(int) - 1]
truth, last = (
    testing.select(to_go).to_series().to_numpy() + left <= SOON,
    testing.select(to_go == 0).to_series().to_numpy(),
)


def score(name, predictions):
    show(f"{name}: F1 over all cycles", f1_score(truth, predictions))
    show(f"{name}: F1 at each engine's last cycle", f1_score(truth[last], predictions[last]))


with TemporaryDirectory() as folder:
    for model in ("forest", "logistic", "lightgbm"):
        labels = {"labels": "failures", "within": f"{SOON + 1}h", "wait": "0s"}
        seen = run(folder, {"engines": training, "failures": failures}, **labels, model=model, per="fleet", save=model)
        unseen = run(folder, {"engines": testing}, load=model, frozen=True)
        score(model, unseen["prediction"].to_numpy())
    features = hw.list_models(folder)["features"][0].to_list()
peer = RandomForestClassifier(random_state=0).fit(seen[features].to_numpy(), seen.select(to_go <= SOON).to_series())
score("scikit-learn's random forest", peer.predict(unseen[features].to_numpy()))
finish()
