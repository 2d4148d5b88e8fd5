"""The ids that were erased, as salted hashes, and the tables whose text may hold one."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import NamedTuple

import polars as pl

from stream_bayes.store import catalog
from stream_bayes.store.connection import Connection

ANY_ID_FIELD = ""
"""Stands for every field by which a model tells people apart, whatever its name."""
ERASED_POST = b""
"""Keeps an erased post's position, since a gap in an inbox means that posts have expired."""


class TextColumn(NamedTuple):
    """A column that may hold anybody's id, and what erasing does with it."""

    table: str
    column: str
    paths: tuple[str, ...] = ()
    """For a column of JSON, the objects whose fields say whose it is. The person's own rows go, and
    those that only mention them are redacted. Of any other column, those that mention them go."""
    blank: bytes | None = None
    """If given, the row stays, with this in the column."""


_EVENT = ("", "before.", "after.", "payload.before.", "payload.after.")  # Debezium's rows too.
_MESSAGE = ("group.",)
TEXT_COLUMNS = (
    TextColumn("inbox", "record", _EVENT, blank=ERASED_POST),
    TextColumn("outbox", "body", _MESSAGE),
    TextColumn("rejects", "record", _EVENT + _MESSAGE),
    TextColumn("announcements", "message", _MESSAGE),
    TextColumn("receipts", "key"),
    TextColumn("states", "key"),
)
"""Facts, counts and the event log are erased by the kind of model that keeps them."""


class ErasedIds:
    """They keep a person from coming back when a source is read again.

    An id is erased under a field, since user 7 and ticket 7 have nothing in common.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def fields(self) -> set[str]:
        """Those under which any id is erased, in lower case."""
        # Every batch asks, so it skips through the index and doesn't read each id.
        found = self._connection.run("SELECT MIN(field) FROM erased")[0]
        while found[-1] is not None:
            found += self._connection.run(
                "SELECT MIN(field) FROM erased WHERE field > ?", found[-1]
            )[0]
        return set(found[:-1])

    def add(self, field: str, ids: Iterable[str]) -> None:
        self._connection.each(
            "INSERT INTO erased SELECT column1, ? FROM {rows} WHERE true ON CONFLICT DO NOTHING",
            [sorted(self._by_digest(field, ids))],
            field.lower(),
        )

    def among(self, field: str, ids: pl.Series) -> list[str]:
        by_digest = self._by_digest(field, ids.drop_nulls().unique().to_list())
        few = self._connection.run("SELECT digest FROM erased LIMIT ?", len(by_digest))
        if len(few) < len(by_digest):
            return [by_digest[digest] for (digest,) in few if digest in by_digest]
        sql = f"SELECT digest FROM erased WHERE digest {self._connection.in_rows}"
        return [by_digest[digest] for (digest,) in self._connection.each(sql, [list(by_digest)])]

    def _by_digest(self, field: str, ids: Iterable[str]) -> dict[str, str]:
        salt = catalog.store_id(self._connection).encode()
        prefix = f"{field.lower()}\0" if field else ""
        return {
            blake2b(f"{prefix}{one}".encode(), digest_size=16, key=salt).hexdigest(): one
            for one in ids
        }
