"""How far each model has read each partition."""

from typing import NamedTuple

from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.connection import Connection

NO_TIME = -(2**62)
_STILL_READING = 300 * MICROSECONDS


class WriteConflictError(Exception):
    """Another worker, a reset or an erasure got there first. Read the store again, and retry."""


class Checkpoint(NamedTuple):
    offset: int
    source_id: str
    max_event_time: int = NO_TIME
    """The newest event time so far, capped by the clock, in microseconds."""
    lag: int = 0
    at: int = 0
    """When it was stored."""


class Checkpoints:
    def __init__(self, connection: Connection, model: int) -> None:
        self._run, self._model = connection.run, model

    def all(self) -> dict[str, Checkpoint]:
        found = self._run(
            "SELECT part, reached, mark, newest, lag, at FROM checkpoints WHERE model = ?",
            self._model,
        )
        return {partition: Checkpoint(*position) for partition, *position in found}

    def offset(self, partition: str) -> int | None:
        found = self._run(
            "SELECT reached FROM checkpoints WHERE model = ? AND part = ?", self._model, partition
        )
        return found[0][0] if found else None

    def max_event_time(self) -> int:
        found = self._run("SELECT MAX(newest) FROM checkpoints WHERE model = ?", self._model)[0][0]
        return NO_TIME if found is None else int(found)

    def progress(self, now: int) -> int:
        """The event time that reading has reached, on other workers' partitions too."""
        stored = self.all().values()
        behind = [one.max_event_time for one in stored if one.lag and one.at > now - _STILL_READING]
        return min([*behind, now, max((one.max_event_time for one in stored), default=NO_TIME)])

    def compare_and_set(self, partition: str, expected: int, new: Checkpoint) -> None:
        """Move a position that is still at `expected`, or absent. This fences a stale worker."""
        moved = self._run(
            """INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (model, part) DO UPDATE
            SET reached = excluded.reached, mark = excluded.mark,
                lag = excluded.lag, at = excluded.at
            WHERE checkpoints.reached = ? RETURNING 1""",
            self._model,
            partition,
            *new,
            expected,
        )
        if not moved:
            raise WriteConflictError

    def advance_event_time(self, partition: str, max_event_time: int) -> None:
        sql = "UPDATE checkpoints SET newest = ? WHERE model = ? AND part = ? AND newest < ?"
        self._run(sql, max_event_time, self._model, partition, max_event_time)

    def copy_to(self, reader: int) -> None:
        sql = """INSERT INTO checkpoints SELECT ?, part, reached, mark, newest, lag, at
            FROM checkpoints WHERE model = ?"""
        self._run(sql, reader, self._model)


def merge_old_checkpoints(connection: Connection, prefix: str, kept: int) -> None:
    """Of the partitions with this prefix, make one of all but the last few, for every model."""
    merged = f"{prefix}earlier"
    sql = """SELECT part FROM checkpoints WHERE part LIKE ? AND part <> ?
        GROUP BY part ORDER BY MAX(at) DESC, part"""
    found = connection.run(sql, f"{prefix}%", merged)
    for (partition,) in found[kept:]:
        sql = """INSERT INTO checkpoints
            SELECT model, ?, reached, '', newest, 0, at FROM checkpoints WHERE part = ?
            ON CONFLICT (model, part) DO UPDATE
            SET reached = checkpoints.reached + excluded.reached,
                newest = CASE WHEN excluded.newest > checkpoints.newest
                    THEN excluded.newest ELSE checkpoints.newest END"""
        connection.run(sql, merged, partition)
        connection.run("DELETE FROM checkpoints WHERE part = ?", partition)
