"""What leads outside: connections with their secrets, and operators."""

import secrets
import shutil
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import AfterValidator, BaseModel, Field

from headwater.connectors.brokers import without_password
from headwater.core.schema import ValueType
from headwater.core.settings import PositiveLength
from headwater.flow import registry
from headwater.net.http import check_url, place_of
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.deploying import check_unused
from headwater.server.jobs import fence_of, refuse_variables
from headwater.server.shapes import Body, Name
from headwater.server.tables import Item, Org, Space
from headwater.store.staging import write_durably

Secret = Annotated[str, Field(min_length=1, max_length=20_000)]
SecretName = Annotated[str, Field(pattern=r"^[a-z_]{1,50}(\.[\w.-]{1,100})?$")]

router = APIRouter()


class Connection(Body):
    settings: dict[str, Any] = {}
    """Settings of a source or a sink, such as `url` and `username`."""
    secrets: dict[SecretName, Secret] = Field({}, max_length=20)
    """Those that are never shown, such as `password`, `token`, a secret `url`, or `headers.X-Key`."""
    certificates: dict[Literal["ca", "certificate", "key"], Secret] = {}
    """For `tls`, in PEM."""


class ConnectionShown(BaseModel):
    name: str
    settings: dict[str, Any]
    secrets: list[str]
    certificates: list[str]


class Service(Body):
    url: Annotated[str, AfterValidator(check_url)]
    """Where its rows are posted, as for the `service` step."""
    columns: dict[str, ValueType] = Field(min_length=1, max_length=1000)
    """What it adds to each row."""
    description: str = Field("", max_length=10_000)
    timeout: PositiveLength = "5s"
    token: Secret | None = None
    """A bearer token."""


class OperatorShown(BaseModel):
    name: str
    role: Literal["source", "import", "step", "sink"]
    origin: Literal["built in", "installed", "service"]
    group: str = ""
    """Of a step that is built in, such as `clean` or `events`."""
    description: str
    settings: dict[str, Any]
    """A JSON Schema; or of a service, its address and columns."""


def _connection(item: Item) -> ConnectionShown:
    names = {part: sorted(item.content[part]) for part in ("secrets", "certificates")}
    return ConnectionShown(name=item.name, settings=item.content["settings"], **names)


def _operator(item: Item) -> OperatorShown:
    about = {"description": item.content["description"], "settings": item.content["settings"]}
    return OperatorShown(name=item.name, role="step", origin="service", **about)


def services_of(caller: Caller, org: Org) -> list[OperatorShown]:
    return list(map(_operator, caller.items(org, "operator")))


@router.get("/orgs/{org}/connections")
def connections_list(caller: Asking, org: Name) -> list[ConnectionShown]:
    """Its connections, without their secrets."""
    return list(map(_connection, caller.items(caller.org(org, "read"), "connection")))


@router.put("/orgs/{org}/connections/{name}")
def connections_set(caller: Asking, org: Name, name: Name, body: Connection) -> ConnectionShown:
    """Add or replace what a flow gets with `connection: NAME`. The pipelines that use it restart."""
    found, platform = caller.org(org, "manage"), caller.platform
    refuse_variables(body.settings)
    groups = {secret.partition(".")[0] for secret in body.secrets if "." in secret}
    if {"type", "tls", "password", "token"} & body.settings.keys() or groups & {*body.settings, *body.secrets}:
        raise RefusalError(422, "`settings` cannot hold `type`, `tls`, a password, a token, or a group of `secrets`")
    try:
        without_password(body.settings.get("url"))
    except ValueError:
        raise RefusalError(422, "that `url` holds a password. Put it among the `secrets`") from None
    with caller.changing(found, "set connection", name):
        before = caller.find(found, "connection", name)
        salt = before.content["salt"] if before else secrets.token_hex(16)
        item = caller.put(found, "connection", name, body.model_dump() | {"salt": salt})
        for part, text in body.certificates.items():
            write_durably(platform.folder_of(found.id).certificates(item.id) / part, text.encode())
        caller.commit()
        platform.sync(caller.db, found)
    return _connection(item)


@router.delete("/orgs/{org}/connections/{name}", status_code=204)
def connections_delete(caller: Asking, org: Name, name: Name) -> None:
    """Delete a connection that nothing uses."""
    _delete(caller, org, "connection", name)


@router.get("/orgs/{org}/operators")
def operators_list(caller: Asking, org: Name) -> list[OperatorShown]:
    """All that a flow's `type` can be."""
    services = services_of(caller, caller.org(org, "read"))
    return [*map(OperatorShown.model_validate, caller.errand(60, "operators")), *services]


@router.put("/orgs/{org}/operators/{name}")
def operators_set(caller: Asking, org: Name, name: Name, body: Service) -> OperatorShown:
    """Make a service behind HTTP a type of step."""
    found = caller.org(org, "manage")
    if name in registry.type_names("step"):
        raise RefusalError(409, f'there is a step "{name}" already')
    fence_of(found, caller.platform.folder_of(found.id)).admit(*place_of(body.url))
    with caller.changing(found, "set operator", name):
        content = {"settings": body.model_dump(include={"url", "columns", "timeout"}), "description": body.description}
        item = caller.put(found, "operator", name, content | {"secrets": {"token": body.token} if body.token else {}})
        caller.commit()
        caller.platform.sync(caller.db, found)
    return _operator(item)


@router.delete("/orgs/{org}/operators/{name}", status_code=204)
def operators_delete(caller: Asking, org: Name, name: Name) -> None:
    """Delete a service that nothing uses."""
    _delete(caller, org, "operator", name)


def _delete(caller: Caller, org: str, space: Space, name: str) -> None:
    with caller.changing(found := caller.org(org, "manage"), f"delete {space}", name):
        check_unused(caller, found, item := caller.item(found, space, name))
        shutil.rmtree(caller.platform.folder_of(found.id).certificates(item.id), ignore_errors=True)
        caller.db.delete(item)
