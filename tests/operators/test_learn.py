import numpy as np
import polars as pl
import pytest
from pytest import approx
from sample import DAY, HOUR, MINUTE, START, assert_same, flow_of, series

import headwater as hw

RANDOM = np.random.default_rng


def table(key="a", step=HOUR, **columns):
    count = len(next(iter(columns.values())))
    return series([0] * count, step, key=key).drop("x").with_columns(pl.DataFrame(columns))


def learn(rows, labels=None, source=None, **settings):
    step = {"type": "learn", "target": "y", "model": "least_squares", "training": True, **settings}
    if labels is None:
        return hw.run(flow_of(step), {"rows": rows})
    return hw.run(flow_of(step | {"labels": "truth"}, others={"truth": source or {}}), {"rows": rows, "truth": labels})


def pairs(results):
    return results["step.training"].select("x", "label").rows()


def test_a_row_is_predicted_before_its_own_label_is_learned():
    out = learn(
        table(x=RANDOM(0).normal(size=3000), y=RANDOM(1).normal(size=3000)), model={"type": "neighbours", "count": 1}
    )["step"]
    assert abs(out.drop_nulls().select(pl.corr("prediction", "y")).item()) < 0.06


def test_the_running_figures_are_those_of_the_predictions():
    x = RANDOM(0).normal(size=600)
    out = learn(table(x=x, y=2 * x + RANDOM(1).normal(size=600)))["step"]
    errors = (out["prediction"] - out["y"]).drop_nulls()
    assert out["mae"][-1] == approx(errors.abs().mean())
    assert out["rmse"][-1] == approx((errors**2).mean() ** 0.5)
    assert out["fallback"].head(8).all() and not out["fallback"][20:].any()


def test_a_label_ahead_is_the_targets_later_value():
    assert pairs(learn(table(x=[1, 2, 3, 4, 5], y=[10, 20, 30, None, 50]), ahead="2h")) == [(1, 30), (3, 50)]


def test_a_row_never_gets_its_own_value_as_a_label_ahead():
    assert pairs(learn(table(x=range(9), y=range(9)), ahead="10m")) == []


def test_labels_of_unlisted_classes_count_as_missed():
    out = learn(table(x=range(200), y=["ok", "bad"] * 100), classes=["ok", "BAD"], model="last_value")["step"]
    assert out["accuracy"][-1] == approx(0.5, abs=0.01)


def test_no_failures_so_far_is_a_remark_and_no_error():
    results = learn(table(x=range(50)), table(y=[1.0]).head(0), target=None, within="5h", model="logistic")
    assert any("No row was followed" in note for note in results.notes)


def test_wobbling_stamps_find_their_labels_and_a_gap_finds_none():
    rows = table(x=range(8), y=range(8)).with_columns(
        pl.col("time") + pl.Series([0, 3, -2, 1, -4, 2, 0, -1]) * MINUTE / 6
    )
    assert pairs(learn(rows.filter(pl.col("x") != 4), ahead="1h")) == [(0, 1), (1, 2), (2, 3), (5, 6), (6, 7)]


def test_labels_from_a_slow_stream_are_learned_only_when_known():
    x = RANDOM(0).normal(size=24 * 70)
    out = learn(table(x=x), table(y=3 * x), {"delay": "50d"})["step"]
    assert out.filter(pl.col("time") < START + 50 * DAY)["prediction"].is_null().all()
    late = out.filter(pl.col("time") > START + 60 * DAY)
    assert late["prediction"].to_list() == approx((3 * late["x"]).to_list(), abs=0.02)


def test_labels_pushed_first_are_still_used_only_at_their_time():
    rows, labels = table(x=RANDOM(0).normal(size=200)), table(y=RANDOM(1).normal(size=200))
    step = {"type": "learn", "target": "y", "labels": "truth", "ahead": "30h"}
    pipeline = hw.Pipeline(flow_of(step, others={"truth": {}}))
    pipeline.push("truth", labels)
    pushed = pl.concat([pipeline.push("rows", rows)["step"], pipeline.flush()["step"]])
    assert_same(pushed, hw.run(flow_of(step, others={"truth": {}}), {"rows": rows, "truth": labels})["step"])


def test_rare_labels_go_to_the_row_of_their_time_or_within_the_tolerance():
    labels = pl.DataFrame({"key": "a", "time": [START + 3 * HOUR + 10 * MINUTE, START + 7 * HOUR], "y": [1.0, 2.0]})
    assert pairs(learn(table(x=range(10)), labels)) == [(3, 1), (7, 2)]
    assert pairs(learn(table(x=range(10)), labels, tolerance="1h")) == [(3, 1), (4, 1), (6, 2), (7, 2)]


def test_within_labels_the_rows_before_an_event():
    failure = pl.DataFrame({"key": "a", "time": [START + 6 * HOUR], "code": [7]})
    results = learn(table(x=range(7)), failure, target=None, within="2h", model="logistic")
    assert pairs(results) == [(x, x >= 4) for x in range(6)]


def test_an_event_that_is_reported_late_is_waited_for():
    failure = pl.DataFrame({"key": "a", "time": [START + 30 * HOUR], "came": [START + 50 * HOUR], "code": [7]})
    settings = {"source": {"arrived": "came"}, "target": None, "within": "10h", "model": "logistic"}
    patient, hasty = (learn(table(x=range(90)), failure, **settings, wait=wait) for wait in ("1d", "1h"))
    assert [x for x, label in pairs(patient) if label] == list(range(20, 30))
    assert any("1 labels came after" in note for note in hasty.notes)


def test_labels_that_never_come_take_bounded_memory_and_are_remarked_on(tmp_path):
    step = {"type": "learn", "target": "y", "labels": "truth", "model": "least_squares", "most_waiting": 50}
    inputs = {"rows": table(x=range(50_000), step=MINUTE), "truth": table("b", y=[1.0])}
    results = hw.run(flow_of(step, others={"truth": {}}), inputs, state=tmp_path)
    assert any("0 of 50,000 rows found their label" in note for note in results.notes)
    assert max(path.stat().st_size for path in tmp_path.glob("*.npz")) < 50_000


@pytest.mark.parametrize("model", ["logistic", "tree", "forest", "neighbours", "sklearn:DecisionTree", "lightgbm"])
def test_classes_of_text_are_found_by_themselves(model):
    x = RANDOM(0).uniform(0, 3, 2000)
    out = learn(table(x=x, y=np.array(["low", "high", "off"])[(x < 1) + 2 * (x > 2)]), model=model)["step"].tail(500)
    assert (out["prediction"] == out["y"]).mean() > 0.85
    assert out["accuracy"][-1] > 0.8 and out["f1"][-1] > 0.8
    assert out["confidence"].is_between(1 / 3, 1).all()


def test_the_probability_of_true_is_calibrated():
    x = RANDOM(0).normal(size=6000)
    chance = 1 / (1 + np.exp(2 - 2 * x))
    out = learn(table(x=x, y=RANDOM(1).random(6000) < chance), model="logistic")["step"]
    assert out["probability"].tail(500).to_numpy() == approx(chance[-500:], abs=0.04)
    hits = (out["prediction"] & out["y"]).sum()
    assert out["f1"][-1] == approx(2 * hits / (out["prediction"].sum() + out["y"].sum()), abs=0.04)


def test_a_fleets_model_serves_a_new_device_at_once():
    x = RANDOM(0).normal(size=300)
    late = table("new", x=[1.0], y=[None]).with_columns(pl.col("time") + 20 * DAY, pl.col("y").cast(float))
    rows = pl.concat([table(x=x, y=2 * x), late])
    assert learn(rows, per="fleet")["step"].filter(key="new")["prediction"].item() == approx(2, abs=0.01)
    assert learn(rows)["step"].filter(key="new")["prediction"].item() is None


def test_the_top_features_are_kept_and_the_others_no_longer_count():
    x = RANDOM(0).normal(size=(30, 2500))
    rows = table(**{f"x{i}": column for i, column in enumerate(x)}, y=np.abs(x[3]) * 2 + x[17])
    errors = [learn(rows, model="neighbours", top=top)["step.scored"]["error"].tail(400).mean() for top in (None, 2)]
    assert errors[1] < 0.3 * errors[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "forrest"}, 'Did you mean "forest"'),
        ({"model": {"type": "forest", "tres": 3}}, 'Did you mean "trees"'),
        ({"model": "sklearn:Rigde"}, 'Did you mean "Ridge"'),
        ({"model": "river:tree.Nothing"}, "must be like"),
        ({"model": "river:linear_model.LogisticRegression"}, "needs a regressor"),
        ({"features": ["x", "y"]}, "the target itself"),
        ({"target": None}, "needs a `target`"),
        ({"task": "classification"}, "Use logistic"),
        ({"frozen": True}, "Name it in `load`"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(hw.HeadwaterError, match=message):
        learn(table(x=[1.0], y=[1.0]), **settings)
