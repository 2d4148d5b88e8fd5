"""Transactions on a store, with one writing connection and some readers, and copies of it."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from stream_bayes.errors import ConfigError, StoreError, StreamBayesError, UnavailableError
from stream_bayes.store.connection import Connection
from stream_bayes.store.schema import PRIMARY_KEYS, migrate, pages
from stream_bayes.store.sqlite import (
    SUFFIXES,
    SqliteConnection,
    StoreFiles,
    create_private,
    release_deleted,
)
from stream_bayes.waiting import holding

log = logging.getLogger(__name__)

IN_MEMORY = ":memory:"
MOST_READERS = 16
_WAIT_SECONDS = 30


def is_server(url: str) -> bool:
    return url.startswith(("postgresql://", "postgres://"))


class Database:
    def __init__(self, url: str, *, durable: bool = True) -> None:
        if not is_server(url):
            _check_is_path(url)
        self.url, self._durable = url, durable
        self.name = "the PostgreSQL store" if is_server(url) else url
        self._writers: list[Connection] = []
        self._readers: list[Connection] = []
        self._one_writer, self._closed = threading.RLock(), False
        self._few_readers = threading.Semaphore(MOST_READERS)
        self._has_written = False
        """Until then a standby will do, as for a backup."""
        self._path = None if is_server(url) or url == IN_MEMORY else Path(url).absolute()
        if self._path:
            with suppress(OSError, RuntimeError):  # It is there, or connecting says what is wrong.
                create_private(self._path.resolve()).close()
        connection = self._connect()
        try:
            connection.begin(write=False)
            migrate(connection, self.name)
            connection.rollback()
            self._files = self._path and StoreFiles(self._path, url)
        except BaseException:
            connection.close()
            raise
        self._writers.append(connection)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction. After UnavailableError, nobody knows whether it was committed."""
        self._has_written = True
        with holding(self._one_writer, self.name, _WAIT_SECONDS):
            with self._transaction(self._writers, write=True) as connection:
                yield connection
            connection.shrink()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot of the store."""
        # No second connection can see a database in memory.
        private = self.url == IN_MEMORY
        with (
            holding(self._few_readers, self.name, _WAIT_SECONDS),
            self.writing() if private else self._transaction(self._readers) as connection,
        ):
            yield connection

    def size(self) -> int:
        with self.reading() as connection:
            return connection.size()

    def wipe_deleted(self) -> None:
        """Empty a SQLite store's log, which still holds the pages as they were before."""
        if self._path:
            with holding(self._one_writer, self.name, _WAIT_SECONDS):
                [(busy, _, _)] = self._writers[0].run("PRAGMA wal_checkpoint(TRUNCATE)")
            if busy:
                log.warning(
                    "A long read of %s keeps the deleted bytes in its files. "
                    "Run this again once that has ended.",
                    self.name,
                )

    def check_files(self) -> None:
        """Raise if a SQLite store was deleted, replaced or damaged. Every transaction does."""
        if self._files and not self._closed:
            self._files.check()

    def close(self) -> None:
        self._closed = True
        for idle in (self._readers, self._writers):
            while idle:
                idle.pop().close()
        release_deleted()

    @contextmanager
    def _transaction(self, idle: list[Connection], *, write: bool = False) -> Iterator[Connection]:
        self.check_files()
        connection = self._begun(idle, write=write)
        try:
            yield connection
            connection.commit()
        except BaseException:
            _roll_back(connection, idle)
            raise
        idle.append(connection)
        if write:
            self.check_files()  # Before anyone is told that it is stored.

    def _begun(self, idle: list[Connection], *, write: bool) -> Connection:
        while True:
            try:
                connection, was_idle = idle.pop(), True
            except IndexError:
                connection, was_idle = self._connect(), False
            try:
                connection.begin(write=write)
            except BaseException as error:
                if not (isinstance(error, UnavailableError) and is_server(self.url)):
                    # Kept, as a database in memory and a file's log go with the last connection.
                    _roll_back(connection, idle)
                    raise
                connection.close()
                if not was_idle:  # An idle one may only have been cut by a restart that is over.
                    raise
            else:
                return connection

    def _connect(self) -> Connection:
        if self._closed:
            raise StoreError(f"{self.name} is closed.")
        if not is_server(self.url):
            return SqliteConnection(self.url, self._path, durable=self._durable)
        try:
            from stream_bayes.store.postgres import PostgresConnection
        except ModuleNotFoundError as error:
            raise ConfigError(
                'store: PostgreSQL needs the "postgres" extra. Run `make install` in a clone.'
            ) from error
        return PostgresConnection(self.url, needs_primary=self._has_written)


def _check_is_path(store: str) -> None:
    advice = "Give a path or postgresql://…."
    if not store:
        raise ConfigError(f"store: it is empty. {advice}")
    if scheme := re.match(r"[\w+]+://", store):
        raise ConfigError(f"store: {scheme[0]} is unknown. {advice}")
    # Taken for a path, its password would end up in an error, or in the name of a file.
    if "://" in store or re.search(r"(?i)(^|[\s;])password\s*=", store):
        raise ConfigError(f"store: this way to name a database is unknown. {advice}")


def _roll_back(connection: Connection, idle: list[Connection]) -> None:
    try:
        connection.rollback()
        idle.append(connection)
    except StreamBayesError:
        connection.close()


def back_up(source: Database, target: str) -> str:
    """Gives the copy's name. A failure leaves no empty store that could pass for a backup."""
    is_new_file = "://" not in target and not os.path.lexists(target)
    try:
        with closing(Database(target)) as copy:
            copy_store(source, copy)
    except BaseException:
        for suffix in SUFFIXES if is_new_file else ():
            with suppress(OSError):
                Path(target + suffix).unlink()
        raise
    return copy.name


def copy_store(source: Database, target: Database) -> None:
    """Copy one snapshot, whole or not at all, into an empty store."""
    with source.reading() as reader, target.writing() as writer:
        if any(writer.run(f"SELECT 1 FROM {table} LIMIT 1") for table in PRIMARY_KEYS):
            raise StoreError(f"{target.name} is in use already. Copy to a new file or database.")
        # The id comes along, so that workers on the copy keep their consumer group.
        identity = reader.run("SELECT id, models FROM stream_bayes")[0]
        writer.run("UPDATE stream_bayes SET id = ?, models = ?", *identity)
        for table in PRIMARY_KEYS:
            for page in pages(reader, table, "*"):
                columns = list(zip(*page, strict=True))
                writer.each(f"INSERT INTO {table} SELECT * FROM {{rows}}", columns)
