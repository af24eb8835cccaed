"""The agents, as far as the server knows them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import select
from sqlalchemy.orm import Session

from headwater.fog.line import Line
from headwater.fog.orders import Machine, Orders, Report
from headwater.fog.placing import Room
from headwater.server.tables import Agent


@dataclass
class Contact:
    """An agent that has joined."""

    id: int
    org: int
    name: str
    site: str
    machine: Machine
    labels: set[str] = field(default_factory=set)
    line: Line | None = None
    changed: float = field(default_factory=time.monotonic)
    """When its line last came up or went down."""
    report: Report | None = None
    overloaded_since: float | None = None
    orders: Orders | None = None
    """As last sent on this line."""

    @property
    def room(self) -> Room:
        own, report = self.machine, self.report
        cores, memory = (report.free_cores, report.free_memory) if report else (own.cores / 2, own.memory // 2)
        return Room(self.name, cores, memory, own.speed)

    def reaches(self, other: "Contact") -> bool:
        return other is self or bool(self.machine.address or other.machine.address)


class Roster:
    def __init__(self) -> None:
        self.by_id: dict[int, Contact] = {}
        self._sites: dict[int, dict[str, dict[str, Contact]]] = {}

    def read(self, db: Session, org: int) -> None:
        """With the organisation's lock."""
        sites: dict[str, dict[str, Contact]] = {}
        for agent in db.scalars(select(Agent).filter_by(org=org).order_by(Agent.name)):
            if agent.name and agent.machine:
                machine = msgspec.convert(agent.machine, Machine)
                own = self.by_id.setdefault(agent.id, Contact(agent.id, org, agent.name, agent.site, machine))
                own.machine, own.labels = machine, {*agent.labels["given"], *machine.labels}
                sites.setdefault(agent.site, {})[agent.name] = own
        kept = {own.id for agents in sites.values() for own in agents.values()}
        for own in [own for own in self.of(org) if own.id not in kept]:
            del self.by_id[own.id]
        self._sites[org] = sites

    def sites(self, org: int) -> dict[str, dict[str, Contact]]:
        return self._sites.get(org, {})

    def at(self, org: int, site: str) -> dict[str, Contact]:
        return self.sites(org).get(site, {})

    def of(self, org: int) -> Iterable[Contact]:
        return (own for agents in self.sites(org).values() for own in agents.values())
