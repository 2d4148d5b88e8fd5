"""A SQLite store's files: made private, and watched, since SQLite writes on into a deleted one.

The log (-wal) and its index (-shm) are described at https://sqlite.org/walformat.html.
"""

import os
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from stream_bayes.errors import StoreError, UnavailableError

SUFFIXES = ("", "-wal", "-shm")

_INDEX_HEADER = struct.Struct("=14xHI12x8s56xI28xI")
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_SALT = slice(16, 24)

# Closing any descriptor of a file drops all of this process's locks on it, SQLite's among them.
# So each stays open until its file is deleted, which SQLite does with the last connection.
_descriptors: dict[tuple[int, int], int] = {}
_opening = threading.Lock()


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
