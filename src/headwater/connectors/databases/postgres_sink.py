import io
import json
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import Field

from headwater.connectors.databases.blocks import BlockSink, by_heading
from headwater.connectors.databases.postgres import Postgres, PostgresSettings, identifier, table_name
from headwater.connectors.failures import RefusedError
from headwater.connectors.outlets import START, Outlet, Position, SendingSettings
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.schema import RESERVED, Schema
from headwater.formats.encoding import Message
from headwater.formats.frames import TYPES, UTC_TIME
from headwater.formats.rejected import REJECTED

_TYPES = {pl.Float64: "float8", pl.Int64: "bigint", pl.Boolean: "boolean", pl.String: "text", UTC_TIME: "timestamptz"}
_LONGEST_NAME = 63  # bytes
_LOCAL = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass($1) AND atttypid = 'timestamp'::regtype"
_UNIQUE = """SELECT array_agg(attname::text) FROM pg_index
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey[:indnkeyatts - 1])
    WHERE indrelid = to_regclass($1) AND indisunique AND indpred IS NULL AND indexprs IS NULL GROUP BY indexrelid"""
_POSITIONS, _INCOMING = "headwater_positions", "pg_temp.incoming"


class PostgresSink(BlockSink):
    """Writes each row to a table exactly once. Needs the extra `postgres`. See [databases](databases.md).

    ```yaml
    out: {type: postgres, input: meters, url: "postgresql://writer@localhost/energy", password: $DB_PASSWORD}
    ```
    """

    class Settings(PostgresSettings, SendingSettings):
        table: str | None = Field(None, min_length=1)
        """By default, the input's name. It is made if it is not there, and gets the columns that it lacks."""

        @property
        def table_name(self) -> str:
            return self.table or self.input.replace(".", "_")

    exactly_once = True

    def __init__(self, name: str, settings: Settings, schema: Schema, context: Context) -> None:
        super().__init__(name, settings, schema, context)
        self.table = settings.table_name
        own = {name: TYPES[column.type] for name, column in schema.columns.items()} | {"key": pl.String}
        self.columns = {name: own.get(name, UTC_TIME) for name in schema.blank_row} if schema.columns else REJECTED
        for long in (name for name in (*self.table.split(".", 1), *self.columns) if len(name.encode()) > _LONGEST_NAME):
            raise SettingError("input", f'PostgreSQL takes no name of over {_LONGEST_NAME} bytes. Rename "{long}"')

    @classmethod
    def check_live(cls, settings: Settings, context: Context) -> None:
        Postgres(settings, context)

    def outlet(self, identity: str) -> Outlet:
        return _Appender(self._open(self.columns), identity)

    def block(self, rows: pl.DataFrame, serial: int | None) -> tuple[str, bytes]:
        text, texts = io.BytesIO(), [cells for cells in rows if cells.dtype == pl.String]
        rows = rows.with_columns(cells.str.replace_all("\0", "\ufffd", literal=True) for cells in texts)
        rows.write_csv(text, include_header=False, datetime_format="%Y-%m-%d %H:%M:%S%.f+00")
        return json.dumps(_described(rows.schema)), text.getvalue()

    def write(self, rows: pl.LazyFrame, stage: Callable[[Path], Path]) -> None:
        """In one transaction. The results replace those of an earlier run that have the same key and stamps."""
        schema = rows.collect_schema()
        first, last = rows.select(pl.min("time").alias("first"), pl.max("time")).collect().row(0)
        with closing(self._open(schema)) as table, table.database.explained(), table.connection.transaction():
            blocks = (self.block(frame, None)[1] for frame in rows.collect_batches(chunk_size=self.rows_at_once))
            table.run(f"LOCK {table.name} IN SHARE ROW EXCLUSIVE MODE")
            overlap = f"SELECT FROM {table.name} WHERE time BETWEEN $1 AND $2 OR time IS NULL LIMIT 1"
            if table.unique or table.run(overlap, first, last).rowcount:
                table.merge(_described(schema), blocks)
            else:
                table.copy(_described(schema), blocks)

    def _open(self, schema: Any) -> "_Table":
        return _Table(Postgres(self.settings, self.context), self.table, _described(schema), self.context.timezone)


def _described(schema: Any) -> dict[str, str]:
    return {name: _TYPES.get(dtype, "text") for name, dtype in schema.items()}


class _Table:
    def __init__(self, database: Postgres, name: str, columns: dict[str, str], zone: str) -> None:
        self.database, self.name, self.connection = database, table_name(name), database.connect()
        self.beside = table_name(".".join([*name.split(".", 1)[:-1], _POSITIONS]))
        self._known: set[str] = set()
        with database.explained():
            self.provide(self.name, columns)
            self._known |= columns.keys()
            indexes = (names for (names,) in self.run(_UNIQUE, self.name))
            self.unique: list[str] = next((names for names in indexes if set(names) <= columns.keys()), [])
            """The columns of a unique index of the user's."""
            local = [name for (name,) in self.run(_LOCAL, self.name) if name in columns]
        if local and zone != "UTC":
            advice = "Make it timestamptz, so that it is not read back as local time"
            raise RefusedError(f'the column "{local[0]}" of {self.name} has no zone. {advice}')

    def run(self, statement: str, *values: Any) -> Any:
        return self.database.library.RawCursor(self.connection).execute(statement, values or None)

    def provide(self, table: str, columns: dict[str, str]) -> None:
        """It asks first, so that a user who may only add rows needs no more rights."""
        found = self.run("SELECT attname FROM pg_attribute WHERE attrelid = to_regclass($1)", table).fetchall()
        lacking = [f"{identifier(name)} {type_}" for name, type_ in columns.items() if (name,) not in found]
        if not found:
            self.run(f"CREATE TABLE IF NOT EXISTS {table} ({', '.join(lacking)})")
        elif lacking:
            self.run(f"ALTER TABLE {table} {', '.join(f'ADD IF NOT EXISTS {column}' for column in lacking)}")

    def copy(self, columns: dict[str, str], blocks: Iterable[bytes], into: str | None = None) -> None:
        if not self._known >= columns.keys():  # rows from before an edit of the flow
            self.provide(self.name, columns)
        statement = f"COPY {into or self.name} ({_listed(columns)}) FROM STDIN (FORMAT csv)"
        with self.connection.cursor().copy(statement) as copy:
            for block in blocks:
                copy.write(block)

    def merge(self, columns: dict[str, str], blocks: Iterable[bytes]) -> None:
        """Stored rows give way that are the same by the table's unique index, or else by key and stamps."""
        self.run(f"CREATE TABLE {_INCOMING} AS SELECT {_listed(columns)} FROM {self.name} WITH NO DATA")
        self.copy(columns, blocks, _INCOMING)
        insert, unique = f"INSERT INTO {self.name} ({_listed(columns)})", _listed(self.unique)
        if unique:
            lasts = f"SELECT DISTINCT ON ({unique}) * FROM {_INCOMING} ORDER BY {unique}, ctid DESC"
            changes = ", ".join(f"{name} = excluded.{name}" for name in map(identifier, columns))
            self.run(f"{insert} {lasts} ON CONFLICT ({unique}) DO UPDATE SET {changes}")
        else:
            self.run(f"ANALYZE {_INCOMING}")
            blanks = {name: "" if name == "key" else "infinity" for name in RESERVED if name in columns}
            same = (
                f"coalesce(stored.{n}, '{blank}') = coalesce(incoming.{n}, '{blank}')" for n, blank in blanks.items()
            )
            self.run(f"DELETE FROM {self.name} stored USING {_INCOMING} WHERE {' AND '.join(same)}")
            self.run(f"{insert} TABLE {_INCOMING}")
        self.run(f"DROP TABLE {_INCOMING}")

    def close(self) -> None:
        self.connection.close()


def _listed(columns: Iterable[str]) -> str:
    return ", ".join(map(identifier, columns))


class _Appender(Outlet):
    """Each transaction also commits the outbox's position, in a table beside the results."""

    def __init__(self, table: _Table, identity: str) -> None:
        self._table, self._identity = table, identity
        with table.database.explained():
            table.provide(table.beside, {"sink": "text PRIMARY KEY", "entry": "bigint", "checksum": "bigint"})
            # An update waits for the transaction of a process that has just been killed.
            row = "VALUES ($1, 0, 0) ON CONFLICT (sink) DO UPDATE SET sink = excluded.sink RETURNING entry, checksum"
            self._position = Position(*table.run(f"INSERT INTO {table.beside} {row}", identity).fetchone())

    def position(self) -> Position:
        return self._position

    def send(self, messages: list[Message], position: Position = START) -> None:
        table = self._table
        with table.database.explained(), table.connection.transaction():
            table.run(f"UPDATE {table.beside} SET entry = $1, checksum = $2 WHERE sink = $3", *position, self._identity)
            for heading, text in by_heading(messages):
                columns = json.loads(heading)
                try:
                    with table.connection.transaction():
                        table.copy(columns, [text])
                except table.database.library.errors.UniqueViolation:
                    if not table.unique:
                        raise
                    table.merge(columns, [text])

    def close(self) -> None:
        self._table.close()
