"""The pages keep to the same rules as the API."""

import json
import re

import httpx
import pytest
from hosting import User, reading
from sample import series

from headwater.server.door import COOKIE, FROM_OUR_PAGE
from headwater.web.app import MODULES

QUERY = {"run": "p", "table": "rows", "key": "kitchen", "name": "p"}
BODIES = {
    "/flows/": {"text": "sources: {a: {type: stream, name: meters}}", "stream": "a"},
    "/query": {"query": "from meters"},
    "/run": {"task": "forecast"},
    "/dashboards": {"dashboard": "p", "table": "p/rows"},
    "/events": {"events": "p/1"},
    "/live": {"name": "more"},
    "/imports/": {":name": "more"},
}
ONLY_READ = "/query"


@pytest.fixture
def walk(owner):
    """Every route about an organisation, with a valid request about the owner's things."""
    owner.do("PUT", "streams/meters")
    owner.push("meters", series(range(5), key="kitchen"))
    owner.deploy("p", reading("meters", {"type": "window", "over": "3h"}))
    owner.do("PUT", "dashboards/p")
    upload = owner.post(f"/app/{owner.org}/uploads?name=a.csv", content=series(range(5), key="kitchen").write_csv())
    values = {
        "id": upload.json()["go"].rpartition("/")[2],
        "task": "forecast",
        "file": "report.html",
        "type": "json_url",
    }
    routes = [route for module in MODULES for route in module.router.routes if "{org}" in route.path]
    assert len(routes) > 35
    return [
        (
            method,
            route.path.format(org=owner.org, **QUERY, **values),
            next((b for p, b in BODIES.items() if p in route.path), {}),
        )
        for route in routes
        for method in route.methods
    ]


def test_a_second_user_sees_nothing_and_a_viewer_changes_nothing(walk, owner, site):
    other, viewer = site.user(), site.user("viewer", owner.org)
    before = owner.do("GET", "audit")
    for method, path, body in walk:
        asked = {"method": method, "url": path, "params": QUERY, "json": None if method == "GET" else body}
        reply = other.request(**asked, headers={"Accept": "text/html"})
        assert reply.status_code == 404 and "kitchen" not in reply.text, path
        if method == "POST" and not path.endswith(ONLY_READ):
            assert viewer.request(**asked).status_code == 403, path
        elif "/forecast" not in path and "/imports" not in path:
            assert viewer.request(**asked).status_code == 200, path
    for user, status in ((other, 404), (viewer, 403)):
        user.do("POST", "/app/-/do/runs_stop", {"org": owner.org, "name": "p"}, status)
        user.do("GET", "/app/-/users", status=403)
    assert owner.do("GET", "audit") == before
    assert owner.org not in other.get(f"/app/{other.org}").text


def test_the_cookie_reads_anywhere_but_writes_only_from_our_pages(owner, site):
    browser, path = httpx.Client(base_url=site.url, cookies={COOKIE: owner.token}), f"/orgs/{owner.org}/dashboards/d"
    assert browser.get("/me").json()["name"] == owner.name
    assert browser.put(path).status_code == 401
    assert browser.put(path, headers={FROM_OUR_PAGE: "1"}).status_code == 204
    stranger = User(site, "")
    for path in ("/", "/app/-/static/app.js", f"/app/{owner.org}/fleet"):
        assert stranger.get(path).status_code == 401
    assert not re.search(r'(src|href)="(?!data:)', stranger.get("/", headers={"Accept": "text/html"}).text)


def test_a_token_with_scopes_sees_no_more_here_than_in_the_api(walk, owner, site):
    def limited(user, **grant):
        return User(site, user.do("POST", "/me/tokens", {"label": "x", **grant})["token"], org=owner.org)

    device = limited(owner, scopes=["push"], org=owner.org, only="meters")
    for method, path, body in walk:
        assert device.request(method, path, params=QUERY, json=None if method == "GET" else body).status_code == 403, (
            path
        )
    assert site.user().org not in limited(site.admin, scopes=["read"], org=owner.org).get(f"/app/{owner.org}").text
    guest = site.user()
    owner.do("PUT", f"shares/result/p/{guest.name}", table="step")
    assert "kitchen" in guest.get(f"/app/{owner.org}/tables/p/step").text
    for path in ("tables/p/rows", "fleet?run=p", "chart?run=p&table=rows", "pipelines/p"):
        assert guest.get(f"/app/{owner.org}/{path}").status_code == 404, path


def test_a_draft_keeps_to_the_fence(walk, owner, site):
    def asked(what, steps, source="a", **more):
        flow = {"sources": {source: {"type": "stream", "name": "meters"}}, "steps": steps}
        return owner.post(f"/app/{owner.org}/flows/p/{what}", json={"text": json.dumps(flow), **more}).text

    service = {"type": "service", "input": "a", "url": "http://elsewhere.example", "columns": {"y": "number"}}
    for what in ("check", "preview", "backtest"):
        assert "a flow cannot use" in asked(
            what, {"b": {"type": "python", "input": "a", "code": "os:system"}}, stream="b"
        )
        assert "is not allowed" in asked(what, {"b": service}, stream="b")
    assert "there is no" in asked("preview", {}, stream="a.x")
