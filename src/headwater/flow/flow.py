"""A flow whose settings have been checked, as far as that can be done without seeing its data."""

import copy
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from pydantic import Field

from headwater.connectors.live import LiveSource
from headwater.core.context import Context
from headwater.core.days import Days, Region
from headwater.core.errors import HeadwaterError, SettingError, quoted, suggest
from headwater.core.fence import Fence
from headwater.core.settings import Length, Location, PositiveLength, Settings, Several, Zone
from headwater.core.times import MICROSECOND, describe_length
from headwater.core.validation import validated
from headwater.flow import registry
from headwater.flow.devices import check_devices, read_devices
from headwater.flow.document import Place, read_document
from headwater.flow.parameters import bound
from headwater.flow.part import LINKS, Part
from headwater.flow.registry import Role

FlowLike: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | Flow"

OWN_TABLES = ("rejected", "notices")
_INSTEAD = {
    "source": "Push the rows to a stream, and read that with `type: stream`",
    "step": "Register your code as an operator behind HTTP",
    "sink": "Results are stored, and the server gives them out",
}
_NAME = re.compile(r"\w[\w-]*")


class FlowSettings(Settings):
    """What a flow file holds."""

    name: str | None = None
    """The title of its report."""
    parameters: dict[str, Any] = {}
    """Names, each with its default or with none. `$name` stands for [its value](flows.md#parameters)."""
    timezone: Zone = "UTC"
    """The zone of days, weeks and months, and of stamps without an offset."""
    holidays: Region | None = None
    """Whose public holidays apply: a country such as `SE`, or a part of one such as `GB-ENG`."""
    closed: Several[Days] = []
    """More days that count as holidays, like `2024-12-24` or `2024-12-24..2025-01-02`."""
    devices: str | dict[str, dict[str, str]] | None = None
    """A table of devices: a file with a column `key`, or attributes by key. `timezone`, `holidays` and `location`
    replace the flow's for that device. Others, such as `group` or `station`, serve `by` and `via`."""
    location: Location | None = None
    """Where the devices are, as latitude and longitude in degrees north and east, like `52.2,0.1`. With it, forecasts
    know where the sun is."""
    models: str = "models"
    """The folder of the [model store](models.md#the-model-store)."""
    forget_after: PositiveLength = "400d"
    """A device's state is dropped once it has been silent for this long, or up to half as long again."""
    retention: PositiveLength | None = None
    """How long the [store](store.md) of a live run keeps rows. By default, for ever."""
    write_every: PositiveLength = "5m"
    """How long the results of a live run may wait before they go to files and the store. A young run writes sooner."""
    send_every: Length = "2s"
    """How long rows may gather before a [link](gateways.md#links) takes them. Those that a site awaits go at once."""
    sources: dict[str, dict[str, Any]] = Field(min_length=1)
    """Where rows come from, by name."""
    steps: dict[str, dict[str, Any]] | None = None
    """What is done with them, by name, in any order."""
    sinks: dict[str, dict[str, Any]] | None = None
    """Where results go, by name. By default, to the store."""


class _PartSettings(FlowSettings):
    sources: dict[str, dict[str, Any]] = {}
    part: dict[str, Any]


@dataclass(frozen=True)
class Component:
    role: Role
    name: str
    type: str
    code: Any
    settings: Any

    @cached_property
    def origin(self) -> str:
        """Of a live source. Positions and receipts mean nothing to a source with another."""
        return f"{self.type} {self.code.past_version(self.settings)}" if self.code.past_depends_on else self.type


class Flow:
    def __init__(
        self,
        document: Any,
        folder: Path,
        file: Path | None = None,
        lines: Mapping[Place, int] = {},
        parameters: Mapping[str, Any] = {},
        fence: Fence | None = None,
    ) -> None:
        self.folder, self.file, self._lines, self.fence = folder, file, lines, fence
        with self.blame():
            values = bound(document, parameters)
            self.settings = validated(_PartSettings if "part" in values else FlowSettings, values)
            self.part = msgspec.convert(values["part"], Part) if "part" in values else None
            table = self.settings.devices
            self.devices = (
                read_devices(Context(folder, fence=fence).path(table, True)) if isinstance(table, str) else table or {}
            )
            check_devices(self.devices)
        problems: list[str] = []
        self.sources, steps, self.sinks = (self._components(role, problems) for role in registry.ROLES)
        if problems:
            raise HeadwaterError("\n".join(problems))
        self.steps = self._in_order(steps)
        """Each comes after those that it reads."""

    @classmethod
    def of(cls, flow: FlowLike, parameters: Mapping[str, Any] = {}) -> "Flow":
        if isinstance(flow, Flow):
            return flow
        if isinstance(flow, str | os.PathLike):
            document, lines = read_document(Path(flow))
            return cls(document, Path(flow).parent, Path(flow), lines, parameters)
        return cls(flow, Path(), parameters=parameters)

    @property
    def title(self) -> str:
        return self.settings.name or (self.file.stem if self.file else "flow")

    @cached_property
    def _able_to_be_live(self) -> dict[str, Component]:
        return {name: source for name, source in self.sources.items() if issubclass(source.code, LiveSource)}

    @cached_property
    def driving_sources(self) -> dict[str, Component]:
        """Those that make it live."""
        able = self._able_to_be_live.items()
        return {name: source for name, source in able if getattr(source.settings, "live", True)}

    @cached_property
    def live_sources(self) -> dict[str, Component]:
        return self._able_to_be_live if self.driving_sources or self.part else {}

    def origin_of(self, feed: str) -> str:
        return "" if self.part and feed == LINKS else self.sources[feed].origin

    def credits(self) -> list[str]:
        said = (source.code(source.settings, self.context()).credit for source in self.sources.values())
        return list(dict.fromkeys(filter(None, said)))

    @cached_property
    def document(self) -> dict[str, Any]:
        """As JSON, with the table of devices in it. It names secrets, and holds none."""
        values = {name: getattr(self.settings, name) for name in self.settings.model_fields_set}
        values |= {"devices": self.devices} if self.devices else {}
        return as_plain(values)

    def storing_by_default(self, last_only: bool = False) -> "Flow":
        """If it has no sinks, the same flow with a table in the store for each step, or only for the last ones."""
        if self.sinks or self.part:
            return self
        read = {name for step in self.steps.values() for name in (*step.settings.reads(), *step.settings.looks_up())}
        flow, names = copy.copy(self), [name for name in self.steps if not (last_only and name in read)]
        flow.sinks = {name: self.component("sink", name, _stored(name)) for name in names}
        return flow

    def cut_to(self, names: Collection[str], sinks: Collection[str], part: Part | None = None) -> "Flow":
        """With only some of its sources and steps, and of its sinks."""
        flow, sections = copy.copy(self), {}
        for name in ("document", "_able_to_be_live", "driving_sources", "live_sources"):
            vars(flow).pop(name, None)
        for section, kept in (("sources", names), ("steps", names), ("sinks", sinks)):
            own, written = getattr(self, section), getattr(self.settings, section) or {}
            setattr(flow, section, {name: component for name, component in own.items() if name in kept})
            sections[section] = {name: written.get(name) or _stored(name) for name in own if name in kept}
        values: dict[str, Any] = dict(self.settings) | sections | ({"part": msgspec.to_builtins(part)} if part else {})
        given = self.settings.model_fields_set | (values.keys() & {*sections, "part"})
        flow.settings, flow.part = (_PartSettings if part else FlowSettings).model_construct(given, **values), part
        return flow

    def context(self, state: Path | None = None) -> Context:
        """A new one for each engine, since it holds the engine's keys."""
        own = self.settings.model_dump(include={"timezone", "holidays", "closed", "retention", "location", "models"})
        given = "timezone" in self.settings.model_fields_set or any("timezone" in d for d in self.devices.values())
        return Context(self.folder, zone_is_given=given, devices=self.devices, state=state, fence=self.fence, **own)

    def located(self, error: HeadwaterError, role: Role | None = None, name: str = "") -> HeadwaterError:
        """The error with the file, the line and the component that it is about."""
        setting = error.setting.split(".") if isinstance(error, SettingError) else []
        place: Place = (*((f"{role}s", name) if role else ()), *(int(s) if s.isdigit() else s for s in setting))
        line = next((self._lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self._lines), 1)
        prefix = (f"{self.file}:{line}: " if self.file else "") + (f'{role} "{name}": ' if role else "")
        return HeadwaterError(prefix + str(error))

    @contextmanager
    def blame(self, role: Role | None = None, name: str = "") -> Iterator[None]:
        try:
            yield
        except HeadwaterError as error:
            raise self.located(error, role, name) from error.__cause__

    def _components(self, role: Role, problems: list[str]) -> dict[str, Component]:
        components = {}
        for name, values in (getattr(self.settings, f"{role}s") or {}).items():
            try:
                components[name] = self.component(role, name, dict(values))
            except HeadwaterError as error:
                problems.append(str(self.located(error, role, name)))
        return components

    def component(self, role: Role, name: str, values: dict[str, Any]) -> Component:
        if not _NAME.fullmatch(name):
            raise HeadwaterError("a name may hold only letters, digits, _ and -")
        own_table = values.get("type") == "store" and name in (*self.settings.sources, *OWN_TABLES)
        if role == "sink" and own_table and values.get("input") != name:
            raise HeadwaterError("the store has a table of that name anyway. Choose another")
        if role != "sink" and (name in OWN_TABLES or (role == "step" and name in self.settings.sources)):
            raise HeadwaterError("that name is taken. Choose another")
        if "type" not in values:
            raise HeadwaterError(f"it needs a `type`. Choose from: {quoted(registry.type_names(role), most=40)}")
        type_ = str(values.pop("type"))
        code = registry.find(role, type_)
        if code is None:
            raise SettingError("type", f'there is no type "{type_}". {suggest(type_, registry.type_names(role))}')
        if self.fence and getattr(code, "local", False):
            raise SettingError("type", f'on a server, a flow cannot use "{type_}". {_INSTEAD[role]}')
        if isinstance(values.get("path"), os.PathLike):
            values["path"] = os.fspath(values["path"])
        return Component(role, name, type_, code, validated(code.Settings, values))

    def _in_order(self, steps: dict[str, Component]) -> dict[str, Component]:
        ordered: dict[str, Component] = {}

        def visit(component: Component, readers: tuple[str, ...]) -> None:
            settings = component.settings
            wanted = (
                {**settings.looks_up(), **settings.reads()} if component.role == "step" else {settings.input: "input"}
            )
            for stream, setting in wanted.items():
                origin, problem = stream.partition(".")[0], None
                if origin in readers:
                    problem = f"it reads its own results: {' reads '.join([*readers[readers.index(origin) :], origin])}"
                elif (component.role, stream) == ("sink", "rejected") or (self.part and stream in self.part.receives):
                    continue
                elif origin not in steps and origin not in self.sources:
                    problem = f'it reads "{stream}", which does not exist. {suggest(stream, [*self.sources, *steps])}'
                if problem:
                    raise self.located(SettingError(setting, problem), component.role, component.name)
                if origin in steps and origin not in ordered:
                    visit(steps[origin], (*readers, origin))
            if component.role == "step":
                ordered[component.name] = component

        for component in (*steps.values(), *self.sinks.values()):
            visit(component, (component.name,) if component.role == "step" else ())
        return ordered


def _stored(step: str) -> dict[str, Any]:
    return {"type": "store", "input": step}


def as_plain(values: Any) -> Any:
    """With only what JSON can hold. An object becomes the name of its class."""
    return json.loads(json.dumps(values, default=_as_text))


def _as_text(value: Any) -> Any:
    """What a flow that was written in Python may hold."""
    if isinstance(value, timedelta):
        return describe_length(value // MICROSECOND)
    if isinstance(value, date | os.PathLike):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    code = value if isinstance(value, type) else type(value)
    return f"{code.__module__}:{code.__qualname__}"
