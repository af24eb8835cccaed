"""The rows that have come over links, kept for steps that have to learn again."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import polars as pl

from headwater.core.batch import Batch, order_by_slot
from headwater.core.schema import Column, Schema
from headwater.core.times import ALWAYS, NEVER
from headwater.engine.engine import Engine
from headwater.flow.plan import Plan
from headwater.formats.frames import RowArrays, coded, slots_of
from headwater.store.folder import StateFolder
from headwater.store.table import parts_of, scan_parts

KNOWN = "(known)"
_BLOCK_CELLS, _SAMPLE_EVERY = 2_000_000, 256


def kept_tables(plan: Plan) -> dict[str, str]:
    """By stream that steps use, its table."""
    used = {stream for step in plan.steps for stream in step.reads + step.looks_up}
    return {stream: f"{stream}.linked" for stream in plan.linked if stream in used}


def as_kept(schema: Schema) -> Schema:
    shown = {name: replace(column, hidden=False) for name, column in schema.columns.items()}
    return replace(schema, columns=shown | {KNOWN: Column(type="integer")})


def with_known(rows: Batch) -> Batch:
    wider = rows.widened(1)
    wider.values[-1] = rows.known
    return wider


def learn_linked(engine: Engine, folder: StateFolder, pause: Callable[[str], object]) -> None:
    """In the order in which they became known."""
    plan, found = engine.plan, {s: parts_of(folder.store / table) for s, table in kept_tables(engine.plan).items()}
    if not (tables := {stream: scan_parts(parts) for stream, parts in found.items() if parts}):
        return
    sample = pl.concat([rows.select(KNOWN).gather_every(_SAMPLE_EVERY) for rows in tables.values()]).collect()[KNOWN]
    step = max(1, int(_BLOCK_CELLS / plan.cells_per_row() / _SAMPLE_EVERY))
    for low, high in pairwise([ALWAYS - 1, *sample.sort().gather_every(step, step).unique().sort(), NEVER]):
        blocks = {s: rows.filter(pl.col(KNOWN).is_between(low, high, "right")).collect() for s, rows in tables.items()}
        streams = {stream: [_as_batch(rows, stream, engine)] for stream, rows in blocks.items() if rows.height}
        for stream, (rows,) in streams.items():
            engine.entrance.clocks[stream].set_all(int(rows.known.max()), low)
            engine.entrance.clocks[stream].reach(rows)
        engine.take(streams)
        engine.weigh()
        pause("learning from the rows that links have brought")


def _as_batch(rows: pl.DataFrame, stream: str, engine: Engine) -> Batch:
    schema, issued = engine.plan.schemas[stream], "issued" if "issued" in rows else "time"
    cells = [
        (pl.col(name).to_physical() if name in rows else pl.lit(None))
        .cast(pl.String if column.type == "text" else pl.Float64, strict=False)
        .alias(str(place))
        for place, (name, column) in enumerate(schema.columns.items())
    ]
    stamps = pl.col("time").to_physical(), pl.col(issued).to_physical().alias("issued"), pl.col(KNOWN).alias("known")
    rows = rows.sort(KNOWN, maintain_order=True).select("key", *stamps, *cells)
    slots = slots_of([coded(rows["key"])], engine.keys)
    return RowArrays(rows, slots, schema, 0, engine.plan.context).take(order_by_slot(slots))
