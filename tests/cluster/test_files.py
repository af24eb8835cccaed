"""Runs on files, on two nodes."""

import gc
import gzip
import os
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import suppress
from dataclasses import replace

import polars as pl
import psutil
import pytest
from sample import DAY, START, assert_same, flow_of, simulated
from scenarios import rejections, scenario
from servers import eventually, free_port

import headwater as hw
from headwater.cli import main
from headwater.store.staging import files_in
from headwater.store.table import Table


@pytest.fixture
def on(ray_connection, tmp_path):
    return lambda workers, storage=tmp_path: replace(ray_connection, workers=workers, storage=str(storage))


def fleet(folder, days=10):
    """Three files that overlap, with a correction, a bad stamp and a fault. And the weather."""
    rows = simulated(devices=9, days=days).with_columns(pl.col("time").dt.strftime("%FT%TZ"))
    rows = rows.with_columns(load=pl.when(pl.int_range(pl.len()).is_between(300, 305)).then(900).otherwise("load"))
    rows[:900].write_csv(folder / "a.csv")
    pl.concat([rows[900:], rows[5].with_columns(time=pl.lit("soon"))]).write_csv(folder / "b.csv")
    rows[100].with_columns(load=1.5).write_parquet(folder / "c.parquet")
    simulated("forecasts", days=days).drop("key").write_parquet(folder / "weather.parquet")
    return ["a.csv", "b.csv", "c.parquet"]


def table(path):
    return pl.read_parquet(f"{path}/*.parquet" if files_in(path) else str(path))


@pytest.mark.parametrize("seed", range(24))
def test_random_flows_give_what_one_process_does(seed, on, monkeypatch):
    flow, inputs, _ = scenario(seed)
    flow["forget_after"] = "1d" if seed % 4 < 2 else "400d"
    if seed % 3:
        inputs["weather"] = (
            inputs["weather"].filter(key="a").with_columns(key=pl.lit("s")).drop(["key"] * (seed % 3 == 1))
        )
    if seed % 3 == 2:
        flow["devices"] = {key: {"station": "s"} for key in "abc"}
        for step in (step for step in flow["steps"].values() if "with" in step):
            step["with"] = {"input": step["with"], "via": "station"}
    monkeypatch.setattr("headwater.cluster.files.run.MOST_DEVICES", 1 if seed % 5 == 0 else 100)
    whole, spread = hw.run(flow, inputs), hw.run(flow, inputs, cluster=on(2))
    for name in flow["steps"]:
        assert_same(spread[name], whole[name])
    assert rejections(spread).equals(rejections(whole)) and spread.rows_read == whole.rows_read


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_forecasts_and_their_total_are_the_same_with_any_number_of_workers(workers, on, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    command = ["forecast", *fleet(tmp_path), "--with=weather.parquet", "--total"]
    assert main([*command, "--out=one"]) == 0
    said = capsys.readouterr().out
    assert main([*command, "--out=two", f"--cluster={on(1).address}", f"--workers={workers}"]) == 0
    assert capsys.readouterr().out == said.replace("one/", "two/")
    assert_same(table(tmp_path / "two/forecasts.parquet"), table(tmp_path / "one/forecasts.parquet"))
    rejected = [table(tmp_path / out / "rejected.parquet").sort(pl.all()) for out in ("one", "two")]
    assert rejected[0].equals(rejected[1]) and set(rejected[0]["reason"]) >= {
        "unreadable time",
        "duplicate with other values",
    }
    assert (tmp_path / "two/report.html").stat().st_size > 100_000
    gc.collect()
    assert not list(tmp_path.glob("two/.headwater-*"))


@pytest.mark.filterwarnings("ignore:Some rows")
def test_detect_and_clean_go_from_a_bucket_to_a_bucket(on, s3, tmp_path):
    bucket, names = s3.folder_in_it(), fleet(tmp_path)
    (tmp_path / "a.csv").write_bytes(gzip.compress((tmp_path / "a.csv").read_bytes()))
    content = (tmp_path / "b.csv").read_bytes()
    with zipfile.ZipFile(tmp_path / "b.csv", "w") as archive:
        archive.writestr("b.csv", content)
    for name in names:
        (bucket / "in" / name).write_bytes((tmp_path / name).read_bytes())
    paths, cluster = [tmp_path / name for name in names], hw.Cluster(on(1).address, 2)
    alone, spread = hw.detect(paths, out=tmp_path / "out"), hw.detect(f"{bucket}/in/*", out=bucket, cluster=cluster)
    assert alone.events.height and spread.events.equals(alone.events) and spread.scores.equals(alone.scores)
    assert_same(table(bucket / "scores.parquet"), alone.scores)
    assert (
        len(files_in(bucket / "scores.parquet")) == 2
        and f"{bucket}/in/*" in (bucket / "flow.yaml").read_bytes().decode()
    )
    for workers in (2, 1):  # the second replaces the parts of the first
        hw.clean(f"{bucket}/in/*", every="2h", out=tmp_path / "clean", format="csv", cluster=on(workers, bucket))
    hw.clean(paths, every="2h", out=tmp_path / "out", format="csv")
    assert_same(pl.read_csv(tmp_path / "clean/clean.csv/*.csv"), pl.read_csv(tmp_path / "out/clean.csv"))


def test_a_model_that_is_stored_has_all_devices(on, tmp_path):
    flow = flow_of({"type": "forecast", "model": "least_squares", "save": "load"}, models=str(tmp_path / "models"))
    for cluster in (on(2), None):
        hw.run(flow, {"rows": simulated(devices=4, days=5)}, cluster=cluster)
    assert hw.list_models(tmp_path / "models").drop("version", "saved").is_duplicated().to_list() == [True, True]


def test_a_lost_nodes_tasks_are_done_again(on, ray_nodes, tmp_path):
    (tmp_path / "steps.py").write_text(
        "import os, pathlib, time\n"
        "class Slow:\n"
        "    def row(self, row, state):\n"
        f"        pathlib.Path('{tmp_path}', f'{{os.getpid()}}.pid').touch()\n"
        f"        while not pathlib.Path('{tmp_path}', 'killed').exists():\n"
        "            time.sleep(0.05)\n"
        "        return {'load': 2 * row['load']}\n"
    )

    def kill():
        def is_at_work():
            return any((tmp_path / f"{own.pid}.pid").exists() for own in ray_nodes.processes(ray_nodes.second))

        try:
            eventually(is_at_work)
            ray_nodes.kill(ray_nodes.second)
        finally:
            (tmp_path / "killed").touch()

    flow = flow_of({"type": "python", "code": f"{tmp_path}/steps.py:Slow", "columns": "load"})
    rows = simulated(devices=20, days=1)
    (killer := threading.Thread(target=kill)).start()
    found = hw.run(flow, {"rows": rows}, cluster=on(4))["step"]
    killer.join()
    ray_nodes.add_second()
    assert_same(found, hw.run(flow, {"rows": rows})["step"])


def test_a_folder_of_parts_stands_for_a_file_but_a_live_runs_does_not(on, tmp_path):
    rows, out = simulated(devices=4, days=2), tmp_path / "out.parquet"
    flow = flow_of({"type": "select"}) | {"sinks": {"out": {"type": "file", "input": "rows", "path": str(out)}}}
    hw.run(flow, {"rows": rows}, cluster=on(2))
    assert out.is_dir()
    assert_same(hw.read(out), rows)
    hw.run(flow, {"rows": rows[:10]})
    assert pl.read_parquet(out).height == 10 and out.is_file()
    out.unlink()
    Table(out).append(rows, 1)
    with pytest.raises(hw.HeadwaterError, match="is a folder"):
        hw.run(flow, {"rows": rows}, cluster=on(2))


def test_a_bucket_that_is_not_there_is_named(on):
    with pytest.raises(OSError, match="s3://missing cannot be used: there is no such bucket"):
        hw.run(flow_of({"type": "select"}), {"rows": simulated()}, cluster=replace(on(1), storage="s3://missing/a"))


def test_mistakes_are_named(on, tmp_path):
    rows, flow = simulated(devices=2, days=1), flow_of({"type": "select"})
    rows.write_csv(tmp_path / "a.csv")
    rows.with_columns(time=pl.lit("x")).write_csv(tmp_path / "b.csv")
    for said, cluster, options in [
        ("b.csv", on(2), {"inputs": {"rows": tmp_path / "*.csv"}}),
        ("neither `state`", on(2), {"state": tmp_path / "state"}),
        ("one number", on("1-2"), {}),
        ("Name it as `storage`", on(1).address, {}),
        ("no readings", on(2), {"inputs": {"rows": rows.filter(pl.col("time") < START - DAY)}}),
    ]:
        with pytest.raises(hw.HeadwaterError, match=said):
            hw.run(flow, **{"inputs": {"rows": rows}} | options, cluster=cluster)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--workers=2"], "are for a --cluster"),
        (["--cluster=local", "--workers=0"], "--workers must be like"),
        (["--cluster=head"], "like 10.0.0.5:6379"),
        (["--cluster=ray://head:10001"], "like 10.0.0.5:6379"),
        (["--cluster=local", "--storage=gs://bucket/a"], "gs:// addresses cannot be used"),
        (["--state=s3://bucket/state"], "a folder on this machine"),
    ],
)
def test_wrong_options_are_refused(options, said, tmp_path, capsys):
    simulated(devices=2, days=3).write_csv(tmp_path / "a.csv")
    assert main(["forecast", str(tmp_path / "a.csv"), f"--out={tmp_path}", *options]) == 2
    assert said in capsys.readouterr().err


def test_a_local_cluster_listens_on_loopback_and_ends_with_the_run(tmp_path):
    simulated(devices=4, days=3).write_csv(tmp_path / "a.csv")
    command = [sys.executable, "-m", "headwater", "clean", "a.csv"]
    own = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    refused = subprocess.run([*command, f"--cluster=127.0.0.1:{free_port()}"], cwd=tmp_path, capture_output=True)
    assert refused.returncode == 2 and b"cannot be used" in refused.stderr
    process, children, addresses = psutil.Popen([*command, "--cluster=local"], cwd=tmp_path, env=own), set(), set()
    while process.poll() is None:
        with suppress(psutil.Error):
            children |= set(process.children(recursive=True))
            sockets = [own for child in process.children(recursive=True) for own in child.net_connections()]
            addresses |= {end.ip.removeprefix("::ffff:") for own in sockets for end in (own.laddr, own.raddr) if end}
        time.sleep(0.2)
    assert process.returncode == 0 and addresses == {"127.0.0.1"}
    assert_same(table(tmp_path / "out/clean.parquet"), hw.clean(tmp_path / "a.csv"))
    eventually(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children))
