"""Finds the columns that the steps get, which are fixed once they are built."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from headwater.connectors.live import Delivery
from headwater.core.errors import HeadwaterError, quoted
from headwater.core.keys import KEYLESS
from headwater.core.schema import Schema, ValueType
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.formats.layout import SAMPLE_ROWS, TableLayout, declared_layout, infer_layout
from headwater.formats.messages import Cells, Decoder
from headwater.formats.settings import ReadingSettings
from headwater.formats.stamps import parse_stamps
from headwater.live.reading import in_halves, of_messages


class Survey:
    def __init__(
        self,
        flow: Flow,
        state: Path,
        known: Mapping[str, TableLayout],
        stored: Mapping[str, Mapping[str, ValueType]],
        loaded: Mapping[str, str] = {},
    ) -> None:
        """`known` are the layouts of earlier runs and of history, and `stored` all columns of the sources' tables."""
        self.flow, self._state, self._known, self._stored, self._loaded = flow, state, known, stored, loaded
        self._sources = {name: s.code(s.settings, flow.context()) for name, s in flow.live_sources.items()}
        self._samples: dict[str, pl.DataFrame] = {}
        self._seen: dict[str, TableLayout] = {}
        self._problems: dict[str, HeadwaterError] = {}
        self.findings: dict[str, str] = {}
        """By source, how its messages are read."""

    def look_at(self, source: str, delivery: Delivery, now: int) -> None:
        reading = self.flow.sources[source].settings
        try:
            if delivery.table:
                sample = pl.read_ipc(delivery.table.content).head(SAMPLE_ROWS)
                self._seen.setdefault(source, infer_layout(sample, reading, partial=True))
            elif messages := delivery.content:
                decoder = Decoder(reading, self._sources[source].labels, _declared(reading))
                look = partial(self._look_at_cells, source, reading, decoder.stamps)
                list(in_halves(lambda some: look(decoder.cells(messages, some, now)), messages.places))
        except HeadwaterError as error:
            self._problems[source] = self.flow.located(error, "source", source)

    def plan(self, linked: Mapping[str, Schema] = {}) -> Plan:
        """Raises `HeadwaterError` to say what is still missing."""
        errors = []
        for layouts in self._attempts(bool(linked)):
            context = self.flow.context(self._state)
            context.loaded |= self._loaded
            try:
                return Plan(self.flow, layouts, context, linked)
            except HeadwaterError as error:
                errors.append(error)
        raise errors[0]

    def _attempts(self, anything: bool) -> Iterator[dict[str, TableLayout]]:
        """The columns as before; then with all that have turned up since; then without undeclared ones."""
        anything |= any(name in self._known or name in self._seen for name in self._sources)
        first = {name: self._layout(name, anything) for name in self.flow.sources}
        yield first
        yield {name: replace(layout, types=self._all_columns(name, layout)) for name, layout in first.items()}
        yield {
            n: replace(layout, types=_declared(self.flow.sources[n].settings) or layout.types)
            for n, layout in first.items()
        }

    def _layout(self, name: str, may_assume: bool) -> TableLayout:
        reading = self.flow.sources[name].settings
        layout = self._known.get(name) or self._seen.get(name)
        if layout is None:
            keyed = reading.key or self._sources[name].names_keys
            if not (may_assume and reading.columns and (keyed or reading.key is not None)):
                advice = (
                    ""
                    if len(self._sources) == 1 and not may_assume
                    else ". To start without one, declare its `key` and `columns`"
                )
                raise self._problems.get(name) or WaitingError(f'waiting for a first row of "{name}"{advice}')
            layout = replace(declared_layout(reading, bool(keyed)), live_stamps=True)
        types = {column: type_ for column, type_ in layout.types.items() if column not in reading.ignore}
        for column, settings in reading.columns.items():
            types[column] = settings.type or types.get(column) or self._stored.get(name, {}).get(column, "number")
        layout = replace(layout, types=types)
        return self._sources[name].informed(layout) if name in self._sources else layout

    def _all_columns(self, name: str, layout: TableLayout) -> dict[str, ValueType]:
        found = {**self._stored.get(name, {}), **(self._seen[name].types if name in self._seen else {})}
        return layout.types | {column: type_ for column, type_ in found.items() if column not in layout.types}

    def _look_at_cells(self, source: str, reading: ReadingSettings, stamps: list[str], cells: Cells) -> None:
        if not cells.places:
            raise HeadwaterError(f"so far its messages are rejected: {', '.join(sorted(set(cells.faults.values())))}")
        rows = cells.frame(stamps)
        readable = [
            parse_stamps(rows[name], reading.time_format).micros.is_not_null() for name in stamps if name in rows
        ]
        needs_key = bool(reading.key) or self._sources[source].names_keys
        usable = rows.filter(*readable, *[pl.col("key").is_not_null()] * needs_key)
        if not usable.height:
            raise HeadwaterError(_why_unusable(rows, reading, needs_key))
        # The stamps have been checked, and may differ in type from one delivery to the next.
        usable = usable.with_columns(
            parse_stamps(usable[n], reading.time_format).micros.cast(pl.Datetime("us")).alias(n)
            for n in stamps
            if n in usable
        )
        earlier = [self._samples[source]] if source in self._samples else []
        sample = self._samples[source] = pl.concat([*earlier, usable], how="diagonal_relaxed").tail(SAMPLE_ROWS)
        sample = sample.select(pl.selectors.by_name([cells.name for cells in sample if cells.count()]))
        keyed = "key" in sample and reading.key != [] and reading.layout == "long" and (sample["key"] != KEYLESS).any()
        roles = {"time": "time", "key": ["key"] * keyed, "issued": "issued" if "issued" in sample else None}
        sample = sample if keyed else sample.drop("key", strict=False)
        layout = infer_layout(sample, reading.model_copy(update=roles | {"ties": "last"}), partial=True)
        stamped = cells.stamped or (source in self._seen and self._seen[source].live_stamps)
        self._seen[source] = replace(of_messages(layout), live_stamps=stamped, time_format=reading.time_format)
        key = f"the key from {cells.origins['key']}" if keyed else "no key"
        self.findings[source] = f"{key}, the time from {cells.origins['time']}, and the columns {quoted(layout.types)}"


class WaitingError(HeadwaterError):
    """Nothing is wrong so far."""


def _declared(reading: ReadingSettings) -> dict[str, ValueType]:
    return declared_layout(reading).types


def _why_unusable(rows: pl.DataFrame, reading: ReadingSettings, needs_key: bool) -> str:
    if needs_key and not rows["key"].count():
        return f"its messages have no field {quoted(reading.key or ['key'])} beside {quoted(rows.columns[2:])}"
    for name, setting in (("time", reading.time), ("issued", reading.issued), (reading.arrived, reading.arrived)):
        if name and name in rows and not rows[name].count():
            return f'its messages have no field "{setting or name}" beside {quoted(rows.columns[2:])}'
    return (
        f'its messages have stamps like "{rows["time"][0]}", which are neither ISO 8601 nor an epoch. Give their '
        "pattern as `time_format`, or name the field in `ignore` to use each message's arrival"
    )
