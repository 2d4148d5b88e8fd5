"""A model's facts, indexed by id."""

import secrets
from operator import itemgetter

import polars as pl

from stream_bayes.store.connection import Connection, Rows

_FACT = pl.Schema(
    {"id": pl.String, "kind": pl.Int64, "time": pl.Int64}
    | {"detail": pl.String, "amount": pl.Int64, "n": pl.Int64}
)
_KEY = ("id", "kind", "time")
_SELECT = f"SELECT {', '.join(_FACT)} FROM facts WHERE model = ?"
_FACTS_PER_PAGE = 100_000
_LOCK = -1
"""The kind of a row that only stands for its id, since a missing row can't be locked."""


class StoredFacts:
    """Summaries lie in the same table, under the negative of the model's number."""

    def __init__(self, connection: Connection, model: int) -> None:
        self._connection, self._model = connection, model
        self.locks_rows = connection.locks_rows

    def lock(self, ids: pl.Series) -> None:
        if self.locks_rows:
            self._connection.each(
                f"""INSERT INTO facts SELECT ?, column1, {_LOCK}, 0, 0, '', 0, 0 FROM {{rows}}
                ON CONFLICT (model, id, kind, time, serial) DO UPDATE SET n = 0 WHERE false""",
                [ids.sort().to_list()],  # In one order, to avoid deadlock.
                self._model,
            )

    def read(self, ids: pl.Series, kinds: tuple[int, int] = (0, 2**62)) -> pl.DataFrame:
        sql = f"{_SELECT} AND kind BETWEEN ? AND ? AND id {self._connection.in_rows}"
        distinct = ids.unique().sort().to_list()
        return _frame(self._connection.each(sql, [distinct], self._model, *kinds))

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

    def summaries(self, ids: pl.Series) -> pl.DataFrame:
        run = self._connection.run
        if not (len(ids) and run(f"{_SELECT} ORDER BY id LIMIT 1", -self._model)):
            return _frame([])
        sql = f"{_SELECT} AND id {self._connection.in_rows}"
        return _frame(self._connection.each(sql, [ids.sort().to_list()], -self._model))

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
                columns.append(ordered[name].to_list())
                terms.append(f"column{len(columns)}")
        sql = f"INSERT INTO facts SELECT ?, {', '.join(terms)} FROM {{rows}}"
        self._connection.each(sql, columns, model, *shared)

    def _delete(self, model: int, ids: pl.Series) -> None:
        sql = f"DELETE FROM facts WHERE model = ? AND id {self._connection.in_rows}"
        self._connection.each(sql, [ids.sort().to_list()], model)


def _frame(rows: Rows) -> pl.DataFrame:
    columns = [list(map(itemgetter(place), rows)) for place in range(len(_FACT))]
    return pl.DataFrame(columns, schema=_FACT, orient="col")
