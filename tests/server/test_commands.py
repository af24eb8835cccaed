"""The command line against a server."""

import io
import json
from pathlib import Path

import pytest
from hosting import Headwater, reading
from servers import PASSWORD, free_port

from headwater.cli import main


@pytest.fixture
def remote(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)

    def remote(*words, typed="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        found, (out, errors) = main(["remote", *words]), capsys.readouterr()
        assert found == status, errors
        return errors if status else out

    return remote


def test_a_user_gets_from_a_file_to_results(remote, owner, server):
    assert "first log in" in remote("runs", "list", status=2)
    assert "wrong" in remote("login", server.url, owner.name, typed="nonsense", status=2)
    remote("login", server.url, owner.name, typed=PASSWORD)
    assert Path("headwater/login.json").stat().st_mode & 0o077 == 0
    Path("m.csv").write_text("Zeit;Zähler;kWh\n13.01.2024 01:00;a.b;1,5\n13.01.2024 02:00;a.b;2,5\n", "cp1252")
    remote("push", "meters", "m.csv", "--timezone", "Europe/Berlin", "--key", "Zähler")
    flow = reading("meters", {"type": "window", "over": "$over", "stats": "mean"}) | {"parameters": {"over": None}}
    Path("My Flow.yaml").write_text(json.dumps(flow))
    assert "version 1" in remote("deploy", "My Flow.yaml", "--set", "over=3h")
    owner.running("my-flow")
    assert "running" in remote("runs", "list", "--kind", "pipeline")
    assert remote("results", "range", "my-flow", "step", "--key", "a.b", "--format", "csv").endswith(
        "01:00:00Z,2.5,2.0\n"
    )
    assert json.loads(remote("results", "sql", "select count(*) as n from meters", "--json")) == [{"n": 2}]
    remote("devices", "set", "{a.b: {group: 1}}")
    assert '{"group": "1"}' in remote("devices", "list")
    assert "hw_" in remote("tokens", "add", "for a device", "push", "read", "--days", "3")
    assert "stopped" in remote("runs", "stop", "my-flow")
    assert "meters" in remote("devices", "erase", "a.b")
    remote("me", "password", typed=f"{PASSWORD}\n{PASSWORD}!\n")
    assert "administrator" in remote("backup", "b.tar", status=2) and not Path("b.tar").exists()
    remote("logout")
    assert "log in again" in remote("runs", "list", status=2)


def test_every_operation_has_a_command(remote, server, monkeypatch):
    monkeypatch.setenv("HEADWATER_URL", server.url)
    for methods in server.admin.do("GET", "/openapi.json")["paths"].values():
        for operation in methods.values():
            with pytest.raises(SystemExit, match="0"):
                remote(*operation["operationId"].split("_"), "--help")


def test_beyond_loopback_it_wants_tls(tmp_path, capsys):
    assert main(["serve", f"--state={tmp_path}/s", f"--port={free_port()}", "--host=0.0.0.0"]) == 2
    assert "unencrypted" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_it_serves_tls_and_a_lost_password_can_be_reset(remote, tmp_path, capsys):
    server = Headwater("--certificate=server.pem")
    server.start()
    try:
        url = server.url.replace("http", "https")
        assert "cannot be reached" in remote("login", url, "admin", status=2)
        assert main(["reset-password", "admin", f"--state={server.state}"]) == 0
        remote("login", url, "admin", "--ca", server.ca, typed=capsys.readouterr().out)
        remote("users", "set", "ann", "--password", typed=PASSWORD)
        remote("orgs", "set", "site", "--addresses", "broker.example.org:8883", "--runs", "3")
        remote("members", "set", "ann", "editor", "--in", "site")
        assert "editor" in remote("members", "list", "--in", "site") and "runs: 3" in remote("orgs", "show", "site")
        remote("backup", "b.tar")
        assert Path("b.tar").stat().st_mode & 0o077 == 0 and server.state.stat().st_mode & 0o077 == 0
    finally:
        server.__exit__()
