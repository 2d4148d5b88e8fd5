"""Slices of a rate's groups, and incidents: alarms that have one cause, named by its slice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_bayes.models.keys import split_key
from stream_bayes.stats.alarms import HIGH, VOLUME, Episode, Scan
from stream_bayes.stats.arrays import Floats, Indices, Mask
from stream_bayes.stats.usual import ALARM_Z, LEAD, SPANS, Usual, deviance

Slice = frozenset[tuple[int, str | None]]
"""Places among the `by` fields, each with its value. One that is a subset is the wider."""

TOTAL = 1
"""The series that has every trial."""
_THIN_TRIALS, _VOLUME_WOBBLE = 5, 0.2
_ON_ITS_WAY_Z, _STILL_OFF_Z = 3, 4.3
_MOST_CAUSES = 3


class Slices:
    """The series that are judged: the groups, each value of each field, and the total.

    Under `outcome` each keeps its value, the last field. Series 0 is for a group with no past.
    """

    def __init__(self, fields: int, *, has_outcomes: bool) -> None:
        self._fields, self.free = fields, range(fields - has_outcomes)
        self.names: list[Slice] = [frozenset([(-1, None)])]
        self.series: dict[Slice, int] = {}
        self._lineages: dict[str, list[int]] = {}
        self._index()

    def add(self, keys: Sequence[str]) -> None:
        new = [key for key in keys if key not in self._lineages]
        for key in new:
            wider = self.wider(frozenset(enumerate(split_key(key)) if self._fields else ()))
            for name in wider:
                if self.series.setdefault(name, len(self.names)) == len(self.names):
                    self.names.append(name)
            self._lineages[key] = [self.series[name] for name in wider]
        if new:
            self._index()

    def _index(self) -> None:
        self.lineage = self.lineage_of(sorted(self._lineages))
        """By key, so that no sum depends on when a group was first seen."""
        groups = [dict(self.names[series]) for series in self.lineage[:, -1].tolist()]
        self.codes: list[tuple[dict[str | None, int], Indices]] = []
        """For each field: a number for each value, and each group's."""
        for at in range(self._fields):
            codes: dict[str | None, int] = {}
            own = [codes.setdefault(group[at], len(codes)) for group in groups]
            self.codes.append((codes, np.array(own, np.intp)))

    def lineage_of(self, keys: Sequence[str]) -> Indices:
        """For each group, the series that hold it, from the total to its own."""
        unseen = [0] * (1 + len(self.free) + (len(self.free) > 1))
        found = [self._lineages.get(key, unseen) for key in keys]
        return np.array(found, np.intp).reshape(-1, len(unseen))

    def size(self, name: Slice) -> int:
        return int(self.members(name).sum())

    def members(self, name: Slice) -> Mask:
        """Which groups of `lineage` are in a slice."""
        inside = np.ones(len(self.lineage), np.bool_)
        for at, value in name:
            codes, own = self.codes[at]
            inside &= own == codes.get(value, -1)
        return inside

    def summed(self, of_groups: Floats) -> Floats:
        """By series, given a value for each group's series and zeros for the others."""
        values = of_groups[self.lineage[:, -1]].repeat(self.lineage.shape[1])
        return np.bincount(self.lineage.ravel(), values, len(self.names)).astype(np.float64)

    def whatever_outcome(self, name: Slice) -> Slice:
        return frozenset(pair for pair in name if pair[0] in self.free)

    def wider(self, name: Slice) -> list[Slice]:
        """The slices that hold this one, from the total to itself."""
        total = name - self.whatever_outcome(name)
        by_one = [total | {pair} for pair in sorted(name - total)]
        return list(dict.fromkeys([total, *by_one, name]))


class Current(NamedTuple):
    """The sliding window, by series."""

    k: Floats
    n: Floats
    usual: Usual
    share: float
    """Of its trials, those after the last whole window."""


class Tally(NamedTuple):
    """Some series over some windows. Those that have no past count for nothing."""

    k: Floats
    n: Floats
    expected: Floats
    """The successes that these trials usually have."""
    usual_k: Floats
    usual_n: Floats

    def lost(self, kind: int) -> float:
        return float(((self.usual_k if kind >= VOLUME else self.expected) - self.k).sum())


@dataclass(eq=False)
class Cause:
    """An incident, in windows."""

    name: Slice
    start: int
    onset: int
    """The first of the windows that raised it."""
    widest: Episode
    """The alarm that gives it its kind."""
    last: Episode
    """The one that ends it. Both are within its slice, once it has such an alarm."""
    has_own: bool = False

    @property
    def end(self) -> float:
        return math.inf if self.last.end is None else self.last.end


class Causes:
    """Finds them, and remembers what it has worked out from windows that stayed as they were."""

    def __init__(self, slices: Slices, scan: Scan) -> None:
        self._slices, self._scan = slices, scan
        self._named: dict[tuple[int, object], list[Slice]] = {}
        self._tallied: dict[tuple[int, object], Tally] = {}
        """Each by the window after the last that it rests on."""

    def forget(self, since: int) -> None:
        self._named = {key: one for key, one in self._named.items() if key[0] <= since}
        self._tallied = {key: one for key, one in self._tallied.items() if key[0] <= since}

    def of(self, episodes: Sequence[Episode], current: Current) -> list[Cause]:
        """Oldest first. The episodes that start at `Scan.whole` are the sliding window's."""
        found: list[Cause] = []
        recent: list[Cause] = []
        for episode in sorted(episodes, key=self._order):
            name, start = self._slices.names[episode.series], episode.start
            recent = [one for one in recent if one.end > start - LEAD]
            areas = {one: area for one in recent if (area := self._area(one, episode)) is not None}
            ongoing = {one: area for one, area in areas.items() if one.end >= start}
            causes = [one for one, area in ongoing.items() if area <= name]
            if not causes:
                # The windows of an incident that is over must not raise another.
                over = (one for one in areas if one.end < start and _overlap(areas[one], name))
                onset = max([start - episode.span + 1, *(int(one.end) for one in over)])
                taken = frozenset(ongoing.values())
                named = self._explanations(episode, onset, taken, current)
                alike = [one.name for one in ongoing if one.widest.kind == episode.kind]
                for new in dict.fromkeys(self._spreading(one, alike) for one in named):
                    cause = Cause(new, start, onset, episode, episode)
                    for part in [one for one in ongoing if one in recent and new < one.name]:
                        if start - part.start < LEAD:  # It was only the first to show.
                            cause.start, cause.onset = min(
                                (cause.start, cause.onset), (part.start, part.onset)
                            )
                            self._admit(cause, part.last)
                            found.remove(part)
                            recent.remove(part)
                    causes.append(cause)
                found += causes
                recent += causes
            for cause in causes:
                self._admit(cause, episode)
        return sorted(found, key=lambda one: (one.start, _spelled(one.name)))

    def tallies(self, cause: Cause, current: Current) -> tuple[Tally, Tally]:
        """Its slice's sums from its onset on, and those of the sliding window while it lasts."""

        def summed(start: int, end: int) -> Tally:
            found = self._tally(self._slices.members(cause.name), start, end, current)
            return Tally._make(one.sum() for one in found)

        end = int(min(cause.end, self._scan.whole))
        if (key := (end, (cause.name, cause.onset))) not in self._tallied:
            self._tallied[key] = summed(cause.onset, end)
        whole = self._tallied[key]
        if cause.last.end is not None:
            return whole, whole
        now, share = summed(end, end + 1), 1 if cause.start == end else current.share
        return Tally._make(np.add(whole, np.multiply(share, now))), now

    def _order(self, episode: Episode) -> tuple[object, ...]:
        """The plainest first. Of two outcomes that trade places, the one that rose."""
        name = self._slices.names[episode.series]
        return episode.start, -round(episode.z, 2), episode.kind != HIGH, len(name), _spelled(name)

    def _area(self, cause: Cause, episode: Episode) -> Slice | None:
        """Where it explains such an alarm. When one outcome rises, the others must fall."""
        kind, area = cause.widest.kind, self._slices.whatever_outcome(cause.name)
        if max(kind, episode.kind) >= VOLUME:
            return area if min(kind, episode.kind) >= VOLUME else None
        if area != cause.name and (kind != episode.kind or episode.start - cause.start < SPANS[1]):
            return area
        return cause.name if kind == episode.kind else None

    def _spreading(self, name: Slice, others: Sequence[Slice]) -> Slice:
        """The third with a value, such as a provider's third country, is named by that value.

        Never by the total, which would hide whatever happens next.
        """
        free = self._slices.whatever_outcome(name)
        shared = {pair for pair in free if sum(pair in other for other in others) >= 2}
        return name - free | shared if shared else name

    def _admit(self, cause: Cause, episode: Episode) -> None:
        names = self._slices.names
        if cause.name <= names[episode.series]:
            if not cause.has_own or (episode.end or math.inf) > cause.end:
                cause.last = episode
            if not cause.has_own or len(names[episode.series]) <= len(names[cause.widest.series]):
                cause.widest = episode
            cause.has_own = True

    def _explanations(
        self, episode: Episode, onset: int, taken: frozenset[Slice], current: Current
    ) -> list[Slice]:
        """The slices that explain what is left of an alarm without those that are `taken`."""
        end, slices = episode.start + 1, self._slices
        key = end, (episode.series, episode.kind, onset, taken)
        if key in self._named:
            return self._named[key]
        raised, kind = slices.names[episode.series], episode.kind
        own = slices.members(raised)
        everything = np.ones_like(own)
        tally, left = self._tally(everything, onset, end, current), everything.copy()
        for name in taken:
            left &= ~slices.members(name)
        usual = self._usual(episode.start, np.arange(len(slices.names)), current)
        scores = _Scores(tally, usual.at(slices.lineage[:, -1]), kind)

        def is_off(name: Slice, z: float) -> bool:
            series = slices.series.get(name, episode.series)
            return scores.is_off(left & slices.members(name), usual.at(series), z)

        # A slice's rate may move though no group's has, if their shares of it do.
        is_whole = left[own].all() and onset == end - episode.span
        is_there = tally.n + tally.usual_n > 0
        is_plain = is_whole and ((own & is_there).sum() <= 1 or kind >= VOLUME)
        goes_on = is_plain or is_off(raised, _ON_ITS_WAY_Z if is_whole else _STILL_OFF_Z)
        wider = slices.wider(raised)[:-1]
        wider += [raised - {(at, value)} for at, value in sorted(raised) if at in slices.free]
        found: list[Slice] = []
        while goes_on:
            for start in [*dict.fromkeys(wider), raised]:
                moves_too = scores.moves_with(left & own, left & ~own & slices.members(start))
                if start == raised or moves_too or is_off(start, _ON_ITS_WAY_Z):
                    name = self._narrowed(start, left, scores)
                    if (slices.members(name) & own & left).any():
                        break
            if is_there.sum() == 1:  # It is all there is.
                name = slices.names[slices.lineage[is_there.argmax(), -1]]
            found.append(slices.whatever_outcome(name) if kind >= VOLUME else name)
            left &= ~slices.members(name)
            goes_on = is_off(raised, _STILL_OFF_Z)
        if end <= self._scan.whole:
            self._named[key] = found
        return found

    def _narrowed(self, name: Slice, left: Mask, scores: "_Scores") -> Slice:
        """Add a field's value for as long as that explains the loss better.

        A value's prior is its share of the trials. Where two or three values explain it far better
        than their slice does, each is a cause of its own.
        """
        among = left & self._slices.members(name)
        whole = scores.sums[:, among].sum(axis=1)
        best, gain, own = name, 1e-6, float(scores.of(whole))
        for at in set(self._slices.free) - dict(name).keys():
            codes, values = self._slices.codes[at]
            sums = [np.bincount(values, one * among, len(codes)) for one in scores.sums]
            parts = np.array(sums, float)
            costs = -2 * np.log(np.maximum(parts[-1], 1e-9) / max(whole[-1], 1e-9))
            top = np.argsort(costs - scores.of(parts), kind="stable")[:_MOST_CAUSES]
            gains = scores.of(parts[:, top].cumsum(axis=1)) - costs[top].cumsum() - own
            gains[1:] -= 0.2 * own + 10
            if gains.max() > gain:
                best, gain = name | {(at, list(codes)[top[0]])}, gains.max()
        return name if best == name else self._narrowed(best, left, scores)

    def _usual(self, window: int, series: Indices, current: Current) -> Usual:
        is_sliding = window == self._scan.whole
        return current.usual.at(series) if is_sliding else self._scan.usual.at(window, series)

    def _tally(self, members: Mask, start: int, end: int, current: Current) -> Tally:
        """For each of these groups. One that is too thin to have a past goes by its slices'."""
        scan, lineage = self._scan, self._slices.lineage[members]
        if end > scan.whole:
            usual = current.usual
            columns = [one[None] for one in (current.k, current.n, usual.rate, usual.trials)]
        else:
            usual = scan.usual
            columns = [one[start:end] for one in (scan.k, scan.n, usual.rate, usual.trials)]
        k, n, rate, usual_n = (one[:, lineage[:, -1]].astype(float) for one in columns)
        for wider in lineage.T[-2::-1]:
            if (is_thin := np.isnan(rate) & (n < _THIN_TRIALS)).any():
                rate = np.where(is_thin, columns[2][:, wider], rate)
        usual_n, has_past = np.where(np.isnan(usual_n), n, usual_n), ~np.isnan(rate)
        found = k, n, n * rate, usual_n * rate, usual_n
        return Tally._make(np.where(has_past, one, 0).sum(axis=0) for one in found)


class _Scores:
    """How well a shift that is common to some groups explains their counts: its deviance."""

    def __init__(self, tally: Tally, usual: Usual, kind: int) -> None:
        self._tally, self._kind = tally, kind
        if kind >= VOLUME:
            counts = tally.n, tally.usual_n, tally.usual_n
            weights = 1 / (1 + _VOLUME_WOBBLE**2 * tally.usual_n)
        else:
            counts = tally.k, tally.expected, tally.n
            weights = np.nan_to_num(usual.worth(tally.n + 1) / (tally.n + 1), nan=1)
        self.sums = np.array(counts) * weights
        """For each group, in independent trials: the count, the one expected, and the trials."""

    def of(self, sums: Floats) -> Floats:
        found, expected, n = sums
        score = deviance(found, expected)
        if self._kind < VOLUME:
            score += deviance(np.maximum(n - found, 0), n - expected)
        scores: Floats = score * ((found > expected) == (self._kind == HIGH))
        return scores

    def moves_with(self, raised: Mask, others: Mask) -> bool:
        """Whether the others' rate has moved half as far. In a slow fall, their spread hides it."""
        k, n, expected = (one[others].sum() for one in self._tally[:3])
        own_k, own_n, own_expected = (one[raised].sum() for one in self._tally[:3])
        is_sure = self._kind < VOLUME and self.of(np.array([k, expected, n], float)) > ALARM_Z**2
        return bool(is_sure and abs(k - expected) * own_n > abs(own_k - own_expected) * n / 2)

    def is_off(self, among: Mask, usual: Usual, z: float) -> bool:
        """Together, against their own usual rates, and with the spread of a slice's `usual`."""
        k, n, expected, _, usual_n = (one[among].sum() for one in self._tally)
        if self._kind >= VOLUME:
            return bool(n < usual_n / 2 and deviance(n, usual_n) > z * z)
        return bool(n and self.of(np.array([k, expected, n], float)) * usual.worth(n) / n > z * z)


def _overlap(one: Slice, other: Slice) -> bool:
    return len(dict(one | other)) == len(one | other)


def _spelled(name: Slice) -> list[str]:
    return sorted(map(repr, name))
