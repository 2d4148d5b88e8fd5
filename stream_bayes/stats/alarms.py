"""Raising and ending alarms, window by window, against what is usual.

Windows are judged in blocks, each by what was learned before it. So a block takes a few array
operations, and only a series with an alarm is followed in a loop.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices, Mask
from stream_bayes.stats.usual import (
    ALARM_Z,
    DAILY,
    LEAD,
    RECENT,
    SPANS,
    WEEKLY,
    Learned,
    Usual,
    deviance,
    median,
    span_sums,
)

NONE, LOW, HIGH, VOLUME, SILENT = range(5)
NAMES = (None, "low", "high", "volume", "silent")
SUPERSEDED = "superseded"
"""How an alarm ends whose traffic drops or stops. Nothing says that its rate is back."""

_HOUR = 3_600
_BLOCK, _YOUNG_BLOCK, _YOUNG_WINDOWS = 24, 10, 120
_SERIES_AT_ONCE, _ROOM = 400, 288
_RECENT_VOLUMES = 9
_PAUSES, _LEAD_IN = 3, 6
_SPIKE_Z, _SPIKY = 4, 2.5
_EVIDENCE_TO_END = 6
_STRAY_MEDIANS = 8


@dataclass
class Episode:
    """An alarm, from the window in which it was raised up to the first normal one."""

    start: int
    series: int
    kind: int
    span: int = 1
    """The windows that it took to raise it."""
    z: float = 0.0
    """How far off those were."""
    end: int | None = None
    ended_as: str = "ok"
    level: float = 0.0
    """How far off the rate is, in standard deviations of a trial; or the trials before a drop."""
    evidence: float = 0.0
    """The log odds that the rate has been usual since the window `back`."""
    back: int = 0

    def weigh(self, window: int, z: float, worth: float) -> None:
        """A CUSUM of the usual rate against the alarm's: a slight fall takes longer to end."""
        if not worth > 0:
            return
        off = -z if self.kind == LOW else z
        own = self.level * math.sqrt(worth)
        expected = min(max(0.75 * own, 0.5), 4)
        self.evidence += expected * (expected / 2 - off)
        if self.evidence <= 0:
            self.evidence = 0
            if off > min(own / 4, 3):
                self.back = window + 1
            self.level += 0.2 * (off / math.sqrt(worth) - self.level)

    def seems_over(self, usual: Usual, k: Floats, n: Floats) -> bool:
        """By a window that is not whole yet."""
        if self.kind >= VOLUME:
            return _has_traffic(float(n), float(usual.trials))
        z, worth = float(usual.rough_z(k, n)), float(usual.worth(n))
        if self.level * math.sqrt(worth) > 6:  # One window can tell.
            return abs(z) < 3
        return self.evidence > _EVIDENCE_TO_END / 2 and abs(z) < 3


class _Tests(NamedTuple):
    """What a block's windows say, each taken as if no alarm were on. Three are by span."""

    kinds: Any
    z: Any
    worth: Any
    seasonal: Any
    """The fewest trials that a seasonal past expects, or infinity."""
    least: Any
    """The fewest that any past does."""


class Scan:
    """Judges whole windows in order. What it finds depends on their counts alone.

    >>> scan = Scan(300)
    >>> scan.resize(34, 1)
    >>> scan.k[:34, 0], scan.n[:34, 0] = [95] * 30 + [60, 60, 95, 95], 100
    >>> scan.judge(0, 34)
    >>> [(NAMES[one.kind], one.start, one.end) for one in scan.episodes]
    [('low', 30, 32)]
    """

    def __init__(self, seconds: int, fine: int = 0, total: int | None = None) -> None:
        """Before the window `fine`, the counts are hourly ones that were spread out.

        The series `total` has the trials of all the others.
        """
        self._total = total
        day, hour = max(24 * _HOUR / seconds, 1), round(_HOUR / seconds)
        self.fine, self.day, self.week = fine, round(day), round(7 * day)
        self._shifts, self._block = sorted({-hour, 0, hour}), min(_BLOCK, self.day - hour)
        self._lags = [np.rint(day * days) for days in (np.arange(1, 8), np.arange(7, 29, 7))]
        self.k: NDArray[Any] = np.zeros((0, 0), np.float32)
        self.n, self.usual = self.k, Usual(self.k, self.k.astype(np.float16), self.k, self.k)
        self._kinds = np.zeros((0, 0), np.int8)
        self._learned, self.whole = Learned.nothing(), 0
        self.on: dict[int, Episode] = {}
        self._ended: list[Episode] = []
        self._saved = {0: (self._learned, self.on, 0)}
        """By window, the state before it, from which late events are judged again."""
        self._least = np.zeros((2, 0))
        """Of the last two windows: the fewest trials expected, with some trials and with none."""

    @property
    def episodes(self) -> list[Episode]:
        return [*self._ended, *self.on.values()]

    def resize(self, windows: int, series: int) -> None:
        """Make room, also for the window that is still filling. That one stays empty."""
        held = self.n.shape
        if windows >= held[0] or series > held[1]:
            room = (0, max(windows + _ROOM - held[0], 0)), (0, series - held[1])
            self.k, self.n = np.pad(self.k, room), np.pad(self.n, room)
            self._kinds = np.pad(self._kinds, room)
            for name in Usual._fields:  # One at a time, since each is large.
                wider = np.pad(getattr(self.usual, name), room, constant_values=np.nan)
                self.usual = self.usual._replace(**{name: wider})

    def judge(self, since: int, whole: int) -> None:
        """The windows before `whole`. The counts before `since` are as they last were."""
        start, series = max(one for one in self._saved if one <= since), self.n.shape[1]
        learned, on, ended = self._saved[start]
        self._saved = {one: state for one, state in self._saved.items() if one < start}
        self._learned, self.on, self.whole = learned.widened(series), _copies(on), whole
        self._least = np.zeros((2, series))
        del self._ended[ended:]
        while start <= whole:
            size = min(_YOUNG_BLOCK, self._block) if start < _YOUNG_WINDOWS else self._block
            end = min(start + size, self.fine) if start < self.fine else start + size
            self._save(start)
            if start == self.fine:  # Spread-out counts say nothing of a short span's noise.
                self._learned.errors[1:, :-1] = 0
            for first in range(0, series, _SERIES_AT_ONCE):
                self._step(start, end, slice(first, first + _SERIES_AT_ONCE))
            start = end
        dropped = [one.series for one in self.on.values() if one.kind >= VOLUME]
        self.usual.trials[whole, dropped] = self.usual.trials[whole - 1, dropped]

    def sliding(
        self, series: Indices, k: Floats, n: Floats, share: float
    ) -> tuple[Usual, Indices, Floats]:
        """Judge a window that has this share in the one still filling, and the rest in the last.

        Gives what is usual for it, the alarms that it raises, and its z.
        """
        ends = max(self.whole - 1, 0), self.whole
        last, coming = (self.usual.at(window, series) for window in ends)
        last = Usual(*np.where(np.isnan(last.rate), coming, last))
        usual = Usual(*(np.array(last) + share * np.subtract(coming, last)))
        # Its trials may lie in either window, so it is held to whichever rate is nearer.
        nearer = (k / np.maximum(n, 1)).clip(*np.sort([last.rate, coming.rate], axis=0))
        z = usual._replace(rate=nearer).z(k, n)
        kinds = _rate_alarms(z) * (self._learned.spikes[series] < _SPIKY)
        learned = self._learned._replace(shortfalls=self._learned.shortfalls[:, series])
        least, if_empty = self._least[:, series]
        dropped = learned.has_dropped(n, np.where(n > 0, least, if_empty))
        kinds = np.where(dropped, np.where(n > 0, VOLUME, SILENT), kinds)
        kinds *= (learned.cleared[series] <= self.whole) & ~np.isnan(usual.rate)
        at = np.flatnonzero(kinds >= VOLUME)
        for window in ends:
            kinds[at] *= ~self._is_day_off(np.full(len(at), window), series[at], n[at])
        for window in ends:
            at = np.flatnonzero(kinds)
            cells = np.full(len(at), window), series[at]
            kinds[at] *= ~self._has_precedent(*cells, 1, kinds[at], k[at], n[at], usual.at(at))
        return usual, kinds, z

    def _save(self, start: int) -> None:
        """The last three stay, and one in every `_ROOM` windows."""
        learned = self._learned.widened(self.n.shape[1])
        self._saved[start] = learned, _copies(self.on), len(self._ended)
        older = list(self._saved)[-5:-3]
        if len(older) == 2 and older[0] // _ROOM == older[1] // _ROOM:
            del self._saved[older[1]]

    def _step(self, start: int, end: int, some: slice) -> None:
        """Judge a block, and learn from it. The last reaches only to the window still filling."""
        learned = Learned._make(one[..., some] for one in self._learned)
        windows = np.arange(start - LEAD, min(end, self.whole + 1))
        k, n = _rows(self.k, windows, some), _rows(self.n, windows, some)
        rates, weights, volumes = self._pasts(windows, some, learned, n)
        usual = learned.usual(n, rates, weights, _finite(median(volumes))[LEAD:])
        block = slice(start, windows[-1] + 1), some
        for stored, found in zip(self.usual, usual, strict=True):
            stored[block] = found[0]

        wins, trials = span_sums(k), span_sums(n)
        rough = usual.rough_z(wins, trials)
        z, far = np.zeros_like(rough), abs(rough) > 2.5  # Exact only where it could matter.
        z[far] = usual.at(far).z(wins[far], trials[far])
        kinds = _rate_alarms(z)
        if len(odd := np.flatnonzero(kinds.any(axis=(0, 1)))):
            own_usual = self.usual.at(np.maximum(windows, 0)[:, None], some.start + odd)
            each = own_usual.z(k[:, odd], n[:, odd])
            if self.fine:  # An hourly past lacks a batch. Only its own windows can judge that.
                kinds[1:, :, odd] *= span_sums((abs(each) > ALARM_Z).astype(float))[1:] == 0
            is_spiky = learned.spikes[odd] >= _SPIKY
            kinds[..., odd] *= ~is_spiky | _persists(each, np.sign(z[..., odd]))

        seasonal, least = volumes[DAILY:].min(axis=0), _finite(volumes.min(axis=0))
        # Only silence can show that traffic has failed to start.
        if_empty = np.where(np.isfinite(volumes[WEEKLY]), seasonal, least)
        # Where events come in deliveries, some windows apart, a pause is no silence.
        resumes = span_sums(1.0 * (n > 0) * (np.roll(n, 1, axis=0) == 0))[-1]
        if_empty[LEAD:][resumes >= _PAUSES] = 0
        self._least[:, some] = least[-2:].min(axis=0), if_empty[-2:].min(axis=0)
        n_now, least = n[LEAD:], np.where(n > 0, least, if_empty)[LEAD:]
        dropped = learned.has_dropped(n_now, least) & ~np.isnan(usual.rate[0])
        rows, columns = np.nonzero(dropped)
        dropped[dropped] = ~self._is_day_off(start + rows, some.start + columns, n_now[dropped])
        kinds[0] = np.where(dropped, np.where(n_now > 0, VOLUME, SILENT), kinds[0])

        for at, span in enumerate(SPANS):
            rows, columns = cells = np.nonzero(kinds[at])
            asked = kinds[at][cells], wins[at][cells], trials[at][cells], usual.at(at, *cells)
            is_known = self._has_precedent(start + rows, some.start + columns, span, *asked)
            kinds[at][cells] *= ~is_known

        tests = _Tests(kinds, np.where(far, z, rough), usual.worth(trials), seasonal[LEAD:], least)
        self._kinds[block] = NONE
        on = {one - some.start for one in self.on if some.start <= one < some.stop}
        for column in sorted(on.union(np.flatnonzero(kinds.any(axis=(0, 1))).tolist())):
            own = _Tests._make(one[..., column].tolist() for one in tests)
            self._follow(some.start + column, range(start, min(end, self.whole)), own)

        if end <= self.whole:
            ordinary = _rows(self._kinds, windows, some) == NONE
            is_young = np.isnan(usual.rate[0, -1]) & n_now.any(axis=0)
            ordinary[:, is_young] &= ~_strays(k[:, is_young], n[:, is_young])
            learned.learn_rate(k * ordinary, n * ordinary, rates, weights, self.day, self.week)
            is_alone = np.maximum(abs(rough[0, :-2]), abs(rough[0, 2:])) < 2
            spikes = ((abs(z[0, 1:-1]) > _SPIKE_Z) & is_alone).sum(axis=0)
            learned.learn_volume(n_now, least * ordinary[LEAD:], spikes, self.week)
            is_born = (learned.born == 0) & n_now.any(axis=0)
            learned.born[is_born] = start + (n_now[:, is_born] > 0).argmax(axis=0) + 1

    def _pasts(
        self, windows: Indices, some: slice, learned: Learned, n: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """By past: the rate, the trials that it rests on, and the usual trials of a window."""
        born = np.where(learned.born > 0, learned.born - 1, np.inf)
        alarm_starts = np.full(len(born), np.inf)
        for series, episode in self.on.items():
            if some.start <= series < some.stop:
                alarm_starts[series - some.start] = episode.start
        counts, volumes = np.zeros((2, 3, *n.shape)), np.full((3, *n.shape), np.inf)
        counts[:, RECENT] = learned.recent[:, None]
        before = np.where(windows[:, None] >= born, n, np.inf)[LEAD - _RECENT_VOLUMES - 1 : -1]
        latest = np.moveaxis(sliding_window_view(before, _RECENT_VOLUMES, 0), 2, 0)
        volumes[RECENT, LEAD - 1 :] = median(latest)
        for past, lags in enumerate(self._lags, DAILY):
            counts[:, past] = counts[:, past - 1]  # Where this one has no trials.
            then = windows - lags[lags <= windows[-1], None].astype(np.intp)
            if not len(then):
                continue
            cells = np.maximum(then, 0), some
            exists = then[..., None] >= born
            kinds = self._kinds[cells] * (then[..., None] >= learned.accepted)
            # What has always happened at this time is usual, unless it is the alarm that is on.
            always = ((kinds == kinds[0]) | ~exists).all(axis=0) & (then[..., None] < alarm_starts)
            is_usual, trials = exists & ((kinds == NONE) | always), self.n[cells]
            found = [(one * is_usual).sum(axis=0, dtype=float) for one in (self.k[cells], trials)]
            counts[:, past] = np.where(found[1] > 0, found, counts[:, past])
            is_usual = (exists & (kinds < VOLUME))[:, LEAD - 1 :]
            volumes[past, LEAD - 1 :] = median(np.where(is_usual, trials[:, LEAD - 1 :], np.inf))
        return (counts[0] + 0.5) / (counts[1] + 1), counts[1], volumes

    def _has_precedent(
        self,
        windows: Indices,
        series: Indices,
        span: int,
        kinds: Indices,
        k: Floats,
        n: Floats,
        usual: Usual,
    ) -> Mask:
        """Whether the same happened a day or a week before, give or take a change of clocks.

        If that was an alarm, it counts only as the first chance to see it, or the third in a row.
        """
        found = np.zeros(len(windows), np.bool_)
        if not len(windows) or self.day == 1:
            return found
        born = self._learned.born[series] - 1
        first = np.where(windows < self.fine, born, np.maximum(born, self.fine))
        # Where weeks predict best, a Sunday is no precedent for a Monday.
        goes_by_days = self._learned.losses[:, series].argmin(axis=0) != WEEKLY
        goes_by_days |= windows - self.week < self.fine
        sign, now = np.where(kinds == LOW, -1, 1), _angle(k / (n + 1e-9))

        def alarmed(then: Indices) -> Mask:
            flags: Mask = self._kinds[np.maximum(then, 0), series] != NONE
            return flags

        for period, applies in ((self.day, goes_by_days), (self.week, True)):
            for lag in (period + shift for shift in self._shifts if period + shift >= span):
                then = windows - lag
                cells = np.maximum(then - np.arange(span)[:, None], 0), series
                wins, trials = (one[cells].sum(axis=0, dtype=float) for one in (self.k, self.n))
                recurs = ~alarmed(then - period // 2)  # Else it was one long alarm.
                for earlier in (then - period, then - 2 * period):
                    recurs &= alarmed(earlier) | (earlier < first)
                counts = (then - span >= born) & (recurs | ~self._kinds[cells].any(axis=0))
                was, variance = _angle(wins / (trials + 1e-9)), 1 / (usual.worth(trials) + 1e-9)
                same = sign * (was - _angle(usual.rate)) > 2.5 * np.sqrt(variance)
                same &= sign * (now - was) < 3 * np.sqrt(variance + 1 / (usual.worth(n) + 1e-9))
                as_few = (trials < usual.trials / 2) & (trials / 3 <= n + 1)
                as_few &= self._begin_alike(then, windows, series)
                found |= applies & counts & np.where(kinds >= VOLUME, as_few, same)
        return found

    def _is_day_off(self, windows: Indices, series: Indices, n: Floats) -> Mask:
        """Whether a drop goes as some day of the last week went, as a holiday does a Saturday."""
        found = np.zeros(len(windows), np.bool_)
        if not len(windows) or self.day < LEAD:
            return found
        for lag in self._lags[0].astype(np.intp):
            then = np.maximum(windows - lag, 0)
            trials = self.n[then, series].astype(float)
            is_ordinary = (then > self._learned.born[series]) & (self._kinds[then, series] < VOLUME)
            as_few = (trials / 2 <= n) | (deviance(n, trials) < ALARM_Z**2)
            if self._total is not None:  # Else one group's outage could pass for its weekend.
                as_few &= _is_at_least_half(self.n[then, self._total], self.n[windows, self._total])
            found |= is_ordinary & as_few & self._begin_alike(then, windows, series)
        # Where nothing comes at all, a holiday looks just like traffic that has failed to start.
        return found & (self._lead_in(windows, series) + n > 0)

    def _begin_alike(self, then: Indices, now: Indices, series: Indices) -> Mask:
        """An outage that leaves a Sunday's trials is unlike Sunday, as it comes from higher up."""
        return _is_at_least_half(self._lead_in(then, series), self._lead_in(now, series))

    def _lead_in(self, windows: Indices, series: Indices) -> Floats:
        earlier = np.maximum(windows - np.arange(1, _LEAD_IN + 1)[:, None], 0)
        return np.asarray(self.n[earlier, series].sum(axis=0), float)

    def _follow(self, series: int, windows: range, tests: _Tests) -> None:
        """Raise and end one series' alarms."""
        for at, window in enumerate(windows):
            if on := self.on.get(series):
                if window - on.start >= self.week:
                    return self._accept(on, window)
                if on.kind >= VOLUME:
                    self._await_traffic(on, window, min(tests.seasonal[at], on.level))
                elif tests.kinds[0][at] >= VOLUME:
                    self._end(on, window, SUPERSEDED)
                else:
                    on.weigh(window, tests.z[0][at], tests.worth[0][at])
                    if on.evidence >= _EVIDENCE_TO_END:
                        self._end(on, on.back)
            for span, kinds, z, worth in zip(SPANS, *tests[:3], strict=True):
                is_clear = window - span + 1 >= self._learned.cleared[series]
                if kinds[at] and is_clear and series not in self.on:
                    kind, size = kinds[at], abs(z[at])
                    level = tests.least[at] if kind >= VOLUME else size / math.sqrt(worth[at])
                    self.on[series] = Episode(
                        window, series, kind, span, size, level=level, back=window + 1
                    )
            if on := self.on.get(series):
                self._kinds[window, series] = on.kind
        return None

    def _await_traffic(self, on: Episode, window: int, usual: float) -> None:
        n = float(self.n[window, on.series])
        self.usual.trials[window, on.series] = usual
        if _has_traffic(n, usual):
            self._end(on, window)
        elif n == 0 and on.kind == VOLUME and window == on.start + 1:
            on.kind = SILENT  # Its first window was only partly empty.
        elif n == 0 and on.kind == VOLUME and usual > 0:
            self._end(on, window, SUPERSEDED)
            self.on[on.series] = Episode(window, on.series, SILENT, level=on.level)

    def _end(self, on: Episode, window: int, how: str = "ok") -> None:
        on.end = self._learned.cleared[on.series] = window
        on.ended_as = how
        self._ended.append(self.on.pop(on.series))

    def _accept(self, on: Episode, window: int) -> None:
        """The alarm's week becomes the whole past. The rest of its block goes unjudged."""
        learned, series, last_day = self._learned, on.series, slice(window - self.day, window)
        self._end(on, window, "new_normal")
        learned.born[series], learned.accepted[series] = on.start + 2, window
        learned.cleared[series] = window + self._block
        learned.recent[:, series] = self.k[last_day, series].sum(), self.n[last_day, series].sum()
        self.usual.rate[window : window + self._block, series] = np.nan


def _copies(on: dict[int, Episode]) -> dict[int, Episode]:
    return {series: replace(episode) for series, episode in on.items()}


def _rows(values: NDArray[Any], windows: Indices, some: slice) -> Floats:
    """Zeros for the windows before the first."""
    found = values[np.maximum(windows, 0), some].astype(np.float64)
    found[windows < 0] = 0
    return found


def _finite(trials: Floats) -> Floats:
    return np.where(np.isfinite(trials), trials, 0)


def _angle(rate: Floats) -> Floats:
    """The scale on which a rate's variance is 1 over its trials."""
    angle: Floats = 2 * np.arcsin(np.sqrt(rate.clip(0, 1)))
    return angle


def _strays(k: Floats, n: Floats) -> Mask:
    """Windows far from the median. Before any alarm can, this keeps an outage out of the past."""
    angles = _angle(k / (n + 1e-9))
    off = abs(angles - median(np.where(n > 0, angles, np.inf))) * np.sqrt(n)
    strays: Mask = off > _STRAY_MEDIANS * np.maximum(median(np.where(n > 0, off, np.inf)), 1)
    return strays


def _rate_alarms(z: Floats) -> Indices:
    kinds: Indices = np.where(z < 0, LOW, HIGH) * (abs(z) > ALARM_Z)
    return kinds


def _is_at_least_half(trials: Floats, of: Floats) -> Mask:
    """Give or take a few, for thin traffic."""
    enough: Mask = trials + 3 > of / 2
    return enough


def _has_traffic(n: float, usual: float) -> bool:
    return n >= max(usual / 2, 3)


def _persists(z: Floats, sign: Floats) -> Mask:
    """For each span, whether more than a window or two is off, given each window's own z."""
    lasts: Mask = sign * span_sums(z.clip(-2.5, 2.5)) > 4 * np.sqrt(SPANS)[:, None, None]
    lasts[0] = sign[0] * z[LEAD - 1 : -1] > _SPIKE_Z
    return lasts
