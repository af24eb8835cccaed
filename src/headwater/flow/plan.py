"""A flow bound to its data's columns: every step made and checked, and ready for an engine."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from headwater.connectors.protocol import Sink
from headwater.core.context import Context
from headwater.core.errors import SettingError, suggest
from headwater.core.operator import Operator, StepSettings
from headwater.core.rejects import rejected_schema
from headwater.core.schema import Schema
from headwater.flow.flow import Flow
from headwater.formats.layout import TableLayout
from headwater.formats.rows import RowReader
from headwater.operators.learn.actuals import JoinActuals


@dataclass(frozen=True)
class Step:
    name: str
    operator: Operator
    reads: list[str]
    looks_up: list[str]

    def stream(self, output: str) -> str:
        return self.name if output == "out" else f"{self.name}.{output}"


class Plan:
    def __init__(self, flow: Flow, layouts: Mapping[str, TableLayout], context: Context) -> None:
        """Sources without a layout are left out, and so is all that depends on them."""
        self.flow, self.context = flow, context
        self.readers = {name: RowReader(name, flow.sources[name].settings, layouts[name], context) for name in layouts}
        self.schemas = {name: reader.layout.schema(reader.reading) for name, reader in self.readers.items()}
        self.origins = {name: name for name in layouts}
        """For each stream, the source whose rows drive it."""
        self.rejecting = {name: rejected_schema(schema) for name, schema in self.schemas.items()}
        """The sources and steps that can reject rows, with the schema of those."""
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
                    self.sinks[name] = sink.code(sink.settings, written, context)

    def with_actuals(self, stream: str) -> str:
        """The stream as a run on files writes it. If it holds forecasts, this adds the step that joins actuals on."""
        actuals, name = self.schemas[stream].actuals, f"{stream} with actuals"
        if actuals and name not in self.schemas:
            self._add(name, JoinActuals, JoinActuals.Settings(input=stream, actuals=actuals))
        return name if actuals else stream

    def fingerprint(self) -> str:
        """Changes with anything that changes results. Paths and sinks do not."""
        flow = self.flow
        return _digest(
            flow.settings.model_dump(include={"timezone", "holidays", "closed", "forget_after"}),
            flow.devices,
            {name: (repr(self.schemas[name]), reader.reading.lateness) for name, reader in self.readers.items()},
            {name: (step.type, step.settings.model_dump()) for name, step in flow.steps.items()},
        )

    def _schema(self, stream: str, setting: str) -> Schema | None:
        if stream not in self.schemas and stream.partition(".")[0] in self.schemas:
            raise SettingError(setting, f'it reads "{stream}", which does not exist. {suggest(stream, self.schemas)}')
        return self.schemas.get(stream)

    def _add(self, name: str, code: type[Operator], settings: StepSettings) -> None:
        if any(self._schema(*wanted) is None for wanted in {**settings.looks_up(), **settings.reads()}.items()):
            return
        reads, looks_up = list(settings.reads()), list(settings.looks_up())
        operator = code(settings, {stream: self.schemas[stream] for stream in reads + looks_up}, self.context)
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
