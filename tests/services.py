"""Real databases, Home Assistant, and small web servers on loopback, for the tests and the benchmarks."""

import json
import os
import queue
import shutil
import signal
import subprocess
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import httpx
import polars as pl
import psycopg
from servers import PASSWORD, USER, Server, eventually, free_port, payload
from websockets.protocol import State
from websockets.sync import client, server

POSTGRES = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
USUAL = ("key", "time", "x", "mode")
HOME_ASSISTANT = Path(__file__).parents[1] / ".tools/home-assistant/bin/python"


class Table(NamedTuple):
    settings: dict
    """For a source or a sink."""
    write: Callable
    """Takes rows with key, time, x and mode."""
    read: Callable


class Influx(Server):
    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        (self.folder / "influxdb.conf").write_text(f"""
            reporting-enabled = false
            reporting-disabled = true
            bind-address = "127.0.0.1:{free_port()}"
            [meta]
            dir = "meta"
            [data]
            dir = "data"
            wal-dir = "wal"
            query-log-enabled = false
            [monitor]
            store-enabled = false
            [http]
            bind-address = "127.0.0.1:{self.port}"
            auth-enabled = true
            log-enabled = false
        """)
        self.command = ["influxd", "-config", "influxdb.conf"]
        self._api = httpx.Client(base_url=self.url, auth=(USER, PASSWORD), headers={"Connection": "close"}, timeout=60)

    def __enter__(self):
        self.start()
        self.ask(f"CREATE USER {USER} WITH PASSWORD '{PASSWORD}' WITH ALL PRIVILEGES")
        return self

    def ask(self, query, database=""):
        reply = self._api.post("query", data={"q": query, "db": database})
        (result,) = reply.raise_for_status().json()["results"]
        assert "error" not in result, result
        found = result.get("series", [{"columns": [], "values": []}])[0]
        return [dict(zip(found["columns"], row, strict=True)) for row in found["values"]]

    def write(self, database, lines):
        self._api.post(f"write?db={database}", content=lines).raise_for_status()

    def table(self):
        self.ask(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")

        def line(row):
            key = row["key"].replace(" ", "\\ ").replace("=", "\\=")
            mode = json.dumps(row["mode"], ensure_ascii=False)
            return f"rows,device={key} x={row['x']},mode={mode} {round(row['time'].timestamp() * 1e6) * 1000}"

        def read():
            rows = pl.DataFrame(self.ask("SELECT * FROM rows", name), infer_schema_length=None)
            stamps = pl.selectors.matches("^(time|issued)$").str.to_datetime(time_zone="UTC")
            rows = rows.with_columns(stamps, pl.selectors.integer().cast(float))
            return rows.select(pl.selectors.by_name(dict.fromkeys([*filter(rows.__contains__, USUAL), *rows.columns])))

        settings = {"type": "influxdb", "url": self.url, "database": name, "measurement": "rows"}
        login = {"username": USER, "password": "$SECRET"}
        return Table(settings | login, lambda rows: self.write(name, "\n".join(map(line, rows))), read)


class Postgres(Server):
    account = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root

    def __init__(self):
        super().__init__()
        (self.folder / "password").write_text(PASSWORD)
        if self.account:
            shutil.chown(self.folder, self.account)
        create = [
            POSTGRES / "initdb",
            "-U",
            USER,
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "-E",
            "UTF8",
            "-N",
            "data",
        ]
        subprocess.run(create, check=True, capture_output=True, cwd=self.folder, user=self.account)
        self.url = f"postgresql://{USER}@127.0.0.1:{self.port}/postgres"
        self.command = [POSTGRES / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def kill(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def _listens(self):
        with suppress(psycopg.OperationalError):
            return super()._listens() and self.ask("SELECT 1")

    def ask(self, query, *rows):
        with psycopg.connect(self.url, password=PASSWORD, row_factory=psycopg.rows.dict_row) as connection:
            if rows:
                return connection.cursor().executemany(query, rows)
            cursor = connection.execute(query)
            return cursor.description and cursor.fetchall()

    def table(self):
        name = f"t{uuid.uuid4().hex}"

        def write(rows):
            self.ask(f"CREATE TABLE IF NOT EXISTS {name} (key text, time timestamptz, x real, mode varchar)")
            self.ask(f"INSERT INTO {name} VALUES (%(key)s, %(time)s, %(x)s, %(mode)s)", *rows) if rows else None

        def read():
            if not self.ask(f"SELECT 1 FROM pg_tables WHERE tablename = '{name}'"):
                return pl.DataFrame()
            rows = pl.DataFrame(self.ask(f"SELECT * FROM {name}"), infer_schema_length=None)
            return rows.with_columns(pl.selectors.datetime().dt.convert_time_zone("UTC"))

        return Table({"type": "postgres", "url": self.url, "password": "$SECRET", "table": name}, write, read)


class HomeAssistant(Server):
    def __init__(self, broker):
        super().__init__()
        self.url, self.broker = f"http://127.0.0.1:{self.port}", broker
        script = Path(__file__).with_name("home_assistant.py")
        self.command = [HOME_ASSISTANT, "-P", script, str(self.port), str(broker.port)]

    def start(self):
        super().start()
        self.token = (self.folder / "token").read_text()
        self._api = httpx.Client(base_url=f"{self.url}/api", headers={"Authorization": f"Bearer {self.token}"})
        eventually(lambda: self._api.get("config").json()["state"] == "RUNNING")

    def set(self, entity, state, **attributes):
        self._api.post(f"states/{entity}", json={"state": state, "attributes": attributes}).raise_for_status()

    def said(self):
        return f"{(self.folder / 'output').read_text()} {list(self.states())}"

    def states(self):
        return {state["entity_id"]: state for state in self._api.get("states").json()}

    def ask(self, type_, **fields):
        with client.connect(f"ws://127.0.0.1:{self.port}/api/websocket") as connection:
            for message in ({"type": "auth", "access_token": self.token}, {"id": 1, "type": type_, **fields}):
                connection.recv()
                connection.send(payload(message))
            reply = json.loads(connection.recv())
        assert reply["success"], reply
        return reply["result"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        self.server.asked.append((query, self.headers))
        self._answer(self.server.status, self.server.reply(query) if callable(self.server.reply) else self.server.reply)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = self.server.status(body) if callable(self.server.status) else self.server.status
        self.server.asked.append((body, self.headers))
        self.server.posted += [body] * (status == 200)
        self._answer(status, self.server.reply(body) if callable(self.server.reply) else self.server.reply)

    def _answer(self, status, reply):
        self.send_response(status)
        for header in (*self.server.headers.items(), ("Connection", "close")):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    """Its `reply` and its `status` may be functions of what is posted, and the first also of a query."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.asked, self.posted, self.status, self.headers, self.reply = [], [], 200, {}, {}
        self.url = f"http://127.0.0.1:{self.server_port}/data"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class WebSockets:
    """It sends what is published to whoever is connected, or else to whoever comes next. None hangs up."""

    def __init__(self):
        self.heard, self._waiting = [], queue.SimpleQueue()
        self._server = server.serve(self._serve, "127.0.0.1", 0)
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}/stream"
        threading.Thread(target=self._server.serve_forever).start()

    def publish(self, messages):
        for message in messages:
            self._waiting.put(message and payload(message))

    def close(self):
        self._server.shutdown()

    def _serve(self, connection):
        self.heard.append(connection.request.headers.get("Authorization"))
        with suppress(Exception):
            while True:
                with suppress(TimeoutError):
                    self.heard.append(connection.recv(0.02))
                while not self._waiting.empty() and connection.state is State.OPEN:
                    if (message := self._waiting.get()) is None:
                        return
                    connection.send(message)
