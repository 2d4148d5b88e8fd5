"""Normal posteriors: of an arm's mean, of a lift, and of which arm is best."""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import ndtr, ndtri, stdtrit

from stream_bayes.errors import ConfigError
from stream_bayes.settings import number_or_percent
from stream_bayes.stats.arrays import Floats, ratio
from stream_bayes.stats.beta import (
    TAIL,
    Estimates,
    Influence,
    prior_weight,
    trials_to_fade,
)
from stream_bayes.stats.compare import Comparison

_NODES, _WEIGHTS = legendre.leggauss(12)
_STEPS = np.linspace(-9, 9, 10)
_LARGEST = 1e12
_SCALES = (1e-3, 10.0)


class MeanPrior(NamedTuple):
    """About `mean`, and worth `strength` users. By default it is flat."""

    mean: float = 0.0
    strength: float = 0.0


class Lift(NamedTuple):
    lift_map: Floats
    lift_low: Floats
    lift_high: Floats
    lift_prior_weight: Floats
    lift_prior_conflict: Floats


def parse_mean_prior(text: str) -> MeanPrior:
    spelled = "".join(text.lower().split())
    if spelled == "flat":
        return MeanPrior()
    mean, _, strength = spelled.partition(":")
    try:
        prior = MeanPrior(number_or_percent(mean), float(strength))
    except ValueError:
        prior = MeanPrior(math.nan)
    if not (abs(prior.mean) <= _LARGEST and 0 <= prior.strength <= _LARGEST):
        raise ConfigError(
            f'"{text}" is not a prior for a count, a sum or a ratio. Write flat, or 4.2:100 for '
            "about 4.2, worth 100 users."
        )
    return prior


def estimates(prior: MeanPrior, mle: Floats, variance: Floats, n: Floats) -> Estimates:
    """`variance` is one user's, as measured. The interval is Student's, so it needs two users."""
    n = np.where(np.isnan(mle), 0, n)
    weight = prior_weight(prior.strength, n)
    peak = weight * prior.mean + (1 - weight) * np.nan_to_num(mle)
    freedom = np.where((n > 1) & (variance > 0), n - 1, np.nan)
    reach = stdtrit(freedom, 1 - TAIL) * np.sqrt(variance * n / freedom / (prior.strength + n))
    return Estimates(mle, peak, peak, peak - reach, peak + reach, weight)


def influence(prior: MeanPrior, variance: Floats, n: Floats, found: Estimates) -> Influence:
    unknown = np.full_like(n, np.nan)
    spread = np.sqrt(variance * ratio(n + prior.strength, n * prior.strength))
    return Influence(
        prior_rate=np.full_like(n, prior.mean) if prior.strength else unknown,
        prior_pull=found.map - found.mle,
        trials_to_fade=trials_to_fade(prior.strength, n),
        prior_conflict=2 * ndtr(-ratio(np.abs(found.mle - prior.mean), spread)),
        empirical_risk=unknown,
        penalty=unknown,
    )


def lift_posterior(log_lift: Floats, variance: Floats, scale: float) -> Lift:
    """Under the prior N(0, scale²) on the log of the arm's mean over the control's.

    >>> found = lift_posterior(np.log([1.21]), np.array([0.01]), scale=0.1)
    >>> found.lift_map.round(3), found.lift_prior_weight.round(3)
    (array([0.1]), array([0.5]))
    """
    weight = variance / (scale**2 + variance)
    peak, reach = (1 - weight) * log_lift, ndtri(1 - TAIL) * scale * np.sqrt(weight)
    conflict = 2 * ndtr(-np.abs(log_lift) / np.sqrt(scale**2 + variance))
    with np.errstate(over="ignore"):
        lifts = np.expm1(peak), np.expm1(peak - reach), np.expm1(peak + reach)
    return Lift(*lifts, weight, conflict)


def fit_lift_scale(log_lift: Floats, variance: Floats) -> float:
    """The scale under which these lifts are most likely. A grid, since there can be two peaks."""
    low, high = _SCALES
    for _ in range(4):
        scales = np.geomspace(low, high, 41)
        spread = scales[:, None] ** 2 + variance
        best = int((np.log(spread) + log_lift**2 / spread).sum(axis=1).argmin())
        low, high = scales[max(best - 1, 0)], scales[min(best + 1, len(scales) - 1)]
    return float(scales[best])


def compare_normals(mean: Floats, variance: Floats) -> Comparison:
    """Compare independent normal arms, where higher is better. The first is the control."""
    mean, spread = mean[:, None], np.sqrt(variance)[:, None]
    edges = np.sort(mean + spread * _STEPS, axis=None)
    half_width = np.diff(edges)[:, None] / 2
    nodes = (edges[:-1, None] + half_width * (_NODES + 1)).ravel()
    z = (nodes - mean) / spread
    mass = np.exp(-np.minimum(z**2, 600) / 2) * (half_width * _WEIGHTS).ravel()
    below = np.maximum(ndtr(z), 1e-100)
    leads = mass / mass.sum(axis=1, keepdims=True) * below.prod(axis=0) / below
    return Comparison(
        chance_to_beat_first=ndtr((mean - mean[0]) / np.hypot(spread, spread[0])).ravel(),
        chance_best=leads.sum(axis=1).clip(0, 1),
        expected_loss=(leads * (nodes - mean[..., None])).sum(axis=(1, 2)).clip(0),
    )
