"""SQLite: one file, one writer at a time, and readers that never wait."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream_bayes.errors import StoreError, UnavailableError
from stream_bayes.store.connection import Columns, Rows

_ROWS_PER_STATEMENT = 500
_BUSY_SECONDS = 10
_WAL_BYTES = 16 * 2**20
_CACHE_KIB = 96 * 1024
_PASSING = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


def is_sqlite(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


class SqliteConnection:
    locks_rows = False
    index_hint = "INDEXED BY {}"
    in_rows = "IN (SELECT column1 FROM {rows})"

    def __init__(self, name: str, path: Path | None, *, durable: bool) -> None:
        """To a file that exists, or without one to a new database in memory."""
        self.types = {"text": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID"}
        self._name, self._log, self._writing = name, path and Path(f"{path.resolve()}-wal"), False
        uri = f"{path.as_uri()}?mode=rw" if path else ":memory:"
        with self._translated():
            self._sqlite = sqlite3.connect(
                uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        self.run(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")

    def run(self, sql: str, *values: object) -> Rows:
        with self._translated():
            return self._sqlite.execute(sql, values).fetchall()

    def each(self, sql: str, columns: Columns, *values: object) -> Rows:
        width, found = len(columns), []
        cells: list[object] = [None] * (width * len(columns[0]))
        for place, column in enumerate(columns):
            cells[place::width] = column
        row = f"({','.join('?' * width)})"
        for start in range(0, len(cells), width * _ROWS_PER_STATEMENT):
            some = cells[start : start + width * _ROWS_PER_STATEMENT]
            table = f"(VALUES {','.join([row] * (len(some) // width))})"
            found += self.run(sql.format(rows=table), *values, *some)
        return found

    def tables(self) -> set[str]:
        return {name for (name,) in self.run("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def size(self) -> int:
        return int(self.run("PRAGMA page_count")[0][0] * self.run("PRAGMA page_size")[0][0])

    def begin(self, *, write: bool) -> None:
        if write and not self._writing:
            self._become_writer()
        if write:
            self._trim_log()
        self.run("BEGIN IMMEDIATE" if write else "BEGIN")

    def begin_migration(self) -> None:
        self.begin(write=True)

    def commit(self) -> None:
        self.run("COMMIT")

    def rollback(self) -> None:
        with self._translated():
            self._sqlite.rollback()

    def close(self) -> None:
        with suppress(sqlite3.Error):
            self._sqlite.close()

    def _become_writer(self) -> None:
        # Not on connecting: these touch the file, whose format may be one that we must refuse.
        self.run("PRAGMA journal_mode = WAL")
        self.run(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self.run("PRAGMA wal_autocheckpoint = 0")
        self.run("PRAGMA secure_delete = ON")  # So that what is erased or expires is gone.
        # After a crash the log's index reads as if a checkpoint ran, which blinds StoreFiles.
        self.run("PRAGMA wal_checkpoint(PASSIVE)")
        self._writing = True

    def _trim_log(self) -> None:
        """Checkpoint and wait for readers: SQLite's own checkpoints starve under steady scrapes."""
        if self._log and self._log.exists() and self._log.stat().st_size > _WAL_BYTES:
            self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code in _PASSING:
                raise UnavailableError(f"the store {self._name}: {error}") from error
            advice = {
                sqlite3.SQLITE_CANTOPEN: " Check that its folder exists and may be written to.",
                sqlite3.SQLITE_NOTADB: " Name a stream-bayes store, or a new file.",
            }.get(code, "")
            raise StoreError(f"the store {self._name}: {error}.{advice}") from error
