"""The commands around live runs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from headwater.cli.terminal import compiling_announced, printable, progress, show, status_line
from headwater.flow.cluster import Cluster

if TYPE_CHECKING:
    from headwater.flow.flow import Flow

_ROWS_SHOWN = 60


def run_live(
    flow: "Flow",
    state: Path | None,
    inputs: dict[str, list[str]],
    relearn: bool,
    metrics: str | None,
    cluster: Cluster | None,
) -> None:
    from headwater.api.live import run_live

    try:
        with compiling_announced():
            last = run_live(
                flow,
                state,
                inputs=inputs,
                relearn=relearn,
                metrics=metrics,
                cluster=cluster,
                show=lambda s: status_line(s.line()),
            )
    finally:
        status_line("")
    print(printable(last.line()), file=sys.stderr)


def query(
    text: str, /, *, state: Path, sparql: bool = False, format: Literal["table", "csv", "json"] = "table"
) -> None:
    """Run SQL on the store, or SPARQL on the knowledge graph, even while a run is writing to it.

    Args:
        text: A query in DuckDB's SQL. "show tables" lists the tables.
        state: The state folder. For SPARQL, also a folder that detect wrote, or a Turtle file.
        sparql: The query is in SPARQL.
        format: By default a table for reading, which shows the first and last rows of a long answer.
    """
    import polars as pl

    from headwater.api import graph
    from headwater.api.query import query
    from headwater.formats.writing import csv_text

    answer = (graph.sparql if sparql else query)(state, text)
    if format == "table":
        texts = pl.col(pl.String).map_elements(printable, pl.String)
        short = (
            answer if answer.height <= _ROWS_SHOWN else pl.concat([answer.head(_ROWS_SHOWN), answer.tail(_ROWS_SHOWN)])
        )
        looks = {"tbl_hide_dataframe_shape": True, "tbl_hide_column_data_types": True, "fmt_float": "full"}
        with pl.Config(tbl_rows=_ROWS_SHOWN, tbl_cols=-1, tbl_width_chars=-1, fmt_str_lengths=200, **looks):  # type: ignore[arg-type]
            print(short.with_columns(texts).rename(printable))
        print(f"{answer.height:,} row{'s' * (answer.height != 1)}")
    else:
        sys.stdout.write(csv_text(answer) if format == "csv" else answer.write_ndjson())


def graph(*, state: Path) -> None:
    """Print the knowledge graph of devices, clusters and events, as Turtle.

    Args:
        state: The state folder.
    """
    from headwater.api.graph import turtle

    sys.stdout.buffer.write(turtle(state).encode())


def replay(
    files: list[str],
    /,
    *,
    to: Annotated[str, Parameter(allow_leading_hyphen=True)],
    speed: float = 1,
    now: bool = False,
    delay: str | None = None,
    arrived: str | None = None,
    time: str | None = None,
    key: list[str] | None = None,
    timezone: str | None = None,
    time_format: str | None = None,
    layout: Literal["long", "wide"] | None = None,
    username: str | None = None,
    password_from: str | None = None,
    ca: str | None = None,
    mqtt_version: Literal["5", "3.1.1"] | None = None,
) -> None:
    """Play files to a broker as JSON messages, in the order and at the pace at which their rows became known.

    Args:
        files: CSV or Parquet files of readings or of forecasts.
        to: Like mqtt://host:1883/meters/{key} or kafka://host:9092/meters, or - for standard output. The topic is by
            default readings/{key} for MQTT, and readings for Kafka. With {file} in it, which stands for a file's name,
            several tables are played together.
        speed: How many times as fast as real time; by default 1. inf does not wait at all.
        now: Move and squeeze the stamps, so that each row is sent at its own time.
        delay: How long after its time, or its issue, a row became known.
        arrived: The column that says when each row became known.
        time: The column of stamps, if it cannot be inferred.
        key: The column that names the device, if it cannot be inferred. Repeatable.
        timezone: The zone of stamps without an offset; by default UTC.
        time_format: For stamps that are not ISO 8601: a pattern like "%d/%m/%Y %H:%M", epoch-s or epoch-ms.
        layout: wide means a column per device.
        username: For the broker.
        password_from: The environment variable that holds the password.
        ca: For mqtts:// or kafkas://, the file of the authority that signed the broker's certificate.
        mqtt_version: By default 5.
    """
    from headwater.api.replay import replay

    reading = {"delay": delay, "arrived": arrived, "time": time, "key": key, "timezone": timezone}
    reading |= {"time_format": time_format, "layout": layout}
    sink = {"username": username, "password": password_from and f"${password_from}", "tls": ca and {"ca": ca}}
    sink["version"] = mqtt_version if mqtt_version != "5" else None
    with progress() as update:
        sent, unreadable = replay(files, to, speed, _given(reading), _given(sink), now, update)
    print(f"Sent {sent:,} rows." + f" {unreadable:,} more could not be read." * bool(unreadable), file=sys.stderr)


def status(*, state: Path) -> int:
    """Say how a live run is doing. The exit status is 0 only if it is running and has no problem.

    Args:
        state: Its state folder.
    """
    from headwater.live.status import Requests
    from headwater.store.folder import StateFolder

    found = Requests(StateFolder(state)).status()
    print(printable(found.line()))
    return int(bool(found.problems))


def verify(*, state: Path) -> int:
    """Replay a live run's input log, and compare the results with what went out. The exit status is 1 if they differ.

    Args:
        state: Its state folder. The run may be under way.
    """
    from headwater.api.live import verify

    with compiling_announced():
        verdict = verify(state)
    lines = [("Replayed", f"{verdict.since:%Y-%m-%d %H:%M:%S} to {verdict.until:%Y-%m-%d %H:%M:%S} UTC")]
    for found in verdict.comparisons:
        outcome = f"{found.different:,} differ, such as: {found.example}" if found.different else "no difference"
        lines.append(("DIFFERENT" if found.different else "Same", f"{found.what}: {found.rows:,} rows, {outcome}"))
    show(lines)
    return int(not verdict.same)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}
