"""The platform, through its API: a pipeline's start, 200 of them, pushing, and one device's year out of 100M rows."""

import statistics
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import psutil
from hosting import Headwater, reading
from measuring import finish, seconds, show

DEVICES, HOURS = 11_416, 8760  # 100 million rows
PIPELINES, BATCH = 200, 10_000
random = np.random.default_rng(0)


def readings(keys, first, hours):
    names = pl.Series([f"meter-{key}" for key in range(keys)])
    times = pl.datetime_range(first, first + timedelta(hours=hours - 1), "1h", eager=True)
    places = np.arange(keys * hours)
    load = random.gamma(2, 2, len(places)).round(3)
    return pl.DataFrame({"key": names[places % keys], "time": times[places // keys], "load": load})


def small(number):
    flow = reading("homes", {"type": "window", "over": "6h", "stats": ["mean", "max"]}, devices=[f"meter-{number}"])
    flow["steps"]["ahead"] = {"type": "forecast", "input": "rows"}
    return flow


def processes(server):
    return [psutil.Process(server.process.pid), *server.children()]


def first_result(user, name, request):
    began = time.perf_counter()
    request()
    while not user.do("GET", f"results/{name}/ahead/forecasts"):
        time.sleep(0.01)
    return time.perf_counter() - began


with Headwater("--rate=10000") as server:
    user, now = server.admin, datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    user.do("PUT", "streams/homes")
    user.push("homes", readings(PIPELINES, now - timedelta(days=28), 28 * 24))
    user.running("homes")
    time.sleep(5)
    taken = [first_result(user, f"p{n}", lambda n=n: user.deploy(f"p{n}", small(n))) for n in range(PIPELINES)]
    show("From storing a flow to its first forecast: the first", taken[0], "s", at_most=1)
    show("  the median of 200", statistics.median(taken), "s", at_most=1)
    show("  the slowest", max(taken), "s", at_most=1)
    before = sum(sum(process.cpu_times()[:2]) for process in processes(server))
    for tick in range(30):
        user.push("homes", readings(PIPELINES, now + timedelta(seconds=tick), 1))
        time.sleep(1)
    busy = (sum(sum(process.cpu_times()[:2]) for process in processes(server)) - before) / 30
    assert all(run["stage"] == "running" for run in user.do("GET", "runs"))
    user.rows("p199/step", 28 * 24 + 30)
    show(
        "200 pipelines: all processes' resident memory",
        sum(p.memory_info().rss for p in processes(server)) / 1e6,
        "MB",
        at_most=2000,
    )
    show("  CPU, with a reading a second for each", busy, "cores")

with Headwater("--rate=10000") as server:
    user, first, pushing = server.admin, datetime(2025, 1, 1, 1, tzinfo=UTC), 0.0
    user.do("PUT", "streams/meters")
    for day in range(HOURS // 24):
        bodies = [part.write_json() for part in readings(DEVICES, first + timedelta(days=day), 24).iter_slices(BATCH)]
        began = time.perf_counter()
        for body in bodies:
            user.do("POST", "streams/meters/readings", body)
        pushing += time.perf_counter() - began
    show(f"Pushing 100M readings, {BATCH:,} at a time", DEVICES * HOURS / pushing, "/s", at_least=100_000)
    assert user.do("GET", "results/meters")[0]["rows"] == DEVICES * HOURS

    def year(key):
        began = time.perf_counter()
        assert len(user.do("GET", "results/meters/readings/range", key=f"meter-{key}", every="1d")) == 365
        return 1000 * (time.perf_counter() - began)

    taken = [year(key) for key in random.integers(DEVICES, size=30)]
    show("One device's year, by day: the median of 30", statistics.median(taken), "ms", at_most=200)
    show("  the slowest", max(taken), "ms")
    began = time.perf_counter()
    assert len(user.do("GET", "results/meters/readings/latest")) == DEVICES
    show("All devices' latest values, the first time", time.perf_counter() - began, "s")
    query = {"query": "select date_trunc('day', time), avg(load) from meters where key = 'meter-77' group by 1"}
    latest, sql = seconds(
        lambda: user.do("GET", "results/meters/readings/latest"), lambda: user.do("POST", "sql", query)
    )
    show("  and again", 1000 * latest, "ms")
    show("One device's year in SQL", 1000 * sql, "ms")
finish()
