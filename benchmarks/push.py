"""96 window features, one row at a time: a dict goes in and a dict comes out, with headwater as with River.

River is timed with windows over a span of time, as ours are, and with its faster ones over a number of rows. It has
minima and maxima of the second kind only.
"""

import math
from collections import defaultdict
from datetime import timedelta

from measuring import finish, seconds, show
from river import stats, utils
from workloads import COLUMNS, HOURS, WINDOWS, sensors

import headwater as hw

ROWS_PER_HOUR = 12
rows = sensors(50_000, keys=100).to_dicts()


def with_headwater():
    pipeline = hw.Pipeline(WINDOWS)
    for row in rows:
        (features,) = pipeline.push("rows", row).rows("out")
    return features


def with_frames():
    pipeline = hw.Pipeline(WINDOWS)
    for row in rows[:5000]:
        pipeline.push("rows", row)["out"]


def river_windows(by_time):
    return [
        (
            name,
            *(f"{name}_{stat}_{hours}h" for stat in ("mean", "var", "min", "max")),
            utils.TimeRolling(stats.Var, period=timedelta(hours=hours))
            if by_time
            else utils.Rolling(stats.Var, window_size=hours * ROWS_PER_HOUR),
            stats.RollingMin(hours * ROWS_PER_HOUR),
            stats.RollingMax(hours * ROWS_PER_HOUR),
        )
        for name in COLUMNS
        for hours in HOURS
    ]


def with_river(by_time=False):
    devices = defaultdict(lambda: river_windows(by_time))
    for row in rows:
        features, time = dict(row), row["time"].replace(tzinfo=None)
        for name, mean, var, low, high, moments, lowest, highest in devices[row["key"]]:
            value = row[name]
            if by_time:
                moments.update(value, t=time)
            else:
                moments.update(value)
            lowest.update(value)
            highest.update(value)
            variance = moments.obj
            features[mean], features[var] = variance.mean.get(), variance.get()
            features[low], features[high] = lowest.get(), highest.get()
    return features


assert math.isclose(with_headwater()["c0_var_6h"], with_river(by_time=True)["c0_var_6h"])
ours, frames, *river = seconds(with_headwater, with_frames, with_river, lambda: with_river(by_time=True), repeats=3)
show("headwater", len(rows) / ours, "rows/s")
show("River, over numbers of rows", len(rows) / river[0], "rows/s")
show("River, over spans of time", len(rows) / river[1], "rows/s")
show("headwater over the faster", min(river) / ours, "times", at_least=2)
show("headwater, building a Polars frame of each row", 5000 / frames, "rows/s")
finish()
