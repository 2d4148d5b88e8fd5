"""The messages that wait for a destination, in order, and which worker is sending them."""

from collections.abc import Sequence
from typing import NamedTuple

from stream_bayes import limits
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.connection import Connection

_LONGEST_LEASE = 60 * MICROSECONDS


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

    def oldest(self, most: int) -> tuple[list[Record], int]:
        """Some records, and the number of the last of them."""
        found = self._run(
            """SELECT number, id, key, body FROM outbox
            WHERE name = ? AND number > (SELECT removed FROM outboxes WHERE name = ?)
            ORDER BY number LIMIT ?""",
            *(self._name, self._name, most),
        )
        return [Record(*row[1:]) for row in found], found[-1][0] if found else 0

    def remove_through(self, number: int) -> None:
        _, removed = self._lock()
        if number > removed:
            self._run(
                "DELETE FROM outbox WHERE name = ? AND number > ? AND number <= ?",
                *(self._name, removed, number),
            )
        # Erasing leaves gaps, which must not be waited for.
        self._run(
            """UPDATE outboxes SET removed = COALESCE(
                (SELECT MIN(number) - 1 FROM outbox WHERE name = ? AND number > ?), added
            ) WHERE name = ?""",
            *(self._name, max(number, removed), self._name),
        )

    def lease(self, sender: str, now: int, until: int) -> str | None:
        """Take or renew the right to send. Gives who had it last, or None if it is another's."""
        self._lock()
        state = self.state()
        if state.is_held_against(sender, now):
            return None
        self._run(
            "UPDATE outboxes SET sender = ?, leased_until = ? WHERE name = ?",
            *(sender, until, self._name),
        )
        return state.sender

    def release(self, sender: str) -> None:
        self._run(
            "UPDATE outboxes SET leased_until = 0 WHERE name = ? AND sender = ?", self._name, sender
        )

    def _lock(self, adding: int = 0) -> tuple[int, int]:
        [(added, removed)] = self._run(
            """INSERT INTO outboxes VALUES (?, ?, 0, 0, '', 0) ON CONFLICT (name)
            DO UPDATE SET added = outboxes.added + excluded.added RETURNING added, removed""",
            *(self._name, adding),
        )
        return added, removed


def close_gaps(connection: Connection) -> None:
    """After messages were deleted from the outboxes."""
    for (name,) in connection.run("SELECT name FROM outboxes ORDER BY name"):
        Outbox(connection, name).remove_through(0)
