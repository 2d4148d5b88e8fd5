"""For each of a model's sources, the time up to which its events are complete."""

from stream_bayes.store.checkpoints import NO_TIME
from stream_bayes.store.connection import Connection


class Watermarks:
    def __init__(self, connection: Connection, model: int) -> None:
        self._run, self._model = connection.run, model

    def all(self) -> dict[str, int]:
        """In microseconds. A source is left out until it has a watermark."""
        found = self._run(
            "SELECT source, watermark FROM watermarks WHERE model = ? AND watermark > ?",
            *(self._model, NO_TIME),
        )
        return dict(found)

    def newest(self) -> dict[str, int]:
        """Each source's newest event time."""
        found = self._run(
            "SELECT source, newest FROM watermarks WHERE model = ? AND newest > ?",
            *(self._model, NO_TIME),
        )
        return dict(found)

    def advance(self, source: str, newest: int, limit: int | None) -> None:
        """Move toward the source's newest event time, but never past `limit`, nor back.

        Call it under the model's lock.
        """
        found = self._run(
            "SELECT newest, watermark FROM watermarks WHERE model = ? AND source = ?",
            *(self._model, source),
        )
        before = found[0] if found else (NO_TIME, NO_TIME)
        newest = max(newest, before[0])
        after = newest, max(before[1], newest if limit is None else min(newest, limit))
        if after != before:
            self._run(
                """INSERT INTO watermarks VALUES (?, ?, ?, ?) ON CONFLICT (model, source)
                DO UPDATE SET newest = excluded.newest, watermark = excluded.watermark""",
                *(self._model, source, *after),
            )

    def pull_back(self, partition: str, now: int) -> None:
        """Lower to `now` the watermarks, and the newest event time of one partition.

        Call it under the model's lock, with that partition's checkpoint moved.
        """
        for column in ("newest", "watermark"):
            sql = f"UPDATE watermarks SET {column} = ? WHERE model = ? AND {column} > ?"
            self._run(sql, now, self._model, now)
        self._run(
            "UPDATE checkpoints SET newest = ? WHERE model = ? AND part = ? AND newest > ?",
            *(now, self._model, partition, now),
        )

    def pull_back_arrivals(self, now: int) -> None:
        """Lower to `now` the times at which the checkpoints were stored."""
        self._run("UPDATE checkpoints SET at = ? WHERE model = ? AND at > ?", now, self._model, now)

    def remove(self, source: str) -> None:
        self._run("DELETE FROM watermarks WHERE model = ? AND source = ?", self._model, source)
