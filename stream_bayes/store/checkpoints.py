"""How far each model has read each partition."""

from typing import NamedTuple

from stream_bayes.store.connection import Connection

NO_TIME = -(2**62)


class CheckpointMovedError(Exception):
    """Another worker, or a reset, got there first. Drop the batch, and read from the store's."""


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
            raise CheckpointMovedError

    def advance_event_time(self, partition: str, max_event_time: int) -> None:
        self._run(
            "UPDATE checkpoints SET newest = ? WHERE model = ? AND part = ? AND newest < ?",
            *(max_event_time, self._model, partition, max_event_time),
        )

    def copy_to(self, reader: int) -> None:
        self._run(
            """INSERT INTO checkpoints SELECT ?, part, reached, mark, newest, lag, at
            FROM checkpoints WHERE model = ?""",
            *(reader, self._model),
        )


def merge_old_checkpoints(connection: Connection, prefix: str, kept: int) -> None:
    """Of the partitions with this prefix, make one of all but the last few, for every model."""
    merged = f"{prefix}earlier"
    found = connection.run(
        """SELECT part FROM checkpoints WHERE part LIKE ? AND part <> ?
        GROUP BY part ORDER BY MAX(at) DESC, part""",
        *(f"{prefix}%", merged),
    )
    for (partition,) in found[kept:]:
        connection.run(
            """INSERT INTO checkpoints
            SELECT model, ?, reached, '', newest, 0, at FROM checkpoints WHERE part = ?
            ON CONFLICT (model, part) DO UPDATE
            SET reached = checkpoints.reached + excluded.reached,
                newest = CASE WHEN excluded.newest > checkpoints.newest
                    THEN excluded.newest ELSE checkpoints.newest END""",
            *(merged, partition),
        )
        connection.run("DELETE FROM checkpoints WHERE part = ?", partition)
