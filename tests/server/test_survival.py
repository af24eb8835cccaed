"""Kills, failures, erasure, backups and the schema."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import polars as pl
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hosting import Headwater, User, reading
from sample import MINUTE, START, assert_same, series, simulated
from servers import eventually
from websockets.sync.client import connect

import headwater as hw
from headwater.server.database import open_database
from headwater.server.tables import Base

MEANS = {"type": "window", "over": "10m", "stats": "mean"}
KEYS, STEP = 20, 5


def batch(number):
    values = range(number * STEP, (number + 1) * STEP)
    return pl.concat([series(values, MINUTE, START + values[0] * MINUTE, f"k{key}") for key in range(KEYS)])


@contextmanager
def under_load(user):
    """Gives the batches that have been acknowledged. One that was not is sent again."""
    taken, stop = [], threading.Event()

    def push():
        while not stop.is_set():
            with suppress(httpx.TransportError):
                if user.post(
                    f"/orgs/{user.org}/streams/meters/readings", content=(rows := batch(len(taken))).write_json()
                ).is_success:
                    taken.append(rows)
            time.sleep(0.005)

    (thread := threading.Thread(target=push)).start()
    try:
        yield taken
    finally:
        stop.set()
        thread.join()


def more_of(taken):
    count = len(taken)
    eventually(lambda: len(taken) > count + 20)


def test_no_acknowledged_reading_is_lost_when_the_server_or_a_worker_is_killed(own_server):
    server, user = own_server, own_server.admin
    user.do("PUT", "streams/meters")
    user.deploy("p", reading("meters", MEANS))
    user.deploy("q", reading("p.step", {"type": "derive", "columns": {"y": "2 * x_mean_10m"}}))
    with under_load(user) as taken:
        for victim in ("meters", "p", None, "meters", None):
            more_of(taken)
            user.running("q")
            if victim:
                server.worker_of(victim).kill()
            else:
                server.kill()
                server.start()
        more_of(taken)
    sent = pl.concat(taken)
    assert_same(user.rows("meters/readings", sent.height), sent)
    wanted = hw.run(reading("meters", MEANS), {"rows": sent})["step"]
    assert_same(user.rows("p/step", sent.height), wanted)
    assert user.rows("q/step", sent.height)["y"].sum() == 2 * wanted["x_mean_10m"].sum()

    server.stop()
    assert server.process.returncode == 0 and "Traceback" not in server.said()
    server.start()
    assert user.do("GET", "runs/p/history")[-1]["steps"]["step"]["rows"] > 0


def test_a_pipeline_that_fails_or_outgrows_its_memory_leaves_the_others_running(owner):
    owner.do("PUT", "streams/meters")
    owner.deploy("good", reading("meters", MEANS))
    owner.deploy("greedy", reading("meters", {"type": "forecast"}), memory="20MB")
    owner.push("meters", batch(0))
    owner.running("greedy")
    owner.push("meters", pl.concat([series([1], key=f"more {key}") for key in range(2000)]))
    failed = owner.until("greedy", lambda now: now["restarts"] >= 2 and now["stage"] == "failed")
    assert "over its `memory` of 20 MB" in failed["problems"][0]
    assert [line["level"] for line in owner.do("GET", "runs/greedy/logs")].count("error") >= 1
    assert owner.rows("good/step", 2100).height and owner.do("GET", "runs/good")["restarts"] == 0
    owner.deploy("greedy", reading("meters", {"type": "forecast"}), memory="500MB")
    assert owner.until("greedy", lambda now: now["stage"] == "running" and now["memory"] > 2e7)["devices"] == 2020


def test_a_pipeline_that_blows_up_its_process_is_set_apart(own_server):
    user = own_server.admin
    user.do("PUT", "streams/meters")
    user.deploy("good", reading("meters", MEANS))
    user.deploy("wild", reading("meters", {"type": "resample", "every": "1s", "how": "linear"}), memory="1MB")
    user.push("meters", batch(0))
    user.running("wild")
    user.push("meters", pl.concat([series([1, 2], 13 * 1440 * MINUTE, key=f"far {key}") for key in range(100)]))
    user.until("wild", lambda now: "far over its `memory`" in str(now["problems"]))
    assert user.rows("good/step", 300).height
    restarts, before = user.running("good")["restarts"], user.do("GET", "runs/wild")["restarts"]
    user.until("wild", lambda now: now["restarts"] > before and now["stage"] == "failed")
    assert user.do("GET", "runs/good")["restarts"] == restarts <= 2


def test_erasing_a_device_leaves_no_trace_of_it_and_all_of_the_others(owner, request):
    meters = (
        simulated(devices=3, days=6).sort("time").with_columns(pl.col("key").replace("meter-1", "mrs-jones-kitchen"))
    )
    owner.do("PUT", "streams/meters")
    owner.do("PUT", "devices", {"devices": {"mrs-jones-kitchen": {"group": "x"}}})
    owner.push("meters", first := meters[: meters.height // 2])
    owner.push("meters", first[-3:])
    owner.push("meters", [{"key": "mrs-jones-kitchen"}])
    owner.deploy("p", reading("meters", {"type": "forecast", "model": "least_squares", "save": "m"}))
    owner.deploy("q", flow := reading("meters", MEANS | {"over": "5h"}))
    owner.rows("q/step", first.height)
    owner.running("p")
    owner.do("POST", "runs/p/stop")
    owner.deploy("p", reading("meters", {"type": "forecast", "load": "m"}), start=True)
    owner.running("p")
    owner.do("POST", "runs/q/stop")
    owner.push("meters", meters[first.height : -9])
    url = f"ws{owner.server.url[4:]}/orgs/{owner.org}/results/meters/readings/live"
    socket = connect(url, subprotocols=["bearer", owner.token]).__enter__()
    request.addfinalizer(socket.close)
    sinks = next(owner.server.state.glob("orgs/*/runs/q/store/step")).parents[1] / "sinks"
    (refused := sinks / "out/refused.txt").parent.mkdir(parents=True)
    theirs = ['{"key": "meter-0", "a": 1}\n', "load,key=meter-2 load=1 0\n"]
    refused.write_text("".join(['{"key": "mrs-jones-kitchen"}\n', *theirs, "load,key=mrs-jones-kitchen load=1 0\n"]))
    assert owner.do("DELETE", "devices/mrs-jones-kitchen")["models"] == ["m@1"]
    assert owner.do("DELETE", "devices/a") == {"rows": {}, "models": []} and owner.do("GET", "runs/q/logs")

    def holds(file):
        with suppress(FileNotFoundError):
            content = pl.read_parquet(file).write_csv().encode() if file.suffix == ".parquet" else file.read_bytes()
            return b"mrs-jones" in content

    assert [file for file in owner.server.state.rglob("*") if file.is_file() and holds(file)] == []
    assert refused.read_text() == "".join(theirs)
    others = meters.filter(pl.col("key") != "mrs-jones-kitchen")
    owner.do("POST", "runs/q/start")
    owner.push("meters", others[-6:])
    assert {row["time"][:10] for row in json.loads(socket.recv(30))} == {"2024-01-06", "2024-01-07"}
    assert_same(owner.rows("q/step", others.height), hw.run(flow, {"rows": others})["step"])
    assert owner.running("p")["devices"] == 2 and owner.do("GET", "devices") == []


def test_a_backup_under_load_restores_to_a_server_that_goes_on(own_server, tmp_path):
    user = own_server.admin
    user.do("PUT", "streams/meters")
    user.deploy("p", reading("meters", MEANS))
    user.deploy("resting", reading("meters", MEANS), start=False)
    with under_load(user) as taken:
        more_of(taken)
        user.running("p")
        count = len(taken)
        (tmp_path / "backup.tar").write_bytes(content := user.post("/backup").raise_for_status().content)
    own_server.kill()
    (tmp_path / "cut.tar").write_bytes(content[: len(content) // 2 // 10240 * 10240])

    other = Headwater()
    restore = [sys.executable, "-m", "headwater", "restore", "--state", other.state]
    assert "no whole backup" in subprocess.run([*restore, tmp_path / "cut.tar"], capture_output=True, text=True).stderr
    subprocess.run([*restore, tmp_path / "backup.tar"], check=True)
    other.start()
    try:
        user = User(other, user.token, org="main")
        user.running("meters")
        kept = user.frame("GET", "results/meters/readings/range").height // (KEYS * STEP)
        user.push("meters", batch(kept))
        sent = pl.concat(map(batch, range(kept + 1)))
        assert_same(user.rows("p/step", sent.height), hw.run(reading("meters", MEANS), {"rows": sent})["step"])
        assert kept >= count and user.do("GET", "runs/resting")["stage"] == "stopped"
    finally:
        other.__exit__()


def test_the_migrations_give_the_schema_and_a_later_one_is_refused(tmp_path):
    with open_database(tmp_path).begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(hw.HeadwaterError, match="later version"):
        open_database(tmp_path)


def test_a_job_that_cannot_be_handed_to_a_worker_fails_alone(server):
    owner, hook = server.user(addresses=["127.0.0.1:9"]), {"url": "http://127.0.0.1:9"}
    owner.do("PUT", "streams/meters")
    owner.do("PUT", "connections/c", {"settings": hook})
    owner.deploy("p", reading("meters") | {"sinks": {"s": {"type": "webhook", "input": "rows", "connection": "c"}}})
    folder = max(server.state.glob("orgs/*"), key=lambda path: int(path.name))
    (bookmark,) = eventually(lambda: list(folder.glob("runs/meters/news/bookmarks/hw-*")))
    owner.do("PUT", "connections/c", {"settings": hook | {"batch": 10**20}})
    owner.until("p", lambda now: "too long" in str(now["problems"]))
    owner.do("PUT", "streams/other")
    owner.push("other", batch(0))
    owner.deploy("p", reading("other"))
    assert owner.rows("p/rows", 100).height and not bookmark.exists()
    server.admin.do("DELETE", f"/orgs/{owner.org}")
