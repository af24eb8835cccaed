"""A command for each operation of an OpenAPI description."""

import getpass
import json
import os
import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from headwater.cli.remote.client import Client
from headwater.cli.terminal import printable, show_table
from headwater.core.errors import HeadwaterError
from headwater.flow.document import dump_document, parse_document

_WHOLE = ("text", "problems", "detail", "columns", "steps", "limits", "wanted", "attributes")
_BINARY = "application/octet-stream"


def add_operations(commands: Any, description: dict[str, Any], common: ArgumentParser) -> None:
    """An operation like `runs_start` becomes `runs start`. What it must have is positional."""
    groups: dict[str, Any] = {}
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            group, _, verb = operation["operationId"].partition("_")
            text = " ".join(operation.get("description", "").split())
            if group in commands.choices and not verb:
                continue
            if verb and group not in groups:
                groups[group] = commands.add_parser(group, help=_verbs(description, group)).add_subparsers(
                    required=True
                )
            parser = groups.get(group, commands).add_parser(
                verb or group, help=text, description=text, parents=[common]
            )
            fields = _fields(operation, description["components"]["schemas"])
            for field in fields:
                _add_field(parser, field)
            if _BINARY in operation["responses"].get("200", {}).get("content", ()):
                parser.add_argument("out", type=Path, help="the file to write")
            parser.set_defaults(do=partial(_call, method, path, fields))


def _verbs(description: dict[str, Any], group: str) -> str:
    ids = [own["operationId"].partition("_") for methods in description["paths"].values() for own in methods.values()]
    return ", ".join(verb for own, _, verb in ids if own == group)


def _fields(operation: dict[str, Any], schemas: dict[str, Any]) -> list[dict[str, Any]]:
    fields = [field | field["schema"] for field in operation.get("parameters", ()) if field["name"] != "org"]
    if operation["operationId"].startswith("orgs_") and "parameters" in operation:
        fields.insert(0, {"name": "org", "in": "path", "required": True, "type": "string"})
    for kind, content in operation.get("requestBody", {}).get("content", {}).items():
        if kind == _BINARY or "$ref" not in content["schema"]:
            fields.append({"name": "file", "in": "content", "required": True, "type": "string"})
            continue
        body = schemas[content["schema"]["$ref"].rpartition("/")[2]]
        for name, schema in body["properties"].items():
            fields.append(schema | {"name": name, "in": "json", "required": name in body.get("required", ())})
    # Of something that may also be null, the other type counts.
    return [next(iter(field.get("anyOf", ())), {}) | field for field in fields]


def _add_field(parser: ArgumentParser, field: dict[str, Any]) -> None:
    name, type_, text = field["name"], field.get("type"), field.get("description", "").replace("%", "%%")
    options: dict[str, Any] = {"default": SUPPRESS, "help": text, "choices": field.get("enum")}
    if field.get("format") == "password":
        if not field["required"]:
            parser.add_argument(f"--{name}", action="store_true", default=SUPPRESS, help=f"ask for it. {text}")
        return
    if type_ == "boolean":
        options = {"default": SUPPRESS, "help": text, "action": BooleanOptionalAction}
    elif type_ == "array":
        options |= {"nargs": "+" if field["required"] else "*", "action": "extend"}
    elif type_ == "object":
        options["help"] = f"{text} In YAML, like '{{name: value}}', or as @FILE."
    elif "contentMediaType" in field:
        options |= {"metavar": "FILE"}
    parser.add_argument(name if field["required"] else f"--{name.replace('_', '-')}", **options)


def _call(method: str, path: str, fields: list[dict[str, Any]], client: Client, given: Namespace) -> None:
    parts: dict[str, dict[str, Any]] = {"path": {}, "query": {}, "json": {}, "content": {}}
    for field in fields:
        if field["name"] in given or field["required"]:
            parts[field["in"]][field["name"]] = _value(field, getattr(given, field["name"], None))
    if "{org}" in path and "org" not in parts["path"]:
        parts["path"]["org"] = org_of(client)
    request = {"params": parts["query"], **({"content": parts["content"]["file"]} if parts["content"] else {})}
    request |= {"json": parts["json"]} if any(field["in"] == "json" for field in fields) else {}
    # A client would drop a step of the path that is only dots.
    path = path.format_map({name: quote(str(value), "").replace(".", "%2E") for name, value in parts["path"].items()})
    with client.opened(method, path, **request) as reply:
        if "out" in given:
            _save(reply, given.out)
        elif "format" in given or given.json:
            sys.stdout.buffer.write(reply.read())
        elif reply.read():
            show(json.loads(reply.content))


def _value(field: dict[str, Any], given: Any) -> Any:
    if field.get("format") == "password":
        return password(f"{field['name']} password: ".replace("password password", "password").capitalize())
    if field["in"] == "content":
        return Path(given).read_bytes()
    if "contentMediaType" in field:
        return Path(given).read_text(encoding="utf-8-sig")
    if field.get("type") == "object":
        text = Path(given[1:]).read_bytes() if given.startswith("@") else given.encode()
        return parse_document(text, Path(f"--{field['name']}"))[0]
    return given


def password(prompt: str) -> str:
    """From the terminal; or else a line of standard input."""
    return getpass.getpass(prompt) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")


def org_of(client: Client) -> str:
    if not client.org:
        roles = client.ask("GET", "/me")["roles"]
        if len(roles) != 1:
            raise HeadwaterError(f"say which organisation with --in. Yours are: {', '.join(roles) or 'none'}")
        (client.org,) = roles
    return client.org


def _save(reply: Any, path: Path) -> None:
    from headwater.store.staging import staged

    with staged() as stage, open(stage(path), "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines(reply.iter_bytes())
    print(f"Wrote {path}", file=sys.stderr)


def show(answer: Any) -> None:
    if isinstance(answer, dict):
        print("\n".join(map(printable, dump_document(answer).splitlines())))
    elif answer and "why" in answer[0]:  # too much to say for a table
        for row in answer:
            show({name: value for name, value in row.items() if value not in (None, "", [], {})})
            print()
    elif answer:
        names = list(dict.fromkeys(name for row in answer for name in row))
        show_table([[_cell(row.get(name)) for name in names] for row in answer], names, whole=_WHOLE)
    else:
        print("There is nothing yet.", file=sys.stderr)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return "" if value is None else json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
