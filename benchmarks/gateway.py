"""Memory and idle load of a flow for 100 devices, installed without extras, over a year of 15-minute readings."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import workloads
from measuring import finish, show
from running import Process
from servers import Mosquitto

import headwater as hw

IDLE_SECONDS = 30
STEPS = {
    "hourly": {"type": "resample", "input": "meters", "every": "1h"},
    "ahead": {"type": "forecast", "input": "hourly"},
    "alerts": {"type": "threshold", "input": "meters", "above": 25, "silence": "1h"},
}
ROWS = hw.run({"sources": {"rows": {"type": "simulate", "devices": 100, "days": 365, "step": "15m"}}})["rows"]


def megabytes(run, field):
    lines = Path(f"/proc/{run.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def cpu_seconds(run):
    return sum(map(int, Path(f"/proc/{run.process.pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


with Mosquitto("max_queued_messages 100000") as broker, TemporaryDirectory() as folder:
    flow = {
        "timezone": "Europe/Berlin",
        "holidays": "DE",
        "sources": {"meters": {"type": "mqtt", "url": broker.url, "topic": "meters/{key}"}},
        "steps": STEPS,
        "sinks": {name: {"type": "store", "input": name} for name in STEPS}
        | {"out": {"type": "mqtt", "input": "alerts", "url": broker.url, "topic": "alerts/{key}"}},
    }
    python = Path(__file__).parents[1] / ".tools/base/bin/python"
    weeks = (
        ROWS.sort("time").with_columns(week=pl.col("time").dt.truncate("1w")).partition_by("week", include_key=False)
    )
    # As on a new machine, so that what compiling leaves behind counts.
    with Process(flow, Path(folder), python=python, env=os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"}) as run:
        run.listening()
        resident, sent = [], 0
        for week in weeks:
            workloads.replay(week, f"{broker.url}/meters/{{key}}", speed=500_000)
            sent += week.height
            run.wait(lambda sent=sent: run.status().read == {"meters": sent}, seconds=200)
            time.sleep(3)  # a real gateway is at rest nearly all the time. The burst shows in the peak
            resident.append(megabytes(run, "VmRSS"))
        time.sleep(5)
        before = cpu_seconds(run)
        time.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(run) - before) / IDLE_SECONDS
        last, own, peak = (megabytes(run, field) for field in ("VmRSS", "RssAnon", "VmHWM"))
        run.stop()
    size = sum(path.stat().st_size for path in run.state.rglob("*"))

quarters = [max(resident[start : start + 13]) for start in range(0, 52, 13)]
for number, most in enumerate(quarters, 1):
    show(f"most resident at a week's end, quarter {number}", most, "MB", at_most=220)
show("the last quarter's over the second's", quarters[3] / quarters[1], at_most=1.03)
show("resident when idle afterwards", last, "MB", at_most=220)
show("of that, not backed by files", own, "MB")
show("peak", peak, "MB")
show("share of a core when idle", 100 * idle, "%", at_most=1)
show("state folder", size / 1e6, "MB")
finish()
