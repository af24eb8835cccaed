"""The online models, on made-up streams whose best answer is known."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sample import DAY, MINUTE, START, apply, flow_of, series

import headwater as hw
from headwater.store.checkpoint import read_checkpoint

ONLINE = ["least_squares", "tree", "forest", "neighbours"]


def rows_of(x, y, step=MINUTE):
    times = pl.datetime_range(START, START + (len(y) - 1) * step, step, eager=True)
    return pl.DataFrame({"key": "a", "time": times, **{f"x{i}": column for i, column in enumerate(x)}, "y": y})


def predict(model, x, y, **settings):
    return apply({"type": "learn", "target": "y", "model": model, **settings}, rows_of(x, y))["prediction"].to_numpy()


def uniform(width, count, seed=0):
    return np.random.default_rng(seed).random((width, count))


def noise(count):
    return np.random.default_rng(9).normal(size=count)


def test_least_squares_agrees_with_the_batch_solution():
    x = uniform(5, 2000) * np.array([[1], [1e6], [1e-4], [1], [50]]) + 1e3
    y = np.array([1, 2e-6, 3e4, 0, -0.1]) @ x + 0.1 * noise(2000)
    design = np.vstack([(x - x.mean(axis=1)[:, None]) / x.std(axis=1)[:, None], np.ones(2000)]).T
    best = design[-1] @ np.linalg.lstsq(design[:-1], y[:-1])[0]
    assert predict({"type": "least_squares", "memory": 10**9}, x, y)[-1] == approx(best, abs=0.003)


def test_least_squares_stays_sound_with_features_that_are_constant_or_copies():
    x = uniform(1, 200_000)[0]
    features = [x, 2 * x, np.where(np.arange(len(x)) < 50, x, 1.0), np.ones(len(x))]
    errors = predict({"type": "least_squares", "memory": 100}, features, 5 * x + 0.01 * noise(len(x))) - 5 * x
    assert np.abs(errors[-1000:]).max() < 0.03


@pytest.mark.parametrize("model", ONLINE)
def test_a_feature_of_millions_needs_no_scaling(model):
    x = 2e6 * uniform(1, 2000)
    predictions = predict(model, x, 10 + x[0] / 1e6)
    assert predictions[50:].min() > 8 and predictions[50:].max() < 14
    assert predictions[-200:] == approx(10 + x[0, -200:] / 1e6, abs=0.05)


@pytest.mark.parametrize("model", ONLINE)
def test_bad_values_are_soon_forgotten(model):
    x = uniform(3, 4000)
    y = 20 + 3 * x[0] - x[1] + 0.1 * noise(4000)
    bad_x, bad_y = x.copy(), y.copy()
    bad_x[0, [500, 600, 700]] = bad_y[[800, 900, 1000]] = np.nan, np.inf, 65535
    clean, hurt = (np.abs(predict(model, *data) - y)[1500:].mean() for data in ((x, y), (bad_x, bad_y)))
    assert hurt < 1.05 * clean


def test_a_flag_that_is_rare_is_still_learned():
    x = uniform(2, 30_000)
    x[1] = np.arange(30_000) % 5000 == 4999
    assert predict("least_squares", x, x[0] + x[1])[-1] == approx(x[0, -1] + 1, abs=0.05)


@pytest.mark.parametrize("model", ["tree", "forest"])
def test_trees_find_a_feature_that_only_changes_anothers_slope(model):
    x = uniform(6, 20_000)
    y = np.where(x[0] > 0.3, 4 * x[1], -4 * x[1])
    assert np.abs(predict(model, x, y) - y)[-2000:].mean() < 0.25


def test_a_forest_replaces_its_trees_after_a_drift():
    x = uniform(4, 30_000)
    y = np.where(np.arange(30_000) < 20_000, np.sin(12 * x[0]), np.sin(12 * x[1]))
    forest, tree = (np.abs(predict({"type": m, "megabytes": 0.2}, x, y) - y) for m in ("forest", "tree"))
    assert forest[-1000:].mean() < 1.5 * forest[9000:10_000].mean()
    assert forest[-1000:].mean() < 0.7 * tree[-1000:].mean()


def test_neighbours_agree_with_a_search_by_hand():
    x, y = uniform(3, 400) * np.array([[1], [100], [0.01]]), noise(400)
    scaled = (x / x[:, 7:-1].std(axis=1)[:, None]).T
    nearest = np.argsort(((scaled[-101:-1] - scaled[-1]) ** 2).sum(axis=1))[:3]
    assert predict({"type": "neighbours", "count": 3, "memory": 100}, x, y)[-1] == approx(y[-101:-1][nearest].mean())


@pytest.mark.parametrize(
    ("model", "back"),
    [("last_value", 30), ("last_day", 48), ("last_week", 168), ({"type": "last_day", "average": 3}, 72)],
)
def test_a_baseline_repeats_the_latest_known_label(model, back):
    out = apply({"type": "learn", "target": "x", "ahead": "30h", "model": model}, series(range(500)))
    assert out["prediction"][-1] == 499 + 30 - back


def test_a_days_baseline_follows_the_local_clock():
    rows = series(range(72), start=START + 88 * DAY)  # the clocks change on the third day
    out = apply({"type": "learn", "target": "x", "model": "last_day"}, rows, timezone="Europe/Berlin")
    assert (out["x"] - out["prediction"])[[40, 60]].to_list() == [24, 23]


@pytest.mark.parametrize("count", [10_000, 300_000])
def test_a_forest_of_24_features_takes_half_a_megabyte(tmp_path, count):
    x = uniform(24, count)
    hw.run(flow_of({"type": "learn", "target": "y"}), {"rows": rows_of(x, np.sin(9 * x).sum(axis=0))}, state=tmp_path)
    arrays = read_checkpoint(next(tmp_path.glob("*.npz"))).arrays
    assert 400_000 < sum(array.nbytes for array in arrays.values()) / 2 <= 500_000  # the keyless slot has one too
