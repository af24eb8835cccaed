"""SQL on the store."""

import glob
import os
from pathlib import Path

import polars as pl

from headwater.core.errors import HeadwaterError, needs_extra, quoted
from headwater.live.status import Requests
from headwater.store.catalog import Entry, catalog
from headwater.store.folder import StateFolder
from headwater.store.table import read_steadily

_SETTINGS = {"autoinstall_known_extensions": False, "python_enable_replacements": False}


def query(state: str | os.PathLike[str], sql: str) -> pl.DataFrame:
    """Ask a state folder's store, in DuckDB's SQL. A live run is first asked to write what it has.

    Args:
        state: The state folder.
        sql: A query. Each source and each store sink is a table; so are `rejected` and `notices` of a live run.
    """
    with needs_extra("sql"):
        import duckdb

    folder = written_folder(Path(state))

    def ask() -> pl.DataFrame:
        with duckdb.connect(config=dict(_SETTINGS)) as database:
            database.execute("SET TimeZone = 'UTC'")
            for name, entry in catalog(folder).items():
                database.execute(f"CREATE VIEW {_name(name)} AS {_select(entry)}")
            answer = database.sql(sql)
            return pl.DataFrame() if answer is None else pl.DataFrame(answer)

    try:
        return read_steadily(list(folder.tables().values()), ask)
    except (duckdb.Error, pl.exceptions.PolarsError) as error:
        tables = f"\nThe tables with rows are: {quoted(catalog(folder), 40)}" * ("Table with name" in str(error))
        raise HeadwaterError(f"{str(error).splitlines()[0]}{tables}") from None


def written_folder(path: Path) -> StateFolder:
    """A state folder whose live run, if it has one, has just written what it holds."""
    if not path.is_dir():
        raise HeadwaterError(f"there is no folder {path}")
    folder = StateFolder(path)
    if os.access(path, os.W_OK):
        Requests(folder).ask("write")
    return folder


def _select(entry: Entry) -> str:
    stamps = [f"make_timestamptz({_name(stored)}) AS {_name(name)}" for stored, name in entry.stamps.items()]
    values = [f"{_name(stored)} AS {_name(name)}" for stored, name in entry.values.items()]
    files = ", ".join("'" + glob.escape(file).replace("'", "''") + "'" for file in entry.files)
    columns = ", ".join(["key", *stamps, *values]) if stamps else "*"
    return f"SELECT {columns} FROM read_parquet([{files}], union_by_name = true, hive_partitioning = false)"


def _name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
