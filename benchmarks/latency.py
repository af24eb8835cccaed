"""From publishing a plug's reading to receiving the windows of the sum of all 52, through Mosquitto both ways."""

import json
import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import finish, show
from running import Process
from servers import Mosquitto, eventually

PLUGS, RATE, WARM_UP, MESSAGES = 52, 100, 500, 3000
STEPS = {
    "total": {"type": "combine", "input": "plugs", "per": "message"},
    "windows": {"type": "window", "input": "total", "columns": "watts", "over": ["1m", "15m", "1h"]},
}


def delays(*configuration):
    with Mosquitto(*configuration) as broker, TemporaryDirectory() as folder:
        flow = {
            "sources": {"plugs": {"type": "mqtt", "url": broker.url, "topic": "plugs/{key}", "lateness": "0s"}},
            "steps": STEPS,
            "sinks": {"out": {"type": "mqtt", "input": "windows", "url": broker.url, "topic": "results"}},
        }
        heard, random = [], np.random.default_rng(0)
        broker.client(lambda _, __, message: heard.append((time.time(), message.payload))).subscribe("results", 1)
        publisher = broker.client()

        def publish(count):
            began = time.monotonic()
            for i in range(count):
                time.sleep(max(began + i / RATE - time.monotonic(), 0))
                reading = {"watts": random.uniform(0, 500), "time": time.time()}
                publisher.publish(f"plugs/plug-{i % PLUGS}", json.dumps(reading), 1)

        with Process(flow, Path(folder)) as run:
            run.listening()
            for count in (PLUGS, WARM_UP, MESSAGES):
                heard.clear()
                publish(count)
                eventually(lambda count=count: len(heard) == count)
        return [1000 * (at - datetime.fromisoformat(json.loads(row)["time"]).timestamp()) for at, row in heard]


quick = delays("set_tcp_nodelay true")
show("median", np.median(quick), "ms", at_most=3)
show("99th percentile", np.percentile(quick, 99), "ms", at_most=20)
usual = delays()
show("median, without the broker's set_tcp_nodelay", np.median(usual), "ms")
show("99th percentile, without it", np.percentile(usual, 99), "ms")
finish()
