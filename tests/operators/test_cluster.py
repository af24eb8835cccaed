import numpy as np
import polars as pl
import pytest
from sample import HOUR, START, assert_same, flow_of, series

import headwater as hw

CENTRES = np.array([[0.0, 5000], [0.01, 1000], [0.02, 9000]])
NOISE = np.array([0.0005, 200])


def table(points, key="a"):
    return series(points[:, 0], key=key).with_columns(y=pl.Series(points[:, 1], nan_to_null=True))


def modes(count, seed=0, centres=CENTRES):
    """Two columns of very different scales, which take turns among some modes."""
    return centres[np.arange(count) % len(centres)] + np.random.default_rng(seed).normal(0, NOISE, (count, 2))


def run(readings, threads=None, **step):
    flow = flow_of({"type": "cluster", **step})
    flow["steps"]["clusters"] = {"type": "select", "input": "step.clusters"}
    results = hw.run(flow, {"rows": readings}, threads=threads)
    return results["step"], results["step.scores"], results["clusters"]


def centres(clusters):
    return clusters.sort("x_centre").select("x_centre", "y_centre").to_numpy()


def assert_near(found, expected):
    assert (abs(found - expected) < NOISE / 2).all()


@pytest.mark.parametrize("distance", [{}, {"distance": "manhattan"}, {"distance": "minkowski", "power": 3}])
def test_each_window_has_the_modes_under_the_same_numbers(distance):
    _, scores, clusters = run(table(modes(5000)), clusters=3, **distance)
    assert clusters["time"].unique().sort().to_list() == [START + (n * 500 + 499) * HOUR for n in range(10)]
    for window in clusters.partition_by("time"):
        assert_near(centres(window), CENTRES)
        assert (window["size"].sum(), window["rows"][0]) == (256, 500)
    assert scores["cluster"][:500].is_null().all()
    assert [scores["cluster"][500 + mode :: 3].n_unique() for mode in range(3)] == [1, 1, 1]


def test_centres_and_squared_errors_are_those_of_the_nearest_points():
    points = np.random.default_rng(1).normal(0, NOISE, (200, 2))
    clusters = run(table(points), rows=200)[2]
    found, ordered = clusters.select("x_centre", "y_centre").to_numpy(), np.sort(points, axis=0)
    costs = (((points[:, None] - found) / (ordered[-11] - ordered[10])) ** 2).sum(axis=2)
    for place, cluster in enumerate(clusters.to_dicts()):
        own = costs.argmin(axis=1) == place
        assert cluster["size"] == own.sum()
        assert found[place] == pytest.approx(points[own].mean(axis=0))
        assert [cluster["x_sse"], cluster["y_sse"]] == pytest.approx(((points[own] - found[place]) ** 2).sum(axis=0))
        assert (cluster["sse"], cluster["total_sse"]) == pytest.approx((costs[own, place].sum(), costs.min(1).sum()))


def test_manhattan_centres_are_medians():
    values = np.random.default_rng(0).exponential(1, 101)
    assert run(series(values), clusters=1, distance="manhattan")[2]["x_centre"].item() == np.median(values)


def test_rows_between_the_modes_are_one_event_that_names_column_and_cluster():
    points = modes(1500)
    points[700:703] = [[0, 7000], [0, 7500], [0, 7000]]
    found, scores, clusters = run(table(points), clusters=3)
    number = clusters.sort("x_centre")["cluster"][0]
    opening, closing = found.to_dicts()
    assert (opening["start"], opening["end"], closing["end"]) == (START + 700 * HOUR, None, START + 703 * HOUR)
    assert (closing["id"], closing["kind"], closing["cluster"]) == (opening["id"], "outlier", number)
    assert closing["score"] == scores["score"][701] > opening["score"]
    assert closing["detail"] == f"y read 7500, and the nearest cluster, {number}, lies at 5023."
    assert scores["alarm"].arg_true().to_list() == [700]


def test_cosine_sees_proportions_and_not_sizes():
    random = np.random.default_rng(0)
    points = (np.array([[1, 3], [3, 1]] * 500) + random.normal(0, 0.05, (1000, 2))) * random.uniform(1, 9, (1000, 1))
    points[600], points[800] = [100, 300], [10, 10]
    found = run(table(points), clusters=2, distance="cosine")[0]
    assert found["start"].unique().to_list() == [START + 800 * HOUR]


@pytest.mark.parametrize("distance", ["euclidean", "manhattan"])
def test_missing_and_wild_values_move_no_centre(distance):
    points = modes(1000)
    points[::7, 0] = points[::11, 1] = np.nan
    points[[3, 100, 600, 800], 1] = [1e30, -1e300, 1e30, 65535]
    found, scores, clusters = run(table(points), clusters=3, size=500, distance=distance)
    for window in clusters.partition_by("time"):
        assert_near(centres(window), CENTRES)
    assert found["start"].unique().sort().to_list() == [START + 600 * HOUR, START + 800 * HOUR]
    assert scores["score"][770] is None


def test_a_column_that_is_missing_for_a_window_comes_back():
    points = modes(1500)
    points[500:1000, 1] = np.nan
    found, _, clusters = run(table(points), clusters=3)
    _, without, after = clusters.partition_by("time")
    assert without["y_centre"].is_null().all() and without["y_sse"].is_null().all()
    assert_near(centres(after), CENTRES)
    assert found.is_empty()


@pytest.mark.parametrize("seed", range(5))
def test_a_lasting_change_is_an_event_until_the_next_window_has_learned_it(seed):
    moved = CENTRES + np.array([1, 0])
    found, _, clusters = run(table(np.vstack([modes(1000), modes(1000, 1, moved)])), clusters=3, seed=seed)
    assert found.drop_nulls().select("start", "end").rows() == [(START + 1000 * HOUR, START + 1500 * HOUR)]
    assert_near(centres(clusters.tail(3)), moved)


def test_a_few_outliers_get_no_cluster_of_their_own():
    points = modes(1500)
    points[50::100] = [0.03, 100]
    assert run(table(points), size=500)[1]["alarm"].sum() == 10


def test_a_flat_sensor_has_one_cluster_and_its_jump_is_an_event():
    found, _, clusters = run(series([20] * 600 + [21] + [20] * 9))
    assert clusters.select("cluster", "x_centre", "sse").row(0) == (1, 20, 0)
    assert clusters["cluster"].to_list() == [1, 1]
    assert found["start"].to_list() == [START + 600 * HOUR] * 2


@pytest.mark.parametrize(("width", "most"), [(1, 0.007), (3, 0.001), (20, 0.001)])
def test_plain_noise_seldom_gives_an_alarm(width, most):
    noise = np.random.default_rng(0).normal(size=(width, 10_000))
    readings = series(noise[0]).with_columns(pl.Series(f"c{i}", column) for i, column in enumerate(noise[1:]))
    assert run(readings)[1]["alarm"].mean() < most


def test_a_window_with_too_few_rows_is_joined_to_the_next():
    clusters = run(table(modes(48)).with_columns(pl.col("time") + HOUR), every="6h", clusters=1)[2]
    assert clusters.select("time", "rows").rows() == [(START + 24 * HOUR, 24), (START + 48 * HOUR, 24)]
    assert all(frame.is_empty() for frame in run(series([1, None, 3]))[::2])


def test_weights_decide_what_is_learned():
    readings = table(modes(900)).with_columns(trust=(pl.col("y") > 3000).cast(pl.Float64))
    assert_near(centres(run(readings, rows=900, clusters=2, weight="trust")[2]), CENTRES[[0, 2]])


def test_no_stream_depends_on_batches_or_threads(small_batches):
    readings = pl.concat(table(modes(700, seed), key) for seed, key in enumerate("abc"))
    step = {"rows": 90, "every": "1w", "size": 40, "threshold": 2}
    whole = run(readings, 1, **step)
    small_batches()
    for ours, expected in zip(run(readings, 3, **step), whole, strict=True):
        assert_same(ours, expected)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"distance": "cosine"}, "at least two"),
        ({"distance": "minkowski"}, "go together"),
        ({"power": 3}, "go together"),
        ({"clusters": 60}, "at least 300"),
        ({"columns": "z"}, "no column"),
    ],
)
def test_mistakes_are_explained(step, words):
    with pytest.raises(hw.HeadwaterError, match=words):
        run(series([1]), **step)
