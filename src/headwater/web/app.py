"""Adds the pages to a server's application."""

from fastapi import FastAPI

from headwater.server.app import make_app
from headwater.server.platform import Platform
from headwater.web import actions, entrance, files
from headwater.web.designer import routes as designer
from headwater.web.pages import administration, dashboards, devices, events, first, graph, imports, pipelines, queries

MODULES = (
    entrance,
    files,
    actions,
    administration,
    first,
    imports,
    designer,
    pipelines,
    devices,
    events,
    graph,
    queries,
    dashboards,
)


def with_pages(platform: Platform) -> FastAPI:
    app = make_app(platform)
    app.state.error_page = entrance.error_page
    app.state.rates, app.state.palette = pipelines.Rates(), designer.Palette(platform)
    for module in MODULES:
        app.include_router(module.router, include_in_schema=False)
    return app
