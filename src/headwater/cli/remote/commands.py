"""The commands for everyday work, beside those that the server describes."""

import json
import re
import sys
import textwrap
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlencode

from headwater.cli.options import pairs, parameters
from headwater.cli.remote.client import Client, StatusError
from headwater.cli.remote.operations import add_operations, org_of, password
from headwater.cli.terminal import printable, progress
from headwater.core.errors import HeadwaterError

_CELLS_AT_ONCE = 100_000


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise HeadwaterError(f"{message}. See: {self.prog} --help")


def run(words: list[str]) -> None:
    client, common = Client.remembered(), _Parser(add_help=False)
    common.add_argument("--in", dest="within", metavar="ORG", help="the organisation, if you are in several")
    common.add_argument("--json", action="store_true", help="print the server's answer as it is")
    parser = _Parser(
        prog="headwater remote", description="Once you have logged in, this lists all that the server can do."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for function, arguments in _EVERYDAY.items():
        own = commands.add_parser(
            function.__name__, help=function.__doc__, description=function.__doc__, parents=[common]
        )
        own.set_defaults(do=function)
        for name, options in arguments.items():
            own.add_argument(name, **options)
    if not words or words[0] not in commands.choices:
        if client.url:
            add_operations(commands, client.ask("GET", "/openapi.json"), common)
        elif words and not words[0].startswith("-"):
            raise HeadwaterError("first log in, with: headwater remote login URL USER")
    given = parser.parse_args(words or ["--help"])
    if not client.url and given.do is not login:
        raise HeadwaterError("first log in, with: headwater remote login URL USER")
    client.org = given.within or client.org
    given.do(client, given)


def login(_: Client, given: Namespace) -> None:
    """Log in, and remember the token. Or set HEADWATER_URL and HEADWATER_TOKEN."""
    client = Client(given.url, org=given.within or "", ca=str(Path(given.ca).resolve()) if given.ca else "")
    client.token = client.ask("POST", "/login", json={"user": given.user, "password": password("Password: ")})["token"]
    client.remember()
    print(f"Logged in to {given.url} as {given.user}.", file=sys.stderr)


def deploy(client: Client, given: Namespace) -> None:
    """Store a flow file, and make or update a pipeline from it."""
    flow, org = re.sub("[^a-z0-9_-]+", "-", given.flow.stem.lower()).strip("-_"), org_of(client)
    text, path = given.flow.read_text(encoding="utf-8-sig"), f"/orgs/{org}/pipelines/{given.name or flow}"
    wanted = {name: getattr(given, name) for name in ("memory", "site", "label", "workers", "devices", "rate")}
    wanted = {name: own for name, own in (wanted | {"parameters": parameters(tuple(given.set))}).items() if own}
    plan = client.ask("POST", f"{path}/plan", json={"flow": flow, "text": text, **wanted})
    if given.plan:
        lines = [json.dumps(plan)] if given.json else list(_plan_lines(plan))
        print("\n".join(map(printable, lines or ["It has no `site` or `label`, so all of it runs on the server."])))
        return
    for line in _plan_lines(plan):
        print(printable(line), file=sys.stderr)
    version = client.ask("PUT", f"/orgs/{org}/flows/{flow}", json={"text": text})["version"]
    made = client.ask("PUT", path, json={"flow": flow, "version": version, **wanted})
    print(json.dumps(made) if given.json else f'Pipeline "{made["name"]}", version {made["version"]}: {made["stage"]}')


def _plan_lines(plan: dict[str, Any]) -> Iterator[str]:
    """Sites that are placed alike are shown once."""
    alike: dict[tuple[str, bool], list[dict[str, Any]]] = {}
    for part in plan["parts"]:
        alike.setdefault((part["part"], part["host"] == "cloud"), []).append(part)
    for first, *more in alike.values():
        where = "in the cloud" if first["host"] == "cloud" else f"on {first['host']}"
        site = f" for {first['site']}" * bool(first["site"]) + f", and likewise for {len(more):,} more" * bool(more)
        yield f"{first['part']}: {where}{site}"
        yield f"  runs   {', '.join(first['runs']) or 'nothing'}"
        yield from (f"  sends  {sent}" for sent in first["sends"])
        yield from textwrap.wrap(first["why"], 110, initial_indent="  why    ", subsequent_indent=" " * 9)
    yield from (f"warning: {warning}" for warning in plan["warnings"])


def push(client: Client, given: Namespace) -> None:
    """Read files as `headwater inspect` does, and push their rows to a stream. It is made if it is not there."""
    import polars as pl

    from headwater.api.read import read
    from headwater.core.keys import KEYLESS

    reading = {name: value for name in _READING if (value := getattr(given, name))}
    with warnings.catch_warnings(record=True) as remarks:
        rows, path = read(given.files, **reading), f"/orgs/{org_of(client)}/streams/{given.stream}"
    for remark in remarks:
        print(printable(str(remark.message)), file=sys.stderr)
    rows = rows.with_columns(key=pl.lit(given.device)) if given.device else rows
    rows, keyless = (
        rows.sort("issued" if "issued" in rows else "time", maintain_order=True),
        (rows["key"] == KEYLESS).all(),
    )
    try:
        client.ask("POST", f"{path}/readings", content=b"[]")
    except StatusError as error:
        if error.status != 404:
            raise
        columns = {name: {"kind": kind} for name, kind in pairs(tuple(given.kind), "--kind", "kwh=counter").items()}
        client.ask("PUT", path, json={"settings": {"columns": columns} | ({"key": []} if keyless else {})})
        print(f'Made the stream "{given.stream}"' + ", whose rows apply to all devices" * keyless, file=sys.stderr)
    else:
        with suppress(StatusError):  # a token may be for pushing alone
            settings = client.ask("GET", path.replace("/streams/", "/runs/"))["wanted"]["settings"]
            if keyless and settings.get("key") != []:
                raise HeadwaterError("the files name no device, and the stream has devices. Give --device or --key")
        if given.kind:
            raise HeadwaterError("--kind is for a new stream. Change this one with: headwater remote streams set")
    with progress() as update:
        for start in range(0, rows.height, size := max(1, _CELLS_AT_ONCE // rows.width)):
            client.ask("POST", f"{path}/readings", content=rows[start : start + size].write_json())
            update("Pushing", start / rows.height)
    print(f"Pushed {rows.height:,} rows.", file=sys.stderr)


def watch(client: Client, given: Namespace) -> None:
    """Print a table's new rows as lines of JSON, until Ctrl-C."""
    from websockets.exceptions import InvalidStatus, WebSocketException
    from websockets.sync.client import connect

    path = f"/orgs/{org_of(client)}/results/{given.name}/{given.table}/live?{urlencode({'key': given.key}, True)}"
    options: dict[str, Any] = {"additional_headers": {"Authorization": f"Bearer {client.token}"}, "max_size": None}
    options |= {"ssl": client.tls} if client.url.startswith("https") else {}
    try:
        with connect("ws" + client.url.rstrip("/").removeprefix("http") + path, **options) as socket:
            for message in socket:
                print(
                    "\n".join(printable(json.dumps(row, ensure_ascii=False)) for row in json.loads(message)), flush=True
                )
    except InvalidStatus as error:
        raise HeadwaterError(json.loads(error.response.body or b"{}").get("error", str(error))) from None
    except WebSocketException as error:
        raise HeadwaterError(f"the connection has ended: {error}") from None


_READING = ("time", "key", "timezone", "time_format", "layout", "stamp")
_EVERYDAY: dict[Any, dict[str, dict[str, Any]]] = {
    login: {"url": {}, "user": {}, "--ca": {"help": "the authority that signed the server's certificate"}},
    deploy: {
        "flow": {"type": Path},
        "--name": {"help": "of the pipeline; by default the file's"},
        "--set": {"action": "append", "default": [], "metavar": "NAME=VALUE", "help": "a parameter; repeatable"},
        "--memory": {"help": "the most that its state may take, like 1GB"},
        "--site": {"help": "run it with the gateways of this site"},
        "--label": {"help": "run it at every site where an agent has this label"},
        "--workers": {"help": "run it on the server's cluster, with so many, like 4 or 2-8"},
        "--devices": {"type": int, "help": "for placing `auto` steps: about how many a site has; by default 50"},
        "--rate": {"type": float, "help": "likewise, its readings a second; by default 5"},
        "--plan": {"action": "store_true", "help": "only show where its parts would run, and why"},
    },
    push: {
        "stream": {},
        "files": {"nargs": "+"},
        "--kind": {"action": "append", "default": [], "metavar": "COLUMN=counter", "help": "for a new stream"},
        "--device": {"help": "the key, for a file of one device"},
        **{f"--{name.replace('_', '-')}": {"help": "as for headwater inspect"} for name in _READING},
    },
    watch: {"name": {}, "table": {}, "--key": {"action": "append", "default": [], "help": "a device; repeatable"}},
}
