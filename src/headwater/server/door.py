"""What every request passes first: its token, its rate and its size."""

import asyncio
import math
import re
from collections import Counter

import anyio.to_thread
import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from headwater.fog.orders import JOIN_HEADER, PATH, REVOKED
from headwater.net.posts import LARGEST_BODY, PATIENCE, RefusalError, credential
from headwater.server.logins import agent_with, holder_of
from headwater.server.pace import Pace
from headwater.server.platform import Platform
from headwater.server.tables import Agent, Token, User

OPEN = ("/openapi.json", "/health", "/login")
COOKIE, FROM_OUR_PAGE = "headwater", "X-Headwater"

_LARGEST_JSON, _LARGEST_LOGIN = 4_000_000, 10_000  # bytes
_RAW = re.compile(r"/orgs/[^/]+/(models/[^/]+|streams/[^/]+/readings)")
_STREAMED = re.compile(r"/app/[^/]+/uploads")
_MOST_SOCKETS = 100
_THREADS = 1000  # most of them only wait, for a sandbox or a lock
_STRANGERS_RATE = 20  # requests a second from one address


def problem(status: int, message: str, retry_after: float = 0) -> Response:
    headers = {"Retry-After": str(math.ceil(retry_after))} if retry_after else {}
    headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    content = msgspec.json.encode({"error": message.encode(errors="replace").decode()})
    return Response(content, status, headers, "application/json")


def secret_in(scope: Scope) -> str:
    """A browser's WebSocket gives it as its second protocol.

    Other sites can make a browser send its cookie, but neither read the answer nor add a header.
    """
    headers = Headers(scope=scope)
    if given := credential(headers.get("Authorization", "")) or "".join(scope.get("subprotocols", ())[1:2]):
        return given
    is_safe = scope["type"] == "http" and (scope["method"] == "GET" or FROM_OUR_PAGE in headers)
    return HTTPConnection(scope).cookies.get(COOKIE, "") if is_safe else ""


def refused(scope: Scope, status: int, message: str, retry_after: float = 0) -> Response:
    """A browser that has asked for a page gets one."""
    if scope.get("method") == "GET" and "text/html" in Headers(scope=scope).get("Accept", ""):
        return scope["app"].state.error_page(status, message)
    return problem(status, message, retry_after)


class Door:
    def __init__(self, app: ASGIApp, platform: Platform) -> None:
        self._app, self._platform, self._pace = app, platform, Pace("requests", 10)
        self._sockets = Counter[int | None]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
        try:
            await self._admit(scope)
            if scope["type"] == "http" and not _STREAMED.fullmatch(scope["path"]):
                receive = _again(await self._body(scope, receive), receive)
        except RefusalError as refusal:
            return await refused(scope, refusal.status, str(refusal), refusal.retry_after)(scope, receive, send)

        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
                if b"cache-control" not in dict(message["headers"]):
                    message["headers"].append((b"cache-control", b"no-store"))
            await send(message)

        user = (
            scope["state"]["holder"][0].id
            if scope["type"] == "websocket" and scope["path"] not in (*OPEN, PATH)
            else None
        )
        if user and self._sockets[user] >= _MOST_SOCKETS:
            return await problem(429, f"a user may have {_MOST_SOCKETS} WebSockets open")(scope, receive, send)
        self._sockets[user] += 1
        try:
            return await self._app(scope, receive, guarded)
        finally:
            self._sockets[user] -= 1

    async def _admit(self, scope: Scope) -> None:
        if scope["type"] == "websocket" and scope["path"] == PATH:
            await self._admit_agent(scope)
            return
        holder = None if scope["path"] in OPEN else await run_in_threadpool(self._holder, secret_in(scope))
        if holder:
            self._pace.take(holder[1].id, self._platform.options.rate)
            scope.setdefault("state", {})["holder"] = holder
            return
        self._pace.take((scope.get("client") or [""])[0], min(_STRANGERS_RATE, self._platform.options.rate))
        if scope["path"] not in OPEN:
            raise RefusalError(401, "log in, and give the token as in Authorization: Bearer TOKEN")

    async def _admit_agent(self, scope: Scope) -> None:
        def find() -> Agent | None:
            with self._platform.sessions() as db:
                return agent_with(db, secret_in(scope), Headers(scope=scope).get(JOIN_HEADER, ""))

        agent = scope.setdefault("state", {})["agent"] = await run_in_threadpool(find)
        self._pace.take(f"agent {agent.id}" if agent else (scope.get("client") or [""])[0], _STRANGERS_RATE)
        if not agent:
            raise RefusalError(401, "it knows no such agent. A token works once, and for a week")
        if not agent.name:
            raise RefusalError(REVOKED, "this agent has been revoked. Its pipelines have stopped, and their data stays")

    def _holder(self, secret: str) -> tuple[User, Token] | None:
        with self._platform.sessions() as db:
            return holder_of(db, secret) if secret else None

    async def _body(self, scope: Scope, receive: Receive) -> bytes:
        """Readings and models come as they are. All else is JSON."""
        raw = _RAW.fullmatch(scope["path"])
        most = _LARGEST_LOGIN if scope["path"] in OPEN else LARGEST_BODY if raw else _LARGEST_JSON
        body, more, announced = bytearray(), True, Headers(scope=scope).get("Content-Length", "")
        while more:
            if len(body) > most or (announced.isdecimal() and int(announced) > most):
                break
            try:
                message = await asyncio.wait_for(receive(), PATIENCE)
            except TimeoutError:
                raise RefusalError(408, f"nothing of the body has come for {PATIENCE} s") from None
            if message["type"] == "http.disconnect":
                raise RefusalError(400, "the body is cut short")
            body += message.get("body", b"")
            more = message.get("more_body", False)
        if more or len(body) > most:
            raise RefusalError(413, f"this body can have {most:,} bytes at most")
        if body and not raw:
            try:
                msgspec.json.decode(body)
            except (ValueError, RecursionError) as error:
                raise RefusalError(400, f"the body is not JSON: {error}") from None
            # curl says that it sends a form.
            others = [header for header in scope["headers"] if header[0] != b"content-type"]
            scope["headers"] = [*others, (b"content-type", b"application/json")]
        return bytes(body)


def _again(body: bytes, receive: Receive) -> Receive:
    waiting = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay
