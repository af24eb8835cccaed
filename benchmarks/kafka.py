"""JSON from one topic, windows per key, JSON to another topic: beside Quix Streams, each held to one core."""

import json
import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import finish, rate_of, show
from running import Process
from servers import Kafka, free_port

KEYS, OURS, THEIRS = 1000, 2_000_000, 200_000
STATS = ["mean", "min", "max"]
STEPS = {
    "tumbling": {"type": "resample", "input": "rows", "every": "1h", "how": {"value": STATS}},
    "sliding": {"type": "window", "input": "rows", "over": "1h", "stats": STATS},
}
HERE = Path(__file__).parent
ONE_CORE = {"preexec_fn": lambda: os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])}


def filled(broker, count):
    topic, values = broker.topic(partitions=4), np.random.default_rng(0).normal(20, 5, count).round(2).tolist()
    for i, value in enumerate(values):
        reading = {"time": 1_600_000_000_000 + i // KEYS * 60_000 + i % KEYS, "value": value}
        broker.producer.produce(topic, json.dumps(reading), f"sensor-{i % KEYS}")
        if i % 50_000 == 0:
            broker.producer.flush()
    broker.producer.flush()
    return topic


with Kafka() as broker:
    ours_in, theirs_in = filled(broker, OURS), filled(broker, THEIRS)
    for kind, step in STEPS.items():
        with TemporaryDirectory() as folder:
            peer = [HERE.parent / ".tools/quix/bin/python", HERE / "quix_peer.py", broker.url.removeprefix("kafka://")]
            peer += [theirs_in, broker.topic(4), kind, str(THEIRS), folder]
            theirs = float(subprocess.run(peer, check=True, capture_output=True, **ONE_CORE).stdout)
            port, out = free_port(), broker.topic(4)
            flow = {
                "sources": {"rows": {"type": "kafka", "url": broker.url, "topic": ours_in}},
                "steps": {"windows": step},
                "sinks": {"out": {"type": "kafka", "input": "windows", "url": broker.url, "topic": out}},
            }
            with Process(flow, Path(folder), f"--metrics={port}", **ONE_CORE) as run:
                ours = rate_of(port, OURS)
                run.stop()
            assert len(broker.read(out)) > 0.9 * OURS / (1 if kind == "sliding" else 60)
        show(f"{kind}: Quix Streams", theirs, "/s")
        show(f"{kind}: headwater", ours, "/s")
        show(f"{kind}: ours over theirs", ours / theirs, "times", at_least=5)
finish()
