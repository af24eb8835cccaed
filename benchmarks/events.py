"""The default detector on NAB and SKAB, its events on the real fleets, and its speed beside River's HalfSpaceTrees."""

import json
import sys
from pathlib import Path

import polars as pl
from measuring import finish, seconds, show
from river import anomaly, preprocessing

import headwater as hw

HOURS_A_MONTH = 730.5
OUR_ROWS, RIVER_ROWS = 300_000, 5000

root = Path(sys.argv[1]).resolve()
sys.path.insert(0, str(root / "tools"))
import score_events  # noqa: E402


def detect(readings, place=()):
    steps = {"odd": {"type": "detect", "input": "rows"}}
    return hw.run(
        {"sources": {"rows": {"type": "input"}}, "steps": steps, **dict(place)}, {"rows": readings}, threads=1
    )


def half_space_trees(rows):
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    for row in rows:
        model.score_one(row)
        model.learn_one(row)


def judged(name, **settings):
    """The benchmark's figures, after showing the speed on its readings."""
    readings, labels = (pl.read_parquet(root / f"data/events/{name}/{part}.parquet") for part in ("readings", "labels"))
    sample = readings.drop("key", "time").head(RIVER_ROWS).to_dicts()
    # SKAB alone is so small that starting a run would take half the time.
    copies = range(max(1, OUR_ROWS // readings.height))
    many = pl.concat(readings.with_columns(pl.col("key") + f" {copy}") for copy in copies)
    # Both learn from every row, so ours is timed without `train`.
    ours, river = seconds(lambda: detect(many), lambda: half_space_trees(sample), repeats=3)
    show(f"{name}: headwater", many.height / ours, "rows/s")
    show(f"{name}: River's HalfSpaceTrees", RIVER_ROWS / river, "rows/s")
    show(f"{name}: headwater over River", many.height / ours / (RIVER_ROWS / river), "times", at_least=20)
    return getattr(score_events, name)(labels, hw.detect(readings, threads=1, **settings).scores)


figures = judged("nab")
show("nab: score at the best threshold", figures["best_threshold"], at_least=76)
show("nab: score of the alarms as raised", figures["as_raised"], at_least=68)

figures = judged("skab", train=400)
show("skab: F1", figures["f1"], at_least=0.8)
show("skab: false alarm rate", figures["false_alarm_rate"], at_most=0.13)
show("skab: missed alarm rate", figures["missed_alarm_rate"])

for name in ("campus", "homes", "water", "wind"):
    readings = pl.read_parquet(root / "data/fleets" / name / "readings.parquet")
    place = json.loads((root / "data/fleets" / name / "place.json").read_text())
    events = detect(readings, {setting: value for setting, value in place.items() if value})["odd"]
    hours = readings.group_by("key").agg((pl.col("time").max() - pl.col("time").min()).dt.total_hours())["time"].sum()
    show(f"{name}: events a device-month", events["id"].n_unique() / (hours / HOURS_A_MONTH), at_most=1.2)
finish()
