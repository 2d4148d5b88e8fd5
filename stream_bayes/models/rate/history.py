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
from stream_bayes.buckets import WIDTHS, widest_within, widths_at
from stream_bayes.models.rate.figures import Window
from stream_bayes.models.rate.period import ALL, REVISED, TABLE, GroupCounts, of_every_group
from stream_bayes.models.rate_rows import floats
from stream_bayes.settings import MICROSECONDS, datetime_of
from stream_bayes.stats.alarms import PAST_WINDOWS, Scan
from stream_bayes.stats.arrays import Indices
from stream_bayes.store.snapshot import Counts

_SLICES = 30
_COLUMNS = ("key", "n", "total")
_FEWEST_KEPT = 4 * PAST_WINDOWS
# Late events mostly fall in these, so they are judged apart from the older ones.
_RECENT_WINDOWS = 5
_WINDOWS_A_READ = 100_000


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
        recent = GroupCounts(rows["key"], floats(rows["total"]), floats(rows["n"]), window)
        return of_every_group(recent, totals["key"])

    def _step(self, counts: Counts, end: int) -> int:
        """A multiple of the widest bucket, so that merging moves nothing between slices."""
        older = np.array([(end - 2 * self._length) // MICROSECONDS])
        width = int(widths_at(older, counts.newest)[0])
        return width * max(self._length // (MICROSECONDS * width * _SLICES), 1)


def kept_from(newest: int, window: int, groups: int) -> int:
    """The second from which buckets stay fine enough for windows. It moves seldom, and forward."""
    length = window // MICROSECONDS
    kept = limits.PAST_BUCKETS * widest_within(length) // (length * max(groups, 1))
    first = newest // window - max(kept, _FEWEST_KEPT)
    return first // PAST_WINDOWS * PAST_WINDOWS * length


class WindowHistory:
    def __init__(self, window: int) -> None:
        self.window, self._length = window, window // MICROSECONDS
        self.sliding = SlidingWindow(window)
        self._lock, self._is_valid = threading.Lock(), False
        self._kept_from, self.is_cut = 0, False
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
            horizon = kept_from(max(end, counts.newest), self.window, counts.size(TABLE))
            self._sync(counts, horizon, end // self.window, was_valid=was_valid)
            self._is_valid = True
            yield self

    def places(self, keys: Sequence[str]) -> Indices:
        """Place 0 is for a group with no past."""
        return np.array([self._places.get(key, 0) for key in keys], np.intp)

    def time_of(self, window: int) -> int:
        return (self._first + window) * self.window

    def _clear(self, first: int, last: int) -> None:
        self._first, self.keys = min(first, last), [""]
        self._places: dict[str, int] = {}
        self._sizes: dict[int, int] = {}
        """The size of each window, as it was when it was read."""
        self._older = (0, 0)
        """A window, and the size of all before it."""
        self.counts, self.shapes = np.zeros((2, 1, 0)), np.zeros((2, 1, 0))
        self._settled, self.scan = Scan(1), Scan(1)
        self.usual = self.scan.usual()

    def _sync(self, counts: Counts, horizon: int, last: int, *, was_valid: bool) -> None:
        held = self._first + self.counts.shape[2]
        keeps = horizon == self._kept_from or self._kept_from < horizon <= self._start
        keeps &= was_valid and self._first < held <= last
        changed = self._changed(counts, horizon) if keeps else None
        if changed is None or self._moves_start(counts, changed):
            start, self.is_cut = counts.first_step(TABLE, horizon, self._length)
            self._clear(last if start is None else start // self._length, last)
            self._changed(counts, horizon)
            held, changed = self._first, []
        self._kept_from = horizon
        spans = [(window, window + 1) for window in changed if window < held]
        step = max(_WINDOWS_A_READ // max(counts.size(TABLE), 1), 1) if held < last else 1
        spans += [(first, min(first + step, last)) for first in range(held, last, step)]
        if spans:
            self._read(counts, spans, last - self._first)

    @property
    def _start(self) -> int:
        return self._first * self._length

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
        first = max(first, self._first + self.counts.shape[2] - PAST_WINDOWS)
        self._older = first, total - sum(n for window, n in sizes.items() if window >= first)
        return changed

    def _sizes_from(self, counts: Counts, start: int) -> dict[int, int]:
        sizes = _sizes(counts, start, None, self._length)
        return {start // self._length: size for start, size in sizes.items()}

    def _read(self, counts: Counts, spans: Sequence[tuple[int, int]], windows: int) -> None:
        length, held = self._length, self.counts.shape[2]
        rows = pl.concat(counts.steps(TABLE, a * length, b * length, length) for a, b in spans)
        for key in rows["key"].unique().sort():
            if self._places.setdefault(key, len(self.keys)) == len(self.keys):
                self.keys.append(key)
        room = (0, 0), (0, len(self.keys) - len(self.counts[0])), (0, windows - held)
        self.counts = np.pad(self.counts, room)
        self.shapes = np.pad(self.shapes, room, constant_values=np.nan)
        groups = self.places(rows["key"].to_list())
        columns = rows["start"].to_numpy() // length - self._first
        again = [first - self._first for first, _ in spans if first - self._first < held]
        before, self.counts[:, :, again] = self.counts[:, :, again], 0
        self.counts[:, groups, columns] = rows["total"].to_numpy(), rows["n"].to_numpy()
        revised = (self.counts[:, :, again] != before).any(axis=0)
        revised &= np.array(again) < held - _RECENT_WINDOWS
        self._settled.restart(np.flatnonzero(revised.any(axis=1)), len(self.keys))
        self._settled.advance(self.counts, max(windows - _RECENT_WINDOWS, 0), self.shapes)
        self.scan = self._settled.copy()
        self.scan.advance(self.counts, windows, self.shapes)
        self.usual = self.scan.usual()
