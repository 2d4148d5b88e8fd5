"""Events posted over HTTP. They wait here, in order, for the worker to count them."""

import hashlib
import threading
from collections.abc import Sequence

from stream_bayes import limits
from stream_bayes.errors import InputError
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.database import Database

_DAY = 86_400 * MICROSECONDS


class KeyReusedError(InputError):
    """An idempotency key came again with another body."""


class Inbox:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._posted = threading.Condition()
        self._ends: dict[str, int] = {}
        self._reading_at: dict[str, int] = {}

    def post(
        self,
        name: str,
        records: Sequence[bytes],
        now: int,
        key: str | None = None,
        body: bytes = b"",
    ) -> bool:
        """Store records durably. False if they came before, under this key and with this body."""
        with self._database.writing() as connection:
            if key is not None:
                digest = hashlib.sha256(body).hexdigest()
                if not connection.run(
                    "INSERT INTO receipts VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1",
                    *(name, key, digest, now),
                ):
                    first = connection.run(
                        "SELECT digest FROM receipts WHERE name = ? AND key = ?", name, key
                    )
                    if first != [(digest,)]:
                        raise KeyReusedError("this Idempotency-Key came before with another body.")
                    return False
            # The row stays locked until the commit, so positions become visible in order.
            end: int = connection.run(
                """INSERT INTO inboxes VALUES (?, ?) ON CONFLICT (name)
                DO UPDATE SET reached = inboxes.reached + excluded.reached RETURNING reached""",
                *(name, len(records)),
            )[0][0]
            connection.each(
                "INSERT INTO inbox SELECT ?, column1, column2, ? FROM {rows}",
                [range(end - len(records), end), records],
                *(name, now),
            )
        with self._posted:
            self._ends[name] = max(end, self._ends.get(name, 0))
            self._posted.notify_all()
        return True

    def read(self, name: str, start: int, most: int) -> list[tuple[int, bytes]]:
        with self._database.reading() as connection:
            sizes = connection.run(
                """SELECT position, SUM(LENGTH(record)) OVER (ORDER BY position) FROM inbox
                WHERE name = ? AND position >= ? ORDER BY position LIMIT ?""",
                *(name, start, most),
            )
            self._reading_at[name] = sizes[0][0] if sizes else max(start, 0)
            if not sizes:
                return []
            last = max(
                (at for at, size in sizes if size <= 4 * limits.RECORD_BYTES), default=sizes[0][0]
            )
            return connection.run(
                """SELECT position, record FROM inbox
                WHERE name = ? AND position >= ? AND position <= ? ORDER BY position""",
                *(name, start, last),
            )

    def end(self, name: str) -> int:
        with self._database.reading() as connection:
            found = connection.run("SELECT reached FROM inboxes WHERE name = ?", name)
        return found[0][0] if found else 0

    def backlog(self, name: str) -> int:
        """How far this process's reading is behind its last post. It asks the store nothing."""
        end = self._ends.get(name, 0)
        return max(end - self._reading_at.get(name, end), 0)

    def wait(self, name: str, offset: int, timeout: float) -> None:
        with self._posted:
            self._posted.wait_for(lambda: self._ends.get(name, 0) > max(offset, 0), timeout)

    def prune(self, name: str, counted: int, now: int) -> None:
        """Drop old receipts, and old records that lie before position `counted`."""
        oldest = now - limits.INBOX_DAYS * _DAY
        with self._database.writing() as connection:
            connection.run("DELETE FROM receipts WHERE name = ? AND at < ?", name, oldest)
            connection.run(
                "DELETE FROM inbox WHERE name = ? AND position < ? AND at < ?",
                name,
                counted,
                oldest,
            )
