"""Which column of a table is what. All that the settings leave open is decided here, from a sample, or refused."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from headwater.core.errors import SettingError, quoted, suggest
from headwater.core.schema import RESERVED, Column, Schema, ValueType
from headwater.core.times import DAY, describe_length, length_of
from headwater.formats.settings import ColumnSettings, ReadingSettings
from headwater.formats.stamps import parse_stamps
from headwater.formats.values import as_key, infer_type

SAMPLE_ROWS = 20_000

_TIME_NAME = re.compile(r"time|date|stamp|^ts$|valid", re.IGNORECASE)
_ISSUE_NAME = re.compile(r"issue|^run|init|reference|created|published|model|origin|analysis", re.IGNORECASE)
_STATUS_NAME = re.compile(r"status|state|quality|flag|mode|note|comment|remark|condition|summary|label", re.IGNORECASE)
_THINGS = "device|meter|sensor|station|site|building|household|asset|machine|customer|entity|node|unit|farm|plant"
_METER_NUMBERS = "mpan|mprn|ean|pod|cups|nmi|serial|account"
_KEY_NAME = re.compile(
    rf"^(id|({_THINGS}|{_METER_NUMBERS})([ _-]?(id|no|nr|number|name|key))?)$|[ _-]id$", re.IGNORECASE
)


@dataclass(frozen=True)
class TableLayout:
    time: str
    key: list[str]
    issued: str | None
    interval: str | None
    types: dict[str, ValueType]
    """The columns of values. A wide table has one."""
    decimal_comma: bool = False
    wide: bool = False
    ignore: list[str] = field(default_factory=list)
    live_stamps: bool = False
    """Whether rows come live, stamped by their senders, and so perhaps a little out of order."""

    def lateness(self, reading: ReadingSettings) -> int:
        return length_of(reading.lateness or ("10s" if self.live_stamps and not reading.arrived else "0s"))

    def schema(self, reading: ReadingSettings) -> Schema:
        on_change = reading.reports == "on_change"

        def column(name: str, type_: ValueType) -> Column:
            usual = "gauge" if type_ in ("number", "integer") else "state"
            kind = reading.columns.get(name, ColumnSettings()).kind or usual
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
        return {
            name for name in (self.time, self.issued, reading.arrived, *self.key, *self.ignore, *reading.ignore) if name
        }


def declared_layout(reading: ReadingSettings, keyed: bool = False) -> TableLayout:
    """The layout of a source that has given no rows yet, as far as its settings say. `keyed` is if they do not."""
    key = ["key"] * keyed if reading.key is None else reading.key
    types = {name: column.type or "number" for name, column in reading.columns.items()}
    return TableLayout(reading.time or "time", key, reading.issued, reading.interval, types)


def infer_layout(sample: pl.DataFrame, reading: ReadingSettings, partial: bool = False) -> TableLayout:
    """A `partial` sample, such as a first message, may lack columns that the settings declare."""
    reading = _for_rows_already_read(reading, sample.columns)
    ignore = [*reading.ignore, *(column.name for column in sample.iter_columns() if _is_row_number(column))]
    named: dict[str, Sequence[str | None]] = {
        "time": [reading.time],
        "issued": [reading.issued],
        "arrived": [reading.arrived],
        "key": reading.key or [],
    }
    for setting, names in named.items():
        for name in filter(None, names):
            _require(name, sample.columns, setting)
    taken = {*ignore, *(name for names in named.values() for name in names)}
    rest = {column.name: column for column in sample.iter_columns() if column.name not in taken}
    time, issued = _time_columns(sample, rest, reading)
    stamps = [parse_stamps(sample[name], reading.time_format).micros.alias(name) for name in (time, issued) if name]
    _check_stamps(sample[time], stamps[0])
    if sample.height > 1 and stamps[0][0] is None:
        _refuse_second_header(sample.row(0))
    rest = {name: column for name, column in rest.items() if name not in (time, issued)}
    found = {name: infer_type(column, reading.missing) for name, column in rest.items() if name != "key"}
    types = {name: type_ for name, (type_, _) in found.items()}
    key = (
        []
        if reading.layout == "wide"
        else reading.key
        if reading.key is not None
        else _key(rest, types, stamps, reading)
    )
    types = {name: type_ for name, type_ in types.items() if name not in key}
    if reading.layout == "wide":
        if text := [name for name, type_ in types.items() if type_ == "text"]:
            raise SettingError(
                "layout", f"a wide table holds numbers, but {quoted(text)} holds text. Name it in `ignore`"
            )
        types = {reading.value: "number"}
    for name, column in reading.columns.items():
        _require(name, [*types, *(reading.columns if partial else ())], f"columns.{name}")
        types[name] = column.type or types.get(name, "number")
    for name in {*types, *(rest.keys() - key if reading.layout == "long" else ())} & set(RESERVED):
        raise SettingError(
            name, f'a column is called "{name}" but is not used as that. Rename it, or name it in `ignore`'
        )
    if not types:
        raise SettingError("columns", f"there is no column of values beside {quoted(sample.columns)}")
    interval = reading.interval
    if reading.stamp == "start" and not interval:
        interval = _interval(stamps[0], [as_key(sample[name]).alias(name) for name in key] + stamps[1:])
    commas = any(comma for _, comma in found.values())
    return TableLayout(time, key, issued, interval, types, commas, reading.layout == "wide", ignore)


def _for_rows_already_read(reading: ReadingSettings, columns: list[str]) -> ReadingSettings:
    """`hw.read` and headwater's own files call the roles key, time and issued, whatever the source's files do."""
    given: dict[str, Sequence[str | None]] = {
        "key": reading.key or [],
        "time": [reading.time],
        "issued": [reading.issued],
    }
    renamed = [role for role, names in given.items() if role in columns and any(n and n not in columns for n in names)]
    return reading.model_copy(update={role: [role] if role == "key" else role for role in renamed})


def _is_row_number(column: pl.Series) -> bool:
    """What pandas writes in front of a table."""
    return column.name in ("column 1", "Unnamed: 0") and not column.cast(pl.Int64, strict=False).has_nulls()


def _require(name: str, columns: list[str], setting: str) -> None:
    if name not in columns:
        raise SettingError(setting, f'there is no column "{name}". {suggest(name, columns)}')


def _holds_stamps(column: pl.Series, time_format: str | None) -> bool:
    if column.dtype in (pl.Datetime, pl.Date):
        return True
    cells = column.drop_nulls().head(50)
    if column.dtype != pl.String or not cells.str.contains(r"\d[-/.: ]\w+[-/.: ]\d").any():
        return False
    return 2 * parse_stamps(cells, time_format).micros.count() > len(cells)


def _time_columns(
    sample: pl.DataFrame, columns: dict[str, pl.Series], reading: ReadingSettings
) -> tuple[str, str | None]:
    exact = {name.lower(): name for name in columns} | {name: name for name in columns}
    time, issued = reading.time or exact.get("time"), reading.issued or exact.get("issued")
    others = [
        name for name, c in columns.items() if name not in (time, issued) and _holds_stamps(c, reading.time_format)
    ]
    if time is None:
        candidates = others or [name for name in columns if _TIME_NAME.search(name)]
        likely = [name for name in candidates if _TIME_NAME.search(name) and not _ISSUE_NAME.search(name)]
        candidates = likely or [name for name in candidates if not _ISSUE_NAME.search(name)] or candidates
        if not candidates:
            raise SettingError("time", f"none of the columns {quoted(columns)} holds time stamps. Name it as `time`")
        if len(candidates) > 1:
            raise SettingError("time", f"{quoted(candidates)} could each be the time. Name one as `time`")
        time = candidates[0]

    def made_before(name: str) -> bool:
        """A forecast is made before its time, and often for many times at once."""
        times, made = (parse_stamps(sample[column], reading.time_format).micros for column in (time, name))
        earlier = 2 * (made < times).sum() > len(times)
        return earlier and bool(
            _ISSUE_NAME.search(name)
            or ((made != times // DAY * DAY).any() and 2 * made.n_unique() <= times.n_unique() < 0.7 * len(times))
        )

    runs = [name for name in others if name != time and made_before(name)]
    return time, issued or (runs[0] if len(runs) == 1 else None)


def _refuse_second_header(cells: tuple[object, ...]) -> None:
    """Either line could hold the columns' names, and in a wide table those are the devices'."""
    words = [cell.strip() for cell in cells if isinstance(cell, str) and cell.strip()]
    if (
        len(words) > 1
        and not any(re.match(r"[+-]?\d", word) for word in words)
        and all(isinstance(cell, str | None) for cell in cells)
    ):
        raise SettingError(
            "time", f"its first row ({quoted(words, 4)}) looks like a second header. Keep one line of names"
        )


def _check_stamps(cells: pl.Series, micros: pl.Series) -> None:
    if 2 * micros.count() < cells.count():
        example = cells.filter(micros.is_null()).drop_nulls()[0]
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", str(example).strip()):
            raise SettingError(
                "time", f'column "{cells.name}" has times of day without dates. Join date and time into one column'
            )
        raise SettingError(
            "time_format",
            f'column "{cells.name}" has stamps like "{example}", which are not ISO 8601 (2024-01-31 13:00) and do not '
            'match `time_format`. Give it a pattern such as "%d/%m/%Y %H:%M", or epoch-s or epoch-ms',
        )


def _key(
    columns: dict[str, pl.Series], types: dict[str, ValueType], stamps: list[pl.Series], reading: ReadingSettings
) -> list[str]:
    if exact := [name for name in columns if name.lower() == "key"]:
        return ["key"] if "key" in exact else exact[:1]
    rows = max(1, len(stamps[0]))

    def repeats(*names: str) -> bool:
        table = pl.DataFrame([*stamps, *(columns[name] for name in names)]).filter(stamps[0].is_not_null())
        return table.height > 4 and table.n_unique() < 0.7 * table.height

    def could_be_key(name: str) -> bool:
        cells = as_key(columns[name])
        long_and_few = (cells.str.len_chars() >= 8).all() and cells.n_unique() < rows / 4  # like serial numbers
        numbered = cells.str.contains(r"^\d+$").all() and (_KEY_NAME.search(name) or long_and_few)
        names_things = bool(numbered) or (
            types[name] == "text" and not _holds_stamps(columns[name], reading.time_format)
        )
        return (
            name not in reading.columns and names_things and (rows < 5 or cells.n_unique() < rows) and cells.count() > 0
        )

    candidates = [name for name in columns if could_be_key(name)]
    if repeats():
        fitting = [name for name in candidates if not repeats(name)]
    else:  # one device, or the first of a table that is sorted by device; or devices whose stamps differ
        fitting = [name for name in candidates if _KEY_NAME.search(name) or columns[name].n_unique() == 1]
        if not fitting and (
            doubtful := [name for name in candidates if types[name] == "text" and not _STATUS_NAME.search(name)]
        ):
            raise SettingError("key", f"{quoted(doubtful)} may name the device. Give it as `key`, or set `key: []`")
    likely = [name for name in fitting if _KEY_NAME.search(name) and name.lower() != "unit"] or fitting
    if len(likely) > 1:
        raise SettingError("key", f"{quoted(likely)} could each name the device. Give one or more as `key`")
    if not likely and repeats() and not repeats(*columns):
        raise SettingError(
            "key",
            f"its stamps repeat with different values. Give those of {quoted(columns)} that name the device as `key`, "
            "or set `key: []` to let later rows replace earlier ones",
        )
    return likely


def _interval(stamps: pl.Series, groups: list[pl.Series]) -> str:
    table = pl.DataFrame([stamps.alias("stamp"), *(group.alias(str(i)) for i, group in enumerate(groups))])
    gaps = pl.col("stamp").unique().sort().diff().drop_nulls().mode().min()
    usual = table.group_by(table.columns[1:] or pl.lit(0)).agg(gaps)["stamp"].drop_nulls().unique().to_list()
    if len(usual) != 1:
        raise SettingError("stamp", "with `stamp: start`, give the length of the intervals as `interval`, like 15m")
    if 28 * DAY <= usual[0] <= 31 * DAY and stamps.cast(pl.Datetime("us")).dt.day().is_in([1, 28, 29, 30, 31]).all():
        return "1mo"
    return f"{usual[0] // DAY}d" if usual[0] % DAY == 0 else describe_length(usual[0])
