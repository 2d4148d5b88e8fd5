"""PostgreSQL: one store for many workers, in a schema of its own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from stream_bayes.errors import ConfigError, StoreError, UnavailableError
from stream_bayes.store.connection import Columns, Rows

_ARRAY_TYPES = {str: "text", int: "bigint", bytes: "bytea"}
_MIGRATION_LOCK = 0x5B_BA7E5
_MOST_IDLE_SECONDS = 600
_CONNECTION_DEFAULTS = {
    "application_name": "stream-bayes",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# The two timeouts free the other workers from one that froze while it held locks.
_SESSION = """
    SET search_path = stream_bayes;
    SET idle_in_transaction_session_timeout = '{idle_ms:.0f}ms';
    SET lock_timeout = '15s';
    SET jit = off
"""


class PostgresConnection:
    locks_rows = True
    index_hint = ""
    in_rows = "= ANY (ARRAY(SELECT column1 FROM {rows}))"
    _idle_seconds = 10.0
    """Doubles when it has cost this process a batch, or a slow one would never be stored."""

    def __init__(self, url: str) -> None:
        self.types = {"text": 'TEXT COLLATE "C"', "bytes": "BYTEA", "clustered": ""}
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:
            # libpq's own message quotes the URL, password and all.
            raise ConfigError(
                "store: not a PostgreSQL URL. Write postgresql://user:password@host:port/database, "
                "with any special character of the password percent-encoded."
            ) from None
        if "@" in str(given.get("host", "")) + str(given.get("dbname", "")):
            raise ConfigError('store: write "@" as %40 and "/" as %2F in the password.')
        settings: dict[str, Any] = {**_CONNECTION_DEFAULTS, **given, "client_encoding": "UTF8"}
        with _translated():
            self._postgres = psycopg.connect(autocommit=True, **settings)
        self._busy_at, self._writing = time.monotonic(), False
        self.run(_SESSION.format(idle_ms=self._idle_seconds * 1_000))

    def run(self, sql: str, *values: object) -> Rows:
        idle = time.monotonic() - self._busy_at
        try:
            with _translated():
                cursor = self._postgres.execute(sql.replace("?", "%s"), values or None)
                return cursor.fetchall() if cursor.description else []
        except UnavailableError:
            if self._writing and idle > self._idle_seconds:
                PostgresConnection._idle_seconds = min(2 * self._idle_seconds, _MOST_IDLE_SECONDS)
            raise
        finally:
            self._busy_at = time.monotonic()

    def each(self, sql: str, columns: Columns, *values: object) -> Rows:
        if not columns[0]:
            return []
        arrays = ", ".join(f"%b::{_ARRAY_TYPES[type(column[0])]}[]" for column in columns)
        names = ", ".join(f"column{place + 1}" for place in range(len(columns)))
        table = f"unnest({arrays}) AS given({names})"
        return self.run(sql.format(rows=table), *values, *map(list, columns))

    def tables(self) -> set[str]:
        found = self.run("SELECT tablename FROM pg_tables WHERE schemaname = 'stream_bayes'")
        return {name for (name,) in found}

    def size(self) -> int:
        found = self.run(
            """SELECT COALESCE(SUM(pg_total_relation_size(oid)), 0) FROM pg_class
            WHERE relnamespace = to_regnamespace('stream_bayes') AND relkind = 'r'"""
        )
        return int(found[0][0])

    def begin(self, *, write: bool) -> None:
        if write:
            self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
            self._writing = True
        else:
            # A reader holds no locks, and a large report may take a while between queries.
            self.run(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
                "SET LOCAL idle_in_transaction_session_timeout = '5min'"
            )

    def begin_migration(self) -> None:
        self.begin(write=True)
        self.run("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)
        # IF NOT EXISTS would need the right to create schemas even where an owner has made it.
        if not self.run("SELECT 1 FROM pg_namespace WHERE nspname = 'stream_bayes'"):
            self.run("CREATE SCHEMA stream_bayes")

    def commit(self) -> None:
        self.run("COMMIT")
        self._writing = False

    def rollback(self) -> None:
        self._writing = False
        self.run("ROLLBACK")

    def close(self) -> None:
        self._postgres.close()


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        message = f"the PostgreSQL store: {str(error).strip().splitlines()[0]}"
        # InternalError covers the idle timeout, and a primary that has become a standby.
        passing = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError)
        raise (UnavailableError if isinstance(error, passing) else StoreError)(message) from error
