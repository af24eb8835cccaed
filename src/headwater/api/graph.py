"""The knowledge graph of a state folder, or of a folder that `detect` wrote."""

import os
from pathlib import Path

import polars as pl

from headwater.api.query import written_folder
from headwater.core.errors import HeadwaterError
from headwater.graph.facts import Facts, gathered
from headwater.store.catalog import scan_table, table_names
from headwater.store.folder import StateFolder
from headwater.store.table import read_steadily

GRAPH_FILE = "graph.ttl"


def sparql(source: str | os.PathLike[str], query: str) -> pl.DataFrame:
    """Ask the knowledge graph. The prefixes hw, sosa, time, rdf, rdfs and xsd need no declaring.

    Args:
        source: A state folder, a folder that `detect` wrote, or a Turtle file.
        query: In SPARQL.
    """
    from headwater.graph import rdf

    return rdf.ask(graph_in(Path(source)), query)


def turtle(source: str | os.PathLike[str]) -> str:
    """The knowledge graph of a state folder, as Turtle."""
    from headwater.graph import rdf

    graph = graph_in(Path(source))
    return (graph.read_bytes() if isinstance(graph, Path) else rdf.turtle(graph)).decode()


def graph_in(path: Path, fresh: bool = False, key: str | None = None) -> Facts | Path:
    """`fresh` says that its run has just written. It may be of one `key` alone."""
    if path.is_file():
        return path
    folder = StateFolder(path) if fresh else written_folder(path)
    live = folder.checkpoints.descriptions().values()
    about = list(live)[-1]["flow"] if live else folder.about()
    if not about:
        if not (path / GRAPH_FILE).is_file():
            raise HeadwaterError(f"{path} is no state folder, and holds no {GRAPH_FILE}")
        return path / GRAPH_FILE

    def gather() -> Facts:
        tables = {name: scan_table(folder, name) for name in table_names(folder)}
        if key is not None:
            tables = {name: own.filter(key=key) for name, own in tables.items() if "key" in own.collect_schema()}
        readings = [tables.pop(name) for name in about["sources"] if name in tables]
        return gathered(readings, tables, about.get("devices", {}))

    return read_steadily(list(folder.tables().values()), gather)
