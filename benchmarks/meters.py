"""The online learning paper's run: 945 meters, 9 million JSON messages over Kafka, and a forest for each meter.

The readings are simulated. Each forest predicts its meter's next quarter of an hour, from its last reading, the hour
and the weekday. Every message is answered to another topic. The broker shares the two cores. Quix Streams with River is
timed on the first 30,000 messages of 20 meters.
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from measuring import finish, rate_of, show
from running import Process
from servers import Kafka, free_port

import headwater as hw

METERS, DAYS, PART = 945, 100, 30_000
HERE = Path(__file__).parent


def filled(broker, rows):
    topic = broker.topic(partitions=32)
    for piece in rows.iter_slices(50_000):
        messages = piece.select("key", pl.struct(pl.col("time").dt.epoch("ms"), "load").struct.json_encode())
        for key, message in messages.iter_rows():
            broker.producer.produce(topic, message, key)
        broker.producer.flush()
    return topic


fleet = {"type": "simulate", "devices": METERS, "days": DAYS, "step": "15m"}
rows = hw.run({"sources": {"fleet": fleet}})["fleet"].sort("time", "key").with_columns(pl.col("load").round(3))
with Kafka() as broker, TemporaryDirectory() as folder:
    part = rows.filter(pl.col("key").is_in(rows["key"].head(20).implode())).head(PART)
    peer = [HERE.parent / ".tools/quix/bin/python", HERE / "quix_peer.py", broker.url.removeprefix("kafka://")]
    peer += [filled(broker, part), broker.topic(32), "forest", str(PART), folder]
    theirs = float(subprocess.run(peer, check=True, capture_output=True).stdout)
    port, out = free_port(), broker.topic(32)
    flow = {
        "sources": {"meters": {"type": "kafka", "url": broker.url, "topic": filled(broker, rows)}},
        "steps": {
            "dated": {"type": "calendar", "input": "meters", "features": ["time_of_day", "day_of_week"]},
            "next": {"type": "learn", "input": "dated", "target": "load", "ahead": "15m", "model": "forest"},
        },
        "sinks": {"out": {"type": "kafka", "input": "next", "url": broker.url, "topic": out}},
    }
    with Process(flow, Path(folder), f"--metrics={port}") as run:
        ours = rate_of(port, rows.height)
        run.wait(lambda: not run.status().behind)
        hw.query(run.state, "select 1")  # makes it write its tables
        status = Path(f"/proc/{run.process.pid}/status").read_text()
        run.stop()
show("messages", rows.height)
show("headwater", ours, "/s", at_least=55_000)
show("its peak memory", int(status.split("VmHWM:")[1].split()[0]) / 1e6, "GB", at_most=2)
show("Quix Streams with River", theirs, "/s")
show("ours over theirs", ours / theirs, "times")
finish()
