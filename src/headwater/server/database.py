"""Opens the server's SQLite file, and brings its schema up to date."""

from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine, event

from headwater.core.errors import HeadwaterError

FILE = "server.db"


def open_database(folder: Path) -> Engine:
    url = URL.create("sqlite", database=str(folder / FILE))
    # A migration is one transaction, and may build a table anew, so foreign keys are off meanwhile.
    migrating = create_engine(url, connect_args={"isolation_level": None})
    with migrating.begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "headwater.server:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError:
            raise HeadwaterError(f"{folder} is from a later version of headwater. Upgrade it") from None
    migrating.dispose()
    engine = create_engine(url, connect_args={"timeout": 60}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        connection.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")

    return engine
