"""What a device and a message cost on a cluster, at a reading every 15 minutes."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from clusters import ON_LOOPBACK, Ray, Seaweed
from measuring import finish, show
from running import Thread
from servers import Kafka

import headwater as hw
from headwater.store.staging import files_in

WINDOWS = {"type": "window", "over": ["1h", "24h"], "stats": ["mean", "max"]}
HOURLY = {"type": "resample", "input": "meters", "every": "1h"}
FLOWS = {
    "windows, and a day ahead by quarter hours": {
        "recent": WINDOWS | {"input": "meters"},
        "out": {"type": "forecast", "input": "recent", "target": "kwh"},
    },
    "a day ahead by hours": {"hourly": HOURLY, "out": {"type": "forecast", "input": "hourly"}},
    "the month's total, daily": {"out": {"type": "period_end", "input": "meters", "until": "month"}},
}
OLD, MANY = (400, 60), (20_000, 2)
"""Devices and days. In the first the state is grown; in the second no batch has a device twice."""


def filled(broker, devices, days):
    topic, random = broker.topic(1), np.random.default_rng(0)
    for reading in range(96 * days):
        stamp, values = 1_700_006_400 + 900 * reading, random.gamma(2, 0.1, devices).round(3).tolist()
        for device, value in enumerate(values):
            broker.producer.produce(topic, f'{{"time":{stamp},"kwh":{value}}}', f"meter-{device}")
        broker.producer.flush()
    return topic, 96 * days * devices


def measured(steps, topic, count):
    flow = {
        "sources": {"meters": {"type": "kafka", "url": broker.url, "topic": topic}},
        "steps": steps,
        "sinks": {"out": {"type": "kafka", "input": "out", "url": broker.url, "topic": broker.topic(1)}},
    }
    cluster = hw.Cluster(nodes.address, 1, str(storage := store.folder_in_it()))
    with TemporaryDirectory() as folder:
        with Thread(flow, Path(folder), cluster=cluster) as run:
            run.wait(lambda: run.status().read.get("meters", 0) >= count, seconds=900)
            status, memory = run.status(), nodes.workers()[0].memory_info().rss
            run.stop()
        with Thread(flow, Path(folder), cluster=cluster) as run:
            run.wait(lambda: run.status().workers)
            began = time.monotonic()
            run.wait(lambda: run.status().stage == "running", seconds=300)
            loading = time.monotonic() - began
    return status, memory, sum(file.stat().st_size for file in files_in(storage)), loading


with Seaweed() as store, Kafka() as broker:
    os.environ |= store.environment | ON_LOOPBACK
    with Ray(cores=1) as nodes:
        old, many = filled(broker, *OLD), filled(broker, *MANY)
        for name, steps in FLOWS.items():
            print(f" {name}")
            _, base, grown, _ = measured(steps, *old)
            status, memory, size, loading = measured(steps, *many)
            show("a device's state after 60 days", grown / OLD[0] / 1000, "KB")
            show("a worker's memory beside that state", (base - grown) / 1e6, "MB")
            show("CPU time for a message, results and checkpoints included", status.busy / many[1] * 1e6, "µs")
            show("results for a message", status.sent["out"] / many[1])
            show(f"the state of {MANY[0]:,} devices", size / 1e6, "MB")
            show("the worker's memory with it", memory / 1e6, "MB")
            show("starting a worker with it", loading, "s")
finish()
