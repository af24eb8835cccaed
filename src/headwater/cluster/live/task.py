"""What workers are told of a run, and what they report."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from headwater.cluster.division import Division
from headwater.connectors.kafka.client import Cluster as Broker
from headwater.flow.flow import Flow
from headwater.formats.layout import TableLayout
from headwater.live.status import Status
from headwater.store.folder import StateFolder
from headwater.store.staging import write_durably


class Notes(msgspec.Struct):
    """What the state folder keeps of the cluster."""

    format: int = 1
    partitions: int = 0
    """Zero until the run's own topics have been made."""
    shared: dict[str, bool] = {}
    """By source, whether every shard reads all of it."""
    flow: dict[str, Any] = {}
    layouts: dict[str, Any] = {}
    loaded: dict[str, str] = {}
    relearns: int = 0
    erasures: int = 0
    """A shard whose checkpoint has a lower count does as asked when it is next opened."""
    erased: list[str] = []
    """Until all shards have forgotten them."""

    @classmethod
    def read(cls, folder: StateFolder) -> "Notes":
        return msgspec.json.decode(folder.cluster.read_bytes(), type=cls) if folder.cluster.exists() else cls()

    def write(self, folder: StateFolder) -> None:
        write_durably(folder.cluster, msgspec.json.encode(self))


def own_topics(identity: str) -> tuple[str, str]:
    """For the shards' input logs, and for their parcels."""
    return f"hw-{identity}-log", f"hw-{identity}-parcels"


def broker_of(flow: Flow, sinks: list[str] | None = None) -> Broker:
    """That of the first source. It holds the run's own topics. These sinks share it, and their options."""
    component = flow.sinks[sinks[0]] if sinks else next(iter(flow.sources.values()))
    return Broker(component.settings, flow.context())


@dataclass(frozen=True)
class Task:
    flow: Flow
    division: Division
    sinks: list[str]
    """Those that shards write themselves, in their transactions."""
    notes: Notes
    identity: str
    storage: Path
    state: Path
    folder: str = field(default_factory=lambda: str(Path.cwd()))

    @cached_property
    def layouts(self) -> dict[str, TableLayout]:
        return {name: TableLayout(**layout) for name, layout in self.notes.layouts.items()}


@dataclass
class Report:
    """Of one shard."""

    status: Status = field(default_factory=lambda: Status("starting"))
    counts: Counter[tuple[str, ...]] = field(default_factory=Counter)
    """As in `Outputs`, and "sent": what has been committed since the last report."""
    front: int | None = None
    hashes: Any = None
    """Of its devices, if there are new ones."""
    ended: bool = False
    failure: str | None = None
    """What ends the whole run. After any other end, the shard can be opened again."""
    refused: bool = False
    """Whether its problem may lie in the settings."""
    silent: float = 0
    """The seconds since its last sign of life."""


@dataclass
class Answer:
    reports: dict[int, Report]
    logged: list[tuple[int, str]]
    busy: float
    """The worker's seconds of CPU time since its last answer."""
