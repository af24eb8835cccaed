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
    extreme = np.flatnonzero((values <= -99) | (values >= _NINES[0]))
    places = extreme[np.isin(values[extreme], SUSPECTS)]
    if not len(places):
        return None
    suspects, value = pl.DataFrame({"key": keys[places], "value": values[places]}), pl.col("value")
    rows = pl.LazyFrame({"key": keys, "value": numbers}).filter(pl.col("key").is_in(suspects["key"].unique().implode()))
    ranges = (
        rows.filter(~value.is_in(SUSPECTS), value.is_not_nan())
        .group_by("key")
        .agg(pl.len(), low=value.min(), high=value.max())
    )
    near = pl.max_horizontal(pl.col("low") / value, pl.col("high") / value).fill_null(0) > _NEAR
    enough = pl.col("len").fill_null(0) >= pl.when(value.is_in(_BLATANT)).then(2).otherwise(_ENOUGH)
    found = suspects.join(ranges.collect(), "key", "left", maintain_order="left").select(
        (enough | value.is_in(unlikely)) & ~near
    )
    places = places[found.to_series().to_numpy()]
    return pl.repeat(False, len(values), eager=True).scatter(places, True) if len(places) else None
