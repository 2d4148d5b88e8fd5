"""Events posted over HTTP. They wait here, in order, for the worker to count them."""

import hashlib
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

from stream_bayes import limits
from stream_bayes.errors import InputError, UnavailableError
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.connection import Connection
from stream_bayes.store.database import Database

_DAY = 86_400 * MICROSECONDS
_Stored = tuple[bytes, int]
"""A record, and 1 if it came under a write key."""


class KeyReusedError(InputError):
    """An idempotency key came again with another body."""


class Post(NamedTuple):
    inbox: str
    records: Sequence[bytes]
    key: str | None = None
    """With `body`, it tells a retry from a new request."""
    body: bytes = b""
    message_ids: Sequence[bytes | None] = ()
    """If given, one for each record. A record whose id came before is left out."""
    by_write_key: bool = False
    """Anyone may hold that key, so no classifier ever learns from these records."""


Outcome = bool | Exception
"""True if a post is stored now, False if it came before, or else why it failed."""


Screen = Callable[[Connection, str, Sequence[bytes]], Sequence[bytes]]
"""From an inbox's name and its new records, what is stored for each."""


class Inbox:
    def __init__(self, database: Database, screen: Screen | None = None) -> None:
        self._database, self._screen = database, screen
        self._posted = threading.Condition()
        self._ends: dict[str, int] = {}
        self._reading_at: dict[str, int] = {}

    def post(self, posts: Sequence[Post], now: int) -> list[Outcome]:
        """Store posts durably and in order, with one commit for all: a group commit."""
        outcomes: dict[int, Outcome] = {}
        ends = {}
        try:
            with self._database.writing() as connection:
                # Names and keys are locked in sorted order, so that workers can't deadlock.
                for name in sorted({post.inbox for post in posts}):
                    own = {at: post for at, post in enumerate(posts) if post.inbox == name}
                    outcomes |= _check_receipts(connection, name, own, now)
                    new = [post for at, post in own.items() if outcomes[at] is True]
                    if records := _new_records(connection, name, new, now):
                        ends[name] = _append(connection, name, records, self._screen, now)
        except Exception as error:
            # After UnavailableError they may be stored, and another try could store them twice.
            if len(posts) == 1 or isinstance(error, UnavailableError):
                return [error] * len(posts)
            return [outcome for post in posts for outcome in self.post([post], now)]
        with self._posted:
            for name, end in ends.items():
                self._ends[name] = max(end, self._ends.get(name, 0))
            self._posted.notify_all()
        return [outcomes[at] for at in range(len(posts))]

    def read(self, name: str, start: int, most: int) -> list[tuple[int, bytes]]:
        posted = self._ends.get(name)
        with self._database.reading() as connection:
            sql = """SELECT position, SUM(LENGTH(record)) OVER (ORDER BY position) FROM inbox
                WHERE name = ? AND position >= ? ORDER BY position LIMIT ?"""
            sizes = connection.run(sql, name, start, most)
            self._reading_at[name] = sizes[0][0] if sizes else max(start, 0)
            if not sizes:
                with self._posted:  # After a failover the inbox may end sooner than it did.
                    if self._ends.get(name) == posted:
                        self._ends.pop(name, None)
                return []
            last = max(
                (at for at, size in sizes if size <= 4 * limits.RECORD_BYTES), default=sizes[0][0]
            )
            sql = """SELECT position, record FROM inbox
                WHERE name = ? AND position >= ? AND position <= ? ORDER BY position"""
            return connection.run(sql, name, start, last)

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


def posts_to_skip(
    connection: Connection, name: str, start: int, end: int, *, trusted_only: bool
) -> list[int]:
    """In [start, end), the positions of erased posts, and maybe of those under a write key."""
    sql = """SELECT position FROM inbox WHERE name = ? AND position >= ? AND position < ?
        AND (LENGTH(record) = 0 OR (by_write_key = 1 AND ?))"""
    found = connection.run(sql, name, start, end, trusted_only)
    return [position for (position,) in found]


def wait_for_posts(connection: Connection) -> None:
    """Until those that are being stored now are committed."""
    for (name,) in connection.run("SELECT name FROM inboxes ORDER BY name"):
        connection.run("UPDATE inboxes SET reached = reached WHERE name = ?", name)


def _check_receipts(
    connection: Connection, name: str, posts: Mapping[int, Post], now: int
) -> dict[int, Outcome]:
    """Record the new keys. Of several posts with one key, the first is the new one."""
    outcomes: dict[int, Outcome] = dict.fromkeys(posts, True)
    keyed = {
        at: (post.key, hashlib.sha256(post.body).hexdigest())
        for at, post in posts.items()
        if post.key is not None
    }
    first = dict(reversed(keyed.values()))
    new = _add_receipts(connection, name, first, now)
    if old := list(first.keys() - new):
        first |= connection.each(
            f"SELECT key, digest FROM receipts WHERE name = ? AND key {connection.in_rows}",
            [old],
            name,
        )
    for at, (key, digest) in keyed.items():
        if digest == first[key]:
            outcomes[at] = key in new
            new.discard(key)
        else:
            outcomes[at] = KeyReusedError("this Idempotency-Key came before with another body.")
    return outcomes


def _new_records(
    connection: Connection, name: str, posts: Sequence[Post], now: int
) -> list[_Stored]:
    """Record the new message ids, and drop the records whose id is not new."""
    keyed = [
        ((record, int(post.by_write_key)), given and _receipt_key(given))
        for post in posts
        for record, given in zip_longest(post.records, post.message_ids)
    ]
    new = _add_receipts(connection, name, {key: "" for _, key in keyed if key}, now)
    records = []
    for record, key in keyed:
        if not key or key in new:
            new.discard(key or "")
            records.append(record)
    return records


def _add_receipts(connection: Connection, name: str, digests: dict[str, str], now: int) -> set[str]:
    """Gives the keys that are new."""
    sql = """INSERT INTO receipts SELECT ?, column1, column2, ? FROM {rows} WHERE true
        ON CONFLICT DO NOTHING RETURNING key"""
    keys = sorted(digests)
    return {key for (key,) in connection.each(sql, [keys, [digests[k] for k in keys]], name, now)}


def _receipt_key(message_id: bytes) -> str:
    """No Idempotency-Key starts with a space. An id may name a person, so only its hash is kept."""
    return f" {hashlib.blake2b(message_id, digest_size=16).hexdigest()}"


def _append(
    connection: Connection, name: str, records: Sequence[_Stored], screen: Screen | None, now: int
) -> int:
    # The row stays locked until the commit, so positions become visible in order.
    sql = """INSERT INTO inboxes VALUES (?, ?) ON CONFLICT (name)
        DO UPDATE SET reached = inboxes.reached + excluded.reached RETURNING reached"""
    end: int = connection.run(sql, name, len(records))[0][0]
    texts, by_write_key = zip(*records, strict=True)
    stored = screen(connection, name, texts) if screen else texts
    sql = "INSERT INTO inbox SELECT ?, column1, column2, ?, column3 FROM {rows}"
    connection.each(sql, [range(end - len(records), end), stored, by_write_key], name, now)
    return end
