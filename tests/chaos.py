"""A live run under fire: killed at random moments, while its brokers restart and its sink is dead for a while."""

import json
import random
import threading
import time
from contextlib import ExitStack

import polars as pl
from running import Process
from sample import assert_same, simulated
from servers import Mosquitto, eventually, from_messages

import headwater as hw

LASTING = ["max_queued_messages 1000000", "persistence true"]
STEPS = {
    "stats": {"type": "window", "input": "rows", "columns": "load", "over": "6h", "stats": ["mean", "max"]},
    "alerts": {"type": "threshold", "input": "stats", "column": "load_mean_6h", "above": 4, "hysteresis": 0.2},
    "ahead": {"type": "forecast", "input": "rows", "horizon": "6h"},
}


def under_fire(folder, kafka, kills, arrived, seed=0):
    """With `kafka` as the source and a sink, or else Mosquitto. Asserts the promises, and gives some counts."""
    chance, rows = random.Random(seed), simulated(devices=8, days=6 * kills)
    with ExitStack() as stack:
        far = stack.enter_context(Mosquitto(*LASTING))
        heard = far.listen("out/#")
        sinks = {name: {"type": "store", "input": name} for name in STEPS}
        sinks["csv"] = {"type": "file", "input": "stats", "path": "stats.csv"}
        sinks["far"] = {"type": "mqtt", "input": "ahead", "url": far.url, "topic": "out/{key}"}
        if kafka:
            broker, topic, out = kafka, kafka.topic(), kafka.topic()
            sinks["topic"] = {"type": "kafka", "input": "stats", "url": kafka.url, "topic": out}
        else:
            broker, topic = stack.enter_context(Mosquitto(*LASTING)), "in"
        source = {"type": "kafka" if kafka else "mqtt", "url": broker.url, "topic": topic}
        source |= {"arrived": "arrived"} if arrived else {"lateness": "0s"}
        flow = {"write_every": "1s", "sources": {"rows": source}, "steps": STEPS, "sinks": sinks}
        run = stack.enter_context(Process(flow, folder)).listening()

        messages = rows.sort("time", "key").with_columns(arrived="time").to_dicts()
        portion = -(-len(messages) // kills)
        for kill in range(kills):
            sender = threading.Thread(target=_trickle, args=(broker, topic, messages[kill * portion :][:portion]))
            sender.start()
            time.sleep(chance.uniform(0.2, 3.5))
            if kill % 10 == 1:
                far.stop()
            run.check()
            run.kill()
            run = stack.enter_context(Process(flow, folder))
            sender.join()
            if kill % 10 == 2:
                time.sleep(chance.uniform(0, 3))
                broker.stop()
                broker.start()
            if far.process.poll() is not None and (kill % 10 == 4 or kill == kills - 1):
                far.start()

        assert_same(run.rows("rows", rows.height).select(rows.columns), rows)
        # With `arrived`, the last moment's rows wait for a later one.
        complete = rows.filter(pl.col("time") < rows["time"].max()) if arrived else rows
        undisturbed = hw.run({"sources": {"rows": {"type": "input"}}, "steps": STEPS}, {"rows": complete})
        stats = run.rows("stats", complete.height)
        assert_same(stats, undisturbed["stats"])
        run.wait(lambda: not any(run.status().waiting_bytes.values()))
        run.stop()

        ahead, verdict = run.table("ahead"), hw.verify(run.state)
        assert verdict.same, verdict
        if arrived:
            assert_same(run.table("alerts"), undisturbed["alerts"])
            issued = undisturbed["ahead"].filter(pl.col("issued") <= ahead["issued"].max())
            assert_same(ahead, issued.drop("actual"))
            assert undisturbed["ahead"].height - issued.height <= 8 * 6
        assert_same(pl.read_csv(folder / "stats.csv", try_parse_dates=True), stats)
        eventually(lambda: len(set(heard)) >= ahead.height)
        assert_same(from_messages(payload for _, payload in heard), ahead)
        if kafka:
            written = kafka.read(out)
            assert len(written) == stats.height
            assert_same(from_messages(payload for _, payload in written), stats)
        return {"readings": rows.height, "verified": sum(found.rows for found in verdict.comparisons)}


def _trickle(broker, topic, messages):
    for start in range(0, len(messages), 40):
        broker.publish(topic, *(json.loads(json.dumps(row, default=str)) for row in messages[start : start + 40]))
        time.sleep(0.05)
