"""Numbers that loggers write for "no reading", such as -999, where nobody has declared them.

The sample alone decides which are unlikely. So a value's fate depends neither on later rows nor on how rows are cut.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

SENTINEL = "likely sentinel"

Unlikely: TypeAlias = Sequence[tuple[float, list[str]]]
"""Values, each with the devices that may really measure it."""

_NINES = [9999, 9999.9, 9999.99, 99999, 99999.9, 999999, 9999999]
_REGISTER_LIMITS = [32767, 65535, 2**31 - 1, 2**32 - 1, -32767, -32768, -(2**31)]
_BLATANT = [-999, -999.9, -999.99, -6999, -7999, *_NINES, *(-n for n in _NINES), *_REGISTER_LIMITS]
_USUAL = [-99, -99.9, -99.99, -127, 999.9]
"""These count once the sample shows a device's range."""
_RARE = [-200, 99, 99.9, 999]
"""These count only if the sample has them, more than once."""
_SUSPECTS = [float(value) for value in (*_BLATANT, *_USUAL, *_RARE)]
_NEAR = 0.4  # a device that reaches this share of a value may really have measured it
_ENOUGH = 30  # readings
_MOST_EXCEPTIONS = 50


def unlikely_in(sample: pl.Series, keys: pl.Series) -> Unlikely:
    rows, value = pl.DataFrame({"key": keys, "value": sample}).drop_nulls().drop_nans(), pl.col("value")
    suspect = rows["value"].is_in(_SUSPECTS)
    seen, others = dict(rows["value"].filter(suspect).value_counts().rows()), rows.filter(~suspect)
    names, *ends = others.group_by("key").agg(low=value.min(), high=value.max()).sort("key").get_columns()
    ranges, known = np.array(ends), others.height >= _ENOUGH
    usual, rare = (v for v in _USUAL if known or v in seen), (v for v in _RARE if known and seen.get(v, 0) > 1)
    near = {float(v): (ranges / v > _NEAR).any(axis=0) for v in (*_BLATANT, *usual, *rare)}
    most = min(_MOST_EXCEPTIONS, max(len(names) - 1, 0))
    return [
        (v, names.filter(flags).to_list() if flags.any() else []) for v, flags in near.items() if flags.sum() <= most
    ]


def likely_sentinels(numbers: pl.Series, keys: pl.Series, unlikely: Unlikely) -> pl.Series | None:
    values, exceptions = numbers.to_numpy(), dict(unlikely)
    extreme = np.flatnonzero(np.abs(values) >= min(map(abs, exceptions), default=np.inf))
    places = extreme[np.isin(values[extreme], list(exceptions))]
    for value in np.unique(values[places]).tolist():
        places = places[(values[places] != value) | ~keys[places].is_in(exceptions[value]).fill_null(False).to_numpy()]
    return pl.repeat(False, len(values), eager=True).scatter(places, True) if len(places) else None
