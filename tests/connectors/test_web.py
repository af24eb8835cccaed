"""HTTP push, WebSockets and webhooks, beyond the suite's checks."""

import gzip
import json
import ssl
import threading
from contextlib import closing

import httpx
import pytest
import trustme
from sample import MINUTE, START, series
from servers import PASSWORD, eventually, free_port, payload
from services import WebSockets

import headwater as hw


def reading(i, **more):
    return {"time": START + i * MINUTE, "x": i} | more


@pytest.fixture
def pushed(live):
    """Starts a run, and gives it with a client."""

    def start(process=False, port=free_port(), **settings):  # noqa: B008
        run = live({"sources": {"rows": {"type": "http", "listen": port, **settings}}}, process).listening()
        return run, httpx.Client(base_url=f"http://127.0.0.1:{port}")

    return start


def test_bodies_as_senders_write_them_give_the_same_rows(pushed):
    run, client = pushed(path="/meters/{key}")
    lines = "\r\n".join(payload(reading(i)) for i in (3, 4)) + "\r\n"
    for body, headers in [
        (payload(reading(0)), {}),
        (b"\xef\xbb\xbf" + json.dumps([reading(1), reading(2)], default=str, indent=1).encode(), {}),
        (lines, {}),
        (gzip.compress(payload(reading(5)).encode()), {"Content-Encoding": "gzip"}),
        (iter([b"[", payload(reading(6)).encode(), b"]"]), {}),
        (b"[]", {}),
    ]:
        assert client.post("/meters/K%C3%BCche%2F1", content=body, headers=headers).status_code == 204
    assert run.rows("rows", 7).select("key", "x").rows() == [("Küche/1", i) for i in range(7)]


def test_a_sender_is_told_what_is_wrong_and_nothing_of_it_is_taken(pushed):
    run, client = pushed(path="/in", token="$SECRET", max_size=100)
    good, right = payload(reading(0)), {"Authorization": f"Bearer {PASSWORD}"}
    for status, said, path, body, headers in [
        (401, "token", "/in", good, {}),
        (401, "token", "/in", good, {"Authorization": "Bearer wrong"}),
        (404, "/in", "/other", good, right),
        (400, "line 2", "/in", good + '\n{"x":', right),
        (400, "max_size", "/in", payload(reading(0, note="x" * 100)), right),
        (400, "gzip", "/in", good, right | {"Content-Encoding": "gzip"}),
        (413, "at most", "/in", gzip.compress(b" " * 40_000_000), right | {"Content-Encoding": "gzip"}),
    ]:
        reply = client.post(path, content=body, headers=headers)
        assert (reply.status_code, said in reply.json()["error"]) == (status, True)
    client.post("/in", content=payload(reading(1)), auth=("anyone", PASSWORD)).raise_for_status()
    assert run.rows("rows", 1)["x"].item() == 1


def test_without_a_token_it_takes_nothing_from_a_web_page_and_stays_on_loopback(pushed, live):
    run, client = pushed()
    assert client.post("/", json={"x": 1}, headers={"Origin": "https://example.org"}).status_code == 403
    run.stop()
    assert "Give a `token`" in live({"sources": {"rows": {"type": "http", "listen": "0.0.0.0:8080"}}}).failure()


def test_it_takes_line_protocol_over_tls(pushed, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.configure_trust(trust)
    run, client = pushed(messages="line_protocol", tls={"certificate": "server.pem"})
    url = client.base_url.copy_with(scheme="https", raw_path=b"/write?db=x")
    httpx.post(
        url, content="power,meter=a x=1 1700000000\npower,meter=b x=2 1700000000", verify=trust
    ).raise_for_status()
    assert run.rows("rows", 2)["key"].sort().to_list() == ["a", "b"]


def test_what_was_acknowledged_outlasts_a_kill(pushed):
    (run, client), taken = pushed(process=True), []
    with pytest.raises(httpx.TransportError):
        for i in range(10**6):
            client.post("/", content=payload(reading(i, key="a"))).raise_for_status()
            taken.append(i)
            if i == 10:
                threading.Timer(1.5, run.kill).start()
    run, _ = pushed()
    run.wait(lambda: run.table("rows").height >= len(taken) > 10)
    assert set(run.table("rows")["x"]) >= set(taken)


def test_a_websocket_subscribes_again_after_a_loss_and_tells_of_it(live):
    with closing(WebSockets()) as server:
        source = {
            "type": "websocket",
            "url": server.url,
            "token": "$SECRET",
            "send": {"with": ["$SECRET"]},
            "columns": {"x": {}},
        }
        run = live({"sources": {"rows": source}})
        eventually(lambda: len(server.heard) == 2)
        server.publish([{"id": 1, "subscribed": PASSWORD}, reading(0), None, reading(1)])
        assert run.rows("rows", 2).columns == ["key", "time", "x"]
        eventually(lambda: server.heard == [f"Bearer {PASSWORD}", f'{{"with":["{PASSWORD}"]}}'] * 2)
        assert "is lost" in run.table("notices")["text"].item()


def test_a_server_that_is_no_websocket_is_named(web, live):
    web.status = 404
    assert "404" in live({"sources": {"rows": {"type": "websocket", "url": "ws" + web.url[4:]}}}).failure()


def test_a_webhook_fills_its_body_and_keeps_text_as_text(web):
    body = {"text": "{key} is at {x}", "values": ["{x}"], "fixed": 1}
    sink = {"type": "webhook", "input": "rows", "url": web.url, "body": body, "headers": {"X-Key": "$SECRET"}}
    flow = {"sources": {"rows": {"type": "input"}}, "sinks": {"out": sink}}
    hw.run(flow, {"rows": [reading(0, key='"{x}\n', x=1 / 3)]})
    assert json.loads(web.posted[0]) == {"text": '"{x} is at 0.333333', "values": [1 / 3], "fixed": 1}
    assert web.asked[0][1]["X-Key"] == PASSWORD
    body["text"] = "{keys}"
    with pytest.raises(hw.HeadwaterError, match='Did you mean "key"'):
        hw.check(flow, {"rows": series([1, 2])})


def test_a_webhook_goes_on_where_it_failed_and_sets_aside_what_is_never_taken(web, live, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("headwater.connectors.web.webhook._RETRIES", 0)
    monkeypatch.setenv("HOOK", web.url + "/sesame")
    web.status = lambda body: [429, 200, 200, 503, 200][len(web.asked) % 5] if json.loads(body)["x"] != 3 else 422
    series(range(8)).write_csv(tmp_path / "rows.csv")
    source = {"type": "folder", "path": ".", "pattern": "*.csv", "lateness": "0s"}
    run = live({"sources": {"rows": source}, "sinks": {"out": {"type": "webhook", "input": "rows", "url": "$HOOK"}}})
    run.wait(lambda: run.status().sent.get("out"))
    assert [json.loads(body)["x"] for body in web.posted] == [0, 1, 2, 4, 5, 6, 7]
    assert json.loads((run.state / "sinks/out/refused.txt").read_text())["x"] == 3
    assert "422" in caplog.text and "sesame" not in caplog.text
