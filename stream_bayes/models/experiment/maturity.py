"""How long a goal waits, and who is mature.

Only mature users are compared: those exposed at least a goal's wait before the watermark. A variant
that only makes people convert sooner looks better while their windows are open.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from stream_bayes.buckets import DAY
from stream_bayes.errors import some_of
from stream_bayes.models.experiment import tables
from stream_bayes.models.experiment.rules import GoalRule
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import ReportOptions
from stream_bayes.settings import LATEST, MICROSECONDS
from stream_bayes.store.snapshot import Counts

_LEAST_WAIT_FOR_NONE = 7 * DAY
_WAIT_PER_DELAY, _DELAY_QUANTILE = 4, 0.95
_DAYS_WORTH_ROUNDING = 3

Delays = Mapping[int, int]
"""Conversions by the upper edge of their delay, in seconds."""


def wait_of(
    arms: Sequence[Delays], within: int | None, after: int = 0, *, decides: bool = True
) -> int:
    """A goal's wait in microseconds, or LATEST. `arms` has the control's delays first."""
    if not after and any(arms) and not any(any(delays) for delays in arms):
        return 0
    if within is not None:
        return within
    if decides and not any(arms[:1]):
        return LATEST
    waits = (
        _WAIT_PER_DELAY * delay_at(one, _DELAY_QUANTILE) if one else _LEAST_WAIT_FOR_NONE
        for one in arms
    )
    return after + max(waits, default=0) * MICROSECONDS


class Maturity:
    def __init__(
        self, counts: Counts, options: ReportOptions, generation: int, goals: Mapping[str, GoalRule]
    ) -> None:
        self._watermarks, self._goals = options.watermarks, goals
        self.delays: dict[tuple[str | None, ...], dict[int, int]] = defaultdict(dict)
        for key, conversions, _ in counts.totals(tables.table_in(generation, tables.DELAYS)).rows():
            *arm, edge = split_key(key)
            self.delays[tuple(arm)][int(str(edge))] = conversions
        self.sources: dict[str, set[str | None]] = defaultdict(set)
        """By goal, the sources that have given it an event."""
        self.matched: Counter[int] = Counter()
        """By kind, the stream's events."""
        for key, events, _ in counts.totals(tables.MATCHED).rows():
            kind, *source = split_key(key)
            self.matched[int(str(kind))] += events
            for name, goal in goals.items():
                if int(str(kind)) in (goal.kinds[step] for step in goal.steps):
                    self.sources[name].update(source)

    def wait(self, experiment: str, goal: str, variants: Iterable[str], *, decides: bool) -> int:
        if not self._watermarks:
            return 0
        arms = [self.delays.get((experiment, goal, variant), {}) for variant in variants]
        return wait_of(arms, self._goals[goal].within, self._goals[goal].after, decides=decides)

    def why_unheard(self, name: str, source: str | None) -> str | None:
        """Why a goal's figures can't be told from those of one whose events never arrive."""
        goal = self._goals[name]
        if not all(self.matched[goal.kinds[one]] for one in filter(None, (*goal.steps, goal.per))):
            where = f" in {source}" if source else ""
            return f'no event{where} has matched the goal "{name}". Check its spelling'
        silent = [one for one, time in self._watermarks.items() if time is None]
        if silent and not source:
            return (
                f"the source {some_of(silent)} has given nothing yet. If it has no events of "
                f'"{name}", set that goal\'s `source`'
            )
        return None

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
        if (watermark := self.watermark(goal)) is None or wait == LATEST:
            return None
        if self._goals[goal].within is not None:
            return LATEST if watermark - wait >= end else watermark - wait
        last = end - wait
        day, rest = divmod(last, DAY * MICROSECONDS)
        # Only whole days are kept for good, and an ended test's result must not move.
        if watermark - wait > last - rest and day - min(days, default=day) >= _DAYS_WORTH_ROUNDING:
            last -= rest
        return min(watermark - wait, last)


def delay_at(delays: Delays, share: float) -> int:
    edges = sorted(delays)
    so_far = np.cumsum([delays[edge] for edge in edges])
    return edges[int(so_far.searchsorted(share * so_far[-1]))]
