"""How far an experiment has come: a goal's wait, who is mature, and the pace of its users.

Only mature users are compared: those exposed at least a goal's wait before the watermark. A variant
that only makes people convert sooner looks better while their windows are open.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_bayes.buckets import DAY
from stream_bayes.errors import some_of
from stream_bayes.models.experiment import tables
from stream_bayes.models.experiment.facts import EXPOSURE
from stream_bayes.models.experiment.rules import GoalRule
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import ReportOptions
from stream_bayes.settings import LATEST, MICROSECONDS
from stream_bayes.stats.arrays import Floats, Integers
from stream_bayes.store.snapshot import Counts

_LEAST_WAIT_FOR_NONE = 7 * DAY
_WAIT_PER_DELAY, _DELAY_QUANTILE = 4, 0.95
_DAYS_WORTH_ROUNDING = 3
_DAY = DAY * MICROSECONDS
_PACE_OVER, _FURTHEST = 7 * _DAY, 3_650 * _DAY
_DATED_SHARE = 0.01


def wait_of(
    arms: Sequence[Mapping[int, int]], within: int | None, after: int = 0, *, decides: bool = True
) -> int:
    """A goal's wait in microseconds, or LATEST.

    `arms` has conversions by their delay in seconds, with the control's first.
    """
    if not after and any(arms) and not any(any(delays) for delays in arms):
        return 0
    if within is not None:
        return within
    if decides and not any(arms[:1]):
        return LATEST
    waits = (
        _WAIT_PER_DELAY * quantile_of(one, _DELAY_QUANTILE) if one else _LEAST_WAIT_FOR_NONE
        for one in arms
    )
    return after + max(waits, default=0) * MICROSECONDS


def quantile_of(histogram: Mapping[int, int], share: float) -> int:
    edges = sorted(histogram)
    so_far = np.cumsum([histogram[edge] for edge in edges])
    return edges[int(so_far.searchsorted(share * so_far[-1]))]


class Maturity:
    """What has come of one goal's events, over all runs."""

    def __init__(self, goal: GoalRule, counts: Counts, options: ReportOptions, exposures: int):
        self._goal, self._watermarks = goal, options.watermarks
        steps, self._matched = {str(goal.kinds[step]) for step in goal.steps}, Counter[str]()
        self.sources: set[str | None] = set()
        for key, events in counts.counters(tables.MATCHED).items():
            kind, *source = split_key(key)
            self._matched[str(kind)] += events
            self.sources.update(source if kind in steps else ())
        own = self.sources.intersection(self._watermarks) or self._watermarks
        times = [time for source, time in self._watermarks.items() if source in own]
        known = [time for time in times if time is not None]
        self.watermark = min(known) if known and known == times else None
        """How far the goal's sources are complete. None while one of them has no watermark."""
        self._kinds = [str(goal.kinds[one]) for one in (*goal.steps, goal.per) if one]
        lost = counts.counters(tables.LOST)
        self.lost = max(lost.get(kind, 0) / max(self._matched[kind], 1) for kind in self._kinds)
        """The events that were meant for it and give no fact, for each one that does."""
        dated = counts.counters(tables.DATES)
        totals = {kind: self._matched[kind] for kind in steps} | {str(EXPOSURE): exposures}
        self.has_dates = any(
            dated.get(kind, 0) > _DATED_SHARE * max(n, 1) for kind, n in totals.items()
        )
        """Whether more than a few of its events, or of the exposures, have a date and no time."""
        self.needs_times = self.has_dates and (goal.within or LATEST) < _DAY

    def why_unheard(self, name: str, source: str | None) -> str | None:
        """Why a goal's figures can't be told from those of one whose events never arrive."""
        if not all(self._matched[kind] for kind in self._kinds):
            where = f" in {source}" if source else ""
            return f'no event{where} has matched the goal "{name}". Check its spelling.'
        silent = [one for one, time in self._watermarks.items() if time is None]
        if silent and not source:
            return (
                f"the source {some_of(silent)} has given nothing yet. If it has no events of "
                f'"{name}", set that goal\'s `source`.'
            )
        return None

    def cutoff(self, wait: int, end: int, days: Sequence[int]) -> int | None:
        """The last exposure time that is mature, in a run with this end and these UTC days."""
        if not wait:
            return LATEST
        if self.watermark is None or wait == LATEST:
            return None
        so_far, last = self.watermark - wait, end - wait
        if self._goal.within is not None:
            return LATEST if so_far >= end else so_far
        day, rest = divmod(last, _DAY)
        # Only whole days are kept for good, and an ended test's result must not move.
        if so_far > last - rest and day - min(days, default=day) >= _DAYS_WORTH_ROUNDING:
            last -= rest
        return min(so_far, last)


class Timeline(NamedTuple):
    """How many people there were in each bucket of time, by its end."""

    times: Integers
    n: Integers

    @classmethod
    def of(cls, several: Sequence["Timeline"]) -> "Timeline":
        times, n = np.concatenate([np.zeros((2, 0), np.int64), *several], axis=1)
        order = times.argsort()
        return cls(times[order], n[order])

    @classmethod
    def by_key(cls, history: pl.DataFrame) -> dict[str, "Timeline"]:
        if "time" not in history.columns:
            return {}
        keys, found, start = history["key"].rle().struct.unnest(), {}, 0
        times, n = history["time"].to_numpy(), history["n"].to_numpy()
        for key, end in zip(keys["value"], keys["len"].cum_sum(), strict=True):
            found[key], start = cls(times[start:end], n[start:end]), end
        return found

    def until(self, times: Integers | int) -> Floats:
        return np.concatenate([[0.0], self.n.cumsum()])[self.times.searchsorted(times, "right")]

    def per_day(self, now: int) -> float | None:
        """Over the last week, or since the first."""
        if not len(self.times) or now <= (since := max(now - _PACE_OVER, int(self.times[0]))):
            return None
        return float(self.n.sum() - self.until(since)) * _DAY / (now - since) or None

    def time_of(self, people: int, now: int) -> int | None:
        """When there were that many, or will be at this pace."""
        if self.n.sum() >= people:
            return int(self.times[self.n.cumsum().searchsorted(people)])
        ahead = (people - self.n.sum()) / pace * _DAY if (pace := self.per_day(now)) else np.inf
        return now + int(ahead) if ahead < _FURTHEST else None


class Progress(NamedTuple):
    ended: bool = False
    is_final: bool = False
    """Whether every goal's window has closed too."""
    users_to_go: int | None = None
    ends_at: datetime | None = None
    too_soon: str | None = None
    """Why, while `min_duration` has not passed."""
    age_days: int | None = None
    days_left: int | None = None

    @property
    def is_over(self) -> bool:
        return self.is_final or self.users_to_go == 0
