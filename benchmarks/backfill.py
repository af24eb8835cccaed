"""Two workers against one, on two Ray nodes: from files in a folder and in an S3 store, and from a Kafka topic."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from clusters import ON_LOOPBACK, Ray, Seaweed
from measuring import finish, headwater, show
from running import Process
from sample import simulated
from servers import Kafka

FILES, DEVICES, DAYS = 8, 1000, 365  # of each file
MESSAGES = 1000, 120  # devices, days


def on_files(nodes, bucket, where):
    print(f" {where}")
    (bucket / "in").mkdir()
    rows = simulated(devices=DEVICES, days=DAYS)
    for number in range(FILES):
        rows.with_columns(key=pl.col("key") + f"-{number}").write_parquet(f"{bucket}/in/{number}.parquet")
    rows.head(5000).write_parquet(f"{bucket}/few.parquet")
    headwater("forecast", f"{bucket}/few.parquet", f"--out={bucket}/out", f"--cluster={nodes.address}")
    command, count = ["forecast", f"{bucket}/in/*.parquet", f"--out={bucket}/out"], FILES * rows.height
    one, two = (headwater(*command, f"--cluster={nodes.address}", f"--workers={n}").wall for n in (1, 2))
    show(f"forecast, {count:,} rows: one worker", count / one, "/s")
    show("two workers", count / two, "/s")
    show("two over one", one / two, "times", at_least=1.6)
    show("one process with two threads", count / headwater(*command[:-1], f"--out={bucket}/alone").wall, "/s")


def on_kafka(nodes, bucket, broker):
    rows, topic = simulated(devices=MESSAGES[0], days=MESSAGES[1]).sort("time"), broker.topic(4)
    for block in rows.iter_slices(50_000):
        for key, payload in zip(block["key"], block.write_ndjson().splitlines(), strict=True):
            broker.producer.produce(topic, payload, key)
        broker.producer.flush()
    rates = []
    for workers in (1, 2):
        flow = {
            "sources": {"meters": {"type": "kafka", "url": broker.url, "topic": topic}},
            "steps": {"load": {"type": "forecast", "input": "meters"}},
            "sinks": {"out": {"type": "kafka", "input": "load", "url": broker.url, "topic": broker.topic(4)}},
        }
        options = f"--cluster={nodes.address}", f"--workers={workers}", f"--storage={bucket}"
        with TemporaryDirectory() as folder, Process(flow, Path(folder), *options) as run:
            run.wait(lambda: run.status().workers, seconds=120)
            began = time.monotonic()
            run.wait(lambda: run.status().read.get("meters", 0) >= rows.height, seconds=900)
            rates.append(rows.height / (time.monotonic() - began))
            run.stop()
    show(f"live, {rows.height:,} messages and as many forecasts: one worker", rates[0], "/s")
    show("two workers", rates[1], "/s")
    show("two over one", rates[1] / rates[0], "times", at_least=1.6)


with Seaweed() as store:
    os.environ |= store.environment | ON_LOOPBACK
    with Ray(cores=1) as nodes:
        with TemporaryDirectory() as folder:
            on_files(nodes, Path(folder), "a shared folder")
        on_files(nodes, store.folder_in_it(), "an S3 store")
        with Kafka() as broker:
            on_kafka(nodes, store.folder_in_it(), broker)
finish()
