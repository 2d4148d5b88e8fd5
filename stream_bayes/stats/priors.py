"""Priors over a rate: how people write them, and fitting one to many groups."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaln, digamma, expit, logit

from stream_bayes.errors import ConfigError
from stream_bayes.settings import number_or_percent
from stream_bayes.stats.arrays import Floats, Indices, Mask, distinct_rows

_SMALLEST_SHAPE, _LARGEST_SHAPE = 1e-3, 1e12
_MOST_POINTS = 1_001
_FORMS = "5%:100, beta:2,38, flat, jeffreys, pooled, past or discrete:0.1=0.5,0.2=0.5"
# A fitted prior is worth at most so many trials, or so many of the rarer outcome if that is more.
_MOST_TRIALS, _MOST_OF_THE_RARER = 1_000, 100
# A point is the log odds of the mean, and the log of α + β.
_LEAST = np.array([-14, math.log(0.1)])
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 100, 2.0, 1e-7
_GRID, _NARROWINGS = 9, 5


@dataclass(frozen=True)
class BetaPrior:
    """Its shapes are numbers, or arrays with a value for each group."""

    alpha: float | Floats
    beta: float | Floats
    fitted: bool = False
    """A fitted prior's MAP is the mode in log odds, since the plain mode is 0 for rare rates."""
    outcomes: int = 2
    """If more, it is the marginal of a Dirichlet, and its MAP is part of their joint mode."""

    @property
    def pseudo_counts(self) -> tuple[float | Floats, float | Floats]:
        """The successes and failures that it adds to the data's in the MAP."""
        if self.fitted:
            return self.alpha, self.beta
        return self.alpha - 1, self.beta - (self.outcomes - 1)

    @property
    def strength(self) -> Floats:
        """How many trials the prior is worth."""
        # Rounded, so that "5%:100" is worth 100 trials and not 100.00000000000001.
        strength: Floats = np.maximum(np.round(np.add(*self.pseudo_counts), 9), 0.0)
        return strength

    def at(self, places: Indices) -> "BetaPrior":
        """The prior of some of the groups."""
        if isinstance(self.alpha, np.ndarray) and isinstance(self.beta, np.ndarray):
            return replace(self, alpha=self.alpha[places], beta=self.beta[places])
        return self


@dataclass(frozen=True)
class DiscretePrior:
    rates: tuple[float, ...]
    """Ascending."""
    probabilities: tuple[float, ...]

    def at(self, places: Indices) -> "DiscretePrior":
        return self


@dataclass(frozen=True)
class PooledPrior:
    """A Beta prior that is yet to be fitted to the groups."""


KnownPrior = BetaPrior | DiscretePrior
Prior = KnownPrior | PooledPrior
UNINFORMED_PRIOR = BetaPrior(2, 2)
_NAMED: dict[str, Prior] = {
    "flat": BetaPrior(1, 1),
    "jeffreys": BetaPrior(0.5, 0.5),
    "pooled": PooledPrior(),
}


def is_past(text: str | None) -> bool:
    return text is not None and text.strip().lower() == "past"


def parse_prior(text: str) -> Prior:
    spelled = "".join(text.lower().split())
    if spelled in _NAMED:
        return _NAMED[spelled]
    if is_past(text):
        raise ConfigError(
            '"past" is only for a rate with a `window`, and must be in its settings, since it '
            "needs counts per window to be kept."
        )
    form, _, rest = spelled.partition(":")
    try:
        if form == "beta":
            alpha, beta = map(float, rest.split(","))
            return _beta(text, alpha, beta)
        if form == "discrete":
            points = [point.split("=") for point in rest.split(",")]
            return _discrete(
                text,
                [(number_or_percent(rate), number_or_percent(weight)) for rate, weight in points],
            )
        rate, strength = number_or_percent(form), float(rest)
    except ConfigError:
        raise
    except ValueError:
        raise ConfigError(f'"{text}" is not a prior. Write {_FORMS}.') from None
    if not (0 <= rate <= 1 and strength >= 0):
        raise ConfigError(
            f'"{text}" needs a rate from 0% to 100% and a strength of 0 or more. '
            "Write it as 5%:100 or 0.05:100."
        )
    return _beta(text, 1 + strength * rate, 1 + strength * (1 - rate))


def _beta(text: str, alpha: float, beta: float) -> BetaPrior:
    if not all(_SMALLEST_SHAPE <= shape <= _LARGEST_SHAPE for shape in (alpha, beta)):
        raise ConfigError(f'"{text}" needs α and β from {_SMALLEST_SHAPE} to {_LARGEST_SHAPE:g}.')
    return BetaPrior(alpha, beta)


def _discrete(text: str, points: list[tuple[float, float]]) -> DiscretePrior:
    rates, weights = zip(*sorted(points), strict=True)
    if not all(0 <= rate <= 1 for rate in rates) or len(set(rates)) < len(rates):
        raise ConfigError(f'"{text}" needs rates from 0 to 1, each given once.')
    if len(rates) > _MOST_POINTS:
        raise ConfigError(f"a discrete prior has at most {_MOST_POINTS:,} points.")
    if not (all(weight >= 0 for weight in weights) and 0 < sum(weights) < math.inf):
        raise ConfigError(f'"{text}" needs probabilities of 0 or more, and one above 0.')
    return DiscretePrior(rates, tuple(weight / math.fsum(weights) for weight in weights))


def overall_rate(successes: Floats, trials: Floats) -> float:
    """The centre that default priors borrow. It is never 0 or 1."""
    return float((successes.sum() + 1) / (trials.sum() + 2))


def arms_prior(successes: Floats, trials: Floats) -> BetaPrior:
    """The default for arms and a few groups: their overall rate, worth one of the rarer outcome."""
    rate = overall_rate(successes, trials)
    strength = 1 / min(rate, 1 - rate)
    return BetaPrior(strength * rate, strength * (1 - rate), fitted=True)


def resolve_prior(prior: Prior, successes: Floats, trials: Floats) -> KnownPrior:
    """The prior to use for these groups."""
    return fit_pooled(successes, trials) if isinstance(prior, PooledPrior) else prior


def fit_pooled(successes: Floats, trials: Floats, weights: Floats | None = None) -> BetaPrior:
    """The Beta prior under which the groups' counts are most likely."""
    if not trials.any():
        return UNINFORMED_PRIOR
    if successes.sum() in (0, trials.sum()):  # The likeliest would be sure of 0% or 100%.
        return arms_prior(successes, trials)
    alpha, beta = fit_shapes(successes, trials, np.zeros(len(trials), dtype=np.intp), weights)
    return BetaPrior(float(alpha[0]), float(beta[0]), fitted=True)


def fit_shapes(
    successes: Floats, trials: Floats, pools: Indices, weights: Floats | None = None
) -> tuple[Floats, Floats]:
    """α and β by maximum likelihood, for each of the pools 0, 1, 2… Each must have a trial.

    `weights` says how much each group's likelihood counts.
    """
    first, places = distinct_rows(successes, trials, pools)
    pool = pools[first]
    shares = np.bincount(places, weights) / np.bincount(pools, weights)[pool]
    likelihood = _Likelihood(successes[first], trials[first], pool, shares)
    all_trials = np.bincount(pools, trials).astype(np.float64)
    mean = logit((np.bincount(pools, successes) + 0.5) / (all_trials + 1))
    cap = np.log(_cap(expit(-np.abs(mean)), all_trials))
    most = np.stack([np.full_like(cap, -_LEAST[0]), cap], axis=1)
    # The likelihood can have two peaks in the size. The cap wins a tie.
    (capped, at_cap), (free, at_free) = (
        _maximize(likelihood, np.stack([mean, size], axis=1).clip(_LEAST, most), most)
        for size in (cap, np.full_like(cap, math.log(10)))
    )
    return _shapes(np.where((at_free > at_cap + 1e-9)[:, None], free, capped))


def fit_concentration(counts: Floats, trials: Floats, shares: Floats, least: float = 0.1) -> float:
    """The sum of a Dirichlet's shapes, given its mean. Each value of each group has its count, the
    group's trials, and the value's share.

    A few groups may look alike by chance, so the likelihood is divided by that sum. It then takes
    three groups to raise it above the `least`, and many hardly feel it.
    """
    seen = counts > 0
    first, places = distinct_rows(counts[seen], trials[seen], shares[seen])
    k, n, share = (one[seen][first] for one in (counts, trials, shares))
    repeats = np.bincount(places)

    def height(log_size: float) -> float:
        # A group's own term is split among its values, so it comes once in all.
        size = math.exp(log_size)
        return float(repeats @ (k / n * betaln(n, size) - betaln(k, size * share))) - log_size

    most = float(_cap(1 - shares.max(initial=0), counts.sum()))
    low, high = np.log([least, max(most, least)])
    for _ in range(_NARROWINGS):
        sizes = np.linspace(low, high, _GRID)
        best = int(np.argmax([height(size) for size in sizes]))
        low, high = sizes[max(best - 1, 0)], sizes[min(best + 1, _GRID - 1)]
    return math.exp(sizes[best])


def _cap(rarer_share: float | Floats, all_trials: float | Floats) -> Floats:
    """Nor is it worth more than all the trials that it was fitted to."""
    most = np.maximum(_MOST_OF_THE_RARER / rarer_share, _MOST_TRIALS)
    return np.asarray(np.minimum(most, np.maximum(all_trials, 2)))


class _Likelihood:
    """Each pool's mean log likelihood. Pools that are not `active` get 0, at no cost."""

    def __init__(self, k: Floats, n: Floats, pool: Indices, shares: Floats) -> None:
        self._cases, self._pool = np.array([k, n, shares]), pool

    def value(self, points: Floats, active: Mask) -> Floats:
        (k, n, shares), pool = self._of(active)
        alpha, beta = _shapes(points)
        terms = betaln(k + alpha[pool], n - k + beta[pool]) - betaln(alpha, beta)[pool]
        return np.bincount(pool, shares * terms, len(points)).astype(np.float64)

    def derivatives(self, points: Floats, active: Mask) -> tuple[Floats, Floats]:
        """The gradients and the Hessians."""
        (k, n, shares), pool = self._of(active)
        a, b = _shapes(points)
        (da, db, ds), (daa, dbb, dss) = (
            [
                np.bincount(pool, shares * (psi(count + shape[pool]) - psi(shape)[pool]), len(a))
                for count, shape in ((k, a), (n - k, b), (n, a + b))
            ]
            for psi in (digamma, _trigamma)
        )
        scale = a * b / (a + b)
        by_mean, by_size = scale * (da - db), a * da + b * db - (a + b) * ds
        mean_mean = scale**2 * (daa + dbb) + by_mean * (b - a) / (a + b)
        mean_size = scale * (a * daa - b * dbb) + by_mean
        size_size = a**2 * daa + b**2 * dbb - (a + b) ** 2 * dss + by_size
        hessians = np.array([[mean_mean, mean_size], [mean_size, size_size]]).transpose(2, 0, 1)
        return np.stack([by_mean, by_size], axis=1), hessians

    def _of(self, active: Mask) -> tuple[Floats, Indices]:
        kept = active[self._pool]
        return self._cases[:, kept], self._pool[kept]


def _maximize(likelihood: _Likelihood, points: Floats, most: Floats) -> tuple[Floats, Floats]:
    """Newton's method within the bounds, for all pools at once: the peaks, and their heights."""
    active, reach = np.ones(len(points), dtype=np.bool_), np.full(len(points), _LONGEST_STEP)
    heights = likelihood.value(points, active)
    for _ in range(_MOST_STEPS):
        slopes, hessians = likelihood.derivatives(points, active)
        free = ~(((points <= _LEAST) & (slopes < 0)) | ((points >= most) & (slopes > 0)))
        curvatures, axes = np.linalg.eigh(hessians * free[:, None, :] * free[:, :, None])
        # Taking every curvature as downward makes the step go uphill.
        along = np.einsum("pij,pi->pj", axes, slopes * free) / (np.abs(curvatures) + 1e-12)
        steps = np.einsum("pij,pj->pi", axes, along)
        lengths = np.abs(steps).max(axis=1) + 1e-300
        taken = np.minimum(lengths, reach)
        tried = (points + steps * (taken / lengths)[:, None]).clip(_LEAST, most)
        reached = likelihood.value(tried, active)
        better = active & (reached >= heights - 1e-11)
        points[better], heights[better] = tried[better], reached[better]
        reach = np.where(better, np.minimum(2 * reach, _LONGEST_STEP), taken / 4)
        active &= (taken > _SETTLED) & (np.abs(slopes * free).max(axis=1) > 1e-11)
        if not active.any():
            break
    return points, heights


def _shapes(points: Floats) -> tuple[Floats, Floats]:
    size = np.exp(points[:, 1])
    return expit(points[:, 0]) * size, expit(-points[:, 0]) * size


def _trigamma(x: Floats) -> Floats:
    """To five digits, which is enough to aim a step. scipy's takes ten times as long."""
    y = 1 / (x + 2)
    series: Floats = 1 / x**2 + 1 / (x + 1) ** 2 + y * (1 + y * (1 / 2 + y * (1 / 6 - y * y / 30)))
    return series
