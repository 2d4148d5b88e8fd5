"""Which users are mature: exposed at least a goal's wait before the watermark.

A variant that only makes people convert sooner looks better while their windows are open.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from stream_bayes.models.buckets import DAY
from stream_bayes.models.experiment.users import ARMS, DELAYS
from stream_bayes.models.keys import split_key
from stream_bayes.models.operator import Counts, ReportOptions
from stream_bayes.settings import MICROSECONDS

MATCHED = "matched"
"""Goal events, by goal and source."""

_LONGEST_WAIT_SECONDS = 7 * DAY
_WAIT_PER_DELAY, _DELAY_QUANTILE = 10, 0.95

Delays = Mapping[int, int]
"""Conversions by the upper edge of their delay, in seconds."""


def wait_of(arms: Sequence[Delays], within: int | None) -> int:
    """A goal's wait, in microseconds, from the delays of each compared arm."""
    if any(arms) and not any(any(delays) for delays in arms):
        return 0
    if within is not None:
        return within
    slowest = max(map(_high_quantile, arms), default=_LONGEST_WAIT_SECONDS)
    return min(_WAIT_PER_DELAY * slowest, _LONGEST_WAIT_SECONDS) * MICROSECONDS


class Maturity:
    def __init__(
        self, counts: Counts, options: ReportOptions, windows: Mapping[str, int | None]
    ) -> None:
        self._counts, self._watermarks, self._windows = counts, options.watermarks, windows
        self._delays: dict[tuple[str | None, ...], dict[int, int]] = defaultdict(dict)
        for key, conversions, _ in counts.totals(DELAYS).rows():
            goal, experiment, variant, edge = split_key(key)
            self._delays[experiment or options.name, goal, variant][int(str(edge))] = conversions
        self.sources: dict[str | None, set[str | None]] = defaultdict(set)
        """By goal, the sources that have given it an event."""
        for goal, *source in map(split_key, counts.totals(MATCHED)["key"]):
            self.sources[goal].update(source)
        self._after: dict[int, dict[str, tuple[int, int]]] = {}

    def wait(self, experiment: str, goal: str, variants: Iterable[str]) -> int:
        if not self._watermarks:
            return 0
        arms = [self._delays.get((experiment, goal, variant), {}) for variant in variants]
        return wait_of(arms, self._windows[goal])

    def cutoff(self, goal: str, wait: int) -> int | None:
        """The last exposure time that is mature. None while a source has no watermark."""
        own = self.sources.get(goal, set()).intersection(self._watermarks) or self._watermarks
        times = [time for source, time in self._watermarks.items() if source in own]
        known = [time for time in times if time is not None]
        return min(known) - wait if known and known == times else None

    def exposed_after(self, cutoff: int) -> Mapping[str, tuple[int, int]]:
        """Conversions and users, by stored key."""
        if cutoff not in self._after:
            rows = self._counts.after(ARMS, cutoff).rows()
            self._after[cutoff] = {key: (conversions, users) for key, users, conversions in rows}
        return self._after[cutoff]


def _high_quantile(delays: Delays) -> int:
    left = _DELAY_QUANTILE * sum(delays.values())
    for edge in sorted(delays):
        left -= delays[edge]
        if left <= 0:
            return edge
    return _LONGEST_WAIT_SECONDS
