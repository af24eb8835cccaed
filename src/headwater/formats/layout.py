"""Which column of a table is what. All that the settings leave open is decided here, from a sample, or refused."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from headwater.core.errors import SettingError, quoted, suggest
from headwater.core.keys import KEYLESS
from headwater.core.schema import RESERVED, Column, Kind, Schema, ValueType
from headwater.core.times import DAY, describe_length, length_of
from headwater.formats import names
from headwater.formats.key_columns import Clashes, find_key
from headwater.formats.piece import FAULT, LINE
from headwater.formats.sentinels import Unlikely, unlikely_in
from headwater.formats.settings import FILE, JOIN, ColumnSettings, ReadingSettings
from headwater.formats.stamps import parse_stamps
from headwater.formats.time_columns import Everything, Timing, find_timing
from headwater.formats.values import as_key, as_numbers, infer_styles, infer_type

SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class TableLayout:
    time: str
    key: list[str]
    issued: str | None
    interval: str | None
    """If stamps start their intervals."""
    types: dict[str, ValueType]
    """The columns of values. A wide table has one."""
    wide: bool = False
    ignore: list[str] = field(default_factory=list)
    live_stamps: bool = False
    """Whether rows come live, stamped by their senders, and so perhaps a little out of order."""
    time_parts: list[str] = field(default_factory=list)
    time_format: str | None = None
    zone: str | None = None
    """If the header names one."""
    styles: dict[str, list[str]] = field(default_factory=dict)
    """By column, how its numbers are written."""
    unlikely: dict[str, Unlikely] = field(default_factory=dict)
    """By column, the sentinels that it is far from."""
    ties: bool = False
    """Whether a device's rows of one stamp are different readings."""
    kinds: dict[str, Kind] = field(default_factory=dict)
    on_change: bool = False
    """What the source has found out about its rows. Its settings come first."""

    @property
    def timing(self) -> Timing:
        return Timing(self.time.split(JOIN) if self.time_parts else [self.time], self.time_parts, self.time_format)

    @property
    def numbers(self) -> list[str]:
        """The columns that hold neither text nor booleans."""
        return [name for name, type_ in self.types.items() if type_ in ("number", "integer")]

    def lateness(self, reading: ReadingSettings) -> int:
        return length_of(reading.lateness or ("10s" if self.live_stamps and not reading.arrived else "0s"))

    def schema(self, reading: ReadingSettings) -> Schema:
        on_change = reading.reports == "on_change" or (self.on_change and "reports" not in reading.model_fields_set)

        def column(name: str, type_: ValueType) -> Column:
            usual = "gauge" if type_ in ("number", "integer") else "state"
            kind = (
                reading.columns.get(name, ColumnSettings()).kind
                or self.kinds.get(name)
                or reading.usual_kind(name)
                or usual
            )
            return Column("state" if on_change and kind == "gauge" else kind, type_)  # type: ignore[arg-type]

        return Schema(
            {name: column(name, type_) for name, type_ in self.types.items()},
            keyed=bool(self.key) or self.wide,
            revised=self.issued is not None,
            ahead=reading.known_ahead,
            delay=length_of(reading.delay) + (self.lateness(reading) if reading.arrived else 0),
            punctual=not (reading.arrived or reading.known_ahead),
            on_change=on_change,
        )

    def roles(self, reading: ReadingSettings) -> set[str]:
        """The columns that hold no values."""
        stamps = (*self.timing.columns, self.issued, reading.arrived)
        return {name for name in (*stamps, *self.key, *self.ignore, *reading.ignore, LINE, FAULT) if name}

    def settings(self) -> dict[str, Any]:
        """What was inferred, as a source's settings."""
        marks = {mark for mark, _ in self.styles.values()} - {""}
        found = {"time": self.time, "time_format": self.time_format, "issued": self.issued, "ignore": self.ignore}
        found |= {"stamp": self.interval and "start", "interval": self.interval, "ties": self.ties and "keep"}  # type: ignore[dict-item]
        found["decimal"] = marks.pop() if len(marks) == 1 else None
        return {name: value for name, value in found.items() if value} | ({} if self.wide else {"key": self.key})


def declared_layout(reading: ReadingSettings, keyed: bool = False) -> TableLayout:
    """The layout of a source that has given no rows yet, as far as its settings say. `keyed` is if they do not."""
    key = ["key"] * keyed if reading.key is None else reading.key
    types = {name: column.type or "number" for name, column in reading.columns.items()}
    interval = reading.interval if reading.stamp == "start" else None
    styles = {name: [reading.decimal, ""] for name in types if reading.decimal}
    time = reading.time or "time"
    return TableLayout(time, key, reading.issued, interval, types, time_format=reading.time_format, styles=styles)


def infer_layout(sample: pl.DataFrame, reading: ReadingSettings, partial: bool = False) -> TableLayout:
    """A `partial` sample, such as a first message, may lack columns that the settings declare."""
    return with_values(infer_roles(sample, reading, list), sample, reading, partial)


def infer_roles(sample: pl.DataFrame, reading: ReadingSettings, everything: Everything) -> TableLayout:
    """The layout without its columns of values."""
    reading = _for_rows_already_read(reading, sample.columns)
    sample = sample.filter(pl.col(FAULT).is_null()) if FAULT in sample else sample
    ignore = [*reading.ignore, *(cells.name for cells in sample if _is_row_number(cells, reading))]
    named: dict[str, Sequence[str | None]] = {
        "issued": [reading.issued],
        "arrived": [reading.arrived],
        "key": reading.key or [],
    }
    for setting, columns in named.items():
        for name in filter(None, columns):
            _require(name, sample.columns, setting)
    taken = {*ignore, LINE, FAULT, *(name for columns in named.values() for name in columns)}
    timing = find_timing(sample, [name for name in sample.columns if name not in taken], reading, everything)
    times = parse_stamps(timing.cells(sample), timing.format).micros
    sample, stamps = sample.filter(times.is_not_null()), [times.drop_nulls()]
    stamps += [parse_stamps(sample[timing.issued], timing.format).micros] if timing.issued else []
    taken |= {*timing.columns, *timing.unused, timing.issued}
    key, ties = reading.key or [], reading.ties == "keep"
    if reading.layout == "long":
        rest = {cells.name: cells for cells in sample if cells.name not in taken}
        clashes = Clashes(stamps, rest | {name: sample[name] for name in key})
        if reading.key is None:
            types = {name: infer_type(cells, reading.missing) for name, cells in rest.items() if "key" not in rest}
            key = find_key(rest, types, reading.columns, stamps[0], clashes, everything)
            if key == ["key"] and sample.height and _was_keyless(sample) and all(map(_was_keyless, everything())):
                key, ignore = [], [*ignore, "key"]
        if clashes.height > 4 and clashes.share(*key) > 0.3 and not (reading.ties or timing.issued or reading.arrived):
            ties = clashes.are_ties(key, [name for name in rest if name not in key])
            if not ties and reading.key is None and key != ["key"]:
                raise SettingError(
                    "key",
                    f"its stamps repeat with different values. Give those of {quoted(rest)} that name the device as "
                    "`key`, or those that hold more of the stamp as `time`. Or set `ties: keep` if all are one "
                    "device's readings, or `ties: last` if later rows replace earlier ones",
                )
    interval = None
    if reading.stamp == "start" or timing.interval:
        groups = [as_key(sample[name]).alias(name) for name in key] + stamps[1:]
        interval = reading.interval or timing.interval or _interval(stamps[0], groups)
    time = {
        "time_parts": timing.parts,
        "time_format": timing.format,
        "zone": timing.zone(bool(reading.timezone)),
        "ties": ties,
    }
    wide = reading.layout == "wide"
    return TableLayout(timing.name, key, timing.issued, interval, {}, wide, [*ignore, *timing.unused], **time)  # type: ignore[arg-type]


def with_values(
    layout: TableLayout, sample: pl.DataFrame, reading: ReadingSettings, partial: bool, wary: bool = False
) -> TableLayout:
    """`wary` says that the file is written as where points mark thousands."""
    roles = layout.roles(reading)
    sample = sample.filter(pl.col(FAULT).is_null()) if FAULT in sample else sample
    columns = {cells.name: cells for cells in sample if cells.name not in roles}
    types = {name: infer_type(cells, reading.missing) for name, cells in columns.items()}
    parts = [as_key(sample[name]) for name in layout.key if name in sample]
    keys = (
        pl.select(pl.concat_str(parts, separator="/")).to_series()
        if parts
        else pl.repeat(KEYLESS, sample.height, eager=True)
    )
    if layout.wide:
        if text := [name for name, type_ in types.items() if type_ == "text"]:
            raise SettingError(
                "layout", f"a wide table holds numbers, but {quoted(text)} holds text. Name it in `ignore`"
            )
        types, cells = {reading.value: "number"}, melted(list(columns.values()))
        places = pl.int_range(0, len(cells), 1 + len(cells) // (10 * SAMPLE_ROWS), eager=True)
        keys, columns = (
            pl.Series(list(columns), dtype=pl.String)[places // max(sample.height, 1)],
            {reading.value: cells[places]},
        )
    for name, column in reading.columns.items():
        _require(name, [*types, *(reading.columns if partial else ())], f"columns.{name}")
        types[name] = column.type or types.get(name, "number")
    for name in types.keys() & set(RESERVED):
        raise SettingError(
            name, f'a column is called "{name}" but is not used as that. Rename it, or name it in `ignore`'
        )
    if not types:
        raise SettingError("columns", f"there is no column of values beside {quoted(sample.columns)}")
    numbers = {name: cells for name, cells in columns.items() if types[name] in ("number", "integer")}
    styles = infer_styles(numbers, reading.missing, reading.decimal, wary)
    unlikely = {
        name: unlikely_in(as_numbers(cells, reading.missing, styles.get(name, ("", "")))[0], keys)
        for name, cells in numbers.items()
    }
    return replace(layout, types=types, styles=styles, unlikely=unlikely)


def melted(columns: list[pl.Series]) -> pl.Series:
    """A wide table's columns, one after the other."""
    common = pl.Float64 if all(cells.dtype.is_numeric() for cells in columns) else pl.String
    return pl.concat([cells.cast(common) for cells in columns] or [pl.Series(dtype=common)])


def _for_rows_already_read(reading: ReadingSettings, columns: list[str]) -> ReadingSettings:
    """`hw.read` and headwater's own files call the roles key, time and issued, whatever the source's files do."""
    given: dict[str, Sequence[str | None]] = {
        "key": reading.key or [],
        "time": [reading.time] if reading.time in columns or not reading.time else reading.time.split(JOIN),
        "issued": [reading.issued],
    }
    renamed = [role for role, named in given.items() if role in columns and any(n and n not in columns for n in named)]
    return reading.model_copy(update={role: [role] if role == "key" else role for role in renamed})


def _was_keyless(rows: pl.DataFrame) -> bool:
    """As headwater writes a stream that applies to all devices."""
    return "key" in rows and rows["key"].cast(pl.String).eq_missing(KEYLESS).all()


def _is_row_number(cells: pl.Series, reading: ReadingSettings) -> bool:
    """What pandas and loggers write in front of a table."""
    if not names.ROW_NUMBER.fullmatch(cells.name) or cells.name in (
        *reading.columns,
        *(reading.key or ()),
        reading.time,
    ):
        return False
    numbers = cells.cast(pl.String).str.strip_chars().cast(pl.Int64, strict=False).drop_nulls()
    counts = len(numbers) > 0.9 * len(cells) and numbers.n_unique() > len(numbers) * (
        0.5 if "id" not in cells.name.lower() else 0.99
    )
    return counts and (len(cells) > 20 or cells.name.lower() != "id") and (numbers < 10**7).all()


def _require(name: str, columns: list[str], setting: str) -> None:
    if name not in columns:
        advice = "A frame has no file name." if name == FILE else suggest(name, [n for n in columns if n.isprintable()])
        raise SettingError(setting, f'there is no column "{name}". {advice}')


def _interval(stamps: pl.Series, groups: list[pl.Series]) -> str:
    table = pl.DataFrame([stamps.alias("stamp"), *(group.alias(str(i)) for i, group in enumerate(groups))])
    gaps = pl.col("stamp").unique().sort().diff().drop_nulls().mode().min()
    usual = table.group_by(table.columns[1:] or pl.lit(0)).agg(gaps)["stamp"].drop_nulls().unique().to_list()
    if len(usual) != 1:
        raise SettingError("stamp", "with `stamp: start`, give the length of the intervals as `interval`, like 15m")
    if 28 * DAY <= usual[0] <= 31 * DAY and stamps.cast(pl.Datetime("us")).dt.day().is_in([1, 28, 29, 30, 31]).all():
        return "1mo"
    return f"{usual[0] // DAY}d" if usual[0] % DAY == 0 else describe_length(usual[0])
