"""The posterior after k successes in n trials, for many groups. NaN marks an undefined figure."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv, betaln, ndtr, xlog1py, xlogy

from stream_bayes.stats.arrays import Floats, Indices, distinct_rows, ratio
from stream_bayes.stats.compare import chance_above
from stream_bayes.stats.priors import BetaPrior, DiscretePrior, KnownPrior

TAIL = 0.025
FADED_WEIGHT = 0.05
_MOST_TERMS = 300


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


def figures(
    prior: KnownPrior, k: Floats, n: Floats, names: Iterable[str] | None = None
) -> dict[str, Floats]:
    """Those that are named, or all that this kind of prior has."""
    if isinstance(prior, BetaPrior):
        return {name: _OF_BETA[name](prior, k, n) for name in names or _OF_BETA}
    found = _of_discrete(prior, k, n)
    return {name: found.get(name, np.full_like(n, np.nan)) for name in names or found}


def distinct(prior: KnownPrior, k: Floats, n: Floats) -> tuple[KnownPrior, Floats, Floats, Indices]:
    """Each prior and pair of counts once, and every group's place among them.

    Many groups means small groups, whose counts repeat.
    """
    own = (prior.alpha, prior.beta) if isinstance(prior, BetaPrior) else ()
    first, places = distinct_rows(k, n, *(one for one in own if isinstance(one, np.ndarray)))
    return prior.at(first), k[first], n[first], places


def shapes(prior: BetaPrior, k: Floats, n: Floats) -> tuple[Floats, Floats]:
    return k + prior.alpha, n - k + prior.beta


def points(prior: DiscretePrior, k: Floats, n: Floats) -> Floats:
    """A row per group and a column per point. A row is NaN where the prior rules the data out."""
    logs = _log_likelihood(np.array(prior.rates), k[:, None], n[:, None])
    logs += xlogy(1, prior.probabilities)
    top = logs.max(axis=1, keepdims=True)
    weights: Floats = np.exp(logs - np.where(np.isfinite(top), top, np.nan))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def draws(prior: KnownPrior, k: Floats, n: Floats, random: np.random.Generator) -> Floats:
    """One rate from each group's posterior."""
    if isinstance(prior, BetaPrior):
        return random.beta(*shapes(prior, k, n))
    return _quantile(prior, points(prior, k, n), random.random((len(n), 1)))


def prior_weight(strength: float | Floats, trials: Floats) -> Floats:
    """The share of the MAP estimate that comes from the prior: 1 with no data, then toward 0."""
    return ratio(np.full_like(trials, strength), strength + trials)


def trials_to_fade(strength: float | Floats, n: Floats) -> Floats:
    trials_when_faded = np.round(strength * (1 - FADED_WEIGHT) / FADED_WEIGHT, 6)
    further: Floats = np.maximum(np.ceil(trials_when_faded) - n, 0)
    return further


def screened_conflict(prior: KnownPrior, k: Floats, n: Floats, exact_at: float) -> Floats:
    """A quick `prior_conflict`: where under 5%, it is 1 to 2 times that. It is always on the
    right side of `exact_at`."""
    prior, k, n, places = distinct(prior, k, n)
    if isinstance(prior, DiscretePrior):
        conflict, doubtful = np.empty_like(n), np.arange(len(n))
    else:
        k, n = _whole(k, n)
        at_most = rough_tail(prior.alpha, prior.beta, k, n)
        conflict = _two_sided(at_most, rough_tail(prior.beta, prior.alpha, n - k, n))
        is_near = (conflict > exact_at * 0.9) & (conflict < exact_at * 3)
        is_tiny = np.minimum(prior.alpha, prior.beta) < 0.05  # The formula fails for those.
        doubtful = np.flatnonzero(is_near | is_tiny & (conflict < 0.05))
    if len(doubtful):
        exact = figures(prior.at(doubtful), k[doubtful], n[doubtful], ["prior_conflict"])
        conflict[doubtful] = exact["prior_conflict"]
    return conflict[places]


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


def _conflict(prior: BetaPrior, k: Floats, n: Floats) -> Floats:
    """Twice the smaller Beta-binomial tail at k, at most 1. Weighted counts are rounded."""
    k, n = _whole(k, n)
    alpha, beta = np.full_like(k, prior.alpha), np.full_like(k, prior.beta)
    conflict = _two_sided(*_summed_tails(alpha, beta, k, n))
    if (rest := np.isnan(conflict)).any():
        alpha, beta, k, n = alpha[rest], beta[rest], k[rest], n[rest]
        conflict[rest] = _two_sided(_at_most(alpha, beta, k, n), _at_most(beta, alpha, n - k, n))
    return conflict


def _summed_tails(alpha: Floats, beta: Floats, k: Floats, n: Floats) -> tuple[Floats, Floats]:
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


def _at_most(alpha: Floats, beta: Floats, k: Floats, n: Floats) -> Floats:
    # At most k of n uniform draws fall under the rate just when the next smallest is above it,
    # and that draw is Beta(k + 1, n − k). So the cost is the same for any n.
    chance, some = np.ones_like(k), k < n
    chance[some] = chance_above(*(shape[some] for shape in (k + 1, n - k, alpha, beta)))
    return chance


def _whole(k: Floats, n: Floats) -> tuple[Floats, Floats]:
    return np.rint(k), np.rint(k) + np.rint(n - k)


def _two_sided(at_most: Floats, at_least: Floats) -> Floats:
    chance: Floats = np.minimum(2 * np.minimum(at_most, at_least), 1)
    return chance


def _mode(prior: BetaPrior, k: Floats, n: Floats) -> Floats:
    """Where the posterior peaks: at an edge if one side has no weight, and nowhere if neither."""
    successes, failures = np.add(k, prior.pseudo_counts[0]), np.add(n - k, prior.pseudo_counts[1])
    toward_one, toward_zero = np.maximum(successes, 0), np.maximum(failures, 0)
    peak = ratio(toward_one, toward_one + toward_zero)
    peak[(successes < 0) & (failures == 0)] = 0
    peak[(successes == 0) & (failures < 0)] = 1
    return peak


def _penalty(prior: BetaPrior, rate: Floats, n: Floats) -> Floats:
    successes, failures = prior.pseudo_counts
    log_density = xlogy(successes, rate) + xlog1py(failures, -rate)
    return ratio(betaln(prior.alpha, prior.beta) - log_density, n)


def _log_likelihood(rate: Floats, k: Floats, n: Floats) -> Floats:
    return np.asarray(xlogy(k, rate) + xlog1py(n - k, -rate), dtype=np.float64)


_OF_BETA: dict[str, Callable[[BetaPrior, Floats, Floats], Floats]] = {
    "mle": lambda prior, k, n: ratio(k, n),
    "map": _mode,
    "mean": lambda prior, k, n: (k + prior.alpha) / (k + prior.alpha + (n - k + prior.beta)),
    "low": lambda prior, k, n: np.asarray(betaincinv(*shapes(prior, k, n), TAIL), float),
    "high": lambda prior, k, n: np.asarray(betaincinv(*shapes(prior, k, n), 1 - TAIL), float),
    "prior_weight": lambda prior, k, n: prior_weight(prior.strength, n),
    "prior_rate": lambda prior, k, n: _mode(prior, 0 * k, 0 * n),
    "prior_pull": lambda prior, k, n: _mode(prior, k, n) - ratio(k, n),
    "trials_to_fade": lambda prior, k, n: trials_to_fade(prior.strength, n),
    "prior_conflict": _conflict,
    "empirical_risk": lambda prior, k, n: ratio(-_log_likelihood(_mode(prior, k, n), k, n), n),
    "penalty": lambda prior, k, n: _penalty(prior, _mode(prior, k, n), n),
    "alpha": lambda prior, k, n: shapes(prior, k, n)[0],
    "beta": lambda prior, k, n: shapes(prior, k, n)[1],
}
"""Each figure alone, so that a ranking computes only the one that it sorts by."""


def _of_discrete(prior: DiscretePrior, k: Floats, n: Floats) -> dict[str, Floats]:
    rates, before, after = np.array(prior.rates), np.array(prior.probabilities), points(prior, k, n)
    likelihood = points(DiscretePrior(prior.rates, (1.0,) * len(rates)), k, n)
    mle, peak = np.where(n > 0, _best(rates, likelihood), np.nan), _best(rates, after)
    at_least = _at_least(k[:, None], n[:, None], rates) @ before
    at_most = _at_least((n - k)[:, None], n[:, None], 1 - rates) @ before
    return {
        "mle": mle,
        "map": peak,
        "mean": after @ rates,
        "low": _quantile(prior, after, TAIL),
        "high": _quantile(prior, after, 1 - TAIL),
        "prior_weight": np.full_like(n, np.nan),
        "prior_rate": np.full_like(n, _best(rates, before[None])[0]),
        "prior_pull": peak - mle,
        "trials_to_fade": np.full_like(n, np.nan),
        "prior_conflict": _two_sided(at_most, at_least),
        "empirical_risk": ratio(-_log_likelihood(peak, k, n), n),
        "penalty": ratio(-xlogy(1, (peak[:, None] == rates) @ before), n),
    }


def _quantile(prior: DiscretePrior, chances: Floats, level: float | Floats) -> Floats:
    first = (np.cumsum(chances[:, :-1], axis=1) < level).sum(axis=1)
    return np.where(np.isnan(chances[:, 0]), np.nan, np.array(prior.rates)[first])


def _best(rates: Floats, scores: Floats) -> Floats:
    """The rate with the highest score, or NaN where no single one has it."""
    leaders = np.isclose(scores, scores.max(axis=1, keepdims=True), rtol=1e-12, atol=0)
    return np.where(leaders.sum(axis=1) == 1, rates[leaders.argmax(axis=1)], np.nan)


def _at_least(k: Floats, n: Floats, rate: Floats) -> Floats:
    return np.where(k > 0, betainc(np.maximum(k, 1), n - k + 1, rate), 1)
