"""A model's counts: totals, their history in buckets, and a short log of recent changes."""

from collections.abc import Mapping, Sequence
from typing import Literal

import polars as pl

from stream_bayes.store.checkpoints import CheckpointMovedError
from stream_bayes.store.connection import Columns, Connection, Rows

_CHANGES_KEPT, _CHANGE_BYTES_KEPT = 256, 32 * 2**20
_COUNT = {"key": pl.String, "n": pl.Int64, "total": pl.Int64}
_SUMS = "CAST(SUM(n) AS BIGINT), CAST(SUM(total) AS BIGINT)"
_ADD_TO_BUCKETS = """ON CONFLICT (model, axis, start, width, tab, key)
    DO UPDATE SET n = buckets.n + excluded.n, total = buckets.total + excluded.total"""
_TIMED = "FROM buckets WHERE model = ? AND axis = 'time'"


class StoredCounts:
    def __init__(self, connection: Connection, model: int) -> None:
        self._connection, self._run, self._model = connection, connection.run, model

    def next_version(self) -> int:
        """Call before adding. It makes writers of one model queue, so versions commit in order."""
        found = self._run(
            "UPDATE models SET version = version + 1 WHERE id = ? RETURNING version", self._model
        )
        if not found:
            raise CheckpointMovedError
        return int(found[0][0])

    def lock(self) -> None:
        """Keep other workers from adding until this transaction ends."""
        self._run("UPDATE models SET version = version WHERE id = ?", self._model)

    def add(self, table: str, rows: pl.DataFrame) -> None:
        self._add(table, _columns(rows.sort("key"), *_COUNT))

    def add_plain(self, table: str, counts: Mapping[str, int]) -> None:
        """Add to a table that has no use for `total`."""
        keys = sorted(key for key, n in counts.items() if n)
        self._add(table, [keys, [counts[key] for key in keys], [0] * len(keys)])

    def add_history(self, table: str, axis: str, rows: pl.DataFrame) -> None:
        self._connection.each(
            f"""INSERT INTO buckets SELECT ?, ?, column1, column2, ?, column3, column4, column5
            FROM {{rows}} WHERE true {_ADD_TO_BUCKETS}""",
            _columns(rows.sort("start", "width", "key"), "start", "width", *_COUNT),
            *(self._model, axis, table),
        )

    def clear(self, table: str) -> None:
        for stored in ("counts", "buckets"):
            self._run(f"DELETE FROM {stored} WHERE model = ? AND tab = ?", self._model, table)

    def copy(self, table: str, target: str, prefix: str) -> None:
        """The rows whose keys start with `prefix` and a tab."""
        for stored, columns in (("counts", "model"), ("buckets", "model, axis, start, width")):
            self._run(
                f"""INSERT INTO {stored} SELECT {columns}, ?, key, n, total FROM {stored}
                WHERE model = ? AND tab = ? AND key >= ? AND key < ?""",
                *(target, self._model, table, f"{prefix}\t", f"{prefix}\n"),
            )

    def log_change(self, version: int, change: bytes) -> None:
        self._run("INSERT INTO changes VALUES (?, ?, ?)", self._model, version, change)
        kept = min(_CHANGES_KEPT, 4 + _CHANGE_BYTES_KEPT // (len(change) + 1))
        self._run(
            "DELETE FROM changes WHERE model = ? AND version <= ?", self._model, version - kept
        )

    def coarsen(self, spans: Sequence[tuple[int, int]], nesting: Sequence[int]) -> None:
        """Merge buckets of the `nesting` widths into wider ones: (edge, width), oldest first."""
        starts = [-(2**62), *(edge for edge, _ in spans)]
        for start, (end, width) in zip(starts, spans, strict=False):
            # SQL's remainder is negative before 1970.
            remainder = f"(start - start / {width} * {width})"
            past_edge = f"(CASE WHEN {remainder} < 0 THEN {width} ELSE 0 END + {remainder})"
            finer = ", ".join(str(one) for one in nesting if one < width)
            too_fine = f"""{_TIMED} AND start >= ? AND start < ? AND width IN ({finer})
                AND (width > 0 OR {past_edge} > 0)"""
            self._run(
                f"""INSERT INTO buckets
                SELECT model, axis, start - {past_edge}, {width}, tab, key, {_SUMS}
                {too_fine} GROUP BY 1, 2, 3, 5, 6 {_ADD_TO_BUCKETS}""",
                *(self._model, start, end),
            )
            self._run(f"DELETE {too_fine}", self._model, start, end)

    def drop_zeros(self) -> None:
        self._run("DELETE FROM counts WHERE model = ? AND n = 0 AND total = 0", self._model)

    def totals(self, table: str, keys: Sequence[str] | None = None) -> pl.DataFrame:
        return _frame(self._totals(table, keys), _COUNT)

    def plain(self, table: str) -> dict[str, int]:
        return {key: n for key, n, _ in self._totals(table)}

    def between(
        self, table: str, start: int, end: int, keys: Sequence[str] | None = None
    ) -> pl.DataFrame:
        """Totals over the time buckets that start from second `start` through second `end`."""
        within = "start >= ? AND start <= ? AND start + width <= ?"
        return self._sums(table, within, start, end, end + 1, keys=keys)

    def buckets(self, table: str, start: int, end: int, keys: Sequence[str] | None) -> pl.DataFrame:
        """The time buckets that start from second `start` through second `end`."""
        found = self._select(
            """SELECT start, width, key, n, total FROM buckets
            {where} model = ? AND axis = 'time' AND tab = ? AND start >= ? AND start <= ? {keys}""",
            keys,
            *(table, start, end),
        )
        return _frame(found, {"start": pl.Int64, "width": pl.Int64, **_COUNT})

    def steps(
        self,
        table: str,
        span: tuple[int, int],
        step: int,
        keys: Sequence[str] | None,
        most: int | None,
    ) -> pl.DataFrame:
        """Totals by key and step, of the buckets that start within a span of seconds."""
        found = self._select(
            f"""SELECT key, {span[0]:d} + (start - ({span[0]:d})) / {step:d} * {step:d}, {_SUMS}
            FROM buckets
            {{where}} model = ? AND axis = 'time' AND tab = ? AND start >= ? AND start < ? {{keys}}
            GROUP BY 1, 2 HAVING SUM(n) <> 0 {f"LIMIT {most:d}" if most else ""}""",
            keys,
            *(table, *span),
        )
        return _frame(found, {"key": pl.String, "start": pl.Int64, **_COUNT})

    def last_bucket_cut(self, table: str, span: tuple[int, int], step: int) -> Rows:
        """The end of the last bucket in a span that lies in two steps, and the widest's width."""
        offset = f"start - ({span[0]:d})"
        return self._run(
            f"""SELECT MAX(start + width), MAX(width) {_TIMED} AND tab = ? AND start >= ?
            AND start < ? AND width > 1
            AND ({offset}) / {step:d} < ({offset} + width - 1) / {step:d}""",
            *(self._model, table, *span),
        )

    def outermost(self, table: str, since: int, order: Literal["ASC", "DESC"]) -> Rows:
        """The start and the width of the first or the last bucket from a second on."""
        return self._run(
            f"""SELECT start, width {_TIMED} AND start >= ? AND tab = ?
            ORDER BY start {order}, width {order} LIMIT 1""",
            *(self._model, since, table),
        )

    def after(self, table: str, edge: int) -> pl.DataFrame:
        """Totals of what happened after the instant of an edge."""
        return self._sums(table, "start >= ? AND start + width > ?", edge, edge)

    def buckets_across(self, second: int, widest: int) -> tuple[int, int] | None:
        """The span of the buckets that start before a second and end after it, if there are any."""
        [(start, end)] = self._run(
            f"""SELECT MIN(start), MAX(start + width) {_TIMED}
            AND start > ? AND start < ? AND start + width > ?""",
            *(self._model, second - widest, second, second),
        )
        return None if end is None else (int(start), int(end))

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        found = self._select(
            """SELECT axis, start, width, key, n, total FROM buckets
            {where} model = ? AND tab = ? {keys}""",
            *(keys, table),
        )
        return _frame(found, {"axis": pl.String, "start": pl.Int64, "width": pl.Int64, **_COUNT})

    def size(self, table: str) -> int:
        found = self._run(
            "SELECT COUNT(*) FROM counts WHERE model = ? AND tab = ?", self._model, table
        )
        return int(found[0][0])

    def tables(self) -> list[str]:
        found = self._run("SELECT DISTINCT tab FROM counts WHERE model = ? ORDER BY 1", self._model)
        return [table for (table,) in found]

    def changes_after(self, version: int) -> list[bytes]:
        found = self._run(
            "SELECT counts FROM changes WHERE model = ? AND version > ? ORDER BY version",
            *(self._model, version),
        )
        return [change for (change,) in found]

    def _add(self, table: str, columns: Columns) -> None:
        self._connection.each(
            """INSERT INTO counts SELECT ?, ?, column1, column2, column3 FROM {rows} WHERE true
            ON CONFLICT (model, tab, key)
            DO UPDATE SET n = counts.n + excluded.n, total = counts.total + excluded.total""",
            columns,
            *(self._model, table),
        )

    def _sums(
        self, table: str, condition: str, *values: int, keys: Sequence[str] | None = None
    ) -> pl.DataFrame:
        found = self._select(
            f"""SELECT key, {_SUMS} FROM buckets
            {{where}} model = ? AND axis = 'time' AND tab = ? AND {condition} {{keys}}
            GROUP BY key HAVING SUM(n) <> 0 OR SUM(total) <> 0 ORDER BY key""",
            keys,
            *(table, *values),
        )
        return _frame(found, _COUNT)

    def _totals(self, table: str, keys: Sequence[str] | None = None) -> Rows:
        return self._select(
            """SELECT key, n, total FROM counts
            WHERE model = ? AND tab = ? AND (n <> 0 OR total <> 0) {keys} ORDER BY key""",
            *(keys, table),
        )

    def _select(self, sql: str, keys: Sequence[str] | None, *values: object) -> Rows:
        """A query of this model's rows, which `{keys}` restricts. `{where}` finds them by key."""
        if keys is None:
            return self._run(sql.format(keys="", where="WHERE"), self._model, *values)
        where = self._connection.where_indexed.format("buckets_by_key")
        of_keys = sql.format(keys=f"AND key {self._connection.in_rows}", where=where)
        return self._connection.each(of_keys, [sorted(set(keys))], self._model, *values)


def _columns(rows: pl.DataFrame, *names: str) -> Columns:
    return [rows[name].to_list() for name in names]


def _frame(rows: Rows, schema: Mapping[str, type[pl.DataType]]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=schema, orient="row")
