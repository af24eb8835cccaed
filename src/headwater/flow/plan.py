"""A flow bound to its data's columns: every step made and checked, and ready for an engine."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headwater.connectors.protocol import Sink
from headwater.core.context import Context
from headwater.core.errors import HeadwaterError, SettingError, suggest
from headwater.core.operator import Operator, StepSettings
from headwater.core.rejects import rejected_schema
from headwater.core.schema import Schema
from headwater.flow.flow import Flow
from headwater.formats.layout import TableLayout
from headwater.formats.rows import RowReader
from headwater.operators.learn.actuals import JoinActuals
from headwater.store.staging import check_writable

CELLS_AT_WORK = 60
"""Beside its values, a row takes about this many: its stamps, and the copies that steps make on the way."""


@dataclass(frozen=True)
class Step:
    name: str
    operator: Operator
    reads: list[str]
    looks_up: list[str]

    def stream(self, output: str) -> str:
        return self.name if output == "out" else f"{self.name}.{output}"


class Plan:
    def __init__(
        self, flow: Flow, layouts: Mapping[str, TableLayout], context: Context, linked: Mapping[str, Schema] = {}
    ) -> None:
        """`linked` are streams from other parts of the flow. Those without a schema, and sources without a layout,
        are left out, and so is all that depends on them."""
        self.flow, self.context, self.linked = flow, context, dict(linked)
        self.readers = {name: RowReader(name, flow.sources[name].settings, layouts[name], context) for name in layouts}
        self.schemas = {name: reader.layout.schema(reader.reading) for name, reader in self.readers.items()}
        self.origins = {name: name for name in (*layouts, *linked)}
        """For each stream, the source or linked stream whose rows drive it."""
        self.rejecting = {name: rejected_schema(schema) for name, schema in self.schemas.items()}
        """The sources and steps that can reject rows, with the schema of those."""
        self.schemas |= linked
        self.steps: list[Step] = []
        self.sinks: dict[str, Sink] = {}
        for name, step in flow.steps.items():
            with flow.blame("step", name):
                self._add(name, step.code, step.settings)
        for name, sink in flow.sinks.items():
            with flow.blame("sink", name):
                stream = sink.settings.input
                if schema := Schema({}) if stream == "rejected" else self._schema(stream, "input"):
                    written = JoinActuals.joined(schema) if schema.actuals else schema
                    self.sinks[name] = sink.code(name, sink.settings, written, context)

    def with_actuals(self, stream: str) -> str:
        """The stream as a run on files writes it. If it holds forecasts, this adds the step that joins actuals on."""
        actuals, name = self.schemas[stream].actuals, f"{stream} with actuals"
        if actuals and name not in self.schemas:
            self._add(name, JoinActuals, JoinActuals.Settings(input=stream, actuals=actuals))
        return name if actuals else stream

    def cells_per_row(self) -> float:
        """About how many the widest stream takes for each row of a source."""
        growth = dict.fromkeys([*self.readers, *self.linked], 1.0)
        for step in self.steps:
            for output in step.operator.outputs:
                growth[step.stream(output)] = growth[step.reads[0]] * step.operator.fan_out
        return max(growth[stream] * (schema.width + CELLS_AT_WORK) for stream, schema in self.schemas.items())

    def check_targets(self, read: Iterable[Path], folders: bool = False) -> None:
        """Refuse sinks that would overwrite a file that is `read`, or each other. Live sinks may write `folders`."""
        taken = {path.resolve(): "a source reads" for path in read}
        for name, sink in self.sinks.items():
            with self.flow.blame("sink", name):
                if sink.path and sink.path.resolve() in taken:
                    raise HeadwaterError(f"it would overwrite {sink.path}, which {taken[sink.path.resolve()]}")
                if sink.path and not folders:
                    check_writable(sink.path)
                if sink.path:
                    taken[sink.path.resolve()] = f'sink "{name}" writes'

    def is_ordered(self, source: str) -> bool:
        """Whether each device's times must rise. A plan that is only looked up may be revised at will."""
        schema = self.schemas[source]
        return not schema.revised and (not schema.ahead or any(source in step.reads for step in self.steps))

    def sides(self, source: str) -> set[str]:
        """The other sources in which steps look values up for this one's rows."""
        steps = [step for step in self.steps if self.origins[step.reads[0]] == source]
        return {self.origins[stream] for step in steps for stream in step.looks_up} - {source}

    def fingerprints(self, pasts: Mapping[str, Any] = {}) -> dict[str, str]:
        """For each source and step, a value that changes when its state no longer fits. `pasts` are by source."""
        flow, streams, states = self.flow, {}, {}
        calendars = flow.settings.model_dump(include={"timezone", "holidays", "closed", "location"}), flow.devices
        for name, reader in self.readers.items():
            about = repr(self.schemas[name]), reader.lateness, bool(reader.reading.arrived), self.is_ordered(name)
            streams[name] = states[name] = _digest(about, pasts.get(name))
        streams |= {stream: _digest(repr(schema)) for stream, schema in self.linked.items()}
        for step in (step for step in self.steps if step.name in flow.steps):
            inputs = [streams.get(name) or streams[name.partition(".")[0]] for name in step.reads + step.looks_up]
            type_, own = flow.steps[step.name].type, step.operator.state_depends_on
            settings = flow.steps[step.name].settings.model_dump()
            streams[step.name] = _digest(type_, settings, calendars, inputs, step.operator.also_depends_on)
            states[step.name] = streams[step.name] if own is None else _digest(type_, own, step.reads)
        return states

    def fingerprint(self) -> str:
        """Changes with anything that changes results. Paths and sinks do not."""
        steps = {name: step.settings.model_dump() for name, step in self.flow.steps.items()}
        return _digest(self.fingerprints(), steps, self.flow.settings.forget_after)

    def _schema(self, stream: str, setting: str) -> Schema | None:
        if stream not in self.schemas and stream.partition(".")[0] in self.schemas.keys() - self.linked.keys():
            raise SettingError(setting, f'it reads "{stream}", which does not exist. {suggest(stream, self.schemas)}')
        return self.schemas.get(stream)

    def _add(self, name: str, code: type[Operator], settings: StepSettings) -> None:
        if any(self._schema(*wanted) is None for wanted in {**settings.looks_up(), **settings.reads()}.items()):
            return
        reads, looks_up = list(settings.reads()), list(settings.looks_up())
        for stream in looks_up if self.flow.part and self.flow.part.fleet is not None else ():
            if self.origins[stream] in self.linked and not self.schemas[stream].keyed:
                raise SettingError("with", f'each site has its own "{stream}". Fuse it at the edge')
        operator = code(settings, {stream: self.schemas[stream] for stream in reads + looks_up}, self.context)
        operator.name = name
        step = Step(name, operator, reads, looks_up)
        self.steps.append(step)
        for output, schema in operator.outputs.items():
            if output == "rejected":
                self.rejecting[name] = schema
            else:
                self.schemas[step.stream(output)] = schema.of_step(name)
                self.origins[step.stream(output)] = self.origins[reads[0]]


def _digest(*values: Any) -> str:
    def named(value: Any) -> str:
        return getattr(value, "__qualname__", type(value).__qualname__)

    return hashlib.sha256(json.dumps(values, default=named, sort_keys=True).encode()).hexdigest()[:16]
