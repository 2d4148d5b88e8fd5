"""Per-key state. A space keeps one sort of key apart from another: each source's event ids, say."""

from collections.abc import Iterator

import polars as pl

from stream_bayes.store.connection import Connection
from stream_bayes.store.paging import pages

_FOR_GOOD = 2**62
_KEYS_PER_PAGE = 20_000
_STATE = {"key": pl.String, "facts": pl.String}


class States:
    def __init__(self, connection: Connection, model: int, space: str) -> None:
        self._connection, self._place = connection, (model, space)

    def get_for_update(self, keys: pl.Series) -> pl.DataFrame:
        """Lock these keys, which are distinct, and give `key` and `facts` of those with a state."""
        in_order = [keys.sort().to_list()]
        if self._connection.locks_rows:
            # A missing row can't be locked, so an empty one stands in. Sorted, to avoid deadlock.
            self._connection.each(
                """INSERT INTO states SELECT ?, ?, column1, '', 0 FROM {rows} WHERE true
                ON CONFLICT (model, space, key) DO UPDATE SET since = 0 WHERE false""",
                in_order,
                *self._place,
            )
        found = self._connection.each(
            f"""SELECT key, facts FROM states
            WHERE model = ? AND space = ? AND facts <> '' AND key {self._connection.in_rows}""",
            in_order,
            *self._place,
        )
        return _frame(found)

    def put(self, states: pl.DataFrame) -> None:
        """Store `key`, `facts` and `since` for keys that `get_for_update` has locked."""
        ordered = states.sort("key")
        since = ordered["since"].cast(pl.Int64).fill_null(_FOR_GOOD)
        self._connection.each(
            """INSERT INTO states SELECT ?, ?, column1, column2, column3 FROM {rows} WHERE true
            ON CONFLICT (model, space, key)
            DO UPDATE SET facts = excluded.facts, since = excluded.since""",
            [ordered["key"].to_list(), ordered["facts"].to_list(), since.to_list()],
            *self._place,
        )

    def clear(self) -> None:
        self._connection.run("DELETE FROM states WHERE model = ? AND space = ?", *self._place)

    def copy_to(self, reader: int) -> None:
        self._connection.run(
            "INSERT INTO states SELECT ?, space, key, facts, since FROM states "
            "WHERE model = ? AND space = ?",
            *(reader, *self._place),
        )

    def latest(self) -> int | None:
        sql = "SELECT MAX(since) FROM states WHERE model = ? AND space = ? AND facts <> ''"
        latest: int | None = self._connection.run(sql, *self._place)[0][0]
        return latest

    def spaces(self) -> list[str]:
        """All that the model has."""
        found: list[str] = [""]
        sql = "SELECT space FROM states WHERE model = ? AND space > ? ORDER BY space LIMIT 1"
        while following := self._connection.run(sql, self._place[0], found[-1]):
            found.append(following[0][0])
        return found[1:]

    def pages(self) -> Iterator[pl.DataFrame]:
        """`key` and `facts` of every state."""
        for page in pages(
            self._connection, "states", "key, facts", *self._place, size=_KEYS_PER_PAGE
        ):
            if states := [state for state in page if state[1]]:
                yield _frame(states)

    def older_than(self, horizon: int, after: str) -> list[str]:
        """A page of the keys that have aged since before `horizon`."""
        found = self._connection.run(
            """SELECT key FROM states WHERE model = ? AND space = ? AND key > ? AND since < ?
            ORDER BY key LIMIT ?""",
            *(*self._place, after, horizon, _KEYS_PER_PAGE),
        )
        return [key for (key,) in found]

    def delete(self, keys: list[str], horizon: int) -> pl.DataFrame:
        """Drop those of the keys that are still older than `horizon`, and give their states."""
        self.get_for_update(pl.Series(keys))
        found = self._connection.each(
            f"""DELETE FROM states WHERE model = ? AND space = ? AND since < ?
            AND key {self._connection.in_rows} RETURNING key, facts""",
            [keys],
            *(*self._place, horizon),
        )
        return _frame([state for state in found if state[1]])


def _frame(states: list[tuple[str, ...]]) -> pl.DataFrame:
    columns = [[key for key, _ in states], [facts for _, facts in states]]
    return pl.DataFrame(columns, schema=_STATE, orient="col")
