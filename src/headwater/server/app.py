"""The routes as one application, with its errors and its description."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from headwater.core.errors import HeadwaterError
from headwater.net.posts import RefusalError
from headwater.server.door import OPEN, Door, problem, refused
from headwater.server.platform import Platform
from headwater.server.routes import (
    accounts,
    agents,
    backups,
    connections,
    dashboards,
    devices,
    fleet,
    flows,
    models,
    organisations,
    pipelines,
    results,
    runs,
    shares,
    sites,
)
from headwater.server.shapes import Problem
from headwater.supervisor.channel import GoneError


def make_app(platform: Platform) -> FastAPI:
    app = FastAPI(
        title="headwater",
        version=version("headwater"),
        docs_url=None,  # those pages would load scripts from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        responses={code: {"model": Problem, "description": "What is wrong"} for code in ("4XX", "503")},
    )
    app.state.platform, app.state.error_page = platform, problem
    for module in (
        accounts,
        organisations,
        connections,
        devices,
        flows,
        models,
        pipelines,
        runs,
        sites,
        agents,
        results,
        fleet,
        dashboards,
        shares,
        backups,
    ):
        app.include_router(module.router)

    @app.get("/health")
    def health() -> dict[str, str]:
        """Whether the server is up."""
        return {"status": "up"}

    async def explain(request: Request, error: Exception) -> Response:
        status, message, wait = 422, str(error), 0.0
        if isinstance(error, RefusalError):
            status, wait = error.status, error.retry_after
        elif isinstance(error, RequestValidationError):
            message = "; ".join(map(_in_words, error.errors()[:5]))
        elif isinstance(error, GoneError):
            status, message, wait = 503, f"it could not be done: {error}", 1
        elif isinstance(error, HTTPException):
            (reply := refused(request.scope, error.status_code, error.detail)).headers.update(error.headers or {})
            return reply
        return refused(request.scope, status, platform.recorder.without_paths(message), wait)

    for kind in (RefusalError, HeadwaterError, GoneError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, explain)
    app.add_middleware(Door, platform)

    description = app.openapi()
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in description["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN else [{"token": []}]
    app.openapi = lambda: description  # type: ignore[method-assign]
    return app


def _in_words(error: Any) -> str:
    """Without the value, which may be a password."""
    place = ".".join(map(str, error["loc"][1:])) or error["loc"][0]
    return f"`{place}`: {error['msg'].removeprefix('Value error, ')}"
