from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Self

import polars as pl
from pydantic import model_validator

from headwater.connectors.databases.postgres import Postgres, PostgresSettings, identifier, table_name
from headwater.connectors.databases.postgres_sink import PostgresSink
from headwater.connectors.databases.source import CONDITION, DatabaseSettings, DatabaseSource, Span
from headwater.connectors.protocol import SinkSettings
from headwater.core.context import Context
from headwater.core.errors import SettingError
from headwater.core.times import to_datetime
from headwater.formats.nested import plain_name

_CHUNK_CELLS = 500_000
_BOOLEAN, _DATE, _LOCAL, _MOMENT = 16, 1082, 1114, 1184  # the types' ids
_NUMBERS = dict.fromkeys([20, 21, 23], pl.Int64) | dict.fromkeys([700, 701, 1700], pl.Float64)
_STAMP = "%Y-%m-%d %H:%M:%S%.f"


class PostgresSource(DatabaseSource):
    """Reads a table, a view or a query of PostgreSQL. Needs the extra `postgres`. See [databases](databases.md).

    ```yaml
    meters: {type: postgres, url: "postgresql://reader@localhost/energy", password: $DB_PASSWORD, table: readings}
    ```
    """

    class Settings(PostgresSettings, DatabaseSettings):
        table: str | None = None
        """Its name, which may start with a schema's."""
        query: str | None = None
        """In place of a table, a SELECT. It runs in a transaction that can only read."""

        @model_validator(mode="after")
        def _one_of_the_two(self) -> Self:
            if bool(self.table) == bool(self.query):
                raise ValueError("give either a `table` or a `query`")
            return self

    past_depends_on = ("table", "query", "since", "key")

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.title = f'table "{settings.table}"' if settings.table else "the query"
        self._from = (
            table_name(settings.table) if settings.table else f"({str(settings.query).strip().rstrip(';')}\n) q"
        )

    def rows(self, span: Span | None = None, limit: int | None = None) -> Iterator[pl.DataFrame]:
        order = f"{_where(span)} ORDER BY {identifier(span.time)}" if span else ""
        return self._select(f"SELECT * FROM {self._from} {order} LIMIT {limit or 'ALL'}")

    def lasts(self, span: Span, key: list[str]) -> pl.DataFrame:
        names, time = list(map(identifier, key)), identifier(span.time)
        tests = [f"{_text(name)} || coalesce(' = ' || quote_literal({name}), ' IS NULL')" for name in names]
        condition = " || ' AND ' || ".join(tests) or "'true'"
        columns = ", ".join([*names, f"max({time}) AS {time}", f"{condition} AS {identifier(CONDITION)}"])
        query = f"SELECT {columns} FROM {self._from} {_where(span)} GROUP BY ({', '.join(names)}) HAVING count(*) > 0"
        return pl.concat(list(self._select(query)) or [pl.DataFrame(schema={CONDITION: pl.String})])

    def hears(self, sink: SinkSettings) -> bool:
        ours = self.settings
        return isinstance(sink, PostgresSink.Settings) and (sink.url, sink.table_name) == (
            ours.url,
            ours.table,
        )

    def _select(self, query: str) -> Iterator[pl.DataFrame]:
        database = Postgres(self.settings, self.context)
        with closing(database.connect()) as connection, database.explained():
            cursor = connection.execute("BEGIN READ ONLY")
            # With a binary reply the server takes one statement only.
            found = cursor.execute(f"SELECT * FROM ({query}) q LIMIT 0", binary=True).description or []
            if len(types := {plain_name(column.name): column.type_code for column in found}) < len(found):
                raise SettingError("query", "two of its columns have the same name. Rename one with AS")
            with cursor.copy(f"COPY ({query}) TO STDOUT (FORMAT csv)") as copy:
                lines = iter(copy)
                while text := b"".join(islice(lines, max(100, _CHUNK_CELLS // len(types)))):
                    yield _frame(text, types)


def _where(span: Span) -> str:
    """A literal without a type takes the column's, so that an index can serve."""
    time, bounds = identifier(span.time), ((">", span.after), ("<=", span.until))
    parts = [f"{time} {sign} '{to_datetime(moment).isoformat()}'" for sign, moment in bounds if moment is not None]
    return "WHERE " + " AND ".join([f"isfinite({time})", *parts, f"({' OR '.join(span.devices) or 'true'})"])


def _text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _frame(text: bytes, types: dict[str, int]) -> pl.DataFrame:
    rows = pl.read_csv(text, has_header=False, new_columns=list(types), infer_schema=False)
    return pl.DataFrame([_typed(cells, type_) for cells, type_ in zip(rows, types.values(), strict=True)])


def _typed(cells: pl.Series, type_: int) -> pl.Series:
    if type_ in (_LOCAL, _MOMENT):
        zone = "UTC" if type_ == _MOMENT else None
        return cells.str.strip_suffix("+00").str.to_datetime(_STAMP, time_unit="us", time_zone=zone, strict=False)
    if type_ == _DATE:
        return cells.str.to_date("%Y-%m-%d", strict=False)
    return cells == "t" if type_ == _BOOLEAN else cells.cast(_NUMBERS.get(type_, pl.String), strict=False)
