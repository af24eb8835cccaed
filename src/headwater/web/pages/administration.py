"""People, tokens, sources and gateways. Their forms come from `actions`."""

from fastapi import APIRouter, Response

from headwater.server.access import Asking
from headwater.server.routes import accounts, agents, connections, organisations, runs, shares, sites
from headwater.server.shapes import Name, Number
from headwater.web.rendering import PAGE, page, roles_of

router = APIRouter(prefix="/app")


@router.get("/-/account")
def account(caller: Asking) -> Response:
    is_first = caller.user.id == 1 and (caller.platform.folder / accounts.FIRST_PASSWORD).exists()
    values = {"tokens": accounts.tokens_list(caller), "shared": accounts.me_show(caller).shared, "is_first": is_first}
    return page(caller, None, "account", **values, this=caller.token.id)


@router.get("/-/users")
def users(caller: Asking) -> Response:
    values = {"users": accounts.users_list(caller), "orgs": organisations.orgs_list(caller)}
    return page(caller, None, "users", **values, deeds=organisations.audit_all(caller, None, 30))


@router.get("/{org}/members")
def members(caller: Asking, org: Name) -> Response:
    values = {"members": organisations.members_list(caller, org), "about": organisations.orgs_show(caller, org)}
    if roles_of(caller).get(org) == "owner":
        values |= {"shares": shares.shares_list(caller, org), "deeds": organisations.audit_list(caller, org, None, 30)}
    return page(caller, org, "members", **values)


@router.get("/{org}/sources")
def sources(caller: Asking, org: Name) -> Response:
    found = caller.org(org, "read")
    shown = [runs.shown(caller, run) for run in caller.items(found, "run") if run.content["kind"] != "pipeline"]
    return page(caller, org, "sources", runs=shown, connections=connections.connections_list(caller, org))


@router.get("/{org}/gateways")
def gateways(caller: Asking, org: Name, skip: Number = 0) -> Response:
    placed = [run for run in caller.items(caller.org(org, "read"), "run") if run.id in caller.platform.hub.deployments]
    found = agents.agents_list(caller, org)
    shown = {"", *(agent.site for agent in found[skip : skip + PAGE])}
    parts = [(run.name, own) for run in placed for own in sites.runs_parts(caller, org, run.name) if own.site in shown]
    return page(caller, org, "gateways", agents=found, parts=parts, skip=skip, size=PAGE)
