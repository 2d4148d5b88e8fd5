"""A sliding window's counts, kept in memory by slice, so that a report reads only what is new.

It is only a cache: what it gives depends on the snapshot alone, so every process agrees.
"""

from itertools import pairwise

import numpy as np
import polars as pl

from stream_bayes.models.buckets import widths_at
from stream_bayes.models.counts import Counts
from stream_bayes.models.rate.figures import Window
from stream_bayes.models.rate.period import ALL, TABLE, GroupCounts, of_every_group
from stream_bayes.models.rate_rows import floats
from stream_bayes.settings import MICROSECONDS, datetime_of

_SLICES = 30
_COLUMNS = ("key", "n", "total")


def trials_outside_all(counts: Counts, totals: pl.DataFrame) -> int:
    """The trials that workers without alarms have counted, given the groups' `totals`.

    Those workers don't add to `ALL`, so when this moves, any window may have changed.
    """
    return int(totals["n"].sum()) - int(counts.totals(ALL, [""])["n"].sum())


class SlidingWindow:
    def __init__(self, length: int) -> None:
        self._length = length
        self._slices: dict[tuple[int, int, int], pl.DataFrame] = {}
        """By start, end and the trials of all groups, which any late event changes."""
        self._outside = 0

    def of_all(self, counts: Counts, end: int) -> GroupCounts:
        totals = counts.totals(TABLE)
        if (outside := trials_outside_all(counts, totals)) != self._outside:
            self._outside, self._slices = outside, {}
        start, end = counts.window_ends(end, self._length)
        first, step = start // MICROSECONDS, self._step(counts, end)
        edges = [first, *range(first - first % step + step, end // MICROSECONDS + 1, step)]
        # The newest slice is still filling, so it is always read.
        length = end - edges[-1] * MICROSECONDS + 1 if len(edges) > 1 else self._length
        newest, cut, _ = counts.window(TABLE, end, length)
        edges[-1] = cut // MICROSECONDS

        found = counts.steps(ALL, first - first % step, edges[-1], step, [""])
        sizes, kept, slices = dict(zip(found["start"], found["n"], strict=True)), self._slices, {}
        for since, until in pairwise(edges):
            if (
                rows := kept.get(key := (since, until, sizes.get(since - since % step, 0)))
            ) is None:
                rows = counts.steps(TABLE, since, until, until - since).select(_COLUMNS)
            slices[key] = rows
        self._slices = slices

        rows = pl.concat([newest, *slices.values()])
        window = Window(datetime_of(start), datetime_of(end))
        recent = GroupCounts(rows["key"], floats(rows["total"]), floats(rows["n"]), window)
        return of_every_group(recent, totals["key"])

    def _step(self, counts: Counts, end: int) -> int:
        """A multiple of the widest bucket, so that merging moves nothing between slices."""
        older = np.array([(end - 2 * self._length) // MICROSECONDS])
        width = int(widths_at(older, counts.newest)[0])
        return width * max(self._length // (MICROSECONDS * width * _SLICES), 1)
