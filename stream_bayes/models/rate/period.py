"""Which counts a rate's figures come from: all, the mature, a window, or fading with age."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.buckets import bucket_around, time_buckets
from stream_bayes.models.keys import coded
from stream_bayes.models.rate.figures import Window
from stream_bayes.models.rate.things import SETTLING, settling_of
from stream_bayes.models.rate_rows import floats
from stream_bayes.settings import LATEST, MICROSECONDS, datetime_of
from stream_bayes.stats.arrays import Floats, Indices
from stream_bayes.store.snapshot import Counts

TABLE = "groups"
ALL = "all"
"""Under the prior `past`, all groups together. It shows which times late events have changed."""
LATE = "late"
"""Under that prior, by group and minute, the trials that came after the watermark had passed them.
`n` is the seconds by which they did, and `total` the squares of those."""
REVISED = "revised"
"""A key of ALL. It grows by two for a trial that is taken back, so that the table's sum grows."""
VALUES = "values"
"""Under `outcome`, its values. In TABLE, each ends a key, whose `n` is that value's count."""
VALUE = pl.col("key").str.extract(r"([^\t]*)$")
GROUP = pl.col("key").str.replace(r"[^\t]*$", "")
"""The start of such a key, with its last tab."""
# Older trials weigh under 10⁻¹², and are not read.
_HALF_LIVES_READ = 40


class GroupCounts(NamedTuple):
    keys: pl.Series
    successes: Floats
    trials: Floats
    window: Window | None = None
    squares: Floats | None = None
    """Where trials are weighted, the sum of their squared weights."""
    waiting: Floats | None = None


def tables_of(
    trials: pl.DataFrame, newest: int, widest: int | None, *, watched: bool, outcomes: bool
) -> dict[str, pl.DataFrame]:
    """What signed trials add. Their buckets are at most `widest`. Alarms keep `watched` counts."""
    tables = {}
    if "took" in trials.columns:
        tables[SETTLING] = settling_of(trials)
    if outcomes:
        tables[VALUES] = trials.group_by("key").agg(pl.col("n").sum()).select(VALUE, "n", total=0)
    if widest and "time" in trials.columns:
        starts, widths = time_buckets(trials["time"].to_numpy(), newest, widest)
        trials = trials.with_columns(start=pl.Series(starts), width=pl.Series(widths))
    if watched:
        revised = trials.filter(pl.col("n") < 0).with_columns(
            key=pl.lit(REVISED), n=pl.col("n") * -2, total=pl.col("total") * 0
        )
        tables[ALL] = pl.concat(
            [trials.with_columns(key=pl.lit("")), revised], how="vertical_relaxed"
        )
    return tables | {TABLE: trials}


class OutcomeCounts(Counts):
    """The counts of a rate with `outcome`, read as those of a rate for each group and value."""

    def totals(self, table: str, keys: Sequence[str] | None = None) -> pl.DataFrame:
        return self._as_rates(table, keys, partial(super().totals, table))

    def window(
        self, table: str, end: int, length: int, keys: Sequence[str] | None = None
    ) -> tuple[pl.DataFrame, int, int]:
        read = partial(super().window, table, end, length)
        return self._as_rates(table, keys, lambda some: read(some)[0]), *self.window_ends(
            end, length
        )

    def buckets(self, table: str, start: int, end: int, keys: Sequence[str] | None) -> pl.DataFrame:
        return self._as_rates(table, keys, partial(super().buckets, table, start, end))

    def stored_buckets(self, table: str, keys: Sequence[str]) -> pl.DataFrame:
        read = super().stored_buckets
        return self._as_rates(table, keys, lambda some: read(table, some or ()))

    def steps(
        self,
        table: str,
        start: int,
        end: int | None,
        step: int,
        keys: Sequence[str] | None = None,
        most: int | None = None,
    ) -> pl.DataFrame:
        return self._as_rates(
            table, keys, partial(super().steps, table, start, end, step, most=most)
        )

    @cached_property
    def _values(self) -> pl.DataFrame:
        return super().totals(VALUES).select(value="key")

    def _as_rates(
        self,
        table: str,
        keys: Sequence[str] | None,
        read: Callable[[Sequence[str] | None], pl.DataFrame],
    ) -> pl.DataFrame:
        values, key = self._values, pl.col("key") + pl.col("value")
        if table == ALL:  # An event is a trial of every value, a new one too.
            return read(keys).with_columns(pl.col("n") * len(values))
        if table != TABLE:
            return read(keys)
        asked = pl.DataFrame({"key": pl.Series(keys or [], dtype=pl.String)})
        whole = asked.select(GROUP.unique()).join(values, how="cross").select(key)
        rows = read(None if keys is None else whole["key"].to_list())
        place = [name for name in rows.columns if name not in ("n", "total")]
        values = pl.concat([values, asked.select(value=VALUE)]).unique()
        trials = rows.with_columns(GROUP).group_by(place).agg(pl.col("n").sum())
        trials = trials.join(values, how="cross").with_columns(key, total=0).select(rows.columns)
        if keys is not None:
            rows, trials = (one.join(asked, "key", "semi") for one in (rows, trials))
        both = pl.concat([trials, rows.with_columns(total="n", n=0)], how="vertical_relaxed")
        return both.group_by(place).sum().select(rows.columns).sort(place)


@dataclass(frozen=True)
class Period:
    """Both are in microseconds, as is each `end`."""

    window: int | None
    half_life: int | None
    matures: bool = False
    """Whether the trials after the end are waiting, and so count in no total."""

    def of_all(self, counts: Counts, end: int) -> GroupCounts:
        """Every group ever seen, even if the period holds nothing of it."""
        totals = counts.totals(TABLE)
        if not (self.window or self.half_life or self.matures):
            return GroupCounts(totals["key"], floats(totals["total"]), floats(totals["n"]))
        return of_every_group(self._recent(counts, end, None), totals["key"])

    def with_waiting(
        self, rows: GroupCounts, counts: Counts, end: int, keys: Sequence[str] | None
    ) -> GroupCounts:
        """`keys` are those of the rows, or None for all."""
        if not self.matures:
            return rows
        later = _later(counts, end, keys)
        waiting = GroupCounts(later["key"], floats(later["total"]), floats(later["n"]))
        return rows._replace(waiting=of_every_group(waiting, rows.keys).trials)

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
        running = {key: self._summed(parts.get((key,), buckets.clear()), end) for key in keys}
        if self.matures and not self.half_life and "time" in buckets:
            # The trials right on the last edge are mature, and the rest of their bucket is not.
            found, time = self.of_some(counts, end, keys), _last_within(counts, end)
            for key, k, n in zip(keys, found.successes, found.trials, strict=True):
                row = pl.DataFrame({"time": [time], "n": int(n), "total": int(k)})
                steps = running[key].filter(pl.col("time") < time)
                running[key] = pl.concat([steps, row], how="vertical_relaxed")
        return running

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
            if self.matures:
                later = _later(counts, end, keys).select("key", -pl.col("n", "total"))
                rows = pl.concat([rows, later])
        k, n = (weights * floats(rows[name]) for name in ("total", "n"))
        return GroupCounts(rows["key"], k, n, window, weights * n if self.half_life else None)

    def _buckets(
        self, counts: Counts, end: int, keys: Sequence[str] | None
    ) -> tuple[pl.DataFrame, Window | None]:
        start, window = end - _HALF_LIVES_READ * (self.half_life or 0), None
        if self.window:
            first, end = counts.window_ends(end, self.window)
            start, window = max(start, first), Window(datetime_of(first), datetime_of(end))
        # A trial that was taken back may have left its two signs in buckets of different widths.
        following = bucket_around(end, counts.newest)[1] * MICROSECONDS
        rows = counts.buckets(TABLE, start, following - 1, keys)
        if (rows["n"] < 0).any() or (rows["total"] < 0).any() or (rows["total"] > rows["n"]).any():
            rows = rows.group_by("key", "middle", maintain_order=True).sum()
        if self.matures:
            rows = rows.filter(pl.col("middle") <= _last_within(counts, end))
        return rows, window


def _last_within(counts: Counts, end: int) -> int:
    """The last microsecond of a window with this end."""
    last, following = bucket_around(end, counts.newest)
    return following * MICROSECONDS - 1 if following - last == 1 else last * MICROSECONDS


def _later(counts: Counts, end: int, keys: Sequence[str] | None) -> pl.DataFrame:
    """The buckets after a window with this end."""
    rows = counts.buckets(TABLE, end, LATEST, keys)
    return rows.filter(pl.col("middle") > _last_within(counts, end))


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
