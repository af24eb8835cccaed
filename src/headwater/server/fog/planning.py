"""From a pipeline and the agents to where its parts run, and to their duties."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from sqlalchemy.orm import Session

from headwater.flow.parameters import at_site
from headwater.flow.part import CLOUD, EDGE, prefix_of
from headwater.fog.cutting import Cut
from headwater.fog.orders import Address, Duty
from headwater.fog.placing import Demands, Placed, place
from headwater.server.fog.roster import Contact, Roster
from headwater.server.jobs import OrgFolder, job_of
from headwater.server.tables import Item, Org
from headwater.supervisor.job import Job

Places = dict[str, dict[str, Placed]]
"""By site and part. It also keeps those of earlier versions and sites, since their state is still there."""


@dataclass
class Deployment:
    """A pipeline with gateways."""

    org: int
    name: str
    cut: Cut
    places: Places
    """Of the sites that it has now."""
    is_fleet: bool
    is_pinned: bool = False
    """Whether its part at the edge needs something on the very machine that it runs on."""
    on_trial: int = 0
    """Its version, if that is an update which can still be rolled back."""

    def host_of(self, site: str, part: str) -> str:
        return CLOUD if part == CLOUD else own.host if (own := self.places.get(site, {}).get(part)) else ""


def deployment_of(
    roster: Roster, org: int, name: str, content: Mapping[str, Any], version: Mapping[str, Any]
) -> Deployment:
    """With a place for each part that has none, or whose agent is gone."""
    cut, site, label = msgspec.convert(version["cut"], Cut), version["wanted"]["site"], version["wanted"]["label"]
    demands, known = msgspec.convert(content["demands"], Demands), msgspec.convert(content["places"], Places)
    places = {}
    for own_site, agents in roster.sites(org).items():
        if chosen := [own for own in agents.values() if own_site == site or label in own.labels]:
            standing = {
                part: _kept(own, part, agents, content.get("id")) for part, own in known.get(own_site, {}).items()
            }
            edge = standing.get(EDGE)
            home = agents.get(edge.host) if edge else None
            home = home or max(chosen, key=lambda own: (own.line is not None, own.room.cores))
            rooms = [home.room, *(own.room for own in agents.values() if own is not home and own.machine.address)]
            places[own_site] = place(cut, demands, rooms, standing)
    return Deployment(org, name, cut, places, label is not None)


def _kept(placed: Placed, part: str, agents: Mapping[str, Contact], pipeline: int | None) -> Placed:
    """A revoked agent's part goes to one that has a copy of its state, if there is one."""
    if placed.host == CLOUD or placed.host in agents:
        return placed

    def has_copy(agent: Contact) -> bool:
        return any(
            (at.pipeline, at.part) == (pipeline, part) for at, _ in (agent.report.copies if agent.report else ())
        )

    return Placed(max(agents.values(), key=has_copy).name, f'"{placed.host}" has been revoked', placed.private)


class Duties:
    """Those of one version of a pipeline."""

    def __init__(
        self, db: Session, org: Org, folder: OrgFolder, run: Item, version: Mapping[str, Any], number: int
    ) -> None:
        self._folder, self._run, self._number = folder, run, number
        self._cut, self._is_fleet = msgspec.convert(version["cut"], Cut), version["wanted"]["label"] is not None
        fleet, self.jobs = run.content["sites"] if self._is_fleet else None, dict[str, Job]()
        without_devices = Item(id=run.id, name=run.name, content={"kind": "pipeline"})
        for part in self._cut.shares:
            document = self._cut.document(version["whole"], part, number, fleet)
            document["part"] |= {name: run.content[name] for name in ("strict_since", "same_since")}
            own = run if part == CLOUD else without_devices
            self.jobs[part] = job_of(db, org, folder, own, {**version, "document": document})
        self._devices: dict[str, dict[str, Any]] = {}
        """By site, those with its prefix; and under "" those for all."""
        for key, attributes in (run.content["devices"] | (version["whole"].get("devices") or {})).items():
            site = key.partition("/")[0] if self._is_fleet and "/" in key else ""
            if site or not self._is_fleet or key not in run.content["devices"]:
                self._devices.setdefault(site, {})[key.removeprefix(prefix_of(site))] = attributes
        self._files = {part: _certificates(job) for part, job in self.jobs.items() if part != CLOUD}

    @property
    def is_pinned(self) -> bool:
        text = json.dumps(self.jobs[EDGE].flow)
        return any(f"{start}{host}" in text for start in ("//", "@") for host in ("localhost", "127.0.0.1", "[::1]"))

    def of_cloud(self) -> Duty:
        return self._duty(Address(self._run.id, "", CLOUD), self.jobs[CLOUD], private=False)

    def of(self, site: str, part: str, placed: Placed) -> Duty:
        job, address = self.jobs[part], Address(self._run.id, site, part)
        devices, text = self._devices.get("", {}) | self._devices.get(site, {}), json.dumps(job.flow)
        flow = at_site({name: own for name, own in job.flow.items() if name != "devices"}, site)
        flow |= {"devices": devices} if devices else {}
        # Its folder comes from an agent, or lies with one. So it gets only the secrets that it names, and no streams.
        secrets = {name: secret for name, secret in job.fence.variables.items() if f'"${name}"' in text}
        job = msgspec.structs.replace(job, id=job_id(address), flow=flow, publishes=False)
        if placed.host == CLOUD:
            fence = replace(job.fence, runs="", paths={"models": job.fence.paths["models"]}, variables=secrets)
            own = {"folder": str(self._folder.part(*address)), "fence": fence, "pool": f"parts of {self._run.org}"}
            return self._duty(address, msgspec.structs.replace(job, **own), placed.private)
        files = self._files[part]
        fence = replace(job.fence, runs="", paths=dict.fromkeys(files, ""), variables=secrets, addresses=[])
        return self._duty(address, msgspec.structs.replace(job, folder="", fence=fence), placed.private, files)

    def _duty(self, address: Address, job: Job, private: bool, files: Mapping[str, bytes] = {}) -> Duty:
        counts = self._run.content["starts"], self._run.content["relearns"]
        return Duty(address, self._run.name, job, self._number, *counts, private, self._cut.marks, dict(files))


def job_id(address: Address) -> int:
    """Below zero, where no run has its own."""
    return -1 - int.from_bytes(hashlib.sha256(repr(tuple(address)).encode()).digest()[:6])


def _certificates(job: Job) -> dict[str, bytes]:
    text = json.dumps(job.flow)
    return {name: job.fence.path(name).read_bytes() for name in job.fence.paths if name != "models" and name in text}
