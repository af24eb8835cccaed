"""The options that the commands on files share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError
from headwater.flow.cluster import Cluster

WHAT, MODEL, PLACE, READING, RUNNING = (
    Parameter(group=Group.create_ordered(title))
    for title in ("What to do", "The model", "Weather and calendar", "How to read the files", "Output and state")
)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the files.

    Args:
        timezone: The zone of local days and of stamps without an offset, like Europe/London; by default UTC.
        stamps_in: The zone of stamps without an offset, if that is another, like UTC or UTC+1.
        kind: COLUMN=gauge, state, amount or counter. Repeatable.
        time: The column of stamps, or several like "Date + Time".
        key: A column that names the device; {file} for each file's name; or none. Repeatable.
        time_format: day-first, month-first, year-first, epoch-s, epoch-ms, excel, or a pattern like "%d/%m/%Y %H:%M".
        stamp: Whether a stamp is the end (the default) or the start of its interval.
        interval: The length of that interval, if it cannot be inferred.
        first_time: For rows without stamps, the first one's. The others follow at each --interval.
        ties: Of a device's rows with one stamp, keep all, or only the last.
        delay: How long after its time a reading becomes known, like 24h.
        layout: wide means a column per device.
        value: What to call readings that have no name.
        missing: A value that means "no reading", like -999. Repeatable.
        sentinels: keep takes undeclared values like -999 for readings.
        ignore: A column not to read. Repeatable.
        decimal: The decimal mark.
        table: Which sheet, which file in a zip, or which of several tables side by side.
        lines: The lines that hold the table, from its header on, like 5- or 5-800.
        names: All columns' names, with commas between them.
        separator: Of cells: a sign, tab or space.
        encoding: Of text that is not Unicode, like cp1252.
        rows: In JSON, the field that holds the list of rows.
    """

    timezone: str | None = None
    stamps_in: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    kind: tuple[str, ...] = ()
    time: str | None = None
    key: Annotated[list[str] | None, Parameter(json_list=False, json_dict=False)] = None
    time_format: str | None = None
    stamp: Literal["end", "start"] | None = None
    interval: str | None = None
    first_time: str | None = None
    ties: Literal["keep", "last"] | None = None
    delay: str | None = None
    layout: Literal["long", "wide"] | None = None
    value: str | None = None
    missing: Annotated[tuple[str, ...], Parameter(allow_leading_hyphen=True)] = ()
    sentinels: Literal["reject", "keep"] | None = None
    ignore: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None
    table: str | None = None
    lines: str | None = None
    names: str | None = None
    separator: str | None = None
    encoding: str | None = None
    rows: str | None = None

    def options(self) -> dict[str, Any]:
        names = self.names and [name.strip() for name in self.names.split(",")]
        return vars(self) | {"kind": pairs(self.kind, "--kind", "kwh=counter"), "names": names}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Forecasting:
    """What to forecast.

    Args:
        target: The column to forecast, if there are several.
        horizon: How far ahead, from 1s to 2w; by default 24h.
        every: How often to issue; by default the horizon. 24h is at midnight UTC, 1d at local midnight.
        at: Issue daily at this local time, like 09:00.
        for_: Forecast that local day, in place of a horizon.
        step: Resample to this step first, like 1h.
    """

    target: str | None = None
    horizon: str | None = None
    every: str | None = None
    at: str | None = None
    for_: Literal["today", "tomorrow"] | None = None
    step: str | None = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Place:
    """Weather and calendar.

    Args:
        with_: A file of weather, measured or forecast, or of other covariates. Repeatable.
        weather: Fetch the weather for --location from open-meteo, met-norway or bright-sky.
        contact: Your email address, which met-norway demands.
        with_delay: How long after their time, or their issue, those rows become known.
        ahead: A file that is known in advance, such as a tariff or a shift plan. Repeatable.
        holidays: Whose public holidays apply, like SE or GB-ENG.
        closed: A further day off, or a range like 2024-12-24..2025-01-02. Repeatable.
        location: Degrees north and east, like 52.2,0.1, for the position of the sun.
        devices: A table that gives each key its timezone, holidays, location or weather station.
    """

    with_: tuple[str, ...] = ()
    weather: str | None = None
    contact: str | None = None
    with_delay: str | None = None
    ahead: tuple[str, ...] = ()
    holidays: str | None = None
    closed: tuple[str, ...] = ()
    location: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    devices: str | None = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Output:
    """Output.

    Args:
        out: The folder for the results, or an s3:// address; by default out.
        format: Of the tables; by default parquet.
        threads: By default, one for each core.
    """

    out: Path = Path("out")
    format: Literal["parquet", "csv"] = "parquet"
    threads: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "out", path_of(self.out))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class OnCluster:
    """On a cluster.

    Args:
        cluster: Run on Ray: its head's HOST:PORT, or local.
        workers: How many; by default one for each of its cores. A live run follows the lag between bounds like 2-8.
        storage: A folder or an s3:// address that all its nodes reach. On files, by default that of the output.
    """

    cluster: str | None = None
    workers: str | None = None
    storage: str | None = None

    def chosen(self) -> Cluster | None:
        if self.cluster is None and (self.workers or self.storage):
            raise HeadwaterError("--workers and --storage are for a --cluster. Name one, or give --cluster local")
        return None if self.cluster is None else Cluster(self.cluster, self.workers, self.storage)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Running(OnCluster, Output):
    """Output and state.

    Args:
        state: Keep what was learned in this folder, and go on from it.
        relearn: Start over from the history in that folder.
    """

    state: Path | None = None
    relearn: bool = False

    def options(self) -> dict[str, Any]:
        return {"state": self.state, "relearn": self.relearn, "threads": self.threads, "cluster": self.chosen()}


def pairs(values: tuple[str, ...], option: str, example: str) -> dict[str, str]:
    for value in values:
        if "=" not in value.strip("="):
            raise HeadwaterError(f'{option} "{value}" must be written like {example}')
    return dict(value.rsplit("=", 1) for value in values)


@contextmanager
def settings_as_options(options: Mapping[str, Any]) -> Iterator[None]:
    """Messages name a flow's settings. Somebody who wrote no flow knows them as options."""

    def option(found: re.Match[str]) -> str:
        name, value = found[1], (found[2] or "").replace("[]", "none")
        known = name in (*options, "state", "threads", "workers", "storage") or f"{name}_" in options
        return f"--{name.replace('_', '-')} {value}".strip() if known else found[0]

    try:
        yield
    except HeadwaterError as error:
        message = re.sub(r'^(source|step|sink) "[\w-]+": ', "", str(error), flags=re.MULTILINE)
        message = re.sub(r"`(\w+)(?:: (\S+))?`", option, message).replace("Resample first", "Use a longer --step")
        raise HeadwaterError(message) from None


def parameters(values: tuple[str, ...]) -> dict[str, Any]:
    """Each value is read as in a flow file."""
    from headwater.flow.document import parse_document

    given = pairs(values, "--set", "meters=[a,b]")
    return {name: parse_document(text.encode(), Path(f"--set {name}"))[0] for name, text in given.items()}
