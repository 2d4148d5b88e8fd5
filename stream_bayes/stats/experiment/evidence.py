"""From arms' sums to their difference, its tests and normal posteriors. See docs/maths.md.

Rates, means, ratios and CUPED take one route. The last axis of an array of sums is the phase.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy.special import betaln, gammaln, logsumexp, ndtr, ndtri, stdtrit, xlogy

from stream_bayes.stats.arrays import Floats, ratio
from stream_bayes.stats.compare import Comparison
from stream_bayes.stats.posterior import TAIL, Estimates, prior_weight, trials_to_fade

_ROUNDING = 1e-12
"""A variance under this share of its terms is what rounding left of zero."""
_FEWEST_IN_A_DIVISOR = 10
"""With fewer, the delta method understates a ratio's variance, and A/A tests name winners."""
_LEAST_SCALE = 0.2
"""In standard deviations. A mean near zero says nothing of how large an effect to expect."""
FALSE_WINNER_RATE = 0.05
POWER = 0.8
SPLIT_ALARM = np.log(1_000)
DOUBT = float(np.log(10))
"""The log evidence from which a check is in doubt."""
_NODES, _WEIGHTS = legendre.leggauss(96)
_PIECE_NODES, _PIECE_WEIGHTS = legendre.leggauss(12)


class Moments(NamedTuple):
    """People, each with an outcome y and a second number x: a covariate, or a ratio's divisor."""

    n: Floats
    successes: Floats
    sum_y: Floats
    sum_x: Floats
    var_y: Floats
    """Variances divide by n."""
    var_x: Floats
    cov: Floats

    @classmethod
    def of_sums(cls, sums: NDArray[Any], unit: int = 1) -> "Moments":
        """From n, successes, Σy, Σy², Σx, Σx² and Σxy, where `unit` stands for 1.

        Given as Python's whole numbers, they lose no digit to cancellation.
        """
        n, successes, y, yy, x, xx, xy = sums
        square = (np.maximum(n, 1) * unit) ** 2
        spreads = (n * yy - y * y, n * xx - x * x, n * xy - x * y)
        columns = (n, successes, y / unit, x / unit, *(spread / square for spread in spreads))
        return cls(*(np.asarray(column, np.float64) for column in columns))

    @classmethod
    def of_rate(cls, successes: NDArray[Any], n: NDArray[Any]) -> "Moments":
        k, none = successes, 0 * n
        return cls.of_sums(np.array([n, k, k, k, none, none, none], np.float64))

    @property
    def mean_y(self) -> Floats:
        return self.sum_y / np.maximum(self.n, 1)

    @property
    def mean_x(self) -> Floats:
        return self.sum_x / np.maximum(self.n, 1)

    @property
    def people_in_x(self) -> Floats:
        """Kish's effective number: how many people Σx rests on, had they equal parts."""
        return np.nan_to_num(ratio(self.n * self.mean_x**2, self.var_x + self.mean_x**2))

    def apply(self, change: Callable[[Floats], Floats]) -> "Moments":
        return Moments(*map(change, self))

    def at(self, index: Any) -> "Moments":
        return self.apply(lambda column: column[index])

    def merged(self) -> "Moments":
        """All those along the last axis, as one group."""
        whole = self.apply(lambda column: column.sum(axis=-1))
        share = self.n / np.maximum(whole.n, 1)[..., None]
        dy, dx = self.mean_y - whole.mean_y[..., None], self.mean_x - whole.mean_x[..., None]
        spreads = (self.var_y + dy * dy, self.var_x + dx * dx, self.cov + dx * dy)
        return Moments(*whole[:4], *((share * spread).sum(axis=-1) for spread in spreads))

    def variance_without(self, slope: Floats) -> Floats:
        """Of y − slope · x."""
        terms = self.var_y + slope**2 * self.var_x
        variance = terms - 2 * slope * self.cov
        return np.where(variance > _ROUNDING * (terms + _ROUNDING * self.mean_y**2), variance, 0.0)

    def level(self, measure: str) -> tuple[Floats, Floats]:
        """The mean of y or a ratio's Σy / Σx, and its variance for one person. NaN if none."""
        if measure != "ratio":
            return ratio(self.sum_y, self.n), self.variance_without(0 * self.n)
        quotient = ratio(self.sum_y, self.sum_x)  # The delta method.
        return quotient, ratio(self.variance_without(quotient), self.mean_x**2)


class Contrast(NamedTuple):
    """An arm against its control, over all phases. NaN until both have people in one phase."""

    difference: Floats
    variance: Floats
    information: Floats
    """The mSPRT's g, for an expected lift of 1."""
    baseline: Floats
    """The control's mean, with the phases weighted as in the difference."""
    variance_left: Floats
    """The share of y's variance that CUPED leaves."""
    log_lift: Floats
    """NaN unless both means are positive."""
    log_lift_variance: Floats
    """NaN wherever `variance` is."""

    def at(self, index: Any) -> "Contrast":
        return Contrast(*(column[index] for column in self))

    def widened(self, by: float | Floats) -> "Contrast":
        """With that many times the variance."""
        return self._replace(
            variance=self.variance * by,
            information=self.information / by,
            log_lift_variance=self.log_lift_variance * by,
        )


def contrast(control: Moments, arm: Moments, measure: str = "rate") -> Contrast:
    """Of a `rate`, whose y is 0 or 1, of a `ratio`, whose x is the divisor, or else of a mean.

    But for a ratio, x is a covariate, and all zeros adjust nothing.
    """
    sides = (
        np.stack(np.broadcast_arrays(a, b), axis=-1) for a, b in zip(control, arm, strict=True)
    )
    both = Moments(*sides).merged()
    (mean_a, raw_a), (mean_b, raw_b), (mean, raw) = (m.level(measure) for m in (control, arm, both))
    difference, with_baseline = mean_b - mean_a, raw_a
    var_a, var_b, pooled = raw_a, raw_b, raw
    if measure != "ratio" and both.var_x.any():
        theta = np.nan_to_num(ratio(both.cov, both.var_x))
        difference = difference - theta * (arm.mean_x - control.mean_x)
        var_a, var_b, pooled = (side.variance_without(theta) for side in (control, arm, both))
        with_baseline = raw_a - theta * control.cov

    usable = np.isfinite(difference)
    n_a, n_b = np.maximum(control.n, 1), np.maximum(arm.n, 1)
    weight = n_a * n_b / (n_a + n_b)
    whole = (weight * usable).sum(axis=-1, keepdims=True)
    share = weight / np.where(whole > 0, whole, np.nan)

    def over_phases(values: Floats, power: int = 1) -> Floats:
        total: Floats = (share**power * np.where(usable, values, 0.0)).sum(axis=-1)
        return total

    unpooled = var_a / n_a + var_b / n_b
    d, variance = over_phases(difference), over_phases(np.maximum(pooled / weight, unpooled), 2)
    has_variance = np.isfinite(over_phases(control.var_y + arm.var_y))
    if measure == "ratio":
        people = np.minimum(control.merged().people_in_x, arm.merged().people_in_x)
        has_variance &= people >= _FEWEST_IN_A_DIVISOR
    variance = np.where(has_variance & (variance > 0), variance, np.nan)
    baseline = over_phases(mean_a)
    lift = np.where((baseline > 0) & (baseline + d > 0), ratio(d, baseline), np.nan)
    # The delta method. The baseline's own error is in the difference too.
    through_baseline = lift[..., None] * (lift[..., None] * raw_a + 2 * with_baseline) / n_a
    lift_variance = ratio(over_phases(unpooled + through_baseline, 2), (baseline + d) ** 2)
    least_scale = _LEAST_SCALE**2 * over_phases(raw) if measure != "ratio" else 0
    return Contrast(
        difference=d,
        variance=variance,
        information=(
            whole[..., 0] * over_phases(mean * (1 - mean))
            if measure == "rate"
            else np.maximum(over_phases(mean) ** 2, least_scale) / variance
        ),
        baseline=baseline,
        variance_left=ratio(over_phases(pooled), over_phases(raw)),
        log_lift=np.log1p(np.where(lift > -1, lift, np.nan)),
        log_lift_variance=np.where(variance > 0, np.maximum(lift_variance, 0), np.nan),
    )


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
        lift=ratio(difference, np.abs(found.baseline)),
        log_evidence=np.nan_to_num(log_evidence, nan=0.0),
    )


def planned_threshold(
    found: Contrast, expected_lift: float, share: Floats, comparisons: int
) -> Floats:
    """The log evidence that decides with this share of the planned users, or NaN with none.

    It is that of the bound on |z|, which is lowest at the planned size.
    """
    share, g = np.where(share > 0, share, np.nan), _g(found, expected_lift)
    z = critical_value(comparisons) * np.sqrt(np.maximum(share, 1 / share))
    threshold: Floats = z**2 * g / (2 * (1 + g)) - np.log1p(g) / 2
    return threshold


def mixed_log_evidence(found: Contrast, expected_lift: float) -> Floats:
    """It mixes in evidence that is tuned to a large effect, so that one shows at once."""
    tuned, large = (msprt(found, lift, 0).log_evidence for lift in (expected_lift, 1))
    mixed: Floats = np.logaddexp(tuned, large) - np.log(2)
    return mixed


def is_harmful(
    found: Contrast,
    expected_lift: float,
    threshold: float | Floats,
    higher_is_better: bool,
    margin: float | Floats = 0,
) -> NDArray[np.bool_]:
    """The harm rule: whether the arm is worse by more than a margin, relative to the control."""
    harm = -found.difference if higher_is_better else found.difference
    excess = found._replace(difference=harm - margin * np.abs(found.baseline))
    return (excess.difference > 0) & (mixed_log_evidence(excess, expected_lift) >= threshold)


def silence_log_evidence(own: float, others: Floats, meanwhile: Floats) -> Floats:
    """That an arm's events stopped for a time, outside which it has `own` to the `others`.

    It allows for a silence having had the chance to begin after each of its events.
    """
    by_luck = betaln(own, others + 1 + meanwhile) - betaln(own, others + 1)
    log_evidence: Floats = -by_luck - np.log(own * (own + 1))
    return log_evidence


def split_log_evidence(users: Floats, weights: Floats, c: float = 100) -> float:
    """Log Bayes factor for a sample ratio mismatch. `weights` are positive and sum to 1.

    The larger the concentration c, the smaller the mismatch that it is tuned to.
    """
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


class MeanPrior(NamedTuple):
    """About `mean`, and worth `strength` users. By default it is flat."""

    mean: float = 0.0
    strength: float = 0.0


def mean_posterior(
    prior: MeanPrior, mle: Floats, variance: Floats, users: Floats, lowest: Floats
) -> dict[str, Floats]:
    """`variance` is one user's, as measured. The interval is Student's, so it needs two users."""
    n, unknown = np.where(np.isnan(mle), 0, users), np.full_like(users, np.nan)
    weight = prior_weight(prior.strength, n)
    peak = weight * prior.mean + (1 - weight) * np.nan_to_num(mle)
    freedom = np.where((n > 1) & (variance > 0), n - 1, np.nan)
    reach = stdtrit(freedom, 1 - TAIL) * np.sqrt(variance * n / freedom / (prior.strength + n))
    spread = np.sqrt(variance * ratio(users + prior.strength, users * prior.strength))
    low = np.maximum(peak - reach, np.minimum(lowest, peak))
    return Estimates(mle, peak, peak, low, peak + reach, weight)._asdict() | {
        "prior_rate": np.full_like(users, prior.mean) if prior.strength else unknown,
        "prior_pull": peak - mle,
        "trials_to_fade": trials_to_fade(prior.strength, users),
        "prior_conflict": 2 * ndtr(-ratio(np.abs(mle - prior.mean), spread)),
        "empirical_risk": unknown,
        "penalty": unknown,
    }


def lift_posterior(log_lift: Floats, variance: Floats, scale: float) -> dict[str, Floats]:
    """Under the prior N(0, scale²) on the log of the arm's mean over the control's.

    >>> found = lift_posterior(np.log([1.21]), np.array([0.01]), scale=0.1)
    >>> found["lift_map"].round(3), found["lift_prior_weight"].round(3)
    (array([0.1]), array([0.5]))
    """
    weight = variance / (scale**2 + variance)
    peak, reach = (1 - weight) * log_lift, ndtri(1 - TAIL) * scale * np.sqrt(weight)
    conflict = 2 * ndtr(-np.abs(log_lift) / np.sqrt(scale**2 + variance))
    with np.errstate(over="ignore"):
        lifts = {"lift_map": peak, "lift_low": peak - reach, "lift_high": peak + reach}
        lifts = {name: np.expm1(logs) for name, logs in lifts.items()}
    return lifts | {"lift_prior_weight": weight, "lift_prior_conflict": conflict}


def fit_lift_scale(log_lift: Floats, variance: Floats) -> float:
    """The scale under which these lifts are most likely. A grid, since there can be two peaks."""
    low, high = 1e-3, 10.0
    for _ in range(4):
        scales = np.geomspace(low, high, 41)
        spread = scales[:, None] ** 2 + variance
        best = int((np.log(spread) + log_lift**2 / spread).sum(axis=1).argmin())
        low, high = scales[max(best - 1, 0)], scales[min(best + 1, len(scales) - 1)]
    return float(scales[best])


def compare_normals(mean: Floats, variance: Floats) -> Comparison:
    """Compare independent normal arms, where higher is better. The first is the control."""
    mean, spread = mean[:, None], np.sqrt(variance)[:, None]
    edges = np.sort(mean + spread * np.linspace(-9, 9, 10), axis=None)
    half_width = np.diff(edges)[:, None] / 2
    nodes = (edges[:-1, None] + half_width * (_PIECE_NODES + 1)).ravel()
    z = (nodes - mean) / spread
    mass = np.exp(-np.minimum(z**2, 600) / 2) * (half_width * _PIECE_WEIGHTS).ravel()
    below = np.maximum(ndtr(z), 1e-100)
    leads = mass / mass.sum(axis=1, keepdims=True) * below.prod(axis=0) / below
    return Comparison(
        chance_to_beat_first=ndtr((mean - mean[0]) / np.hypot(spread, spread[0])).ravel(),
        chance_best=leads.sum(axis=1).clip(0, 1),
        expected_loss=(leads * (nodes - mean[..., None])).sum(axis=(1, 2)).clip(0),
    )


def _g(found: Contrast, expected_lift: float) -> Floats:
    return np.where(found.information > 0, expected_lift**2 * found.information, np.nan)


def _root(rising: Callable[[float], float], low: float = 1, high: float = 10) -> float:
    """By bisection, since scipy.optimize takes longer to import than a report to compute."""
    while high - low > 1e-12:
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return high
