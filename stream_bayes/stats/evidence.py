"""Always-valid sequential tests: mSPRT and sample ratio mismatch. See docs/maths.md."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp, xlogy

from stream_bayes.stats.arrays import Floats
from stream_bayes.stats.moments import Contrast

FALSE_WINNER_RATE = 0.05
SPLIT_ALARM = np.log(1_000)
_SPLIT_CONCENTRATION = 100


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


def _g(found: Contrast, expected_lift: float) -> Floats:
    return np.where(found.information > 0, expected_lift**2 * found.information, np.nan)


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
