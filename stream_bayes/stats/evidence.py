"""Always-valid sequential tests: mSPRT, a planned size, and the split. See docs/maths.md."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp, ndtr, xlogy

from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.moments import Contrast

FALSE_WINNER_RATE = 0.05
SPLIT_ALARM = np.log(1_000)
POWER = 0.8
_SPLIT_CONCENTRATION = 100
_NODES, _WEIGHTS = legendre.leggauss(96)


class Evidence(NamedTuple):
    """An arm against its control. The interval is NaN until there is data."""

    difference: Floats
    difference_low: Floats
    difference_high: Floats
    lift: Floats
    log_evidence: Floats


def log_threshold(comparisons: int) -> float:
    """The log evidence that decides, when that many comparisons could each name a winner."""
    return float(np.log(max(comparisons, 1) / FALSE_WINNER_RATE))


def msprt(found: Contrast, expected_lift: float, threshold: float | Floats) -> Evidence:
    """Mixture SPRT of an arm against its control. `threshold` is a log."""
    difference, variance, g = found.difference, found.variance, _g(found, expected_lift)
    log_evidence = difference**2 * g / (2 * variance * (1 + g)) - np.log1p(g) / 2
    margin = np.sqrt(variance * (1 + 1 / g) * (2 * threshold + np.log1p(g)))
    return Evidence(
        difference=difference,
        difference_low=difference - margin,
        difference_high=difference + margin,
        lift=found.lift,
        log_evidence=np.nan_to_num(log_evidence, nan=0.0),
    )


def threshold_at(z: Floats, found: Contrast, expected_lift: float) -> Floats:
    """The log evidence of a difference of z standard errors. With it, `msprt` tests that bound."""
    g = _g(found, expected_lift)
    threshold: Floats = z**2 * g / (2 * (1 + g)) - np.log1p(g) / 2
    return threshold


def is_harmful(
    found: Contrast, expected_lift: float, threshold: float | Floats, higher_is_better: bool
) -> NDArray[np.bool_]:
    """The harm rule: it mixes in evidence tuned to a large effect, so great harm shows at once."""
    tuned, large = (msprt(found, lift, threshold) for lift in (expected_lift, 1))
    log_evidence = np.logaddexp(tuned.log_evidence, large.log_evidence) - np.log(2)
    is_bad = found.difference < 0 if higher_is_better else found.difference > 0
    harmful: NDArray[np.bool_] = is_bad & (log_evidence >= threshold)
    return harmful


def split_log_evidence(users: Floats, weights: Floats) -> float:
    """Log Bayes factor for a sample ratio mismatch. `weights` are positive and sum to 1."""
    c = _SPLIT_CONCENTRATION
    by_variant = gammaln(c * weights + users) - gammaln(c * weights) - xlogy(users, weights)
    return float(gammaln(c) - gammaln(c + users.sum()) + by_variant.sum())


def ramp_log_evidence(users: Floats) -> tuple[float, int]:
    """Log evidence that the variants' shares changed between two days, and the likeliest first
    day of the new shares. `users` is day × variant."""
    days, variants = users.shape
    if min(days, variants) < 2:
        return 0.0, 0

    def log_marginal(counts: Floats) -> Floats:
        """The Dirichlet(1)-multinomial likelihood of each row."""
        whole = gammaln(variants) - gammaln(variants + counts.sum(axis=1))
        marginal: Floats = whole + gammaln(1 + counts).sum(axis=1)
        return marginal

    overall, before = users.sum(axis=0), users.cumsum(axis=0)[:-1]
    by_cut = log_marginal(before) + log_marginal(overall - before)
    steady = xlogy(overall, overall / overall.sum()).sum()
    return float(logsumexp(by_cut) - np.log(days - 1) - steady), int(by_cut.argmax()) + 1


def bound(users: Floats, planned_users: float | Floats, comparisons: int) -> Floats:
    """The |z| that decides a test of a planned size. It is lowest there, and NaN with no users."""
    share = np.where(users > 0, users, np.nan) / planned_users
    z: Floats = critical_value(comparisons) * np.sqrt(np.maximum(share, 1 / share))
    return z


@cache
def critical_value(comparisons: int) -> float:
    """The bound at the planned size, such that any comparison ever crosses in 5% of A/A tests."""

    def chance_of_crossing(c: float) -> float:
        z = c * (_NODES + 1) / 2
        # Given z at the planned size, the chance of a crossing before it. After it is the same.
        q = np.minimum(1, np.exp(-2 * c * (c - z)) + np.exp(-2 * c * (c + z)))
        density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        return float(2 * ndtr(-c) + c * (density * (2 * q - q**2)) @ _WEIGHTS)

    return _root(lambda c: FALSE_WINNER_RATE / max(comparisons, 1) - chance_of_crossing(c))


def users_needed(difference: float, variance: float, comparisons: int) -> int:
    """The planned size at which the verdict has 80% power. `variance` is V times the users."""
    c = critical_value(comparisons)
    # The chance that a Brownian motion with this drift has reached c by time 1.
    drift = _root(lambda z: ndtr(z - c) + math.exp(2 * z * c) * ndtr(-z - c) - POWER)
    return math.ceil(variance * (drift / difference) ** 2)


def _g(found: Contrast, expected_lift: float) -> Floats:
    return np.where(found.information > 0, expected_lift**2 * found.information, np.nan)


def _root(rising: Callable[[float], float], low: float = 1, high: float = 10) -> float:
    """By bisection, since scipy.optimize takes longer to import than a report to compute."""
    while high - low > 1e-12:
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high
