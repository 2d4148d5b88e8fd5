"""Events that were set aside, with the reason, the position and the bytes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stream_bayes import limits
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.connection import Connection
from stream_bayes.store.schema import pages

_PAGE = 500


class Reject(NamedTuple):
    partition: str
    position: int
    reason: str
    record: bytes
    at: int
    """When it was set aside, in microseconds."""

    @property
    def text(self) -> str:
        return self.record.decode(errors="backslashreplace").replace("\0", "\\x00")


class Rejects:
    def __init__(self, connection: Connection, model: int) -> None:
        self._connection, self._model = connection, model

    def add(self, rejects: Sequence[Reject]) -> None:
        """Call after `next_version`, which keeps two workers from taking the same numbers."""
        if not rejects:
            return
        first = self._last_number() + 1
        self._connection.each(
            """INSERT INTO rejects
            SELECT ?, column1, column2, column3, column4, column5, column6 FROM {rows}""",
            [range(first, first + len(rejects)), *zip(*rejects, strict=True)],
            self._model,
        )
        sql = "DELETE FROM rejects WHERE model = ? AND number < ?"
        self._connection.run(sql, self._model, first + len(rejects) - limits.REJECTS_KEPT)

    def __iter__(self) -> Iterator[Reject]:
        """Those that are kept, oldest first."""
        columns = "number, part, position, reason, record, at"
        for page in pages(self._connection, "rejects", columns, self._model, size=_PAGE):
            yield from (Reject(*row[1:]) for row in page)

    def first_by_reason(self) -> dict[str, tuple[Reject, int]]:
        """The oldest that is kept, and how many are."""
        sql = """SELECT part, position, reason, record, at, kept FROM rejects JOIN (
                SELECT MIN(number) AS oldest, COUNT(*) AS kept FROM rejects
                WHERE model = ? GROUP BY reason
            ) AS reasons ON number = oldest WHERE model = ?"""
        found = self._connection.run(sql, self._model, self._model)
        return {row[2]: (Reject(*row[:5]), row[5]) for row in found}

    def prune(self, now: int) -> None:
        oldest = now - limits.REJECT_DAYS * 86_400 * MICROSECONDS
        self._connection.run("DELETE FROM rejects WHERE model = ? AND at < ?", self._model, oldest)

    def _last_number(self) -> int:
        found = self._connection.run("SELECT MAX(number) FROM rejects WHERE model = ?", self._model)
        return found[0][0] or 0


def distinct_events(connection: Connection, models: Sequence[int]) -> int:
    """Among those that are kept. Events of one envelope share a position, and may be equal too."""
    [(events,)] = connection.run(
        f"""SELECT SUM(most) FROM (
            SELECT MAX(equal) AS most FROM (
                SELECT part, position, record, COUNT(*) AS equal FROM rejects
                WHERE model IN ({", ".join("?" * len(models))})
                GROUP BY model, part, position, record
            ) AS by_model GROUP BY part, position, record
        ) AS by_event""",
        *models,
    )
    return int(events or 0)
