"""How far an experiment is through its plan, and when it should be done."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

import numpy as np

from stream_bayes.models.buckets import DAY
from stream_bayes.models.experiment.plan import Plan
from stream_bayes.models.experiment.rules import Run
from stream_bayes.settings import EARLIEST, LATEST, MICROSECONDS, datetime_of, parse_duration
from stream_bayes.stats.arrays import Integers

_DAY = DAY * MICROSECONDS
_PACE_OVER = 7 * _DAY
_FURTHEST = 3_650 * _DAY


class Arrivals(NamedTuple):
    """The users who had been exposed by each time."""

    times: Integers
    users: Integers

    def per_day(self, now: int) -> float | None:
        """Over the last week, or since the first user."""
        if not len(self.times) or now <= (since := max(now - _PACE_OVER, int(self.times[0]))):
            return None
        before = self.users[np.searchsorted(self.times, since, "right") - 1]
        return float(self.users[-1] - before) * _DAY / (now - since) or None

    def time_of(self, users: int, now: int) -> int | None:
        """When there were that many, or will be at this pace."""
        if len(self.users) and self.users[-1] >= users:
            return int(self.times[np.searchsorted(self.users, users)])
        pace = self.per_day(now)
        ahead = (users - self.users[-1]) / pace * _DAY if pace else np.inf
        return now + int(ahead) if ahead < _FURTHEST else None


class Progress(NamedTuple):
    ended: bool = False
    is_final: bool = False
    """Whether every goal's window has closed too."""
    users_to_go: int | None = None
    ends_at: datetime | None = None
    too_soon: str | None = None
    """Why, while `min_duration` has not passed."""

    @property
    def is_over(self) -> bool:
        return self.is_final or self.users_to_go == 0


def progress_of(
    plan: Plan,
    run: Run,
    arrivals: Callable[[], Arrivals],
    *,
    now: int | None,
    mature: int,
    wait: int,
    longest_window: int,
    is_final: bool,
) -> Progress:
    """`now`, `mature` and `wait` are the primary goal's watermark, mature users and wait."""
    to_go = None if plan.planned_users is None else max(plan.planned_users - mature, 0)
    earliest = EARLIEST
    if plan.min_duration:
        start = run.start if run.start > EARLIEST else min(arrivals().times[:1], default=now or 0)
        earliest = int(start) + parse_duration(plan.min_duration)
    ends = [run.end + longest_window] if run.end < LATEST else []
    if plan.planned_users and now is not None:
        full = arrivals().time_of(plan.planned_users, now)
        ends += [] if full is None else [max(full + wait, earliest)]
    too_soon = None
    if plan.min_duration and (now is None or now < earliest):
        until = "" if now is None else f", until {datetime_of(earliest):%F %H:%M} UTC"
        too_soon = f"the test must run for at least {plan.min_duration}{until}"
    return Progress(
        ended=now is not None and now >= run.end,
        is_final=is_final,
        users_to_go=to_go,
        ends_at=datetime_of(round(min(ends), -6)) if ends else None,
        too_soon=too_soon,
    )
