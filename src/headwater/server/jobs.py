"""From a flow as a user wrote it to the job that runs: with its connections, operators, devices and fence."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from headwater.core.errors import HeadwaterError, quoted, suggest
from headwater.core.fence import Fence
from headwater.core.settings import VARIABLE
from headwater.flow.registry import ROLES
from headwater.server.shapes import Limits
from headwater.server.tables import Item, Org
from headwater.supervisor.job import Job

STREAMS = "streams"
"""Their pool. They have processes of their own, so that no pipeline can hold up what is pushed."""
FORECASTING = ("forecast", "period_end", "total")
CERTIFICATES = ("ca", "certificate", "key")


@dataclass(frozen=True)
class OrgFolder:
    path: Path

    @property
    def runs(self) -> Path:
        return self.path / "runs"

    @property
    def models(self) -> Path:
        return self.path / "models"

    def part(self, pipeline: int, *site_and_part: str) -> Path:
        """Of a site's step that runs in the cloud."""
        return self.path.joinpath("parts", str(pipeline), *site_and_part)

    def certificates(self, connection: int) -> Path:
        return self.path / "certificates" / str(connection)


def components(document: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's role, name and settings, as far as the flow has the right shape."""
    for role in ROLES:
        section = document.get(f"{role}s")
        for name, settings in section.items() if isinstance(section, dict) else ():
            if isinstance(settings, dict):
                yield role, name, settings


def streams_in(document: Mapping[str, Any]) -> list[str]:
    return [str(s.get("name")) for role, _, s in components(document) if (role, s.get("type")) == ("source", "stream")]


def tables_of(document: Mapping[str, Any]) -> list[str]:
    stored = components({"sources": document.get("sources"), "sinks": _with_stores(document)})
    return [name for role, name, own in stored if role == "source" or own.get("type") == "store"]


def _with_stores(document: Mapping[str, Any]) -> Any:
    """Its sinks. Unless it says what to store, all steps are stored, so that there are results to serve."""
    sinks, parts = document.get("sinks") or {}, list(components(document))
    if "part" in document or not isinstance(sinks, dict):
        return sinks
    steps = {name: own.get("type") for role, name, own in parts if role == "step"}
    stored = {name: own.get("input") for role, name, own in parts if (role, own.get("type")) == ("sink", "store")}
    stores = {} if stored else {name: name for name in steps}
    for name in stores.keys() & sinks.keys():
        raise HeadwaterError(f'sink "{name}": the table of the step "{name}" needs that name. Choose another')
    for table, stream in (stores | stored).items():
        if steps.get(str(stream)) in FORECASTING and actuals_of(table) not in {
            *steps,
            *(document.get("sources") or ()),
        }:
            stores[actuals_of(table)] = f"{stream}.actuals"
    return {name: {"type": "store", "input": stream} for name, stream in stores.items()} | sinks


def actuals_of(forecasts: str) -> str:
    """The table that says what came true."""
    return f"{forecasts}-actuals"


def names(document: Mapping[str, Any], space: str, name: str) -> bool:
    """Whether it uses an item."""
    if space == "run":
        return any(stream.partition(".")[0] == name for stream in streams_in(document))
    role, setting = ("step", "type") if space == "operator" else (None, "connection")
    return any(role in (None, own) and settings.get(setting) == name for own, _, settings in components(document))


def refuse_variables(value: Any) -> None:
    """Secrets get into a flow only through a connection, which also says where they go."""
    if isinstance(value, str) and VARIABLE.fullmatch(value):
        raise HeadwaterError(f"on a server, {value} means nothing. Keep the secret in a connection, and name that")
    for part in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        refuse_variables(part)


def fence_of(org: Org, folder: OrgFolder) -> Fence:
    limits = Limits(**org.limits)
    return Fence(str(folder.runs), int(limits.memory), addresses=limits.addresses)


def job_of(db: Session, org: Org, folder: OrgFolder, run: Item, version: Mapping[str, Any], stores: bool = True) -> Job:
    items = db.scalars(select(Item).where(Item.org == org.id, Item.space.in_(["connection", "operator"]))).all()
    known = {(item.space, item.name): item for item in items}
    flow, uses, paths = {**version["document"]}, [], {"models": str(folder.models)}
    for role, name, settings in components(version["document"]):
        operator = known.get(("operator", str(settings.get("type")))) if role == "step" else None
        connection = known.get(("connection", str(settings.get("connection"))))
        if "connection" in settings and not connection:
            hint = suggest(settings["connection"], [name for space, name in known if space == "connection"])
            raise HeadwaterError(f'{role} "{name}": there is no connection "{settings["connection"]}". {hint}')
        if item := operator or connection:
            flow[f"{role}s"] = flow[f"{role}s"] | {name: _completed(f'{role} "{name}"', settings, item)}
            uses.append(hashlib.sha256(repr(item.content).encode()).hexdigest())
    for item in items:
        paths |= {_file(item, name): str(folder.certificates(item.id) / name) for name in CERTIFICATES}
    flow |= {"sinks": _with_stores(flow)} if stores else {}
    if run.content.get("devices") and isinstance(own := flow.get("devices") or {}, dict):
        flow["devices"] = run.content["devices"] | own
    # All secrets, since after a crash the flow from before an edit has to finish its work.
    variables = {_variable(i, name): secret for i in items for name, secret in i.content["secrets"].items()}
    fence = fence_of(org, folder)
    fence = replace(fence, memory=min(int(version["memory"]), fence.memory), paths=paths, variables=variables)
    pool = STREAMS if run.content["kind"] == "stream" else ""
    return Job(run.id, str(folder.runs / run.name), flow, fence, uses, pool)


def _completed(subject: str, settings: dict[str, Any], item: Item) -> dict[str, Any]:
    """A component's settings with those of its connection or its operator."""
    given = {**item.content["settings"], **({"type": "service"} if item.space == "operator" else {})}
    tls = {name: _file(item, name) for name in item.content.get("certificates", ())}
    given |= {"tls": tls} if tls else {}
    for name in item.content["secrets"]:
        group, _, inner = name.partition(".")
        variable = f"${_variable(item, name)}"
        given[group] = {**given.get(group, {}), inner: variable} if inner else variable
    own = {name: value for name, value in settings.items() if name != ("connection" if "type" not in given else "type")}
    if taken := [name for name in own if name in given or name.endswith("url")]:
        raise HeadwaterError(f'{subject}: {quoted(taken)} can only come from the {item.space} "{item.name}"')
    return own | given


def _variable(item: Item, secret: str) -> str:
    return f"SECRET_{item.id}_{secret.encode().hex().upper()}"


def _file(item: Item, name: str) -> str:
    """No flow can guess it, and so use another connection's key."""
    return f"{item.name} {name} {item.content.get('salt')}"
