"""Changes of state: the last announced, their log, and the messages that wait to be sent."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from stream_bayes import limits
from stream_bayes.errors import UnavailableError
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.connection import Connection

# The other half is room for workers that add at the same moment, and for other messages.
_MOST_WAITING = limits.OUTBOX_MESSAGES // 2
NO_MODEL = 0
"""Stands for the model in a source's state."""
_LONGEST_LEASE = 60 * MICROSECONDS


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

    def messages(self, kind: str, states: Container[object]) -> list[bytes]:
        """Those that announced what still stands, where that is one of these states."""
        sql = """SELECT state, message FROM announced JOIN announcements USING (number)
            WHERE announced.model = ? AND type = ? AND state <> 'ok' ORDER BY number"""
        found = self._connection.run(sql, self._model, kind)
        return [bytes(message) for state, message in found if state in states]

    def put(self, key: str, announced: Announced) -> None:
        sql = """INSERT INTO announced VALUES (?, ?, ?, ?, ?) ON CONFLICT (model, key) DO UPDATE
            SET state = excluded.state, number = excluded.number, seen = excluded.seen"""
        self._connection.run(sql, self._model, key, *announced)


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
        sql = f"""SELECT message FROM announcements WHERE {" AND ".join(given)}
            ORDER BY number DESC LIMIT ?"""
        found = self._run(sql, *given.values(), most)
        return [message for (message,) in reversed(found)]


class Record(NamedTuple):
    id: str
    key: str
    """Empty for none."""
    body: bytes
    """Empty to delete the key from a compacted topic."""


class OutboxState(NamedTuple):
    waiting: int = 0
    dropped: int = 0
    sender: str = ""
    """The worker that holds the lease, or held it last."""
    leased_until: int = 0

    def is_held_against(self, sender: str, now: int) -> bool:
        """A lease that ends much later than any can was taken under a wrong clock."""
        return self.sender != sender and now < self.leased_until < now + _LONGEST_LEASE


class Outbox:
    """Its lock is the last that a transaction takes. Take several in the order of their names."""

    def __init__(self, connection: Connection, destination: str) -> None:
        self._connection, self._run, self._name = connection, connection.run, destination

    def state(self) -> OutboxState:
        found = self._run(
            "SELECT added - removed, dropped, sender, leased_until FROM outboxes WHERE name = ?",
            self._name,
        )
        return OutboxState(*found[0]) if found else OutboxState()

    def add(self, records: Sequence[Record]) -> None:
        """Past the limit, the oldest are dropped."""
        if not records:
            return
        # The lock lasts until the commit, so numbers become visible in their order.
        added, removed = self._lock(adding=len(records))
        self._connection.each(
            "INSERT INTO outbox SELECT ?, column1, column2, column3, column4 FROM {rows}",
            [range(added - len(records) + 1, added + 1), *zip(*records, strict=True)],
            self._name,
        )
        if (excess := added - removed - limits.OUTBOX_MESSAGES) > 0:
            self._run(
                "UPDATE outboxes SET dropped = dropped + ? WHERE name = ?", excess, self._name
            )
            self.remove_through(removed + excess)

    def add_if_room(self, records: Sequence[Record]) -> None:
        """A full outbox would drop its oldest, so their source waits for room instead."""
        waiting = self.state().waiting if records else 0
        if waiting and waiting + len(records) > _MOST_WAITING:
            raise UnavailableError(f"publish.{self._name} has {waiting:,} messages yet to be sent")
        self.add(records)

    def oldest(self, most: int) -> tuple[list[Record], int]:
        """Some records, and the number of the last of them."""
        sql = """SELECT number, id, key, body FROM outbox
            WHERE name = ? AND number > (SELECT removed FROM outboxes WHERE name = ?)
            ORDER BY number LIMIT ?"""
        found = self._run(sql, self._name, self._name, most)
        return [Record(*row[1:]) for row in found], found[-1][0] if found else 0

    def remove_through(self, number: int) -> None:
        _, removed = self._lock()
        if number > removed:
            sql = "DELETE FROM outbox WHERE name = ? AND number > ? AND number <= ?"
            self._run(sql, self._name, removed, number)
        # Erasing leaves gaps, which must not be waited for.
        sql = """UPDATE outboxes SET removed = COALESCE(
                (SELECT MIN(number) - 1 FROM outbox WHERE name = ? AND number > ?), added
            ) WHERE name = ?"""
        self._run(sql, self._name, max(number, removed), self._name)

    def lease(self, sender: str, now: int, until: int) -> str | None:
        """Take or renew the right to send. Gives who had it last, or None if it is another's."""
        self._lock()
        state = self.state()
        if state.is_held_against(sender, now):
            return None
        sql = "UPDATE outboxes SET sender = ?, leased_until = ? WHERE name = ?"
        self._run(sql, sender, until, self._name)
        return state.sender

    def release(self, sender: str) -> None:
        self._run(
            "UPDATE outboxes SET leased_until = 0 WHERE name = ? AND sender = ?", self._name, sender
        )

    def _lock(self, adding: int = 0) -> tuple[int, int]:
        sql = """INSERT INTO outboxes VALUES (?, ?, 0, 0, '', 0) ON CONFLICT (name)
            DO UPDATE SET added = outboxes.added + excluded.added RETURNING added, removed"""
        [(added, removed)] = self._run(sql, self._name, adding)
        return added, removed


def close_gaps(connection: Connection) -> None:
    """After messages were deleted from the outboxes."""
    for (name,) in connection.run("SELECT name FROM outboxes ORDER BY name"):
        Outbox(connection, name).remove_through(0)
