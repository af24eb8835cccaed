"""A source's messages and tables to rows.

A live row's values are named `+` and the column's name. Columns that the steps do not get come along, for the store.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from headwater.connectors.live import LiveSource, Table
from headwater.core.batch import Batch, grouped, joined
from headwater.core.errors import HeadwaterError, SettingError
from headwater.core.schema import RESERVED, ValueType
from headwater.formats.frames import TYPES, UTC_TIME
from headwater.formats.layout import SAMPLE_ROWS, TableLayout
from headwater.formats.messages import Cells, Decoder, Messages, as_stamp
from headwater.formats.nested import TooComplexError
from headwater.formats.piece import LINE
from headwater.formats.rejected import rejected_frame
from headwater.formats.rows import RowReader
from headwater.formats.settings import ReadingSettings
from headwater.formats.single import SingleRowReader
from headwater.formats.values import as_numbers, infer_styles, infer_type

T = TypeVar("T")

MOST_MORE_COLUMNS = 500
_FEW = 30  # messages: up to here they are quicker to read one by one than as a frame
_SMALL_TABLE = 20_000  # bytes


class Read(NamedTuple):
    rows: pl.DataFrame | None
    rejected: list[pl.DataFrame]
    fronts: dict[str, int] = {}
    """By lane, the latest `known` of its rows."""
    stamped: bool = True


def of_messages(layout: TableLayout) -> TableLayout:
    """The layout under the names that `Decoder` gives the roles."""
    key, issued = ["key"] if layout.key else [], "issued" if layout.issued else None
    return replace(layout, time="time", key=key, issued=issued, time_parts=[], zone=None, ignore=[])


def in_halves(read: Callable[[range], T], places: range) -> Iterator[tuple[range, T | str]]:
    """Read messages together or, if that fails, apart. One that fails alone gives a reason in place of a result.

    Any failure counts: a message that stopped the run would be in the log, and stop every restart too.
    """
    try:
        yield places, read(places)
    except HeadwaterError:
        raise
    except Exception as error:
        if len(places) == 1:
            yield places, "message too complex" if isinstance(error, TooComplexError) else "unreadable message"
        else:
            yield from in_halves(read, places[: len(places) // 2])
            yield from in_halves(read, places[len(places) // 2 :])


def for_steps(rows: pl.DataFrame, layout: TableLayout) -> pl.DataFrame:
    """As the engine takes them. A row with values in other columns alone is left out."""
    ours = [f"+{name}" for name in layout.types]
    if rows.columns[4:] != ours:
        others = pl.selectors.starts_with("+") - pl.selectors.by_name(ours, require_all=False)
        if rows.select(others).width:
            present = [rows[name].is_not_null() for name in ours if name in rows]
            rows = rows.filter(pl.any_horizontal(False, *present, pl.all_horizontal(others.is_null())))
    cells = [
        (rows[name] if name in rows else pl.repeat(None, rows.height, eager=True))
        .cast(pl.String if type_ == "text" else pl.Float64, strict=False)
        .alias(str(place))
        for place, (name, type_) in enumerate(zip(ours, layout.types.values(), strict=True))
    ]
    return pl.DataFrame([*rows.get_columns()[:4], *cells])


def for_store(rows: pl.DataFrame, reader: RowReader) -> pl.DataFrame:
    stamps = {"issued": "issued"} if reader.layout.issued else {}
    stamps |= {"time": "time"} | ({"arrived": "known"} if reader.reading.arrived else {})
    columns = [rows["key"], *(rows[source].cast(UTC_TIME).alias(name) for name, source in stamps.items())]
    for cells in rows.get_columns()[4:]:
        name, type_ = cells.name[1:], reader.layout.types.get(cells.name[1:])
        cells = cells.fill_nan(None) if cells.dtype == pl.Float64 else cells
        columns.append((cells.cast(TYPES[type_], strict=False) if type_ else cells).alias(name))
    return pl.DataFrame(columns)


def named(rows: pl.DataFrame, layout: TableLayout) -> pl.DataFrame:
    """`RowReader`'s rows as live rows."""
    return rows.rename({str(place): f"+{name}" for place, name in enumerate(layout.types)})


class SourceReader:
    def __init__(self, source: LiveSource, reader: RowReader) -> None:
        self.reader, self.reading, self.name = reader, reader.reading, reader.source
        self.more_columns: list[str] = []
        """Those that the steps do not get."""
        self._of_messages = replace(reader, layout=of_messages(reader.layout))
        self._decoder = Decoder(self.reading, source.labels, reader.layout.types)
        self._single, self._single_of_tables = SingleRowReader(self._of_messages), SingleRowReader(reader)

    def read_few(self, messages: Messages, now: int) -> tuple[Batch, bool] | None:
        """A few messages about which there is nothing to say, and whether they have stamps of their own."""
        if len(messages.payloads) > _FEW or not self._single.applies:
            return None
        (_, cells), *more = in_halves(partial(self._decoder.cells, messages, arrival=now), messages.places)
        if more or isinstance(cells, str) or cells.faults or len(cells.places) > _FEW:
            return None
        columns = self._with_roles(cells)
        columns["time"] = list(map(as_stamp, columns["time"]))
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return (batch := _one_by_one(self._single, rows, now)) and (batch, cells.stamped)

    def read_few_rows(self, table: Table, now: int) -> tuple[Batch, bool] | None:
        """The same for a table."""
        if len(table.content) > _SMALL_TABLE or not self._single_of_tables.applies:
            return None
        rows = pl.read_ipc(table.content)
        batch = _one_by_one(self._single_of_tables, rows.to_dicts(), now) if 0 < rows.height <= _FEW else None
        return batch and (batch, True)

    def read_messages(self, messages: Messages, now: int, latest: int, newest: Callable[[str], int]) -> Read:
        """Stamps over a day after `latest` are rejected."""
        parts, rejected, fronts, stamped = [], [], dict[str, int](), False
        for places, read in in_halves(partial(self._read_some, messages, now, latest, newest), messages.places):
            if isinstance(read, str):
                rejected.append(self._faults(messages, {places[0]: read}, now))
                continue
            parts += [] if read.rows is None else [read.rows]
            rejected, stamped = rejected + read.rejected, stamped or read.stamped
            fronts |= {lane: max(known, fronts.get(lane, known)) for lane, known in read.fronts.items()}
        return Read(pl.concat(parts, how="diagonal_relaxed") if parts else None, rejected, fronts, stamped)

    def _read_some(self, messages: Messages, now: int, latest: int, newest: Callable[[str], int], some: range) -> Read:
        cells = self._decoder.cells(messages, some, now)
        rejected = [self._faults(messages, cells.faults, now)] if cells.faults else []
        if not cells.places:
            return Read(None, rejected, stamped=False)
        cells.columns, places = self._with_roles(cells), np.asarray(cells.places)
        rows, refused, lines = self._read(self._of_messages, cells.frame(self._decoder.stamps), latest, newest)
        if refused.height:
            topics = [messages.topics[place] for place in places[refused["line"].to_numpy() - 1]]
            rejected.append(refused.with_columns(file=pl.Series(topics), line=pl.lit(None, pl.Int64)))
        lanes, known = messages.lanes or [("", len(messages.payloads))], rows["known"].to_numpy()
        lane_of = np.searchsorted(list(accumulate(n for _, n in lanes)), places[lines.to_numpy() - 1], "right")
        fronts = {lanes[lane][0]: int(known[lane_of == lane].max()) for lane in np.unique(lane_of).tolist()}
        return Read(rows, rejected, fronts, cells.stamped)

    def read_table(self, table: Table, latest: int, newest: Callable[[str], int]) -> Read:
        chunk = pl.read_ipc(table.content)
        try:
            reader = self.reader.adapted(chunk.head(SAMPLE_ROWS))
            numbers = {
                name: chunk[name] for name, type_ in reader.layout.types.items() if type_ == "number" and name in chunk
            }
            with suppress(SettingError):  # a file that does not show how its numbers are written is like the first
                own = infer_styles(numbers, self.reading.missing, self.reading.decimal)
                reader = replace(reader, layout=replace(reader.layout, styles=reader.layout.styles | own))
            rows, refused, _ = self._read(reader, chunk, latest, newest)
        except HeadwaterError as error:
            lines = pl.int_range(table.first_line, table.first_line + chunk.height, eager=True)
            about = {"source": self.name, "reason": "wrong columns", "detail": str(error), "file": table.name}
            return Read(None, [rejected_frame(chunk.height, line=lines, **about)])
        refused = refused.with_columns(
            pl.col("line") + (LINE not in chunk) * (table.first_line - 1), file=pl.lit(table.name)
        )
        return Read(rows, [refused], {"": rows["known"].max()} if rows.height else {})  # type: ignore[dict-item]

    def _with_roles(self, cells: Cells) -> dict[str, list]:
        layout, columns = self._of_messages.layout, dict(cells.columns)
        if not layout.key:
            del columns["key"]
        if layout.issued:
            columns.setdefault("issued", [None] * len(cells.places))
        elif "issued" in columns:
            columns["issued_"] = [cell if cell is None else str(as_stamp(cell)) for cell in columns.pop("issued")]
        return columns

    def _read(
        self, reader: RowReader, chunk: pl.DataFrame, latest: int, newest: Callable[[str], int]
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.Series]:
        layout, known = reader.layout, {*reader.layout.types, *reader.layout.roles(self.reading)}
        more = [] if layout.wide else [name for name in chunk.columns if name not in known]
        room = MOST_MORE_COLUMNS - len(self.more_columns)
        self.more_columns += [name for name in more if name not in self.more_columns and name not in RESERVED][:room]
        beyond = [name for name in more if name not in self.more_columns]
        if more:
            types = {name: type_of(chunk[name], self.reading) for name in more if name not in beyond}
            reader = replace(reader, layout=replace(layout, types=layout.types | types, ignore=layout.ignore + beyond))
        rows, refused, lines = reader.read_pushed(chunk, latest, newest)
        for name in beyond:
            places = chunk[name].is_not_null().arg_true() + 1
            about = {"source": self.name, "reason": "too many columns", "column": name, "line": places}
            refused = pl.concat([refused, rejected_frame(len(places), **about)])
        return named(rows, reader.layout), refused, lines

    def _faults(self, messages: Messages, faults: dict[int, str], now: int) -> pl.DataFrame:
        sizes = {place: f"{size:,} bytes or more: " for place, size in messages.sizes.items()}
        return rejected_frame(
            len(faults),
            source=self.name,
            time=now,
            reason=pl.Series(list(faults.values())),
            detail=pl.Series([sizes.get(place, "") + messages.shown(place) for place in faults]),
            file=pl.Series([messages.topics[place] for place in faults]),
        )


def _one_by_one(reader: SingleRowReader, rows: Iterable[Mapping[str, Any]], now: int) -> Batch | None:
    batches = []
    for row in rows:
        if (batch := reader.read(row, now)) is None:
            return None
        batches.append(batch)
    all_rows = joined(batches)
    return all_rows if all_rows.size == 1 else grouped(all_rows.take(np.argsort(all_rows.time, kind="stable")))


def type_of(cells: pl.Series, reading: ReadingSettings) -> ValueType:
    """Numbers that are not plain stay text, since one message cannot show how they are written."""
    try:
        type_ = infer_type(cells, reading.missing)
    except SettingError:
        return "text"
    unreadable = as_numbers(cells, reading.missing)[1]
    return "text" if unreadable is not None and unreadable.any() else type_
