"""What a model keeps by key: states, and facts.

A space keeps one sort of key apart from another.
"""

import secrets
from collections.abc import Iterator
from operator import itemgetter

import polars as pl

from stream_bayes.store.connection import Connection, Rows
from stream_bayes.store.schema import pages

_FOR_GOOD = 2**62
_KEYS_PER_PAGE = 20_000
_STATE = pl.Schema({"key": pl.String, "facts": pl.String})


KEYS = "keys"
"""The space of a model's own per-key state."""
_FACT = pl.Schema(
    {"id": pl.String, "kind": pl.Int64, "time": pl.Int64}
    | {"detail": pl.String, "amount": pl.Int64, "n": pl.Int64}
)
_KEY = ("id", "kind", "time")
_SELECT = f"SELECT {', '.join(_FACT)} FROM facts WHERE model = ?"
_FACTS_PER_PAGE = 100_000
_LOCK = -1
"""The kind of a row that only stands for its id, since a missing row can't be locked."""
_MODEL_LOCKS = 0xFAC75 << 32
"""Plus a model's number, PostgreSQL's advisory lock on all of its facts."""
_MOST_ROW_LOCKS = 10_000


class States:
    def __init__(self, connection: Connection, model: int, space: str) -> None:
        self._connection, self._place = connection, (model, space)

    def get_for_update(self, keys: pl.Series) -> pl.DataFrame:
        """Lock these keys, which are distinct, and give `key` and `facts` of those with a state."""
        if self._connection.locks_rows:
            # A missing row can't be locked, so an empty one stands in. Sorted, to avoid deadlock.
            self._connection.each(
                """INSERT INTO states SELECT ?, ?, column1, '', 0 FROM {rows} WHERE true
                ON CONFLICT (model, space, key) DO UPDATE SET since = 0 WHERE false""",
                [keys.sort()],
                *self._place,
            )
        return self.get(keys)

    def get(self, keys: pl.Series) -> pl.DataFrame:
        found = self._connection.each(
            f"""SELECT key, facts FROM states
            WHERE model = ? AND space = ? AND facts <> '' AND key {self._connection.in_rows}""",
            [keys.sort()],
            *self._place,
        )
        return _frame(found, _STATE)

    def put(self, states: pl.DataFrame) -> None:
        """Store `key`, `facts` and `since` for keys that `get_for_update` has locked."""
        ordered = states.sort("key")
        since = ordered["since"].cast(pl.Int64).fill_null(_FOR_GOOD)
        self._connection.each(
            """INSERT INTO states SELECT ?, ?, column1, column2, column3 FROM {rows} WHERE true
            ON CONFLICT (model, space, key)
            DO UPDATE SET facts = excluded.facts, since = excluded.since""",
            [ordered["key"], ordered["facts"], since],
            *self._place,
        )

    def clear(self) -> None:
        self._connection.run("DELETE FROM states WHERE model = ? AND space = ?", *self._place)

    def copy_to(self, reader: int) -> None:
        sql = (
            "INSERT INTO states SELECT ?, space, key, facts, since FROM states "
            "WHERE model = ? AND space = ?"
        )
        self._connection.run(sql, reader, *self._place)

    def latest(self) -> int | None:
        sql = "SELECT MAX(since) FROM states WHERE model = ? AND space = ? AND facts <> ''"
        latest: int | None = self._connection.run(sql, *self._place)[0][0]
        return latest

    def pages(self) -> Iterator[pl.DataFrame]:
        """`key` and `facts` of every state."""
        for page in pages(
            self._connection, "states", "key, facts", *self._place, size=_KEYS_PER_PAGE
        ):
            if states := [state for state in page if state[1]]:
                yield _frame(states, _STATE)

    def before(self, key: str, most: int) -> pl.Series:
        """The first keys that sort before this one."""
        sql = """SELECT key FROM states WHERE model = ? AND space = ? AND key < ? AND facts <> ''
            ORDER BY key LIMIT ?"""
        found = self._connection.run(sql, *self._place, key, most)
        return pl.Series("key", [name for (name,) in found], pl.String)

    def older_than(self, horizon: int, after: str) -> pl.DataFrame:
        """A page of the keys that have aged since before `horizon`."""
        sql = """SELECT key FROM states WHERE model = ? AND space = ? AND key > ? AND since < ?
            ORDER BY key LIMIT ?"""
        found = self._connection.run(sql, *self._place, after, horizon, _KEYS_PER_PAGE)
        return pl.DataFrame(found, {"key": pl.String}, orient="row")

    def delete(self, keys: list[str], horizon: int) -> pl.DataFrame:
        """Drop those of the keys that are still older than `horizon`, and give their states."""
        self.get_for_update(pl.Series(keys, dtype=pl.String))
        sql = f"""DELETE FROM states WHERE model = ? AND space = ? AND since < ?
            AND key {self._connection.in_rows} RETURNING key, facts"""
        found = self._connection.each(sql, [keys], *self._place, horizon)
        return _frame([state for state in found if state[1]], _STATE)


class StoredFacts:
    """Summaries lie in the same table, under the negative of the model's number."""

    def __init__(self, connection: Connection, model: int) -> None:
        self._connection, self._model = connection, model
        self.locks_rows = connection.locks_rows

    def expect(self, facts: int) -> None:
        """Call before `lock`. Many facts take one lock on all ids: lock escalation.

        Their ids would meet those of most other batches anyway, and a lock costs as much as a fact.
        """
        if self.locks_rows and facts > _MOST_ROW_LOCKS:
            self._connection.run("SELECT pg_advisory_xact_lock(?)", _MODEL_LOCKS + self._model)
            self.locks_rows = False

    def lock(self, ids: pl.Series) -> None:
        if self.locks_rows and len(ids):
            shared = "SELECT pg_advisory_xact_lock_shared(?)"
            self._connection.run(shared, _MODEL_LOCKS + self._model)
            self._connection.each(
                f"""INSERT INTO facts SELECT ?, column1, {_LOCK}, 0, 0, '', 0, 0 FROM {{rows}}
                ON CONFLICT (model, id, kind, time, serial) DO UPDATE SET n = 0 WHERE false""",
                [ids.sort()],  # In one order, to avoid deadlock.
                self._model,
            )

    def read(self, ids: pl.Series, kinds: tuple[int, int] = (0, 2**62)) -> pl.DataFrame:
        sql = f"{_SELECT} AND kind BETWEEN ? AND ? AND id {self._connection.in_rows}"
        return _frame(self._connection.each(sql, [ids.unique().sort()], self._model, *kinds))

    def page(self, after: str) -> pl.DataFrame:
        """All facts of the next ids, in order. Empty after the last."""
        sql = f"{_SELECT} AND kind >= 0 AND id > ? ORDER BY id LIMIT {_FACTS_PER_PAGE}"
        page = _frame(self._connection.run(sql, self._model, after))
        if len(page) < _FACTS_PER_PAGE:
            return page
        last = page["id"][-1:]
        return pl.concat([page.filter(pl.col("id") != last[0]), self.read(last)])

    def add(self, facts: pl.DataFrame) -> None:
        self._insert(self._model, facts)

    def replace(self, ids: pl.Series, facts: pl.DataFrame) -> None:
        """Give these ids, which are locked, these facts in place of all that they had."""
        self._delete(self._model, ids)
        # A login's summary covers the ids that link to it, and a link's detail is that login.
        self._delete(-self._model, pl.concat([ids, facts["detail"]]).unique())
        self.add(facts)

    def details(self, kind: int) -> Iterator[str]:
        """A page of ids at a time, since each fact may have its own. Some come more than once."""
        later = "FROM facts WHERE model = ? AND id > ?"
        next_edge = f"SELECT id {later} ORDER BY id LIMIT 1 OFFSET {_FACTS_PER_PAGE}"
        edges = [""]
        while found := self._connection.run(next_edge, self._model, edges[-1]):
            edges.append(found[0][0])
        for at, after in enumerate(edges):
            last = edges[at + 1 : at + 2]
            sql = f"SELECT DISTINCT detail {later} AND kind = ? {'AND id <= ?' if last else ''}"
            yield from (
                one for (one,) in self._connection.run(sql, self._model, after, kind, *last)
            )

    def ids_with(self, kind: int, details: list[str]) -> list[str]:
        sql = "SELECT id FROM facts WHERE model = ? AND kind = ? AND detail = ?"
        found = (self._connection.run(sql, self._model, kind, detail) for detail in details)
        return [id_ for rows in found for (id_,) in rows]

    def drop(self, kind: int) -> None:
        sql = "DELETE FROM facts WHERE model IN (?, ?) AND kind = ?"
        self._connection.run(sql, self._model, -self._model, kind)

    def summaries(self, ids: pl.Series) -> pl.DataFrame:
        run = self._connection.run
        if not (len(ids) and run(f"{_SELECT} ORDER BY id LIMIT 1", -self._model)):
            return _frame([])
        sql = f"{_SELECT} AND id {self._connection.in_rows}"
        return _frame(self._connection.each(sql, [ids.sort()], -self._model))

    def replace_summaries(self, ids: pl.Series, summaries: pl.DataFrame) -> None:
        self._delete(-self._model, ids)
        self._insert(-self._model, summaries)

    def _insert(self, model: int, facts: pl.DataFrame) -> None:
        if facts.is_empty():
            return
        ordered = facts.sort("id", "kind", "time")
        # The serial only tells apart facts that are otherwise equal.
        is_repeat = pl.all_horizontal(pl.col(one) == pl.col(one).shift() for one in _KEY)
        ordered = ordered.with_columns(
            serial=is_repeat.fill_null(False).cum_sum().cast(pl.Int64) + secrets.randbits(62)
        )
        # Sending a value costs as much as storing it, so one that all rows share is sent once.
        terms, columns, shared = [], [], []
        for name in (*_KEY, "serial", "detail", "amount", "n"):
            if name != "id" and (ordered[name] == ordered[name][0]).all():
                terms.append("?")
                shared.append(ordered[name][0])
            else:
                columns.append(ordered[name])
                terms.append(f"column{len(columns)}")
        sql = f"INSERT INTO facts SELECT ?, {', '.join(terms)} FROM {{rows}}"
        self._connection.each(sql, columns, model, *shared)

    def _delete(self, model: int, ids: pl.Series) -> None:
        sql = f"DELETE FROM facts WHERE model = ? AND id {self._connection.in_rows}"
        self._connection.each(sql, [ids.sort()], model)


def _frame(rows: Rows, schema: pl.Schema = _FACT) -> pl.DataFrame:
    columns = [list(map(itemgetter(place), rows)) for place in range(len(schema))]
    return pl.DataFrame(columns, schema=schema, orient="col")
