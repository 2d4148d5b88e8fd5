"""Stored counts, in the terms that a model reads them in."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_bayes.models.buckets import WIDTHS, Integers, bucket_around, widths_at
from stream_bayes.settings import MICROSECONDS
from stream_bayes.store.counts import StoredCounts

_SUMS = pl.col("n", "total").sum()
# Format 1's buckets have edges of their own, and are at most a 64th of their age wide.
_FORMAT_1_AGE_PER_WIDTH = 32


class Snapshot:
    """Edges follow from the newest event time, so no figure depends on when buckets were merged."""

    def __init__(self, stored: StoredCounts, newest: int) -> None:
        self._stored, self._newest = stored, newest

    def totals(self, table: str, keys: Sequence[str] | None = None) -> pl.DataFrame:
        return self._stored.totals(table, keys)

    def window(
        self, table: str, end: int, length: int, keys: Sequence[str] | None = None
    ) -> tuple[pl.DataFrame, int, int]:
        first, last, end = self._window(end, length)
        return self._stored.between(table, first, last, keys), min(first * MICROSECONDS, end), end

    def window_ends(self, end: int, length: int) -> tuple[int, int]:
        first, _, end = self._window(end, length)
        return min(first * MICROSECONDS, end), end

    def buckets(self, table: str, start: int, end: int, keys: Sequence[str] | None) -> pl.DataFrame:
        first = bucket_around(start, self._newest)[0]
        rows = self._stored.buckets(table, first, end // MICROSECONDS, keys)
        starts, widths = self._merged(rows)
        on_edge = (rows["width"].to_numpy() == 0) & (starts == rows["start"].to_numpy())
        middles = starts * MICROSECONDS + np.where(on_edge, 0, widths * MICROSECONDS // 2)
        return pl.DataFrame([rows["key"], pl.Series("middle", middles), rows["n"], rows["total"]])

    def after(self, table: str, time: int) -> pl.DataFrame:
        return self._stored.after(table, bucket_around(time, self._newest)[0])

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        rows = self._stored.history(table, keys)
        if "time" in rows["axis"]:
            axis, steps = "time", self._steps_in_time(rows)
        else:
            axis, steps = "nth", rows.group_by("key", nth="start").agg(_SUMS)
        return steps.filter((pl.col("n") != 0) | (pl.col("total") != 0)).sort("key", axis)

    def _window(self, end: int, length: int) -> tuple[int, int, int]:
        """The seconds at which its first and last bucket start, and its true end."""
        last, following = bucket_around(end, self._newest)
        end = end if following - last == 1 else last * MICROSECONDS
        first = bucket_around(end - length, self._newest)[1]
        widest = (self._newest // MICROSECONDS - first) // _FORMAT_1_AGE_PER_WIDTH
        while (edge := self._stored.end_of_buckets_across(first, widest)) is not None:
            first = edge
        return first, last, end

    def _merged(self, rows: pl.DataFrame) -> tuple[Integers, Integers]:
        """The start and the width that each stored bucket has, once merged as its age asks."""
        starts, stored = rows["start"].to_numpy(), rows["width"].to_numpy()
        nests = (stored[:, None] == np.array(WIDTHS)).any(axis=1)
        widths = np.where(nests, np.maximum(widths_at(starts, self._newest), stored), stored)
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
            .agg(_SUMS, time=pl.col("end").max() * MICROSECONDS - 1)
            .select("key", "time", "n", "total")
        )
