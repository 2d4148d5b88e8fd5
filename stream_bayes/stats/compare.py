"""Which of several uncertain rates is the highest, by quadrature.

On the log-odds scale every Beta density is smooth and has one peak, even Jeffreys' after no
successes. The arms share Gauss-Legendre panels that are narrow near each arm's peak, and the
distribution functions come from integrating the densities on those same nodes.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import expit

from stream_bayes.stats.arrays import Floats

_NODES, _WEIGHTS = legendre.leggauss(12)
# Values at a panel's nodes, times this, give the integral from the panel's start to each node.
_RUNNING_INTEGRAL = np.linalg.solve(
    legendre.legvander(_NODES, len(_NODES) - 1).T,
    legendre.legval(_NODES, legendre.legint(np.eye(len(_NODES)), lbnd=-1)),
)
_STEPS = np.linspace(-1, 1, 25)
_PAIRS_AT_ONCE = 500


class Comparison(NamedTuple):
    """One value per arm. The first arm is the control."""

    chance_to_beat_first: Floats
    chance_best: Floats
    expected_loss: Floats


class _Arms(NamedTuple):
    """Distributions on shared nodes. Axes: comparison, arm, node."""

    rate: Floats
    mass: Floats
    below: Floats


def compare_betas(alpha: Floats, beta: Floats) -> Comparison:
    """Compare Beta(alpha, beta) arms, where a higher rate is better."""
    rate, mass, below = (array[0] for array in _on_nodes(alpha[None], beta[None]))
    leads = mass * _product_of_others(below)
    return _comparison(rate, mass, leads, beats_first=mass * below[0])


def compare_discrete(rates: Floats, posteriors: Floats) -> Comparison:
    """Compare arms whose rate is one of `rates`, ascending. A tie is shared out evenly."""
    under = np.cumsum(posteriors, axis=1) - posteriors
    # Breaking ties by a uniform draw makes the chance of leading a polynomial in that draw.
    draws, weights = legendre.leggauss(len(posteriors))
    below = under[..., None] + posteriors[..., None] * (draws + 1) / 2
    leads = posteriors * (_product_of_others(below) @ weights) / 2
    beats_first = posteriors * (under[0] + posteriors[0] / 2)
    return _comparison(rates, posteriors, leads, beats_first)


def chance_above(alpha: Floats, beta: Floats, other_alpha: Floats, other_beta: Floats) -> Floats:
    """P(Beta(alpha, beta) > Beta(other_alpha, other_beta)), element by element."""
    alphas, betas = np.stack([alpha, other_alpha], axis=1), np.stack([beta, other_beta], axis=1)
    chances = np.empty(len(alphas))
    for start in range(0, len(alphas), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        arms = _on_nodes(alphas[some], betas[some])
        chances[some] = (arms.mass[:, 0] * arms.below[:, 1]).sum(axis=1)
    return chances.clip(0, 1)


def _comparison(rate: Floats, mass: Floats, leads: Floats, beats_first: Floats) -> Comparison:
    expected_best = (leads * rate).sum()
    return Comparison(
        chance_to_beat_first=beats_first.sum(axis=1).clip(0, 1),
        chance_best=leads.sum(axis=1).clip(0, 1),
        expected_loss=(expected_best - (mass * rate).sum(axis=1)).clip(0, 1),
    )


def _product_of_others(rows: Floats) -> Floats:
    ones = np.ones_like(rows[:1])
    before = np.cumprod(np.concatenate([ones, rows[:-1]]), axis=0)
    after = np.cumprod(np.concatenate([ones, rows[:0:-1]]), axis=0)[::-1]
    product: Floats = before * after
    return product


def _on_nodes(alpha: Floats, beta: Floats) -> _Arms:
    comparisons, arms = alpha.shape
    peak, spread = np.log(alpha / beta), np.sqrt(1 / alpha + 1 / beta)
    finest, reach = np.minimum(spread, 1), 10 * spread + 40 / np.minimum(alpha, beta)
    from_peak = finest[..., None] * np.sinh(np.arcsinh(reach / finest)[..., None] * _STEPS)
    edges = np.sort((peak[..., None] + from_peak).reshape(comparisons, 1, -1))
    half_width = np.diff(edges)[..., None] / 2
    log_odds = edges[..., :-1, None] + half_width * (_NODES + 1)

    per_arm = (..., None, None)
    density = _relative_density(alpha[per_arm], beta[per_arm], log_odds - peak[per_arm])
    density *= half_width
    panels = density @ _WEIGHTS
    whole = panels.sum(axis=-1)[per_arm]
    below = (np.cumsum(panels, axis=-1) - panels)[..., None] + density @ _RUNNING_INTEGRAL
    return _Arms(
        rate=expit(log_odds).reshape(comparisons, 1, -1),
        mass=(density * _WEIGHTS / whole).reshape(comparisons, arms, -1),
        below=(below / whole).clip(0, 1).reshape(comparisons, arms, -1),
    )


def _relative_density(alpha: Floats, beta: Floats, from_peak: Floats) -> Floats:
    """The density of the log odds over its peak value, which keeps its digits at 1e9 trials."""
    smaller, size = np.minimum(alpha, beta), alpha + beta
    step = np.where(alpha <= beta, from_peak, -from_peak)
    # Past 600, exp would overflow, and the logarithm is a straight line.
    bent = np.minimum(step, 600)
    log_growth = np.log1p(smaller / size * np.expm1(bent)) + (step - bent)
    # The floor keeps exp off its slow path for numbers that underflow.
    density: Floats = np.exp(np.maximum(smaller * step - size * log_growth, -300))
    return density
