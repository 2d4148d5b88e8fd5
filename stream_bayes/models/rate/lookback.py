"""A rate over a past period, whole or in steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.buckets import DAY
from stream_bayes.errors import ConfigError
from stream_bayes.models.rate.figures import StepRow, Window
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.period import TABLE, GroupCounts
from stream_bayes.models.rate_rows import floats
from stream_bayes.selection import Lookback
from stream_bayes.settings import MICROSECONDS, datetime_of, format_duration
from stream_bayes.stats.arrays import Indices
from stream_bayes.stats.priors import BetaPrior, DiscretePrior
from stream_bayes.store.snapshot import Counts

_WEEK, _FIRST_MONDAY = 7 * DAY, 4 * DAY


@dataclass(frozen=True)
class PeriodCounts:
    totals: GroupCounts
    steps: pl.DataFrame | None
    """`key`, `start`, `end`, `n` and `total`."""
    warnings: list[str]


def read_period(
    counts: Counts, asked: Lookback, keys: pl.Series, mature_until: int | None
) -> PeriodCounts:
    """The counts of these groups, which must be all. Edges move back to those of the buckets."""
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
    sums = rows.group_by("key").agg(pl.col("n", "total").sum())
    sums = keys.to_frame().join(sums, "key", "left", maintain_order="left").fill_null(0)
    window = Window(datetime_of(start * MICROSECONDS), datetime_of(end * MICROSECONDS))
    totals = GroupCounts(keys, floats(sums["total"]), floats(sums["n"]), window)
    if not step:
        return PeriodCounts(totals, None, warnings)
    _check_steps(counts, start, end, step, len(rows))
    ends = pl.min_horizontal(pl.col("start") + step, end)
    return PeriodCounts(totals, rows.with_columns(end=ends).sort("key", "start"), warnings)


def running_within(counts: Counts, asked: Lookback, keys: Sequence[str]) -> dict[str, pl.DataFrame]:
    """By key, the `n` and `total` so far at each bucket of the period."""
    buckets = counts.history(TABLE, keys)
    for time, keeps in ((asked.since, pl.col("time").ge), (asked.until, pl.col("time").lt)):
        if time is not None and len(buckets):
            buckets = buckets.filter(keeps(counts.edge_before(time // MICROSECONDS) * MICROSECONDS))
    parts: dict[Any, pl.DataFrame] = buckets.partition_by("key", as_dict=True)
    summed = pl.col("n", "total").cum_sum()
    return {
        key: parts.get((key,), buckets.clear()).drop("key").with_columns(summed) for key in keys
    }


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


class Steps(Groups):
    """A row for each group and step that has trials. All steps of a group share its prior."""

    row_type = StepRow

    def __init__(
        self, by: Sequence[str], steps: pl.DataFrame, prior: BetaPrior | DiscretePrior, of: Groups
    ) -> None:
        counts = GroupCounts(steps["key"], floats(steps["total"]), floats(steps["n"]))
        super().__init__(by, counts, prior, fades=True)
        self._edges = {name: steps[name].to_numpy() for name in ("start", "end")}
        self._whole = of

    def summary(self) -> dict[str, Any]:
        return self._whole.summary()

    @property
    def warnings(self) -> list[str]:
        return self._whole.warnings

    def _own_figures(self, places: Indices) -> dict[str, list[Any]]:
        return {
            name: [datetime_of(one * MICROSECONDS) for one in np.take(seconds, places).tolist()]
            for name, seconds in self._edges.items()
        }
