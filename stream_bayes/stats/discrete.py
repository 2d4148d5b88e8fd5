"""The posterior after k successes in n trials, under a discrete prior on the rate."""

import numpy as np
from scipy.special import betainc, xlogy

from stream_bayes.stats.arrays import Floats, ratio
from stream_bayes.stats.beta import (
    TAIL,
    Estimates,
    Influence,
    empirical_risk,
    log_likelihood,
    two_sided,
)
from stream_bayes.stats.priors import DiscretePrior


def posterior(prior: DiscretePrior, k: Floats, n: Floats) -> Floats:
    """A row per group and a column per point. A row is NaN where the prior rules the data out."""
    return _normalised(_log_likelihood(prior, k, n) + xlogy(1, prior.probabilities))


def estimates(prior: DiscretePrior, k: Floats, n: Floats) -> Estimates:
    rates, chances = np.array(prior.rates), posterior(prior, k, n)
    likelihood = _normalised(_log_likelihood(prior, k, n))
    mean = chances @ rates

    def quantile(level: float) -> Floats:
        first = (np.cumsum(chances, axis=1) >= level).argmax(axis=1)
        return np.where(np.isnan(mean), np.nan, rates[first])

    return Estimates(
        mle=np.where(n > 0, _best(rates, likelihood), np.nan),
        map=_best(rates, chances),
        mean=mean,
        low=quantile(TAIL),
        high=quantile(1 - TAIL),
        prior_weight=np.full_like(n, np.nan),
    )


def influence(prior: DiscretePrior, k: Floats, n: Floats, found: Estimates) -> Influence:
    rates, chances = np.array(prior.rates), np.array(prior.probabilities)
    at_least = _at_least(k[:, None], n[:, None], rates) @ chances
    at_most = _at_least((n - k)[:, None], n[:, None], 1 - rates) @ chances
    return Influence(
        prior_rate=np.full_like(n, _best(rates, chances[None])[0]),
        prior_pull=found.map - found.mle,
        trials_to_fade=np.full_like(n, np.nan),
        prior_conflict=two_sided(at_most, at_least),
        empirical_risk=empirical_risk(found.map, k, n),
        penalty=ratio(-xlogy(1, (found.map[:, None] == rates) @ chances), n),
    )


def _log_likelihood(prior: DiscretePrior, k: Floats, n: Floats) -> Floats:
    return log_likelihood(np.array(prior.rates), k[:, None], n[:, None])


def _normalised(logs: Floats) -> Floats:
    top = logs.max(axis=1, keepdims=True)
    weights: Floats = np.exp(logs - np.where(np.isfinite(top), top, np.nan))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def _best(rates: Floats, scores: Floats) -> Floats:
    """The rate with the highest score, or NaN where no single one has it."""
    leaders = np.isclose(scores, scores.max(axis=1, keepdims=True), rtol=1e-12, atol=0)
    return np.where(leaders.sum(axis=1) == 1, rates[leaders.argmax(axis=1)], np.nan)


def _at_least(k: Floats, n: Floats, rate: Floats) -> Floats:
    chance: Floats = np.where(k > 0, betainc(np.maximum(k, 1), n - k + 1, rate), 1)
    return chance
