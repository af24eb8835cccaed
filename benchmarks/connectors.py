"""Writing to each database beside its own bulk client, reading it back, and the rates of the connectors on the web."""

import os
import subprocess
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
import polars as pl
from measuring import finish, show
from running import Process, Thread
from servers import PASSWORD, USER, free_port
from services import POSTGRES, Influx, Postgres, Web, WebSockets

import headwater as hw

KEYS, ROWS, REPEATS = 1000, 2_000_000, 3
COLUMNS = ["load", "voltage", "temperature"]
os.environ["SECRET"] = os.environ["PGPASSWORD"] = PASSWORD

random, places = np.random.default_rng(0), pl.int_range(ROWS, eager=True)
rows = pl.DataFrame(
    {
        "key": "meter-" + (places % KEYS).cast(pl.String),
        "time": ((1_700_000_000 + places // KEYS * 60) * 10**6).cast(pl.Datetime("us", "UTC")),
        **{name: random.normal(100, 20, ROWS).round(3) for name in COLUMNS},
    }
)


def taken(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def by_psql(server, table, folder):
    name, columns = table.settings["table"], ", ".join(f"{name} float8" for name in COLUMNS)
    server.ask(f"CREATE TABLE {name} (key text, time timestamptz, {columns})")
    command = [POSTGRES / "psql", "-q", server.url, "-c", f"\\copy {name} FROM '{folder}/rows.csv' CSV"]
    return taken(subprocess.check_call, command)


def by_influx(server, table, folder):
    file = folder / "import.txt"
    head = f"# DML\n# CONTEXT-DATABASE: {table.settings['database']}\n"
    file.write_bytes(head.encode() + (folder / "rows.line").read_bytes())
    login = ["-host", "127.0.0.1", "-port", str(server.port), "-username", USER, "-password", PASSWORD]
    return taken(lambda: subprocess.run(["influx", *login, "-import", "-path", file], check=True, capture_output=True))


def on_files(server, table, folder):
    source = {"type": "file", "path": folder / "in/rows.parquet"}
    return taken(hw.run, {"sources": {"rows": source}, "sinks": {"out": table.settings | {"input": "rows"}}})


def live(server, table, folder):
    """A backlog that has built up while the database was down."""
    source = {"type": "folder", "path": str(folder / "in"), "lateness": "0s"}
    flow = {"sources": {"rows": source}, "sinks": {"out": table.settings | {"input": "rows"}}}
    server.stop()
    with TemporaryDirectory() as state, Thread(flow, Path(state)) as run:
        run.wait(lambda: run.status().read.get("rows") == ROWS)
        server.start()
        first = run.wait(lambda: (status := run.status()).sent["out"] and status)
        last = run.wait(lambda: (status := run.status()).sent["out"] == ROWS and status)
    return (last.uptime - first.uptime) * ROWS / (ROWS - first.sent["out"])


with TemporaryDirectory() as name:
    (folder := Path(name)).joinpath("in").mkdir()
    rows.write_parquet(folder / "in/rows.parquet")
    rows.write_csv(folder / "rows.csv", include_header=False)
    fields = pl.concat_str([f"{name}=" + pl.col(name).cast(pl.String) for name in COLUMNS], separator=",")
    lines = rows.select("rows,key=" + pl.col("key"), fields.alias("fields"), pl.col("time").dt.epoch("ns"))
    lines.write_csv(folder / "rows.line", include_header=False, separator=" ", quote_style="never")
    for kind, peer, client in ((Postgres, by_psql, "psql's \\copy"), (Influx, by_influx, "influx -import")):
        with kind() as server:
            ways = {client: peer, "live, from the outbox": live, "a whole run on a file": on_files}
            times = {way: [] for way in ways}
            for _ in range(REPEATS):
                for way, write in ways.items():
                    times[way].append(write(server, table := server.table(), folder))
            for way, own in times.items():
                show(f"{kind.__name__}: {way}", ROWS / min(own), "rows/s")
                if way != client:
                    show("  over the bulk client's", min(times[client]) / min(own), "times", at_least=0.7)
            show(f"{kind.__name__}: reading", ROWS / taken(hw.run, {"sources": {"rows": table.settings}}), "rows/s")

    port = free_port()
    with Process({"sources": {"rows": {"type": "http", "listen": port}}}, folder).listening() as run:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            for size, part in ((0, rows[:5000]), (1, rows[5000:7000]), (5000, rows[7000:507_000])):
                bodies = [batch.write_json() for batch in part.iter_slices(size or 1000)]
                seconds = taken(lambda: [client.post("/", content=body).raise_for_status() for body in bodies])  # noqa: B023
                if size:
                    show(f"HTTP push, {size:,} to a request", part.height / seconds, "rows/s")
                else:
                    run.rows("rows", part.height)

    with closing(WebSockets()) as server, TemporaryDirectory() as state:
        with Process({"sources": {"rows": {"type": "websocket", "url": server.url}}}, Path(state)).listening() as run:
            server.publish(rows[:1000].write_ndjson().splitlines())
            run.rows("rows", 1000)
            server.publish(rows[1000:201_000].write_ndjson().splitlines())
            seconds = taken(run.wait, lambda: run.status().read["rows"] == 201_000)
            show("WebSocket, a row to a message", 200_000 / seconds, "rows/s")

    with Web() as web:
        for size, count in ((1, 2000), (1000, 200_000)):
            sinks = {"out": {"type": "webhook", "input": "rows", "url": web.url, "batch": size}}
            seconds = taken(hw.run, {"sources": {"rows": {"type": "input"}}, "sinks": sinks}, {"rows": rows[:count]})
            show(f"Webhook, {size:,} to a request", count / seconds, "rows/s")
finish()
