"""Whether readings look like running totals."""

import polars as pl

from headwater.core.times import DAY

_VALUES = pl.col("value").fill_nan(None).drop_nulls()
_CHANGE = _VALUES.diff()
RISES, FALLS = (_CHANGE > 0).sum(), (_CHANGE < 0).sum()
"""Of one device's column `value`, in order of time."""
_RESETS = ((_CHANGE < 0) & (_VALUES < -0.1 * _CHANGE)).sum()
LOOKS_LIKE_COUNTER = (20 * (FALLS - _RESETS).clip(lower_bound=1) < RISES) & (RISES > 4 * _RESETS)


def rising_keys(rows: pl.DataFrame) -> tuple[bool, list[str]]:
    """Whether a sample surely is of counters: long enough, and no straight line. And the keys that look like one."""
    figures = {"rises": RISES, "falls": FALLS, "alike": LOOKS_LIKE_COUNTER, "low": _VALUES.quantile(0.02)}
    figures |= {
        "span": pl.max("time") - pl.min("time"),
        "uneven": (rise := _CHANGE.filter(_CHANGE > 0)).std() > 1e-6 * rise.mean(),
    }
    keys = rows.sort("time").group_by("key").agg(**figures).sort("key")
    rises, falls, span = keys.select(pl.sum("rises", "falls"), pl.max("span")).row(0)
    enough = rises >= 1000 or (rises >= 40 and span >= DAY)
    sure = enough and rises > 20 * falls and (keys["low"] >= 0).all() and keys["uneven"].fill_null(True).any()
    return sure, keys.filter("alike")["key"].to_list()
