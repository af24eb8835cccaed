"""The web app in Chromium, with 10,000 devices and 100 million readings behind a pipeline of forecasts and events."""

import os
import statistics
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from browsing import Visit, launched
from hosting import Headwater, reading
from measuring import finish, show

from headwater.store.table import Table

DEVICES, HOURS, AT_ONCE = 10_000, int(os.environ.get("HOURS", 10_000)), 25
PAGES = {
    "": ".drop",
    "flows": "tbody tr",
    "flows/estate": ".node",
    "pipelines": "tbody tr",
    "pipelines/estate": ".node",
    "pipelines/estate?tab=rejected": ".node",
    "sources": "tbody tr",
    "fleet": "tbody tr",
    "fleet?sort=-open_events&find=77": "tbody tr",
    "device?run=estate&key=meter-4711": "hw-chart .line",
    "device?run=estate&key=meter-77&span=365d": "hw-chart .line",
    "tables/estate/load": "tbody tr",
    "events": "tbody tr",
    "graph?key=meter-4711": ".node",
    "query": "textarea",
    "dashboards/board": "hw-chart .line",
    "gateways": ".empty",
    "members": "tbody tr",
}


def fill(table):
    """As a stream that has taken them would have stored them. Pushing them takes ten minutes."""
    random, now = np.random.default_rng(0), datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
    keys, sizes = pl.Series([f"meter-{key}" for key in range(DEVICES)]), random.uniform(1, 10, DEVICES)
    times = pl.datetime_range(now - timedelta(hours=HOURS - 1), now, "1h", eager=True)
    for first in range(0, HOURS, AT_ONCE):
        hour, key = np.divmod(np.arange(first * DEVICES, min(first + AT_ONCE, HOURS) * DEVICES), DEVICES)
        load = sizes[key] * (2 + np.sin(hour * np.pi / 12)) * random.lognormal(0, 0.1, len(key))
        load[random.random(len(key)) < 0.001] *= 10
        table.append(pl.DataFrame({"key": keys[key], "time": times[hour], "load": load.round(3)}), 0)


def seconds_to_use(visit, path, sign):
    visit.page.goto("about:blank")
    began = time.perf_counter()
    visit.go(path)
    visit.page.wait_for_function("sign => document.querySelector(sign)", arg=sign)
    return time.perf_counter() - began


def build(server):
    user, flow = server.admin, reading("meters")
    flow["steps"] = {
        "load": {"type": "forecast", "input": "rows"},
        "peaks": {"type": "threshold", "input": "rows", "column": "load", "above": 60},
    }
    user.do("PUT", "streams/meters")
    user.do("POST", "runs/meters/stop")
    fill(Table(server.state / "orgs/1/runs/meters/store/readings"))
    user.do("POST", "runs/meters/start")
    user.push("meters", {"key": "meter-0", "load": 1})
    user.deploy("estate", flow, memory="2GB")
    user.until("estate", lambda now: now["stage"] == "running", 3000)
    panels = [{"run": "estate", "table": "rows", "show": own} for own in ("chart", "value", "events")]
    user.do("PUT", "dashboards/board", {"panels": panels})


def measure(server):
    for own in server.admin.do("GET", "results/estate")[:4]:
        show(f"rows of the table {own['table']}", own["rows"])
    with launched() as browser:
        visit = Visit(browser, server.admin)
        for path, sign in PAGES.items():
            first, *later = (seconds_to_use(visit, path, sign) for _ in range(6))
            show(f"/{path}: the first time", first, "s", at_most=1)
            show("  the median of five more", statistics.median(later), "s", at_most=1)
        assert not visit.trouble, visit.trouble


if __name__ == "__main__":
    with Headwater() as server:
        build(server)
        time.sleep(90)  # the server reads large tables' latest values once a minute
        measure(server)
    finish()
