"""What a run on files gives."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from headwater.core.batch import empty_batch
from headwater.core.errors import suggest
from headwater.core.schema import Schema
from headwater.engine.ledger import Ledger
from headwater.formats.frames import to_frame, without_hidden
from headwater.formats.rejected import rejected_frame
from headwater.store.spool import Spool

T = TypeVar("T")


@dataclass(eq=False, repr=False)
class Results(Mapping[str, pl.DataFrame]):
    """A frame for each step's name, and one for "rejected". Large ones stay on disk until they are asked for."""

    ledger: Ledger
    streams: dict[str, str]
    """For each name, the stream that has its rows."""
    notes: list[str] = field(default_factory=list)
    """What a user should know about the run."""
    devices: dict[str, set[str]] = field(default_factory=dict)
    """By source, the keys that are not forgotten."""
    parts: dict[str, list[Path]] = field(default_factory=dict)
    """By file sink, the parts that a cluster has written for it."""
    mapping: Callable[[Any, Spool], Iterable[Any]] = lambda function, spool: map(function, spool.frames())
    """A cluster lets its workers do that."""

    def __getitem__(self, name: str) -> pl.DataFrame:
        return self.scan(name).collect(engine="in-memory")

    def __contains__(self, name: object) -> bool:
        return name == "rejected" or name in self.streams

    def __iter__(self) -> Iterator[str]:
        return iter([*self.streams, "rejected"])

    def __len__(self) -> int:
        return len(self.streams) + 1

    def __repr__(self) -> str:
        return f"<Results: {', '.join(self)}>"

    def scan(self, name: str) -> pl.LazyFrame:
        """The same rows as `results[name]`, without loading them."""
        if name == "rejected":
            spools = [spool for h in self.ledger.histories.values() for spool in (h.unusable, h.changes_rejected)]
            spools.append(self.ledger.results[name])
            return pl.concat([spool.scan(rejected_frame(0)) for spool in spools])
        schema = self.schema(name)
        context = self.ledger.plan.context
        nothing = to_frame(empty_batch(schema.width), schema, context.texts, context.keys.names)
        rows = without_hidden(self.ledger.results[self.streams[name]].scan(nothing), schema)
        if optional := [name for name in schema.visible if schema.columns[name].optional]:
            counts = rows.select(pl.selectors.by_name(optional).count()).collect().row(0, named=True)
            rows = rows.drop(pl.selectors.by_name([name for name, count in counts.items() if not count]))
        return rows

    def count(self, name: str) -> int:
        return self.scan(name).select(pl.len()).collect().item()

    def of_pieces(self, name: str, function: Callable[[pl.DataFrame], T]) -> Iterable[T]:
        """What it makes of a step's rows, in frames that fit in memory and have the hidden columns."""
        return self.mapping(function, self.ledger.results[self.streams[name]])

    def schema(self, name: str) -> Schema:
        if name not in self.streams:
            raise KeyError(f'there are no results of "{name}". {suggest(name, self)}')
        return self.ledger.plan.schemas[self.streams[name]]

    @cached_property
    def rows_read(self) -> dict[str, int]:
        """By source. Each of them was either used, or is among the rejected rows with no `column`."""
        return {name: history.count for name, history in self.ledger.histories.items()}
