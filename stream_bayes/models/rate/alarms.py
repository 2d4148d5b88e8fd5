"""A rate under `prior = "past"`: its rows, alarms and incidents, and what is announced of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
from msgspec import structs
from scipy.special import ndtr

from stream_bayes import limits
from stream_bayes.buckets import HOUR, MINUTE
from stream_bayes.models.operator import OK, State, subject_of
from stream_bayes.models.rate.figures import (
    Alarm,
    AlarmRow,
    Incident,
    RateReport,
    WaitingAlarmRow,
    Window,
)
from stream_bayes.models.rate.groups import Groups
from stream_bayes.models.rate.history import WindowHistory
from stream_bayes.models.rate.incidents import Cause, Current, Slice
from stream_bayes.models.rate.period import ALL, LATE, TABLE, GroupCounts
from stream_bayes.models.rate.pools import GroupPriors
from stream_bayes.models.rate_rows import nullable
from stream_bayes.selection import Lookback, RowSelection
from stream_bayes.settings import MICROSECONDS, datetime_of
from stream_bayes.stats import posterior
from stream_bayes.stats.alarms import HIGH, LOW, NAMES, NONE, SILENT, SUPERSEDED, VOLUME, Episode
from stream_bayes.stats.arrays import Floats, Indices, Mask, ratio
from stream_bayes.stats.priors import BetaPrior
from stream_bayes.stats.usual import FEWEST_WINDOWS, Usual
from stream_bayes.store.snapshot import Counts

# Far from the newest event, buckets are as wide as a window, and a sliding one loses one.
_SHORTEST_SHARE = 0.8
_STALE_WINDOWS, _STALE_AT_LEAST = 3, timedelta(hours=1)
_POINTS, _FEWEST_POINTS = 100_000, 200
_LATE_HOURS, _LATE_MINUTES, _LATE_SHARE = 3, 3, 0.002
_WEAKEST = 2
_GOOD_NEWS = {"higher": HIGH, "lower": LOW, None: NONE}


class AlarmRows(Groups):
    def __init__(
        self,
        by: Sequence[str],
        counts: GroupCounts,
        past: WindowHistory,
        stored: Counts,
        wait: int,
        better: str | None,
        has_all: bool,
    ) -> None:
        """Windows end `wait` microseconds early, for their trials to mature or settle.

        There are incidents only if it `has_all` the groups.
        """
        self._start = datetime_of(past.time_of(0))
        self._length = timedelta(microseconds=past.window)
        self._slices, self._good_news = past.slices.names, _GOOD_NEWS[better]
        self._listed_from = self._time_of(past.listed_from) if past.is_cut else None
        scan, places, span = past.scan, past.places(counts.keys.to_list()), counts.window
        assert span is not None
        if scan.whole and span.end - span.start < self._length * _SHORTEST_SHARE:
            span = Window(self._time_of(scan.whole - 1), self._time_of(scan.whole))
            k, n = (one[scan.whole - 1, places].astype(float) for one in (scan.k, scan.n))
            counts = counts._replace(successes=k, trials=n, window=span)
        self._stale = span.end + max(self._length * _STALE_WINDOWS, _STALE_AT_LEAST)
        self._stale += timedelta(microseconds=wait)

        sums = np.zeros((2, len(past.slices.names)))
        sums[:, places] = counts.successes, counts.trials
        k, n = map(past.slices.summed, sums)
        series = np.arange(len(k)) if has_all else np.unique(places)
        usual, raised, z = _sliding(past, stored, span, series, k[series], n[series])
        episodes = _with_sliding(past, series, raised, z, n[series])
        episodes = _in_time(episodes, past, stored, int(span.end.timestamp()))
        kinds, since = np.zeros((2, len(k)), np.intp)
        recovering, at = np.zeros(len(k), np.bool_), np.full(len(k), -1)
        at[series] = np.arange(len(series))
        for on in episodes:
            if on.end is None and at[own := on.series] >= 0:
                kinds[own] = VOLUME if on.kind == SILENT and n[own] else on.kind
                is_whole, since[own] = on.start < scan.whole, on.start
                recovering[own] = is_whole and on.seems_over(usual.at(at[own]), k[own], n[own])

        self._kinds, self._since = kinds[places], since[places]
        self._recovering = recovering[places]
        self._usual, self._z = usual.at(at[places]), z[at[places]]
        self._raised = raised[at[places]] * (self._kinds != NONE)
        is_off = np.isin(self._kinds, (LOW, HIGH)) & ~self._recovering
        prior = _prior(self._usual, counts.successes, counts.trials, is_off, past)
        row_type = WaitingAlarmRow if counts.own else AlarmRow
        super().__init__(by, counts, GroupPriors(prior), row_type)

        listed = [one for one in episodes if (one.end or math.inf) > past.listed_from]
        self._episodes = [one for one in listed if len(past.slices.names[one.series]) == len(by)]
        self._incidents: list[Incident] = []
        if has_all and listed:
            edges = past.time_of(scan.whole) // MICROSECONDS, int(span.end.timestamp()) + 1
            filling = int(stored.steps(ALL, *edges, HOUR, [""])["n"].sum())
            current = Current(k, n, usual, min(filling / max(counts.trials.sum(), 1), 1))
            causes = past.causes.of(listed, current)
            self._incidents = [self._incident(one, past, current, recovering) for one in causes]

    def summary(self) -> dict[str, Any]:
        warnings = []
        if start := self._listed_from:
            warnings = [
                f"Alarms go back to {start:%F %H:%M} UTC. Older counts are not kept per window."
            ]
        in_alarm = int(np.count_nonzero(self._kinds))
        own = {"groups_in_alarm": in_alarm, "stale_after": self._stale, "warnings": warnings}
        return super().summary() | own

    def choose(self, max_series: int, report: RateReport, selection: RowSelection) -> RateReport:
        lists = {"incidents": self._paging()} if selection.for_metrics else self.lists()
        return super().choose(max_series, structs.replace(report, **lists), selection)

    def _conflicts(self) -> list[str]:
        """A conflict with the prior is an alarm here, and no reason to try another prior."""
        young = f"Alarms begin once a group has {FEWEST_WINDOWS} past windows with trials."
        return [young] if np.isnan(self._usual.rate).all() else []

    def lists(self, during: Window | None = None) -> dict[str, Any]:
        """`alarms` and `incidents`: those that are on, and the newest others, oldest first."""
        alarms = [
            Alarm(**self._described(self._slices[one.series], one.kind, one.start, one))
            for one in self._episodes
        ]
        alarms.sort(key=lambda one: (one.start, [*map(str, one.group.values())]))
        return {"alarms": _listed(alarms, during), "incidents": _listed(self._incidents, during)}

    def _paging(self) -> list[Incident]:
        """Of two that are on in one slice, the newer."""
        on = (one for one in self._incidents if one.end is None and one.pages)
        return list({tuple(one.group.items()): one for one in on}.values())

    def states(self, model: str, announced: Sequence[Incident]) -> Iterator[State]:
        """An incident keeps the name that it was announced by, unless it grows beyond that."""
        paging, hold, kept = self._paging(), self._length.total_seconds(), []
        names = [one.group for one in paging]
        for incident in paging:
            group, state = incident.group, incident.alarm
            for last in announced:
                is_as_old = abs(incident.start - last.start) <= 2 * self._length
                has_narrowed = is_as_old and _holds(last, incident) and last.group not in names
                if last.group == incident.group or has_narrowed:
                    group = last.group
                    state = last.alarm if (last.alarm, state) == ("silent", "volume") else state
            kept.append(group)
            if not incident.recovering:  # Else the one announced stands, and its hold runs.
                text = f"{subject_of(model, incident.group)}: {_sentence(incident)}"
                yield State("alarm", group, state, text, incident, hold=hold, stale=self._stale)
        for last in announced:
            has_grown = any(_holds(one, last) and one.start <= last.start for one in paging)
            if last.group not in kept and not has_grown:
                over = self._ended(last)
                text = f"{subject_of(model, last.group)}: {_sentence(over)}"
                yield State("alarm", last.group, str(over.ended_as), text, over, hold=hold)

    def _ended(self, last: Incident) -> Incident:
        """It is not listed if only the sliding window saw it, or late events have mended it."""
        ended = [
            one
            for one in self._incidents
            if one.end and one.end > last.start - self._length
            if one.pages and (_holds(one, last) or _holds(last, one))
        ]
        unlisted = structs.replace(last, end=last.start + self._length, ended_as="ok")
        return max(ended, key=lambda one: (one.group == last.group, one.end), default=unlisted)

    def _incident(
        self, cause: Cause, past: WindowHistory, current: Current, recovering: Mask
    ) -> Incident:
        kind, is_on = cause.widest.kind, cause.last.end is None
        whole, shown = past.causes.tallies(cause, current)
        usual, of = (shown.expected, shown.n) if shown.n else (shown.usual_k, shown.usual_n)
        on = [one.series for one in (cause.widest, cause.last) if one.end is None]
        return Incident(
            **self._described(cause.name, kind, cause.start, cause.last),
            groups=1 if len(cause.name) == len(self._by) else past.slices.size(cause.name),
            lost=round(whole.lost(kind)),
            mle=float(shown.k / shown.n) if shown.n else None,
            usual=float(usual / of) if of else None,
            trials=round(float(shown.n)),
            usual_trials=round(float(shown.usual_n)),
            recovering=is_on and bool(recovering[on].all()),
            pages=kind != self._good_news,
        )

    def _described(self, name: Slice, kind: int, start: int, last: Episode) -> dict[str, Any]:
        """The fields that alarms and incidents share."""
        return {
            "group": {self._by[at]: value for at, value in sorted(name)},
            "alarm": NAMES[kind],
            "start": self._time_of(start),
            "end": None if last.end is None else self._time_of(last.end),
            "ended_as": None if last.end is None else last.ended_as,
        }

    def _time_of(self, window: int) -> datetime:
        return self._start + int(window) * self._length

    def _sizes(self) -> pl.Series:
        return pl.Series(self._n + (self._kinds != NONE) * 2.0**53)

    def _urgency(self) -> Floats:
        return np.where(self._kinds == NONE, -1 / (1 + self._n), 1)

    def _computed(self, name: str, places: Indices) -> Floats:
        if name == "prior_conflict":  # With the past, and not with what is left of it.
            conflict: Floats = 2 * ndtr(-abs(self._z[places]))
            return conflict
        return super()._computed(name, places)

    def _own_figures(self, places: Indices) -> dict[str, list[Any]]:
        k, n, kinds = self._k[places], self._n[places], self._kinds[places].tolist()
        return {
            **super()._own_figures(places),
            **_against_usual(self._usual.at(places), k, n, self._raised[places]),
            "prior_conflict": self._computed("prior_conflict", places).tolist(),
            "alarm": [NAMES[kind] for kind in kinds],
            "recovering": self._recovering[places].tolist(),
            "alarm_since": [
                self._time_of(start) if kind else None
                for kind, start in zip(kinds, self._since[places].tolist(), strict=True)
            ],
        }


def _sliding(
    past: WindowHistory, stored: Counts, span: Window, series: Indices, k: Floats, n: Floats
) -> tuple[Usual, Indices, Floats]:
    """What is usual for the sliding window, the alarms that it alone would raise, and its z."""
    start, length = int(span.start.timestamp()), past.window // MICROSECONDS
    share = (int(span.end.timestamp()) * MICROSECONDS - past.time_of(past.scan.whole)) / past.window
    usual, raised, z = past.scan.sliding(series, k, n, min(max(share, 0), 1))
    if (raised >= VOLUME).any() and stored.last_bucket_cut(ALL, start - length, start, length):
        raised[raised >= VOLUME] = NONE  # A wrong clock merged buckets that the window needs.
    return usual, raised, z


def _with_sliding(
    past: WindowHistory, series: Indices, raised: Indices, z: Floats, n: Floats
) -> list[Episode]:
    """The whole windows' alarms, and after them those that only the sliding one has raised."""
    scan, kinds = past.scan, raised.copy()
    dropped = [one for one, alarm in scan.on.items() if alarm.kind == VOLUME]
    kinds[np.isin(series, dropped) & (n == 0)] = SILENT
    on, ended = dict(scan.on), [one for one in scan.episodes if one.end is not None]
    for at in np.flatnonzero(kinds).tolist():
        own, kind, start = int(series[at]), int(kinds[at]), scan.whole
        if last := on.get(own):
            if kind == last.kind or last.kind > max(kind, HIGH):
                continue
            if last.kind == VOLUME and last.start == start - 1:
                start -= 1  # Its first window was only partly empty.
            else:
                ended.append(replace(last, end=start, ended_as=SUPERSEDED))
        on[own] = Episode(start, own, kind, z=abs(z[at]))
    return [*ended, *on.values()]


def _in_time(
    episodes: list[Episode], past: WindowHistory, stored: Counts, end: int
) -> list[Episode]:
    """Without those that it is too early to tell, at the second `end`.

    A slice may be later than its source's watermark allows for. And traffic that has stopped is
    `silent` within a window, so it is no `volume` meanwhile.
    """
    slices, length = past.slices, past.window // MICROSECONDS

    def age(one: Episode) -> int:
        """The seconds since the window that raised it ended."""
        return max(end - past.time_of(one.start + 1) // MICROSECONDS, 0)

    fresh = [one for one in episodes if age(one) < HOUR]
    if not fresh:
        return episodes
    ever_late = stored.totals(LATE)["key"].to_list()
    late = stored.steps(LATE, end - _LATE_HOURS * HOUR, None, MINUTE, ever_late)
    late = late.group_by("key").agg(pl.col("n", "total").sum(), minutes=pl.len())
    late = late.filter(pl.col("minutes") >= _LATE_MINUTES)
    sums = np.zeros((2, len(slices.names)))
    sums[:, past.places(late["key"].to_list())] = (
        late["n"] / late["minutes"],
        late["total"] / late["minutes"],
    )
    lately = np.ones(len(slices.names))
    if any(one.kind == VOLUME and age(one) < length for one in fresh):
        rows = stored.window(TABLE, end * MICROSECONDS, past.window // 3)[0]
        lately[:] = 0
        lately[past.places(rows["key"].to_list())] = 1
        lately = slices.summed(lately)

    def is_early(one: Episode) -> bool:
        if one.kind == VOLUME and age(one) < length and one.end is None and not lately[one.series]:
            return True
        if not len(late):
            return False
        groups = slices.members(slices.whatever_outcome(slices.names[one.series]))
        seconds, squares = sums[:, slices.lineage[groups, -1]].sum(axis=1)
        # Those seconds in each minute, over a minute, are the trials on their way at any time.
        matters = seconds / MINUTE > _LATE_SHARE * past.scan.usual.trials[one.start, one.series]
        return bool(matters and age(one) < 2 * squares / seconds)

    early = {id(one) for one in fresh if is_early(one)}
    return [one for one in episodes if id(one) not in early]


def _listed(found: Sequence[Alarm | Incident], during: Window | None) -> list[Alarm | Incident]:
    if during:
        start, end = during.start, during.end
        found = [one for one in found if one.start < end and (one.end or end) > start]
    kept = sorted(range(len(found)), key=lambda at: found[at].end is None)[-limits.ALARMS :]
    return [found[at] for at in sorted(kept)]


def _holds(wider: Incident, other: Incident) -> bool:
    return wider.group.items() <= other.group.items()


def _sentence(incident: Incident) -> str:
    lost = f" About {incident.lost:,} successes were lost" if incident.lost > 0 else ""
    if incident.end is None:
        what = {"volume": "its trials have dropped", "silent": "it is silent"}.get(incident.alarm)
        now, usual = f"{incident.trials:,} trials", f"{incident.usual_trials:,}"
        if not what:
            what, usual = f"the rate is {incident.alarm}", _percent(incident.usual)
            now = f"{_percent(incident.mle)} of {now}"
        groups = f", in {incident.groups:,} groups" if incident.groups > 1 else ""
        text = f"{what} since {incident.start:%F %H:%M} UTC{groups}: {now}, and usually {usual}."
        return text + (lost and f"{lost} so far.")
    if incident.ended_as == OK:
        text = f"back to normal since {incident.end:%F %H:%M} UTC."
    elif incident.ended_as == SUPERSEDED:
        text = f"its trials dropped at {incident.end:%F %H:%M} UTC, which is another incident."
    else:
        text = f'it has been "{incident.alarm}" for a week, and that is now taken as normal.'
    return text + (lost and f"{lost}.")


def _percent(rate: float | None) -> str:
    """With two digits of the rarer outcome, for the rarest rates too."""
    if rate is None:
        return "no rate"
    rarer = min(rate, 1 - rate)
    return f"{rate:.{max(1, math.ceil(-math.log10(rarer)) - 1) if rarer > 0 else 1}%}"


def window_curves(
    past: WindowHistory, keys: Sequence[str], asked: Lookback | None
) -> Iterator[dict[str, list[Any]]]:
    """For each group, the figures of its whole windows. `time` is a window's last microsecond."""
    scan, places = past.scan, past.places(keys).tolist()
    starts = past.time_of(0) + np.arange(scan.whole) * past.window
    wanted = np.arange(scan.whole) >= scan.fine
    if asked and asked.since is not None:
        wanted &= starts + past.window > asked.since
    if asked and asked.until is not None:
        wanted &= starts < asked.until
    windows = np.flatnonzero(wanted)[-max(_POINTS // max(len(keys), 1), _FEWEST_POINTS) :]
    kinds = {place: np.zeros(scan.whole, np.intp) for place in places}
    for one in scan.episodes:
        if one.series in kinds and (one.end or math.inf) > past.listed_from:
            kinds[one.series][one.start : one.end] = one.kind
    for place in places:
        shown = windows[scan.n[windows, place] + kinds[place][windows] > 0]
        k, n = (one[shown, place].astype(float) for one in (scan.k, scan.n))
        usual, alarms = scan.usual.at(shown, place), kinds[place][shown]
        prior = _prior(usual, k, n, np.isin(alarms, (LOW, HIGH)), past)
        yield {
            "time": [past.time_of(window + 1) - 1 for window in shown.tolist()],
            "trials": n.astype(int).tolist(),
            "successes": k.astype(int).tolist(),
            **nullable(posterior.figures(prior, k, n, posterior.Estimates._fields)),
            **_against_usual(usual, k, n, alarms),
            "alarm": [NAMES[kind] for kind in alarms.tolist()],
        }


def _prior(usual: Usual, k: Floats, n: Floats, is_off: Mask, past: WindowHistory) -> BetaPrior:
    """Until a group has a past, its prior is the latest rate of all groups, worth two trials."""
    last = max(past.scan.whole - 1, 0), past.slices.lineage[:, -1]
    overall = (past.scan.k[last].sum(dtype=float) + 1) / (past.scan.n[last].sum(dtype=float) + 2)
    rate = np.where(np.isnan(usual.rate), overall, usual.rate)
    strength = np.fmax(usual.prior_trials(k, n) * ~is_off, _WEAKEST)
    return BetaPrior(strength * rate, strength * (1 - rate), fitted=True)


def _against_usual(usual: Usual, k: Floats, n: Floats, raised: Indices) -> dict[str, list[Any]]:
    """Where an odd rate raises no alarm, as when it has a precedent, the band takes it in."""
    (low, high), rate = usual.band(n), ratio(k, n)
    low = np.where(raised == LOW, low, np.minimum(low, rate))
    high = np.where(raised == HIGH, high, np.maximum(high, rate))
    trials = np.where(np.isnan(usual.rate), np.nan, usual.trials)
    found = nullable(
        {"usual": usual.rate, "usual_low": low, "usual_high": high, "usual_trials": trials}
    )
    return found | {
        "usual_trials": [None if one is None else round(one) for one in found["usual_trials"]]
    }
