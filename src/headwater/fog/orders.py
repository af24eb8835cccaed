"""What a server and its agents say to each other."""

from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, convert

from headwater.flow.part import Part
from headwater.fog.placing import Amount, Demand
from headwater.fog.privacy import Marks
from headwater.supervisor.job import Job

PATH = "/agent"
JOIN_HEADER = "Join-Token"
REVOKED = 410

_Word = Annotated[str, Meta(max_length=300)]
_Bytes = Annotated[int, Meta(ge=0, le=2**53)]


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
    marks: Marks = Marks()
    files: dict[str, bytes] = {}
    """For an agent, what the paths of its fence stand for."""

    @property
    def part(self) -> Part:
        return convert(self.job.flow["part"], Part)

    def for_server(self, text: str) -> str:
        """Any text of a run's can hold a value, so all that an agent passes on goes through this."""
        return "the details are in the agent's own log, since they may be private" if self.private else text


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
    rolled_back: bool = False


class Machine(Struct, frozen=True):
    """What does not change while an agent runs."""

    cores: Amount
    memory: _Bytes
    speed: Annotated[float, Meta(ge=1e-3, le=1e6)]
    labels: Annotated[tuple[_Word, ...], Meta(max_length=100)]
    address: _Word
    certificate: Annotated[str, Meta(max_length=10_000)]
    version: _Word


class Report(Struct, omit_defaults=True):
    load: Amount
    """The cores that the agent itself keeps busy."""
    free_cores: Amount
    free_memory: _Bytes
    overload: str = ""
    parts: list[PartReport] = []
    copies: list[tuple[Address, float]] = []
    """Of its peers' parts: the seconds since each was brought up to date."""
