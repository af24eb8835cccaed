"""Turns a template into a page, or into a piece of one."""

from typing import Any
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy import select

from headwater.net.posts import RefusalError
from headwater.report.summary import counted, percent
from headwater.server.access import Caller
from headwater.server.routes.accounts import me_show
from headwater.server.tables import Org
from headwater.web import words
from headwater.web.files import address_of

PAGE = 50  # rows
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def link(path: str, **query: Any) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "", [])}, doseq=True)
    return f"{path}?{given}" if given else path


templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
templates.globals |= {"static": address_of, "link": link, "counted": counted}
templates.filters |= {own.__name__: own for own in (words.cell, words.prose, words.sentence, words.size, percent, zip)}
templates.filters["lasting"] = words.length


def piece(template: str, /, **values: Any) -> str:
    return templates.get_template(f"{template}.html").render(values)


def roles_of(caller: Caller) -> dict[str, str]:
    """By organisation, with the caller's own first."""
    others = (
        caller.db.scalars(select(Org.name).order_by(Org.name)) if caller.user.admin and not caller.token.grant else ()
    )
    return me_show(caller).roles | dict.fromkeys(others, "owner")


def may_edit(caller: Caller, org: str | None) -> bool:
    try:
        return bool(org and caller.org(org, "edit"))
    except RefusalError:
        return False


def page(caller: Caller, org: str | None, template: str, /, **values: Any) -> HTMLResponse:
    """Its menu is of the organisation or, for someone outside that, of their own first."""
    roles = roles_of(caller)
    role, home = roles.get(org or ""), org if org in roles else next(iter(roles), None)
    around = {"me": caller.user, "roles": roles, "home": home, "org": org, "here": f"/app/{org}"}
    rights = {"edits": may_edit(caller, org), "manages": role == "owner"}
    return HTMLResponse(piece(template, **around, **rights, **values), headers={"Content-Security-Policy": POLICY})
