"""Sums that are kept by cluster and by bin, and what follows from them. See docs/maths.md."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bayes.stats.arrays import Floats, Integers, ratio
from stream_bayes.stats.experiment.evidence import Contrast, Moments, contrast

# Products, unlike logarithms, are the same on every machine. Stored bins depend on these.
_EDGES = np.unique([0, *np.floor(np.cumprod([1.01] * 6_500))])
_FEWEST = 10
"""Clusters of equal weight, or events beyond a quantile, under which no variance is trusted."""
_Z = 1.96
LINEAR = ("n", "y", "x", "s")
"""All that a cluster needs: its squares are taken when someone looks."""
ONCE = "once "


def bins_of(numbers: Floats) -> Integers:
    """Of whole numbers. Each bin is 1% wide, and zero has its own."""
    bins: Integers = np.sign(numbers).astype(np.int64) * _EDGES.searchsorted(np.abs(numbers))
    return bins


def top_of(bins: Any) -> Any:
    """The largest whole number in each."""
    return np.where(bins >= 0, _EDGES[np.abs(bins)], -_EDGES[np.abs(bins) - 1] - 1)


def steps_of(
    who: Integers, bins: Integers, events: Integers
) -> tuple[Integers, Integers, dict[str, Integers]]:
    """With S someone's events up to a bin and N all of them: each bin's step of S, S² and S·N."""
    order = np.lexsort((bins, who))
    who, bins, events = who[order], bins[order], events[order]
    running = np.append(0, events.cumsum())
    first, last = running[who.searchsorted(who)], running[who.searchsorted(who, "right")]
    before = running[:-1] - first
    return (
        who,
        bins,
        {"s": events, "ss": events * (2 * before + events), "sn": events * (last - first)},
    )


class Keyed(dict[tuple[str, int, str], int]):
    """Sums by cluster, bin and name. Under the cluster "" are the people who stand alone."""

    def __iadd__(self, other: Any) -> "Keyed":
        for key, amount in (other or {}).items():
            self[key] = self.get(key, 0) + amount
        return self

    def __add__(self, other: Any) -> "Keyed":
        return Keyed(self).__iadd__(other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> "Keyed":
        return self + {key: -amount for key, amount in (other or {}).items()}

    def once(self) -> "Keyed":
        """With twins counted once."""
        found = Keyed()
        for (cluster, bin_, name), amount in self.items():
            found += {(cluster, bin_, name.removeprefix(ONCE)): amount}
        return found

    def percentile(self, share: float) -> int | None:
        """The bin of that percentile, among the people whose y is not zero."""
        people = sorted((at, n) for (_, at, name), n in self.items() if name == "n" and at and n)
        so_far = np.cumsum([n for _, n in people])
        return people[so_far.searchsorted(share * so_far[-1] - 1e-9)][0] if people else None

    def capped(self, last: int) -> "Keyed":
        """With each y cut to the top of that bin."""
        cap, found = int(top_of(last)), Keyed()
        follows = {"n": {"n": 1, "y": cap, "yy": cap**2}, "x": {"x": 1, "xy": cap}, "xx": {"xx": 1}}
        for (cluster, bin_, name), amount in self.items():
            prefix, own = name[: name.find(" ") + 1], name.removeprefix(ONCE)
            factors = follows.get(own, {}) if bin_ > last else {own: 1}
            found += {(cluster, 0, prefix + one): amount * by for one, by in factors.items()}
        return found

    def moments(self, successes: int, unit: int) -> tuple[float, ...]:
        """Its variances, over n, are those of a mean over people as a ratio over clusters."""
        sums: dict[str, Counter[str]] = defaultdict(Counter)
        for (cluster, _, name), amount in self.items():
            sums[cluster][name] += amount
        alone = sums.pop("", Counter())
        clusters = [one for one in sums.values() if one["n"]]
        total = {name: alone[name] + sum(one[name] for one in clusters) for name in "nyx"}
        if not (n := total["n"]):
            return (0,) * len(Moments._fields)

        def products(a: str, b: str) -> int:
            own = alone[b] if a == "n" else alone[a + b]
            return own + sum(one[a] * one[b] for one in clusters)

        def spread(a: str, b: str) -> float:
            across = total[a] * products("n", b) + total[b] * products("n", a)
            residual = (
                n * n * products(a, b) - n * across + total[a] * total[b] * products("n", "n")
            )
            return residual / (n**3 * unit**2)

        correction, units = 1.0, len(clusters) + alone["n"]
        if clusters:
            is_enough = n * n >= _FEWEST * products("n", "n")
            correction = units / (units - 1) if is_enough else np.nan
        spreads = (correction * spread(a, b) for a, b in ("yy", "xx", "xy"))
        return n, successes, total["y"] / unit, total["x"] / unit, *spreads


class Histogram:
    """Events' values, spread evenly over each bin, with what a share's variance needs."""

    def __init__(self, bins: Integers, steps: Floats) -> None:
        self._bins, self._steps = bins, steps
        self.events = float(steps[0].sum())

    @classmethod
    def of(cls, keyed: Keyed) -> "Histogram":
        names, numbers = ("s", "ss", "sn"), dict[str, int]()
        alone = [
            (at, names.index(name), n)
            for (one, at, name), n in keyed.items()
            if not one and name in names
        ]
        shared = [
            (numbers.setdefault(one, len(numbers)), at, n)
            for (one, at, name), n in keyed.items()
            if one and name == "s"
        ]
        bins, which, amounts = np.array(alone, np.int64).reshape(-1, 3).T
        own = cls(bins, np.eye(3)[:, which] * amounts)
        _, bins, steps = steps_of(*np.array(shared, np.int64).reshape(-1, 3).T)
        return own + cls(bins, np.array([*steps.values()], np.float64))

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(np.append(self._bins, other._bins), np.hstack([self._steps, other._steps]))

    @cached_property
    def _running(self) -> tuple[Floats, Floats]:
        """Both ends of each bin, and ΣS, ΣS² and ΣS·N there."""
        bins, places = np.unique(self._bins, return_inverse=True)
        steps = np.array([np.bincount(places, one) for one in self._steps])
        bins, steps = bins[steps[0] > 0], steps[:, steps[0] > 0]
        ends = np.column_stack([top_of(bins - 1), top_of(bins)]).ravel() + 0.5
        return ends, np.pad(steps.cumsum(axis=1).repeat(2, axis=1), ((0, 0), (1, 0)))[:, :-1]

    def quantile(self, share: float) -> float:
        if not self.events:
            return np.nan
        ends, (events, *_) = self._running
        wanted = np.clip(share * self.events, 1e-9, self.events)
        at = events.searchsorted(wanted)
        return float(np.interp(wanted, events[at - 1 : at + 1], ends[at - 1 : at + 1]))

    def share_under(self, value: float) -> tuple[float, float]:
        """With its variance, as a ratio over people or clusters."""
        if not self.events:
            return np.nan, np.nan
        ends, running = self._running
        s, ss, sn = (float(np.interp(value, ends, one)) for one in running)
        share = s / self.events
        return share, max(ss - 2 * share * sn + share**2 * running[1, -1], 0) / self.events**2

    def level(self, share: float) -> tuple[float, float]:
        """The quantile, and its variance: the share's interval, read back through the bins."""
        value, beyond = self.quantile(share), self.events * min(share, 1 - share)
        if beyond < _FEWEST or self.events**2 < _FEWEST * self._running[1][1, -1]:
            return value, np.nan
        reach = _Z * np.sqrt(self.share_under(value)[1])
        return value, ((self.quantile(share + reach) - self.quantile(share - reach)) / 2 / _Z) ** 2


class Distributions(Moments):
    """The moments of people's numbers of events, with a histogram of those events' values."""

    histograms: NDArray[Any]
    share: float
    unit: int

    @classmethod
    def of(cls, moments: Moments, histograms: Any, share: float, unit: int) -> "Distributions":
        """For the quantile at `share`, of values in which `unit` stands for 1."""
        found = cls(*moments)
        found.histograms, found.share, found.unit = np.asarray(histograms), share, unit
        return found

    def apply(self, change: Callable[[Floats], Floats]) -> Moments:
        return self.of(super().apply(change), change(self.histograms), self.share, self.unit)

    def merged(self) -> Moments:
        return self.of(Moments(*self).merged(), self.histograms.sum(axis=-1), self.share, self.unit)

    def level(self, measure: str) -> tuple[Floats, Floats]:
        """Each quantile, and its variance for one person."""
        each = np.vectorize(lambda one: one.level(self.share), otypes=[float, float])
        value, variance = each(self.histograms)
        return np.trunc(value) / self.unit, variance * self.n / self.unit**2


def quantile_contrast(control: Distributions, arm: Distributions) -> Contrast:
    """It is never further from zero, in standard errors, than the two arms' shares of events
    under their pooled quantile are from each other, so that ratio bounds every verdict."""

    def as_means(n: Floats, level: Floats, variance: Floats) -> Moments:
        n, level, variance = np.where(
            np.isfinite(variance), np.broadcast_arrays(n, level, variance), 0
        )
        return Moments(n, n, n * level, 0 * n, variance, 0 * n, 0 * n)

    def shares(a: Histogram, b: Histogram) -> tuple[float, ...]:
        pooled = (a + b).quantile(control.share)
        return *a.share_under(pooled), *b.share_under(pooled)

    a, b = (as_means(side.n, *side.level("quantile")) for side in (control, arm))
    found = contrast(a, b, "mean")
    under = np.vectorize(shares, otypes=[float] * 4)(control.histograms, arm.histograms)
    sides = as_means(a.n, under[0], under[1] * a.n), as_means(b.n, under[2], under[3] * b.n)
    bound = contrast(*sides, "mean")
    # A higher quantile leaves a smaller share under the pooled one.
    z = np.fmax(ratio(-np.sign(found.difference) * bound.difference, np.sqrt(bound.variance)), 1)
    return found.widened(np.maximum(ratio(found.difference**2, z**2 * found.variance), 1))
