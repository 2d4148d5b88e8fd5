"""Which users are mature: exposed at least a goal's wait before the watermark.

A variant that only makes people convert sooner looks better while their windows are open.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from stream_bayes.models.buckets import DAY
from stream_bayes.models.counts import Counts
from stream_bayes.models.experiment.counting.tables import DELAYS, MATCHED, table_in
from stream_bayes.models.experiment.rules import GoalRule
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import ReportOptions
from stream_bayes.settings import LATEST, MICROSECONDS

_LONGEST_WAIT_SECONDS = 7 * DAY
_WAIT_PER_DELAY, _DELAY_QUANTILE = 10, 0.95
_DAYS_WORTH_ROUNDING = 3

Delays = Mapping[int, int]
"""Conversions by the upper edge of their delay, in seconds."""


def wait_of(arms: Sequence[Delays], within: int | None, after: int = 0) -> int:
    """A goal's wait, in microseconds, from the delays of each compared arm."""
    if not after and any(arms) and not any(any(delays) for delays in arms):
        return 0
    if within is not None:
        return within
    slowest = max(map(_high_quantile, arms), default=_LONGEST_WAIT_SECONDS)
    return after + min(_WAIT_PER_DELAY * slowest, _LONGEST_WAIT_SECONDS) * MICROSECONDS


class Maturity:
    def __init__(
        self, counts: Counts, options: ReportOptions, goals: Mapping[str, GoalRule]
    ) -> None:
        self._watermarks, self._goals = options.watermarks, goals
        generation: int = options.generations.generation
        self._delays: dict[tuple[str | None, ...], dict[int, int]] = defaultdict(dict)
        for key, conversions, _ in counts.totals(table_in(generation, DELAYS)).rows():
            *arm, edge = split_key(key)
            self._delays[tuple(arm)][int(str(edge))] = conversions
        self.sources: dict[str, set[str | None]] = defaultdict(set)
        """By goal, the sources that have given it an event."""
        for kind, *source in map(split_key, counts.totals(MATCHED)["key"]):
            for name, goal in goals.items():
                if int(str(kind)) in (goal.kinds[step] for step in goal.steps):
                    self.sources[name].update(source)

    def wait(self, experiment: str, goal: str, variants: Iterable[str]) -> int:
        if not self._watermarks:
            return 0
        arms = [self._delays.get((experiment, goal, variant), {}) for variant in variants]
        return wait_of(arms, self._goals[goal].within, self._goals[goal].after)

    def watermark(self, goal: str) -> int | None:
        """How far the goal's sources are complete. None while one of them has no watermark."""
        own = self.sources.get(goal, set()).intersection(self._watermarks) or self._watermarks
        times = [time for source, time in self._watermarks.items() if source in own]
        known = [time for time in times if time is not None]
        return min(known) if known and known == times else None

    def cutoff(self, goal: str, wait: int, end: int, days: Iterable[int]) -> int | None:
        """The last exposure time that is mature, in a run with this end and these UTC days."""
        if not wait:
            return LATEST
        if (watermark := self.watermark(goal)) is None:
            return None
        if self._goals[goal].within is not None:
            return LATEST if watermark - wait >= end else watermark - wait
        last = end - wait
        day, rest = divmod(last, DAY * MICROSECONDS)
        # Only whole days are kept for good, and an ended test's result must not move.
        if watermark - wait > last - rest and day - min(days, default=day) >= _DAYS_WORTH_ROUNDING:
            last -= rest
        return min(watermark - wait, last)


def _high_quantile(delays: Delays) -> int:
    left = _DELAY_QUANTILE * sum(delays.values())
    for edge in sorted(delays):
        left -= delays[edge]
        if left <= 0:
            return edge
    return _LONGEST_WAIT_SECONDS
