"""Flows with their versions, and sharing."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field
from sqlalchemy import delete, select

from headwater.flow.document import parse_document
from headwater.flow.parameters import declared
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.jobs import refuse_variables
from headwater.server.shapes import Body, Name, Number, moment
from headwater.server.tables import Item, Share, User, Version

router = APIRouter()


class FlowText(Body):
    text: str = Field(max_length=200_000, json_schema_extra={"contentMediaType": "application/yaml"})
    """The flow file. It is kept as it is written, and checked in full when a pipeline takes it."""


class FlowShown(BaseModel):
    name: str
    version: int
    parameters: dict[str, Any]
    author: str | None
    created: datetime


class FlowInFull(FlowShown):
    text: str


class ShareShown(BaseModel):
    kind: Literal["flow", "result"]
    name: str
    table: str | None
    user: str


def version_of(caller: Caller, item: Item, number: int | None) -> Version:
    if not (version := caller.platform.version(caller.db, item, number)):
        raise RefusalError(404, f'"{item.name}" has no version {number}')
    return version


def versions_of(caller: Caller, item: Item) -> list[Version]:
    return list(caller.db.scalars(select(Version).filter_by(item=item.id).order_by(Version.number.desc())))


def authorship(caller: Caller, version: Version) -> dict[str, Any]:
    author = caller.db.get(User, version.author) if version.author else None
    return {"version": version.number, "author": author and author.name, "created": moment(version.created)}


def _shown(caller: Caller, item: Item, version: Version) -> FlowInFull:
    return FlowInFull(name=item.name, **version.content, **authorship(caller, version))


@router.get("/orgs/{org}/flows")
def flows_list(caller: Asking, org: Name) -> list[FlowShown]:
    """Its flows, each in its last version."""
    return [
        _shown(caller, item, version_of(caller, item, None)) for item in caller.items(caller.org(org, "read"), "flow")
    ]


@router.get("/orgs/{org}/flows/{name}")
def flows_show(caller: Asking, org: Name, name: Name, version: Number | None = None) -> FlowInFull:
    """A flow's text, by default of its last version."""
    item, _ = caller.readable(org, "flow", name)
    return _shown(caller, item, version_of(caller, item, version))


@router.get("/orgs/{org}/flows/{name}/versions")
def flows_versions(caller: Asking, org: Name, name: Name) -> list[FlowShown]:
    """Its versions, newest first."""
    item, _ = caller.readable(org, "flow", name)
    return [_shown(caller, item, version) for version in versions_of(caller, item)]


@router.put("/orgs/{org}/flows/{name}", response_model=FlowShown)
def flows_set(caller: Asking, org: Name, name: Name, body: FlowText) -> FlowShown:
    """Add a flow, or a version of one. Pipelines keep to theirs until they are updated."""
    found, (document, _) = caller.org(org, "edit"), parse_document(body.text.encode(), Path(name))
    content = {"text": body.text, "parameters": declared(document)}
    refuse_variables(document)
    with caller.changing(found, "set flow", name):
        item = caller.put(found, "flow", name, {})
        return _shown(caller, item, caller.add_version(item, content))


@router.delete("/orgs/{org}/flows/{name}", status_code=204)
def flows_delete(caller: Asking, org: Name, name: Name) -> None:
    """Delete a flow. Its pipelines have their own copies, and go on."""
    with caller.changing(found := caller.org(org, "edit"), "delete flow", name):
        caller.db.delete(caller.item(found, "flow", name))


Kind = Literal["flow", "result"]
SharedTable = Annotated[str, Query(pattern=r"^(\w[\w.-]{0,199})?$", description="Of a result: which table.")]


@router.get("/orgs/{org}/shares")
def shares_list(caller: Asking, org: Name) -> list[ShareShown]:
    """What it has shared with whom."""
    shares = select(Item, Share.table, User.name).select_from(Share).join(Item).join(User)
    return [
        ShareShown(kind="flow" if item.space == "flow" else "result", name=item.name, table=table or None, user=user)
        for item, table, user in caller.db.execute(shares.where(Item.org == caller.org(org, "manage").id))
    ]


@router.put("/orgs/{org}/shares/{kind}/{name}/{user}", status_code=204)
def shares_add(caller: Asking, org: Name, kind: Kind, name: Name, user: Name, table: SharedTable = "") -> None:
    """Let a user outside the organisation read and use a flow, or read one table of a pipeline, stream or import."""
    found, reader = caller.org(org, "manage"), caller.named(user)
    if bool(table) != (kind == "result"):
        raise RefusalError(422, "give a `table` for a result, and none for a flow")
    with caller.changing(found, f"share {kind}", f"{name} {table}".strip(), reader):
        item = caller.item(found, "flow" if kind == "flow" else "run", name)
        caller.db.merge(Share(item=item.id, user=reader.id, table=table))


@router.delete("/orgs/{org}/shares/{kind}/{name}/{user}", status_code=204)
def shares_delete(caller: Asking, org: Name, kind: Kind, name: Name, user: Name, table: SharedTable = "") -> None:
    """Stop sharing. Without a `table`, all of a result's."""
    found, reader = caller.org(org, "manage"), caller.named(user)
    with caller.changing(found, f"stop sharing {kind}", f"{name} {table}".strip(), reader):
        item = caller.item(found, "flow" if kind == "flow" else "run", name)
        caller.db.execute(delete(Share).filter_by(item=item.id, user=reader.id, **({"table": table} if table else {})))
