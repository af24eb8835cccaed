"""What a component knows of its surroundings. Files, secrets, addresses and code are reached through this."""

import glob
import importlib
import importlib.util
import os
import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np

from headwater.core.batch import Floats, Ints
from headwater.core.bucket import BucketPath, path_of
from headwater.core.days import Calendars
from headwater.core.errors import HeadwaterError, SettingError, suggest
from headwater.core.fence import Fence
from headwater.core.keys import Keys, PerKey, Texts
from headwater.core.parted import parts_in
from headwater.core.settings import VARIABLE, coordinates
from headwater.core.zones import zone_tables


@dataclass
class Context:
    folder: Path = field(default_factory=Path)
    """What the flow's paths are relative to."""
    timezone: str = "UTC"
    zone_is_given: bool = False
    holidays: str | None = None
    closed: list[str] = field(default_factory=list)
    devices: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The table of devices: for each key, its attributes."""
    keys: Keys = field(default_factory=Keys)
    texts: Texts = field(default_factory=Texts)
    state: Path | None = None
    """The run's state folder, if it has one."""
    retention: str | None = None
    now: Callable[[], int | None] = lambda: None
    """In a live run, the present. Each answer goes into the input log, so a replay gets the same."""
    outside: Callable[[bytes, Callable[[], bytes]], bytes] = lambda occasion, ask: ask()
    """Asks another program. In a live run its reply goes into the input log, under the occasion."""
    models: str = "models"
    """The folder of the model store."""
    loaded: dict[str, str] = field(default_factory=dict)
    """The stored models' versions that names have meant. A run that goes on from a state keeps to them."""
    rehearsing: bool = False
    """Whether the state is being copied only for a flush, and stays in this process."""
    location: str | None = None
    fence: Fence | None = None
    """On a server, all that the flow may reach."""

    def expanded(self, text: str, setting: str) -> str:
        """A setting's value or, if that is written like `$NAME`, the environment variable's."""
        variable, known = VARIABLE.fullmatch(text), self.fence.variables if self.fence else os.environ
        if variable and variable[1] not in known:
            raise SettingError(setting, f"the environment variable {variable[1]} is not set")
        return known[variable[1]] if variable else text

    def path(self, name: str, or_bucket: bool = False) -> Path:
        if self.fence:
            return self.fence.path(name)
        if isinstance(path := path_of(name), BucketPath) and not or_bucket:
            raise HeadwaterError(f"{path} cannot be used here. Only tables of a run on files can be in a bucket")
        return path if isinstance(path, BucketPath) else self.folder / path.expanduser()

    def reach(self, host: str, port: int) -> None:
        """Call it before each connection."""
        if self.fence:
            self.fence.admit(host, port)

    def require_trust(self, what: str, setting: str = "") -> None:
        """Call it before anything that would let a flow's author act as the process."""
        if self.fence:
            raise SettingError(setting, f"on a server, a flow cannot use {what}")

    def files(self, patterns: Iterable[str]) -> list[Path]:
        """The files that match, pattern by pattern and then by name."""
        found: dict[Path, None] = {}
        for pattern in patterns:
            self.require_trust("files. Push their rows to a stream")
            path = self.path(pattern, or_bucket=True)
            matches = parts_in(path) or (path.matches() if isinstance(path, BucketPath) else self._matches(pattern))
            if not matches:
                raise SettingError("path", f"there is no file {path}")
            found |= dict.fromkeys(matches)
        return list(found)

    def _matches(self, pattern: str) -> list[Path]:
        if (path := self.path(pattern)).is_dir():
            raise SettingError("path", f'{path} is a folder. Name its files, as in "{pattern.rstrip("/")}/*.csv"')
        names = [pattern] if path.is_file() else glob.glob(_home(pattern), root_dir=self.folder, recursive=True)  # noqa: PTH207
        return [self.path(name) for name in sorted(names) if self.path(name).is_file()]

    def code(self, reference: str) -> Any:
        """The object that `steps.py:Name` or `package.module:Name` means."""
        self.require_trust("code. Register it as an operator behind HTTP")
        origin, _, name = reference.rpartition(":")
        if not origin:
            raise HeadwaterError(f'"{reference}" must be written like steps.py:Name or package.module:Name')
        try:
            if spec := importlib.util.spec_from_file_location(Path(origin).stem, self.path(origin)):
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)  # type: ignore[union-attr]
            else:
                module = importlib.import_module(origin)
            return reduce(getattr, name.split("."), module)
        except Exception as error:
            raise HeadwaterError(f'"{reference}" cannot be loaded: {type(error).__name__}: {error}') from error

    def unpickled(self, content: bytes) -> Any:
        """This runs code, like `code`. It is only for state that the user has said to trust."""
        self.require_trust("pickle")
        return pickle.loads(content)

    def attribute(self, name: str, setting: str) -> dict[str, str]:
        """One column of the table of devices, by key."""
        found = {key: device[name] for key, device in self.devices.items() if name in device}
        if not found:
            columns = {column for device in self.devices.values() for column in device}
            hint = suggest(name, sorted(columns)) if columns else "Give the flow such a table in `devices`."
            raise SettingError(setting, f'the table of devices has no column "{name}". {hint}')
        return found

    def slots_named_by(self, names: Mapping[str, str]) -> PerKey:
        """For each device the slot of the key, such as a station or a group, that `names` gives it; or else -1."""
        slots = {name: self.keys.pin(name) for name in sorted(set(names.values()))}
        return self.keys.derive(lambda key: slots[names[key]] if key in names else -1)

    def zone_name(self, key: str) -> str:
        return self.devices.get(key, {}).get("timezone", self.timezone)

    @cached_property
    def zones(self) -> tuple[Ints, PerKey]:
        """The tables of all zones in use, and which is each device's."""
        names = sorted({self.timezone, *map(self.zone_name, self.devices)})
        return zone_tables(names), self.keys.derive(lambda key: names.index(self.zone_name(key)))

    @cached_property
    def locations(self) -> tuple[Floats, PerKey] | None:
        """The latitudes and longitudes in use, or NaN, and which are each device's. None if there are none at all."""

        def location(key: str) -> str | None:
            return self.devices.get(key, {}).get("location", self.location)

        places = {
            text: place for place, text in enumerate({self.location: 0} | dict.fromkeys(map(location, self.devices)))
        }
        table = np.array([coordinates(text) if text else (np.nan, np.nan) for text in places])
        return (table, self.keys.derive(lambda key: places[location(key)])) if any(places) else None

    def calendars(self, closed: Iterable[str] = ()) -> tuple[Calendars, PerKey]:
        """The calendars of all regions in use, with some more closed days, and which is each device's."""

        def region(key: str) -> str | None:
            return self.devices.get(key, {}).get("holidays", self.holidays)

        regions = list(dict.fromkeys([self.holidays, *map(region, self.devices)]))
        return Calendars(regions, [*self.closed, *closed]), self.keys.derive(lambda key: regions.index(region(key)))


def _home(pattern: str) -> str:
    return str(Path(pattern).expanduser())
