"""Adding signed counts: to the totals, their history, and the changelog that replicas follow."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence

import polars as pl

from stream_bayes.buckets import WIDTHS, order_buckets, time_buckets
from stream_bayes.store.checkpoints import WriteConflictError
from stream_bayes.store.connection import Columns
from stream_bayes.store.snapshot import SUMS, TIMED, Counts

_CHANGES_KEPT, _CHANGE_BYTES_KEPT = 256, 32 * 2**20
_ADD_TO_BUCKETS = """ON CONFLICT (model, axis, start, width, tab, key)
    DO UPDATE SET n = buckets.n + excluded.n, total = buckets.total + excluded.total"""


class StoredCounts(Counts):
    def apply(
        self, *deltas: Mapping[str, pl.DataFrame], logged: bool = False
    ) -> dict[str, pl.DataFrame]:
        """Add signed counts as the model's next version, and give their sums by key.

        By table, a delta has `key`, `n` and `total`, with keys free to repeat. A further column,
        `time` (microseconds) or `nth` (from 1), keeps the table's history too. So do `start` and
        `width`, for a model that chooses its own time buckets.
        """
        parts = defaultdict(list)
        for delta in deltas:
            for table, rows in delta.items():
                parts[table].append(rows)
        totals, histories = {}, {}
        for table, frames in parts.items():
            axis, rows = self._bucketed(pl.concat(frames, how="vertical_relaxed"))
            if axis:
                histories[table, axis] = rows = _summed(rows, "key", "start", "width")
            totals[table] = _summed(rows, "key")
        change = _encoded(totals) if logged else None

        # From here to the commit, other workers of this model wait.
        version = self.next_version()
        for table, rows in totals.items():
            self.add(table, rows)
        for (table, axis), rows in histories.items():
            self.add_history(table, axis, rows)
        if change is not None:
            self._log_change(version, change)
        return totals

    def next_version(self) -> int:
        """Call before adding. It makes writers of one model queue, so versions commit in order."""
        sql = "UPDATE models SET version = version + 1 WHERE id = ? RETURNING version"
        if not (found := self._run(sql, self._model)):
            raise WriteConflictError
        return int(found[0][0])

    def lock(self) -> None:
        """Keep other workers from adding until this transaction ends."""
        self._run("UPDATE models SET version = version WHERE id = ?", self._model)

    def add(self, table: str, rows: pl.DataFrame) -> None:
        self._add(table, rows.sort("key")["key", "n", "total"].get_columns())

    def add_counters(self, table: str, counts: Mapping[str, int]) -> None:
        keys = sorted(key for key, n in counts.items() if n)
        self._add(table, [keys, [counts[key] for key in keys], [0] * len(keys)])

    def add_history(self, table: str, axis: str, rows: pl.DataFrame) -> None:
        sql = f"""INSERT INTO buckets SELECT ?, ?, column1, column2, ?, column3, column4, column5
            FROM {{rows}} WHERE true {_ADD_TO_BUCKETS}"""
        # A batch has few buckets, so in this order both indexes are written in a few places only.
        ordered = rows.sort("key", "start", "width")
        columns = ordered["start", "width", "key", "n", "total"].get_columns()
        self._connection.each(sql, columns, self._model, axis, table)

    def clear(self, table: str) -> None:
        for stored in ("counts", "buckets"):
            self._run(f"DELETE FROM {stored} WHERE model = ? AND tab = ?", self._model, table)

    def copy(self, table: str, target: str, prefix: str) -> None:
        """The rows whose keys start with `prefix` and a tab."""
        for stored, columns in (("counts", "model"), ("buckets", "model, axis, start, width")):
            sql = f"""INSERT INTO {stored} SELECT {columns}, ?, key, n, total FROM {stored}
                WHERE model = ? AND tab = ? AND key >= ? AND key < ?"""
            self._run(sql, target, self._model, table, f"{prefix}\t", f"{prefix}\n")

    def coarsen(self, spans: Sequence[tuple[int, int]]) -> None:
        """Merge buckets that nest into wider ones. `spans` are (edge, width), oldest first."""
        starts = [-(2**62), *(edge for edge, _ in spans)]
        for start, (end, width) in zip(starts, spans, strict=False):
            # SQL's remainder is negative before 1970.
            remainder = f"(start - start / {width} * {width})"
            past_edge = f"(CASE WHEN {remainder} < 0 THEN {width} ELSE 0 END + {remainder})"
            finer = ", ".join(str(one) for one in WIDTHS if one < width)
            too_fine = f"""{TIMED} AND start >= ? AND start < ? AND width IN ({finer})
                AND (width > 0 OR {past_edge} > 0)"""
            merge = f"""INSERT INTO buckets
                SELECT model, axis, start - {past_edge}, {width}, tab, key, {SUMS}
                {too_fine} GROUP BY 1, 2, 3, 5, 6 {_ADD_TO_BUCKETS}"""
            self._run(merge, self._model, start, end)
            self._run(f"DELETE {too_fine}", self._model, start, end)

    def drop_zeros(self) -> None:
        self._run("DELETE FROM counts WHERE model = ? AND n = 0 AND total = 0", self._model)

    def drop_traces(self) -> None:
        """Counts that were taken back leave their keys behind: as zeros, and in the changelog."""
        self.lock()
        self.drop_zeros()
        self._run("DELETE FROM buckets WHERE model = ? AND n = 0 AND total = 0", self._model)
        self._run("DELETE FROM changes WHERE model = ?", self._model)

    def changes_after(self, version: int) -> list[bytes]:
        sql = "SELECT counts FROM changes WHERE model = ? AND version > ? ORDER BY version"
        return [change for (change,) in self._run(sql, self._model, version)]

    def _bucketed(self, rows: pl.DataFrame) -> tuple[str | None, pl.DataFrame]:
        """The axis of the rows' history, if they have one, and the rows with their buckets."""
        if "width" in rows.columns:
            return "time", rows
        if "time" in rows.columns:
            starts, widths = time_buckets(rows["time"].to_numpy(), self.newest)
            return "time", rows.with_columns(start=pl.Series(starts), width=pl.Series(widths))
        if "nth" in rows.columns:
            starts = order_buckets(rows["nth"].to_numpy())
            return "nth", rows.with_columns(start=pl.Series(starts), width=pl.Series(0 * starts))
        return None, rows

    def _add(self, table: str, columns: Columns) -> None:
        sql = """INSERT INTO counts SELECT ?, ?, column1, column2, column3 FROM {rows} WHERE true
            ON CONFLICT (model, tab, key)
            DO UPDATE SET n = counts.n + excluded.n, total = counts.total + excluded.total"""
        self._connection.each(sql, columns, self._model, table)

    def _log_change(self, version: int, change: bytes) -> None:
        self._run("INSERT INTO changes VALUES (?, ?, ?)", self._model, version, change)
        oldest = version - min(_CHANGES_KEPT, 4 + _CHANGE_BYTES_KEPT // (len(change) + 1))
        self._run("DELETE FROM changes WHERE model = ? AND version <= ?", self._model, oldest)


def summed_changes(logged: Sequence[bytes]) -> list[tuple[str, pl.DataFrame]]:
    """What some entries of the changelog add to each table, a row per key."""
    if not (frames := [pl.read_ipc(io.BytesIO(change)) for change in logged if change]):
        return []
    rows = pl.concat(frames)
    if len(frames) > 1:
        rows = rows.group_by("table", "key").sum()
    by_table = rows.partition_by("table", as_dict=True, include_key=False)
    return [(str(table), by_table[table,]) for (table,) in sorted(by_table)]


def _encoded(tables: Mapping[str, pl.DataFrame]) -> bytes:
    if not (named := [rows.with_columns(table=pl.lit(table)) for table, rows in tables.items()]):
        return b""
    written = io.BytesIO()
    pl.concat(named).write_ipc(written, compression="lz4")
    return written.getvalue()


def _summed(rows: pl.DataFrame, *keys: str) -> pl.DataFrame:
    sums = pl.col("n", "total").cast(pl.Int64).sum()
    changed = (pl.col("n") != 0) | (pl.col("total") != 0)
    return rows.lazy().group_by(keys).agg(sums).filter(changed).collect()
