"""Small tables and flows for the tests."""

from datetime import UTC, datetime, timedelta
from functools import cache

import polars as pl
from polars.testing import assert_frame_equal

import headwater as hw

START = datetime(2024, 1, 1, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)


def at(clock, day="2024-01-01"):
    return datetime.fromisoformat(f"{day}T{clock}").replace(tzinfo=UTC)


def series(values, step=HOUR, start=START, key="a", name="x"):
    times = [start + step * i for i in range(len(values))]
    return pl.DataFrame({"key": key, "time": times, name: pl.Series(values, dtype=pl.Float64, strict=False)})


def readings(*rows, name="x"):
    """Rows of (key, clock, value)."""
    return pl.DataFrame([{"key": key, "time": at(clock), name: value} for key, clock, value in rows], strict=False)


def flow_of(step, source=None, others=None, **flow):
    sources = {"rows": source or {}, **(others or {})}
    return {
        "sources": {name: {"type": "input", **settings} for name, settings in sources.items()},
        "steps": {"step": {"input": "rows", **step}},
        **flow,
    }


def apply(step, rows, source=None, **flow):
    return hw.run(flow_of(step, source, **flow), {"rows": rows})["step"]


@cache
def simulated(stream="readings", **settings):
    return hw.run({"sources": {"s": {"type": "simulate", "stream": stream, **settings}}})["s"]


def assert_same(left, right):
    """Bit for bit, and in the same order within each key."""
    assert_frame_equal(left.sort("key", maintain_order=True), right.sort("key", maintain_order=True), check_exact=True)
