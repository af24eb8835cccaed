"""Raw tables to the rows that the engine takes, and to rejected rows with their reasons.

Rows have the columns key, time, issued and known, and then the values, named by their places: "0", "1" and so on.
Times are integers. `known` is still without the source's delay, so that stored rows outlast a change of it.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import polars as pl

from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.core.keys import KEYLESS
from headwater.core.times import ALWAYS, DAY, DAYS, EARLIEST, FIXED, LATEST, length_of, parse_period
from headwater.formats.clock_changes import Nights, second_pass, to_utc
from headwater.formats.layout import TableLayout, infer_roles, melted
from headwater.formats.misreadings import check_unreadable_stamps
from headwater.formats.piece import FAULT, LINE
from headwater.formats.rejected import described, rejected_frame
from headwater.formats.sentinels import SENTINEL, likely_sentinels
from headwater.formats.settings import FILE, ColumnSettings, ReadingSettings
from headwater.formats.spellings import fixed_offset
from headwater.formats.stamps import parse_stamps
from headwater.formats.values import as_key, as_numbers, as_text

FUTURE = "in the future"
UNSET_CLOCK = range(-DAY, 365 * DAY)
"""Where a device's stamps lie until it has been told the time."""
_ROW, _FIRST, _AT_END, _LATER = "row number", "first of two moments", "ends the repeated hour", "is the later of two"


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
        return reading.model_dump(include={"known_ahead", "arrived", "missing"}) | {
            "stamp": "start" if self.layout.interval else "end",
            "key": self.layout.key if reading.key is None else reading.key,
            "interval": reading.interval or self.layout.interval,
            "timezone": reading.timezone or self.context.timezone,
            "columns": {name: [c.min, c.max] for name, c in reading.columns.items() if (c.min, c.max) != (None, None)},
        }

    def adapted(self, sample: pl.DataFrame, zone: str | None = None) -> "RowReader":
        """For a table of the same source that has other names for its stamps or its key, or states a `zone`."""
        layout = self.layout
        if zone and not (layout.zone or self.reading.timezone):
            return replace(self, layout=replace(layout, zone=zone)).adapted(sample)
        if not sample.height or {*layout.timing.columns, *layout.key} <= set(sample.columns):
            return self
        found = infer_roles(sample, self.reading, lambda: [sample])
        if (bool(found.key), bool(found.issued)) != (bool(layout.key), bool(layout.issued)):
            raise SettingError("key", "it does not have the key and the stamps that earlier files had")
        return replace(self, layout=replace(found, types=layout.types, styles=layout.styles, unlikely=layout.unlikely))

    def plain_numbers(self, columns: list[str]) -> list[str]:
        """Those of a table's columns that a CSV parser may take for floats."""
        layout, roles = self.layout, self.layout.roles(self.reading)
        plain = {n for n, t in layout.types.items() if t == "number" and layout.styles.get(n) in (["", ""], [".", ""])}
        return [name for name in columns if name not in roles and (name in plain or (layout.wide and plain))]

    def read(
        self, chunks: Iterable[pl.DataFrame], now: int, file: str | None = None, first_line: int = 1
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """The usable rows and the rejected ones of each chunk of one table."""
        repeated, rising, ties = [], 0, _Ties()
        nights = None if self.layout.zone == "UTC" or self.reading.timezone or self.context.zone_is_given else Nights()

        def checked(table: pl.DataFrame, stamps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
            rows, rejected, _ = self._checked(table, stamps, now, file)
            return ties.apart(rows) if self.layout.ties else rows, rejected

        for chunk in chunks:
            table = self._long(chunk, first_line, file)
            stamps, doubts = self._stamps(table, nights)
            if stamps["time"].has_nulls():
                lines = table[_ROW].filter(stamps["time"].is_null())
                check_unreadable_stamps(_numbered(chunk, first_line), lines, self.layout, file or self.source)
            first_line += chunk.height
            rising += int(stamps["time"].diff().sign().sum() or 0) if doubts is not None else 0
            if doubts is not None:
                doubtful = doubts[_FIRST].is_not_null()
                repeated.append(table.hstack(doubts).filter(doubtful))
                table, stamps = table.filter(~doubtful), stamps.filter(~doubtful)
            yield checked(table, stamps)
        if nights:
            nights.check(file or self.source)
        if repeated:
            table = pl.concat(repeated, how="diagonal_relaxed")
            night = [pl.col(name) for name in ("key", "issued") if name in table]
            later = second_pass(pl.col(_FIRST), pl.col(_AT_END), night).alias(_LATER)
            table = table.with_columns(later) if rising >= 0 else table.reverse().with_columns(later).reverse()
            yield checked(table, self._stamps(table)[0])

    def read_pushed(self, chunk: pl.DataFrame, now: int, newest: Callable[[str], int]) -> Checked:
        """Like `read`, for rows whose order counts. `newest` gives the time that a device has reached before them."""
        table = self._long(chunk, 1, None)
        stamps, doubts = self._stamps(table)
        if doubts is not None:
            before = pl.Series([newest(key) - length_of(self.layout.interval or "0s") for key in table["key"]])
            table = table.with_columns(stamps["time"].alias(_FIRST), before.alias(_LATER))
            stepped_back = pl.col(_FIRST) <= pl.max_horizontal(pl.col(_FIRST).shift(), _LATER)
            later = stepped_back.cum_max().over("key", pl.col(_FIRST) // (7 * DAY)) | doubts[_AT_END]
            stamps = self._stamps(table.with_columns(later.alias(_LATER)))[0]
        return self._checked(table, stamps, now, None)

    def _long(self, chunk: pl.DataFrame, first_line: int, file: str | None) -> pl.DataFrame:
        """The raw cells under their roles' names, a row per device and time."""
        reading, layout, roles = self.reading, self.layout, self.layout.roles(self.reading)
        stamps = {"issued": layout.issued, "arrived": reading.arrived}
        if absent := [n for n in (*layout.timing.columns, *stamps.values(), *layout.key) if n and n not in chunk]:
            raise HeadwaterError(
                f"{file or self.source}: there is no column {quoted(absent)} in {quoted(chunk.columns)}"
            )
        values, chunk = [name for name in chunk.columns if name not in roles], _numbered(chunk, first_line)
        stamps |= {_ROW: LINE, FAULT: FAULT if FAULT in chunk else None}
        others = (chunk[name].alias(role) for role, name in stamps.items() if name)
        table = pl.DataFrame([layout.timing.cells(chunk).alias("time"), *others])
        if layout.wide:
            cells = melted([chunk[name] for name in values])
            places = pl.int_range(len(cells), eager=True)
            keys = pl.Series(values, dtype=pl.String).gather(places // max(chunk.height, 1))
            table = table[places % max(chunk.height, 1)].with_columns(keys.alias("key"), cells.alias("0"))
            return table.filter(cells.is_not_null() & (cells.is_not_nan() if cells.dtype == pl.Float64 else True))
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
            table = table.filter(~chunk.drop([*reading.ignore, LINE, FILE], strict=False).select(blank).to_series())
        return table

    def _zones(self, keys: pl.Series) -> dict[str, pl.Series | bool]:
        """The zones in which these devices' stamps are written, each with its rows."""
        own = {key: device["timezone"] for key, device in self.context.devices.items() if "timezone" in device}
        if (zone := self.layout.zone or self.reading.timezone) or not own:
            return {zone or self.context.timezone: True}
        zones = keys.replace_strict(own, default=self.context.timezone, return_dtype=pl.String).fill_null("UTC")
        return {zone: zones == zone for zone in zones.unique()}

    def _stamps(self, table: pl.DataFrame, nights: Nights | None = None) -> tuple[pl.DataFrame, pl.DataFrame | None]:
        """The stamps in UTC; and, if any time could be either of two moments, what `second_pass` needs."""
        stamps, doubtful, at_end = {}, cast(pl.Series | bool, False), cast(pl.Series | bool, False)
        for role in ("time", "issued", "arrived"):
            if role not in table:
                continue
            micros, local = parse_stamps(table[role], self.layout.time_format)
            if nights and role == "time" and local is not False:
                nights.add(micros if local is True else micros.filter(local))
            for zone, rows in self._zones(table["key"]).items() if local is not False else ():
                if zone != "UTC":
                    affected = pl.repeat(True, table.height, eager=True) & local & rows
                    early, late = to_utc(micros, zone)
                    if (twofold := (affected & (early != late)).fill_null(False)).any() and role == "time":
                        doubtful = twofold | doubtful
                        at_end = (twofold & (to_utc(micros + 1, zone)[0] > late)) | at_end
                    moments = late.zip_with(table[_LATER], early) if _LATER in table else early
                    micros = moments.zip_with(affected, micros)
            stamps[role] = micros
        if isinstance(doubtful, bool):
            return pl.DataFrame(stamps), None
        return pl.DataFrame(stamps), pl.DataFrame({_FIRST: stamps["time"].set(~doubtful, None), _AT_END: at_end})

    def _ends(self, starts: pl.Series, keys: pl.Series) -> pl.Series:
        interval = parse_period(self.layout.interval or "0s")
        if interval.unit == FIXED:
            return starts + interval.size
        ends, by = starts, f"{interval.size}{'d' if interval.unit == DAYS else 'mo'}"
        for zone, rows in self._zones(keys).items():
            zone = zone if fixed_offset(zone) is None else "UTC"
            local = starts.clip(EARLIEST, LATEST).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
            ends = local.dt.offset_by(by).dt.epoch("us").zip_with(pl.repeat(True, len(keys), eager=True) & rows, ends)
        return ends

    def _checked(self, table: pl.DataFrame, stamps: pl.DataFrame, now: int, file: str | None) -> Checked:
        time, revised = stamps["time"], "issued" in stamps
        if self.layout.interval:
            time = self._ends(time, table["key"])
        issued = stamps["issued"] if revised else time
        known = stamps["arrived"] if "arrived" in stamps else pl.lit(ALWAYS) if self.reading.known_ahead else issued
        values, flaws = self._values(table)
        rows = table.select("key", time=time, issued=issued, known=known).hstack(values)

        earliest = UNSET_CLOCK.stop if self.layout.live_stamps else EARLIEST
        doubtful = "arrived" in stamps or FAULT in table or rows["key"].has_nulls()
        doubtful = doubtful or not all(_surely_fine(moments, earliest, now) for moments in (issued, *stamps))
        if not (flaws or doubtful):
            return Checked(rows, _NONE, table[_ROW])

        # Later entries take precedence.
        faults = [(pl.all_horizontal(pl.nth(range(4, rows.width)).is_null()) & flaw, why) for flaw, why, _ in flaws]
        faults += self._misplaced(table, stamps, now) if doubtful else []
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

        codes = rows.select(pl.coalesce(pl.when(faults[i][0]).then(i) for i in reversed(range(len(faults)))))
        rejected = [listed(unusable, pl.Series([why for _, why in faults])[codes.to_series().filter(unusable)], None)]
        rejected += [listed(flaw & ~unusable, why, column) for flaw, why, column in flaws]
        return Checked(rows.filter(~unusable), pl.concat(rejected), table[_ROW].filter(~unusable))

    def _misplaced(self, table: pl.DataFrame, stamps: pl.DataFrame, now: int) -> list[tuple[pl.Expr, str]]:
        """Why a row can have no place in the stream, whatever its values."""
        faults = []
        if not self.reading.known_ahead:
            arrival = pl.col("known").clip(upper_bound=now) if "arrived" in stamps else now
            faults.append(((pl.col("issued") > arrival + DAY) | (pl.col("known") > now + DAY), FUTURE))
        if self.layout.live_stamps:
            faults.append((pl.col("time").is_between(UNSET_CLOCK.start, UNSET_CLOCK.stop), "clock not set"))
        faults.append((pl.col("key").is_null(), "no key"))
        for role, stamp in stamps.to_dict().items():
            faults.append((~pl.lit(stamp).is_between(EARLIEST, LATEST, "left").fill_null(False), "unreadable time"))
            if stamp.has_nulls():
                skipped = stamp.is_null() & parse_stamps(table[role], self.layout.time_format).micros.is_not_null()
                faults.append((pl.lit(skipped), "time skipped by a clock change"))
        faults += (
            [(pl.lit(table[FAULT] == why), why) for why in table[FAULT].drop_nulls().unique()] if FAULT in table else []
        )
        return faults

    def _values(self, table: pl.DataFrame) -> tuple[list[pl.Series], list[tuple[pl.Series, str, str]]]:
        """The columns of values, and the cells that were dropped from them: where, why, and from which column."""
        values, flaws = [], []
        for place, (name, type_) in enumerate(self.layout.types.items()):
            if type_ == "text":
                values.append(as_text(table[str(place)], self.reading.missing).alias(str(place)))
                continue
            numbers, unreadable = as_numbers(
                table[str(place)], self.reading.missing, self.layout.styles.get(name, ("", ""))
            )
            if (
                type_ == "boolean"
                and (neither := (numbers.fill_nan(0) * (numbers.fill_nan(0) - 1) != 0).fill_null(False)).any()
            ):
                numbers, unreadable = (
                    numbers.set(neither, None),
                    neither if unreadable is None else unreadable | neither,
                )
            if unreadable is not None and unreadable.any():
                flaws.append((unreadable, "unreadable value", name))
            limits = self.reading.columns.get(name, _NO_LIMITS)
            if limits.min is not None or limits.max is not None:
                outside = (numbers.is_not_nan() & (numbers != numbers.clip(limits.min, limits.max))).fill_null(False)
                if outside.any():
                    numbers = numbers.set(outside, None)
                    flaws.append((outside, "out of range", name))
            elif self.reading.sentinels == "reject":
                likely = likely_sentinels(numbers, table["key"], self.layout.unlikely.get(name, []))
                if likely is not None:
                    numbers = numbers.set(likely, None)
                    flaws.append((likely, SENTINEL, name))
            values.append(numbers.alias(str(place)))
        return values, flaws


class _Ties:
    """Puts a device's rows of one stamp a microsecond apart, also where a chunk ends among them."""

    def __init__(self) -> None:
        self._last = pl.DataFrame(schema={"key": pl.String, "time": pl.Int64})

    def apart(self, rows: pl.DataFrame) -> pl.DataFrame:
        both = pl.concat([self._last, rows.select("key", "time")])
        places = both.select(pl.int_range(pl.len()).over("key", "time")).to_series()[self._last.height :]
        self._last = both.filter(pl.col("time") == pl.col("time").last().over("key"))
        return rows.with_columns(rows[name] + places for name in ("time", "issued", "known"))


def _numbered(chunk: pl.DataFrame, first_line: int) -> pl.DataFrame:
    return (
        chunk if LINE in chunk else chunk.with_columns(pl.int_range(first_line, first_line + chunk.height).alias(LINE))
    )


def _surely_fine(stamps: pl.Series, earliest: int, now: int) -> bool:
    moments = stamps.to_numpy()
    return not stamps.has_nulls() and moments.min(initial=now) >= earliest and moments.max(initial=now) <= now


_NONE = rejected_frame(0)
_NO_LIMITS = ColumnSettings.model_construct()
