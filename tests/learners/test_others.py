"""Models of other libraries and programs, and the store."""

import io
import json
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import polars as pl
import pytest
from pytest import approx
from river.linear_model import LinearRegression
from river.optim import SGD
from sample import DAY, HOUR, START, assert_same, flow_of, series, simulated
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import headwater as hw
from headwater.cli import main
from headwater.learners import estimators
from headwater.store.checkpoint import read_checkpoint, write_checkpoint


def line(count=400, slope=2.0, key="a"):
    return series(np.random.default_rng(0).normal(size=count), key=key).with_columns(y=slope * pl.col("x"))


def learn(rows, folder=".", state=None, **settings):
    flow = flow_of({"type": "learn", "target": "y", **settings}, models=str(folder))
    return hw.run(flow, {"rows": rows}, state=state)


class Newest(RegressorMixin, BaseEstimator):
    """Answers with the newest label that it was fitted to, and the number of rows as thousandths."""

    def fit(self, x, y):
        time.sleep(0.01)
        self.answer_ = y[-1] + len(y) / 1000
        return self

    def predict(self, x):
        return np.full(len(x), self.answer_)


def test_a_fit_takes_effect_at_a_fixed_later_time_from_a_bounded_history():
    rows = series([0.0] * 200).with_columns(y=pl.int_range(200).cast(float))
    model = {"type": "sklearn", "estimator": Newest(), "history": 50, "refit": "2d", "after": "5h"}
    out = learn(rows, model=model)["step"].filter(~pl.col("fallback"))
    changes = out.group_by(pl.col("prediction").round(3), maintain_order=True).agg(pl.first("y"))
    assert changes.rows() == [(38.032, 43), (70.05, 75), (118.05, 123), (166.05, 171)]


def test_a_restart_during_a_fit_changes_nothing(tmp_path):
    model = {"type": "sklearn", "estimator": "RandomForest", "options": {"n_estimators": 3}, "after": "2d"}
    learn(line().head(150), state=tmp_path, model=model)
    assert_same(learn(line(), state=tmp_path, model=model)["step"], learn(line(), model=model)["step"])


def test_a_diverging_model_gives_way_for_its_key_alone():
    rows = pl.concat([line(), line(key="big").with_columns(pl.col("x") * 1000)])
    results = learn(rows, model=LinearRegression(optimizer=SGD(0.1)))
    late = results["step"].filter(pl.col("time") > START + 10 * DAY)
    assert dict(late.group_by("key").agg(pl.mean("fallback")).rows()) == {"a": 0, "big": 1}
    assert late["prediction"].abs().max() < 10
    assert any("A baseline stood in" in note for note in results.notes)


def test_rivers_state_is_saved_only_if_pickle_is_allowed(tmp_path):
    with pytest.raises(hw.HeadwaterError, match="pickle: true"):
        learn(line(), state=tmp_path, model="river:linear_model.LinearRegression")
    pipeline = hw.Pipeline(flow_of({"type": "learn", "target": "y", "model": LinearRegression()}))
    assert pipeline.push("rows", line())["step"].height + pipeline.flush()["step"].height == 400
    with pytest.raises(hw.HeadwaterError, match="pickle: true"):
        pipeline.save(tmp_path / "saved")


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        rows, script = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["instances"], self.server.script
        self.server.tokens.append(self.headers["Authorization"])
        act = script.pop(0) if script else None
        time.sleep(act == "slow")
        self.send_response(act if isinstance(act, int) else 200)
        self.end_headers()
        answers = {"predictions": [row["x"] and 2 * row["x"] + self.server.offset for row in rows]}
        self.wfile.write(act if isinstance(act, bytes) else json.dumps(answers).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service():
    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        server.script, server.tokens, server.offset, server.handle_error = [], [], 0, lambda *_: None
        server.url = f"http://127.0.0.1:{server.server_port}/predict"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_service_is_asked_again_after_a_time_out_and_an_error(service, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    service.script += ["slow", 503]
    out = learn(line(), model={"type": "http", "url": service.url, "timeout": "500ms", "token": "$TOKEN"})["step"]
    assert out["prediction"].to_list() == out["y"].to_list()
    assert set(service.tokens) == {"Bearer sesame"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(404, "answered 404"), (b"<html>", "cannot be used"), (b'{"predictions": [1]}', "1 predictions for 400 rows")],
)
def test_a_failing_service_gives_way_and_says_why(service, reply, cause):
    service.script.append(reply)
    results = learn(line(), model=service.url)
    assert results["step"]["fallback"].all() and results["step"]["prediction"][-1] is not None
    assert any(cause in note for note in results.notes)
    assert len(service.tokens) == 1


def test_a_live_run_logs_the_replies_so_that_verify_asks_nobody(service, live, tmp_path):
    (tmp_path / "in").mkdir()
    line(30).write_csv(tmp_path / "in" / "rows.csv")
    step = {"type": "learn", "input": "rows", "model": service.url, "features": "x"}
    run = live({"sources": {"rows": {"type": "folder", "path": "in"}}, "steps": {"step": step}})
    assert run.rows("step", 30)["prediction"].to_list() == approx(line(30)["y"].to_list())
    run.stop()
    service.offset, asked = 1, len(service.tokens)
    assert main(["verify", "--state", str(run.state)]) == 0
    assert len(service.tokens) == asked


@pytest.mark.parametrize("model", ["forest", "sklearn:Ridge", "lightgbm"])
def test_a_stored_model_goes_on_as_if_it_had_not_stopped(tmp_path, model):
    rows = pl.concat([line(), line(slope=-1, key="b")])
    early = pl.col("time") < START + 300 * HOUR
    learn(rows.filter(early), tmp_path, model=model, save="first")
    later = learn(rows.filter(~early), tmp_path, load="first")["step"]
    assert later["prediction"].to_list() == learn(rows, model=model)["step"].filter(~early)["prediction"].to_list()


def test_versions_have_scores_and_a_frozen_one_stays_as_it_is(tmp_path, capsys):
    for slope in (2, 5):
        learn(line(slope=slope), tmp_path, model="least_squares", per="fleet", save="slope")
    listed = hw.list_models(tmp_path)
    assert listed.select("name", "version", "type").rows() == [("slope", v, "least_squares") for v in (1, 2)]
    assert listed["mae"].is_between(0, 0.05).all()
    for name, slope in (("slope@1", 2), ("slope", 5)):
        out = learn(line(slope=-3, key="new"), tmp_path, load=name, frozen=True)["step"].head(15)
        assert out["prediction"].to_list() == approx((slope * out["x"]).to_list(), abs=0.01)
    assert main(["models", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("least_squares") == 2


def test_a_frozen_model_predicts_text_without_any_labels(tmp_path):
    learn(
        line().with_columns(y=pl.when(pl.col("x") > 0).then(pl.lit("up")).otherwise(pl.lit("down"))),
        tmp_path,
        save="sign",
    )
    assert learn(series([-2, 2]), tmp_path, load="sign", target=None)["step"]["prediction"].to_list() == ["down", "up"]


def test_a_forecasts_model_can_be_stored_too(tmp_path):
    rows, step = simulated(devices=3, days=40), {"type": "forecast"}
    hw.run(flow_of(step | {"model": "tree", "per": "fleet", "save": "load"}, models=str(tmp_path)), {"rows": rows})
    out = hw.run(flow_of(step | {"load": "load", "frozen": True}, models=str(tmp_path)), {"rows": rows})["step"]
    assert out["fallback"].mean() < 0.05


def test_an_estimator_fitted_to_an_exported_table_can_be_added(tmp_path):
    rows = line().with_columns(y=pl.col("x") > 0.5)
    table = learn(rows, training=True)["step.training"]
    forest = RandomForestClassifier(10, random_state=0).fit(table.select("x"), table["label"])
    out = learn(rows, tmp_path, load=hw.save_model(forest, "own", folder=tmp_path))["step"]
    assert out["probability"].to_list() == approx(forest.predict_proba(rows.select("x"))[:, 1])
    assert out["prediction"].dtype == pl.Boolean


def test_code_neither_enters_the_store_nor_comes_out_of_it(tmp_path):
    with_code = make_pipeline(FunctionTransformer(json.loads), Newest())
    with_code[0].n_features_in_ = 1
    with pytest.raises(hw.HeadwaterError, match=r"json\.loads"):
        hw.save_model(with_code, "own", features=["x"], folder=tmp_path)

    learn(line(), tmp_path, model="sklearn:Ridge", save="ridge")
    path, script = tmp_path / "ridge" / "1.npz", tmp_path / "script.py"
    script.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    saved = read_checkpoint(path)
    for type_ in ("sklearn", "river"):
        saved.about["model"] = {"type": type_, "estimator": f"{script}:make"}
        write_checkpoint(path, saved)
        with pytest.raises(hw.HeadwaterError, match="cannot be loaded"):
            learn(line(), tmp_path, load="ridge")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["sklearn.datasets._base.NamedTemporaryFile", "sklearn.datasets._base.Path"])
def test_what_scikit_learn_merely_imports_is_not_trusted(name):
    module, _, class_ = name.rpartition(".")
    with zipfile.ZipFile(io.BytesIO(estimators.dumped(Ridge()))) as honest:
        schema = json.loads(honest.read("schema.json")) | {"__module__": module, "__class__": class_}
    with zipfile.ZipFile(forged := io.BytesIO(), "w") as file:
        file.writestr("schema.json", json.dumps(schema))
    with pytest.raises(hw.HeadwaterError, match=class_):
        estimators.loaded(forged.getvalue())


@pytest.mark.parametrize(
    "name", ["KNeighbors", "DecisionTree", "GradientBoosting", "HistGradientBoosting", "SVR", "MLP"]
)
@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_the_usual_estimators_survive_a_restart(tmp_path, name):
    learn(line(50), state=tmp_path, model=f"sklearn:{name}")
    assert not learn(line(60), state=tmp_path, model=f"sklearn:{name}")["step"]["fallback"].tail(10).any()


def test_an_estimator_that_cannot_be_saved_is_refused_at_the_start(tmp_path):
    with pytest.raises(hw.HeadwaterError, match="Newest"):
        learn(line(3), state=tmp_path, model=Newest())


def test_a_stored_ensemble_also_serves_new_devices(tmp_path):
    learn(line(), tmp_path, model=RandomForestRegressor(3), save="own")
    assert not learn(line(key="new"), tmp_path, load="own")["step"]["fallback"][100:].any()


@pytest.mark.parametrize("model", ["least_squares", {"type": "sklearn", "estimator": "Ridge", "after": "20d"}])
def test_a_frozen_model_gives_one_answer_whatever_comes(tmp_path, model):
    learn(line(), tmp_path, model=model, save="line")
    rows = series([30.0] * 600).with_columns(y=pl.lit(55.0))
    answers = [learn(rows, tmp_path, load="line", frozen=True, target=target)["step"] for target in ("y", None)]
    assert answers[0]["prediction"].head(5).to_list() == answers[1]["prediction"].head(5).to_list()
    assert answers[1]["prediction"].unique().to_list() == [approx(60, rel=0.05)]


def test_a_run_that_goes_on_keeps_the_version_that_it_loaded(tmp_path, caplog):
    settings = {"folder": tmp_path / "models", "load": "line", "save": "line"}
    learn(line(), tmp_path / "models", model="least_squares", save="line")
    learn(line(100, slope=3), state=tmp_path / "state", **settings)
    resumed = learn(line(200, slope=3), state=tmp_path / "state", **settings)["step"]
    assert_same(resumed, learn(line(200, slope=3), tmp_path / "models", load="line@1")["step"])
    assert not caplog.records


def test_a_fleets_model_is_kept_once(tmp_path):
    learn(pl.concat(line(20, key=str(key)) for key in range(50)), state=tmp_path, per="fleet")
    assert (tmp_path / "checkpoint.npz").stat().st_size < 600_000
