"""What a sandbox's process does for the server."""

import inspect
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import polars as pl
import pyarrow.dataset

from headwater.api import run as backtests
from headwater.api.graph import graph_in
from headwater.api.models import list_models
from headwater.cluster.live import removing
from headwater.cluster.live.preparing import check_flow
from headwater.connectors.imports.base import Import
from headwater.core.errors import HeadwaterError
from headwater.flow import registry
from headwater.flow.flow import Flow
from headwater.fog.cutting import is_for_gateways
from headwater.graph import rdf
from headwater.learners.stored import About, erase_from_models
from headwater.live.erasing import erase as erase_key
from headwater.live.targets import check_sinks
from headwater.server import drafts, overview, uploads, views
from headwater.server.answers import MOST_ROWS, Format, encoded
from headwater.server.fog.checking import check_cut
from headwater.store.checkpoint import read_checkpoint
from headwater.store.folder import StateFolder
from headwater.store.models import ModelStore
from headwater.store.table import parts_of, read_steadily, scan_parts
from headwater.supervisor.channel import Parent
from headwater.supervisor.job import Job

_CASTS = {"INTERVAL": "epoch({})", "HUGEINT": "{}::BIGINT"}
_SQL = {
    **dict.fromkeys(["autoinstall_known_extensions", "autoload_known_extensions", "python_enable_replacements"], False),
    "allow_persistent_secrets": False,
    "secret_directory": "-",
    "temp_directory": "",
    "memory_limit": "1GB",
}


def check(given: Any, kind: str, file: str | None, lines: list[Any]) -> dict[str, list[str] | None]:
    """By source and step, its columns, if those can be known yet."""
    job = msgspec.convert(given, Job)
    places = {tuple(place): line for place, line in lines}
    flow = Flow(job.flow, job.path, Path(file) if file else None, places, fence=job.fence)
    if is_for_gateways(flow):
        raise HeadwaterError("it has something private, or placed at the edge. Deploy it to a `site` or a `label`")
    drafts.check_sources(flow, kind)
    if not flow.live_sources:
        raise HeadwaterError("a pipeline needs a live source, such as a `stream`, or a database with `live: true`")
    check_sinks(flow)
    if job.cluster:
        check_flow(flow)
    schemas = backtests.check(flow).schemas
    return {name: list(schemas[name].blank_row) if name in schemas else None for name in (*flow.sources, *flow.steps)}


@cache
def operators() -> list[dict[str, Any]]:
    found = {(role, name): registry.find(role, name) for role in registry.ROLES for name in registry.type_names(role)}
    return [
        {
            "name": name,
            "role": "import" if issubclass(code, Import) else role,
            "origin": "built in" if code.__module__.startswith("headwater.") else "installed",
            "group": code.__module__.split(".")[2] if code.__module__.startswith("headwater.operators.") else "",
            "description": inspect.getdoc(code) or "",
            "settings": code.Settings.model_json_schema(),
        }
        for (role, name), code in found.items()
        if not getattr(code, "local", False) and name != "pushed"
    ]


def view(kind: str, asked: str, table: str, kinds: views.Kinds) -> bytes:
    return getattr(views, kind).model_validate_json(asked).answer(Path(table), kinds)


def sql(query: str, tables: list[tuple[str, str, str]], format: Format) -> bytes:
    """`tables` are schemas, names and folders. DuckDB can open no file: Arrow reads those for it."""

    def ask() -> pl.DataFrame:
        with duckdb.connect(config=dict(_SQL)) as database:  # type: ignore[arg-type]
            for number, (schema, name, folder) in enumerate(tables):
                if parts := parts_of(Path(folder)):
                    columns = scan_parts(parts).clear().collect().to_arrow(compat_level=pl.CompatLevel.oldest()).schema
                    database.register(f"_{number}", pyarrow.dataset.dataset([str(p.path) for p in parts], columns))
                    database.execute(f'CREATE SCHEMA IF NOT EXISTS "{schema}"')
                    database.execute(f'CREATE VIEW "{schema}"."{name}" AS FROM _{number}')
            database.execute("SET TimeZone = 'UTC'; SET enable_external_access = false; SET lock_configuration = true")
            if [statement.type for statement in database.extract_statements(query)] != [duckdb.StatementType.SELECT]:
                raise HeadwaterError("a query must be one SELECT")
            answer = database.sql(query).limit(MOST_ROWS + 1)
            casts = [_CASTS.get(str(type_), "{}").format(f"#{place}") for place, type_ in enumerate(answer.types, 1)]
            names = ['"' + name.replace('"', '""') + '"' for name in answer.columns]
            return pl.DataFrame(answer.project(", ".join(map(" AS ".join, zip(casts, names, strict=True)))))

    try:
        return encoded(read_steadily([Path(folder) for *_, folder in tables], ask), format)
    except duckdb.OutOfMemoryException:
        raise HeadwaterError(f"it needs more than the limit of {_SQL['memory_limit']}. Ask for less") from None
    except (duckdb.Error, pl.exceptions.PolarsError, pl.exceptions.PanicException, ValueError, TypeError) as error:
        raise HeadwaterError(" ".join(str(error).split("\n\nLINE")[0].split())[:500]) from None


def sparql(query: str, folder: str, format: Format) -> bytes:
    if not StateFolder(Path(folder)).checkpoints.paths():
        raise HeadwaterError("it has no results yet")
    facts = graph_in(Path(folder), fresh=True)
    with _no_new_files():  # SERVICE would fetch from any address
        answer = rdf.ask(facts, query)
    return encoded(answer, format)


@contextmanager
def _no_new_files() -> Iterator[None]:
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def erase(given: Any, key: str) -> int:
    job = msgspec.convert(given, Job)
    if (folder := StateFolder(job.path)).cluster.exists():
        removing.ask_to_erase(folder, key)
    return erase_key(folder, key, job.fence)


def delete_topics(given: Any) -> None:
    job = msgspec.convert(given, Job)
    removing.delete_topics(Flow(job.flow, job.path, fence=job.fence), StateFolder(job.path))


def models(folder: str) -> list[dict[str, Any]]:
    return list_models(folder).to_dicts() if Path(folder).is_dir() else []


def erase_models(folder: str, key: str) -> list[str]:
    return erase_from_models(ModelStore(Path(folder)), key)


def add_model(folder: str, name: str, file: str) -> int:
    try:
        About.model_validate((model := read_checkpoint(Path(file))).about)
    except (HeadwaterError, ValueError, TypeError):
        raise HeadwaterError("that is no file from a model store of this version") from None
    return ModelStore(Path(folder)).add(name, model)


if __name__ == "__main__":
    functions: tuple[Any, ...] = (
        check,
        check_cut,
        operators,
        view,
        sql,
        sparql,
        erase,
        delete_topics,
        models,
        erase_models,
        add_model,
    )
    functions += (*drafts.ERRANDS, *overview.ERRANDS, *uploads.ERRANDS)
    Parent(int(sys.argv[1])).serve({"ready": lambda: None} | {function.__name__: function for function in functions})
