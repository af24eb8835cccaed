"""Weighted sampling beside NumPy, res-means beside scikit-learn, and how well it, k-means and DBSCAN find outliers."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measuring import finish, seconds, show
from sklearn.cluster import DBSCAN, KMeans, MiniBatchKMeans
from sklearn.metrics import precision_recall_fscore_support
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale
from workloads import COLUMNS, sensors

import headwater as hw
from headwater import sampling

POPULATION, CALLS = 10_000, 100
CLUSTERS, THRESHOLD = 4, 5  # the step's defaults
FIRST_ROWS = 400  # of each key are normal in SKAB, and no method is judged on them
THRESHOLDS = (0.5, 1, 1.5, 2, 3, 5, 8, 12)
NOISE_SHARES, USUAL_NOISE = (0.003, 0.01, 0.02, 0.05, 0.1, 0.3, 0.6, 0.9), 0.05


def sampling_speed():
    random = np.random.default_rng(0)
    weights = random.random(POPULATION)
    chances = weights / weights.sum()
    for size in (100, 4500, 9000):
        ours, theirs = seconds(
            lambda size=size: [sampling.weighted(weights, size, seed=seed) for seed in range(CALLS)],
            lambda size=size: [random.choice(POPULATION, size, replace=False, p=chances) for _ in range(CALLS)],
        )
        show(f"{size:,} of {POPULATION:,} by weight: NumPy", theirs / CALLS * 1e6, "us")
        show(f"{size:,} of {POPULATION:,} by weight: headwater", ours / CALLS * 1e6, "us")
        show(f"{size:,} of {POPULATION:,} by weight: theirs over ours", theirs / ours, "times", at_least=2)


def made_up(count, keys):
    """Each key moves among three modes, on columns of different scales. One row in a hundred lies anywhere instead."""
    random, parts = np.random.default_rng(0), []
    for rows in sensors(count, keys).partition_by("key"):
        shape = rows.height, len(COLUMNS)
        mode = random.integers(0, 3, rows.height // 20 + 1).repeat(20)[: rows.height]
        points = random.uniform(-5, 5, (3, shape[1]))[mode] + random.normal(size=shape)
        anomaly = (random.random(rows.height) < 0.01) & (np.arange(rows.height) >= FIRST_ROWS)
        points[anomaly] = random.uniform(-8, 8, shape)[anomaly]
        points *= 10.0 ** np.arange(-2, shape[1] - 2)
        parts.append(rows.with_columns(**dict(zip(COLUMNS, points.T, strict=True)), anomaly=anomaly))
    return pl.concat(parts).rechunk()


def by_key(rows):
    return [scale(part.drop("key", "time").to_numpy(order="c")) for part in rows.partition_by("key")]


def res_means(readings, **settings):
    steps = {
        "out": {"type": "cluster", "input": "rows", **settings},
        "clusters": {"type": "select", "input": "out.clusters"},
    }
    results = hw.run({"sources": {"rows": {"type": "input"}}, "steps": steps}, {"rows": readings}, threads=1)
    return results["out"], results["clusters"], results["out.scores"]


def mini_batches(series, length):
    """Like the step, it measures each window against the last centres, and then learns it. Scaling is not timed."""
    distances = []
    for points in series:
        model = MiniBatchKMeans(CLUSTERS, random_state=0, compute_labels=False).partial_fit(points[:length])
        for start in range(length, len(points), length):
            distances.append(model.transform(points[start : start + length]).min(axis=1))
            model.partial_fit(points[start : start + length])
    return distances


def clustering_speed():
    rows = made_up(1_000_000, keys=20).drop("anomaly")
    series, rows = by_key(rows), rows.sort("time")
    for length in (500, 5000):
        ours, theirs = seconds(partial(res_means, rows, rows=length), partial(mini_batches, series, length), repeats=3)
        show(f"windows of {length:,}: MiniBatchKMeans", rows.height / theirs, "rows/s")
        show(f"windows of {length:,}: res-means", rows.height / ours, "rows/s")
        show(f"windows of {length:,}: ours over theirs", theirs / ours, "times", at_least=2)


def by_res_means(rows, threshold):
    scores = res_means(rows, rows=FIRST_ROWS)[-1].sort("key", "time")["score"]
    return (scores > threshold).fill_null(False).to_numpy()


def by_k_means(rows, threshold, learned=None):
    """With the step's score, from all of a key's rows or its first."""
    flags = []
    for points in by_key(rows):
        points = (points - points[:learned].mean(axis=0)) / points[:learned].std(axis=0)
        distance = KMeans(CLUSTERS, random_state=0).fit(points[:learned]).transform(points).min(axis=1)
        usual, most = np.quantile(distance[:learned], [0.5, 0.9])
        flags.append(distance > usual + threshold * (most - usual))
    return np.concatenate(flags)


def by_dbscan(rows, share):
    """With twice as many neighbours as columns, and a radius in which that share of the rows has too few."""
    flags = []
    for points in by_key(rows):
        least = 2 * points.shape[1]
        reach = NearestNeighbors(n_neighbors=least).fit(points).kneighbors(points)[0][:, -1]
        flags.append(DBSCAN(np.quantile(reach, 1 - share), min_samples=least).fit_predict(points) < 0)
    return np.concatenate(flags)


METHODS = {
    "res-means": (by_res_means, THRESHOLD, THRESHOLDS),
    "k-means, all rows": (by_k_means, THRESHOLD, THRESHOLDS),
    "k-means, first rows": (partial(by_k_means, learned=FIRST_ROWS), THRESHOLD, THRESHOLDS),
    "DBSCAN": (by_dbscan, USUAL_NOISE, NOISE_SHARES),
}


def compare(name, labelled):
    """Each method with one setting for all data, and with the best of eight, which only the labels can tell."""
    labelled = labelled.sort("key", "time")
    judged = labelled.select(pl.int_range(pl.len()).over("key") >= FIRST_ROWS).to_series().to_numpy()
    rows, truth = labelled.drop("anomaly"), labelled["anomaly"].to_numpy()[judged]

    def figures(flags):
        return precision_recall_fscore_support(truth, flags[judged], average="binary", zero_division=0)[:3]

    show(f"{name}: F-measure of flagging every row", figures(judged)[-1])
    for method, (find, usual, settings) in METHODS.items():
        results = {setting: figures(find(rows, setting)) for setting in settings}
        for figure, value in zip(("precision", "recall", "F-measure"), results[usual], strict=True):
            show(f"{name}, {method}: {figure}", value)
        show(f"{name}, {method}: best F-measure", max(result[-1] for result in results.values()))
        show(f"{name}, {method}: time", seconds(partial(find, rows, usual), repeats=2)[0], "s")


sampling_speed()
clustering_speed()
compare("made up", made_up(40_000, keys=10))
if len(sys.argv) > 1 and (skab := Path(sys.argv[1], "data/events/skab")).is_dir():
    labels = pl.read_parquet(skab / "labels.parquet")
    compare("SKAB", pl.read_parquet(skab / "readings.parquet").join(labels, on=["key", "time"]))
else:
    print("  SKAB: skipped, since it needs --data")
finish()
