"""Which columns of a table name the device."""

from collections.abc import Collection, Mapping

import polars as pl

from headwater.core.errors import SettingError, quoted
from headwater.core.schema import ValueType
from headwater.core.times import MINUTE, SECOND
from headwater.formats import names
from headwater.formats.time_columns import Everything
from headwater.formats.values import as_key, share_of

_MOST_PARTS = 3
_MOST_COMBINATIONS = 100_000


class Clashes:
    """Rows that share their stamps, and differ."""

    def __init__(self, stamps: list[pl.Series], columns: Mapping[str, pl.Series]) -> None:
        self._stamps = [str(place) for place in range(len(stamps))]
        self._places = {name: f"c{place}" for place, name in enumerate(columns)}
        cells = [*map(pl.Series.alias, stamps, self._stamps), *(c.alias(self._places[n]) for n, c in columns.items())]
        self._rows = pl.DataFrame(cells).drop_nulls("0").unique(maintain_order=True)
        self.height = self._rows.height

    def share(self, *key: str) -> float:
        """Of rows that another of the same key would replace."""
        return 1 - self._rows.n_unique([*self._stamps, *map(self._places.__getitem__, key)]) / max(self.height, 1)

    def are_ties(self, key: list[str], others: list[str]) -> bool:
        """Whether readings come faster than the stamps can show: at every tick, and with no column to sort them."""
        rows = self._rows.with_columns(step=pl.col("0").diff().over([self._places[name] for name in key] or pl.lit(0)))
        steps = rows["step"].drop_nulls()
        tick = MINUTE if (rows["0"] % MINUTE == 0).all() else SECOND
        sorting = [n for n in others if self.share(*key, n) < 0.02 and rows[self._places[n]].n_unique() < 50]
        return share_of(steps.abs().is_in([0, tick])) > 0.9 and not (sorting and len(others) > 1)


def find_key(
    columns: Mapping[str, pl.Series],
    types: Mapping[str, ValueType],
    declared: Collection[str],
    time: pl.Series,
    clashes: Clashes,
    everything: Everything,
) -> list[str]:
    """What is called like a device, and whatever else it takes to tell rows of the same time apart."""
    if exact := [name for name in columns if name.lower() == "key"]:
        return ["key"] if "key" in exact else exact[:1]
    pool = {
        name: as_key(cells) for name, cells in columns.items() if name not in declared and _may_name(cells, types[name])
    }
    pool = {
        name: cells for name, cells in pool.items() if _names_things(name, cells, types[name], clashes.share() > 0.1)
    }
    named = sorted(filter(names.KEY.search, pool), key=lambda name: not names.DEVICE.search(name))
    plain = [name for name in pool if name not in named and not names.NO_KEY.search(name)]
    plain = [name for name in plain if pool[name].str.len_chars().max() > 1]  # type: ignore[operator]
    constant = [name for name in (*named, *plain) if pool[name].n_unique() == 1]
    counts = {name: cells.n_unique() for name, cells in pool.items()}
    if constant and len(named + plain) > 1:  # the sample may hold only the first device
        counts |= _counts(constant, everything)
    key = [max(named, key=counts.__getitem__)] if named else []
    while clashes.share(*key) > 0.1 and len(key) < _MOST_PARTS:
        shares = {name: clashes.share(*key, name) for name in (*named, *plain, *pool) if name not in key}
        if not shares or min(shares.values()) > 0.9 * clashes.share(*key):
            break
        key.append(min(shares, key=lambda name: round(shares[name], 2)))
    if any(counts[name] > 1 for name in key):
        return key
    if blocks := [name for name in plain if (name in constant and counts[name] > 1) or _restarts(pool[name], time)]:
        return [*key, blocks[0]]
    if not key and (doubtful := [name for name in plain if share_of(pool[name] != pool[name].shift()) > 0.5]):
        raise SettingError("key", f"{quoted(doubtful)} may name the device. Give it as `key`, or set `key: []`")
    return key or (constant if len(constant) == 1 else [])


def _may_name(cells: pl.Series, type_: ValueType) -> bool:
    """A quick test, since a table can have thousands of columns of numbers."""
    first = str(cells.drop_nulls().first()).strip()
    return type_ == "text" or bool(names.KEY.search(cells.name)) or (len(first) >= 8 and first.isdigit())


def _names_things(name: str, cells: pl.Series, type_: ValueType, clashing: bool) -> bool:
    rows, different = len(cells), cells.n_unique()
    if 2 * cells.count() <= rows or (different == rows >= 5 and not clashing):
        return False
    if cells.str.contains(r"^(\d\d?[:.]\d\d([:.]\d\d)?|[AP]M|[+-]\d\d:\d\d)$").all():  # parts of the time
        return False
    like_serial_numbers = (cells.str.len_chars() >= 8).all() and different < max(2, rows / 4)
    return type_ == "text" or (
        cells.str.contains(r"^\d+$").all() and bool(names.KEY.search(name) or like_serial_numbers)
    )


def _restarts(cells: pl.Series, time: pl.Series) -> bool:
    """Whether time starts again wherever the column changes."""
    steps, changes = time.diff().sign(), (cells != cells.shift()).fill_null(False)
    return share_of(steps.filter(changes) == (1 if share_of(steps.filter(~changes) < 0) > 0.5 else -1)) > 0.9


def _counts(columns: list[str], everything: Everything) -> dict[str, int]:
    seen: dict[str, set[str]] = {name: set() for name in columns}
    for chunk in everything():
        for name in seen.keys() & chunk.columns:
            seen[name].update(as_key(chunk[name].unique().head(_MOST_COMBINATIONS)).drop_nulls())
        if max(map(len, seen.values())) > 1:
            break
    return {name: max(len(values), 1) for name, values in seen.items()}
