"""Which columns of a table say when, and how they are spelled."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import polars as pl

from headwater.core.errors import SettingError, quoted, suggest
from headwater.core.times import DAY, HOUR, MINUTE, SECOND, describe_length, wall_clock
from headwater.formats import names
from headwater.formats.settings import JOIN, ReadingSettings
from headwater.formats.spellings import ORDERS, TIME_OF_DAY, doubtful_date, is_date, read_stamp
from headwater.formats.stamps import EPOCHS, EXCEL, joined_stamps, parse_stamps
from headwater.formats.stated_zones import zone_in
from headwater.formats.values import share_of

Everything = Callable[[], Iterable[pl.DataFrame]]
"""All of a source's rows, for the few questions that a sample may leave open."""

_PROBED = 12  # cells of each column
_SERIALS = (20_000, 80_000)  # 1954 to 2119
_DATE_PART = r"^\s*(\d\d?[-/. ] ?\d\d?[-/. ] ?\d{2,4})(?:\D|$)"
_ENDINGS = {"half": r"^(?i:[ap]\.?m\.?)$", "zone": r"^([+-]\d\d:?\d\d|[A-Z]{3,4}|Z)$"}


@dataclass(frozen=True)
class Timing:
    columns: list[str]
    parts: list[str] = field(default_factory=list)
    """If there are several columns, what each holds."""
    format: str | None = None
    issued: str | None = None
    interval: str | None = None
    """If other columns say that the stamps start intervals: their length."""
    unused: list[str] = field(default_factory=list)
    """Other columns of stamps."""

    @property
    def name(self) -> str:
        return JOIN.join(self.columns)

    def cells(self, table: pl.DataFrame) -> pl.Series:
        return joined_stamps([table[name] for name in self.columns], self.parts) if self.parts else table[self.name]

    def micros(self, table: pl.DataFrame) -> pl.Series:
        """Until the order of day and month is settled, in whichever reads more."""
        formats = [self.format] if self.format else list(ORDERS)[:2]
        return max((parse_stamps(self.cells(table), format).micros for format in formats), key=pl.Series.count)

    def zone(self, exact_only: bool = False) -> str | None:
        """The one that the columns' names give."""
        return None if "zone" in self.parts else zone_in(self.name, exact_only)


def find_timing(sample: pl.DataFrame, free: list[str], reading: ReadingSettings, everything: Everything) -> Timing:
    """`free` are the columns that have no other role."""
    found = candidates(sample, free, reading.time_format)
    issued = reading.issued or next((name for name in free if name.lower() == "issued"), None)
    others = [timing for timing in found if timing.name != issued]
    time = _named(sample, reading, found) if reading.time else _likeliest(sample, others, free)
    others = [timing for timing in others if timing.name != time.name]
    if not reading.time and (start := _start_before(time, others)):
        time, others = start, [time, *(other for other in others if other is not start)]
    if not time.format:
        time = replace(time, format=_order_of(time, sample, everything))
    _check(time, sample)
    if end := next((other for other in others if _are_pair(time, other) and reading.stamp != "end"), None):
        interval = _interval(time.micros(sample), replace(end, format=end.format or time.format).micros(sample))
        time = replace(time, interval=interval) if interval or reading.time else replace(end, format=time.format)
        others = [other for other in found if other.name not in (time.name, issued)]
    runs = [other.name for other in others if not other.parts and _made_before(other, time, sample)]
    issued = issued or (runs[0] if len(runs) == 1 and not end else None)
    unused = {name: None for other in others for name in other.columns if name not in (*time.columns, issued)}
    return replace(time, issued=issued, unused=[name for name in unused if name not in reading.columns])


def candidates(sample: pl.DataFrame, free: list[str], time_format: str | None = None) -> list[Timing]:
    """Every column of stamps, and every group of columns that makes one."""
    kinds = {name: _kind(sample[name], time_format) for name in free}
    found, clocks = [], [name for name, kind in kinds.items() if kind == "clock"]
    dates = [name for name, kind in kinds.items() if kind == "date"]
    for name, kind in kinds.items():
        partners: list[tuple[str, str]] = []
        if kind == "date":
            for following in free[free.index(name) + 1 :][:3]:
                if not (part := _clock_part(sample[following], kinds[following])):
                    break
                partners.append((following, part))
            partners = partners or [(clock, "clock") for clock in clocks if len(dates) == 1]
            minutes = [other for other in free if names.PARTS["minute"].fullmatch(other)]
            if minutes and [part for _, part in partners] == ["hour"]:
                found.append(Timing([name, partners[0][0], minutes[0]], ["date", "hour", "minute"], time_format))
                continue
        found += [Timing([name, other], ["date", part], time_format) for other, part in partners]
        if kind and kind != "clock" and not partners:
            found.append(Timing([name], format=time_format or (kind if kind in (*EPOCHS, EXCEL) else None)))
    return [_with_endings(timing, sample, free) for timing in found] or _from_parts(sample, free)


def _with_endings(timing: Timing, sample: pl.DataFrame, free: list[str]) -> Timing:
    """AM and PM, or the offset, may stand in the next column."""
    for part, pattern in _ENDINGS.items():
        for name in free[free.index(timing.columns[-1]) + 1 :][:1]:
            cells = sample[name].str.strip_chars() if sample[name].dtype == pl.String else pl.Series([""])
            if share_of(cells.str.contains(pattern)) > 0.9 and (part == "half" or names.ZONE.search(name)):
                longer = replace(timing, columns=[*timing.columns, name], parts=[*(timing.parts or ["stamp"]), part])
                timing = longer if longer.micros(sample.head(_PROBED)).count() else timing
    return timing


def _kind(cells: pl.Series, time_format: str | None) -> str | None:
    """A stamp, a date, a clock, or the unit of a number."""
    if cells.dtype in (pl.Date, pl.Time):
        return "date" if cells.dtype == pl.Date else "clock"
    if cells.dtype != pl.Datetime and cells.dtype != pl.String and not cells.dtype.is_numeric():
        return None
    numbers_count = bool(names.TIME.search(cells.name) or re.fullmatch(r"column \d+", cells.name))
    if cells.dtype.is_numeric() and not numbers_count:
        return None
    probe = (cells.head(_PROBED) if cells.head(_PROBED).count() > 2 else cells).drop_nulls().head(_PROBED)
    texts = [str(cell).strip().removesuffix(".0") for cell in probe]

    def most(test: Callable[[str], object]) -> bool:
        return 2 * sum(map(bool, map(test, texts))) >= max(len(texts), 1)

    if most(TIME_OF_DAY.fullmatch):
        return "clock"
    if most(is_date) or (numbers_count and most(_is_compact)):
        stamps = (stamp for text in texts for order in ORDERS if (stamp := read_stamp(text, order)))
        return "stamp" if any(stamp.micros % DAY or stamp.offset is not None for stamp in stamps) else "date"
    if time_format and "%" in time_format and 2 * parse_stamps(probe, time_format).micros.count() > len(texts):
        return "stamp"
    number = (
        pl.Series(texts, dtype=pl.String).str.replace(",", ".").cast(pl.Float64, strict=False).median()
        if numbers_count
        else None
    )
    if not isinstance(number, float):
        return None
    if _SERIALS[0] < number < _SERIALS[1] and names.TIME.search(cells.name):
        return EXCEL
    latest = 2 * wall_clock() if names.TIME.search(cells.name) else wall_clock()
    return next((unit for unit, micros in EPOCHS.items() if 3e14 <= number * micros < latest), None)


def _is_compact(text: str) -> bool:
    return bool(text.isdigit() and (stamp := read_stamp(text)) and stamp.offset is None)


def _clock_part(cells: pl.Series, kind: str | None) -> str | None:
    if kind == "clock":
        return "clock"
    if kind is None and (names.CLOCK.search(cells.name) or re.fullmatch(r"column \d+", cells.name)):
        text = cells.cast(pl.String).str.strip_chars().str.strip_suffix(".0").drop_nulls()
        if names.CLOCK.search(cells.name) and share_of(text.str.contains(r"^[012]?\d\.[0-5]\d(\.[0-5]\d)?$")) > 0.9:
            return "clock"
        hours = text.cast(pl.Int64, strict=False)
        padded = (text.str.len_chars() == 4).all()
        if len(text) and not hours.has_nulls() and hours.is_between(0, 2400).all() and (hours % 100 < 60).all():
            if padded or (hours > 99).any():
                return "hhmm" if padded or names.CLOCK.search(cells.name) else None
            return "hour" if names.CLOCK.search(cells.name) and (hours <= 24).all() else None
    return None


def _from_parts(sample: pl.DataFrame, free: list[str]) -> list[Timing]:
    columns: dict[str, str] = {}
    for part, pattern in names.PARTS.items():
        if name := next((n for n in free if pattern.fullmatch(n) and n not in columns.values()), None):
            hhmm = part == "hour" and _clock_part(sample[name], None) == "hhmm"
            columns["hhmm" if hhmm else part] = name
    if not ("year" in columns and ("day of year" in columns or {"month", "day"} <= columns.keys())):
        return []
    return [Timing(list(columns.values()), list(columns))]


def _named(sample: pl.DataFrame, reading: ReadingSettings, found: list[Timing]) -> Timing:
    time = reading.time or ""
    columns = [time] if time in sample else time.split(JOIN)
    for name in columns:
        if name not in sample:
            raise SettingError("time", f'there is no column "{name}". {suggest(name, sample.columns)}')
    for timing in [*found, *candidates(sample, columns, reading.time_format)]:
        if timing.columns == columns:
            return timing
    if len(columns) == 1:
        kind = _kind(sample[time].alias("time"), reading.time_format)
        return Timing(columns, format=reading.time_format or (kind if kind in (*EPOCHS, EXCEL) else None))
    if len(columns) == 2:
        clock = sample[columns[1]].alias("time")
        if not ((part := _clock_part(clock, _kind(clock, None))) or reading.time_format):
            raise SettingError("time", f'column "{columns[1]}" holds no hours or times of day. Periods are not read')
        return Timing(columns, ["date", part or "clock"], reading.time_format)
    return Timing(columns, ["year", "month", "day", "hour", "minute", "second"][: len(columns)])


def _likeliest(sample: pl.DataFrame, found: list[Timing], free: list[str]) -> Timing:
    if not found:
        if named := [
            name for name in free if names.TIME.search(name) and sample[name].dtype in (pl.String, pl.Datetime)
        ]:
            return Timing(named[:1])
        raise SettingError(
            "time",
            f"none of the columns {quoted(free)} holds time stamps. Name it as `time`; or, if the rows have none, "
            "give `first_time` and `interval`",
        )
    tests: list[Callable[[Timing], object]] = [
        lambda timing: timing.name.lower().lstrip("_") == "time",
        lambda timing: timing.name.count(".") == min(other.name.count(".") for other in found),
        lambda timing: timing.cells(sample).n_unique() > 1,
        lambda timing: not names.ISSUED.search(timing.name),
        lambda timing: names.TIME.search(timing.name) or names.END.search(timing.name),
        lambda timing: not _start_before(timing, found),
        lambda timing: (timing.micros(sample) % DAY != 0).any(),
    ]
    for test in tests:
        found = [timing for timing in found if len(found) > 1 and test(timing)] or found
    # Columns that say the same, or the same in two zones, leave no real choice.
    absolute = [t for t in found if t.zone() or not pl.Series(_is_local(t, sample)).any()] if len(found) > 1 else []
    choices, first = absolute or found, (absolute or found)[0]
    for other in found:
        apart = (other.micros(sample) - first.micros(sample)).abs() if other is not first else pl.Series([0])
        zones_apart = other not in choices and ((apart % (15 * MINUTE) < SECOND) & (apart <= 14 * HOUR)).all()
        if not (zones_apart or (apart < SECOND).all()):
            raise SettingError("time", f"{quoted(t.name for t in found)} could each be the time. Name one as `time`")
    return first


def _is_local(timing: Timing, sample: pl.DataFrame) -> pl.Series | list[bool]:
    local = parse_stamps(timing.cells(sample).head(_PROBED), timing.format or "day-first").local
    return [local] if isinstance(local, bool) else local


def _are_pair(start: Timing, end: Timing) -> bool:
    return bool(names.START.search(start.name) and names.END.search(end.name) and not names.END.search(start.name))


def _start_before(end: Timing, others: list[Timing]) -> Timing | None:
    return next((other for other in others if _are_pair(other, end)), None)


def _interval(starts: pl.Series, ends: pl.Series) -> str | None:
    """If nearly all are equally long. An end may be its last second or minute, or 00:00 of the same day."""
    lengths = (ends - starts).drop_nulls()
    lengths = lengths.zip_with(lengths > -2 * HOUR, lengths + DAY)
    lengths = ((lengths + SECOND) // MINUTE * MINUTE).zip_with(lengths % MINUTE >= 59 * SECOND, lengths)
    usual = lengths.mode().max() if len(lengths) else 0
    assert isinstance(usual, int)
    if usual <= 0 or share_of((lengths - usual).abs().is_in([0, HOUR])) < 0.999:
        return None
    usual += MINUTE * (starts.unique().sort().diff().drop_nulls().mode().min() == usual + MINUTE)
    return f"{usual // DAY}d" if usual % DAY == 0 else describe_length(usual)


def _made_before(other: Timing, time: Timing, sample: pl.DataFrame) -> bool:
    """A forecast is made before its time, and often for many times at once."""
    times, made = time.micros(sample), replace(other, format=other.format or time.format).micros(sample)
    shared = (made % DAY != 0).any() and 1 < 2 * made.n_unique() - 2 < times.n_unique() < 0.7 * len(times)
    return 2 * (made < times).sum() > len(times) and bool(names.ISSUED.search(other.name) or shared)


def _order_of(timing: Timing, sample: pl.DataFrame, everything: Everything) -> str | None:
    def dates(table: pl.DataFrame) -> set[str]:
        cells = timing.cells(table)
        found = cells.unique().str.extract(_DATE_PART).unique().drop_nulls() if cells.dtype == pl.String else ()
        return set(filter(doubtful_date, found))

    seen = dates(sample)
    if not seen:
        return None
    orders = _orders(seen, timing.name)
    for chunk in everything() if len(orders) > 1 else ():
        seen |= dates(chunk) if set(timing.columns) <= set(chunk.columns) else set()
        if len(orders := _orders(seen, timing.name)) == 1:
            break
    if len(orders) == 1 or ("day-first" in orders and all("." in date for date in seen)):
        return orders[0]
    raise SettingError(
        "time_format",
        f'in column "{timing.name}", a date like {max(seen)} can be read with the day or the month first, and no other '
        f"settles it. Give `time_format: {orders[0]}` or `time_format: {orders[1]}`",
    )


def _orders(dates: set[str], column: str) -> list[str]:
    """Those that read the most dates."""
    read = {order: {d: stamp.micros for d in dates if (stamp := read_stamp(d, order))} for order in ORDERS}
    spans = {order: max(days.values()) - min(days.values()) for order, days in read.items() if days}
    # Of two digits at either end, the year's are those that change least; and without dashes, usually the last.
    year_last = min((span for order, span in spans.items() if order != "year-first"), default=None)
    if year_last is not None and "year-first" in spans:
        if spans["year-first"] * 20 < year_last and len(read["year-first"]) == len(dates):
            return ["year-first"]
        if year_last * 20 < spans["year-first"] or not all("-" in date for date in dates):
            del read["year-first"]
    days, months = read["day-first"].keys(), read["month-first"].keys()
    if days - months and months - days:
        raise SettingError(
            "time_format",
            f'column "{column}" has both {min(days - months)} and {min(months - days)}, so days and months '
            "are mixed up. Export it again, or give `time_format: day-first` or `time_format: month-first`",
        )
    most = max(map(len, read.values()))
    return [order for order, found in read.items() if len(found) == most]


def _check(timing: Timing, sample: pl.DataFrame) -> None:
    cells = timing.cells(sample)
    micros = parse_stamps(cells, timing.format).micros
    if 2 * micros.count() < cells.count():
        example = str(cells.filter(micros.is_null()).drop_nulls()[0])[:80]
        if TIME_OF_DAY.fullmatch(example):
            raise SettingError(
                "time", f'column "{timing.name}" has times of day without dates. Give both columns as `time`'
            )
        raise SettingError(
            "time_format",
            f'column "{timing.name}" has stamps like "{example}", which cannot be read. Give `time_format` a pattern '
            'such as "%d/%m/%Y %H:%M", or epoch-s; or check the `separator`',
        )
