"""The Beta-binomial distribution of many groups' counts: fitting it, and its tails."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, digamma, expit, logit, ndtr

from stream_bayes.stats.arrays import Floats, Indices, distinct_rows

# A fitted prior is worth at most so many trials, or so many of the rarer outcome if that is more.
_MOST_TRIALS, _MOST_OF_THE_RARER = 1_000, 100
# A point is the log odds of the mean, and the log of α + β.
_LEAST = np.array([-14, math.log(0.1)])
_MOST_STEPS, _LONGEST_STEP, _SETTLED = 100, 2.0, 1e-7
_GRID, _NARROWINGS = 9, 5
_MOST_TERMS = 300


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


def fit_concentration(counts: Floats, trials: Floats, shares: Floats) -> float:
    """The likeliest sum of a Dirichlet's shapes, given its mean. Each value of each group has its
    count, the group's trials, and the value's share."""
    seen = counts > 0
    first, places = distinct_rows(counts[seen], trials[seen], shares[seen])
    k, n, share = (one[seen][first] for one in (counts, trials, shares))
    repeats = np.bincount(places)

    def height(log_size: float) -> float:
        # A group's own term is split among its values, so it comes once in all.
        size = math.exp(log_size)
        return float(repeats @ (k / n * betaln(n, size) - betaln(k, size * share)))

    low, high = _LEAST[1], math.log(_cap(1 - shares.max(), counts.sum()))
    for _ in range(_NARROWINGS):
        sizes = np.linspace(high, low, _GRID)  # The cap wins a tie.
        best = int(np.argmax(np.round([height(size) for size in sizes], 6)))
        high, low = sizes[max(best - 1, 0)], sizes[min(best + 1, _GRID - 1)]
    return math.exp(sizes[best])


def _cap(rarer_share: float | Floats, all_trials: float | Floats) -> Floats:
    """Nor is it worth more than all the trials that it was fitted to."""
    most = np.maximum(_MOST_OF_THE_RARER / rarer_share, _MOST_TRIALS)
    return np.asarray(np.minimum(most, np.maximum(all_trials, 2)))


def summed_tails(alpha: Floats, beta: Floats, k: Floats, n: Floats) -> tuple[Floats, Floats]:
    """P(at most k of n) and P(at least k), term by term. NaN where that is slow or inexact."""
    flipped = 2 * k > n
    k = np.where(flipped, n - k, k)
    alpha, beta = np.where(flipped, beta, alpha), np.where(flipped, alpha, beta)
    fits = (k < _MOST_TERMS) & (n + alpha + beta < 1e5)
    terms = np.where(fits, k + 1, 1).astype(np.intp)
    case, ends = np.repeat(np.arange(len(k)), terms), np.cumsum(terms)
    count = np.arange(len(case)) - (ends - terms)[case]
    rest = n[case] - count
    logs = betaln(count + alpha[case], rest + beta[case]) - betaln(count + 1, rest + 1)
    chances = np.exp(logs - (betaln(alpha, beta) + np.log1p(n))[case])
    near = np.where(fits, np.bincount(case, chances, len(k)), np.nan)
    far = 1 - near + chances[ends - 1]
    far[far < 1e-3] = np.nan  # The subtraction has lost its digits.
    return np.where(flipped, far, near), np.where(flipped, near, far)


def rough_tail(alpha: float | Floats, beta: float | Floats, k: Floats, n: Floats) -> Floats:
    """P(at most k of n), by the r* formula for P(Beta(k + 1, n − k) > Beta(α, β))."""
    a, b = k + 1, np.maximum(n - k, 0.5)
    size, prior_size = a + b, alpha + beta
    joint = (a + alpha) / (size + prior_size)
    other = (b + beta) / (size + prior_size)
    own = np.log(a / size / joint), np.log(b / size / other)
    priors = np.log(alpha / prior_size / joint), np.log(beta / prior_size / other)
    deviance = 2 * (a * own[0] + b * own[1] + alpha * priors[0] + beta * priors[1])
    score = a - size * joint
    root = np.sign(score) * np.sqrt(np.maximum(deviance, 0))
    spread = (size + prior_size) * joint * other * size * prior_size / (a * b * alpha * beta)
    with np.errstate(all="ignore"):  # At the centre it is 0/0, and the correction is not needed.
        corrected = root + np.log(score * np.sqrt(spread) / root) / root
    return np.where(k < n, ndtr(np.where(np.abs(root) > 0.1, corrected, root)), 1.0)


class _Likelihood:
    """Each pool's mean log likelihood. Pools that are not `active` get 0, at no cost."""

    def __init__(self, k: Floats, n: Floats, pool: Indices, shares: Floats) -> None:
        self._cases, self._pool = np.array([k, n, shares]), pool

    def value(self, points: Floats, active: NDArray[np.bool_]) -> Floats:
        (k, n, shares), pool = self._of(active)
        alpha, beta = _shapes(points)
        terms = betaln(k + alpha[pool], n - k + beta[pool]) - betaln(alpha, beta)[pool]
        return np.bincount(pool, shares * terms, len(points)).astype(np.float64)

    def derivatives(self, points: Floats, active: NDArray[np.bool_]) -> tuple[Floats, Floats]:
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

    def _of(self, active: NDArray[np.bool_]) -> tuple[Floats, Indices]:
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
