"""The forms of imports."""

from fastapi import APIRouter, Request, Response

from headwater.core.validation import validated
from headwater.server.access import Asking
from headwater.server.routes import pipelines, runs
from headwater.server.shapes import Name
from headwater.web.actions import check_new
from headwater.web.designer.outline import Node
from headwater.web.designer.palette import form_of, is_rare, summary_of
from headwater.web.forms import Named, Text, values_of
from headwater.web.rendering import page

router = APIRouter(prefix="/app/{org}/imports")


@router.get("")
def form(caller: Asking, request: Request, org: Name, type: Text = "", name: Text = "") -> Response:
    """With the `name` of one, or the `type` of a new one. Without either it lists the types."""
    operators = request.app.state.palette.operators(caller, found := caller.org(org, "read"))
    settings = runs.runs_show(caller, org, name).wanted.get("settings", {}) if name else {"type": type}
    type, connections = settings.get("type", ""), [item.name for item in caller.items(found, "connection")]
    fields = form_of(Node("source", name, settings), operators.get(("import", type)), connections)
    shown = [own for own in fields.values() if own.name not in ("live", "key") or own.text]
    rare = [own for own in shown if is_rare(own) or (own.name == "time" and "url" not in fields)]
    kinds = {own.name: summary_of(own) for own in operators.values() if own.role == "import"}
    values = {"kinds": kinds, "type": type, "name": name, "rare": rare}
    return page(caller, org, "import", **values, fields=[own for own in shown if own not in rare])


@router.post("/{type}")
def put(caller: Asking, request: Request, org: Name, type: str, texts: dict[str, str]) -> dict[str, str]:
    operator = request.app.state.palette.operators(caller, caller.org(org, "edit")).get(("import", type))
    name = validated(Named, {"name": texts.pop(":name", "")}).name
    if texts.pop(":new", ""):
        check_new(caller, "imports_set", {"org": org, "name": name})
    settings = {"type": type} | values_of(form_of(Node("source", name, texts), operator, []), texts)
    pipelines.imports_set(caller, org, name, pipelines.SourceWanted(settings=settings))
    return {"go": f"/app/{org}/pipelines/{name}"}
