"""A rate's tables, and which counts its figures come from: all, the mature, a window, those that
fade with age, or a past period."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.buckets import DAY, bucket_around, time_buckets
from stream_bayes.errors import ConfigError
from stream_bayes.models.keys import coded
from stream_bayes.models.rate.figures import Window
from stream_bayes.models.rate.things import SETTLING, settling_of
from stream_bayes.models.rate_rows import floats
from stream_bayes.selection import Lookback
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS, datetime_of, format_duration
from stream_bayes.stats.arrays import Floats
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
_TIME, _MIDDLE = pl.col("time"), pl.col("middle")
_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY
FEW_KEYS = 500
"""So few are handled in Python, since a query takes longer to start than a lookup may."""


class GroupCounts(NamedTuple):
    keys: pl.Series
    successes: Floats
    trials: Floats
    window: Window | None = None
    squares: Floats | None = None
    """Where trials are weighted, the sum of their squared weights."""
    own: Mapping[str, pl.Series] = {}
    """Further figures of each row, such as `waiting`."""

    @classmethod
    def of(
        cls,
        rows: pl.DataFrame,
        keys: pl.Series | None = None,
        window: Window | None = None,
        weights: Floats | None = None,
    ) -> "GroupCounts":
        """The rows as they are or, for each of the `keys`, the sums of its rows."""
        k, n = floats(rows["total"]), floats(rows["n"])
        if keys is None:
            return cls(rows["key"], k, n, window)
        if len(both := pl.concat([keys, rows["key"]])) < FEW_KEYS:
            seen: dict[str, int] = {}
            codes = np.array([seen.setdefault(key, len(seen)) for key in both.to_list()], np.intp)
        else:
            codes = coded(both)[1]

        def sums(column: Floats) -> Floats:
            by_code = np.bincount(codes[len(keys) :], column, codes.max(initial=0) + 1)
            return by_code[codes[: len(keys)]].astype(float)

        if weights is None:
            return cls(keys, sums(k), sums(n), window)
        return cls(keys, sums(weights * k), sums(weights * n), window, sums(weights**2 * n))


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
        read, ends = partial(super().window, table, end, length), self.window_ends(end, length)
        return self._as_rates(table, keys, lambda some: read(some)[0]), *ends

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

    def of(self, counts: Counts, end: int, some: Sequence[str] | None = None) -> GroupCounts:
        """Every group ever seen. Or `some`, in their order and seen or not, reading no others."""
        if not (self.window or self.half_life or self.matures or some is not None):
            return GroupCounts.of(counts.totals(TABLE))
        keys = counts.totals(TABLE)["key"] if some is None else pl.Series("key", some, pl.String)
        if self.half_life:
            rows, window = self._buckets(counts, end, some)
            weights = np.exp2(np.minimum(rows["middle"].to_numpy() - end, 0) / self.half_life)
            found = GroupCounts.of(rows, keys, window, weights)
        elif self.window:
            rows, start, last = counts.window(TABLE, end, self.window, some)
            found = GroupCounts.of(rows, keys, Window(datetime_of(start), datetime_of(last)))
        else:
            found = GroupCounts.of(counts.totals(TABLE, some), keys)
        return self.matured(found, counts, end, some)

    def matured(
        self, found: GroupCounts, counts: Counts, end: int, some: Sequence[str] | None = None
    ) -> GroupCounts:
        """With the trials after the end as `waiting`. A window or a half-life has left them out."""
        if not self.matures:
            return found
        rows = counts.buckets(TABLE, end, LATEST, some)
        later = GroupCounts.of(rows.filter(_last_within(counts, end) < _MIDDLE), found.keys)
        if not (self.window or self.half_life):
            k, n = found.successes - later.successes, found.trials - later.trials
            found = GroupCounts(found.keys, k, n)
        return found._replace(own={"waiting": pl.Series(later.trials.astype(int))})

    def running(
        self, counts: Counts, end: int, keys: Sequence[str], asked: Lookback | None
    ) -> list[pl.DataFrame]:
        """For each key, the `n` and `total` so far at each step. The last step is the report's."""
        if self.half_life and not asked:
            buckets = self._buckets(counts, end, keys)[0]
            return [_faded(one, end, self.half_life) for one in _by_key(buckets, keys)]
        buckets = counts.history(TABLE, keys)
        if is_timed := "time" in buckets:
            buckets = buckets.filter(_TIME.is_between(*self._span(counts, end, asked), "left"))
        running = [
            one.with_columns(pl.col("n", "total").cum_sum()) for one in _by_key(buckets, keys)
        ]
        if self.matures and is_timed and not asked:
            # The trials right on the last edge are mature, and the rest of their bucket is not.
            found, time = self.of(counts, end, keys), _last_within(counts, end)
            for at, steps in enumerate(running):
                last = {"time": time, "n": int(found.trials[at]), "total": int(found.successes[at])}
                running[at] = pl.concat([steps.filter(time > _TIME), pl.DataFrame([last])])
        return running

    def _span(self, counts: Counts, end: int, asked: Lookback | None) -> tuple[int, int]:
        """That of a history's steps, without its end."""
        if asked:
            until = min(asked.until or end, end) if self.matures else asked.until
            start, stop = (
                otherwise if one is None else counts.edge_before(one // MICROSECONDS) * MICROSECONDS
                for one, otherwise in ((asked.since, EARLIEST), (until, LATEST))
            )
            return start, stop
        if self.window:
            start, last = counts.window_ends(end, self.window)
            return start, last - last % MICROSECONDS + MICROSECONDS
        return EARLIEST, LATEST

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
            rows = rows.filter(_last_within(counts, end) >= _MIDDLE)
        return rows, window


def _last_within(counts: Counts, end: int) -> int:
    """The last microsecond of a window with this end."""
    last, following = bucket_around(end, counts.newest)
    return following * MICROSECONDS - 1 if following - last == 1 else last * MICROSECONDS


def _by_key(rows: pl.DataFrame, keys: Sequence[str]) -> list[pl.DataFrame]:
    parts: dict[Any, pl.DataFrame] = rows.partition_by("key", as_dict=True)
    return [parts.get((key,), rows.clear()).drop("key") for key in keys]


def _faded(buckets: pl.DataFrame, end: int, half_life: int) -> pl.DataFrame:
    """The weighted sums as they were at each bucket, and at the end."""
    buckets = buckets.sort("middle")
    times = np.minimum(buckets["middle"].to_numpy(), end)
    growth = np.exp2((end - times) / half_life)
    sums = {name: np.cumsum(floats(buckets[name]) / growth) for name in ("n", "total")}
    steps = pl.DataFrame({"time": times, **{name: sums[name] * growth for name in sums}})
    now = pl.DataFrame({"time": np.full_like(times, end), **sums})[-1:]
    return pl.concat([steps, now]).unique("time", keep="last", maintain_order=True)


def look_back(
    counts: Counts, asked: Lookback, keys: pl.Series, mature_until: int | None
) -> tuple[GroupCounts, GroupCounts | None, list[str]]:
    """A period's counts for all groups, those of each group's steps that have trials, and
    warnings. Edges move back to those of the buckets."""
    edges, warnings = [], []
    for name, time in (("since", asked.since), ("until", asked.until)):
        edges.append(edge := None if time is None else counts.edge_before(time // MICROSECONDS))
        if time is not None and edge is not None and edge * MICROSECONDS != time:
            warnings.append(
                f"{name}: counts are not kept as finely as {datetime_of(time):%F %T} UTC, so "
                f"the period {'starts' if name == 'since' else 'ends'} at {_shown(edge)}."
            )
    held = counts.extent(TABLE) or (0, 0)
    start, end = edges
    if start is None:
        start = held[0] if end is None else min(held[0], end)
    if end is None:
        end = max(held[1], start)
    step = asked.step and asked.step // MICROSECONDS
    # Steps count from `since`. Without it they are aligned in UTC, and weeks start on Monday.
    if step and asked.since is None:
        start -= (start - (0 if step % _WEEK else _FIRST_MONDAY)) % step
    if step and asked.until is None:
        end += (start - end) % step
    if mature_until is not None:
        end = max(min(end, counts.edge_before(mature_until // MICROSECONDS)), start)
    rows = counts.steps(TABLE, start, end, step or max(end - start, 1), most=limits.STEP_ROWS + 1)
    window = Window(datetime_of(start * MICROSECONDS), datetime_of(end * MICROSECONDS))
    totals = GroupCounts.of(rows, keys, window)
    if not step:
        return totals, None, warnings
    _check_steps(counts, start, end, step, len(rows))
    rows = rows.sort("key", "start")
    spans = rows.select("start", end=pl.min_horizontal(pl.col("start") + step, end)) * MICROSECONDS
    own = spans.cast(pl.Datetime("us", "UTC")).to_dict()
    return totals, GroupCounts.of(rows)._replace(own=own), warnings


def _check_steps(counts: Counts, start: int, end: int, step: int, rows: int) -> None:
    if cut := counts.last_bucket_cut(TABLE, start, end, step):
        until, width = cut
        raise ConfigError(
            f"step: counts before {_shown(until)} are kept in buckets of up to "
            f"{format_duration(width)}, which steps of {format_duration(step)} from "
            f"{_shown(start)} would cut. Give a step and a `since` that are multiples of "
            f"{format_duration(width)} in UTC, or a later `since`."
        )
    if rows > limits.STEP_ROWS:
        raise ConfigError(
            f"step: that makes over {limits.STEP_ROWS:,} rows. Give a longer step or a "
            "shorter period."
        )


def _shown(second: int) -> str:
    return f"{datetime_of(second * MICROSECONDS):%F %T} UTC"
