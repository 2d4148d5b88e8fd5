"""Reading a model's counts: totals, windows and history, as one transaction sees them.

Counts live in named tables. A row has a text `key` and two whole numbers that only ever add: `n`,
how many, and `total`, the sum of whatever was measured. For a rate: trials and successes.
"""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl

from stream_bayes.buckets import DAY, WIDTHS, bucket_around, widths_at
from stream_bayes.settings import EARLIEST, MICROSECONDS
from stream_bayes.stats.arrays import Integers
from stream_bayes.store.connection import Connection, Rows

EVENTS, REJECTS, FIELDS, GAPS, SPELLINGS = "_events", "_rejects", "_fields", "_gaps", "_spellings"
"""The tables that the engine keeps for every model, beside its own."""
GROUPS = "_groups"
"""An upper bound on the keys of the table that `max_groups` limits."""
COUNTED = "events"
"""The key in EVENTS of those that were counted."""
DIFFERING = "differing"
"""And that of the duplicates which would have counted otherwise than the first with their id."""

SUMS = "CAST(SUM(n) AS BIGINT), CAST(SUM(total) AS BIGINT)"
TIMED = "FROM buckets WHERE model = ? AND axis = 'time'"
_TIMED_BY_KEY = "FROM buckets {where} model = ? AND axis = 'time' AND tab = ?"
_COUNT = {"key": pl.String, "n": pl.Int64, "total": pl.Int64}
_BUCKET = {"start": pl.Int64, "width": pl.Int64, **_COUNT}
# Format 1's buckets have edges of their own, and are at most a 64th of their age wide.
_FORMAT_1_AGE_PER_WIDTH = 32
_EVER = 2**50


class Counts:
    """Frames come sorted, and without rows of zeros. With `keys`, no others are read.

    Edges follow from `newest`, the time from which buckets are aged. So no figure depends on when
    buckets were merged.
    """

    def __init__(self, connection: Connection, model: int, newest: int = EARLIEST) -> None:
        self._connection, self._run, self._model = connection, connection.run, model
        self.newest = newest

    def totals(self, table: str, keys: Sequence[str] | None = None) -> pl.DataFrame:
        """`key`, `n` and `total`, over all time."""
        return _frame(self._totals(table, keys), _COUNT)

    def counters(self, table: str) -> dict[str, int]:
        """A table that has no use for `total`."""
        return {key: n for key, n, _ in self._totals(table)}

    def events(self) -> int:
        return self.counters(EVENTS).get(COUNTED, 0)

    def size(self, table: str) -> int:
        """Its number of keys."""
        sql = "SELECT COUNT(*) FROM counts WHERE model = ? AND tab = ?"
        return int(self._run(sql, self._model, table)[0][0])

    def tables(self) -> list[str]:
        """The model's own, without the engine's."""
        found = self._run("SELECT DISTINCT tab FROM counts WHERE model = ? ORDER BY 1", self._model)
        return [table for (table,) in found if not table.startswith("_")]

    def window(
        self, table: str, end: int, length: int, keys: Sequence[str] | None = None
    ) -> tuple[pl.DataFrame, int, int]:
        """Totals of the whole buckets within `length` before `end`, and their true ends."""
        first, last, end = self._window(end, length)
        within = "start >= ? AND start <= ? AND start + width <= ?"
        following = last + (bucket_around(end, self.newest)[1] == last + 1)
        rows = self._sums(table, keys, within, first, last, following)
        return rows, min(first * MICROSECONDS, end), end

    def window_ends(self, end: int, length: int) -> tuple[int, int]:
        first, _, end = self._window(end, length)
        return min(first * MICROSECONDS, end), end

    def after(self, table: str, time: int) -> pl.DataFrame:
        """Totals of the buckets that reach past a time."""
        edge = bucket_around(time, self.newest)[0]
        return self._sums(table, None, "start >= ? AND start + width > ?", edge, edge)

    def buckets(self, table: str, start: int, end: int, keys: Sequence[str] | None) -> pl.DataFrame:
        """`key`, `middle`, `n` and `total` of the buckets that start in a span, in no order."""
        sql = (
            f"SELECT start, width, key, n, total {_TIMED_BY_KEY} AND start BETWEEN ? AND ? {{keys}}"
        )
        first = bucket_around(start, self.newest)[0]
        rows = _frame(self._select(sql, keys, table, first, end // MICROSECONDS), _BUCKET)
        starts, widths = self._merged(rows)
        on_edge = (rows["width"].to_numpy() == 0) & (starts == rows["start"].to_numpy())
        middles = starts * MICROSECONDS + np.where(on_edge, 0, widths * MICROSECONDS // 2)
        return pl.DataFrame([rows["key"], pl.Series("middle", middles), rows["n"], rows["total"]])

    def stored_buckets(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        sql = """SELECT axis, start, width, key, n, total FROM buckets
            {where} model = ? AND tab = ? {keys}"""
        return _frame(self._select(sql, keys, table), {"axis": pl.String, **_BUCKET})

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        """`key`, `time` (a bucket's end) or `nth` (its start), and the bucket's `n` and `total`."""
        rows = self.stored_buckets(table, keys)
        if "time" in rows["axis"]:
            axis, steps = "time", self._steps_in_time(rows)
        else:
            axis, steps = "nth", rows.group_by("key", nth="start").agg(pl.col("n", "total").sum())
        return steps.filter((pl.col("n") != 0) | (pl.col("total") != 0)).sort("key", axis)

    # Times from here on are in seconds, and a span doesn't include its end.

    def steps(
        self,
        table: str,
        start: int,
        end: int | None,
        step: int,
        keys: Sequence[str] | None = None,
        most: int | None = None,
    ) -> pl.DataFrame:
        """`key`, `start`, `n` and `total` for each step of a span, in no order."""
        sql = f"""SELECT key, {start:d} + (start - ({start:d})) / {step:d} * {step:d}, {SUMS}
            {_TIMED_BY_KEY} AND start >= ? AND start < ? {{keys}}
            GROUP BY 1, 2 HAVING SUM(n) <> 0 {f"LIMIT {most:d}" if most else ""}"""
        found = self._select(sql, keys, table, start, _EVER if end is None else end)
        return _frame(found, {"key": pl.String, "start": pl.Int64, **_COUNT})

    def last_bucket_cut(
        self, table: str, start: int, end: int, step: int
    ) -> tuple[int, int] | None:
        """If those steps cut through buckets: where the last one ends, and the greatest width."""
        offset = f"start - ({start:d})"
        sql = f"""SELECT MAX(start + width), MAX(width) {TIMED} AND tab = ?
            AND start >= ? AND start < ? AND width > 1
            AND ({offset}) / {step:d} < ({offset} + width - 1) / {step:d}"""
        [(until, width)] = self._run(sql, self._model, table, start, end)
        return None if until is None else (until, width)

    def edge_before(self, second: int) -> int:
        """The latest time up to this one that cuts through no bucket."""
        while span := self._across(second):
            second = span[0]
        return second

    def extent(self, table: str) -> tuple[int, int] | None:
        """The span of all its buckets."""
        if not (firsts := self._outermost(table, -_EVER, "ASC")):
            return None
        [(last, width)] = self._outermost(table, firsts[0][0], "DESC")
        return firsts[0][0], last + max(width, 1)

    def first_step(self, table: str, since: int, step: int) -> tuple[int | None, bool]:
        """The first bucket from which on steps cut none, and whether there are older ones."""
        too_wide = self.last_bucket_cut(table, since, _EVER, step)
        fine = too_wide[0] if too_wide else (self._across(since) or (since, since))[1]
        fine += -fine % step
        found, extent = self._outermost(table, fine, "ASC"), self.extent(table)
        return found[0][0] if found else None, extent is not None and extent[0] < fine

    def _outermost(self, table: str, since: int, order: Literal["ASC", "DESC"]) -> Rows:
        """The start and the width of the first or the last bucket from a second on."""
        sql = f"""SELECT start, width {TIMED} AND start >= ? AND tab = ? AND n <> 0
            ORDER BY start {order}, width {order} LIMIT 1"""
        return self._run(sql, self._model, since, table)

    def _across(self, second: int, widest: int | None = None) -> tuple[int, int] | None:
        """The span of the buckets that start before a second and end after it, if there are any."""
        if widest is None:
            widest = max((self.newest // MICROSECONDS - second) // _FORMAT_1_AGE_PER_WIDTH, DAY)
        sql = f"""SELECT MIN(start), MAX(start + width) {TIMED}
            AND start > ? AND start < ? AND start + width > ?"""
        [(start, end)] = self._run(sql, self._model, second - widest, second, second)
        return None if end is None else (int(start), int(end))

    def _window(self, end: int, length: int) -> tuple[int, int, int]:
        """The seconds at which its first and last bucket start, and its true end."""
        last, following = bucket_around(end, self.newest)
        end = end if following - last == 1 else last * MICROSECONDS
        first = bucket_around(end - length, self.newest)[1]
        widest = (self.newest // MICROSECONDS - first) // _FORMAT_1_AGE_PER_WIDTH
        while span := self._across(first, widest):
            first = span[1]
        return first, last, end

    def _merged(self, rows: pl.DataFrame) -> tuple[Integers, Integers]:
        """The start and the width that each stored bucket has, once merged as its age asks."""
        starts, stored = rows["start"].to_numpy(), rows["width"].to_numpy()
        nests = (stored[:, None] == np.array(WIDTHS)).any(axis=1)
        widths = np.where(nests, np.maximum(widths_at(starts, self.newest), stored), stored)
        return starts - starts % widths, widths

    def _steps_in_time(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Each step's `time` is its last microsecond, so its running sum equals a recount then."""
        starts, widths = self._merged(rows)
        spans = rows.with_columns(start=pl.Series(starts), end=pl.Series(starts + widths))
        # Buckets that overlap are one step.
        offset = pl.col("end").cum_max().shift().over("key")
        is_first = (pl.col("start") >= offset).fill_null(True)
        return (
            spans.sort("key", "start")
            .with_columns(step=is_first)
            .group_by("key", pl.col("step").cum_sum())
            .agg(pl.col("n", "total").sum(), time=pl.col("end").max() * MICROSECONDS - 1)
            .select("key", "time", "n", "total")
        )

    def _sums(
        self, table: str, keys: Sequence[str] | None, condition: str, *values: int
    ) -> pl.DataFrame:
        sql = f"""SELECT key, {SUMS} {_TIMED_BY_KEY} AND {condition} {{keys}}
            GROUP BY key HAVING SUM(n) <> 0 OR SUM(total) <> 0 ORDER BY key"""
        return _frame(self._select(sql, keys, table, *values), _COUNT)

    def _totals(self, table: str, keys: Sequence[str] | None = None) -> Rows:
        sql = """SELECT key, n, total FROM counts
            WHERE model = ? AND tab = ? AND (n <> 0 OR total <> 0) {keys} ORDER BY key"""
        return self._select(sql, keys, table)

    def _select(self, sql: str, keys: Sequence[str] | None, *values: object) -> Rows:
        """A query of this model's rows, which `{keys}` restricts. `{where}` finds them by key."""
        if keys is None:
            return self._run(sql.format(keys="", where="WHERE"), self._model, *values)
        where = self._connection.where_indexed.format("buckets_by_key")
        of_keys = sql.format(keys=f"AND key {self._connection.in_rows}", where=where)
        return self._connection.each(of_keys, [sorted(set(keys))], self._model, *values)


def _frame(rows: Rows, schema: Mapping[str, type[pl.DataType]]) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=schema, orient="row")
