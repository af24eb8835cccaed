"""Numbers that loggers write for "no reading", such as -999, where nobody has declared them."""

import numpy as np
import polars as pl

SENTINEL = "likely sentinel"

_NINES = [999.9, 9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999]
_REGISTER_LIMITS = [32767, 65535, 2**31 - 1, 2**32 - 1, -32767, -32768, -(2**31)]
SUSPECTS = sorted(
    float(value)
    for value in (
        -99,
        -99.9,
        -99.99,
        -127,
        -999,
        -999.99,
        -6999,
        -7999,
        *_NINES,
        *(-n for n in _NINES),
        *_REGISTER_LIMITS,
    )
)
_BLATANT = [value for value in SUSPECTS if not -999 < value < 9999]
_NEAR = 0.4  # a device that reaches this share of a suspect may really have measured it
_ENOUGH = 30  # readings, to know a device's range


def unlikely_in(sample: pl.Series) -> list[float]:
    """The suspects that are far from a column's readings. A few readings speak only against the most blatant."""
    others = sample.filter(~sample.is_in(SUSPECTS)).drop_nans().to_numpy()
    far = [value for value in SUSPECTS if not (others / value > _NEAR).any()]
    return far if len(others) >= _ENOUGH else [value for value in far if value in _BLATANT or (sample == value).any()]


def likely_sentinels(numbers: pl.Series, keys: pl.Series, unlikely: list[float]) -> pl.Series | None:
    """Suspects that are far from their device's other readings here or, if those are few, from the sample's."""
    values = numbers.to_numpy()
    if not len(values) or not (np.fmin.reduce(values) <= -99 or np.fmax.reduce(values) >= _NINES[0]):
        return None
    suspect = numbers.is_in(SUSPECTS).fill_null(False)
    if not suspect.any():
        return None
    rows = pl.DataFrame({"key": keys, "value": numbers, "suspect": suspect})
    others = pl.col("value").filter(~pl.col("suspect")).drop_nans()
    near = pl.max_horizontal(others.min().over("key") / pl.col("value"), others.max().over("key") / pl.col("value"))
    enough = pl.when(pl.col("value").is_in(_BLATANT)).then(2).otherwise(_ENOUGH)
    judged = (others.count().over("key") >= enough) | pl.col("value").is_in(unlikely)
    found = rows.select(pl.col("suspect") & judged & (near.fill_null(0) <= _NEAR)).to_series()
    return found if found.any() else None
