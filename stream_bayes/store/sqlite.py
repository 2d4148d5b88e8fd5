"""SQLite: one file, one writer at a time, and readers that never wait.

Its files are made private, and watched, since SQLite writes on into a deleted one. The log (-wal)
and its index (-shm) are described at https://sqlite.org/walformat.html.
"""

import logging
import os
import sqlite3
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stream_bayes.errors import StoreError, UnavailableError
from stream_bayes.store.connection import Columns, Rows, as_list

log = logging.getLogger(__name__)


SUFFIXES = ("", "-wal", "-shm")

_INDEX_HEADER = struct.Struct("=14xHI12x8s56xI28xI")
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_SALT = slice(16, 24)

# Closing any descriptor of a file drops all of this process's locks on it, SQLite's among them.
# So each stays open until its file is deleted, which SQLite does with the last connection.
_descriptors: dict[tuple[int, int], int] = {}
_opening = threading.Lock()
_OLDEST_VERSION = (3, 35)  # The first with RETURNING.
# Long statements cost less for each row. They come in few lengths, to be compiled only once.
_ROWS_PER_STATEMENT = (3_000, 500, 60, 8, 1)  # SQLite takes up to 32,766 values.
_BUSY_SECONDS = 10
_WAL_BYTES = 16 * 2**20
_FIRST_READER_WAIT_MS, _LONGEST_READER_WAIT_MS = 250, 4_000
_LEAST_FREE_PAGES = 64
_CACHE_KIB = 96 * 1024
_PASSING = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR}


class StoreLostError(StoreError, UnavailableError):
    """The files are no longer the store. A server stays up to say so, as in an outage."""


class _Index(NamedTuple):
    page_bytes: int
    frames: int
    salt: bytes
    """New each time that the log starts over."""
    copied: int
    """How many frames checkpoints have copied into the main file."""
    copying: int
    """What `copied` will be when the latest checkpoint has ended."""

    @property
    def checkpoint(self) -> tuple[bytes, int, int]:
        return self.salt, self.copied, self.copying


def create_private(path: Path) -> BinaryIO:
    """A new file for its owner alone. SQLite gives a store's other files the same mode."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with suppress(OSError):  # The umask may have taken more away; some file systems have no modes.
        os.fchmod(descriptor, 0o600)
    return os.fdopen(descriptor, "wb")


class StoreFiles:
    """Make it once a connection has read the store, and keep one open: that keeps the log there."""

    def __init__(self, path: Path, name: str) -> None:
        self._name = name
        self._paths = [path, *(Path(f"{path.resolve()}{suffix}") for suffix in SUFFIXES[1:])]
        self._known: dict[Path, os.stat_result] = {}
        self._seen: tuple[object, object] = (None, None)
        """The latest checkpoint, and the main file's size and time just after that was read."""
        self._loss: str | None = None
        self.check()

    def check(self) -> None:
        """A few system calls, whatever the store's size. Once it has failed, it always does."""
        try:
            if loss := self._loss or self._find_move() or self._find_damage():
                self._loss = loss
        except OSError as error:
            raise UnavailableError(f"the store {self._name}: {error.strerror}") from error
        if loss:
            raise StoreLostError(
                f"the store {self._name} is lost: {loss} while in use, so nothing more is stored. "
                "Stop its workers, then start them on a backup or a new file, under another name."
            )

    def _find_move(self) -> str | None:
        for path in self._paths:
            try:
                status = path.stat()
            except (FileNotFoundError, NotADirectoryError):
                if path in self._known:
                    return f"{path} was deleted or moved"
            else:
                if not os.path.samestat(status, self._known.setdefault(path, status)):
                    return f"{path} was replaced"
        return None

    def _find_damage(self) -> str | None:
        main, log, _ = self._paths
        seen_checkpoint, seen_stamp = self._seen
        # The index is read first: the other two files are then at least as new.
        if log not in self._known or not (index := self._index()):
            return None
        status = main.stat()
        stamp = status.st_size, status.st_mtime_ns
        # Only a checkpoint writes to the main file, whichever process runs it.
        is_quiet = index.checkpoint == seen_checkpoint and index.copied == index.copying
        needed = _LOG_HEADER_BYTES + index.frames * (_FRAME_HEADER_BYTES + index.page_bytes)
        damaged = None
        if is_quiet and stamp != seen_stamp:
            damaged = main
        elif index.frames and (
            log.stat().st_size < needed or self._head(log, _SALT.stop)[_SALT] != index.salt
        ):
            damaged = log
        if not damaged:
            self._seen = index.checkpoint, stamp
        elif (again := self._index()) and again.checkpoint == index.checkpoint:
            return f"{damaged} was overwritten or cut short"
        return None

    def _index(self) -> _Index | None:
        """None if there is none, or while it is written: its two copies then differ."""
        head = self._head(self._paths[2], _INDEX_HEADER.size)
        is_whole = len(head) == _INDEX_HEADER.size and head[:48] == head[48:96]
        return _Index(*_INDEX_HEADER.unpack(head)) if is_whole else None

    def _head(self, path: Path, size: int) -> bytes:
        if not (status := self._known.get(path)):
            return b""
        with _opening:
            if (key := (status.st_dev, status.st_ino)) not in _descriptors:
                _descriptors[key] = os.open(path, os.O_RDONLY)
            return os.pread(_descriptors[key], size, 0)


def release_deleted() -> None:
    with _opening:
        for key, descriptor in list(_descriptors.items()):
            if not os.fstat(descriptor).st_nlink:
                os.close(_descriptors.pop(key))


def is_sqlite(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"
    return False


def has_wal_reset_bug(version: tuple[int, ...]) -> bool:
    """It takes two connections that write or checkpoint: https://sqlite.org/wal.html#walresetbug"""
    is_backport = (3, 44, 6) <= version < (3, 45) or (3, 50, 7) <= version < (3, 51)
    return version < (3, 51, 3) and not is_backport


class SqliteConnection:
    locks_rows = False
    where_indexed = "INDEXED BY {} WHERE"
    # SQLite raises this when it restores a backup into the file.
    timeline = "(SELECT CAST(schema_version AS TEXT) FROM pragma_schema_version)"
    in_rows = "IN (SELECT column1 FROM {rows})"

    def __init__(self, name: str, path: Path | None, *, durable: bool) -> None:
        """To a file that exists, or without one to a new database in memory."""
        if sqlite3.sqlite_version_info < _OLDEST_VERSION:
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and 3.35 or newer is needed. "
                "Upgrade the system's SQLite, or use a Python that brings its own, such as uv's."
            )
        self.types = {"text": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID"}
        self._name, self._log, self._writing = name, path and Path(f"{path.resolve()}-wal"), False
        self._may_warn, self._data_version = has_wal_reset_bug(sqlite3.sqlite_version_info), None
        self._reader_wait_ms, self._frames_copied = _FIRST_READER_WAIT_MS, None
        self._has_long_reader = self._has_vacuumed = False
        self._least_free_pages = _LEAST_FREE_PAGES
        uri = f"{path.as_uri()}?mode=rw" if path else ":memory:"
        with self._translated():
            self._sqlite = sqlite3.connect(
                uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        self.run(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
        self._given = given = list[tuple[object, ...]]()
        self._sqlite.create_function("give", -1, lambda *row: given.append(row))

    def run(self, sql: str, *values: object) -> Rows:
        with self._translated():
            return self._sqlite.execute(sql, values).fetchall()

    def each(self, sql: str, columns: Columns, *values: object) -> Rows:
        """Here the SQL may also call `give(…)`, which is null, to add a row to the result."""
        self._given.clear()
        # To undo only itself, a statement first copies each page that it changes. An error ends
        # the whole transaction anyway.
        sql = sql.replace("INSERT INTO", "INSERT OR FAIL INTO")
        width, found, most = len(columns), [], _ROWS_PER_STATEMENT[0]
        row = f"({','.join('?' * width)})"
        for start in range(0, len(columns[0]), most):
            cells: list[object] = [None] * (width * min(len(columns[0]) - start, most))
            for place, column in enumerate(columns):
                cells[place::width] = as_list(column[start : start + most])
            while cells:
                rows = next(rows for rows in _ROWS_PER_STATEMENT if rows * width <= len(cells))
                statement = sql.format(rows=f"(VALUES {','.join([row] * rows)})")
                found += self.run(statement, *values, *cells[: rows * width])
                del cells[: rows * width]
        return found + self._given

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
        if write and self._may_warn:
            self._warn_of_other_writers()

    def begin_migration(self) -> None:
        self.rollback()
        self.begin(write=True)

    def commit(self) -> None:
        self.run("COMMIT")

    def rollback(self) -> None:
        with self._translated():
            self._sqlite.rollback()

    def shrink(self) -> None:
        """VACUUM copies what is left, so it waits until the deleting has cost about as much."""
        with suppress(StoreError, UnavailableError):
            [(free,)] = self.run("PRAGMA freelist_count")
            if free > self._least_free_pages and 3 * free > self.run("PRAGMA page_count")[0][0]:
                self._least_free_pages = 2 * free  # If it fails, the next commit won't try again.
                self.run("VACUUM")
                self._least_free_pages, self._has_vacuumed = _LEAST_FREE_PAGES, bool(self._log)
                self._trim_log()  # A checkpoint is what cuts the file short.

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
        """Checkpoint and wait for readers: SQLite's own checkpoints starve under steady scrapes.

        Readers that come and go are given longer each time. One that stays is not waited for.
        """
        is_long = self._log and self._log.exists() and self._log.stat().st_size > _WAL_BYTES
        if not (is_long or self._has_vacuumed):
            return
        self.run(f"PRAGMA busy_timeout = {0 if self._has_long_reader else self._reader_wait_ms}")
        try:
            [(busy, _, copied)] = self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.run(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1_000}")
        self._has_long_reader = bool(busy) and copied == self._frames_copied
        self._frames_copied = copied if busy else None
        if not busy:
            self._reader_wait_ms, self._has_vacuumed = _FIRST_READER_WAIT_MS, False
        elif not self._has_long_reader:
            self._reader_wait_ms = min(2 * self._reader_wait_ms, _LONGEST_READER_WAIT_MS)

    def _warn_of_other_writers(self) -> None:
        [(version,)] = self.run("PRAGMA data_version")  # Only others' commits change it.
        if self._data_version not in (None, version):
            self._may_warn = False
            sql = (
                "Another process writes to %s too, and SQLite %s has a rare fault that can then "
                "damage the file (the WAL-reset bug). Use a Python with SQLite 3.51.3 or newer, "
                "one worker, or PostgreSQL."
            )
            log.warning(sql, self._name, sqlite3.sqlite_version)
        self._data_version = version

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
