"""96 window features of a million rows through `hw.run`, beside Polars' `rolling_*_by` in its two usual forms."""

import polars as pl
from measuring import finish, seconds, show
from polars.testing import assert_frame_equal
from workloads import COLUMNS, HOURS, STATS, WINDOWS, run, sensors

rows = sensors(1_000_000, keys=100)
features = [
    getattr(pl.col(name), f"rolling_{stat}_by")("time", f"{hours}h").alias(f"{name}_{stat}_{hours}h")
    for name in COLUMNS
    for hours in HOURS
    for stat in STATS
]


def over_keys(rows=rows):
    return rows.with_columns(feature.over("key") for feature in features)


def key_by_key():
    return pl.concat(part.with_columns(features) for part in rows.partition_by("key"))


assert_frame_equal(run(WINDOWS, rows[:30_000]).sort("key", "time"), over_keys(rows[:30_000]).sort("key", "time"))
ours, *peers = seconds(lambda: run(WINDOWS, rows), over_keys, key_by_key)
show("headwater", rows.height / ours, "rows/s")
show('Polars, with over("key")', rows.height / peers[0], "rows/s")
show("Polars, key by key", rows.height / peers[1], "rows/s")
show("headwater over the faster", min(peers) / ours, "times", at_least=4)
finish()
