"""The states that were last announced, and the log of their changes."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_bayes import limits
from stream_bayes.store.connection import Connection

NO_MODEL = 0
"""Stands for the model in a source's state."""


class Announced(NamedTuple):
    state: str
    number: int
    """Of its entry in the log. It is what compare-and-set compares."""
    seen: int
    """When a worker last found that it still holds."""


class AnnouncedStates:
    """A model's announced states, by key. Change them only under `catalog.lock`."""

    def __init__(self, connection: Connection, model: int) -> None:
        self._connection, self._model = connection, model

    def all(self) -> dict[str, Announced]:
        found = self._connection.run(
            "SELECT key, state, number, seen FROM announced WHERE model = ?", self._model
        )
        return {key: Announced(*rest) for key, *rest in found}

    def put(self, key: str, announced: Announced) -> None:
        self._connection.run(
            """INSERT INTO announced VALUES (?, ?, ?, ?, ?) ON CONFLICT (model, key) DO UPDATE
            SET state = excluded.state, number = excluded.number, seen = excluded.seen""",
            *(self._model, key, *announced),
        )


class Announcements:
    """The log. It outlives a model's reset."""

    def __init__(self, connection: Connection) -> None:
        self._run = connection.run

    def add(self, at: int, model: str, kind: str, message: bytes) -> int:
        """Call it under `catalog.lock`. Gives the entry's number."""
        number = int(self._run("SELECT COALESCE(MAX(number), 0) + 1 FROM announcements")[0][0])
        self._run(
            "INSERT INTO announcements VALUES (?, ?, ?, ?, ?)", number, at, model, kind, message
        )
        self._run("DELETE FROM announcements WHERE number = ?", number - limits.CHANGES_KEPT)
        return number

    def newest(
        self,
        most: int,
        *,
        model: str | None = None,
        kind: str | None = None,
        since: int | None = None,
        until: int | None = None,
    ) -> Sequence[bytes]:
        """The messages, oldest first."""
        tests = {"model = ?": model, "type = ?": kind, "at >= ?": since, "at < ?": until}
        given = {"number > ?": 0} | {sql: one for sql, one in tests.items() if one is not None}
        found = self._run(
            f"""SELECT message FROM announcements WHERE {" AND ".join(given)}
            ORDER BY number DESC LIMIT ?""",
            *(*given.values(), most),
        )
        return [message for (message,) in reversed(found)]
