"""Flows and tables that an organisation opens to other users."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel
from sqlalchemy import delete, select

from headwater.core.errors import suggest
from headwater.flow.flow import OWN_TABLES
from headwater.net.posts import RefusalError
from headwater.server.access import Asking
from headwater.server.jobs import tables_of
from headwater.server.shapes import Name
from headwater.server.tables import Item, Share, User

router = APIRouter()


class ShareShown(BaseModel):
    kind: Literal["flow", "result"]
    name: str
    table: str | None
    user: str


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
        if table and table not in (known := [*tables_of(caller.version(item).content["document"]), *OWN_TABLES]):
            raise RefusalError(404, f'"{name}" has no table "{table}". {suggest(table, known)}')
        caller.db.merge(Share(item=item.id, user=reader.id, table=table))


@router.delete("/orgs/{org}/shares/{kind}/{name}/{user}", status_code=204)
def shares_delete(caller: Asking, org: Name, kind: Kind, name: Name, user: Name, table: SharedTable = "") -> None:
    """Stop sharing. Without a `table`, all of a result's."""
    found, reader = caller.org(org, "manage"), caller.named(user)
    with caller.changing(found, f"stop sharing {kind}", f"{name} {table}".strip(), reader):
        item = caller.item(found, "flow" if kind == "flow" else "run", name)
        caller.db.execute(delete(Share).filter_by(item=item.id, user=reader.id, **({"table": table} if table else {})))
