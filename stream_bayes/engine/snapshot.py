"""Stored counts, in the terms that a model reads them in."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_bayes.models.buckets import DAY, WIDTHS, bucket_around, widths_at
from stream_bayes.settings import MICROSECONDS
from stream_bayes.stats.arrays import Integers
from stream_bayes.store.counts import StoredCounts

_SUMS = pl.col("n", "total").sum()
# Format 1's buckets have edges of their own, and are at most a 64th of their age wide.
_FORMAT_1_AGE_PER_WIDTH = 32
_EVER = 2**50


class Snapshot:
    """Edges follow from the newest event time, so no figure depends on when buckets were merged."""

    def __init__(self, stored: StoredCounts, newest: int) -> None:
        self._stored, self.newest = stored, newest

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
        first = bucket_around(start, self.newest)[0]
        rows = self._stored.buckets(table, first, end // MICROSECONDS, keys)
        starts, widths = self._merged(rows)
        on_edge = (rows["width"].to_numpy() == 0) & (starts == rows["start"].to_numpy())
        middles = starts * MICROSECONDS + np.where(on_edge, 0, widths * MICROSECONDS // 2)
        return pl.DataFrame([rows["key"], pl.Series("middle", middles), rows["n"], rows["total"]])

    def after(self, table: str, time: int) -> pl.DataFrame:
        return self._stored.after(table, bucket_around(time, self.newest)[0])

    def history(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        rows = self._stored.history(table, keys)
        if "time" in rows["axis"]:
            axis, steps = "time", self._steps_in_time(rows)
        else:
            axis, steps = "nth", rows.group_by("key", nth="start").agg(_SUMS)
        return steps.filter((pl.col("n") != 0) | (pl.col("total") != 0)).sort("key", axis)

    def size(self, table: str) -> int:
        return self._stored.size(table)

    def steps(
        self,
        table: str,
        start: int,
        end: int | None,
        step: int,
        keys: Sequence[str] | None = None,
        most: int | None = None,
    ) -> pl.DataFrame:
        return self._stored.steps(table, (start, _EVER if end is None else end), step, keys, most)

    def last_bucket_cut(
        self, table: str, start: int, end: int, step: int
    ) -> tuple[int, int] | None:
        [(until, width)] = self._stored.last_bucket_cut(table, (start, end), step)
        return None if until is None else (until, width)

    def edge_before(self, second: int) -> int:
        while span := self._across(second):
            second = span[0]
        return second

    def extent(self, table: str) -> tuple[int, int] | None:
        for first, _ in self._stored.outermost(table, -_EVER, "ASC"):
            [(last, width)] = self._stored.outermost(table, first, "DESC")
            return first, last + max(width, 1)
        return None

    def first_step(self, table: str, since: int, step: int) -> tuple[int | None, bool]:
        too_wide = self.last_bucket_cut(table, since, _EVER, step)
        fine = too_wide[0] if too_wide else (self._across(since) or (since, since))[1]
        found = self._stored.outermost(table, fine := fine + -fine % step, "ASC")
        return found[0][0] if found else None, (self.extent(table) or (fine,))[0] < fine

    def _across(self, second: int) -> tuple[int, int] | None:
        age = self.newest // MICROSECONDS - second
        return self._stored.buckets_across(second, max(age // _FORMAT_1_AGE_PER_WIDTH, DAY))

    def _window(self, end: int, length: int) -> tuple[int, int, int]:
        """The seconds at which its first and last bucket start, and its true end."""
        last, following = bucket_around(end, self.newest)
        end = end if following - last == 1 else last * MICROSECONDS
        first = bucket_around(end - length, self.newest)[1]
        widest = (self.newest // MICROSECONDS - first) // _FORMAT_1_AGE_PER_WIDTH
        while span := self._stored.buckets_across(first, widest):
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
            .agg(_SUMS, time=pl.col("end").max() * MICROSECONDS - 1)
            .select("key", "time", "n", "total")
        )
