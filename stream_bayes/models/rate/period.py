"""Which counts a rate's figures come from: all of them, a window, or fading with age."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.models.keys import coded
from stream_bayes.models.rate.figures import Window
from stream_bayes.models.rate_rows import floats
from stream_bayes.settings import MICROSECONDS, datetime_of
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.store.snapshot import Counts

TABLE = "groups"
ALL = "all"
"""Under the prior `past`, all groups together. It shows which times late events have changed."""
# Older trials weigh under 10⁻¹², and are not read.
_HALF_LIVES_READ = 40


class GroupCounts(NamedTuple):
    keys: pl.Series
    successes: Floats
    trials: Floats
    window: Window | None = None
    squares: Floats | None = None
    """Where trials are weighted, the sum of their squared weights."""


@dataclass(frozen=True)
class Period:
    """Both are in microseconds, as is each `end`."""

    window: int | None
    half_life: int | None

    def of_all(self, counts: Counts, end: int) -> GroupCounts:
        """Every group ever seen, even if the period holds nothing of it."""
        totals = counts.totals(TABLE)
        if not (self.window or self.half_life):
            return GroupCounts(totals["key"], floats(totals["total"]), floats(totals["n"]))
        return of_every_group(self._recent(counts, end, None), totals["key"])

    def of_some(self, counts: Counts, end: int, keys: Sequence[str]) -> GroupCounts:
        """These groups in this order, seen or not. No other group's counts are read."""
        recent, code_of = self._recent(counts, end, keys), {key: at for at, key in enumerate(keys)}
        found, asked = (
            np.array([code_of[key] for key in some], np.intp)
            for some in (recent.keys.to_list(), keys)
        )
        return _by_key(recent, found, pl.Series("key", keys, pl.String), asked)

    def running(self, counts: Counts, end: int, keys: Sequence[str]) -> dict[str, pl.DataFrame]:
        """By key, the `n` and `total` so far at each step. The last step is the report's."""
        if self.half_life:
            buckets = self._buckets(counts, end, keys)[0]
        else:
            buckets = counts.history(TABLE, keys)
            if self.window and "time" in buckets:
                start, last = counts.window_ends(end, self.window)
                last += MICROSECONDS - 1 - last % MICROSECONDS
                buckets = buckets.filter(pl.col("time").is_between(start, last))
        parts: dict[Any, pl.DataFrame] = buckets.partition_by("key", as_dict=True)
        return {key: self._summed(parts.get((key,), buckets.clear()), end) for key in keys}

    def _summed(self, buckets: pl.DataFrame, end: int) -> pl.DataFrame:
        if not self.half_life:
            return buckets.drop("key").with_columns(pl.col("n", "total").cum_sum())
        buckets = buckets.sort("middle")
        times = np.minimum(buckets["middle"].to_numpy(), end)
        growth = np.exp2((end - times) / self.half_life)
        sums = {name: np.cumsum(floats(buckets[name]) / growth) for name in ("n", "total")}
        steps = pl.DataFrame({"time": times, **{name: sums[name] * growth for name in sums}})
        now = pl.DataFrame({"time": np.full_like(times, end), **sums})[-1:]
        return pl.concat([steps, now]).unique("time", keep="last", maintain_order=True)

    def _recent(self, counts: Counts, end: int, keys: Sequence[str] | None) -> GroupCounts:
        """Keys may repeat."""
        weights: float | Floats = 1.0
        if self.half_life:
            rows, window = self._buckets(counts, end, keys)
            weights = np.exp2(np.minimum(rows["middle"].to_numpy() - end, 0) / self.half_life)
        elif self.window:
            rows, start, last = counts.window(TABLE, end, self.window, keys)
            window = Window(datetime_of(start), datetime_of(last))
        else:
            rows, window = counts.totals(TABLE, keys), None
        k, n = (weights * floats(rows[name]) for name in ("total", "n"))
        return GroupCounts(rows["key"], k, n, window, weights * n if self.half_life else None)

    def _buckets(
        self, counts: Counts, end: int, keys: Sequence[str] | None
    ) -> tuple[pl.DataFrame, Window | None]:
        start, window = end - _HALF_LIVES_READ * (self.half_life or 0), None
        if self.window:
            first, end = counts.window_ends(end, self.window)
            start, window = max(start, first), Window(datetime_of(first), datetime_of(end))
        return counts.buckets(TABLE, start, end, keys), window


def of_every_group(rows: GroupCounts, keys: pl.Series) -> GroupCounts:
    """For each key, the sums of its rows."""
    codes = coded(pl.concat([keys, rows.keys]))[1]
    return _by_key(rows, codes[len(keys) :], keys, codes[: len(keys)])


def _by_key(rows: GroupCounts, codes: Indices, keys: pl.Series, key_codes: Indices) -> GroupCounts:
    """For each key, the sums of the rows that have its code."""

    def sums(column: Floats) -> Floats:
        return np.bincount(codes, column, key_codes.max(initial=0) + 1)[key_codes].astype(float)

    squares = None if rows.squares is None else sums(rows.squares)
    return GroupCounts(keys, sums(rows.successes), sums(rows.trials), rows.window, squares)
