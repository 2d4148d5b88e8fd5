"""The Beta-binomial posterior after k successes in n trials. NaN marks an undefined figure."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, betaln, xlog1py, xlogy

from stream_bayes.stats.arrays import Floats, distinct_rows, ratio
from stream_bayes.stats.beta_binomial import rough_tail, summed_tails
from stream_bayes.stats.compare import chance_above
from stream_bayes.stats.priors import BetaPrior

TAIL = 0.025
FADED_WEIGHT = 0.05


class Estimates(NamedTuple):
    """Where the rate probably lies. One value per group."""

    mle: Floats
    map: Floats
    mean: Floats
    low: Floats
    high: Floats
    prior_weight: Floats


class Influence(NamedTuple):
    """What the prior did to the estimates."""

    prior_rate: Floats
    prior_pull: Floats
    trials_to_fade: Floats
    prior_conflict: Floats
    empirical_risk: Floats
    penalty: Floats


def posterior(prior: BetaPrior, k: Floats, n: Floats) -> tuple[Floats, Floats]:
    return k + prior.alpha, n - k + prior.beta


def estimates(prior: BetaPrior, k: Floats, n: Floats) -> Estimates:
    return Estimates(*(FIGURES[name](prior, k, n) for name in Estimates._fields))


def _quantile(prior: BetaPrior, k: Floats, n: Floats, level: float) -> Floats:
    return np.asarray(betaincinv(*posterior(prior, k, n), level), dtype=np.float64)


def trials_to_fade(strength: float | Floats, n: Floats) -> Floats:
    trials_when_faded = np.round(strength * (1 - FADED_WEIGHT) / FADED_WEIGHT, 6)
    further: Floats = np.maximum(np.ceil(trials_when_faded) - n, 0)
    return further


def _penalty(prior: BetaPrior, rate: Floats, n: Floats) -> Floats:
    successes, failures = prior.pseudo_counts
    log_density = (
        xlogy(successes, rate) + xlog1py(failures, -rate) - betaln(prior.alpha, prior.beta)
    )
    return ratio(-log_density, n)


def mode(prior: BetaPrior, k: Floats, n: Floats) -> Floats:
    """Where the posterior peaks: at an edge if one side has no weight, and nowhere if neither."""
    successes, failures = np.add(k, prior.pseudo_counts[0]), np.add(n - k, prior.pseudo_counts[1])
    toward_one, toward_zero = np.maximum(successes, 0), np.maximum(failures, 0)
    peak = ratio(toward_one, toward_one + toward_zero)
    peak[(successes < 0) & (failures == 0)] = 0
    peak[(successes == 0) & (failures < 0)] = 1
    return peak


def prior_weight(strength: float | Floats, trials: Floats) -> Floats:
    """The share of the MAP estimate that comes from the prior: 1 with no data, then toward 0."""
    return ratio(np.full_like(trials, strength), strength + trials)


def empirical_risk(rate: Floats, k: Floats, n: Floats) -> Floats:
    """The mean log loss of predicting `rate`."""
    return ratio(-log_likelihood(rate, k, n), n)


def log_likelihood(rate: Floats, k: Floats, n: Floats) -> Floats:
    return np.asarray(xlogy(k, rate) + xlog1py(n - k, -rate), dtype=np.float64)


def prior_conflict(prior: BetaPrior, k: Floats, n: Floats) -> Floats:
    """Twice the smaller Beta-binomial tail at k, at most 1. Weighted counts are rounded."""
    k, n = _whole(k, n)
    alpha, beta = np.full_like(k, prior.alpha), np.full_like(k, prior.beta)
    conflict = two_sided(*summed_tails(alpha, beta, k, n))
    if (rest := np.isnan(conflict)).any():
        alpha, beta, k, n = alpha[rest], beta[rest], k[rest], n[rest]
        conflict[rest] = two_sided(_at_most(alpha, beta, k, n), _at_most(beta, alpha, n - k, n))
    return conflict


def rough_conflict(prior: BetaPrior, k: Floats, n: Floats) -> Floats:
    """`prior_conflict` for screening many groups: where under 5%, it is 1 to 2 times that."""
    k, n = _whole(k, n)
    at_most = rough_tail(prior.alpha, prior.beta, k, n)
    conflict = two_sided(at_most, rough_tail(prior.beta, prior.alpha, n - k, n))
    # The formula fails for tiny shapes.
    doubtful = np.flatnonzero((np.minimum(prior.alpha, prior.beta) < 0.05) & (conflict < 0.05))
    conflict[doubtful] = prior_conflict(prior.at(doubtful), k[doubtful], n[doubtful])
    return conflict


def refined_near(threshold: float, rough: Floats, prior: BetaPrior, k: Floats, n: Floats) -> Floats:
    """`rough_conflict`, made exact wherever it might be on the wrong side of the threshold."""
    conflict = rough.copy()
    if len(near := np.flatnonzero((rough > threshold * 0.9) & (rough < threshold * 3))):
        prior, k, n = prior.at(near), k[near], n[near]
        first, places = distinct_rows(k, n, 0 * k + prior.alpha, 0 * k + prior.beta)
        conflict[near] = prior_conflict(prior.at(first), k[first], n[first])[places]
    return conflict


def _whole(k: Floats, n: Floats) -> tuple[Floats, Floats]:
    return np.rint(k), np.rint(k) + np.rint(n - k)


def two_sided(at_most: Floats, at_least: Floats) -> Floats:
    chance: Floats = np.minimum(2 * np.minimum(at_most, at_least), 1)
    return chance


def _at_most(alpha: float | Floats, beta: float | Floats, k: Floats, n: Floats) -> Floats:
    # At most k of n uniform draws fall under the rate just when the next smallest is above it,
    # and that draw is Beta(k + 1, n − k). So the cost is the same for any n.
    chance, some = np.ones_like(k), k < n
    shapes = (k + 1, n - k, np.full_like(k, alpha), np.full_like(k, beta))
    chance[some] = chance_above(*(shape[some] for shape in shapes))
    return chance


FIGURES: dict[str, Callable[[BetaPrior, Floats, Floats], Floats]] = {
    "mle": lambda prior, k, n: ratio(k, n),
    "map": mode,
    "mean": lambda prior, k, n: (k + prior.alpha) / (k + prior.alpha + (n - k + prior.beta)),
    "low": lambda prior, k, n: _quantile(prior, k, n, TAIL),
    "high": lambda prior, k, n: _quantile(prior, k, n, 1 - TAIL),
    "prior_weight": lambda prior, k, n: prior_weight(prior.strength, n),
    "prior_rate": lambda prior, k, n: mode(prior, 0 * k, 0 * n),
    "prior_pull": lambda prior, k, n: mode(prior, k, n) - ratio(k, n),
    "trials_to_fade": lambda prior, k, n: trials_to_fade(prior.strength, n),
    "prior_conflict": prior_conflict,
    "empirical_risk": lambda prior, k, n: empirical_risk(mode(prior, k, n), k, n),
    "penalty": lambda prior, k, n: _penalty(prior, mode(prior, k, n), n),
    "alpha": lambda prior, k, n: posterior(prior, k, n)[0],
    "beta": lambda prior, k, n: posterior(prior, k, n)[1],
}
"""Each figure alone, so that a ranking computes only the one that it sorts by."""
