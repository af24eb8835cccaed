"""A live flow's past: files and tables go into the store, and the steps learn from the store."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl

from headwater.connectors.store_source import lazy_piece
from headwater.core.schema import ValueType
from headwater.core.times import ALWAYS, EARLIEST, LATEST, NEVER, wall_clock
from headwater.engine.intake import check_overwriting, checked_rows, find_pieces, reading_of, sample_layout
from headwater.flow.flow import Flow
from headwater.formats.frames import TYPES, UTC_TIME
from headwater.formats.layout import TableLayout
from headwater.formats.piece import Piece
from headwater.formats.rows import RowReader
from headwater.formats.settings import ReadingSettings
from headwater.live.processor import Processor
from headwater.live.reading import for_store, named
from headwater.store.catalog import read_from_files
from headwater.store.folder import StateFolder
from headwater.store.readings import Readings, identity
from headwater.store.table import parts_of, scan_parts

_BLOCK_CELLS = 4_000_000
_BATCH_CELLS = 2_000_000
_SAMPLE_EVERY = 256


class Past:
    """What a flow's sources have given before they go live: a live source's `history`, and all of any other."""

    def __init__(self, flow: Flow, inputs: Mapping[str, Any], versions: Mapping[str, Any], again: bool) -> None:
        """`versions` are those of the checkpoint. A live source's history is read once, unless asked for `again`."""
        self.flow, self.versions, self._inputs = flow, dict[str, Any](), inputs
        self.changed: dict[str, list[Piece] | None] = {}
        for name, source in flow.sources.items():
            if name in flow.live_sources:
                pieces, self.versions[name] = None, source.code.past_version(source.settings)
            else:
                pieces = self._find(name)
                contents = [piece.version() or source.settings.model_dump(mode="json") for piece in pieces]
                self.versions[name] = contents or versions.get(name)
            if again or self.versions[name] != versions.get(name):
                self.changed[name] = pieces

    @cached_property
    def pieces(self) -> dict[str, list[Piece]]:
        """A live source's are looked for only once its feed is open, so that no row falls between the two."""
        found = {name: self._find(name) if pieces is None else pieces for name, pieces in self.changed.items()}
        return {name: pieces for name, pieces in found.items() if pieces}

    def _find(self, name: str) -> list[Piece]:
        if source := self.flow.live_sources.get(name):
            with self.flow.blame("source", name):
                return source.code(source.settings, self.flow.context()).history()
        return find_pieces(self.flow, self._inputs, self.flow.context(), only=name)[name]

    def adopt(self, folder: StateFolder) -> None:
        """Add what runs on files have read into this folder."""
        for name in self.flow.sources:
            if (rows := read_from_files(folder, name)) is not None:
                self.pieces[name] = [lazy_piece(f'"{name}" in {folder.path}', rows), *self.pieces.get(name, ())]

    def layouts(self) -> dict[str, TableLayout]:
        layouts = {}
        for name, pieces in self.pieces.items():
            with self.flow.blame("source", name):
                found = [sample_layout(group, self._reading(name, group[0]), partial=True) for group in _alike(pieces)]
            types = {column: type_ for layout in found for column, type_ in layout.types.items()}
            layouts[name] = replace(found[-1], types=types, live_stamps=name in self.flow.live_sources)
        return layouts

    def store(self, processor: Processor, readings: Mapping[str, Readings], pause: Callable[[str], object]) -> None:
        plan, outputs = processor.plan, processor.outputs
        for name, pieces in self.pieces.items():
            for group in _alike(pieces):
                reading = self._reading(name, group[0])
                with self.flow.blame("source", name):
                    reader = RowReader(name, reading, sample_layout(group, reading, partial=True), plan.context)
                    chunks = (chunk for piece in group for chunk in checked_rows(reader, piece))
                    for number, (rows, rejected) in enumerate(chunks):
                        if not number:
                            clashes = rows.n_unique() - rows.n_unique(["key", "time", "issued"]) if rows.height else 0
                            check_overwriting(reader, clashes, rows.height)
                        outputs.reject(rejected)
                        if rows.height:
                            rows = for_store(named(rows, reader.layout), plan.readers[name])
                            readings[name].append(rows, processor.position)
                        pause(f'reading the history of "{name}"')

            if not all(piece.is_whole() for piece in pieces):
                self.versions[name] = None

    def _reading(self, name: str, piece: Piece) -> ReadingSettings:
        return reading_of(piece, self.flow.sources[name].settings, name in self.flow.live_sources)


def _alike(pieces: list[Piece]) -> list[list[Piece]]:
    return [group for stored in (True, False) if (group := [piece for piece in pieces if piece.stored == stored])]


def stored_columns(table: Path) -> dict[str, ValueType]:
    types: dict[Any, Any] = {dtype: name for name, dtype in TYPES.items()}
    schema = scan_parts(parts).collect_schema() if (parts := parts_of(table)) else {}
    return {name: types.get(dtype, "number") for name, dtype in schema.items() if name != "key" and dtype != UTC_TIME}


def learn(processor: Processor, readings: Mapping[str, Readings], pause: Callable[[str], object]) -> None:
    """Give the engine all stored rows, in the order in which they became known."""
    plan = processor.plan
    tables = {
        name: _Stored(rows, plan.readers[name]) for name in readings if (rows := readings[name].scan()) is not None
    }
    if not tables:
        return
    sample = pl.concat([table.moments() for table in tables.values()]).sort("known").collect().to_series()
    step = max(1, _BLOCK_CELLS // (_SAMPLE_EVERY * (6 + max(plan.schemas[name].width for name in tables))))
    batch_rows = max(1, int(_BATCH_CELLS / plan.cells_per_row()))
    for low, high in pairwise([ALWAYS - 1, *sample.gather_every(step, step).unique().sort(), NEVER]):
        block = {name: table.between(low, high) for name, table in tables.items()}
        moments = pl.concat([rows["known"] + plan.readers[name].delay for name, rows in block.items()]).sort()
        for until in [*moments.gather_every(batch_rows, batch_rows).unique().sort(), NEVER]:
            batch, block = processor.engine.split(block, until)  # type: ignore[assignment]
            processor.deliver(batch, wall_clock(), store=False)
            processor.write_if_full()
            processor.engine.weigh()
            pause(f"learning from history, {sample.search_sorted(min(until, high)) / len(sample):.0%}")


class _Stored:
    """A source's table, read again by today's settings."""

    def __init__(self, rows: pl.LazyFrame, reader: RowReader) -> None:
        columns, layout = rows.collect_schema().names(), reader.layout
        self._delay = reader.delay
        self._stamp = "issued" if layout.issued and "issued" in columns else "time"
        arrived = "arrived" if reader.reading.arrived else None
        if layout.issued or arrived:  # rows from before an edit may lack these
            fills = {name: pl.coalesce(*{name} & set(columns), self._stamp) for name in ("issued", "arrived")}
            rows = rows.with_columns(
                **{name: fills[name] for name in filter(None, [layout.issued and "issued", arrived])}
            )
        self._stamp, self._ahead = arrived or self._stamp, reader.reading.known_ahead
        layout = TableLayout("time", ["key"], layout.issued and "issued", None, layout.types)
        reading = reader.reading.model_copy(
            update={"stamp": "end", "sentinels": "keep", "arrived": arrived, "ignore": []}
        )
        self._reader = RowReader(reader.source, reading, layout, reader.context)
        wanted = [name for name in columns if name in layout.roles(reading) or name in layout.types]
        self._rows, self._same = rows.select(pl.selectors.by_name(wanted)), identity(wanted)

    def moments(self) -> pl.LazyFrame:
        known = pl.lit(ALWAYS) if self._ahead else pl.col(self._stamp).dt.epoch("us") + self._delay
        return self._rows.gather_every(_SAMPLE_EVERY).with_columns(known=known).select("known")

    def between(self, low: int, high: int) -> pl.DataFrame:
        """The rows that became known after one moment and by another, with their corrections."""
        rows = self._rows
        if self._ahead:
            rows = rows if low < ALWAYS else rows.clear()
        else:
            first, last = (pl.lit(min(max(m - self._delay, EARLIEST), LATEST)).cast(UTC_TIME) for m in (low, high))
            rows = rows.filter(pl.col(self._stamp) > first, pl.col(self._stamp) <= last)
        table = rows.collect()
        if table.select(pl.struct(self._same).n_unique()).item() < table.height:
            table = table.group_by(self._same, maintain_order=True).agg(pl.all().drop_nulls().last())
        usable, _ = next(self._reader.read([table], LATEST))
        return named(usable, self._reader.layout).sort("known", maintain_order=True)
