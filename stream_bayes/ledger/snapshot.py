"""Stored counts, in the terms that a model reads them in."""

from collections.abc import Sequence

import polars as pl

from stream_bayes.models.buckets import time_buckets
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.counts import StoredCounts


class Snapshot:
    def __init__(self, stored: StoredCounts, newest: int) -> None:
        self._stored, self._newest = stored, newest

    def totals(self, table: str) -> pl.DataFrame:
        return self._stored.totals(table)

    def between(self, table: str, start: int, end: int) -> pl.DataFrame:
        return self._stored.between(table, start // MICROSECONDS, end // MICROSECONDS)

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        rows = self._stored.history(table, keys)
        axis = "time" if "time" in rows["axis"] else "nth"
        moments = rows["bucket"].to_numpy()
        if axis == "time":
            # Bucketed anew, so that a curve doesn't show when the store was last tidied.
            moments = time_buckets(moments * MICROSECONDS, self._newest) * MICROSECONDS
        return (
            rows.group_by("key", pl.Series(axis, moments))
            .agg(pl.col("n", "total").sum())
            .filter((pl.col("n") != 0) | (pl.col("total") != 0))
            .sort("key", axis)
        )
