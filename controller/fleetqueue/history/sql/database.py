"""Connections, transactions and migrations, for SQLite and PostgreSQL."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from fleetqueue.history.errors import Unavailable

STATEMENT_SECONDS = 20
# The lock that makes writers take turns, as a replica that has just lost the lead may still be one.
_WRITERS_LOCK = 0x666C656574
_POSTGRESQL_DEFAULTS = {
    "application_name": "fleetqueue",
    "client_encoding": "UTF8",  # or a database in SQL_ASCII answers with bytes
    "connect_timeout": "5",
    # Without these, a server that has vanished holds a connection for hours.
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Alembic keeps its state in globals.
_MIGRATING = threading.Lock()


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._url = make_url(url)
        except (ArgumentError, ValueError):
            raise Unavailable("its URL is malformed; percent-encode the password") from None
        self._is_sqlite = self._url.drivername == "sqlite"
        self._engine = _sqlite(self._url) if self._is_sqlite else _postgresql(self._url)
        self._is_migrated = False

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._ready(), self._transaction(writes=False) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """All of it is stored or none, and no other writer runs meanwhile."""
        with self._ready(), self._transaction(writes=True) as connection:
            yield connection

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _ready(self) -> Iterator[None]:
        try:
            if not self._is_migrated:
                self._migrate()
                self._is_migrated = True
            yield
        except (SQLAlchemyError, OSError) as error:
            self._is_migrated = False  # what comes back may be an empty database
            self._engine.dispose()
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise Unavailable(str(cause).strip().partition("\n")[0]) from None

    def _migrate(self) -> None:
        if self._is_sqlite:
            path = Path(self._url.database or "")
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # it holds the ends of jobs' logs
        config = Config()
        config.set_main_option("script_location", f"{__package__}:migrations")
        # Without a write, so that a database that is full or locked can still be read.
        with self._transaction(writes=False) as connection:
            found = MigrationContext.configure(connection).get_current_revision()
        if found == ScriptDirectory.from_config(config).get_current_head():
            return
        with _MIGRATING, self._transaction(writes=True, seconds=0) as connection:
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                cause = "it belongs to a later release or another program"
                raise Unavailable(f"{cause} ({error}); upgrade, or use another") from None

    @contextmanager
    def _transaction(
        self, *, writes: bool, seconds: int = STATEMENT_SECONDS
    ) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            else:
                # For each transaction, because a pooler such as PgBouncer keeps no more.
                connection.exec_driver_sql(
                    f"SET LOCAL statement_timeout = '{seconds}s'; SET LOCAL jit = off; "
                    f"SET LOCAL idle_in_transaction_session_timeout = '{STATEMENT_SECONDS}s'"
                    + (f"; SELECT pg_advisory_xact_lock({_WRITERS_LOCK})" if writes else "")
                )
            yield connection


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None  # the driver would begin too late, and not for DDL
        connection.execute("PRAGMA journal_mode = WAL")
        # A Workload is let go as soon as its commit returns.
        connection.execute("PRAGMA synchronous = FULL")

    return engine


def _postgresql(url: URL) -> Engine:
    return create_engine(
        url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query}),
        connect_args={"prepare_threshold": None},  # for poolers, too
        hide_parameters=True,
        pool_pre_ping=True,
    )
