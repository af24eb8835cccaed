"""A million devices with windows and a forecast, live on two Ray nodes. It needs 22 GB of memory and 45 GB of disk."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from clusters import ON_LOOPBACK, Ray, Seaweed
from measuring import finish, show
from running import Thread
from servers import Kafka

import headwater as hw

DEVICES, PARTITIONS, HOURS_APART = int(os.environ.get("DEVICES", 1_000_000)), 20, 24
START = 1_700_006_400  # a midnight
STEPS = {
    "recent": {"type": "window", "input": "meters", "over": ["72h", "168h"], "stats": ["mean", "max"]},
    "load": {"type": "forecast", "input": "recent", "target": "kwh"},
}


def publish(broker, topic, reading, devices=DEVICES):
    stamp = START + reading * HOURS_APART * 3600
    for device in range(devices):
        broker.producer.produce(topic, f'{{"time":{stamp},"kwh":{(device + reading) % 17 / 4}}}', f"meter-{device}")
        if device % 50_000 == 0:
            broker.producer.flush()
    broker.producer.flush()
    return devices


def seconds_until(run, condition):
    began = time.monotonic()
    run.wait(lambda: condition(run.status()), seconds=1500)
    return time.monotonic() - began


def is_running(status):
    return status.stage == "running"


def has_read(count):
    return lambda status: status.read.get("meters", 0) >= count


def show_memory():
    show("resident memory of the workers", sum(own.memory_info().rss for own in nodes.workers()) / 1e6, "MB")


def stop(run, what):
    """Stopping saves all that has changed since the last checkpoint."""
    before, began = run.status().saved_bytes, time.monotonic()
    run.stop()
    show(f"checkpoint {what}", (run.status().saved_bytes - before) / 1e6, "MB")
    show("its time", time.monotonic() - began, "s")
    show("the longest pause of a worker", run.status().longest_pause, "s", at_most=1)


with Seaweed() as store, Kafka() as broker, TemporaryDirectory() as folder:
    os.environ |= store.environment | ON_LOOPBACK
    with Ray(cores=1) as nodes:
        topic, cluster = broker.topic(PARTITIONS), hw.Cluster(nodes.address, 2, str(store.folder_in_it()))
        flow = {
            "sources": {"meters": {"type": "kafka", "url": broker.url, "topic": topic, "lateness": "0s"}},
            "steps": STEPS,
            "sinks": {"out": {"type": "kafka", "input": "load", "url": broker.url, "topic": broker.topic(4)}},
        }
        count = sum(publish(broker, topic, reading) for reading in range(4))
        with Thread(flow, Path(folder), cluster=cluster) as run:
            show(f"{count:,} messages of {DEVICES:,} devices", seconds_until(run, has_read(count)), "s")
            seconds_until(run, lambda status: status.devices == DEVICES and status.sent["out"] >= 2 * DEVICES)
            show_memory()
            stop(run, "after all devices have reported")
        with Thread(flow, Path(folder), cluster=cluster) as run:
            show("from a start until all partitions run again", seconds_until(run, is_running), "s")
            show_memory()
            seconds_until(run, has_read(publish(broker, topic, 4, DEVICES // 100)))
            stop(run, "after one in a hundred has reported")
        with Thread(flow, Path(folder), cluster=cluster) as run:
            seconds_until(run, is_running)
            seconds_until(run, has_read(publish(broker, topic, 5)))
            nodes.kill(nodes.second)
            noticed = seconds_until(run, lambda status: not is_running(status))
            show("from the kill of a node until that is noticed", noticed, "s")
            show("until its partitions run on the other", noticed + seconds_until(run, is_running), "s")
            assert run.status().devices == DEVICES
            show_memory()
            stop(run, "by that one worker")
finish()
