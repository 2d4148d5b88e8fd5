"""What a series' own past leads one to expect, by the time of day and of week.

A series is a group, or a sum of groups. Arrays end in an axis of windows and one of series.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaln, expit, ndtri, xlogy

from stream_bayes.stats.arrays import Floats, Indices, Mask
from stream_bayes.stats.posterior import rough_tail

FEWEST_WINDOWS = 20
SPANS = (1, 6, 24)
"""So many of the last windows are tested together, so that a slight fall adds up."""
LEAD = SPANS[-1]
"""A block of windows comes with so many before it, which its spans reach."""
ALARM_Z = 4.9
"""In standard deviations: a tail of 5·10⁻⁷."""
RECENT, DAILY, WEEKLY = range(3)
_READY_AT = (0.85 * FEWEST_WINDOWS, 48, 72)
"""By span, the windows that its spread must rest on. Their count fades a little."""
_OUTLYING_SQUARES = (16, 6, 4)
"""By span, the most that one error counts. More, and a slow fall would pass for wobble."""
_FLAT_SHARE = 0.001
_MOST_BURSTS = 10_000  # They are kept in half precision.


class Usual(NamedTuple):
    """With too little past, all is NaN."""

    rate: Floats
    bursts: Floats
    """So many trials tell as much as one independent trial would."""
    strength: Floats
    """The α + β of the rate's Beta, in independent trials."""
    trials: Floats

    def at(self, *places: Indices | Mask | slice | int) -> "Usual":
        return Usual._make(one[places].astype(np.float64) for one in self)

    def worth(self, n: Floats) -> Floats:
        """The independent trials at a known rate that would tell as much as these."""
        return n / (self.bursts + n / self.strength)

    def rough_z(self, k: Floats, n: Floats) -> Floats:
        """By the normal approximation."""
        off = k / np.maximum(n, 1e-9) - self.rate
        z: Floats = np.nan_to_num(off * np.sqrt(self.worth(n) / (self.rate * (1 - self.rate))))
        return z

    def z(self, k: Floats, n: Floats) -> Floats:
        """The Beta-binomial tail in standard deviations, negative if low. 0 if nothing is known.

        >>> usual = Usual(*np.array([[0.95], [1], [10_000], [100]]))
        >>> usual.z(np.array([95.0, 86, 70]), np.array([100.0])).round(1).tolist()
        [0.0, -3.3, -7.9]
        """
        # The formula fails for tiny shapes.
        size = np.maximum(self.strength, 0.05 / np.minimum(self.rate, 1 - self.rate))
        is_low = k < self.rate * n
        rate, k = np.where(is_low, self.rate, 1 - self.rate), np.where(is_low, k, n - k)
        tail = rough_tail(size * rate, size * (1 - rate), k / self.bursts, n / self.bursts)
        z: Floats = np.nan_to_num(ndtri(tail.clip(1e-300, 0.5))) * np.where(is_low, 1, -1) + 0.0
        return z

    def band(self, n: Floats) -> tuple[Floats, Floats]:
        """The lowest and the highest rate that one window of n trials may have without an alarm.

        >>> Usual(*np.array([[0.95], [1], [10_000], [100]])).band(np.array([100.0]))
        (array([0.81]), array([1.]))
        """
        fewest = []
        for usual in (self, self._replace(rate=1 - self.rate)):
            low, high = np.zeros_like(n), np.nan_to_num(np.ceil(n * usual.rate))
            while (low < high).any():
                middle = (low + high) // 2
                too_few = (usual.z(middle, n) < -ALARM_Z) & (low < high)
                low, high = np.where(too_few, middle + 1, low), np.where(too_few, high, middle)
            fewest.append(low)
        n = np.where((n > 0) & ~np.isnan(self.rate), n, np.nan)
        return fewest[0] / n, (n - fewest[1]) / n

    def prior_trials(self, k: Floats, n: Floats) -> Floats:
        """The strength that gives the estimate of a mixture of the past and a flat prior.

        It is all of the past's until the data conflict with that, and then next to nothing.

        >>> usual = Usual(*np.array([[0.95], [1], [10_000], [100]]))
        >>> usual.prior_trials(np.array([95.0, 50]), np.array([100.0])).round().tolist()
        [9944.0, 0.0]
        """
        a, b = self.strength * self.rate, self.strength * (1 - self.rate)
        wins, losses = k / self.bursts, (n - k) / self.bursts
        odds = betaln(a + wins, b + losses) - betaln(a, b) - betaln(1 + wins, 1 + losses)
        size, holds = self.strength * self.bursts, expit(odds - math.log(_FLAT_SHARE))
        trials: Floats = np.where(n > 0, holds * size * n / (n + (1 - holds) * size + 1e-9), size)
        return trials


class Learned(NamedTuple):
    """Sums that fade with each ordinary window, and so stand still during an alarm."""

    recent: Floats
    """Successes and trials, of about the last day."""
    losses: Floats
    """How badly each past has predicted."""
    errors: Floats
    """The `_moments` of the rate, for each span and past."""
    shortfalls: Floats
    """The `_moments` of the volume."""
    spikes: Floats
    """Single windows that were far off, as one card that is tried a hundred times makes them."""
    born: Floats
    """One more than the window with which its past begins; 0 until it has trials."""
    accepted: Floats
    """Alarms before this window have become the new normal."""
    cleared: Floats
    """The window after its last alarm."""

    @classmethod
    def nothing(cls) -> "Learned":
        shapes = (2, 0), (3, 0), (6, len(SPANS), 3, 0), (6, 0), (0,), (0,), (0,), (0,)
        return cls._make(map(np.zeros, shapes))

    def widened(self, series: int) -> "Learned":
        """A copy, with room for new series."""
        more = (0, series - len(self.born))
        return Learned._make(np.pad(one, [*[(0, 0)] * (one.ndim - 1), more]) for one in self)

    def usual(self, n: Floats, rates: Floats, weights: Floats, volume: Floats) -> Usual:
        """For each span, by the past that has predicted best.

        `rates` are each past's, and `weights` the trials that they rest on.
        """
        best, series = self.losses.argmin(axis=0), np.arange(n.shape[1])
        rate, weight = rates[best, :, series].T, weights[best, :, series].T
        moments, spans = self.errors[:, :, best, series], np.array(SPANS)[:, None]
        doubt = 1 + 3 * (spans - 1) / (moments[0] + 1e-9)  # Long spans give few samples.
        a, b = ((one * doubt)[:, None] for one in _spread(moments))
        b[1:] *= 1 + 50 / (moments[0, 1:, None] + 1)  # A slow wobble takes time to show its size.
        trials = span_sums(n)
        past_trials = span_sums(weight) / np.where(best == RECENT, spans, 1)[:, None]
        mean = np.where(trials > 0, span_sums(n * rate) / np.maximum(trials, 1e-9), rate[LEAD:])
        wobble = b + (a + b * np.where(trials > 0, trials, volume)) / (past_trials + 1)
        is_ready = moments[0] >= np.array(_READY_AT)[:, None]
        found = np.broadcast_arrays(mean.clip(1e-7, 1 - 1e-7), a, 1 / wobble, volume)
        return Usual._make(np.where(is_ready[:, None], one, np.nan) for one in found)

    def has_dropped(self, n: Floats, least: Floats) -> Mask:
        """Whether the trials are under a third of the `least` expected, and not by chance."""
        a, b = _spread(self.shortfalls)
        is_sure = deviance(n, least) > (ALARM_Z + 0.5) ** 2 * (a + b * least)
        dropped: Mask = (n < least / 3) & is_sure
        return dropped

    def learn_rate(
        self, k: Floats, n: Floats, rates: Floats, weights: Floats, day: int, week: int
    ) -> None:
        """From a block whose windows in alarm are empty. `day` and `week` are in windows."""
        is_tried, is_new = n[LEAD:] > 0, self.recent[1] == 0
        windows = is_tried.sum(axis=0)
        self.recent[:] *= _fade(windows, day)
        self.recent[:] += k[LEAD:].sum(axis=0), n[LEAD:].sum(axis=0)
        rates = np.where(is_new, (self.recent[0] + 0.5) / (self.recent[1] + 1), rates)

        trials, fade = span_sums(n)[:, None] * is_tried, _fade(windows, week)
        variances = span_sums(n * rates * (1 - rates)) + 1e-9
        squares = span_sums(k - n * rates) ** 2 / variances * is_tried
        self.losses[:] = self.losses * fade + np.log1p(squares[1] / 8).sum(axis=1)

        past_trials = span_sums(weights * (n > 0))
        past_trials[:, RECENT] = weights[RECENT, LEAD:]
        squares /= 1 + ~is_new * trials / (past_trials + 1)
        a, b = _spread(self.errors)
        scale = a[:, :, None] + b[:, :, None] * trials
        if (is_young := (self.errors[0, 0, 0] < FEWEST_WINDOWS) & (windows > 0)).any():
            middle = median(np.moveaxis(np.where(is_tried, squares, np.inf), 2, 0))
            scale = np.maximum(scale, np.where(is_young, 2 * middle, 0)[:, :, None])
        typical = self.errors[2, :, :1] + trials.sum(axis=2) / 4
        typical /= self.errors[1, :, :1] + windows / 4 + 1e-9
        squares = np.minimum(squares, np.reshape(_OUTLYING_SQUARES, (-1, 1, 1, 1)) * scale)
        self.errors[:] = self.errors * fade + _moments(squares, trials, typical[:, :, None])

    def learn_volume(self, n: Floats, least: Floats, spikes: Floats, week: int) -> None:
        """`least` is 0 for the windows in alarm. Only shortfalls count, and so they count twice."""
        a, b = _spread(self.shortfalls)
        squares = 2 * deviance(np.minimum(n, least), least)
        squares = np.minimum(squares, 2 * _OUTLYING_SQUARES[0] * (a + b * least))
        fade = _fade(np.count_nonzero(least, axis=0), week)
        self.shortfalls[:] = self.shortfalls * fade + _moments(squares, least, least.mean(axis=0))
        self.spikes[:] = self.spikes * np.sqrt(fade) + spikes


def span_sums(values: Floats) -> Floats:
    """For each span, the sums that end at each window from `LEAD` on."""
    total = np.cumsum(values, axis=-2)
    return np.array([total[..., LEAD:, :] - total[..., LEAD - span : -span, :] for span in SPANS])


def median(samples: Floats) -> Floats:
    """Of the finite ones along the first axis, the lower of two. Infinity if there are none."""
    middle = np.maximum(np.isfinite(samples).sum(axis=0, keepdims=True) - 1, 0) // 2
    found: Floats = np.take_along_axis(np.sort(samples, axis=0), middle, axis=0)[0]
    return found


def deviance(count: Floats, expected: Floats) -> Floats:
    """Poisson's. A binomial's is that of its successes plus that of its failures."""
    found: Floats = 2 * (xlogy(count, count / np.maximum(expected, 1e-9)) - count + expected)
    return found


def _fade(windows: Indices, period: int) -> Floats:
    """What is left of a sum that stands for a period, or for 200 windows if that is more."""
    left: Floats = np.exp(-windows / max(period / 2, 100))
    return left


def _moments(squares: Floats, n: Floats, typical: Floats) -> Floats:
    """The sums over windows for a weighted fit of z² = a + b·n."""
    weights = (n > 0) * (typical / (typical + n + 1e-9)) ** 2
    weighted = weights * squares
    terms = n > 0, weights, weights * n, weights * n * n, weighted, weighted * n
    return np.array(np.broadcast_arrays(*(one.sum(axis=-2) for one in terms)))


def _spread(moments: Floats) -> tuple[Floats, Floats]:
    """a is for trials that come in bursts, and b for a rate that wobbles."""
    n, nn, squares, crossed = moments[2:] / (moments[1] + 1e-300)
    most = np.maximum(squares - 1, 0) / (n + 1e-9)
    # Where n hardly varies, or few windows tell the two apart, each gets half.
    ridge = n * n * (0.01 + 10 / (moments[0] + 1)) + 1e-9
    b = ((crossed - n * squares + ridge * most / 2) / (nn - n * n + ridge)).clip(0, most)
    return (squares - b * n).clip(1, _MOST_BURSTS), b
