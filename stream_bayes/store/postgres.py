"""PostgreSQL: one store for many workers, in a schema of its own."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.conninfo import conninfo_to_dict

from stream_bayes.errors import ConfigError, StoreError, UnavailableError
from stream_bayes.store.connection import Columns, Rows, as_list

_ARRAY_TYPES = {str: "text", int: "bigint", bytes: "bytea"}
_MIGRATION_LOCK = 0x5B_BA7E5
_MOST_IDLE_SECONDS = 600
# How long the server may take to begin or end a transaction, and over any other statement.
_BRIEF_SECONDS, _STATEMENT_SECONDS = 30, 3_600
_CONNECTION_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
# Nothing outlives a transaction, since a pooler may then give its connection to another client.
# The two timeouts free the other workers from one that froze while it held locks.
# Every large read follows an index. Until a table is analysed, the planner would rather read all
# of a model's rows for each page or key, and a prepared statement would keep that plan.
_BEGIN = """
    BEGIN ISOLATION LEVEL {mode};
    SET LOCAL search_path = stream_bayes;
    SET LOCAL idle_in_transaction_session_timeout = '{idle_ms:.0f}ms';
    SET LOCAL lock_timeout = '15s';
    SET LOCAL jit = off;
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
"""
# With `off`, a crash loses commits that were acknowledged. Any other value is the owner's choice.
_DURABLE = """;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
"""
# Given on connecting, PgBouncer would pass it on to clients that have no name of their own.
_NAME = "SET LOCAL application_name = 'stream-bayes'"
# A reader holds no locks, and a large report may take a while between queries.
_READER_IDLE_SECONDS = 300


class _TimedConnection(psycopg.Connection[tuple[Any, ...]]):
    """Keepalives miss a server that is frozen, or whose commit waits for a standby that is gone."""

    seconds: float = _BRIEF_SECONDS

    def wait(self, gen: PQGen[RV], interval: float = 0.1, timeout: float | None = None) -> RV:
        began = time.monotonic()
        try:
            return super().wait(gen, interval, timeout or self.seconds)
        except psycopg.Error as error:
            if self.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            self.close()
            waited = time.monotonic() - began
            raise psycopg.OperationalError(f"no answer in {waited:.0f} seconds") from error


class PostgresConnection:
    locks_rows = True
    where_indexed = "WHERE 0 +"  # There are no hints, but no index serves `0 + model`.
    # A restore into a running server gives the table a new file.
    timeline = "extract(epoch FROM pg_postmaster_start_time()) || pg_relation_filepath('models')"
    in_rows = "= given.column1"
    _idle_seconds = 10.0
    """Doubles when it has cost this process a batch, or a slow one would never be stored."""

    def __init__(self, url: str, *, needs_primary: bool) -> None:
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
        if needs_primary or "," in str(given.get("host")):
            settings.setdefault("target_session_attrs", "read-write")
        with _translated():
            self._postgres = _TimedConnection.connect(autocommit=True, **settings)
        self._begin = _BEGIN if "application_name" in given else _BEGIN + _NAME
        self._busy_at, self._writing = time.monotonic(), False
        if (encoding := self._postgres.info.parameter_status("server_encoding")) != "UTF8":
            self.close()
            raise StoreError(
                f"the PostgreSQL store: its database has the encoding {encoding}, and events need "
                "UTF8. Use a database made with ENCODING 'UTF8'. pg_dump moves a store there."
            )
        # Prepared statements nearly halve the server's work on a commit, but outlive their
        # transaction. A pooler gives itself away by the process id that it makes up.
        if self.run("SELECT pg_backend_pid()") != [(self._postgres.info.backend_pid,)]:
            self._postgres.prepare_threshold = None

    def run(self, sql: str, *values: object) -> Rows:
        idle = time.monotonic() - self._busy_at
        is_brief = sql.lstrip().startswith(("BEGIN", "COMMIT", "ROLLBACK", "SELECT pg_backend"))
        self._postgres.seconds = _BRIEF_SECONDS if is_brief else _STATEMENT_SECONDS
        try:
            with _translated():
                cursor = self._postgres.execute(sql.replace("?", "%s"), values or None)
                return cursor.fetchall() if cursor.description else []
        except UnavailableError as error:
            if isinstance(error.__cause__, psycopg.errors.ReadOnlySqlTransaction):
                self.close()  # The next connection looks for the primary.
            if self._writing and idle > self._idle_seconds:
                PostgresConnection._idle_seconds = min(2 * self._idle_seconds, _MOST_IDLE_SECONDS)
            raise
        finally:
            self._busy_at = time.monotonic()

    def each(self, sql: str, columns: Columns, *values: object) -> Rows:
        if not len(columns[0]):
            return []
        lists = list(map(as_list, columns))
        arrays = ", ".join(f"%b::{_ARRAY_TYPES[type(column[0])]}[]" for column in lists)
        names = ", ".join(f"column{place + 1}" for place in range(len(columns)))
        table = f"unnest({arrays}) AS given({names})"
        if self.in_rows in sql:
            return self.run(_key_by_key(sql, table), list(dict.fromkeys(lists[0])), *values)
        return self.run(sql.format(rows=table), *values, *lists)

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
        mode = "READ COMMITTED" if write else "REPEATABLE READ READ ONLY"
        idle_seconds = self._idle_seconds if write else _READER_IDLE_SECONDS
        begin = self._begin.format(mode=mode, idle_ms=idle_seconds * 1_000)
        self.run(begin + _DURABLE if write else begin)
        self._writing = write

    def begin_migration(self) -> None:
        self.rollback()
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

    def shrink(self) -> None:
        """Autovacuum makes the room of deleted rows ready for new ones."""

    def close(self) -> None:
        self._postgres.close()


def _key_by_key(sql: str, keys: str) -> str:
    """Run a statement once for each key. As a join or with ANY, it may compare all with all."""
    if delete := re.fullmatch(r"DELETE (FROM \w+) (.*?)(RETURNING .*)?", sql, re.DOTALL):
        table, where, returning = delete.groups("")
        places = _key_by_key(f"SELECT ctid {table} {where}", keys)
        return f"DELETE {table} WHERE ctid = ANY (ARRAY({places})) {returning}"
    # OFFSET keeps the planner from making a join of it.
    return f"SELECT found.* FROM {keys}, LATERAL ({sql} OFFSET 0) AS found"


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        message = f"the PostgreSQL store: {str(error).strip().splitlines()[0]}"
        # InternalError covers the idle timeout, and a primary that has become a standby.
        passing = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError)
        raise (UnavailableError if isinstance(error, passing) else StoreError)(message) from error
