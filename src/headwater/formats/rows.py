"""Raw tables to the rows that the engine takes, and to rejected rows with their reasons.

Rows have the columns key, time, issued and known, and then the values, named by their places: "0", "1" and so on.
Times are integers. `known` is still without the source's delay, so that stored rows outlast a change of it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, quoted
from headwater.core.keys import KEYLESS
from headwater.core.times import ALWAYS, DAY, DAYS, EARLIEST, FIXED, LATEST, length_of, parse_period
from headwater.formats.layout import TableLayout
from headwater.formats.rejected import described, rejected_frame
from headwater.formats.settings import ColumnSettings, ReadingSettings
from headwater.formats.stamps import from_local, parse_stamps
from headwater.formats.values import as_key, as_numbers, as_text

FUTURE = "in the future"
_ROW, _FIRST, _LATER = "row number", "first of two moments", "is the later of two"


class Checked(NamedTuple):
    rows: pl.DataFrame
    rejected: pl.DataFrame
    lines: pl.Series
    """Of each row, its line in the table."""


@dataclass
class RowReader:
    source: str
    reading: ReadingSettings
    layout: TableLayout
    context: Context

    @cached_property
    def delay(self) -> int:
        return length_of(self.reading.delay)

    @cached_property
    def lateness(self) -> int:
        return self.layout.lateness(self.reading)

    @cached_property
    def order(self) -> list[str]:
        """The columns to sort rows by, so that they are in the order in which they became known."""
        plain = not (self.layout.issued or self.reading.arrived or self.reading.known_ahead)
        return ["known"] if plain else ["known", "issued", "time"]

    @cached_property
    def meaning(self) -> dict[str, Any]:
        """The settings that are baked into the rows, and so cannot change once those are stored."""
        reading = self.reading
        return reading.model_dump(include={"stamp", "known_ahead", "arrived", "missing"}) | {
            "key": self.layout.key if reading.key is None else reading.key,
            "interval": reading.interval or self.layout.interval,
            "timezone": reading.timezone or self.context.timezone,
            "columns": {name: [c.min, c.max] for name, c in reading.columns.items() if (c.min, c.max) != (None, None)},
        }

    def read(
        self, chunks: Iterable[pl.DataFrame], now: int, file: str | None = None, first_line: int = 1
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """The usable rows and the rejected ones of each chunk of one table."""
        repeated, rising = [], 0
        for chunk in chunks:
            table = self._long(chunk, first_line, file)
            first_line += chunk.height
            stamps, doubtful = self._stamps(table)
            rising += int(stamps["time"].head(1000).diff().sign().sum() or 0)
            if doubtful is not None and doubtful.any():
                repeated.append(table.with_columns(stamps["time"].alias(_FIRST)).filter(doubtful))
                table, stamps = table.filter(~doubtful), stamps.filter(~doubtful)
            yield self._checked(table, stamps, now, file)[:2]
        if repeated:
            table = pl.concat(repeated)
            table = _with_passes(table) if rising >= 0 else _with_passes(table.reverse()).reverse()
            yield self._checked(table, self._stamps(table)[0], now, file)[:2]

    def read_pushed(self, chunk: pl.DataFrame, now: int, newest: Callable[[str], int]) -> Checked:
        """Like `read`, for rows whose order counts. `newest` gives the time that a device has reached before them."""
        table = self._long(chunk, 1, None)
        stamps, doubtful = self._stamps(table)
        if doubtful is not None and doubtful.any():
            shift = length_of(self.layout.interval or "0s") if self.reading.stamp == "start" else 0
            before = pl.Series([newest(key) - shift for key in table["key"]])
            table = table.with_columns(stamps["time"].alias(_FIRST), before.alias(_LATER))
            stepped_back = pl.col(_FIRST) <= pl.max_horizontal(pl.col(_FIRST).shift(), _LATER)
            table = table.with_columns(stepped_back.cum_max().over("key", pl.col(_FIRST) // (7 * DAY)).alias(_LATER))
            stamps = self._stamps(table)[0]
        return self._checked(table, stamps, now, None)

    def _long(self, chunk: pl.DataFrame, first_line: int, file: str | None) -> pl.DataFrame:
        """The raw cells under their roles' names, a row per device and time."""
        reading, layout = self.reading, self.layout
        stamps = {"time": layout.time, "issued": layout.issued, "arrived": reading.arrived}
        if absent := [name for name in (*stamps.values(), *layout.key) if name and name not in chunk]:
            raise HeadwaterError(
                f"{file or self.source}: there is no column {quoted(absent)} in {quoted(chunk.columns)}"
            )
        values = [name for name in chunk.columns if name not in layout.roles(reading)]
        table = pl.DataFrame([chunk[name].alias(role) for role, name in stamps.items() if name])
        table = table.with_columns(pl.int_range(first_line, first_line + chunk.height).alias(_ROW))
        if layout.wide:
            common = pl.Float64 if all(chunk[name].dtype.is_numeric() for name in values) else pl.String
            cells = pl.concat([chunk[name].cast(common) for name in values] or [pl.Series(dtype=common)])
            places = pl.int_range(len(cells), eager=True)
            keys = pl.Series(values, dtype=pl.String).gather(places // max(chunk.height, 1))
            table = table[places % max(chunk.height, 1)].with_columns(keys.alias("key"), cells.alias("0"))
            return table.filter(cells.is_not_null() & (cells.is_not_nan() if common == pl.Float64 else True))
        if unknown := [name for name in values if name not in layout.types]:
            raise HeadwaterError(
                f'{file or self.source}: it has the column {quoted(unknown)}, which earlier rows of "{self.source}" '
                "did not have. Name it in `ignore`, or start anew with it declared in the source's `columns`"
            )
        parts = [as_key(chunk[name]) for name in layout.key]
        table = table.with_columns(
            (pl.concat_str(parts, separator="/") if len(parts) > 1 else parts[0] if parts else pl.lit(KEYLESS)).alias(
                "key"
            ),
            *((chunk[name] if name in chunk else pl.lit(None)).alias(str(i)) for i, name in enumerate(layout.types)),
        )
        if table["time"].has_nulls():
            blank = pl.all_horizontal(pl.all().cast(pl.String).str.strip_chars().fill_null("") == "")
            table = table.filter(~chunk.drop(reading.ignore, strict=False).select(blank).to_series())
        return table

    def _zones(self, keys: pl.Series) -> dict[str, pl.Series | bool]:
        """The zones in which these devices' stamps are written, each with its rows."""
        own = {key: device["timezone"] for key, device in self.context.devices.items() if "timezone" in device}
        if self.reading.timezone or not own:
            return {self.reading.timezone or self.context.timezone: True}
        zones = keys.replace_strict(own, default=self.context.timezone, return_dtype=pl.String).fill_null("UTC")
        return {zone: zones == zone for zone in zones.unique()}

    def _stamps(self, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series | None]:
        """The stamps in UTC, and which times could be either of two moments."""
        stamps, doubtful = {}, None
        for role in ("time", "issued", "arrived"):
            if role not in table:
                continue
            micros, local = parse_stamps(table[role], self.reading.time_format)
            for zone, rows in self._zones(table["key"]).items() if local is not False else ():
                if zone != "UTC":
                    sane = micros.clip(EARLIEST - DAY, LATEST + DAY)
                    affected = pl.repeat(True, table.height, eager=True) & local & rows
                    early, late = from_local(sane, zone, "earliest"), from_local(sane, zone, "latest")
                    if role == "time":
                        twofold = (affected & (early != late)).fill_null(False)
                        doubtful = twofold if doubtful is None else doubtful | twofold
                    moments = late.zip_with(table[_LATER], early) if _LATER in table else early
                    micros = moments.zip_with(affected, micros)
            stamps[role] = micros
        return pl.DataFrame(stamps), doubtful

    def _ends(self, starts: pl.Series, keys: pl.Series) -> pl.Series:
        interval = parse_period(self.layout.interval or "0s")
        if interval.unit == FIXED:
            return starts + interval.size
        ends, by = starts, f"{interval.size}{'d' if interval.unit == DAYS else 'mo'}"
        for zone, rows in self._zones(keys).items():
            local = starts.clip(EARLIEST, LATEST).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
            ends = local.dt.offset_by(by).dt.epoch("us").zip_with(pl.repeat(True, len(keys), eager=True) & rows, ends)
        return ends

    def _checked(self, table: pl.DataFrame, stamps: pl.DataFrame, now: int, file: str | None) -> Checked:
        time, revised = stamps["time"], "issued" in stamps
        if self.reading.stamp == "start":
            time = self._ends(time, table["key"])
        issued = stamps["issued"] if revised else time
        known = stamps["arrived"] if "arrived" in stamps else pl.lit(ALWAYS) if self.reading.known_ahead else issued
        values, flaws = self._values(table)
        rows = table.select("key", time=time, issued=issued, known=known).hstack(values)

        if not (flaws or "arrived" in stamps or rows["key"].has_nulls()) and all(
            _surely_fine(s, now) for s in (issued, *stamps)
        ):
            return Checked(rows, _NONE, table[_ROW])

        # Later entries take precedence.
        faults = [(pl.all_horizontal(pl.nth(range(4, rows.width)).is_null()) & flaw, why) for flaw, why, _ in flaws]
        if not self.reading.known_ahead:
            arrival = pl.col("known").clip(upper_bound=now) if "arrived" in stamps else now
            faults.append(((pl.col("issued") > arrival + DAY) | (pl.col("known") > now + DAY), FUTURE))
        faults.append((pl.col("key").is_null(), "no key"))
        for role, stamp in stamps.to_dict().items():
            faults.append((~pl.lit(stamp).is_between(EARLIEST, LATEST, "left").fill_null(False), "unreadable time"))
            if stamp.has_nulls():
                skipped = stamp.is_null() & parse_stamps(table[role], self.reading.time_format).micros.is_not_null()
                faults.append((pl.lit(skipped), "time skipped by a clock change"))
        unusable = rows.select(pl.any_horizontal(fault for fault, _ in faults).fill_null(False)).to_series()
        if not flaws and not unusable.any():
            return Checked(rows, _NONE, table[_ROW])

        def listed(where: pl.Series, reason: pl.Series | str, column: str | None) -> pl.DataFrame:
            raw = table.filter(where)
            names = {str(i): name for i, name in enumerate(self.layout.types)}
            cells = [raw[role].alias(names.get(role, role)) for role in (*stamps.columns, *names)]
            moments = time.filter(where)
            moments = moments.set(~moments.is_between(EARLIEST, LATEST).fill_null(False), None)
            about = {"source": self.source, "key": raw["key"], "time": moments, "file": file, "line": raw[_ROW]}
            return rejected_frame(raw.height, reason=reason, column=column, detail=described(cells), **about)

        reasons = rows.select(pl.coalesce(pl.when(fault).then(pl.lit(why)) for fault, why in reversed(faults)))
        rejected = [listed(unusable, reasons.to_series().filter(unusable), None)]
        rejected += [listed(flaw & ~unusable, why, column) for flaw, why, column in flaws]
        return Checked(rows.filter(~unusable), pl.concat(rejected), table[_ROW].filter(~unusable))

    def _values(self, table: pl.DataFrame) -> tuple[list[pl.Series], list[tuple[pl.Series, str, str]]]:
        """The columns of values, and the cells that were dropped from them: where, why, and from which column."""
        values, flaws = [], []
        for place, (name, type_) in enumerate(self.layout.types.items()):
            if type_ == "text":
                values.append(as_text(table[str(place)], self.reading.missing).alias(str(place)))
                continue
            numbers, unreadable = as_numbers(table[str(place)], self.reading.missing, self.layout.decimal_comma)
            if unreadable is not None and unreadable.any():
                flaws.append((unreadable, "unreadable value", name))
            limits = self.reading.columns.get(name, _NO_LIMITS)
            if limits.min is not None or limits.max is not None:
                outside = (numbers.is_not_nan() & (numbers != numbers.clip(limits.min, limits.max))).fill_null(False)
                if outside.any():
                    numbers = numbers.set(outside, None)
                    flaws.append((outside, "out of range", name))
            values.append(numbers.alias(str(place)))
        return values, flaws


def _surely_fine(stamps: pl.Series, now: int) -> bool:
    moments = stamps.to_numpy()
    return not stamps.has_nulls() and moments.min(initial=now) >= EARLIEST and moments.max(initial=now) <= now


def _with_passes(table: pl.DataFrame) -> pl.DataFrame:
    """When the clocks go back, a device's stamps pass through an hour twice. Their order tells the passes apart."""
    night = [*(pl.col(name) for name in ("key", "issued") if name in table), pl.col(_FIRST) // (7 * DAY)]
    steps_back = (pl.col(_FIRST) <= pl.col(_FIRST).shift()).fill_null(False)
    later = pl.when(steps_back.sum() == 1).then(steps_back.cum_max()).otherwise(~pl.col(_FIRST).is_first_distinct())
    return table.with_columns(later.over(night).alias(_LATER))


_NONE = rejected_frame(0)
_NO_LIMITS = ColumnSettings.model_construct()
