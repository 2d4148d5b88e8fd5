"""A rate under `prior = "past"`: its groups' alarms now, those before, and each window's band."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from stream_bayes import limits
from stream_bayes.models.keys import group_of
from stream_bayes.models.operator import OK, State, subject_of
from stream_bayes.models.rate.figures import Alarm, AlarmRow, WaitingAlarmRow, Window
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.history import WindowHistory
from stream_bayes.models.rate.period import GroupCounts
from stream_bayes.models.rate_rows import RateRow, nullable
from stream_bayes.selection import Lookback
from stream_bayes.settings import datetime_of
from stream_bayes.stats import alarms, beta
from stream_bayes.stats.alarms import HIGH, LOW, NAMES, NONE, SILENT, Episode
from stream_bayes.stats.arrays import Floats, Indices, ratio
from stream_bayes.stats.priors import BetaPrior

# Far from the newest event, buckets are as wide as a window, and a sliding one loses one.
_SHORTEST_SHARE = 0.8
_STALE_WINDOWS, _STALE_AT_LEAST = 3, timedelta(hours=1)
_POINTS, _FEWEST_POINTS = 100_000, 200


class AlarmRows(Groups):
    row_type, waiting_row_type = AlarmRow, WaitingAlarmRow

    def __init__(
        self, by: Sequence[str], counts: GroupCounts, past: WindowHistory, wait: int
    ) -> None:
        """Windows end `wait` microseconds early, for their trials to mature or settle."""
        window = past.window
        places, whole = past.places(counts.keys.to_list()), past.counts.shape[2]
        span, self._length = counts.window, timedelta(microseconds=window)
        assert span is not None
        if whole and span.end - span.start < self._length * _SHORTEST_SHARE:
            span = Window(*(datetime_of(past.time_of(edge)) for edge in (whole - 1, whole)))
            successes, trials = past.counts[:, places, -1]
            counts = counts._replace(successes=successes, trials=trials)
        self.window, self._usual = span, past.usual.at(places)
        super().__init__(by, counts, _prior(*self._usual[:2], past), fades=True)

        self._raised, self._calm = alarms.judge(self._usual, self._k, self._n)
        on = past.scan.kind[places]
        on[(on == SILENT) & (self._n > 0)] = NONE
        self._kinds = np.where(self._raised == NONE, on, self._raised)
        self._since = np.where(self._kinds == on, past.scan.since[places], whole)
        self._episodes, self._past_keys = past.scan.episodes, past.keys.copy()
        self._start, self._window, self._whole = past.time_of(0), window, whole
        self._places = places
        self._stale = span.end + max(self._length * _STALE_WINDOWS, _STALE_AT_LEAST)
        self._stale += timedelta(microseconds=wait)

    def summary(self) -> dict[str, Any]:
        in_alarm = int(np.count_nonzero(self._kinds))
        return super().summary() | {"groups_in_alarm": in_alarm, "stale_after": self._stale}

    @property
    def warnings(self) -> list[str]:
        """A conflict with the prior is an alarm here, and no reason to try another prior."""
        young = f"Alarms begin once a group has {alarms.FEWEST_WINDOWS} past windows with trials."
        return [young, *self._twins] if np.isnan(self._usual.alpha).all() else self._twins

    def alarms(self, during: Window | None = None) -> list[Alarm]:
        """The newest, oldest first. Those that are on are the rows'."""
        keys, on = self._keys.to_list(), np.flatnonzero(self._kinds).tolist()
        current = [Episode(int(self._since[at]), at, int(self._kinds[at]), None) for at in on]
        same = {one._replace(group=int(self._places[one.group])) for one in current}
        found = [(one.start, keys[one.group], one.kind, one.end) for one in current] + [
            (one.start, self._past_keys[one.group], one.kind, one.end or self._whole)
            for one in self._episodes()
            if one not in same
        ]
        if during:
            found = [
                one
                for one in found
                if self._time_of(one[0]) < during.end
                and (one[3] is None or self._time_of(one[3]) > during.start)
            ]
        return [
            Alarm(
                group=group_of(self._by, key),
                alarm=str(NAMES[kind]),
                start=self._time_of(start),
                end=None if end is None else self._time_of(end),
            )
            for start, key, kind, end in sorted(found, key=lambda one: one[:2])[-limits.ALARMS :]
        ]

    def states(self, model: str) -> Iterator[State]:
        """A group that is neither in alarm nor calm has none, so the one announced stands."""
        keys, hold = self._keys.to_list(), self._length.total_seconds()
        kinds, trials, usual = self._kinds.tolist(), self._n.tolist(), self._usual.mean.tolist()
        rates = ratio(self._k, self._n).tolist()
        for at in np.flatnonzero((self._kinds != NONE) != self._calm).tolist():
            group, kind = group_of(self._by, keys[at]), kinds[at]
            now = f"{rates[at]:.1%} of {trials[at]:,.0f} trials" if trials[at] else "no trials"
            if kind == NONE:
                text = f"the alarm is over, with {now}."
            else:
                what = "it is silent" if kind == SILENT else f"the rate is {NAMES[kind]}"
                since = f"since {self._time_of(self._since[at]):%F %H:%M} UTC"
                text = f"{what} {since}, with {now}. The usual rate is {usual[at]:.1%}."
            text, row = f"{subject_of(model, group)}: {text}", partial(self._row, at)
            yield State("alarm", group, NAMES[kind] or OK, text, row, hold=hold, stale=self._stale)

    def _row(self, place: int) -> RateRow:
        return self.rows(np.array([place]))[0]

    def _time_of(self, window: int) -> datetime:
        return datetime_of(self._start + int(window) * self._window)

    def _sizes(self) -> pl.Series:
        return pl.Series(self._n + (self._kinds != NONE) * 2.0**53)

    def _urgency(self) -> Floats:
        return np.where(self._kinds == NONE, -1 / (1 + self._n), 1)

    def _own_figures(self, places: Indices) -> dict[str, list[Any]]:
        usual, kinds = self._usual.at(places), self._kinds[places].tolist()
        k, n, since = self._k[places], self._n[places], self._since[places].tolist()
        return {
            **super()._own_figures(places),
            **_against_usual(usual.alpha, usual.beta, k, n, self._raised[places]),
            "alarm": [NAMES[kind] for kind in kinds],
            "alarm_since": [
                self._time_of(start) if kind else None
                for kind, start in zip(kinds, since, strict=True)
            ],
        }


def window_curves(
    past: WindowHistory, keys: Sequence[str], asked: Lookback | None
) -> Iterator[dict[str, list[Any]]]:
    """For each group, the figures of its whole windows. `time` is a window's last microsecond."""
    whole, places = past.counts.shape[2], past.places(keys)
    starts = past.time_of(0) + np.arange(whole) * past.window
    wanted = np.ones(whole, np.bool_)
    if asked and asked.since is not None:
        wanted &= starts + past.window > asked.since
    if asked and asked.until is not None:
        wanted &= starts < asked.until
    windows = np.flatnonzero(wanted)[-max(_POINTS // max(len(keys), 1), _FEWEST_POINTS) :]
    kinds = np.zeros((len(past.keys), whole), np.int8)
    for one in past.scan.episodes():
        kinds[one.group, one.start : one.end] = one.kind
    for place in places.tolist():
        shown = windows[past.counts[1, place, windows] + kinds[place, windows] > 0]
        (k, n), (alpha, beta_) = past.counts[:, place, shown], past.shapes[:, place, shown]
        raised = alarms.judge(alarms.Usual(alpha, beta_, np.zeros(len(k), np.bool_)), k, n)[0]
        yield {
            "time": [past.time_of(window + 1) - 1 for window in shown.tolist()],
            "trials": n.astype(int).tolist(),
            "successes": k.astype(int).tolist(),
            **nullable(beta.estimates(_prior(alpha, beta_, past), k, n)._asdict()),
            **_against_usual(alpha, beta_, k, n, raised),
            "alarm": [NAMES[kind] for kind in kinds[place, shown].tolist()],
        }


def _prior(alpha: Floats, beta_: Floats, past: WindowHistory) -> BetaPrior:
    """Until a group has a past, its prior is the latest rate of all groups, worth two trials."""
    successes, trials = past.counts[:, :, -1:].sum(axis=(1, 2))
    rate, young = (successes + 1) / (trials + 2), np.isnan(alpha)
    shapes = np.where(young, 2 * rate, alpha), np.where(young, 2 * (1 - rate), beta_)
    return BetaPrior(*shapes, fitted=True)


def _against_usual(
    alpha: Floats, beta_: Floats, k: Floats, n: Floats, raised: Indices
) -> dict[str, list[Any]]:
    low, high = alarms.band(alpha, beta_, n)
    # The band is approximate, so it yields to the test: a rate is outside just when it alarms.
    rate, step = ratio(k, n), ratio(np.ones_like(n), n)
    low = np.where(raised == LOW, np.maximum(low, rate + step), np.minimum(low, rate))
    high = np.where(raised == HIGH, np.minimum(high, rate - step), np.maximum(high, rate))
    return nullable({"usual": alpha / (alpha + beta_), "usual_low": low, "usual_high": high})
