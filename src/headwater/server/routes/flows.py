"""Flows, with their versions."""

from datetime import datetime
from pathlib import Path
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from headwater.flow.document import parse_document
from headwater.flow.parameters import declared
from headwater.server.access import Asking, Caller
from headwater.server.jobs import refuse_variables
from headwater.server.shapes import Body, Name, Number
from headwater.server.tables import Item, Version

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


def _shown(caller: Caller, item: Item, version: Version) -> FlowInFull:
    return FlowInFull(name=item.name, **version.content, **caller.authorship(version))


@router.get("/orgs/{org}/flows")
def flows_list(caller: Asking, org: Name) -> list[FlowShown]:
    """Its flows, each in its last version."""
    return [_shown(caller, item, caller.version(item)) for item in caller.items(caller.org(org, "read"), "flow")]


@router.get("/orgs/{org}/flows/{name}")
def flows_show(caller: Asking, org: Name, name: Name, version: Number | None = None) -> FlowInFull:
    """A flow's text, by default of its last version."""
    item, _ = caller.readable(org, "flow", name)
    return _shown(caller, item, caller.version(item, version))


@router.get("/orgs/{org}/flows/{name}/versions")
def flows_versions(caller: Asking, org: Name, name: Name) -> list[FlowShown]:
    """Its versions, newest first."""
    item, _ = caller.readable(org, "flow", name)
    return [_shown(caller, item, version) for version in caller.versions(item)]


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
