"""`hw.clean` beside the same steps in pandas, device by device: duplicates, spikes, hourly means and short gaps."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
from measuring import finish, seconds, show

import headwater as hw

warnings.simplefilter("ignore")


def messy(devices, days):
    source = {"type": "simulate", "devices": devices, "days": days, "step": "15m"}
    rows = hw.run({"sources": {"rows": source}})["rows"]
    chance = pl.Series(np.random.default_rng(0).random(rows.height))
    rows = rows.with_columns(pl.when(chance < 0.001).then(pl.col("load") * 1000).otherwise("load"))
    return pl.concat([rows.filter(chance < 0.9), rows.filter(chance.is_between(0.5, 0.51))]).sort("time").rechunk()


def with_pandas(table):
    parts = []
    for key, device in table.groupby("key"):
        load = device.drop_duplicates("time", keep="last").set_index("time")["load"].sort_index()
        distance = (load - load.rolling(25, min_periods=5).median().shift()).abs()
        spread = 1.4826 * distance.rolling(25, min_periods=5).median().shift()
        reach = distance.where(distance < 50 * spread).rolling("21D").max().shift()
        spike = (distance > 6 * spread) & (distance > 5 * reach) & (distance.shift(-1) < distance / 3)
        hourly = load.mask(spike).resample("1h", closed="right", label="right").mean()
        filled = hourly.interpolate("time", limit=2, limit_area="inside")
        parts.append(pd.DataFrame({"key": key, "load": filled, "load_filled": hourly.isna() & filled.notna()}))
    return pd.concat(parts)


for devices, days in ((100, 365), (2000, 30)):
    rows = messy(devices, days)
    table = pd.DataFrame(
        {"key": rows["key"].to_list(), "time": rows["time"].to_numpy(), "load": rows["load"].to_numpy()}
    )
    ours, theirs = seconds(lambda r=rows: hw.clean(r, every="1h"), lambda t=table: with_pandas(t), repeats=3)
    shape = f"{devices:,} devices, {rows.height / 1e6:.1f}M rows"
    show(f"{shape}: pandas", theirs, "s")
    show(f"{shape}: hw.clean", ours, "s")
    show(f"{shape}: theirs over ours", theirs / ours, "times", at_least=5)
finish()
