"""What the workers do. Each task writes under new names, so Ray can repeat one whose node was lost."""

import uuid
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from headwater.cluster.division import Division
from headwater.connectors.file_source import file_pieces
from headwater.core.times import ALWAYS
from headwater.engine.engine import Engine
from headwater.engine.intake import checked_rows
from headwater.engine.ledger import Ledger
from headwater.engine.links.exit import Exit
from headwater.engine.links.parcels import Entry, encode_entry
from headwater.engine.replay import Ends, Replay
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.formats.frames import coded
from headwater.formats.layout import TableLayout
from headwater.formats.piece import Piece
from headwater.formats.rows import RowReader
from headwater.formats.writing import Format, write_table
from headwater.store.spool import MEMORY, Spool

_HASH = "hash"
_CELLS_AT_ONCE = 1_000_000  # of a file of parcels


@dataclass(frozen=True)
class Work:
    flow: Flow
    layouts: dict[str, TableLayout]
    loaded: dict[str, str]
    division: Division
    streams: dict[str, str]
    """As in `Results`."""
    storage: Path
    buckets: int
    """Into which the rows are split. One with many devices is played as several shards."""

    def plan(self, flow: Flow, **linked: Any) -> Plan:
        context = flow.context()
        context.loaded |= self.loaded
        return Plan(flow, {name: self.layouts[name] for name in flow.sources}, context, linked)


@dataclass
class Split:
    parts: list[list[str]]
    """By bucket."""
    unusable: list[str]
    count: int
    last: int | None
    hashes: np.ndarray
    """Of its keys."""


class Share(NamedTuple):
    """The rows of one shard."""

    number: int
    of: int
    parts: dict[str, list[str]]
    """By source, those of its bucket."""


@dataclass
class Played:
    results: dict[str, list[str]] = field(default_factory=dict)
    parcels: list[list[str]] = field(default_factory=list)
    """The files for the centre: of the rows, of the wait for forecasts, and of the flush."""
    remarks: list[str] = field(default_factory=list)
    devices: dict[str, list[str]] = field(default_factory=dict)


def split_files(work: Work, source: str, paths: list[Path]) -> Split:
    with work.flow.blame("source", source):
        pieces = file_pieces(paths, work.flow.sources[source].settings)
    return split(work, source, pieces)


def split(work: Work, source: str, pieces: Iterable[Piece]) -> Split:
    reader = RowReader(source, work.flow.sources[source].settings, work.layouts[source], work.flow.context())
    buckets = 1 if source in work.division.shared else work.buckets
    spools = [Spool(work.storage, sort_by=reader.order, memory=2 * MEMORY / buckets) for _ in range(buckets)]
    unusable, count, lasts, hashes = Spool(work.storage), 0, [], np.empty(0, np.uint32)
    for rows, rejected in (chunk for piece in pieces for chunk in checked_rows(reader, piece)):
        unusable.append(rejected)
        count += rows.height + rejected["column"].null_count()
        if rows.height:
            names, codes = coded(rows["key"])
            own = np.array([zlib.crc32(name.encode()) for name in names], np.uint32)
            hashes = np.union1d(hashes, own)
            lasts.append(int(rows["known"].to_numpy().max()))
            rows = rows.with_columns(pl.Series(_HASH, own[codes]), bucket=(own % buckets)[codes])
            for (bucket,), share in rows.partition_by("bucket", as_dict=True, include_key=False).items():
                spools[bucket].append(share)
    return Split([spool.spill() for spool in spools], unusable.spill(), count, max(lasts, default=None), hashes)


def play(work: Work, shard: Share, ends: Ends) -> Played:
    division, played = work.division, Played()
    plan = work.plan(division.shard_flow(work.flow))
    own = [plan.with_actuals(name) for name, s in work.streams.items() if division.is_of_shard(s, shard.number)]
    plan.rejecting = {name: s for name, s in plan.rejecting.items() if division.is_of_shard(name, shard.number)}
    ledger = Ledger(plan, own, {}, work.storage, None)
    engine = Engine(plan, "files", ledger.record)
    sender = _Sender(engine, work, shard.number)
    rows = {name: Spool(work.storage, parts).scan() for name, parts in shard.parts.items() if parts}
    for name in rows.keys() - division.shared if shard.of > work.buckets else ():
        rows[name] = rows[name].filter(pl.col(_HASH) % shard.of == shard.number)
    replay = Replay(engine, {name: own.drop(_HASH) for name, own in rows.items()}, ends)
    for phase in (lambda: replay.play(lambda _: sender.write_if_full()), replay.await_forecasts, engine.close):
        phase()
        played.parcels.append(sender.files())
    played.results = {stream: spool.spill() for stream, spool in ledger.results.items()}
    played.remarks = engine.remarks() + engine.conclude()
    played.devices = {name: engine.keys.names[engine.newest(name) > ALWAYS].tolist() for name in plan.readers}
    return played


def apply(function: Callable[[pl.DataFrame], Any], part: Path) -> Any:
    return function(pl.read_parquet(str(part), glob=False))


def write_part(part: Path, columns: list[str], format: Format) -> Path:
    """As users get it."""
    rows = pl.scan_parquet(str(part), glob=False).select(pl.selectors.by_name(columns))
    write_table(rows, target := part.with_name(f"{uuid.uuid4().hex}.{format}"), format)
    return target


class _Sender:
    def __init__(self, engine: Engine, work: Work, shard: int) -> None:
        self._exit, self._storage = Exit(engine.plan, engine.graph, work.division.link(shard), [""]), work.storage
        self._names: list[str] = []
        self._needed = bool(work.division.linked)
        engine.exits += [self._exit] * self._needed

    def write_if_full(self, cells: int = _CELLS_AT_ONCE) -> None:
        if self._needed and self._exit.cells >= cells:
            self._exit.seal(lane := self._exit.lanes[0], always=True)
            self._names.append(f"{uuid.uuid4().hex}.parcels")
            (self._storage / self._names[-1]).write_bytes(encode_entry(Entry(0, lane.parcels)))
            lane.parcels, self._exit.cells = [], 0

    def files(self) -> list[str]:
        """Since it was last asked."""
        self.write_if_full(0)
        names, self._names = self._names, []
        return names
