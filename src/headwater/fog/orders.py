"""What a server and its agents say to each other."""

from typing import NamedTuple

from msgspec import Struct

from headwater.fog.placing import Demand
from headwater.supervisor.job import Job

PATH = "/agent"
JOIN_HEADER = "Join-Token"
REVOKED = 410


class Address(NamedTuple):
    pipeline: int
    site: str
    """Empty for the cloud part, of which there is one."""
    part: str


class Duty(Struct):
    """A part to run."""

    address: Address
    name: str
    """Its pipeline's."""
    job: Job
    version: int
    starts: int = 0
    """How often a user has started the pipeline. Each start gives a version that was rolled back another try."""
    relearns: int = 0
    private: bool = False
    private_streams: list[str] = []
    files: dict[str, bytes] = {}
    """For an agent, what the paths of its fence stand for."""


class Peer(Struct):
    address: str
    """Where it listens, if it does."""
    certificate: str


class Orders(Struct):
    name: str = ""
    site: str = ""
    duties: list[Duty] = []
    hosts: dict[int, dict[str, str]] = {}
    """By pipeline and part."""
    names: dict[int, str] = {}
    """Of the site's pipelines."""
    moving: list[Address] = []
    peers: dict[str, Peer] = {}
    patience: float = 60


class PartReport(Struct, omit_defaults=True):
    """Of a private part, it has no text but fixed words, and no counts of private rows."""

    address: Address
    version: int
    stage: str
    problems: list[str] = []
    rows: dict[str, int] = {}
    """By source, step and sink, since the host's start."""
    rejected: dict[str, int] = {}
    demand: Demand | None = None


class Machine(Struct, frozen=True):
    """What does not change while an agent runs."""

    cores: float
    memory: int
    speed: float
    labels: tuple[str, ...]
    address: str
    certificate: str
    version: str


class Report(Struct, omit_defaults=True):
    load: float
    """The cores that the agent itself keeps busy."""
    free_cores: float
    free_memory: int
    overload: str = ""
    parts: list[PartReport] = []
    copies: list[tuple[Address, float | None]] = []
    """Of its peers' parts: the seconds since each was brought up to date, unless that was before the agent's start."""
