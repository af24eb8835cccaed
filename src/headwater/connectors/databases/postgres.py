"""Connections to PostgreSQL, with their failures in the user's words."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from headwater.connectors.brokers import without_password
from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.core.context import Context
from headwater.core.errors import SettingError, needs_extra, quoted
from headwater.core.settings import Secret, Settings

if TYPE_CHECKING:
    import psycopg

_DEFAULTS = {"connect_timeout": 10, "application_name": "headwater", "keepalives_idle": 30, "tcp_user_timeout": 60_000}
_PLAIN = {"host", "port", "user", "password", "dbname", "sslmode", *_DEFAULTS}
_SESSION = "SET DateStyle = ISO; SET TimeZone = UTC; SET extra_float_digits = 3; SET client_encoding = UTF8"
# A failure to connect has no code.
_LOGIN = re.compile(
    "authentication failed|does not exist|no password|pg_hba|permission denied|certificate|not support SSL"
)
_PASSING = ("08", "40", "53", "55", "57", "58", "XX", "25")  # classes of SQLSTATE


class PostgresSettings(Settings):
    url: Annotated[str, BeforeValidator(without_password)]
    """Like `postgresql://user@host:5432/database?sslmode=verify-full`, or an environment variable that holds that."""
    password: Secret | None = None
    """An environment variable, like `$DB_PASSWORD`."""


class Postgres:
    def __init__(self, settings: PostgresSettings, context: Context) -> None:
        with needs_extra("postgres"):
            import psycopg

        self.library, url = psycopg, context.expanded(settings.url, "url").strip()
        try:
            if not url.startswith(("postgresql://", "postgres://")):
                raise ValueError
            self._options: dict[str, Any] = _DEFAULTS | psycopg.conninfo.conninfo_to_dict(url)
        except (psycopg.Error, ValueError):  # its own message would show the password
            raise SettingError("url", "`url` must be like postgresql://user@host:5432/database") from None
        if settings.password:
            self._options["password"] = context.expanded(settings.password, "password")
        if context.fence:
            host, port = str(self._options.get("host", "")), str(self._options.get("port", 5432))
            if (others := self._options.keys() - _PLAIN) or not port.isdecimal():
                context.require_trust(f"{quoted(others) if others else 'several servers'} in a `url`", "url")
            context.reach(host, int(port))
        self.host = f"{self._options.get('host', 'localhost')}:{self._options.get('port', 5432)}"

    def connect(self) -> "psycopg.Connection[Any]":
        with self.explained():
            connection = self.library.connect(autocommit=True, prepare_threshold=None, **self._options)
            connection.execute(_SESSION)
        return connection

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except self.library.Error as error:
            cause = error.diag.message_primary or str(error).splitlines()[0].rpartition("failed: FATAL:")[2].strip()
            lasting = not error.sqlstate.startswith(_PASSING) if error.sqlstate else _LOGIN.search(str(error))
            raise (RefusedError if lasting else UnavailableError)(f"{self.host} failed: {cause}") from None


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def table_name(name: str) -> str:
    """It may start with a schema's."""
    return ".".join(map(identifier, name.split(".", 1)))
