"""Alarms from a group's own past: its earlier windows are the prior for the next one.

Arrays of windows have the shape (2, groups, windows): the successes, then the trials.
"""

import copy
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Indices, ratio
from stream_bayes.stats.beta import refined_near, rough_conflict
from stream_bayes.stats.beta_binomial import rough_tail
from stream_bayes.stats.priors import BetaPrior

PAST_WINDOWS, FEWEST_WINDOWS = 100, 20
ALARM_TAIL = 5e-7
CALM_TAIL = 0.01
"""An alarm ends only above this, so a rate that hovers about ALARM_TAIL raises one."""
STEADY_TRIALS = 15
NONE, LOW, HIGH, SILENT = range(4)
NAMES = (None, "low", "high", "silent")

_OUTLYING_SQUARE, _OUTLYING_SHARE, _MOST_OVERDISPERSION = 16, 0.05, 0.5
_WINDOWS_AT_ONCE, _CELLS_AT_ONCE = 256, 2_000


class Usual(NamedTuple):
    """What each group's past leads one to expect. With too little past, the shapes are NaN."""

    alpha: Floats
    beta: Floats
    steady: NDArray[np.bool_]
    """Whether every past window had so many trials that an empty one is an alarm."""

    @property
    def mean(self) -> Floats:
        return self.alpha / (self.alpha + self.beta)

    def at(self, places: Indices | NDArray[np.bool_]) -> "Usual":
        return Usual(self.alpha[places], self.beta[places], self.steady[places])


class Episode(NamedTuple):
    """An alarm, from its first window up to the first one after it."""

    start: int
    group: int
    kind: int
    end: int | None


def fit_past(k: Floats, n: Floats) -> tuple[Floats, Floats]:
    """α and β for each row of windows, by the method of moments, without the outliers.

    >>> alpha, beta = fit_past(np.full((1, 30), 95.0), np.full((1, 30), 100.0))
    >>> round(float(alpha[0] / (alpha + beta)[0]), 3), round(float((alpha + beta)[0]))
    (0.95, 3001)
    """
    windows = np.count_nonzero(n, axis=1)
    enough, squares = windows >= FEWEST_WINDOWS, _squares(k, n)
    if len(odd := np.flatnonzero(squares.max(axis=1, initial=0) > _OUTLYING_SQUARE)):
        kept = _ordinary(k[odd], n[odd], squares[odd])
        k, n = k.copy(), n.copy()
        k[odd] *= kept
        n[odd] *= kept
        squares[odd], windows[odd] = _squares(k[odd], n[odd]), np.count_nonzero(n[odd], axis=1)
    trials = n.sum(axis=1)
    spread = trials - ratio(np.einsum("ij,ij->i", n, n), trials) - (windows - 1)
    overdispersion = np.nan_to_num(ratio(squares.sum(axis=1) - (windows - 1), spread))
    strength = 1 / (np.clip(overdispersion, 0, _MOST_OVERDISPERSION) + 1 / (trials + 2)) - 1
    strength, mean = np.where(enough, strength, np.nan), (k.sum(axis=1) + 0.5) / (trials + 1)
    return strength * mean, strength * (1 - mean)


def _ordinary(k: Floats, n: Floats, squares: Floats) -> NDArray[np.bool_]:
    """Which windows are no outliers."""
    windows = np.count_nonzero(n, axis=1, keepdims=True)
    ranks = np.argsort(np.argsort(-squares, axis=1, kind="stable"), axis=1)
    kept = (squares <= _OUTLYING_SQUARE) | (ranks >= (windows * _OUTLYING_SHARE).astype(int))
    # A wobbling rate's own tails must stay, or its prior would be too strong.
    others = np.maximum(np.count_nonzero(n * kept, axis=1) - 1, 1)
    dispersion = _squares(k * kept, n * kept).sum(axis=1) / others
    ordinary: NDArray[np.bool_] = kept | (squares <= _OUTLYING_SQUARE * dispersion[:, None])
    return ordinary


def _squares(k: Floats, n: Floats) -> Floats:
    """Each window's z² against the rate of its row."""
    rate = (k.sum(axis=1) / np.maximum(n.sum(axis=1), 1))[:, None]
    squares: Floats = (k - n * rate) ** 2 / np.maximum(n * (rate * (1 - rate)), 1e-300)
    return squares


def judge(usual: Usual, k: Floats, n: Floats) -> tuple[Indices, NDArray[np.bool_]]:
    """Each window's kind of alarm, and whether it is calm enough to end one.

    >>> usual = Usual(np.full(4, 9_500.0), np.full(4, 500.0), np.full(4, True))
    >>> kinds, calm = judge(usual, np.array([95.0, 86, 70, 0]), np.array([100.0, 100, 100, 0]))
    >>> [NAMES[kind] for kind in kinds], calm.tolist()
    ([None, None, 'low', 'silent'], [True, False, False, False])
    """
    conflict = np.ones_like(n)
    known = np.flatnonzero(~np.isnan(usual.alpha) & (n > 0))
    prior = BetaPrior(usual.alpha, usual.beta)
    conflict[known] = rough_conflict(prior.at(known), k[known], n[known])
    tails = refined_near(2 * ALARM_TAIL, conflict, prior, k, n) / 2
    kinds = np.where(k < usual.mean * n, LOW, HIGH) * (tails < ALARM_TAIL)
    return np.where(usual.steady & (n == 0), SILENT, kinds), (tails >= CALM_TAIL) & (n > 0)


def band(alpha: Floats, beta: Floats, n: Floats) -> tuple[Floats, Floats]:
    """About the lowest and the highest rate that n trials may have without an alarm.

    >>> [ends.tolist() for ends in band(np.array([9_500.0]), np.array([500.0]), np.array([100.0]))]
    [[0.81], [1.0]]
    """
    low, high = np.full((2, len(n)), np.nan)
    known = ~np.isnan(alpha) & (n > 0)
    alpha, beta, n = alpha[known], beta[known], n[known]
    low[known], high[known] = _fewest(alpha, beta, n) / n, 1 - _fewest(beta, alpha, n) / n
    return low, high


def _fewest(alpha: Floats, beta: Floats, n: Floats) -> Floats:
    """The fewest successes whose lower tail is no alarm, by bisection."""
    low, high = np.zeros_like(n), np.ceil(n * alpha / (alpha + beta))
    while (low < high).any():
        middle = (low + high) // 2
        too_few = (rough_tail(alpha, beta, middle, n) < ALARM_TAIL) & (low < high)
        low, high = np.where(too_few, middle + 1, low), np.where(too_few, high, middle)
    return low


class Scan:
    """Judges whole windows in order. Those in alarm never join the past, unless the alarm lasts
    for PAST_WINDOWS: then they are the new normal.

    >>> counts = np.array([[[95.0] * 30 + [60, 60, 95]], [[100.0] * 33]])
    >>> scan = Scan(1)
    >>> scan.advance(counts, 33)
    >>> scan.episodes()
    [Episode(start=30, group=0, kind=1, end=32)]
    """

    def __init__(self, groups: int) -> None:
        # Successes, trials, and whether they were too few for silence to tell. The spare window
        # is for a sliding one, which overlaps the newest.
        self._past = np.zeros((3, groups, PAST_WINDOWS + 1))
        self._next = np.zeros(groups, np.intp)
        self._first = np.full(groups, -1, np.intp)
        """Each group's first window with trials."""
        self._ended: list[Episode] = []
        self.kind = np.zeros(groups, np.intp)
        """Of the alarm that is on."""
        self.since = np.zeros(groups, np.intp)

    def copy(self) -> Self:
        copied = copy.copy(self)
        vars(copied).update({name: value.copy() for name, value in vars(self).items()})
        return copied

    def restart(self, places: Indices, groups: int) -> None:
        """Forget what was found for some groups, and make room for new ones."""
        if more := groups - len(self.kind):
            self._past = np.pad(self._past, ((0, 0), (0, more), (0, 0)))
            self._first = np.pad(self._first, (0, more), constant_values=-1)
            rest = self._next, self.kind, self.since
            self._next, self.kind, self.since = (np.pad(one, (0, more)) for one in rest)
        self._past[:, places], self._first[places] = 0, -1
        self._next[places] = self.kind[places] = 0
        forgotten = set(places.tolist())
        self._ended = [one for one in self._ended if one.group not in forgotten]

    def advance(self, counts: Floats, end: int, shapes: Floats | None = None) -> None:
        """Judge the windows before `end`. `shapes` is given the α and β that each was judged by."""
        new = np.flatnonzero(self._first < 0)
        if end and len(new):
            tried = counts[1, new, :end] > 0
            new, first = new[tried.any(axis=1)], tried.argmax(axis=1)[tried.any(axis=1)]
            self._first[new] = self._next[new] = first
        while len(behind := np.flatnonzero((self._first >= 0) & (self._next < end))):
            on = self.kind[behind] != NONE
            for step, groups in ((self._watch, behind[~on]), (self._await_end, behind[on])):
                if len(groups):
                    ahead = min(end - int(self._next[groups].min()), _WINDOWS_AT_ONCE)
                    for some in np.array_split(groups, 1 + len(groups) * ahead // _CELLS_AT_ONCE):
                        step(some, counts[:, :, :end], ahead, shapes)

    def episodes(self) -> list[Episode]:
        on = np.flatnonzero(self.kind).tolist()
        return self._ended + [Episode(int(self.since[g]), g, int(self.kind[g]), None) for g in on]

    def usual(self) -> Usual:
        """For a sliding window that reaches back into the newest whole one."""
        overlaps = (self.kind == NONE)[:, None]
        return _usual(np.where(overlaps, self._past[:, :, :-1], self._past[:, :, 1:]))

    def _watch(self, groups: Indices, counts: Floats, ahead: int, shapes: Floats | None) -> None:
        """Go on to each group's next alarm, judging the windows as if there were none."""
        places, coming = self._coming(groups, counts, ahead)
        series = np.concatenate([self._past[:, groups], coming], axis=2)
        exists = places < counts.shape[2]
        follows_trials = series[1, :, PAST_WINDOWS:-1] > 0
        rows, steps = np.nonzero(exists & ((coming[1] > 0) | follows_trials))
        usual = _usual(sliding_window_view(series, PAST_WINDOWS, axis=2)[:, rows, steps + 1])
        kinds = np.zeros((len(groups), ahead + 1), np.intp)
        kinds[rows, steps] = judge(usual, coming[0, rows, steps], coming[1, rows, steps])[0]
        if shapes is not None:
            shapes[:, groups[rows], places[rows, steps]] = usual.alpha, usual.beta
        passed = np.where(kinds.any(axis=1), (kinds != NONE).argmax(axis=1), exists.sum(axis=1))
        each = np.arange(len(groups))
        pasts = sliding_window_view(series, PAST_WINDOWS + 1, axis=2)
        self._past[:, groups], self.kind[groups] = pasts[:, each, passed], kinds[each, passed]
        self.since[groups] = self._next[groups] + passed
        self._next[groups] += passed + (self.kind[groups] != NONE)

    def _await_end(
        self, groups: Indices, counts: Floats, ahead: int, shapes: Floats | None
    ) -> None:
        """Judge the windows of groups in alarm by their past, which stands still."""
        places, (k, n, _) = self._coming(groups, counts, ahead)
        kind, last = self.kind[groups, None], self.since[groups] + PAST_WINDOWS
        exists = places < np.minimum(last, counts.shape[2])[:, None]
        rows, steps = np.nonzero(exists)
        usual = _usual(self._past[:, groups, 1:]).at(rows)
        kinds, calm = judge(usual, k[rows, steps], n[rows, steps])
        if shapes is not None:
            shapes[:, groups[rows], places[rows, steps]] = usual.alpha, usual.beta
        over = np.zeros_like(exists)
        over[rows, steps] = calm | ((kinds != NONE) & (kinds != kind[rows, 0]))
        over |= exists & (kind == SILENT) & (n > 0)
        ended = over.any(axis=1)
        self._next[groups] += np.where(ended, over.argmax(axis=1), exists.sum(axis=1))
        for group in groups[ended | (self._next[groups] == last)].tolist():
            self._end(group, counts)

    def _end(self, group: int, counts: Floats) -> None:
        start, kind, end = int(self.since[group]), int(self.kind[group]), int(self._next[group])
        self._ended.append(Episode(start, group, kind, end))
        self.kind[group] = NONE
        if end - start == PAST_WINDOWS:
            windows = counts[:, group, start - 1 : end]
            self._past[:, group] = *windows, windows[1] < STEADY_TRIALS
        elif kind == SILENT:  # The windows on either side of it are only partly filled.
            self._past[2, group, -1], self._first[group] = 0, end

    def _coming(self, groups: Indices, counts: Floats, ahead: int) -> tuple[Indices, Floats]:
        places = self._next[groups, None] + np.arange(ahead)
        k, n = counts[:, groups[:, None], np.minimum(places, counts.shape[2] - 1)]
        return places, np.array([k, n, (n < STEADY_TRIALS) & (places > self._first[groups, None])])


def _usual(past: Floats) -> Usual:
    alpha, beta = fit_past(past[0], past[1])
    return Usual(alpha, beta, ~np.isnan(alpha) & ~past[2].any(axis=1))
