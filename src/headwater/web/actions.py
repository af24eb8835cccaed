"""A form for any of the API's operations, made from that function's own signature."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_type_hints

from fastapi import APIRouter
from pydantic import BaseModel, create_model

from headwater.core.validation import validated
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.routes import (
    accounts,
    agents,
    connections,
    dashboards,
    devices,
    fleet,
    flows,
    organisations,
    pipelines,
    runs,
    shares,
    sites,
)
from headwater.server.tables import Space
from headwater.web.forms import Field, fields_of, values_of
from headwater.web.rendering import piece, templates

_MODULES = (
    accounts,
    agents,
    connections,
    dashboards,
    devices,
    fleet,
    flows,
    organisations,
    pipelines,
    runs,
    shares,
    sites,
)
_OPERATIONS: dict[str, Callable[..., Any]] = {
    route.name: route.endpoint
    for module in _MODULES
    for route in module.router.routes
    if getattr(route, "methods", {"GET"}) != {"GET"}
    and "caller" in inspect.signature(route.endpoint).parameters
    and not inspect.iscoroutinefunction(route.endpoint)
}

router = APIRouter()


@cache
def _models(operation: str) -> tuple[type[BaseModel], type[BaseModel] | None]:
    """Of its parameters, and of its body."""
    function = _OPERATIONS[operation]
    hints, parameters = get_type_hints(function, include_extras=True), inspect.signature(function).parameters
    own: dict[str, Any] = {
        name: (hints[name], ... if parameter.default is parameter.empty else parameter.default)
        for name, parameter in parameters.items()
        if name not in ("caller", "body")
    }
    return create_model("Parameters", **own), hints.get("body")


@cache
def _schemas(operation: str) -> list[dict[str, Any]]:
    return [model.model_json_schema() for model in _models(operation) if model]


def fields_for(operation: str, values: Mapping[str, Any] = {}) -> dict[str, Field]:
    return {name: own for schema in _schemas(operation) for name, own in fields_of(schema, values).items()}


templates.globals["fields_for"] = fields_for


def check_new(caller: Caller, operation: str, given: Mapping[str, Any]) -> None:
    """The API's operations would replace what has that name."""
    if operation == "users_set":
        taken = given["user"] in {user.name for user in accounts.users_list(caller)}
    elif operation == "orgs_set":
        taken = given["org"] in {org.name for org in organisations.orgs_list(caller)}
    else:
        space: Space = "connection" if operation == "connections_set" else "run"
        taken = bool(caller.find(caller.org(given.get("org", ""), "read"), space, given.get("name", "")))
    if taken:
        raise RefusalError(409, "that name is taken. Choose another")


@router.post("/app/-/do/{operation}")
def do(caller: Asking, operation: str, texts: dict[str, str]) -> dict[str, str]:
    if operation not in _OPERATIONS:
        raise RefusalError(404, "there is no such operation")
    values, (parameters, body) = values_of(fields_for(operation), texts), _models(operation)
    given = dict(validated(parameters, {name: values.pop(name) for name in parameters.model_fields if name in values}))
    if texts.get(":new"):
        check_new(caller, operation, given)
    for name, own in body.model_fields.items() if body else ():
        if name in texts and not own.is_required():  # what an update leaves out would stay as it was
            values.setdefault(name, own.default)
    result = _OPERATIONS[operation](caller, **given, **({"body": validated(body, values)} if body else {}))
    if hasattr(result, "token"):
        return {"html": piece("pieces/token", token=result.token, for_agent=operation == "agents_add")}
    return {}
