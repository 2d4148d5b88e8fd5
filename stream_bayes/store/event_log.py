"""A classifier's recent events, the snapshot that they follow, and what was unlearned."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_bayes.store.connection import Connection

_BYTES_PER_PAGE, _BLOCKS_PER_PAGE = 16 * 2**20, 20_000
_LAST = 2**62


class LoggedBlock(NamedTuple):
    version: int
    """The model's, at the commit that learned it."""
    block: bytes


class EventLog:
    """Change it only under the model's lock."""

    def __init__(self, connection: Connection, model: int) -> None:
        self._run, self._model = connection.run, model

    def append(self, newest: int, block: bytes) -> None:
        sql = "INSERT INTO event_log SELECT id, version, ?, ?, ? FROM models WHERE id = ?"
        self._run(sql, newest, len(block), block, self._model)

    def page(self, after: int, through: int = _LAST) -> list[LoggedBlock]:
        """The next blocks, in order. Empty after the last."""
        among = "FROM event_log WHERE model = ? AND version > ? AND version <= ? ORDER BY version"
        sizes = self._run(
            f"SELECT version, size {among} LIMIT {_BLOCKS_PER_PAGE}", self._model, after, through
        )
        room = _BYTES_PER_PAGE
        for version, size in sizes:
            if (room := room - size) < 0 or version == sizes[-1][0]:
                found = self._run(f"SELECT version, block {among}", self._model, after, version)
                return [LoggedBlock(number, bytes(block)) for number, block in found]
        return []

    def replace(self, version: int, block: bytes) -> None:
        sql = "UPDATE event_log SET size = ?, block = ? WHERE model = ? AND version = ?"
        self._run(sql, len(block), block, self._model, version)

    def last_before(self, horizon: int = _LAST) -> int:
        """The version up to which every block is older than `horizon`, or 0."""
        sql = """SELECT MAX(version) FROM event_log WHERE model = ? AND version < COALESCE(
                (SELECT MIN(version) FROM event_log WHERE model = ? AND newest >= ?), ?)"""
        [(last,)] = self._run(sql, self._model, self._model, horizon, _LAST)
        return int(last or 0)

    def drop_through(self, version: int) -> None:
        self._run("DELETE FROM event_log WHERE model = ? AND version <= ?", self._model, version)

    def snapshot(self) -> bytes:
        """Empty while the log goes back to the model's first event."""
        found = self._run("SELECT snapshot FROM snapshots WHERE model = ?", self._model)
        return bytes(found[0][0]) if found else b""

    def revision(self) -> int:
        """It rises whenever the snapshot or a block changes."""
        found = self._run("SELECT revision FROM snapshots WHERE model = ?", self._model)
        return int(found[0][0]) if found else 0

    def revise(self, snapshot: bytes) -> None:
        sql = """INSERT INTO snapshots VALUES (?, 1, ?) ON CONFLICT (model)
            DO UPDATE SET revision = snapshots.revision + 1, snapshot = excluded.snapshot"""
        self._run(sql, self._model, snapshot)


class UnlearnedEvents:
    """Their digests. They go by the model's name, so that they outlast a reset."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self._name = connection, name

    def any(self) -> bool:
        sql = "SELECT 1 FROM unlearned WHERE name = ? LIMIT 1"
        return bool(self._connection.run(sql, self._name))

    def add(self, marks: Sequence[tuple[int, str]]) -> None:
        if marks:
            self._connection.each(
                """INSERT INTO unlearned SELECT ?, column1, column2 FROM {rows} WHERE true
                ON CONFLICT DO NOTHING""",
                list(zip(*sorted(set(marks)), strict=True)),
                self._name,
            )

    def between(self, first: int, last: int) -> set[tuple[int, str]]:
        """Anchor and digest."""
        sql = "SELECT anchor, digest FROM unlearned WHERE name = ? AND anchor BETWEEN ? AND ?"
        return set(self._connection.run(sql, self._name, first, last))
