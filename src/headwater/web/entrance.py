"""Logging in and out, and the pages that stand in for one that cannot be shown."""

import secrets

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

from headwater.net.posts import RefusalError
from headwater.server.access import Asking
from headwater.server.door import COOKIE, FROM_OUR_PAGE
from headwater.server.routes import accounts
from headwater.web.files import FILES
from headwater.web.rendering import POLICY, piece, roles_of

_INLINE = {name: FILES[name].read_text("utf-8") for name in ("icon.svg", "colors.css", "app.css", "app.js")}

router = APIRouter()


def error_page(status: int, message: str) -> Response:
    """A stranger can fetch nothing else, so it brings its own style and script."""
    nonce = secrets.token_hex(16)
    content = piece("login" if status == 401 else "error", status=status, message=message, nonce=nonce, files=_INLINE)
    headers = {"Content-Security-Policy": f"{POLICY}; script-src 'nonce-{nonce}'", "Cache-Control": "no-store"}
    return HTMLResponse(content, status, headers)


@router.put("/login")
def log_in(request: Request, body: accounts.Login) -> Response:
    if FROM_OUR_PAGE not in request.headers:
        raise RefusalError(405, "programs log in with POST")
    made, reply = accounts.login(request, body), JSONResponse({})
    reply.set_cookie(COOKIE, made.token, expires=made.expires, httponly=True, secure=request.url.scheme == "https")
    return reply


@router.post("/app/-/logout")
def log_out(caller: Asking) -> Response:
    accounts.logout(caller)
    (reply := JSONResponse({"go": "/"})).delete_cookie(COOKIE)
    return reply


@router.get("/login")
def login_page() -> Response:
    return RedirectResponse("/", 303)


@router.get("/")
@router.get("/app")
def start(caller: Asking) -> Response:
    return RedirectResponse(f"/app/{next(iter(roles_of(caller)), '-/account')}", 303)
