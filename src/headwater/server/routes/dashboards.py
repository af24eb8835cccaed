"""Saved dashboards. They hold no rows: whoever opens one reads the tables with their own rights."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field

from headwater.server.access import Asking, Caller
from headwater.server.shapes import NAME, Body, Name
from headwater.server.tables import Org

Text = Annotated[str, Field(max_length=1000)]

router = APIRouter()


class Panel(Body):
    title: str = Field("", max_length=200)
    show: Literal["chart", "value", "events"] = "chart"
    """A `chart` of a table of forecasts also has their interval, and what came true."""
    run: str = Field(pattern=NAME)
    table: str = Field(pattern=r"^\w[\w.-]{0,199}$")
    columns: list[Text] = Field([], max_length=20)
    """By default, the first numbers."""
    keys: list[Text] = Field([], max_length=20)
    """The devices. By default, the first few."""
    wide: bool = False
    """Whether it takes the page's whole width."""


class Dashboard(Body):
    panels: list[Panel] = Field([], max_length=40)


class DashboardShown(Dashboard):
    name: str


@router.get("/orgs/{org}/dashboards")
def dashboards_list(caller: Asking, org: Name) -> list[DashboardShown]:
    """Its dashboards, with their panels."""
    return [DashboardShown(name=own.name, **own.content) for own in caller.items(caller.org(org, "read"), "dashboard")]


@router.put("/orgs/{org}/dashboards/{name}", status_code=204)
def dashboards_set(caller: Asking, org: Name, name: Name, body: Dashboard = Dashboard()) -> None:  # noqa: B008
    """Add a dashboard, or replace one."""
    with caller.changing(found := caller.org(org, "edit"), "set dashboard", name):
        caller.put(found, "dashboard", name, body.model_dump())


@router.delete("/orgs/{org}/dashboards/{name}", status_code=204)
def dashboards_delete(caller: Asking, org: Name, name: Name) -> None:
    """Delete a dashboard."""
    with caller.changing(found := caller.org(org, "edit"), "delete dashboard", name):
        caller.db.delete(caller.item(found, "dashboard", name))


def forget_on_dashboards(caller: Caller, org: Org, key: str) -> None:
    """A title may name it too."""
    for item in caller.items(org, "dashboard"):
        panels = (own for own in item.content["panels"] if own["keys"] != [key])
        item.content = {"panels": [_without(key, own) if key in own["keys"] else own for own in panels]}


def _without(key: str, panel: dict[str, Any]) -> dict[str, Any]:
    return panel | {"keys": [own for own in panel["keys"] if own != key], "title": panel["title"].replace(key, "")}
