"""Live runs on two nodes, with a real Kafka and checkpoints in an S3 store."""

import json
import time
from contextlib import suppress

import polars as pl
import psutil
from hosting import Headwater
from running import Process, Thread
from sample import DAY, HOUR, START, assert_same, simulated
from servers import eventually, from_messages

import headwater as hw
from headwater.store.staging import files_in

STEPS = {
    "hourly": {"type": "resample", "input": "meters", "every": "2h"},
    "stats": {"type": "window", "input": "meters", "over": "6h"},
    "outside": {"type": "resample", "input": "weather", "every": "3h"},
    "load": {"type": "forecast", "input": "hourly", "with": "weather", "every": "12h"},
    "site": {"type": "combine", "input": "hourly"},
    "each": {"type": "combine", "input": "meters", "per": "message"},
    "all": {"type": "total", "input": "load"},
}
SENT, STORED = ("stats", "outside", "load", "site"), ("each", "all", "outside")


def history(days=12):
    """One device falls silent, so only other partitions' rows move its clock. Some rows come twice."""
    meters = simulated(devices=8, days=days).filter((pl.col("key") != "meter-3") | (pl.col("time") < START + 3 * DAY))
    meters = pl.concat([meters, meters.gather_every(500, 300)]).sort("time", maintain_order=True)
    tables = {"meters": meters, "weather": simulated("weather", days=days).drop("key")}
    return {name: rows.with_columns(got=pl.col("time") + HOUR / 60) for name, rows in tables.items()}


def publish(kafka, topics, tables, first=0, last=1000):
    """As they arrived."""
    chosen = pl.col("time").is_between(START + first * DAY, START + last * DAY, "left")
    rows = [(name, row) for name, own in tables.items() for row in own.filter(chosen).to_dicts()]
    for name, row in sorted(rows, key=lambda own: own[1]["time"]):
        kafka.producer.produce(topics[name], json.dumps(row, default=str), row.get("key"))
    assert kafka.producer.flush(60) == 0


def flow_on(kafka, topics, steps, sent, stored=(), **source):
    sources = {name: {"type": "kafka", "url": kafka.url, "topic": topic, **source} for name, topic in topics.items()}
    sinks = {f"to-{name}": {"type": "kafka", "input": name, "url": kafka.url, "topic": kafka.topic()} for name in sent}
    sinks |= {name: {"type": "store", "input": name} for name in stored}
    return {"send_every": "300ms", "sources": sources, "steps": steps, "sinks": sinks}


def results(kafka, flow, run):
    """Repeated messages would show as more rows."""
    found = {"rejected": run.table("rejected").drop("file", strict=False)}
    for name, sink in flow["sinks"].items():
        payloads = [payload for _, payload in kafka.read(sink["topic"])] if "topic" in sink else []
        found[name] = from_messages(payloads) if payloads else run.table(name)
        assert not payloads or found[name].height == len(payloads)
    return found


def has_read(run, count):
    run.wait(lambda: (now := run.status()).stage == "running" and now.read.get("meters", 0) >= count, seconds=120)


def test_the_results_are_one_processs_through_changes_of_size_and_lost_workers(
    ray_nodes, s3, kafka, live, tmp_path, monkeypatch
):
    topics, tables, storage = {"meters": kafka.topic(4), "weather": kafka.topic(2)}, history(), s3.folder_in_it()
    flow = flow_on(kafka, topics, STEPS, SENT, STORED, arrived="got")

    def rows_of(first, last):
        publish(kafka, topics, tables, first, last)
        return (
            tables["meters"].filter(pl.col("time").is_between(START + first * DAY, START + last * DAY, "left")).height
        )

    # One worker, and then a kill of the process that started it.
    count = rows_of(0, 2)
    with Process(flow, tmp_path, f"--cluster={ray_nodes.address}", "--workers=1", f"--storage={storage}") as run:
        has_read(run, count)
        rows_of(2, 4)
    # Four, of which a node takes some with it.
    monkeypatch.setattr("headwater.cluster.live.coordinator.SILENT_SECONDS", 8)
    run = live(flow, cluster=hw.Cluster(ray_nodes.address, 4, str(storage)))
    run.wait(lambda: run.status().stage == "running" and run.status().workers == 4, seconds=180)
    assert ray_nodes.workers(ray_nodes.second)
    rows_of(4, 6)
    ray_nodes.kill(ray_nodes.second)
    run.wait(lambda: run.status().stage != "running")
    ray_nodes.add_second()
    has_read(run, 1)
    # One stands still until it has been replaced.
    frozen = ray_nodes.workers()[0]
    rows_of(6, 8)
    frozen.suspend()
    run.wait(lambda: run.status().stage != "running")
    with suppress(psutil.Error):
        frozen.resume()
    has_read(run, 1)
    rows_of(8, 10)
    run.stop()
    # Two.
    run = live(flow, cluster=hw.Cluster(ray_nodes.address, 2, str(storage)))
    rows_of(10, 13)

    (tmp_path / "alone").mkdir()
    with Thread(same := flow_on(kafka, topics, STEPS, SENT, STORED, arrived="got"), tmp_path / "alone") as alone:
        alone.wait(lambda: alone.status().made.get("stats", 0) > tables["meters"].height - 15)
        time.sleep(1)
        alone.stop()
        expected = results(kafka, same, alone)
    for name in STORED:
        run.wait(lambda name=name: run.table(name).height >= expected[name].height, seconds=120)
    eventually(lambda: len(kafka.read(flow["sinks"]["to-site"]["topic"])) >= expected["to-site"].height)
    run.stop()
    for name, rows in results(kafka, flow, run).items():
        assert expected[name].height, name
        assert_same(rows, expected[name])
    assert hw.verify(run.state).same
    assert "Name the cluster" in live(flow).failure()
    assert "not in" in live(flow, cluster=hw.Cluster(ray_nodes.address, 1, str(tmp_path))).failure()


def test_workers_follow_the_lag_and_devices_keep_their_own_clocks(ray_nodes, kafka, live, tmp_path, monkeypatch):
    (tmp_path / "steps.py").write_text(
        "import time\nclass Slow:\n    def row(self, row, state):\n        time.sleep(0.0002)\n        return {}\n"
    )
    steps = {name: STEPS[name] for name in ("hourly", "site")}
    steps["slow"] = {"type": "python", "input": "meters", "code": "steps.py:Slow", "columns": []}
    topics, rows = {"meters": kafka.topic(2)}, simulated(devices=40, days=60)
    flow = flow_on(
        kafka,
        topics,
        steps,
        (),
        ["site"],
        options={"max.partition.fetch.bytes": 20_000, "queued.max.messages.kbytes": 30},
    )
    publish(kafka, topics, {"meters": rows})
    monkeypatch.setattr("headwater.cluster.live.scaling._CALM_SPELLS", 3)
    run = live(flow, cluster=hw.Cluster(ray_nodes.address, "1-2", str(tmp_path / "shared"), patience=1))
    run.wait(lambda: run.status().workers == 2, seconds=120)
    has_read(run, rows.height)
    run.wait(lambda: run.status().workers == 1 and run.status().stage == "running")
    expected = hw.run(
        {"sources": {"meters": {"type": "input"}}, "steps": steps | {"slow": steps["site"]}}, {"meters": rows}
    )
    run.wait(lambda: run.table("site").height >= expected["site"].height - 2)
    assert_same(run.table("site")[: expected["site"].height - 2], expected["site"][:-2])
    assert run.status().read == {"meters": rows.height} and run.table("rejected").is_empty()


def test_devices_that_are_not_kept_to_one_partition_stop_the_run(ray_nodes, kafka, live, tmp_path):
    topics, cluster = {"meters": kafka.topic(2)}, hw.Cluster(ray_nodes.address, 1, str(tmp_path / "shared"))
    for place, row in enumerate(simulated(devices=3, days=1).to_dicts()):
        kafka.producer.produce(topics["meters"], json.dumps(row, default=str), partition=place % 2)
    kafka.producer.flush()
    flow = flow_on(kafka, topics, {"stats": STEPS["stats"]}, ())
    assert "3 of the devices have messages in several partitions" in live(flow, cluster=cluster).failure()
    flow["sources"]["meters"]["topic"] = kafka.topic(3)
    assert "has 2 partitions, but" in live(flow, cluster=cluster).failure()
    flow["sources"]["more"] = {"type": "stdin"}
    assert "reads only Kafka" in live(flow, cluster=cluster).failure()


def test_the_server_places_a_pipeline_on_the_cluster(ray_nodes, s3, kafka):
    topics, rows, storage = {"meters": kafka.topic(2)}, simulated(devices=4, days=1), s3.folder_in_it()
    flow = flow_on(kafka, topics, {"stats": STEPS["stats"]}, (), lateness="0s")
    publish(kafka, topics, {"meters": rows})
    with Headwater(f"--cluster={ray_nodes.address}", f"--storage={storage}", cheap_hashes=True) as server:
        user = server.user(addresses=["127.0.0.1"], workers=2)
        assert "2 at most" in user.deploy("big", flow, 403, workers="1-3")
        user.deploy("big", flow, workers=2)
        assert user.until("big", lambda now: now["stage"] == "running", 120)["workers"] == 2
        assert_same(user.rows("big/stats", rows.height), hw.run({**flow, "sinks": {}}, {"meters": rows})["stats"])
        assert "cannot change" in user.deploy("big", flow, 409, workers=None)

        def is_stored(key):
            with suppress(FileNotFoundError):
                return any(key in file.read_bytes() for file in files_in(storage))
            return True

        assert user.do("DELETE", "devices/meter-1")["rows"] == {"big": rows.height // 4}
        user.until("big", lambda now: now["stage"] == "running" and now["devices"] == 3, 120)
        eventually(lambda: not is_stored(b"meter-1"))
        assert is_stored(b"meter-2")
        ours = {name for name in kafka.admin.list_topics().topics if files_in(storage)[0].parts[3] in name}
        user.do("DELETE", "runs/big")
        eventually(lambda: len(ours) == 2 and not ours & kafka.admin.list_topics().topics.keys())
        assert not files_in(storage) and "Traceback" not in server.said()
