"""Who may do what, and what a flow or a query cannot reach."""

import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hosting import Headwater, User, reading
from sample import series
from servers import PASSWORD, eventually
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

MEANS = {"type": "window", "over": "3h", "stats": "mean"}
BODIES = {
    "me_password": {"old": "not the old one", "new": PASSWORD},
    "tokens_add": {"label": "x", "scopes": ["read"]},
    "users_set": {"password": PASSWORD},
    "orgs_set": {},
    "members_set": {"role": "owner"},
    "connections_set": {},
    "operators_set": {"url": "http://127.0.0.1:9", "columns": {"y": "number"}},
    "devices_set": {"devices": {}},
    "flows_set": {"text": "sources: {}"},
    "pipelines_set": {"flow": "p"},
    "pipelines_check": {"flow": "p"},
    "pipelines_plan": {"flow": "p"},
    "runs_move": {"step": "step", "to": "cloud"},
    "imports_set": {},
    "events_acknowledge": {"ids": [1]},
    "results_sql": {"query": "from p.step"},
    "results_sparql": {"query": "ask {?a ?b ?c}"},
}
OWN_ACCOUNT = {"logout", "me_show", "me_password", "tokens_list", "tokens_add"}
FOR_OWNERS = {"audit_list", "shares_list"}
MANAGED = "agents_|members_|connections_|operators_|shares_|devices_erase|models_upload|orgs_|users_|backup"
READS_BY_POST = {"results_sql", "results_sparql"}


@pytest.fixture
def stocked(owner):
    owner.do("PUT", "streams/meters")
    owner.push("meters", series(range(5)))
    owner.deploy("p", reading("meters", MEANS))
    owner.rows("p/step", 5)
    return owner


def operations(owner):
    """Every one that needs a token, with a valid request about the owner's things."""
    token = owner.do("GET", "/me/tokens")[0]["id"]
    values = {"org": owner.org, "user": owner.name, "id": token, "name": "p", "table": "step", "key": "a", "version": 1}
    for path, methods in owner.do("GET", "/openapi.json")["paths"].items():
        for method, operation in methods.items():
            if path not in ("/health", "/login"):
                yield operation["operationId"], method.upper(), path.format(kind="flow", **values)


def live(user, org, table="p/step"):
    return connect(
        f"ws{user.server.url[4:]}/orgs/{org}/results/{table}/live",
        additional_headers={"Authorization": f"Bearer {user.token}".strip()},
    )


def test_every_route_refuses_a_stranger_another_user_and_a_viewer(stocked, server):
    other, viewer, walked = server.user(), server.user("viewer", stocked.org), list(operations(stocked))
    editor = server.user("editor", stocked.org)
    before = stocked.do("GET", "audit")
    assert len(walked) > 55
    for name, method, path in walked:
        for token in ("", "hw_wrong"):
            User(server, token).do(method, path, BODIES.get(name), 401)
            time.sleep(0.03)
        if name in OWN_ACCOUNT:
            continue
        assert other.request(method, path, json=BODIES.get(name)).status_code in (403, 404), name
        reply = viewer.request(method, path, json=BODIES.get(name))
        if (method == "GET" and path.startswith("/orgs/") and name not in FOR_OWNERS) or name in READS_BY_POST:
            assert reply.is_success or re.search("holds no|no model", reply.text), (name, reply.text)
        else:
            assert reply.status_code == (404 if name == "tokens_delete" else 403), (name, reply.text)
        if name in FOR_OWNERS or (re.match(MANAGED, name) and method != "GET"):
            assert editor.request(method, path, json=BODIES.get(name)).status_code == 403, name
    assert stocked.do("GET", "audit") == before
    for user, status in ((User(server, ""), 401), (other, 404)):
        with pytest.raises(InvalidStatus, match=str(status)), live(user, stocked.org):
            pass


def test_a_token_keeps_to_its_scopes_until_it_is_revoked(stocked, server):
    def token(**grant):
        made = stocked.do("POST", "/me/tokens", {"label": "x", **grant})
        return made["id"], User(server, made["token"], org=stocked.org)

    _, device = token(scopes=["push"], org=stocked.org, only="meters")
    for name, method, path in operations(stocked):
        assert (
            name in ("me_show", "logout") or device.request(method, path, json=BODIES.get(name)).status_code == 403
        ), name
    device.push("meters", series([1], key="b"))
    assert token(scopes=["edit"], org=stocked.org, only="p")[1].do("PUT", "pipelines/p", {"flow": "p"})["version"] == 1
    number, reader = token(scopes=["read"], org=stocked.org, only="p")
    assert reader.do("POST", "sql", {"query": "select distinct key from p.step order by all limit 1"}) == [{"key": "a"}]
    assert "does not exist" in reader.do("POST", "sql", {"query": "from meters"}, 422)
    with live(reader, stocked.org) as socket, pytest.raises(ConnectionClosed, match="no longer valid"):
        stocked.do("DELETE", f"/me/tokens/{number}")
        while socket.recv(10):
            pass
    reader.do("GET", "runs/p", status=401)


def test_a_share_opens_one_flow_or_one_table(stocked, server):
    guest, there = server.user(), f"/orgs/{stocked.org}"
    stocked.do("PUT", f"shares/result/p/{guest.name}", table="step")
    stocked.do("PUT", f"shares/flow/p/{guest.name}")
    assert len(guest.do("GET", "/me")["shared"]) == 2 and len(guest.do("GET", f"{there}/results/p/step/range")) == 5
    assert guest.do("POST", f"{there}/sql", {"query": "select count(*) as n from p.step"}) == [{"n": 5}]
    assert [table["table"] for table in guest.do("GET", f"{there}/results/p")] == ["step"]
    for path in ("results/p/rows/range", "results/meters", "runs/p", "runs/p/logs"):
        guest.do("GET", f"{there}/{path}", status=404)
    for query in ("from p.rows", "from meters"):
        guest.do("POST", f"{there}/sql", {"query": query}, 422)
    guest.do("PUT", "streams/meters")
    guest.push("meters", series([7], key="theirs"))
    guest.do("PUT", "pipelines/mine", {"flow": f"{stocked.org}/p"})
    assert guest.rows("mine/step", 1)["key"].item() == "theirs"
    stocked.do("DELETE", f"shares/result/p/{guest.name}")
    guest.do("GET", f"{there}/results/p/step/range", status=404)
    deed = stocked.do("GET", "audit")[0]
    assert (deed["user"], deed["action"], deed["about"]) == (stocked.name, "stop sharing result", guest.name)
    assert guest.org in server.admin.do("DELETE", f"/users/{guest.name}", status=409)
    server.admin.do("DELETE", f"/users/{guest.name}", with_data=True)
    assert guest.org not in [org["name"] for org in server.admin.do("GET", "/orgs")]
    assert guest.name not in str(server.admin.do("GET", "/audit", limit=10_000))


def test_a_flow_reaches_no_file_variable_code_or_other_address(server, web, tmp_path):
    owner, file = server.user(addresses=["127.0.0.1:9", "*.example.org"]), tmp_path / "rows.csv"
    series([1, 2]).write_csv(file)
    owner.do("PUT", "streams/meters")
    owner.push("meters", series(range(5)))
    owner.running("meters")
    owner.do("PUT", "connections/c", {"settings": {"url": "http://127.0.0.1:9"}, "secrets": {"token": PASSWORD}})
    port, hook = web.server_port, {"type": "webhook", "input": "rows"}
    sources = [
        *({"type": type_, "path": str(file)} for type_ in ("file", "folder")),
        *({"type": type_} for type_ in ("stdin", "pushed")),
        {"type": "http", "listen": 9},
        {"type": "store", "state": "..", "table": "readings"},
        {"type": "stream", "name": "../../1/runs/meters"},
        {"type": "mqtt", "url": "mqtt://127.0.0.1:9", "topic": "a", "history": str(file)},
        {"type": "mqtt", "url": "mqtt://127.0.0.1:9", "topic": "a", "history": {"store": "..", "table": "readings"}},
        {"type": "mqtt", "url": "mqtts://127.0.0.1:9", "topic": "a", "tls": {"ca": str(file)}},
        {"type": "mqtt", "url": f"mqtt://127.0.0.1:{port}", "topic": "a"},
        {"type": "kafka", "url": f"kafka://127.0.0.1:9,127.0.0.1:{port}", "topic": "a"},
        {"type": "kafka", "url": "kafka://127.0.0.1:9", "topic": "a", "options": {"plugin.library.paths": "x"}},
        {"type": "websocket", "url": f"ws://127.0.0.1:{port}"},
        *({"type": "postgres", "url": url, "table": "t", "live": True} for url in (
            "postgresql:///db", f"postgresql://127.0.0.1:9/db?port={port}", "postgresql://127.0.0.1:9/db?passfile=/x"
        )),
    ]  # fmt: skip
    steps = [
        {"type": "python", "code": "os:system", "columns": "y"},
        {"type": "service", "url": web.url, "columns": "y"},
        *({"type": "forecast", "model": model} for model in (
            web.url, "river:linear_model.LinearRegression", {"type": "sklearn", "estimator": "os:system"},
            {"type": "lightgbm", "options": {"forcedsplits_filename": "x"}},
        )),
        {"type": "forecast", "load": "../../x"},
    ]  # fmt: skip
    sinks = [
        {"type": "file", "input": "rows", "path": str(tmp_path / "out.csv")},
        {"type": "stdout", "input": "rows"},
        hook | {"url": web.url},
        hook | {"url": f"http://127.0.0.1:9@127.0.0.1:{port}"},
        hook | {"connection": "c", "url": "http://a.example.org"},
    ]
    flows = [{"sources": {"rows": source}} for source in sources] + [reading("meters", step) for step in steps]
    flows += [
        reading("meters") | more for more in ({"devices": str(file)}, *({"sinks": {"s": sink}} for sink in sinks))
    ]
    flows.append(reading("meters", {"type": "forecast", "model": "tree", "save": "m"}) | {"models": str(tmp_path)})
    for flow in flows:
        said = owner.deploy("p", flow, 422)
        assert re.search(
            "on a server|not allowed|cannot name|can only come|Register|password out|has no pipeline", said
        ), said
    by_parameter = reading("meters") | {
        "parameters": {"t": None},
        "sinks": {"s": hook | {"url": "http://127.0.0.1:9", "token": "$t"}},
    }
    assert "means nothing" in owner.deploy("p", by_parameter, 422, parameters={"t": "$PATH"})
    assert "means nothing" in owner.do("PUT", "connections/d", {"settings": {"username": "$PATH"}}, 422)
    assert not web.asked and [path.name for path in tmp_path.iterdir()] == ["rows.csv"]
    server.admin.do("DELETE", f"/orgs/{owner.org}")


def test_a_redirect_leads_nowhere_that_is_not_allowed(server, web):
    owner = server.user(addresses=[f"127.0.0.1:{web.server_port}"])
    web.status, web.headers = 302, {"Location": f"{server.url}/health"}
    owner.do(
        "PUT", "imports/i", {"settings": {"type": "json_url", "url": f"{web.url}?{owner.org}", "fields": {"a": "a"}}}
    )
    owner.until("i", lambda now: "not allowed" in str(now["problems"]))
    server.admin.do("DELETE", f"/orgs/{owner.org}")


def test_a_query_reaches_no_file_and_no_address_and_changes_nothing(stocked, web, tmp_path):
    (file := tmp_path / "secret.csv").write_text("a\nsesame\n")
    part = next(stocked.server.state.glob("orgs/*/runs/p/store/step/*.parquet"))
    for query in (
        f"from '{file}'",
        f"from read_text('{file}')",
        f"from read_parquet('{part}')",
        f"from glob('{tmp_path}/*')",
        f"from read_csv('{web.url}')",
        f"copy p.step to '{tmp_path}/out.csv'",
        f"with x as (copy p.step to '{tmp_path}/out.csv') select 1",
        f"attach '{tmp_path}/x.db'",
        "select getenv('PATH')",
        "set enable_external_access = true; select 1",
        "install httpfs",
        "delete from p.step",
    ):
        assert "sesame" not in stocked.do("POST", "sql", {"query": query}, 422)
    stocked.do("POST", "results/p/sparql", {"query": f"select * {{service <{web.url}> {{?a ?b ?c}}}}"}, 422)
    assert not web.asked and list(tmp_path.iterdir()) == [file] and stocked.rows("p/step", 5).height


def test_limits_refuse_quickly_and_say_why(server):
    owner = server.user(runs=1, devices=1, memory="300MB", rate=10)
    began = time.monotonic()
    assert "limit of 3 s" in owner.do("POST", "sql", {"query": "select sum(range) from range(1000000000000)"}, 422)
    assert "1,000,000 rows" in owner.do("POST", "sql", {"query": "from range(5000000)"}, 422)
    assert "`memory`" in owner.do("PUT", "streams/meters", {"memory": "1GB"}, 403)
    owner.do("PUT", "streams/meters")
    assert "raise its `runs`" in owner.do("PUT", "streams/more", {}, 403)
    assert "raise its `devices`" in owner.do("PUT", "devices", {"devices": {"a": {}, "b": {}}}, 403)
    assert "at most" in owner.do("POST", "streams/meters/readings", b" " * 33_000_000, 413)
    assert "at most" in owner.do("PUT", "flows/f", b" " * 5_000_000, 413)
    aliases = {"text": f"parameters: {{a: &a {'x' * 100_000}, b: [{'*a, ' * 1000}]}}"}
    assert "too large" in owner.do("PUT", "flows/f", aliases, 422)
    assert "line 1" in owner.do("POST", "streams/meters/readings", b'{"a"', 400)
    owner.push("meters", series(range(1000)))
    assert "too many readings" in owner.do("POST", "streams/meters/readings", [{"key": "a", "x": 1}], 429)
    server.admin.do("PUT", f"/orgs/{owner.org}", {"storage": 1000})
    assert "is full" in owner.do("POST", "streams/meters/readings", [{"key": "a", "x": 1}], 403)
    guesses = [owner.post("/login", json={"user": owner.name, "password": "wrong"}).status_code for _ in range(13)]
    assert (guesses[0], guesses[-1]) == (401, 429) and time.monotonic() - began < 60
    server.admin.do("DELETE", f"/orgs/{owner.org}")


def test_a_flood_of_requests_is_told_to_wait():
    with Headwater("--rate=2") as server:
        reply = eventually(lambda: (reply := server.admin.get("/me")).status_code == 429 and reply)
        assert int(reply.headers["Retry-After"]) >= 1 and "2 a second" in reply.json()["error"]


def test_schemathesis_finds_no_server_error(own_server, tmp_path):
    admin = own_server.admin
    admin.do("PUT", "streams/meters")
    admin.push("meters", series(range(50)))
    admin.deploy("p", reading("meters", {"type": "forecast"}))
    admin.running("p")
    # It meets things that exist in the first pass, and may make and delete others in the second.
    known = '[parameters]\n"path.org" = "main"\n"path.name" = "p"\n"path.table" = "step"\n'
    for settings, spared in (
        (known, "_delete|logout|runs_stop|orgs_set|flows_set"),
        ('[parameters]\n"path.org" = "main"', "orgs_|logout"),
    ):
        (tmp_path / "schemathesis.toml").write_text(settings)
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{own_server.url}/openapi.json", "--seed=1"]
        command += ["-H", f"Authorization: Bearer {admin.token}", "--checks=not_a_server_error", "--max-examples=8"]
        command += [
            "--phases=fuzzing",
            f"--exclude-operation-id-regex={spared}",
            "--suppress-health-check=all",
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout[-6000:] + own_server.said()[-6000:]
    assert "Traceback" not in own_server.said()
