import subprocess
import sys
from collections import Counter
from itertools import permutations, product

import numpy as np
import polars as pl
import pytest
from bench import Bench
from sample import DAY, MINUTE, apply, assert_same, at, flow_of, series

import headwater as hw
from headwater import sampling

WEIGHTS, TRIALS = [1, 4, 0, 2, 0.5, 3], 4000


def sampled(readings, **step):
    return apply({"type": "sample", **step}, readings)


def chances(weights, size, replace):
    """Of each sample, by the paper's first algorithm: one draw after the other."""
    found, usable = Counter(), np.flatnonzero(weights).tolist()
    for draws in product(usable, repeat=size) if replace else permutations(usable, size):
        left, chance = sum(weights), 1.0
        for item in draws:
            chance *= weights[item] / left
            left -= 0 if replace else weights[item]
        found[tuple(sorted(draws))] += chance
    return found


def assert_distributed(samples, expected):
    """Pearson's statistic is within four deviations of its mean."""
    counts, freedom = Counter(map(tuple, samples)), len(expected) - 1
    assert set(counts) <= set(expected)
    statistic = sum((counts[key] - p * len(samples)) ** 2 / (p * len(samples)) for key, p in expected.items())
    assert statistic < freedom + 4 * np.sqrt(2 * freedom)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("size", [1, 3])
class TestEachSampleIsAsLikelyAsBySuccessiveDraws:
    def test_uniform(self, size, replace):
        samples = [sampling.uniform(7, size, replace=replace, seed=seed) for seed in range(TRIALS)]
        assert_distributed(samples, chances([1] * 7, size, replace))

    @pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
    def test_weighted(self, size, replace, unit):
        weights = np.multiply(WEIGHTS, unit)
        samples = [sampling.weighted(weights, size, replace=replace, seed=seed) for seed in range(TRIALS)]
        assert_distributed(samples, chances(WEIGHTS, size, replace))

    @pytest.mark.parametrize("weight", [None, "w"])
    def test_the_step(self, size, replace, weight):
        rows = series([*range(6)] * TRIALS, MINUTE).with_columns(w=pl.Series(WEIGHTS * TRIALS, strict=False))
        drawn = sampled(rows, size=size, rows=6, weight=weight, replace=replace)["x"].to_numpy()
        assert_distributed(drawn.reshape(TRIALS, size), chances(WEIGHTS if weight else [1] * 6, size, replace))


def test_a_uniform_sample_of_a_vast_range_is_quick_and_even():
    chosen = sampling.uniform(10**12, 5000, seed=0)
    assert len(set(chosen)) == 5000
    assert_distributed(chosen[:, None] // 10**11, {(tenth,): 0.1 for tenth in range(10)})


@pytest.mark.parametrize("replace", [False, True])
def test_a_stream_gives_the_sample_that_its_array_does(replace):
    weights = np.random.default_rng(0).random(10_000)
    streamed = sampling.reservoir(iter(range(10_000)), 50, weight=weights.__getitem__, replace=replace, seed=3)
    assert streamed == sampling.weighted(weights, 50, replace=replace, seed=3).tolist()


def test_small_populations():
    assert sampling.reservoir("abc", 5) == ["a", "b", "c"]
    assert sampling.reservoir([], 5, replace=True) == sampling.reservoir("abc", 0) == []
    assert sampling.uniform(1, 3, replace=True).tolist() == [0, 0, 0]
    assert len(sampling.uniform(0, 0)) == len(sampling.weighted([1], 0)) == len(sampling.stratified([], 5)) == 0


def test_without_a_seed_each_sample_is_another():
    assert sampling.uniform(10**9, 5).tolist() != sampling.uniform(10**9, 5).tolist()


def test_strata_get_what_they_need_or_their_share_of_the_limit():
    counts = [10_000, 400, 20, 0]  # they need 384.6, 200 and 19.05
    assert sampling.allocate(counts, 1000).tolist() == [385, 200, 20, 0]
    assert sampling.allocate(counts, 100).tolist() == [63, 33, 3, 0]
    assert sampling.allocate(counts, 10).tolist() == [6, 3, 1, 0]
    assert sampling.allocate([900, 100], 50, margin=0).tolist() == [45, 5]


def test_the_step_and_the_function_allocate_alike():
    labels = np.random.default_rng(0).permutation(["run"] * 10_000 + ["idle"] * 400 + ["fault"] * 20)
    expected = {"run": 63, "idle": 33, "fault": 3}
    assert Counter(labels[sampling.stratified(labels, 100, seed=0)]) == expected
    drawn = sampled(series(range(len(labels)), MINUTE).with_columns(mode=labels), by="mode")
    assert Counter(drawn["mode"]) == expected
    assert drawn["time"].is_sorted()
    assert drawn["stands_for"].sum() == pytest.approx(len(labels))


def test_within_a_stratum_early_and_late_rows_are_equally_likely():
    rows = series([*range(12)] * TRIALS, MINUTE).with_columns(late=pl.col("x") >= 4)
    drawn = sampled(rows, by="late", size=3, margin=0, rows=12)["x"].to_numpy().reshape(TRIALS, 3)
    assert_distributed(drawn[:, :1], chances([1] * 4, 1, False))
    assert_distributed(drawn[:, 1:] - 4, chances([1] * 8, 2, False))


def test_missing_labels_are_a_stratum_and_surplus_ones_share_the_last():
    drawn = sampled(series([None] * 6 + [1, 2, 3] * 2), by="x", strata=2, size=4, margin=0)
    assert (drawn["x"].null_count(), drawn["stands_for"].to_list()) == (2, [3] * 4)


def test_rows_without_a_usable_weight_are_never_drawn():
    assert sampled(series([None, 0, -1, 2, float("inf"), 1e30]), weight="x")["x"].to_list() == [2, 1e30]


def test_a_window_closes_by_count_or_by_time_whichever_comes_first():
    drawn = sampled(series(range(7), start=at("01:00")), rows=4, every="6h")
    assert drawn["window_end"].to_list() == [at("04:00")] * 4 + [at("06:00")] * 2 + [at("12:00")]


def test_days_follow_the_time_zone():
    drawn = apply({"type": "sample", "size": 1, "every": "1d"}, series(range(30)), timezone="Europe/Berlin")
    assert drawn["window_end"].to_list() == [at("23:00"), at("23:00") + DAY]


def test_a_silent_devices_window_closes_by_the_clock():
    bench = Bench({"few": {"type": "sample", "input": "rows", "every": "1h"}}, now="10:30")
    assert bench.send({"time": at("10:30").isoformat(), "x": 1}).wait("10:59")["few"].is_empty()
    assert bench.wait("11:01")["few"].select("x", "window_end").rows() == [(1, at("11:00"))]


def test_each_key_and_each_seed_has_its_own_random_stream():
    both = pl.concat([series(range(500), key=key) for key in "ab"])
    drawn = sampled(both, size=5)
    assert drawn["x"].n_unique() > 5
    assert_same(sampled(both.filter(key="b"), size=5), drawn.filter(key="b"))
    assert not sampled(both, size=5, seed=1).equals(drawn)


def test_batches_and_threads_do_not_change_a_stratified_sample(small_batches):
    rows = pl.concat([series(np.arange(900) % 7 % 3, key=key) for key in "abc"])
    step = {"type": "sample", "by": "x", "size": 9, "rows": 50, "every": "3d", "replace": True}
    whole = apply(step, rows)
    small_batches()
    assert_same(hw.run(flow_of(step), {"rows": rows}, threads=3)["step"], whole)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: sampling.weighted([1, 0, 2], 3), "from 2 items"),
        (lambda: sampling.weighted([0, 0], 1, replace=True), "weight above 0"),
        (lambda: sampling.weighted([1, np.nan], 1), "missing, negative"),
        (lambda: sampling.weighted([1, -1], 1), "missing, negative"),
        (lambda: sampling.uniform(5, 1.5), "whole number"),
        (lambda: sampling.stratified([1, 2], 1, weights=[1]), "one label for each"),
        (lambda: sampling.stratified(["a", None], 1), "missing ones"),
        (lambda: sampled(series([1]), weight="y"), "no column"),
        (lambda: sampled(series([1]), margin=0.1), "needs `by`"),
        (lambda: sampled(series([1]), size=10**9), "smaller samples"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(hw.HeadwaterError, match=words):
        mistake()


def test_importing_headwater_still_loads_no_numba():
    subprocess.run([sys.executable, "-c", "import sys, headwater; assert 'numba' not in sys.modules"], check=True)


def test_a_very_large_draw_follows_the_weights_too():
    weights = np.tile([0.0, 1.0, 3.0], 1_000_000)
    shares = np.bincount(sampling.weighted(weights, 30_000, seed=0) % 3) / 30_000
    assert shares == pytest.approx([0, 0.25, 0.75], abs=0.01)
