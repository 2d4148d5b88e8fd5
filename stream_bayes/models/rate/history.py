"""A rate's counts by window, and its sliding window's by slice, kept between reports.

Both are only caches, so that a report reads only what is new. What they give depends on the
snapshot alone, so every process agrees.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.buckets import DAY, HOUR, WIDTHS, widest_within, widths_at
from stream_bayes.models.keys import coded
from stream_bayes.models.rate.figures import Window
from stream_bayes.models.rate.incidents import TOTAL, Causes, Slices
from stream_bayes.models.rate.period import ALL, REVISED, TABLE, GroupCounts
from stream_bayes.models.rate_rows import floats
from stream_bayes.settings import MICROSECONDS, datetime_of
from stream_bayes.stats.alarms import Scan
from stream_bayes.stats.arrays import Indices
from stream_bayes.store.snapshot import Counts

_SLICES = 30
_COLUMNS = ("key", "n", "total")
_FEWEST_KEPT, _MOST_KEPT, _KEPT_MOVES_BY = 400, 52_000, 288
_HOURLY_DAYS = 30
# Late events mostly fall in these, so they are looked at first.
_RECENT_WINDOWS = 100
_EXACT_IN_FLOAT32 = 2**24
_WINDOWS_A_READ = 40_000


def trials_outside_all(counts: Counts, totals: pl.DataFrame) -> int:
    """The trials that workers without alarms have counted, given the groups' `totals`.

    Those workers don't add to `ALL`, so when this moves, any window may have changed.
    """
    return int(totals["n"].sum()) - int(counts.totals(ALL, [""])["n"].sum())


def _sizes(counts: Counts, start: int, end: int | None, step: int) -> dict[int, int]:
    """By each step's start, a number that grows with any change to any group's counts in it."""
    rows = counts.steps(ALL, start, end, step, ["", REVISED])
    return dict(rows.group_by("start").agg(pl.col("n").sum()).iter_rows())


class SlidingWindow:
    def __init__(self, length: int) -> None:
        self._length = length
        self._slices: dict[tuple[int, int, int], pl.DataFrame] = {}
        """By start, end and size."""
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

        sizes = _sizes(counts, first - first % step, edges[-1], step)
        kept, slices = self._slices, {}
        for since, until in pairwise(edges):
            if (
                rows := kept.get(key := (since, until, sizes.get(since - since % step, 0)))
            ) is None:
                rows = counts.steps(TABLE, since, until, until - since).select(_COLUMNS)
            slices[key] = rows
        self._slices = slices

        rows = pl.concat([newest, *slices.values()])
        window = Window(datetime_of(start), datetime_of(end))
        return GroupCounts.of(rows, totals["key"], window)

    def _step(self, counts: Counts, end: int) -> int:
        """A multiple of the widest bucket, so that merging moves nothing between slices."""
        older = np.array([(end - 2 * self._length) // MICROSECONDS])
        width = int(widths_at(older, counts.newest)[0])
        return width * max(self._length // (MICROSECONDS * width * _SLICES), 1)


def kept_from(newest: int, window: int, groups: int) -> int:
    """The second from which buckets stay fine enough for windows. It moves seldom, and forward."""
    length = window // MICROSECONDS
    kept = limits.PAST_BUCKETS * widest_within(length) // (length * max(groups, 1))
    first = newest // window - min(max(kept, _FEWEST_KEPT), _MOST_KEPT)
    step = max(min(_KEPT_MOVES_BY, DAY // length), 1)
    return first // step * step * length


def _horizons(newest: int, window: int, groups: int) -> tuple[int, int]:
    """Where the past begins, and `kept_from`. Between the two, hourly buckets serve."""
    length, fine = window // MICROSECONDS, kept_from(newest, window, groups)
    days = min(limits.PAST_CELLS * length // (DAY * max(groups, 1)), _HOURLY_DAYS)
    if HOUR % length or length == HOUR:
        return fine, fine
    return min((newest // MICROSECONDS // DAY - days) * DAY, fine), fine


class WindowHistory:
    def __init__(self, window: int, fields: int, *, has_outcomes: bool) -> None:
        self.window, self._length = window, window // MICROSECONDS
        self.sliding = SlidingWindow(window)
        self._fields, self._has_outcomes = fields, has_outcomes
        self._lock, self._is_valid = threading.Lock(), False
        self._horizons, self.is_cut = (0, 0), False
        """`is_cut` if older counts exist, which are too coarse to judge."""
        self._outside = 0
        self._clear(0, 0)

    @contextmanager
    def up_to(self, counts: Counts, end: int) -> Iterator["WindowHistory"]:
        """With the windows that are whole at `end`. Nothing may be used after the block."""
        with self._lock:
            was_valid, self._is_valid = self._is_valid, False  # In case the store fails.
            outside = trials_outside_all(counts, counts.totals(TABLE))
            was_valid, self._outside = was_valid and outside == self._outside, outside
            horizons = _horizons(max(end, counts.newest), self.window, counts.size(TABLE))
            self._sync(counts, horizons, end // self.window, was_valid=was_valid)
            self._is_valid = True
            yield self

    def places(self, keys: Sequence[str]) -> Indices:
        """Their series. 0 is for a group with no past."""
        return self.slices.lineage_of(keys)[:, -1]

    @property
    def listed_from(self) -> int:
        """After hourly counts, it takes a day to learn what happens within an hour."""
        return self.scan.fine and self.scan.fine + self.scan.day

    def time_of(self, window: int) -> int:
        return (self._first + window) * self.window

    def _clear(self, first: int, fine: int) -> None:
        self._first, self.scan = first, Scan(self._length, fine - first, TOTAL)
        self.slices = Slices(self._fields, has_outcomes=self._has_outcomes)
        self.causes = Causes(self.slices, self.scan)
        self._sizes: dict[int, int] = {}
        """The size of each window, as it was when it was read."""
        self._older = (0, 0)
        """A window, and the size of all before it."""

    def _sync(
        self, counts: Counts, horizons: tuple[int, int], last: int, *, was_valid: bool
    ) -> None:
        held, starts = self._first + self.scan.whole, (self._first * self._length, self._start)
        edges = zip(self._horizons, horizons, starts, strict=True)
        keeps = all(old == new or old < new <= start for old, new, start in edges)
        keeps &= was_valid and self._start < min(held, last) * self._length
        changed = self._changed(counts, horizons[0]) if keeps else None
        if changed is None or self._moves_start(counts, changed):
            self._begin(counts, horizons, last)
            held, changed, keeps = self._first + self.scan.fine, [self._first], False
        self._horizons, changed = horizons, [one for one in changed if one < last]
        since = min([held, last, *changed]) - self._first
        if keeps and not changed and held == last:
            return
        self.scan.resize(last - self._first, len(self.slices.names))
        self.scan.k[last - self._first :] = self.scan.n[last - self._first :] = 0
        for window in changed:
            if self._start <= window * self._length and window < min(held, last):
                self._read(counts, window, window + 1)
        self._read(counts, held, last)
        self.causes.forget(since)
        self.scan.judge(since, last - self._first)

    def _begin(self, counts: Counts, horizons: tuple[int, int], last: int) -> None:
        """Start afresh, with what is only kept by the hour."""
        length = self._length
        start, self.is_cut = counts.first_step(TABLE, horizons[1], length)
        first = fine = last if start is None else min(start // length, last)
        if self.is_cut and horizons[0] < horizons[1]:
            hourly, edge = counts.first_step(TABLE, horizons[0], HOUR)[0], -(-fine * length // HOUR)
            if hourly is not None and hourly < fine * length and edge * HOUR <= last * length:
                first, fine = hourly // HOUR * HOUR // length, edge * HOUR // length
        self._clear(first, fine)
        self._changed(counts, horizons[0])
        self.slices.add(counts.totals(TABLE)["key"].to_list())
        self.scan.resize(last - first, len(self.slices.names))
        self._read(counts, first, fine, HOUR // length or 1)

    @property
    def _start(self) -> int:
        """The second from which there are counts for each window."""
        return (self._first + self.scan.fine) * self._length

    def _moves_start(self, counts: Counts, changed: Sequence[int]) -> bool:
        """Whether there are older windows now, or buckets too wide for some of those held.

        A worker with other settings may merge the oldest buckets, or add late events to wide ones.
        """
        start, length = self._start, self._length
        if changed:
            since, until = min(changed) * length, (max(changed) + 1) * length
            if since < start or counts.last_bucket_cut(TABLE, since, until, length):
                return True
        fine = widest_within(length)
        edges = {start - start % width for width in WIDTHS if width > fine}
        wider = (counts.last_bucket_cut(TABLE, edge, edge + 1, fine) for edge in edges)
        return any(found and found[0] > start for found in wider)

    def _changed(self, counts: Counts, horizon: int) -> list[int]:
        """The windows whose counts have changed since the last call."""
        total = int(counts.totals(ALL)["n"].sum())
        first, older = self._older
        sizes = self._sizes_from(counts, first * self._length) if self._sizes else {}
        if not self._sizes or total - sum(sizes.values()) != older:
            first = horizon // self._length
            sizes = self._sizes_from(counts, horizon)
        known = (window for window in self._sizes if window >= first and window not in sizes)
        sizes |= dict.fromkeys(known, 0)  # A snapshot may be older than the one before it.
        changed = [window for window, n in sizes.items() if self._sizes.get(window, 0) != n]
        self._sizes |= sizes
        first = max(first, self._first + self.scan.whole - _RECENT_WINDOWS)
        self._older = first, total - sum(n for window, n in sizes.items() if window >= first)
        return changed

    def _sizes_from(self, counts: Counts, start: int) -> dict[int, int]:
        sizes = _sizes(counts, start, None, self._length)
        return {start // self._length: size for start, size in sizes.items()}

    def _read(self, counts: Counts, first: int, last: int, together: int = 1) -> None:
        """These windows' counts. Those of so many `together` are spread evenly over them."""
        if first >= last:
            return
        scan, step = self.scan, together * self._length
        at_once = together * max(_WINDOWS_A_READ // max(counts.size(TABLE), 1), 1)
        for start in range(first, last, at_once):
            end = min(start + at_once, last)
            rows = counts.steps(TABLE, start * self._length, end * self._length, step)
            keys, codes = coded(rows["key"])
            self.slices.add(keys.to_list())
            scan.resize(0, series := len(self.slices.names))
            places = (rows["start"].to_numpy() - start * self._length) // step * series
            lineage = self.slices.lineage_of(keys.to_list())[codes]
            cells, size = (places[:, None] + lineage).ravel(), (end - start) // together * series
            k, n = (
                np.bincount(cells, floats(rows[name]).repeat(lineage.shape[1]), size)
                for name in ("total", "n")
            )
            if n.max(initial=0) > _EXACT_IN_FLOAT32:
                scan.k, scan.n = (one.astype(np.float64, copy=False) for one in (scan.k, scan.n))
            for stored, found in ((scan.k, k), (scan.n, n)):
                spread = found.reshape(-1, series).repeat(together, axis=0) / together
                stored[start - self._first : end - self._first] = spread
